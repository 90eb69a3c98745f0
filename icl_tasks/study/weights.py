"""Finds out which weights a model's arguments name today, without loading them."""

import json
import os
import re
import zipfile
from collections.abc import Collection, Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache
from pathlib import Path
from typing import Any

from huggingface_hub import get_safetensors_metadata, hf_hub_download
from huggingface_hub.errors import EntryNotFoundError, HfHubHTTPError, HFValidationError

from icl_tasks.errors import IclError
from icl_tasks.files import sha256_of
from icl_tasks.harness.metaicl import find_checkpoint, with_base_model
from icl_tasks.results.identity import WEIGHT_ARGUMENTS, dtype_name
from icl_tasks.results.redaction import digest, without_secrets

_MODEL_FILE = re.compile(
    r"[^.].*\.(safetensors|bin|pth?|ckpt|gguf|onnx|json|model|spm|tiktoken|jinja|py)"
    r"|(merges|vocab)\.txt"
)
_TRAINING_FILE = re.compile(r"optimizer|scheduler|scaler|rng_state|train(er|ing)_|(.*_)?results")
_ANCHORS = ("config.json", "adapter_config.json", "tokenizer_config.json", "tokenizer.json")
_USUALLY_TIED = {"lm_head.weight": "embed_tokens.weight"}


def identify_weights(arguments: Mapping[str, Any]) -> dict[str, str]:
    """Gives a Hub commit or a files' hash for each argument naming weights or a tokenizer."""
    named = {key: str(arguments[key]) for key in WEIGHT_ARGUMENTS if arguments.get(key)}
    found: dict[str, str | None] = {}
    if (checkpoint := find_checkpoint(arguments)) and checkpoint.is_published:
        del named["checkpoint"]  # a published file is downloaded once, and never changes
        mirror = os.environ.get("ICL_METAICL_URL")
        found["checkpoint"] = mirror and digest(without_secrets(mirror))
    if base := _base_of_adapter(named.get("pretrained")):
        named["base"] = base
    for key, name in named.items():
        path = Path(name).expanduser()
        found[key] = _local(path, arguments) if path.exists() else _commit(name, arguments)
    return {key: value for key, value in found.items() if value}


def checkpoint_dtype(arguments: Mapping[str, Any]) -> str | None:
    """The type that `dtype=auto` gives: the config's, or else that of the weights if at hand."""
    try:
        path = _config_file(arguments)
        config = json.loads(path.read_bytes())
        parts = (config.get("text_config") or {}, config)
        stated = (part.get(key) for part in parts for key in ("dtype", "torch_dtype"))
        if (dtype := next(filter(None, stated), None)) or find_checkpoint(arguments):
            return dtype_name(dtype)
        weights = _mapped_weights(path.parent).values()
        return dtype_name(next(weight.dtype for weight in weights if weight.is_floating_point()))
    except Exception:  # loading the model will say what is wrong
        return None


def is_changed_by_tying(config: Any, arguments: Mapping[str, Any]) -> bool:
    """Whether `hf` may change a weight that the config ties.

    It does if the checkpoint or an adapter stores the two apart, and if delta weights are added.
    """
    import torch
    from transformers.models.auto import MODEL_FOR_CAUSAL_LM_MAPPING as CAUSAL
    from transformers.models.auto import MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING as SEQ2SEQ

    parts = (config, config.get_text_config(decoder=True))
    if arguments.get("gguf_file") or not any(getattr(p, "tie_word_embeddings", 0) for p in parts):
        return False
    known = (kinds[type(config)] for kinds in (SEQ2SEQ, CAUSAL) if type(config) in kinds)
    tied = getattr(next(known, None), "_tied_weights_keys", None) or _USUALLY_TIED
    # A checkpoint may have other prefixes than the model.
    endings = tuple({".".join(name.split(".")[-2:]) for pair in tied.items() for name in pair})
    try:
        if arguments.get("delta") or _adapter_replaces(endings, arguments):
            return True
        if stored := _mapped_weights(_config_file(arguments).parent):
            first, *others = (weight for name, weight in stored.items() if name.endswith(endings))
            return not all(torch.equal(first, other) for other in others)
        options = {key: arguments.get(key) for key in ("revision", "token")}
        names = get_safetensors_metadata(str(arguments["pretrained"]), **options).weight_map
        return sum(name.endswith(endings) for name in names) != 1
    except Exception:  # then nothing rules it out
        return True


