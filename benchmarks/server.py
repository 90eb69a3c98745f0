"""Times `server-icl` against `local-completions` on a running vLLM or SGLang server.

The time is all of the harness's `evaluate`, under the paper's five seeds. Each run's prompts begin
with a new random number, so the server's cache has none of them. `local-completions` scores the
first few examples, one call at a time and concurrently, and its best time counts. The scores of
`server-icl` are compared with those of `hf-icl`, so serve a small model in float32.
"""

import argparse
import logging
import os
import secrets
import sys
import time
from typing import Any

from lm_eval.api.instance import Instance
from lm_eval.evaluator import evaluate
from lm_eval.models.openai_completions import LocalCompletionsAPI
from lm_eval.tasks import TaskManager

from model_adapters.hf_icl import SharedPrefixLM
from model_adapters.server.lm import ServerLM

TASK = "icl_gold_labels_sst2"
TARGET = 5
TOLERANCE = 1e-3
STOCK_CONCURRENCY = (1, 8)


def new_opening() -> str:
    """Digits apart, so that it always has as many tokens."""
    return " ".join(f"{secrets.randbelow(10**6):06}")


def timed(lm: Any, metadata: dict[str, Any], limit: int, opening: str) -> tuple[float, list[float]]:
    """Milliseconds for an example under one seed, and the log-likelihoods."""
    loaded = TaskManager(include_defaults=False, metadata=metadata).load(TASK)
    task: Any = loaded["tasks"][TASK]
    trials = limit * len(task.setup.experiment.seeds)  # which loads the data
    start = time.perf_counter()
    results: Any = evaluate(lm=lm, task_dict=loaded, limit=limit, system_instruction=opening)
    each = 1000 * (time.perf_counter() - start) / trials
    return each, [score for s in results["samples"][TASK] for score, _ in s["filtered_resps"]]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("url", nargs="?", default=os.environ.get("ICL_SERVER_URL"))
    parser.add_argument("--examples", type=int, default=40)
    parser.add_argument("--stock_examples", type=int, default=2)
    arguments = parser.parse_args()
    if not arguments.url:
        print("Skipped: there is no server. Give the URL of one, or set ICL_SERVER_URL.")
        return
    logging.getLogger("lm_eval").setLevel(logging.ERROR)

    lm = ServerLM(arguments.url)
    metadata, name = lm.task_arguments, lm.tokenizer.name_or_path
    # Its probes also warm the server up for echo.
    lm.loglikelihood([Instance("loglikelihood", {}, ("It was", " good"), 0)], disable_tqdm=True)
    lm.take_usage()
    ours, scores = timed(lm, metadata, arguments.examples, opening := new_opening())
    usage, runs = lm.take_usage(), {}
    for count in STOCK_CONCURRENCY:
        given = {"model": lm.model, "tokenizer": name, "max_length": lm.max_length + 2}
        stock = LocalCompletionsAPI(lm.base_url, "huggingface", num_concurrent=count, **given)
        runs[count], _ = timed(stock, metadata, arguments.stock_examples, new_opening())
    local = SharedPrefixLM(name, device="cpu", dtype="float32")
    _, expected = timed(local, metadata, arguments.examples, opening)
    difference = max(abs(a - b) for a, b in zip(scores, expected, strict=True))
    count = min(runs, key=runs.__getitem__)
    ratio, share = runs[count] / ours, usage.get("cached_share")

    print(f"{usage.get('engine')} {usage.get('version')}, {lm.model}")
    print("local-completions, ms (calls):", ", ".join(f"{ms:.0f} ({n})" for n, ms in runs.items()))
    print(
        "| Task | local-completions, ms (calls at once) | server-icl, ms | Ratio | Target "
        "| From the cache | Largest difference from hf-icl |"
    )
    print(
        f"| {TASK} | {runs[count]:.0f} ({count}) | {ours:.0f} | {ratio:.1f} | {TARGET} "
        f"| {'not told' if share is None else f'{share:.0%}'} | {difference:.1e} |"
    )
    if ratio < TARGET or not difference < TOLERANCE:
        sys.exit("Below the target, or a score differs from hf-icl's.")


if __name__ == "__main__":
    main()
