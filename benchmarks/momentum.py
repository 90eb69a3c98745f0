"""Times momentum attention against the plain model, in training and in scoring.

A training step is the forward pass, the backward pass and AdamW. Scoring is `loglikelihood` on a
task's requests for one seed, by `moattn` and by `hf-icl`. The two take turns, in alternating order,
and the figure is the median of the ratios within a pair, so a drift in the machine's speed cancels.

`--only learned` times just the training step of the learned form, in under two minutes on a CPU.
"""

import argparse
import logging
import statistics
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from typing import Any, NamedTuple

import torch
from lm_eval.tasks import TaskManager
from transformers import AutoModelForCausalLM

from icl_tasks.experiments.momentum import LEARNED, Eta
from model_adapters.hf_icl import SharedPrefixLM
from model_adapters.moattn import with_momentum
from model_adapters.moattn.lm import MoAttnLM
from model_adapters.moattn.training.loop import without_denormals

Job = Callable[[], object]


def training_step(model: Any, tokens: torch.Tensor, dtype: torch.dtype) -> Job:
    # The rate is 0, so that both models keep their weights and meet the same numbers each time.
    optimizer = torch.optim.AdamW(model.train().parameters(), lr=0, fused=True)

    def step() -> None:
        with torch.autocast(tokens.device.type, dtype, enabled=dtype != torch.float32):
            loss = model(tokens, labels=tokens, use_cache=False).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()

    return step


def training_jobs(options: argparse.Namespace, eta: Eta) -> tuple[Job, Job]:
    plain: Any = AutoModelForCausalLM.from_pretrained(options.pretrained, dtype=torch.float32)
    # On a CPU, dropout in attention turns the fused kernel off, which would flatter momentum.
    for module in plain.modules():
        if isinstance(module, torch.nn.Dropout):
            module.p = 0
    twin = with_momentum(plain.to(options.device), eta)
    shape, dtype = (options.batch_size, options.length), getattr(torch, options.dtype)
    tokens = torch.randint(plain.config.vocab_size, shape, device=options.device)
    return training_step(plain, tokens, dtype), training_step(twin, tokens, dtype)


def scoring_jobs(options: argparse.Namespace, eta: Eta) -> tuple[Job, Job]:
    metadata = {"pretrained": options.pretrained, "icl_seeds": 100}
    loaded = TaskManager(include_defaults=False, metadata=metadata).load(options.task)
    task: Any = loaded["tasks"][options.task]
    task.build_all_requests(limit=options.limit)
    loading = {"device": options.device, "dtype": options.dtype}
    plain = SharedPrefixLM(options.pretrained, **loading)
    twin = MoAttnLM(options.pretrained, eta=eta, **loading)
    return (
        lambda: plain.loglikelihood(task.instances, disable_tqdm=True),
        lambda: twin.loglikelihood(task.instances, disable_tqdm=True),
    )


class Case(NamedTuple):
    """A row of the table. `eta` is None where it is that of `--eta`."""

    work: str
    jobs: Callable[[argparse.Namespace, Eta], tuple[Job, Job]]
    target: float
    eta: Eta | None = None


_TRAINING = "Training, {batch_size} x {length:,} tokens"
CASES = {
    "training": Case(_TRAINING, training_jobs, 1.10),
    "scoring": Case("Scoring `{task}`", scoring_jobs, 1.15),
    "learned": Case(_TRAINING, training_jobs, 1.25, LEARNED),
}


def seconds(job: Job, device: str) -> float:
    start = time.perf_counter()
    job()
    torch.get_device_module(torch.device(device)).synchronize(device)
    return time.perf_counter() - start


def in_turns(jobs: tuple[Job, Job], options: argparse.Namespace) -> list[tuple[float, float]]:
    """Seconds for the plain and the momentum model, after a pair that warms both up."""
    pairs = []
    for turn in range(options.pairs + 1):
        times = {i: seconds(jobs[i], options.device) for i in ((0, 1), (1, 0))[turn % 2]}
        pairs.append((times[0], times[1]))
    return pairs[1:]


def timed(case: Case, eta: Eta, options: argparse.Namespace) -> list[tuple[float, float]]:
    """Both sides take denormal numbers for 0 as in `icl-eval train`, and not as in `lm_eval`."""
    with without_denormals() if case.jobs is training_jobs else nullcontext():
        return in_turns(case.jobs(options, eta), options)


def meets(name: str, pairs: list[tuple[float, float]], target: float) -> bool:
    """Prints the table's row."""
    ratios = [twin / plain for plain, twin in pairs]
    plain, twin = (1000 * statistics.median(times) for times in zip(*pairs, strict=True))
    ratio, spread = statistics.median(ratios), f"{min(ratios):.2f} to {max(ratios):.2f}"
    cells = (name, f"{plain:,.0f}", f"{twin:,.0f}", f"{ratio:.3f} ({spread})", f"{target:.2f}")
    print(f"| {' | '.join(cells)} |", flush=True)
    return ratio <= target


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--pretrained", default="gpt2", help="a plain GPT-2 or Llama")
    parser.add_argument("--only", choices=CASES, help="one row of the table")
    parser.add_argument("--eta", type=float, default=0.9, help="of the fixed form")
    parser.add_argument("--length", type=int, default=1024, help="of a training sequence")
    parser.add_argument("--task", default="icl_gold_labels_sst2")
    parser.add_argument("--dtype", choices=["float32", "bfloat16"], help="default: by the device")
    parser.add_argument("--batch_size", type=int, help="in training; default: 1 on a CPU, else 8")
    parser.add_argument("--limit", type=int, help="examples; default: 100 on a CPU, else 1,000")
    parser.add_argument("--pairs", type=int, help="default: 8 on a CPU (4 with --only), else 30")
    given = parser.parse_known_args()[0]
    if torch.device(given.device).type == "cpu":
        parser.set_defaults(dtype="float32", batch_size=1, limit=100, pairs=4 if given.only else 8)
    else:
        parser.set_defaults(dtype="bfloat16", batch_size=8, limit=1000, pairs=30)
    return parser.parse_args()


def main() -> None:
    options = parse_options()
    for name in ("lm_eval", "model_adapters.moattn"):
        logging.getLogger(name).setLevel(logging.ERROR)
    torch.manual_seed(0)
    print(
        f"{options.pretrained}, {options.dtype}, {options.device}, "
        f"{torch.get_num_threads()} threads, {options.pairs} pairs"
    )
    print("| Work | Plain, ms | Momentum, ms | Ratio (range) | Target |")
    missed = []
    for case in [CASES[options.only]] if options.only else CASES.values():
        eta = case.eta or options.eta
        name = f"{case.work.format(**vars(options))}, eta = {eta}"
        with ThreadPoolExecutor(1) as thread:  # torch starts new workers, which inherit its mode
            pairs = thread.submit(timed, case, eta, options).result()
        if not meets(name, pairs, case.target):
            missed.append(name)
    if missed:
        sys.exit(f"Slower than the target: {missed}")


if __name__ == "__main__":
    main()
