"""Reads a checkpoint's files to learn what loading it would give, without loading it."""

import copy
import json
import os
import zipfile
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil
from huggingface_hub import get_safetensors_metadata

from icl_tasks.harness.metaicl import find_checkpoint, with_base_model
from icl_tasks.results.identity import dtype_name

_USUALLY_TIED = {"lm_head.weight": "embed_tokens.weight"}
_SHARE_OF_MEMORY = 2 / 3
_OF_PRECISION = (
    *("dtype", "mixed_precision_dtype"),
    *("load_in_4bit", "load_in_8bit", "autogptq", "gptqmodel", "gguf_file"),
)
_CGROUPS = Path("/sys/fs/cgroup")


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


def wants_float32(config: Any, arguments: Mapping[str, Any]) -> bool:
    """Whether the model runs on a CPU, and neither the user nor a quantisation fixes its type."""
    is_fixed = any(map(arguments.get, _OF_PRECISION)) or str(config.dtype) == "torch.float64"
    return not (is_fixed or getattr(config, "quantization_config", None)) and _on_cpu(arguments)


def fits_in_float32(config: Any, arguments: Mapping[str, Any]) -> bool:
    """Whether each process on this machine can hold the weights in float32, and still work.

    A study asks before it loads a model, and the back end as it loads it. Both must get the same
    answer on every run, so it depends on the machine's memory and not on how much of that is free.
    """
    import torch
    from transformers import AutoModelForCausalLM, AutoModelForSeq2SeqLM

    room = _SHARE_OF_MEMORY * min(_memory_limits()) / int(os.environ.get("LOCAL_WORLD_SIZE", 1))
    remote = bool(arguments.get("trust_remote_code"))
    kinds: tuple[Any, ...] = (AutoModelForSeq2SeqLM, AutoModelForCausalLM)
    for kind in kinds:
        with suppress(Exception), torch.device("meta"):  # loading it will say what is wrong
            model = kind.from_config(copy.deepcopy(config), trust_remote_code=remote)
            return bool(4 * model.num_parameters() <= room)
    return False


def _on_cpu(arguments: Mapping[str, Any]) -> bool:
    """Finds the device as `hf` does, which falls back from CUDA to the CPU."""
    import torch

    if not torch.accelerator.is_available():
        return True
    if arguments.get("parallelize") or arguments.get("tp_plan"):
        return False
    device = str(arguments.get("device", "cuda"))
    is_alone = os.environ.get("WORLD_SIZE", "1") == "1"
    falls_back = device.startswith("cuda") and is_alone and not torch.cuda.is_available()
    return device == "cpu" or falls_back


def _memory_limits() -> Iterator[int]:
    """The machine's memory, and any limit that a container or a job scheduler has set."""
    yield psutil.virtual_memory().total
    lines = []
    with suppress(OSError):
        lines = Path("/proc/self/cgroup").read_text().splitlines()
    for line in lines:
        ours = Path(line.split(":", 2)[2].lstrip("/"))
        for group in (ours, *ours.parents):
            for file in (group / "memory.max", "memory" / group / "memory.limit_in_bytes"):
                with suppress(OSError, ValueError):  # no such group, or "max"
                    yield int((_CGROUPS / file).read_text())


def is_changed_by_tying(config: Any, arguments: Mapping[str, Any]) -> bool | None:
    """Whether `hf` changes a weight that the config ties. None if the files at hand do not tell.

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
    try:
        if arguments.get("delta") or _adapter_replaces([*tied, *tied.values()], arguments):
            return True
        if stored := _mapped_weights(_config_file(arguments).parent):
            return not all(
                any(torch.equal(stored[one], stored[another]) for one in first for another in other)
                for first, *others in _stored_names(tied, stored)
                for other in others
            )
        options = {key: arguments.get(key) for key in ("revision", "token")}
        names = get_safetensors_metadata(str(arguments["pretrained"]), **options).weight_map
        return False if set(map(len, _stored_names(tied, names))) == {1} else None
    except Exception:  # offline, or in a layout that is not known
        return None


def _stored_names(tied: Mapping[str, str], stored: Collection[str]) -> Iterator[list[list[str]]]:
    """For each set of tied weights, the names under which each stored one of them may be found."""
    for source in set(tied.values()):
        parts = source.split(".")  # a checkpoint may have other prefixes than the model
        endings = (_ending_in(".".join(parts[start:]), stored) for start in range(len(parts) - 1))
        targets = (_ending_in(target, stored) for target in tied if tied[target] == source)
        if names := list(filter(None, (next(filter(None, endings), []), *targets))):
            yield names


def _ending_in(ending: str, names: Collection[str]) -> list[str]:
    return [name for name in names if f".{name}".endswith(f".{ending}")]


def _adapter_replaces(weights: Collection[str], arguments: Mapping[str, Any]) -> bool:
    from transformers.utils.hub import cached_file

    if not (adapter := arguments.get("peft")):
        return False
    revision = str(arguments.get("revision") or "main")
    file = cached_file(str(adapter), "adapter_config.json", revision=revision)
    config = json.loads(Path(str(file)).read_bytes())
    saved = (f"{name.split('.')[-1]}.weight" for name in config.get("modules_to_save") or ())
    return bool(config.get("trainable_token_indices")) or any(_ending_in(n, weights) for n in saved)


def hub_options(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """The model's arguments that say how to fetch one of its files from the Hub."""
    options: dict[str, Any] = {key: arguments.get(key) for key in ("token", "cache_dir")}
    options["revision"] = str(arguments.get("revision") or "main")
    return options | {"local_files_only": bool(arguments.get("local_files_only"))}


def _config_file(arguments: Mapping[str, Any]) -> Path:
    """The checkpoint's `config.json`, beside any weights that have been downloaded."""
    from transformers.utils.hub import cached_file

    name = str(with_base_model(arguments).get("pretrained"))
    options = hub_options(arguments) | {"subfolder": str(arguments.get("subfolder") or "")}
    return Path(str(cached_file(base_of_adapter(name) or name, "config.json", **options)))


def _mapped_weights(folder: Path) -> dict[str, Any]:
    """Maps a folder's weights into memory. None is read until it is used."""
    import torch
    from safetensors.torch import load_file

    shards = [load_file(file) for file in sorted(folder.glob("model*.safetensors"))] or [
        torch.load(file, "cpu", weights_only=True, mmap=zipfile.is_zipfile(file))
        for file in sorted(folder.glob("pytorch_model*.bin"))
    ]
    return {name: weight for shard in shards for name, weight in shard.items()}


def base_of_adapter(pretrained: str | None) -> str | None:
    """The base model that transformers loads if `pretrained` is an adapter's folder."""
    try:
        config = json.loads(Path(pretrained or "", "adapter_config.json").read_bytes())
        return str(config["base_model_name_or_path"] or "") if pretrained else None
    except (OSError, ValueError, LookupError, TypeError):
        return None
