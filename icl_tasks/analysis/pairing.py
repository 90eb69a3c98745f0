"""Puts scores on the same trials before they are compared.

Models fail to finish their replies mostly on hard examples. A score without those trials is
too high, so a trial that one side of a comparison left unanswered is left out of all sides.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial, reduce

import numpy as np

from icl_tasks.analysis.intervals import Metric, score_table
from icl_tasks.protocol.metrics import Mask, Values, table_mean
from icl_tasks.results.result import TaskResult


@dataclass(frozen=True)
class ScoreTable:
    """One variant's score on one dataset, and its table of seeds by examples if that was kept."""

    mean: float
    table: Values | None = None
    without: Callable[[Mask], Values] | None = None
    """Computes the table without some trials. In macro-F1, that changes the other cells too."""

    @cached_property
    def missing(self) -> Mask | None:
        """The trials that are left out of the table, if there are any."""
        if self.table is None or not (missing := np.isnan(self.table)).any():
            return None
        return missing


def score_of(result: TaskResult, metric: Metric) -> ScoreTable:
    """Gives a result's score on the trials that it answered.

    A curve's rows are its points. They are fixed, so they are averaged and only the repeats vary.
    """
    mean, predictions = result.scores[metric], result.predictions
    if predictions is None:
        return ScoreTable(mean)
    table = score_table(predictions, metric)
    if result.record.method == "curve":
        return ScoreTable(mean, table.mean(axis=0, keepdims=True))
    return ScoreTable(mean, table, partial(score_table, predictions, metric))


def on_common_trials(scores: Sequence[ScoreTable]) -> list[ScoreTable]:
    """Computes each score on the trials that all answered. A single row pairs with every seed.

    A score without a table stays as it is. With no trial in common, all lose their tables.
    """
    if not (masks := [score.missing for score in scores if score.missing is not None]):
        return list(scores)
    if (missing := reduce(np.logical_or, masks)).all():
        return [ScoreTable(score.mean) for score in scores]
    return [score if score.table is None else _without(missing, score) for score in scores]


def _without(missing: Mask, score: ScoreTable) -> ScoreTable:
    assert score.without is not None
    table = score.without(missing)
    return ScoreTable(table_mean(table), table, score.without)
