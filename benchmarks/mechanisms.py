"""Times ablation, knockout, task vectors and indirect effects, each against its baseline.

Each task runs through the harness on GPT-2, with one seed. The task vector's time includes making
the vector and choosing its block, which weighs most at 100 examples or fewer. Loading the model and
the data is left out. So is the search for induction heads, which is done once for a model and is
printed apart. A task and its baseline take turns, and the best time of each counts.

The indirect effects of all heads, with the prompts for their means, are set against one whole pass
for each head and permuted prompt. That pass is timed on all those prompts, in one batch and with
logits for the last token only, and multiplied by the number of heads.
"""

import argparse
import logging
import sys
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from dual import scoring_seconds
from lm_eval.tasks import TaskManager

from icl_tasks.experiments.knockout import KINDS
from model_adapters.function_vectors import head_effects
from model_adapters.hf_icl import SharedPrefixLM

ABLATION_TARGET = 1.15
KNOCKOUT_TARGET = 1.2
PATCHING_TARGET = 8
EFFECTS_TARGET = 0.1
ROUNDS = 5


def meets(
    target: float, title: str, baseline: Callable[[], float], measured: Callable[[], float]
) -> bool:
    plain, seconds = map(min, zip(*((baseline(), measured()) for _ in range(ROUNDS)), strict=True))
    ratio = seconds / plain
    print(f"{title}: {seconds:.2f} s against {plain:.2f} s. Ratio: {ratio:.3g} (target {target})")
    return bool(ratio <= target)


def effects_timers(lm: SharedPrefixLM, dataset: str, k: int) -> list[Callable[[], float]]:
    """Gives the timers of a whole pass for each head and prompt, and of `head_effects`."""
    name = f"icl_function_vector_{dataset}"
    metadata: Any = {"pretrained": "gpt2", "icl_seeds": 100}
    task = TaskManager(include_defaults=False, metadata=metadata).load(name)["tasks"][name]
    task.set_config("num_fewshot", k)
    task.build_all_requests(limit=1)
    request: Any = task.instances[0]
    prompts = request.request.source
    rows = [lm.tok_encode(prompt.context + prompt.gap) for prompt in prompts.permuted]
    mean_length = sum(map(len, rows)) // len(rows)  # so that the baseline pays for no padding
    batch = torch.tensor([(2 * row)[:mean_length] for row in rows], device=lm.device)

    @torch.no_grad()
    def whole_passes() -> float:
        start = time.perf_counter()
        lm.model(batch, logits_to_keep=1, use_cache=False).logits.sum().item()
        return (time.perf_counter() - start) * int(lm.config.n_layer * lm.config.n_head)

    def shared() -> float:
        start = time.perf_counter()
        head_effects(lm, prompts, request)
        return time.perf_counter() - start

    return [whole_passes, shared]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--datasets", nargs="+", default=["country_capital", "sst2"])
    parser.add_argument("--ablation", choices=["zero", "mean"], default="zero")
    parser.add_argument("--limit", type=int, default=100, help="examples of each dataset")
    parser.add_argument("--knockouts", nargs="*", default=list(KINDS))
    parser.add_argument("--k", type=int, default=10, help="of the indirect effects' prompts")
    options = parser.parse_args()
    logging.getLogger("lm_eval").setLevel(logging.ERROR)

    whole = SharedPrefixLM("gpt2", device=options.device, dtype="float32")
    start = time.perf_counter()
    ablated = SharedPrefixLM(
        whole.model, tokenizer=whole.tokenizer, ablate="induction:3", ablation=options.ablation
    )
    print(f"Finding the induction heads: {time.perf_counter() - start:.1f} s")

    knocked_out = {
        kind: SharedPrefixLM(whole.model, tokenizer=whole.tokenizer, knockout=kind)
        for kind in options.knockouts
    }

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
        for kind, lm in knocked_out.items():
            met.append(meets(KNOCKOUT_TARGET, f"{gold}, knockout={kind}", plain, timer(lm, gold)))
        timers = effects_timers(whole, dataset, options.k)
        met.append(meets(EFFECTS_TARGET, f"Indirect effects on {dataset}", *timers))
    if not all(met):
        sys.exit("A target was missed.")


if __name__ == "__main__":
    main()
