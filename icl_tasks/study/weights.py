"""Finds out which weights a model's arguments name today, without loading them."""

import os
import re
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache
from pathlib import Path
from typing import Any

from huggingface_hub import hf_hub_download
from huggingface_hub.errors import EntryNotFoundError, HfHubHTTPError, HFValidationError

from icl_tasks.errors import IclError
from icl_tasks.files import last_changes, sha256_of
from icl_tasks.harness.checkpoint import base_of_adapter, hub_options
from icl_tasks.harness.metaicl import find_checkpoint
from icl_tasks.results.identity import WEIGHT_ARGUMENTS
from icl_tasks.results.redaction import digest, without_secrets

_MODEL_FILE = re.compile(
    r"[^.].*\.(safetensors|bin|pth?|ckpt|gguf|onnx|json|model|spm|tiktoken|jinja|py)"
    r"|(merges|vocab)\.txt"
)
_TRAINING_FILE = re.compile(r"optimizer|scheduler|scaler|rng_state|train(er|ing)_|(.*_)?results")
_ANCHORS = ("config.json", "adapter_config.json", "tokenizer_config.json", "tokenizer.json")


def identify_weights(arguments: Mapping[str, Any]) -> dict[str, str]:
    """Gives a Hub commit or a files' hash for each argument naming weights or a tokenizer."""
    named = {key: str(arguments[key]) for key in WEIGHT_ARGUMENTS if arguments.get(key)}
    hashes: dict[str, str | None] = {}
    if (checkpoint := find_checkpoint(arguments)) and checkpoint.is_published:
        del named["checkpoint"]  # a published file is downloaded once, and never changes
        mirror = os.environ.get("ICL_METAICL_URL")
        hashes["checkpoint"] = mirror and digest(without_secrets(mirror))
    if base := base_of_adapter(named.get("pretrained")):
        named["base"] = base
    for key, name in named.items():
        path = Path(name).expanduser()
        hashes[key] = _local(path, arguments) if path.exists() else _commit(name, arguments)
    return {key: value for key, value in hashes.items() if value}


def _local(path: Path, arguments: Mapping[str, Any]) -> str:
    try:
        if path.is_file():
            return _sha256(path)
        folders = {path, path / str(arguments.get("subfolder") or "")}
        files = sorted(f for folder in folders for f in folder.iterdir() if _is_of_model(f))
        with ThreadPoolExecutor() as pool:
            hashed = zip(files, pool.map(_sha256, files), strict=True)
            return digest({file.relative_to(path).as_posix(): sha for file, sha in hashed})
    except OSError as error:
        raise IclError(f"Cannot read {error.filename}: {error.strerror}. Check the path.") from None


def _is_of_model(file: Path) -> bool:
    name = file.name
    return bool(_MODEL_FILE.fullmatch(name)) and not _TRAINING_FILE.match(name) and file.is_file()


def _sha256(file: Path) -> str:
    """Hashes a file, unless this process has done so since it last changed."""
    return _hashed(file.resolve(), last_changes(file))


@lru_cache(maxsize=1024)
def _hashed(file: Path, _stamp: object) -> str:
    return sha256_of(file)


def _commit(repository: str, arguments: Mapping[str, Any]) -> str | None:
    """Finds the commit by fetching a small file as transformers would: offline, from the cache."""
    folder = arguments.get("subfolder")
    files = [arguments.get("gguf_file"), folder and f"{folder}/config.json", *_ANCHORS]
    for file in filter(None, files):
        try:
            path = Path(str(hf_hub_download(repository, file, **hub_options(arguments))))
        except EntryNotFoundError:
            continue
        except (HfHubHTTPError, HFValidationError):  # loading the model will say what is wrong
            return None
        return path.parents[len(Path(file).parts) - 1].name
    return None
