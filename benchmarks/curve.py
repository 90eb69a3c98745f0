"""Times a learning curve of 32 points on `hf-icl`, against one pass over each longest prompt.

The curve's time is that of the whole evaluation: building prompts, scoring and metrics. The passes
are of the bare model, with no output layer, so they are the least that any curve could cost.
"""

import argparse
import logging
import sys
import time
from statistics import median
from typing import Any

import torch
from lm_eval.evaluator import evaluate
from lm_eval.tasks import TaskManager

from model_adapters.hf_icl import SharedPrefixLM

TARGET = 1.5
POINTS, REPEATS, ROUNDS = 32, 12, 3
TASKS = ("icl_curve_gold_labels_sst2", "icl_curve_random_labels_sst2", "icl_curve_gold_labels_trec")


def seconds(lm: SharedPrefixLM, name: str) -> tuple[float, float]:
    """The time of the curve, and that of the passes."""
    manager = TaskManager(include_defaults=False, metadata={"pretrained": "gpt2"})
    task: Any = manager.load(name)["tasks"][name]
    task.set_config("num_fewshot", POINTS)
    _ = task.eval_docs  # loads the data
    tasks: Any = {"tasks": {name: task}}
    start = time.perf_counter()
    evaluate(lm, tasks, limit=REPEATS, log_samples=False)
    curve = time.perf_counter() - start

    longest = {sent.doc_id: "".join(sent.args) for sent in task.instances}
    start = time.perf_counter()
    with torch.inference_mode():
        for text in longest.values():
            tokens = torch.tensor([lm.tok_encode(text)], device=lm.device)
            lm.model.base_model(tokens, use_cache=False).last_hidden_state.sum().item()
    return curve, time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu")
    logging.getLogger("lm_eval").setLevel(logging.ERROR)
    lm = SharedPrefixLM("gpt2", device=parser.parse_args().device, dtype="float32")

    print("| Task | Curve, ms a repeat | One pass, ms | Ratio | Target |")
    worst = 0.0
    for name in TASKS:
        rounds = [seconds(lm, name) for _ in range(ROUNDS)]
        curve, passes = (1000 * median(own) / REPEATS for own in zip(*rounds, strict=True))
        print(f"| `{name}` | {curve:.0f} | {passes:.0f} | {curve / passes:.2f} | {TARGET} |")
        worst = max(worst, curve / passes)
    if worst > TARGET:
        sys.exit("A curve is above the target.")


if __name__ == "__main__":
    main()
