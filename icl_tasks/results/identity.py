"""What makes two runs the same model, and the name that it goes by."""

import os
import re
from collections.abc import Mapping
from pathlib import PurePath
from typing import Any

from icl_tasks.protocol.artifact import Artifact, artifacts
from icl_tasks.protocol.intervention import intervention_of
from icl_tasks.results.redaction import digest, without_secrets

WEIGHT_ARGUMENTS = (
    *("pretrained", "checkpoint", "peft", "delta", "lora_local_path"),
    *("tokenizer", "tokenizer_path"),
)
"""The arguments that name a file, a folder or a Hub repository."""

HALF_PRECISION = frozenset({"float16", "bfloat16"})

STEP = re.compile(
    r"(?<![a-z])(?:checkpoint|(?:global_)?step)[-_]?(\d{1,15}|\d{1,3}(?:_\d{3}){1,4})"
    r"(?![a-z\d]|[._,]\d|-\d\d-\d\d)",  # not the start of 50k, 1.5k or a date
    re.I,
)
"""A training step in a path or a revision."""

_ABSOLUTE_PATH = re.compile(r"([/\\]|[A-Za-z]:[/\\])[^\n]+")
HIDDEN_START = re.compile(r"^#[0-9a-f]{12}/")
_DTYPE_ALIASES = {"half": "float16", "float": "float32", "double": "float64"}
_SAME_AS_HF = {"hf-icl", "hf-auto", "huggingface"}
_DEFAULTS = {"revision": "main", "dtype": "auto", "subfolder": "", "backend": "default"}
# Any argument that is not listed here is taken to decide a score.
_INCIDENTAL = frozenset(
    {
        *("batch_size", "max_batch_size", "pack_size", "logits_cache"),
        *("device", "device_map", "parallelize", "tp_plan", "gpus", "low_cpu_mem_usage"),
        *("max_memory_per_gpu", "max_cpu_memory", "offload_folder", "cache_dir", "download_dir"),
        *("trust_remote_code", "local_files_only", "force_download", "proxies"),
        *("num_concurrent", "max_retries", "timeout", "verify_certificate", "ca_cert_path"),
        *("gpu_memory_utilization", "mem_fraction_static", "swap_space", "max_num_seqs"),
        *("tensor_parallel_size", "data_parallel_size", "tp_size", "dp_size", "enforce_eager"),
    }
)
_NOT_IN_NAME = {"base_url", "tokenizer_backend", "tokenized_requests", "header", "method"}


def model_identity(
    back_end: str, arguments: Mapping[str, Any], weights: Mapping[str, str]
) -> dict[str, Any]:
    """All about a model that decides a score. `weights` has each known commit or hash."""
    incidental = _INCIDENTAL | artifacts(Artifact).keys()
    deciding = {
        key: spelling
        for key, value in without_secrets(arguments).items()
        if key not in incidental and (spelling := _normalised(key, value)) is not None
    }
    return {
        "back_end": "hf" if back_end in _SAME_AS_HF else back_end,
        "arguments": dict(sorted(deciding.items())),
        "weights": dict(sorted(weights.items())),
    }


def without_paths(identity: Mapping[str, Any]) -> dict[str, Any]:
    """The identity as a file holds it, with no absolute path. Applying it again changes nothing."""
    arguments = {key: hidden(value) for key, value in identity.get("arguments", {}).items()}
    return {**identity, "arguments": arguments} if arguments else dict(identity)


def dtype_name(dtype: object) -> str | None:
    """Spells a type as `float16`, however torch or a user does. None if it names none."""
    name = str(dtype or "auto").removeprefix("torch.")
    return None if name == "auto" else _DTYPE_ALIASES.get(name, name)


def computing_dtype(arguments: Mapping[str, Any], weights: object = None) -> str | None:
    """The type that a model with these arguments computes in. `weights` is theirs, if known."""
    given = (arguments.get("mixed_precision_dtype"), weights, arguments.get("dtype"))
    return next(filter(None, map(dtype_name, given)), None)


def default_name(identity: Mapping[str, Any]) -> str:
    """Names a model, as in `EleutherAI/pythia-160m@step1000+me/lora (dtype=float32)`."""
    rest = dict(without_paths(identity).get("arguments", {}))
    back_end = identity.get("back_end", "hf")
    named = [short_name(rest.pop(key)) for key in ("pretrained", "model") if key in rest]
    if "revision" in rest:
        named[:1] = [f"{''.join(named[:1])}@{rest.pop('revision')}"]
    named += [short_name(rest.pop(key)) for key in ("checkpoint", "delta", "peft") if key in rest]
    details = [] if back_end in ("hf", "metaicl") or not named else [back_end]
    details += [
        f"{key}={short_name(value) if key in WEIGHT_ARGUMENTS else value}"
        for key, value in rest.items()
        if key not in _NOT_IN_NAME
    ]
    name = "+".join(named) or back_end
    return f"{name} ({', '.join(details)})" if details else name


def _normalised(key: str, value: Any) -> Any:
    """The one spelling of an argument's value. None if it is at its default."""
    default = _DEFAULTS.get(key)
    if value is not None and (kind := intervention_of(key)):
        value, default = kind.normalised(key, value), kind.arguments[key]
    if value in (None, default):
        return None
    if key in WEIGHT_ARGUMENTS and "://" not in str(value):
        return os.path.normpath(str(value))
    if type(value) is float and value.is_integer():  # eta=0 is eta=0.0
        return int(value)
    return str(value) if key == "revision" else value


def hidden(value: Any) -> Any:
    """Puts a hash for the start of an absolute path, as in `#3f2a9c1b07de/out/checkpoint-500`.

    The last two parts stay, since they name the model, and so does all from its training step on.
    The name of a home folder never does.
    """
    if not (isinstance(value, str) and _ABSOLUTE_PATH.fullmatch(value)):
        return value
    parts = re.split(r"[/\\]+", value.rstrip("/\\"))
    steps = [place for place, part in enumerate(parts) if STEP.search(part)]
    homes = [place + 2 for place, part in enumerate(parts) if part in ("home", "Users")]
    start = max([min([len(parts) - 2, *steps[-1:]]), *(p for p in homes[:1] if p < len(parts))])
    if start <= 1:  # there is nothing to hide
        return value
    return "/".join([f"#{digest(parts[:start])[:12]}", *parts[start:]])


def short_name(name: Any) -> str:
    """Shortens a path to its last two parts, which leaves a Hub id whole."""
    path = PurePath(HIDDEN_START.sub("", str(name)))
    return "/".join([part for part in path.parts if part != path.anchor][-2:]) or str(name)