def _adapter_replaces(weights: Collection[str], arguments: Mapping[str, Any]) -> bool:
    from transformers.utils.hub import cached_file

    if not (adapter := arguments.get("peft")):
        return False
    revision = str(arguments.get("revision") or "main")
    file = cached_file(str(adapter), "adapter_config.json", revision=revision)
    config = json.loads(Path(str(file)).read_bytes())
    saved = (f"{name.split('.')[-1]}.weight" for name in config.get("modules_to_save") or ())
    return bool(config.get("trainable_token_indices")) or any(name in weights for name in saved)


def _config_file(arguments: Mapping[str, Any]) -> Path:
    """The checkpoint's `config.json`, beside any weights that have been downloaded."""
    from transformers.utils.hub import cached_file

    name = str(with_base_model(arguments).get("pretrained"))
    options: dict[str, Any] = {key: arguments.get(key) for key in ("token", "cache_dir")}
    options["revision"] = str(arguments.get("revision") or "main")
    options["subfolder"] = str(arguments.get("subfolder") or "")
    options["local_files_only"] = bool(arguments.get("local_files_only"))
    return Path(str(cached_file(_base_of_adapter(name) or name, "config.json", **options)))


def _mapped_weights(folder: Path) -> dict[str, Any]:
    """Maps a folder's weights into memory. None is read until it is used."""
    import torch
    from safetensors.torch import load_file

    shards = [load_file(file) for file in sorted(folder.glob("model*.safetensors"))] or [
        torch.load(file, "cpu", weights_only=True, mmap=zipfile.is_zipfile(file))
        for file in sorted(folder.glob("pytorch_model*.bin"))
    ]
    return {name: weight for shard in shards for name, weight in shard.items()}


def _base_of_adapter(pretrained: str | None) -> str | None:
    """The base model that transformers loads if `pretrained` is an adapter's folder."""
    try:
        config = json.loads(Path(pretrained or "", "adapter_config.json").read_bytes())
        return str(config["base_model_name_or_path"] or "") if pretrained else None
    except (OSError, ValueError, LookupError, TypeError):
        return None


def _local(path: Path, arguments: Mapping[str, Any]) -> str:
    try:
        if path.is_file():
            return _sha256(path)
        folders = {path, path / str(arguments.get("subfolder") or "")}
        files = sorted(f for folder in folders for f in folder.iterdir() if _is_of_model(f))
        with ThreadPoolExecutor() as pool:
            hashes = zip(files, pool.map(_sha256, files), strict=True)
            return digest({file.relative_to(path).as_posix(): sha for file, sha in hashes})
    except OSError as error:
        raise IclError(f"Cannot read {error.filename}: {error.strerror}. Check the path.") from None


def _is_of_model(file: Path) -> bool:
    name = file.name
    return bool(_MODEL_FILE.fullmatch(name)) and not _TRAINING_FILE.match(name) and file.is_file()


def _sha256(file: Path) -> str:
    """Hashes a file, unless this process has done so since it last changed."""
    state = file.stat()
    return _hashed(file.resolve(), (state.st_size, state.st_mtime_ns, state.st_ctime_ns))


@lru_cache(maxsize=1024)
def _hashed(file: Path, _stamp: tuple[int, int, int]) -> str:
    return sha256_of(file)


def _commit(repository: str, arguments: Mapping[str, Any]) -> str | None:
    """Finds the commit by fetching a small file as transformers would: offline, from the cache."""
    options: dict[str, Any] = {key: arguments.get(key) for key in ("token", "cache_dir")}
    options["revision"] = str(arguments.get("revision") or "main")
    options["local_files_only"] = bool(arguments.get("local_files_only"))
    folder = arguments.get("subfolder")
    files = [arguments.get("gguf_file"), folder and f"{folder}/config.json", *_ANCHORS]
    for file in filter(None, files):
        try:
            path = Path(str(hf_hub_download(repository, file, **options)))
        except EntryNotFoundError:
            continue
        except (HfHubHTTPError, HFValidationError):  # loading the model will say what is wrong
            return None
        return path.parents[len(Path(file).parts) - 1].name
    return None
