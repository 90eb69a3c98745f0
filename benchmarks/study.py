"""Times `icl-eval --help`, what `icl-eval run` adds to the model's own time, and reading results.

The run is a new process, timed from its start to its exit. The model's own time is what that
process spends importing the back end, loading the model, and in its `loglikelihood`.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np

from icl_tasks.results.reading import read_results
from icl_tasks.results.record import Record
from icl_tasks.results.result import Predictions, TaskResult
from icl_tasks.results.store import SUFFIX, write_file

HELP_TARGET = 0.5
OVERHEAD_TARGET = 0.10
READING_TARGET = 30

VARIANTS = "no_demos,gold_labels,random_labels,correct50,random_words"
TEN_TASKS = ["--datasets", "sst2,copa", "--variants", VARIANTS]

TIMED_RUN = """
import atexit, json, time

start = time.perf_counter()
from model_adapters.hf_icl import SharedPrefixLM
spent = {"importing": time.perf_counter() - start, "loading": 0, "scoring": 0}

def timed(method, part):
    def call(*args, **kwargs):
        start = time.perf_counter()
        answer = method(*args, **kwargs)
        spent[part] += time.perf_counter() - start
        return answer
    return call

SharedPrefixLM.__init__ = timed(SharedPrefixLM.__init__, "loading")
SharedPrefixLM.loglikelihood = timed(SharedPrefixLM.loglikelihood, "scoring")
atexit.register(lambda: print(json.dumps(spent)))

from icl_tasks.cli.main import main
main()
"""


def run(*command: str | Path) -> tuple[float, str]:
    """The seconds that a command takes, and its output."""
    start = time.perf_counter()
    output = subprocess.check_output(command, text=True)
    return time.perf_counter() - start, output


def help_is_quick() -> bool:
    program = Path(sys.executable).with_name("icl-eval")
    seconds = statistics.median(run(program, "--help")[0] for _ in range(11))
    print(f"icl-eval --help: {seconds:.2f} s (target {HELP_TARGET})")
    return seconds < HELP_TARGET


def run_adds_little(folder: Path, pretrained: str, limit: int) -> bool:
    words = ["run", *TEN_TASKS, "--model_args", f"pretrained={pretrained}", "--limit", str(limit)]
    whole, output = run(sys.executable, "-c", TIMED_RUN, *words, "--output_path", folder)
    spent = json.loads(output.splitlines()[-1])
    own = sum(spent.values())
    parts = ", ".join(f"{part} {seconds:.1f}" for part, seconds in spent.items())
    print(f"Ten tasks: {whole:.1f} s, of which the model's own are {own:.1f} ({parts})")
    print(f"Added: {whole - own:.1f} s, or {whole / own - 1:.1%} (target {OVERHEAD_TARGET:.0%})")
    return whole / own - 1 < OVERHEAD_TARGET


def reading_is_quick(folder: Path, count: int, seeds: int = 5, examples: int = 872) -> bool:
    answers, predicted = np.random.default_rng(0).integers(2, size=(2, seeds, examples))
    predictions = Predictions(tuple(range(examples)), answers, predicted)
    scores = {"acc": float(np.mean(answers == predicted))}
    record = Record(dataset="sst2", variant="gold_labels", icl_seeds=tuple(range(seeds)))
    result = TaskResult("model", {}, "", 16, record, examples, scores, predictions, folder)
    for number in range(count):
        write_file(folder / f"{number}{SUFFIX}", replace(result, task=f"task{number}"), time.time())
    start = time.perf_counter()
    found = len(read_results([folder]))
    seconds = time.perf_counter() - start
    print(f"Reading {found:,} results: {seconds:.1f} s (target {READING_TARGET})")
    return found == count and seconds < READING_TARGET


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pretrained", default="gpt2")
    parser.add_argument("--limit", type=int, default=100)
    parser.add_argument("--results", type=int, default=5000)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        met = {
            "--help": help_is_quick(),
            "run": run_adds_little(Path(scratch, "run"), arguments.pretrained, arguments.limit),
            "reading": reading_is_quick(Path(scratch, "many"), arguments.results),
        }
    if missed := [name for name, is_met in met.items() if not is_met]:
        sys.exit(f"Below the target: {missed}")


if __name__ == "__main__":
    main()
