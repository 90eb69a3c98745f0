"""The host's work for a request, which limits a run on a GPU, and the memory of a large task.

Host time is all of the harness's `evaluate` that is not spent inside a call of torch, on a model
of one small layer and with five seeds. Loading the model and the data is left out. Each
time is the best of some rounds, in which the measures take turns.
"""

import argparse
import gc
import logging
import sys
import time
from typing import Any, NamedTuple

import torch
from lm_eval.evaluator import evaluate
from lm_eval.tasks import TaskManager
from memory import apart, peak_bytes
from transformers import AutoModelForCausalLM, GPT2Config

from model_adapters.hf_icl import SharedPrefixLM

WINDOW = 2**14
SST2 = "icl_random_labels_sst2"
BANKING = "icl_random_labels_banking77"


class Host(NamedTuple):
    """Seconds for one request."""

    working: float
    tokenising: float
    """To tokenise its text once."""


class TorchClock(torch.overrides.TorchFunctionMode):
    """Counts the calls of torch, and adds up the time inside them."""

    seconds, calls = 0.0, 0

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        start = time.perf_counter()
        result = func(*args, **(kwargs or {}))
        self.seconds += time.perf_counter() - start
        self.calls += 1
        return result


def cost_of_clock(calls: int = 20_000) -> float:
    """The seconds that the clock itself spends outside each call of torch."""
    tensor, start = torch.ones(1), time.perf_counter()
    with TorchClock() as clock:
        for _ in range(calls):
            tensor.dim()
    return float(time.perf_counter() - start - clock.seconds) / calls


def loaded(name: str, k: int) -> Any:
    logging.getLogger("lm_eval").setLevel(logging.ERROR)
    metadata: dict[str, Any] = {"tokenizer": "gpt2", "max_length": WINDOW}
    tasks: Any = TaskManager(include_defaults=False, metadata=metadata).load(name)
    tasks["tasks"][name].set_config("num_fewshot", k)
    tasks["tasks"][name].test_docs()  # loads the data
    return tasks


def host_time(name: str, k: int, limit: int | None) -> Host:
    torch.set_num_threads(1)
    config = GPT2Config(n_layer=1, n_embd=16, n_head=1, n_positions=WINDOW)
    lm = SharedPrefixLM(AutoModelForCausalLM.from_config(config), tokenizer="gpt2", device="cpu")
    evaluate(lm, loaded("icl_gold_labels_sample", 2), limit=8)  # other texts, to warm up
    tasks = loaded(name, k)
    gc.collect()  # what loading left
    start = time.perf_counter()
    with TorchClock() as clock:
        output: Any = evaluate(lm, tasks, limit=limit)
    host = time.perf_counter() - start - clock.seconds - clock.calls * cost_of_clock()
    if output["results"][name]["k_used,none"] != k:
        raise RuntimeError("The demonstrations do not all fit the window.")
    pairs = [pair for sample in output["samples"][name] for pair in sample["arguments"]]
    texts = ["".join(pair) for pair in pairs[:: len(pairs) // 200]]
    start = time.perf_counter()
    for text in texts:
        lm.tokenizer.encode(text, verbose=False)
    return Host(host / len(pairs), (time.perf_counter() - start) / len(texts))


def building_memory() -> tuple[int, int]:
    """The requests of all of BANKING77, channel, at k = 500, and the process's peak."""
    name = f"{BANKING}_channel"
    task = loaded(name, 500)["tasks"][name]
    task.build_all_requests()
    return len(task.instances), peak_bytes()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=5, help="The best of these counts.")
    parser.add_argument("--banking_examples", type=int, default=100)
    options, missed = parser.parse_args(), []

    def row(measure: str, value: float, target: float, detail: str) -> None:
        print(f"| {measure} | {value:.2f} | {target:g} | {detail} |", flush=True)
        missed.extend([measure] if value > target else [])

    def timed(name: str, ks: tuple[int, int], limit: int | None) -> list[Host]:
        rounds = [[apart(host_time, name, k, limit) for k in ks] for _ in range(options.repeats)]
        return [Host(*map(min, zip(*runs, strict=True))) for runs in zip(*rounds, strict=True)]

    def ratio(measure: str, first: float, second: float, target: float) -> None:
        row(measure, first / second, target, f"{1e6 * first:.0f} over {1e6 * second:.0f} µs")

    print("| Measure | Result | Target | From |")
    few, many = timed(SST2, (16, 200), None)
    ratio("SST-2: host over tokenising once", few.working, few.tokenising, 0.25)
    ratio("SST-2: k = 200 over k = 16", many.working, few.working, 1.5)
    few, many = timed(BANKING, (16, 128), options.banking_examples)
    ratio("BANKING77: k = 128 over k = 16", many.working, few.working, 1.5)
    requests, peak = apart(building_memory)
    row("BANKING77, channel, k = 500: GB to build", peak / 1e9, 3, f"{requests:,} requests")
    sys.exit(f"Above the target: {missed}" if missed else None)


if __name__ == "__main__":
    main()
