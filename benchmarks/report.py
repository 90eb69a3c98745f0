"""Times `icl-eval report`, and `icl_tasks.load(...).scores`, on made-up results.

There are 10 models by 500 tasks. Each task has five seeds and 1,000 examples, more than most of the
papers' datasets, and its option scores. A time is that of a whole process, from starting Python.
"""

import argparse
import itertools
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from icl_tasks.protocol import metrics
from icl_tasks.protocol.experiment import PAPER_SEEDS
from icl_tasks.protocol.variants import VARIANTS
from icl_tasks.results.record import Record
from icl_tasks.results.result import Predictions, TaskResult
from icl_tasks.results.store import SUFFIX, write_file

TARGETS = {"report": 60, "load": 15}
LOAD = "import icl_tasks, sys; assert len(icl_tasks.load(sys.argv[1]).scores) == int(sys.argv[2])"
CLASSES = 3
APPLYING = [name for name, row in VARIANTS.items() if "classification" in row.kinds]
ARMS = [(variant, 0 if variant == "no_demos" else 16) for variant in APPLYING] + [
    (variant, k) for variant in ("gold_labels", "random_labels") for k in (4, 8, 32)
]


def tasks() -> Iterator[tuple[int, str, str, int]]:
    for dataset in itertools.count():
        for method, (variant, k) in itertools.product(("direct", "channel"), ARMS):
            yield dataset, method, variant, k


def made_up(model: int, task: tuple[int, str, str, int], examples: int) -> TaskResult:
    dataset, method, variant, k = task
    seeds = PAPER_SEEDS if k else PAPER_SEEDS[:1]
    shape = (len(seeds), examples)
    answers = np.broadcast_to(
        np.random.default_rng(dataset).integers(CLASSES, size=examples), shape
    )
    rng = np.random.default_rng([model, dataset, len(method), ARMS.index((variant, k))])
    knows = rng.random(shape) < rng.uniform(0.1, 0.4) + 0.03 * model
    predicted = np.where(knows, answers, rng.integers(CLASSES, size=shape))
    scores = {"acc": float(np.mean(answers == predicted)), "k_used": k}
    option_scores = (
        rng.random((*shape, CLASSES), np.float32) + np.eye(CLASSES, dtype="f")[predicted]
    )
    of_answer = np.take_along_axis(option_scores, answers[..., None], axis=2)[..., 0]
    scores["log_loss"] = float(np.mean(np.logaddexp.reduce(option_scores, axis=2) - of_answer))
    words = None
    if dataset % 3:
        scores["macro_f1"] = metrics.macro_f1(answers, predicted).mean
        words = [[f"class {n}" for n in range(CLASSES)]] * len(seeds)
    record = {
        **{"dataset": f"data{dataset}", "method": method, "variant": variant, "icl_seeds": seeds},
        "chance": dict.fromkeys(("acc", "macro_f1"), 1 / CLASSES),
    }
    name, identity = f"model-{model}", {"arguments": {"pretrained": f"model-{model}"}}
    predictions = Predictions(tuple(range(examples)), answers, predicted, option_scores, words)
    task_name = f"icl_{variant}_data{dataset}_{method}"
    return TaskResult(
        name,
        identity,
        task_name,
        k,
        Record.model_validate(record),
        examples,
        scores,
        predictions,
        Path(),
    )


def timed(name: str, *command: object) -> float:
    start = time.perf_counter()
    process = subprocess.Popen(list(map(str, command)), stdout=subprocess.DEVNULL)
    _, process.returncode, usage = os.wait4(process.pid, 0)
    seconds = time.perf_counter() - start
    if process.returncode:
        sys.exit(f"{name} failed.")
    print(
        f"{name}: {seconds:.1f} s ({usage.ru_utime + usage.ru_stime:.1f} s of CPU), "
        f"{usage.ru_maxrss / 2**10:.0f} MiB at most"
    )
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name, default in {"models": 10, "tasks": 500, "examples": 1000}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    size = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        runs, site = Path(scratch, "runs"), Path(scratch, "site")
        for model in range(size.models):
            for number, task in enumerate(itertools.islice(tasks(), size.tasks)):
                path = runs / str(model) / f"{number}{SUFFIX}"
                write_file(path, made_up(model, task, size.examples), time.time())
        program, count = Path(sys.executable).with_name("icl-eval"), size.models * size.tasks
        print(f"{count:,} results")
        seconds = {
            "report": timed("report", program, "report", runs, "--output_path", site),
            "load": timed("load", sys.executable, "-c", LOAD, runs, count),
        }
        print(f"index.html: {(site / 'index.html').stat().st_size / 2**20:.1f} MiB")
    for name, target in TARGETS.items():
        if seconds[name] >= target:
            sys.exit(f"{name} is slower than the target of {target} s.")


if __name__ == "__main__":
    main()
