"""Times ablation against the plain task, and a task vector against the task with no demonstrations.

Each task runs through the harness on GPT-2, with one seed. The task vector's time includes making
the vector and choosing its block, which weighs most at 100 examples or fewer. Loading the model and
the data is left out. So is the search for induction heads, which is done once for a model and is
printed apart. A task and its baseline take turns, and the best time of each counts.
"""

import argparse
import logging
import sys
import time
from collections.abc import Callable
from functools import partial

from dual import scoring_seconds

from model_adapters.hf_icl import SharedPrefixLM

ABLATION_TARGET = 1.15
PATCHING_TARGET = 8
ROUNDS = 5


def meets(
    target: float, title: str, baseline: Callable[[], float], measured: Callable[[], float]
) -> bool:
    plain, seconds = map(min, zip(*((baseline(), measured()) for _ in range(ROUNDS)), strict=True))
    ratio = seconds / plain
    print(f"{title}: {seconds:.2f} s against {plain:.2f} s. Ratio: {ratio:.2f} (target {target})")
    return bool(ratio <= target)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--datasets", nargs="+", default=["country_capital", "sst2"])
    parser.add_argument("--ablation", choices=["zero", "mean"], default="zero")
    parser.add_argument("--limit", type=int, default=100, help="examples of each dataset")
    options = parser.parse_args()
    logging.getLogger("lm_eval").setLevel(logging.ERROR)

    whole = SharedPrefixLM("gpt2", device=options.device, dtype="float32")
    start = time.perf_counter()
    ablated = SharedPrefixLM(
        whole.model, tokenizer=whole.tokenizer, ablate="induction:3", ablation=options.ablation
    )
    print(f"Finding the induction heads: {time.perf_counter() - start:.1f} s")

    def timer(lm: SharedPrefixLM, task: str) -> Callable[[], float]:
        return partial(scoring_seconds, lm, task, options.limit, icl_seeds=[100])

    met = []
    for dataset in options.datasets:
        gold, none, vector = (
            f"icl_{name}_{dataset}" for name in ("gold_labels", "no_demos", "task_vector")
        )
        scoring_seconds(whole, gold, limit=1, icl_seeds=[100])  # warms the model up
        plain, patched = timer(whole, gold), timer(whole, vector)
        met.append(meets(ABLATION_TARGET, f"{gold}, ablated", plain, timer(ablated, gold)))
        met.append(meets(PATCHING_TARGET, f"{vector}, over {none}", timer(whole, none), patched))
    if not all(met):
        sys.exit("A target was missed.")


if __name__ == "__main__":
    main()
