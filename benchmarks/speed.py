"""Times `hf-icl` against `hf` in one run, compares their scores, and prints a table.

The time is all of the harness's `evaluate`: building prompts, tokenising, scoring and metrics.
Loading the model and the data is left out, and so is the harness's slow survey of the machine.
`hf-icl` scores every example; `hf` scores the first few of the shuffled evaluation set, at each
batch size, and its best time counts.
"""

import argparse
import logging
import sys
import time
from dataclasses import dataclass, replace
from typing import Any

import torch
from arithmetic import matmul_rate, needed_flops
from lm_eval.api.instance import Instance
from lm_eval.evaluator import evaluate
from lm_eval.models.huggingface import HFLM
from lm_eval.tasks import TaskManager
from memory import apart, peak_bytes

from model_adapters.hf_icl import SharedPrefixLM
from model_adapters.workload import Workload

TOLERANCE = 1e-3


@dataclass(frozen=True)
class Case:
    task: str
    target: float
    """The least that `hf`'s time over `hf-icl`'s should be."""
    hf_examples: int
    hf_batch_sizes: tuple[int, ...] = (1, 2, 8)
    pretrained: str = "gpt2"
    k: int = 16
    data: str | None = None


CASES = {
    "gold": Case("icl_gold_labels_sst2", 23, 16),
    "random": Case("icl_random_labels_sst2", 15, 16),
    "channel": Case("icl_gold_labels_sst2_channel", 17, 8),
    "choices": Case("icl_gold_labels_openbookqa", 65, 4),
    "many_shot": Case("icl_gold_labels_sst2", 60, 2, (1, 2), "HuggingFaceTB/SmolLM2-135M", 128),
    "ood": Case("icl_ood_inputs_sst2", 10, 16),
    "harness": Case("icl_gold_labels_custom", 15, 4, data="harness:arc_easy"),
    "no_demos": Case("icl_no_demos_sst2", 1.1, 192, (1, 4, 16, 64)),
}


@dataclass(frozen=True)
class Run:
    seconds_per_example: float
    samples: list[dict[str, Any]]

    @property
    def loglikelihoods(self) -> list[float]:
        return [score for sample in self.samples for score, _ in sample["filtered_resps"]]


def timed(lm: HFLM, case: Case, limit: int | None) -> Run:
    metadata: dict[str, Any] = {"pretrained": case.pretrained, "icl_seeds": 100}
    metadata |= {"icl_data": case.data} if case.data else {}
    loaded = TaskManager(include_defaults=False, metadata=metadata).load(case.task)
    task: Any = loaded["tasks"][case.task]
    task.set_config("num_fewshot", case.k)
    task.test_docs()  # loads the data
    start = time.perf_counter()
    results: Any = evaluate(lm=lm, task_dict=loaded, limit=limit)
    samples = results["samples"][case.task]
    return Run((time.perf_counter() - start) / len(samples), samples)


def flops_per_example(lm: SharedPrefixLM, run: Run) -> float:
    pairs = [pair for sample in run.samples for pair in sample["arguments"]]
    work = Workload(lm, [Instance("loglikelihood", {}, pair, 0) for pair in pairs])
    return needed_flops(lm.model, map(work.sequence, work.keys)) / len(run.samples)


def measure(case: Case, device: str) -> tuple[str, bool]:
    """The table's row, and whether it meets the target and the tolerance."""
    logging.getLogger("lm_eval").setLevel(logging.ERROR)
    lm = SharedPrefixLM(case.pretrained, device=device, dtype="float32")
    on_cpu = lm.device.type == "cpu"
    if not on_cpu:  # hf needs more work to fill a GPU. The targets are for two cores.
        sizes = (1, 2, 8) if case.k > 16 else (8, 32, 64)
        case = replace(case, hf_examples=16 * case.hf_examples, hf_batch_sizes=sizes, target=1)
    timed(lm, case, limit=1 if on_cpu else 64)  # warms the model up
    ours = timed(lm, case, limit=None)
    memory = peak_bytes()  # read before hf runs, since a peak never falls
    rate = matmul_rate(lm.device, 2048 if on_cpu else 8192)
    stock = {
        size: timed(HFLM(lm.model, tokenizer=lm.tokenizer, batch_size=size), case, case.hf_examples)
        for size in case.hf_batch_sizes
    }
    size, best = min(stock.items(), key=lambda item: item[1].seconds_per_example)
    ratio = best.seconds_per_example / ours.seconds_per_example
    gap = max(abs(a - b) for a, b in zip(best.loglikelihoods, ours.loglikelihoods, strict=False))
    cells = (
        f"`{case.data or case.task}`, {case.pretrained.split('/')[-1]}, k = {case.k}",
        f"{1000 * best.seconds_per_example:,.0f} ({size})",
        f"{1000 * ours.seconds_per_example:.1f}",
        f"{ratio:.1f}",
        f"{case.target:g}",
        f"{flops_per_example(lm, ours) / ours.seconds_per_example / rate:.0%} of {rate / 1e9:.0f}",
        f"{memory / 1e9:.2f}",
        f"{gap:.0e}",
    )
    return f"| {' | '.join(cells)} |", ratio >= case.target and gap <= TOLERANCE


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--device", default="cpu")
    arguments = parser.parse_args()

    print(f"float32, {arguments.device}, {torch.get_num_threads()} threads")
    print(
        "| Task | hf, ms (batch size) | hf-icl, ms | Ratio | Target | Share of GFLOP/s | Peak GB "
        "| Largest difference |"
    )
    missed = []
    for name in arguments.cases:  # each in a new process, for its own peak of memory
        row, met = apart(measure, CASES[name], arguments.device)
        print(row, flush=True)
        missed += [] if met else [name]
    if missed:
        sys.exit(f"Below the target, or scores differ by more than {TOLERANCE}: {missed}")


if __name__ == "__main__":
    main()
