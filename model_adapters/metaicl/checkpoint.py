"""Fetches and reads a checkpoint's file, which is a `torch.save` state dict of GPT-2.

Every weight has to fit: transformers would fill a missing one with random numbers, and only warn.
"""

import copy
import hashlib
import os
import pickle
import re
import zipfile
from collections.abc import Callable, Collection, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import torch
from filelock import FileLock
from huggingface_hub import constants, is_offline_mode
from huggingface_hub.file_download import http_get
from tqdm import tqdm
from transformers import GPT2LMHeadModel

from icl_tasks.errors import IclError, brief
from icl_tasks.files import sha256_of
from icl_tasks.harness.metaicl import Checkpoint

PUBLISHED_URL = "https://dl.fbaipublicfiles.com/MetaICL"
URL_VARIABLE = "ICL_METAICL_URL"

Weights = dict[str, torch.Tensor]

_OLD_BUFFER = re.compile(r"transformer\.h\.\d+\.attn\.(masked_)?bias")  # not attn.c_attn.bias
_HEAD, _EMBEDDING = "lm_head.weight", "transformer.wte.weight"
_ZIP, _PICKLE = b"PK", b"\x80"
_AGAIN = "Delete it and download it again."
_RESAVE = "Save the weights alone, with torch.save(model.state_dict(), path)."


def locate(checkpoint: Checkpoint) -> Path:
    """The checkpoint's file. A published one is downloaded unless it is cached."""
    if not checkpoint.is_published:
        return Path(checkpoint.name).expanduser()
    base = (os.environ.get(URL_VARIABLE) or PUBLISHED_URL).rstrip("/")
    if not base.lower().startswith(("http://", "https://")):
        raise IclError(f"{URL_VARIABLE} must begin with http:// or https://, not {base!r}.")
    file = f"{checkpoint.method}/{checkpoint.setting}/model.pt"
    # Each source has its own folder, so a mirror's file never passes for the published one.
    source = hashlib.sha256(base.encode()).hexdigest()[:12]
    target = Path(constants.HF_ASSETS_CACHE, "icl-tasks", "metaicl", source, file)
    try:
        return download(f"{base}/{file}", target, check=read_state_dict)
    except IclError as error:
        raise IclError(
            f"{error} You can also get the file another way and set checkpoint=FOLDER/{file}, "
            f"or name a mirror in {URL_VARIABLE}."
        ) from None


def download(url: str, target: Path, check: Callable[[Path], object]) -> Path:
    """Fetches `url` unless `target` exists. `check` raises IclError for a file to discard."""
    if target.exists():
        return target
    if is_offline_mode():
        raise IclError(f"{url} is not cached, and HF_HUB_OFFLINE is set. Unset it to download.")
    part = Path(f"{target}.part")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(f"{target}.lock"), ExitStack() as cleanup:
            if not target.exists():  # the process that held the lock may have finished it
                cleanup.callback(part.unlink, missing_ok=True)
                with part.open("wb") as file:
                    # It resumes at a range, which counts the bytes as they are sent.
                    http_get(url, file, headers={"Accept-Encoding": "identity"}, tqdm_class=tqdm)
                check(part)
                part.replace(target)
    except IclError as error:
        reason = str(error).replace(str(part), "the download").partition(". ")[0]
        raise IclError(f"Nothing from {url} was cached: {reason.rstrip('.')}. Try again.") from None
    except Exception as error:  # each layer of the library has errors of its own
        if isinstance(error, OSError) and error.errno:
            raise IclError(
                f"{target} cannot be written ({brief(error)}). Make room, or set HF_ASSETS_CACHE "
                "to another folder."
            ) from None
        raise IclError(f"{url} could not be downloaded ({brief(error)}). Try again.") from None
    return target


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
    return weights, sha256_of(path)


def read_state_dict(path: Path) -> Weights:
    """Reads the zip format and the legacy one, and runs no code from the file."""
    try:
        with path.open("rb") as file:
            start = file.read(40)
    except OSError as error:
        raise IclError(f"{path} cannot be read ({error.strerror}). Check the path.") from None
    if not start.startswith((_ZIP, _PICKLE)):
        fault = f"begins with {start!r}" if start else "is empty"
        fault = "is an HTML or XML page" if b"<" in start[:8] else fault
        raise IclError(f"{path} is not a checkpoint from torch.save: it {fault}. {_AGAIN}")
    try:
        if zipfile.is_zipfile(path):  # torch.load skips the checksums. The legacy format has none.
            with zipfile.ZipFile(path) as archive:
                recorded = any(entry.CRC for entry in archive.infolist())  # torch can omit them
                if recorded and (damaged := archive.testzip()):
                    raise zipfile.BadZipFile(f"wrong checksum for {damaged}")
        loaded = torch.load(path, map_location="cpu", weights_only=True, mmap=False)
    except pickle.UnpicklingError:
        raise IclError(
            f"{path} is damaged, or holds Python objects other than tensors, which are not "
            f"loaded because they can run code. If you made the file: {_RESAVE}"
        ) from None
    except Exception as error:  # a cut can raise nearly anything, by where it falls
        raise IclError(
            f"{path} is cut off, damaged or not a checkpoint ({brief(error)}). {_AGAIN}"
        ) from None
    if not isinstance(loaded, Mapping):
        raise IclError(f"{path} holds a {type(loaded).__name__}, not a state dict. {_RESAVE}")
    if others := [str(key) for key, x in loaded.items() if not isinstance(x, torch.Tensor)]:
        raise IclError(f"{path} has entries that are not weights: {_some(others)}. {_RESAVE}")
    return {str(name): weight for name, weight in loaded.items()}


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
