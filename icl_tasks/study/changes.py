"""How far a score has moved from a baseline or a threshold, and how much of that may be noise."""

from collections.abc import Sequence

import numpy as np

from icl_tasks.analysis.intervals import (
    DIFFERENCE,
    SCORE,
    Metric,
    Scale,
    Uncertainty,
    mean_over_tasks,
    score_table,
    uncertainty,
)
from icl_tasks.protocol.metrics import Values
from icl_tasks.results.result import TaskResult

Pair = tuple[TaskResult, TaskResult, Metric]
"""A result, its baseline, and the metric to compare."""


def change(new: TaskResult, old: TaskResult, metric: Metric) -> Uncertainty:
    """Paired if both have predictions, and else as if the two were independent."""
    if (table := _paired((new, old, metric))) is not None:
        return uncertainty(table, DIFFERENCE)
    return _from_summaries(new.scores[metric] - old.scores[metric], [new, old], metric, DIFFERENCE)


def margin(result: TaskResult, metric: Metric, threshold: float) -> Uncertainty:
    if result.predictions:
        return uncertainty(score_table(result.predictions, metric), SCORE).plus(-threshold)
    return _from_summaries(result.scores[metric], [result], metric, SCORE).plus(-threshold)


def mean_change(pairs: Sequence[Pair]) -> Uncertainty | None:
    """Over tasks. None unless they can all be paired, over one list of seeds or a single seed."""
    if len({tuple(_seeds(new)) for new, _, _ in pairs if len(_seeds(new)) > 1}) > 1:
        return None
    tables = []
    for pair in pairs:
        if (table := _paired(pair)) is None:
            return None
        tables.append(((pair[0].record.dataset, pair[0].example_count), table))
    return mean_over_tasks(tables)


def _paired(pair: Pair) -> Values | None:
    new, old, metric = pair
    if new.predictions is None or old.predictions is None:
        return None
    return score_table(new.predictions, metric) - score_table(old.predictions, metric)


def _seeds(result: TaskResult) -> Sequence[int]:
    return list(result.record.icl_seeds or [0])


def _from_summaries(
    mean: float, results: Sequence[TaskResult], metric: Metric, scale: Scale
) -> Uncertainty:
    """Takes standard errors apart again, since the part from a few seeds is the less certain."""
    if any(f"{metric}_stderr" not in result.scores for result in results):
        return Uncertainty.unknown(mean)
    total = sum(result.scores[f"{metric}_stderr"] ** 2 for result in results)
    among_seeds = sum(result.scores.get(f"{metric}_sd", 0) ** 2 for result in results)
    count = len(_seeds(results[0]))
    steps = np.arange(count) - (count - 1) / 2  # any seed means with that variance will do
    by_seed = mean + steps * np.sqrt(among_seeds / steps.var(ddof=1) if count > 1 else 0)
    part, examples = max(total - among_seeds / count, 0), results[0].example_count
    return Uncertainty(by_seed, part, examples - 1, part, examples, scale)
