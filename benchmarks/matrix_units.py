"""The share of this CPU's bfloat16 matrix rate that scoring reaches, on SmolLM2-360M.

The share is the arithmetic that the prefix tree needs, over all of the harness's `evaluate` and the
rate. That is the best of many products at a pass's size, before and after the task.
"""

import logging
import sys
import time
from typing import Any

import torch
from speed import Case, flops_per_example, timed

from model_adapters.hf_icl import SharedPrefixLM

MODEL = "HuggingFaceTB/SmolLM2-360M"
TARGETS = {"icl_gold_labels_sst2": 0.35, "icl_gold_labels_sst2_channel": 0.30}
SLOW_EXAMPLES = 24  # for a CPU that has no bfloat16 arithmetic


def linear_rate(repeats: int) -> float:
    """Floating-point operations a second."""
    states, weight = (torch.randn(rows, 960).bfloat16() for rows in (768, 2560))
    seconds = []
    for _ in range(repeats):
        start = time.perf_counter()
        torch.nn.functional.linear(states, weight)
        seconds.append(time.perf_counter() - start)
    return 2 * len(states) * weight.numel() / min(seconds)


class LinearClock:
    """Counts a model's tokens, and the seconds in the linear layers of its blocks."""

    def __init__(self, model: Any) -> None:
        self.tokens, self.seconds = 0, 0.0
        model.get_input_embeddings().register_forward_pre_hook(self._count)
        for module in model.model.modules():
            if isinstance(module, torch.nn.Linear):
                module.register_forward_pre_hook(lambda *_: self._add(-time.perf_counter()))
                module.register_forward_hook(lambda *_: self._add(time.perf_counter()))

    def _count(self, _: Any, inputs: Any) -> None:
        self.tokens += inputs[0].numel()

    def _add(self, seconds: float) -> None:
        self.seconds += seconds


def main() -> None:
    logging.getLogger("lm_eval").setLevel(logging.ERROR)
    cpu = torch.cpu.get_capabilities()
    has_amx = bool(cpu.get("amx_bf16"))
    print(
        f"{cpu['cpu_name']}, {'with' if has_amx else 'no'} AMX, {torch.get_num_threads()} threads"
    )
    lm = SharedPrefixLM(MODEL, device="cpu", dtype="bfloat16")
    clock, missed = LinearClock(lm.model), []
    limit, repeats = (None, 300) if has_amx else (SLOW_EXAMPLES, 30)
    timed(lm, Case(next(iter(TARGETS)), 0, 0, pretrained=MODEL, k=1), limit=1)  # warms it up
    print("| Task | Share | Of GFLOP/s | Target | ms a token | Outside linear layers |")
    for task, target in TARGETS.items():
        before, clock.tokens, clock.seconds = linear_rate(repeats), 0, 0.0
        run = timed(lm, Case(task, target, 0, pretrained=MODEL), limit)
        rate, seconds = (
            max(before, linear_rate(repeats)),
            run.seconds_per_example * len(run.samples),
        )
        share = flops_per_example(lm, run) / run.seconds_per_example / rate
        whole, rest = (1000 * part / clock.tokens for part in (seconds, seconds - clock.seconds))
        print(
            f"| {task} | {share:.0%} | {rate / 1e9:.0f} | {target:.0%} | {whole:.2f} | {rest:.2f} |"
        )
        missed += [task] if share < target else []
    sys.exit(f"Below the target: {missed}" if missed else None)


if __name__ == "__main__":
    main()
