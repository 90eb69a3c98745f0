"""How far a score has moved from a baseline or a threshold, and how much of that may be noise."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from icl_tasks.analysis.intervals import Metric, combined, score_table
from icl_tasks.protocol.metrics import Spread, Values, spread
from icl_tasks.results.result import TaskResult

Pair = tuple[TaskResult, TaskResult, Metric]
"""A result, its baseline, and the metric to compare."""


def change(new: TaskResult, old: TaskResult, metric: Metric) -> Spread:
    """Paired if both have predictions, and else as if the two were independent."""
    if (table := _paired((new, old, metric))) is not None:
        return _cautious(table)
    return _from_summaries(new.scores[metric] - old.scores[metric], [new, old], metric)


def margin(result: TaskResult, metric: Metric, threshold: float) -> Spread:
    if result.predictions:
        return _cautious(score_table(result.predictions, metric) - threshold)
    return _from_summaries(result.scores[metric] - threshold, [result], metric)


def mean_change(pairs: Sequence[Pair]) -> Spread | None:
    """Over tasks. None unless they can all be paired, over one list of seeds or a single seed."""
    if len({tuple(_seeds(new)) for new, _, _ in pairs if len(_seeds(new)) > 1}) > 1:
        return None
    # Tasks of one dataset share its examples, so their tables are added before taking a variance.
    totals: dict[object, Values] = defaultdict(lambda: np.zeros((1, 1)))
    for pair in pairs:
        if (table := _paired(pair)) is None:
            return None
        examples = (pair[0].record.get("dataset"), pair[0].example_count)
        totals[examples] = totals[examples] + table / len(pairs)
    return combined([spread(total) for total in totals.values()], [1] * len(totals))


def _cautious(table: Values) -> Spread:
    """Never less variance than the examples alone give.

    Among hundreds of tasks, some have seeds that agree by chance, and so seem to have no noise.
    """
    found = spread(table)
    if (parts := found.variance_parts()) is None:
        return found
    of_examples = float(table.mean(axis=0).var(ddof=1)) / table.shape[1]
    return replace(found, from_examples=max(parts[1], of_examples - parts[0]))


def _paired(pair: Pair) -> Values | None:
    new, old, metric = pair
    if new.predictions is None or old.predictions is None:
        return None
    return score_table(new.predictions, metric) - score_table(old.predictions, metric)


def _seeds(result: TaskResult) -> Sequence[int]:
    return list(result.record.get("icl_seeds") or [0])


def _from_summaries(mean: float, results: Sequence[TaskResult], metric: Metric) -> Spread:
    """Takes standard errors apart again, since the part from a few seeds is the less certain."""
    if any(f"{metric}_stderr" not in result.scores for result in results):
        return Spread(np.array([mean]), None, 0)
    total = sum(result.scores[f"{metric}_stderr"] ** 2 for result in results)
    among_seeds = sum(result.scores.get(f"{metric}_sd", 0) ** 2 for result in results)
    count = len(_seeds(results[0]))
    steps = np.arange(count) - (count - 1) / 2  # any seed means with that variance will do
    by_seed = mean + steps * np.sqrt(among_seeds / steps.var(ddof=1) if count > 1 else 0)
    return Spread(by_seed, total - among_seeds / count, results[0].example_count - 1)
