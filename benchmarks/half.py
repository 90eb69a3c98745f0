"""Counts the predictions of pythia-160m that its own float16 changes against float32.

The task is icl_gold_labels_sst2: its first 100 examples, at k = 8 and seed 100.
"""

import argparse
import logging
import sys
import time

import icl_tasks
from model_adapters.hf_icl import SharedPrefixLM

MODEL, TASK, EXAMPLES = "EleutherAI/pythia-160m", "icl_gold_labels_sst2", 100
TARGET = 7


def predictions(dtype: str, device: str) -> tuple[list[str], int]:
    """Returns each example's prediction, and the number of examples whose options tie."""
    lm, start = SharedPrefixLM(MODEL, dtype=dtype, device=device), time.perf_counter()
    found = icl_tasks.evaluate(lm, TASK, num_fewshot=8, limit=EXAMPLES, icl_seeds=[100])
    outcomes = [sample["doc"]["outcomes"][0] for sample in found.raw["samples"][TASK]]
    ties = sum(len(set(outcome["scores"])) == 1 for outcome in outcomes)
    accuracy, seconds = found.scores[TASK]["acc"], time.perf_counter() - start
    print(f"{dtype}: accuracy {accuracy:.2f}, {ties} ties, {seconds:.0f} s")
    return [outcome["prediction"] for outcome in outcomes], ties


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu")
    device = parser.parse_args().device
    logging.getLogger("lm_eval").setLevel(logging.ERROR)

    print(f"{MODEL} on {TASK}: {EXAMPLES} examples, k = 8, seed 100")
    (exact, _), (rounded, ties) = (predictions(dtype, device) for dtype in ("float32", "float16"))
    changed = sum(first != second for first, second in zip(exact, rounded, strict=True))
    print(f"float16 changes {changed} predictions (target {TARGET}), with {ties} ties (target 0)")
    if changed > TARGET or ties:
        sys.exit("A target was missed.")


if __name__ == "__main__":
    main()
