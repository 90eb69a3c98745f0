"""Holds every path of `hf-icl` to `hf` on this machine's GPU, then times both. Downloads nothing.

Without a GPU it runs on the CPU, and times small stand-ins for the two large models.
"""

import argparse
import gc
import logging
import sys
import time
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
import transformers
from agreement import CHECKS, TOLERANCE, run_check
from in_memory import load_task, option_scores, random_model, samples_of, tokenizer
from lm_eval.models.huggingface import HFLM

from model_adapters.engine.kernels import can_split
from model_adapters.engine.sizing import free_memory, is_out_of_memory
from model_adapters.hf_icl import SharedPrefixLM

TASK, K = "icl_random_labels_sample", 16
_HEADROOM = 1.25  # the memory that a run needs, over that of the weights


class Shape(NamedTuple):
    """A model to time."""

    model_type: str
    dtype: torch.dtype
    settings: dict[str, Any]


class Load(NamedTuple):
    """How much is timed."""

    seeds: list[int]
    examples: int
    hf_examples: int
    hf_batch_sizes: tuple[int, ...]


_GPT2_LARGE = {"n_embd": 1280, "n_layer": 36, "n_head": 20, "vocab_size": 50257}
_LLAMA_8B = {
    "hidden_size": 4096,
    "intermediate_size": 14336,
    "num_hidden_layers": 32,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "vocab_size": 128256,
}
_SMALL = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 4}

LARGE_SHAPES = {
    "GPT-2 Large, float32": Shape("gpt2", torch.float32, _GPT2_LARGE),
    "GPT-2 Large, bfloat16": Shape("gpt2", torch.bfloat16, _GPT2_LARGE),
    "Llama 8B, bfloat16": Shape("llama", torch.bfloat16, _LLAMA_8B),
}
SMALL_SHAPES = {
    "Small GPT-2, float32": Shape("gpt2", torch.float32, _SMALL),
    "Small Llama, bfloat16": Shape("llama", torch.bfloat16, _SMALL | {"intermediate_size": 64}),
}
LARGE_LOAD = Load([100, 13, 21, 42, 87], 100, 32, (1, 8, 32))
SMALL_LOAD = Load([100], 20, 4, (1, 4))

Row = tuple[str, bool]
"""A row of a table, and whether it passes."""


def agreement_rows(device: torch.device) -> Iterator[Row]:
    for precision in ("float32", *["tf32"] * (device.type == "cuda"), "bfloat16"):
        for name, check in CHECKS.items():
            error, limit = run_check(check, device, precision)
            yield f"| {name} | {precision} | {error:.1e} | {limit:.1e} |", error <= limit


def timing_row(name: str, shape: Shape, load: Load, device: torch.device) -> Row:
    """Times both back ends. In float32, their scores must also agree."""
    gc.collect()  # frees the model before this one
    sketch = random_model(shape.model_type, shape.settings, torch.device("meta"), shape.dtype)
    needed = _HEADROOM * sum(weight.nbytes for weight in sketch.parameters())
    if needed > (free := free_memory(device)):
        return f"| {name} | skipped: needs {needed / 1e9:.1f} GB, {free / 1e9:.1f} are free |", True
    model = random_model(shape.model_type, shape.settings, device, shape.dtype)
    ours, found = _timed(SharedPrefixLM(model, tokenizer=tokenizer()), load.seeds, load.examples)
    stock = {}
    for size in load.hf_batch_sizes:
        lm = HFLM(model, tokenizer=tokenizer(), batch_size=size)
        try:
            stock[size] = _timed(lm, load.seeds, load.hf_examples)
        except RuntimeError as error:
            if not (stock and is_out_of_memory(error)):
                raise
    size, (best, expected) = min(stock.items(), key=lambda item: item[1][0])
    gap = float((found[: len(expected)] - expected).abs().max())
    row = f"| {name} | {best:.2f} ({size}) | {ours:.2f} | {best / ours:.1f} | {gap:.0e} |"
    return row, shape.dtype != torch.float32 or gap <= TOLERANCE


def _timed(lm: HFLM, seeds: list[int], limit: int) -> tuple[float, torch.Tensor]:
    """Milliseconds for an example under one seed, and the scores. A first run warms the device."""
    for _ in range(2):
        loaded = load_task(lm, TASK, K, icl_seeds=seeds)
        start = time.perf_counter()
        samples = samples_of(lm, loaded, limit)
    return 1000 * (time.perf_counter() - start) / len(samples) / len(seeds), option_scores(samples)


def _failures(header: str, rows: Iterator[Row]) -> int:
    """Prints a table as its rows come, and counts those that fail."""
    print(f"\n{header}")
    count = 0
    for row, passed in rows:
        print(row if passed else f"{row} MISMATCH", flush=True)
        count += not passed
    return count


def main(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    default = torch.accelerator.current_accelerator(check_available=True) or "cpu"
    parser.add_argument("--device", type=torch.device, default=default)
    device = parser.parse_args(arguments).device
    start, on_cpu = time.perf_counter(), device.type == "cpu"
    name = torch.cuda.get_device_name(device) if device.type == "cuda" else device
    print(f"{name}, torch {torch.__version__}, transformers {transformers.__version__}")
    if on_cpu:
        print("This run is on the CPU, so it says nothing about any GPU.")
    states = torch.zeros(1, 8, 1, 128, device=device, dtype=torch.bfloat16)
    print(
        f"Attends to a prefix apart in bfloat16: {can_split(states, states[:, :2], states[:, :2])}"
    )
    shapes, load = (SMALL_SHAPES, SMALL_LOAD) if on_cpu else (LARGE_SHAPES, LARGE_LOAD)
    failures = _failures("| Check | Precision | Error | Limit |", agreement_rows(device))
    failures += _failures(
        "| Shape | hf, ms (batch size) | hf-icl, ms | Ratio | Largest difference |",
        (timing_row(name, shape, load, device) for name, shape in shapes.items()),
    )
    print(f"\n{failures} mismatches, in {time.perf_counter() - start:.0f} s.")
    if failures:
        sys.exit(1)


if __name__ == "__main__":
    logging.disable(logging.WARNING)  # each back end remarks on being given a loaded model
    main(sys.argv[1:])
