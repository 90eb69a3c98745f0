"""Reads a `torch.save` state dict of GPT-2, and accepts it only if every weight fits.

transformers would fill a missing weight with random numbers, and only warn.
"""

import copy
import pickle
import re
import zipfile
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import torch
from transformers import GPT2LMHeadModel

from icl_tasks.errors import IclError, brief
from icl_tasks.files import sha256_of

Weights = dict[str, torch.Tensor]

_OLD_BUFFER = re.compile(r"transformer\.h\.\d+\.attn\.(masked_)?bias")  # not attn.c_attn.bias
_HEAD, _EMBEDDING = "lm_head.weight", "transformer.wte.weight"
_ZIP, _PICKLE = b"PK", b"\x80"
_AGAIN = "Delete it and download it again."
_RESAVE = "Save the weights alone, with torch.save(model.state_dict(), path)."


def load_weights(path: Path, config: Any) -> tuple[Weights, str]:
    """Reads exactly the weights of a GPT-2 with `config`, and gives the file's SHA-256 too."""
    weights = {
        short: weight
        for name, weight in read_state_dict(path).items()
        if not _OLD_BUFFER.fullmatch(short := name.removeprefix("module."))
    }
    if config.tie_word_embeddings and _EMBEDDING in weights:
        weights.setdefault(_HEAD, weights[_EMBEDDING])
    _check_fit(weights, config, path)
    _check_values(weights, config, path)
    return weights, sha256_of(path)


def read_state_dict(path: Path) -> Weights:
    """Reads the zip format and the legacy one, and runs no code from the file."""
    _check_start(path)
    try:
        _check_sums(path)
        loaded = torch.load(path, map_location="cpu", weights_only=True, mmap=False)
    except Exception as error:  # a cut can raise nearly anything, by where it falls
        if isinstance(error, pickle.UnpicklingError):
            raise IclError(
                f"{path} is damaged, or holds Python objects other than tensors, which are not "
                f"loaded because they can run code. If you made the file: {_RESAVE}"
            ) from None
        raise IclError(
            f"{path} is cut off, damaged or not a checkpoint ({brief(error)}). {_AGAIN}"
        ) from None
    if not isinstance(loaded, Mapping):
        raise IclError(f"{path} holds a {type(loaded).__name__}, not a state dict. {_RESAVE}")
    if others := [
        str(name)
        for name, value in loaded.items()
        if not (isinstance(name, str) and isinstance(value, torch.Tensor))
    ]:
        raise IclError(f"{path} has entries that are not weights: {_some(others)}. {_RESAVE}")
    return dict(loaded)


def _check_sums(path: Path) -> None:
    """Checks the zip format's checksums, which torch.load skips. The legacy format has none."""
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            recorded = any(entry.CRC for entry in archive.infolist())  # torch can leave them out
            if recorded and (damaged := archive.testzip()):
                raise zipfile.BadZipFile(f"wrong checksum for {damaged}")


def _check_start(path: Path) -> None:
    try:
        with path.open("rb") as file:
            start = file.read(256)
    except OSError as error:
        raise IclError(
            f"The checkpoint {path} cannot be read ({error.strerror}). Check the path."
        ) from None
    if start.removeprefix(b"\xef\xbb\xbf").lstrip().startswith(b"<"):
        raise IclError(f"{path} is an HTML or XML page, not a checkpoint. {_AGAIN}")
    if not start.startswith((_ZIP, _PICKLE)):
        fault = f"begins with {start[:40]!r}" if start else "is empty"
        raise IclError(f"{path} is not a checkpoint from torch.save: it {fault}. {_AGAIN}")


def _check_fit(weights: Weights, config: Any, path: Path) -> None:
    with torch.device("meta"):
        expected = GPT2LMHeadModel(copy.deepcopy(config)).state_dict()
    faults = {
        "missing": [name for name in expected if name not in weights],
        "unexpected": [name for name in weights if name not in expected],
        "misshapen": [
            f"{name} is {list(weights[name].shape)} for {list(wanted.shape)}"
            for name, wanted in expected.items()
            if name in weights and weights[name].shape != wanted.shape
        ],
    }
    if listed := [f"{kind}: {_some(names)}" for kind, names in faults.items() if names]:
        raise IclError(
            f"The weights in {path} do not fit the base model {config.name_or_path} "
            f"({'; '.join(listed)}). Set pretrained= to the model that the checkpoint was trained "
            "from, or check that this is the right file."
        )


def _check_values(weights: Weights, config: Any, path: Path) -> None:
    if bad := [n for n, w in weights.items() if not (w.is_floating_point() and w.isfinite().all())]:
        raise IclError(
            f"{path} has weights that are not finite floating-point numbers: {_some(bad)}. "
            "Use an undamaged, unquantised checkpoint."
        )
    if config.tie_word_embeddings and not torch.equal(weights[_HEAD], weights[_EMBEDDING]):
        raise IclError(
            f"In {path}, {_HEAD} differs from {_EMBEDDING}, and {config.name_or_path} ties the "
            "two, so one would be lost. If it was trained untied, set pretrained= to a folder "
            "whose config.json has tie_word_embeddings false."
        )


def _some(names: Collection[str]) -> str:
    more = f" and {len(names) - 3} more" if len(names) > 3 else ""
    return ", ".join(list(names)[:3]) + more
