"""Chooses the type of the weights where `--model_args` names none: float32 on a CPU, if it fits.

A study asks before it loads a model, and the back end as it loads it. Both must get the same answer
on every run, so it depends on the machine's memory and not on how much of that is free.
"""

import copy
import os
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil

_SHARE_OF_MEMORY = 2 / 3
_OF_PRECISION = (
    *("dtype", "mixed_precision_dtype"),
    *("load_in_4bit", "load_in_8bit", "autogptq", "gptqmodel", "gguf_file"),
)
_CGROUPS = Path("/sys/fs/cgroup")


def wants_float32(config: Any, arguments: Mapping[str, Any]) -> bool:
    """Whether the model runs on a CPU, and neither the user nor a quantisation fixes its type."""
    is_fixed = any(map(arguments.get, _OF_PRECISION)) or str(config.dtype) == "torch.float64"
    return not (is_fixed or getattr(config, "quantization_config", None)) and _on_cpu(arguments)


def fits_in_float32(config: Any, arguments: Mapping[str, Any]) -> bool:
    """Whether each process on this machine can hold the weights in float32, and still work."""
    model = _without_weights(config, arguments)
    copies = int(os.environ.get("LOCAL_WORLD_SIZE", 1))
    room = _SHARE_OF_MEMORY * min(_memory_limits())
    return model is not None and 4 * copies * model.num_parameters() <= room


def _without_weights(config: Any, arguments: Mapping[str, Any]) -> Any:
    """Builds the model on the meta device, which takes no memory. None if that fails."""
    import torch
    from transformers import AutoModelForCausalLM, AutoModelForSeq2SeqLM

    remote = bool(arguments.get("trust_remote_code"))
    kinds: tuple[Any, ...] = (AutoModelForSeq2SeqLM, AutoModelForCausalLM)
    for kind in kinds:
        with suppress(Exception), torch.device("meta"):  # loading it will say what is wrong
            return kind.from_config(copy.deepcopy(config), trust_remote_code=remote)
    return None


def _on_cpu(arguments: Mapping[str, Any]) -> bool:
    """Finds the device as `hf` does, which falls back from CUDA to the CPU."""
    import torch

    if not torch.accelerator.is_available():
        return True
    if arguments.get("parallelize") or arguments.get("tp_plan"):
        return False
    device, is_alone = (
        str(arguments.get("device", "cuda")),
        os.environ.get("WORLD_SIZE", "1") == "1",
    )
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
