"""Time and working memory of `hf-icl` on ten times the examples.

GPT-2 shows a real run. A model with one small layer shows the scorer's own bookkeeping, which
GPT-2's arithmetic would hide. Working memory is how far the resident size rises during scoring.
Each figure is the median of some rounds, in which the two sizes take turns.
"""

import logging
import sys
import time
from concurrent.futures import ThreadPoolExecutor, wait
from statistics import median_low
from typing import Any, NamedTuple

import psutil
from lm_eval.tasks import TaskManager
from memory import apart
from transformers import AutoModelForCausalLM, GPT2Config

from model_adapters.hf_icl import SharedPrefixLM

TASK = "icl_gold_labels_sst2"
# Examples and seeds. The smaller of a pair fills several passes, or it would not show their memory.
PAIRS = {"gpt2": [(87, 2), (870, 2)], "small": [(870, 3), (870, 30)]}
ROUNDS = 3
BYTES_A_REQUEST = 500  # its answer and its place in the sorted order


class Usage(NamedTuple):
    seconds: float
    memory: int
    requests: int


def measure(model: str, limit: int, seeds: int) -> Usage:
    logging.getLogger("lm_eval").setLevel(logging.ERROR)
    small = AutoModelForCausalLM.from_config(GPT2Config(n_layer=1, n_embd=16, n_head=1))
    lm = SharedPrefixLM("gpt2" if model == "gpt2" else small, tokenizer="gpt2", device="cpu")
    metadata: dict[str, Any] = {"pretrained": "gpt2", "icl_seeds": list(range(seeds))}
    task: Any = TaskManager(include_defaults=False, metadata=metadata).load(TASK)["tasks"][TASK]
    task.build_all_requests(limit=1)
    lm.loglikelihood(task.instances, disable_tqdm=True)  # brings the weights into memory

    start = time.perf_counter()
    task.build_all_requests(limit=limit)
    process = psutil.Process()
    sizes = [process.memory_info().rss]
    with ThreadPoolExecutor(1) as pool:
        scoring = pool.submit(lm.loglikelihood, task.instances, disable_tqdm=True)
        while wait([scoring], timeout=0.02).not_done:
            sizes.append(process.memory_info().rss)
    return Usage(time.perf_counter() - start, max(sizes) - sizes[0], len(scoring.result()))


def row(model: str, limit: int, seeds: int, *rounds: Usage) -> Usage:
    usage = Usage(*map(median_low, zip(*rounds, strict=True)))
    print(f"| {model} | {limit * seeds:,} | {usage.seconds:.1f} | {usage.memory / 1e6:.0f} |")
    return usage


def main() -> None:
    print("| Model | Examples times seeds | Seconds | Working memory, MB |")
    faults = []
    for model, pair in PAIRS.items():
        runs = [apart(measure, model, *size) for size in pair * ROUNDS]
        few, many = (row(model, *size, *runs[i::2]) for i, size in enumerate(pair))
        if many.seconds > 11 * few.seconds:
            faults.append(f"{model} took more than eleven times as long.")
        if many.memory > 1.5 * few.memory + BYTES_A_REQUEST * many.requests:
            faults.append(f"The working memory of {model} grew with the examples.")
    sys.exit(" ".join(faults) or None)


if __name__ == "__main__":
    main()
