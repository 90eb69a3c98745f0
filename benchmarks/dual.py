"""Times the three dual settings, their log and its analysis, against the plain `icl` task.

Loading the model and the data is left out. The plain task runs before and after, and its mean
time counts, so that a drift in the machine's speed cancels.
"""

import argparse
import logging
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from lm_eval.evaluator import evaluate
from lm_eval.tasks import TaskManager
from memory import peak_bytes

from icl_tasks.analysis.dual import analyse
from model_adapters.hf_icl import SharedPrefixLM

TIME_TARGET = 5
MEMORY_TARGET = 3e9
LOG_TARGET = 300e3


def scoring_seconds(lm: SharedPrefixLM, name: str, limit: int | None, **settings: Any) -> float:
    metadata = {"pretrained": "gpt2", **settings}
    loaded: Any = TaskManager(include_defaults=False, metadata=metadata).load(name)
    for task in loaded["tasks"].values():
        task.test_docs()  # loads the data
    start = time.perf_counter()
    evaluate(lm=lm, task_dict=loaded, limit=limit)
    return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--limit", type=int, help="examples; by default all 872")
    options = parser.parse_args()
    logging.getLogger("lm_eval").setLevel(logging.ERROR)

    lm = SharedPrefixLM("gpt2", device=options.device, dtype="float32")
    scoring_seconds(lm, "icl_dual_icl_sst2", limit=1)  # warms the model up
    before = scoring_seconds(lm, "icl_dual_icl_sst2", options.limit)
    with tempfile.TemporaryDirectory() as folder:
        logging_lm = SharedPrefixLM(lm.model, tokenizer=lm.tokenizer, activations=folder)
        scoring = scoring_seconds(logging_lm, "icl_dual_sst2", options.limit)
        start = time.perf_counter()
        (result,) = analyse(folder)
        analysis = time.perf_counter() - start
        size = sum(file.stat().st_size for file in Path(folder).rglob("*") if file.is_file())
    after = scoring_seconds(lm, "icl_dual_icl_sst2", options.limit)

    examples, peak = len(result.manifest.examples), peak_bytes()
    ratio = (scoring + analysis) / ((before + after) / 2)
    print(f"{examples} examples. The plain task: {before:.1f} s before, {after:.1f} s after")
    print(f"Three settings with the log: {scoring:.1f} s. The analysis: {analysis:.1f} s")
    print(f"Ratio: {ratio:.2f} (target {TIME_TARGET})")
    print(f"Peak memory: {peak / 1e9:.2f} GB (target {MEMORY_TARGET / 1e9:g})")
    print(f"Log: {size / examples / 1e3:.0f} KB an example (target {LOG_TARGET / 1e3:g})")
    if ratio > TIME_TARGET or peak >= MEMORY_TARGET or size / examples >= LOG_TARGET:
        sys.exit("A target was missed.")


if __name__ == "__main__":
    main()
