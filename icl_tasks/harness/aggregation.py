"""Our metrics in the harness's terms: a value per document, then a function per metric.

The harness gives a custom metric no standard error, but fills its ± column from a metric named
`x_stderr` that comes after `x`. Each value carries its document's outcomes, also from one process
to another, so every function can look its score up in `task_scores`.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from statistics import fmean
from typing import Any

from scipy.special import softmax

from icl_tasks.harness.setup import Setup
from icl_tasks.protocol.method import WITH_ERROR, Metric
from icl_tasks.protocol.scores import Logged, place, tables_of, task_scores

_ABSENT = "N/A"  # the harness's word for a standard error that does not exist


@dataclass
class _Column:
    """A document's outcomes."""

    index: int
    outcomes: Sequence[Logged]
    scores: dict[int, dict[str, float]] = field(default_factory=dict)
    """The first document keeps the task's scores, by the number of documents that they are of."""


class _Number(float):
    column: _Column


class _List(list[Any]):
    column: _Column


def document_values(
    setup: Setup, index: int, outcomes: Sequence[Logged], metrics: Mapping[str, Metric]
) -> dict[str, Any]:
    """What `--log_samples` shows for a document, given the metrics of its column alone."""
    over_seeds, is_batch = setup.task.scorer.over_seeds, setup.settings.calibration == "batch"
    values: dict[str, Any] = {}
    for name, (table, statistics, _, out_of) in metrics.items():
        by_row: list[Any] = [None if math.isnan(x) else x for x in table[:, 0].tolist()]
        answered = [value for value in by_row if value is not None]
        mean: Any = fmean(answered) if answered else None
        if out_of is not None:
            mean = [int(table.sum()), int(out_of.sum())]
        elif name == "acc" and over_seeds:
            by_row = list(map(_chances if is_batch else _labels, outcomes))
            mean = by_row if is_batch else mean
        elif statistics == WITH_ERROR and over_seeds:
            mean = by_row
        ends = [end for end in statistics[1:] if end != "_sd" or len(by_row) > 1]
        values |= {name: mean, **{name + end: by_row if over_seeds else mean for end in ends}}
        if name == "acc" and over_seeds and setup.dataset.classification:
            values |= {f"macro_f1{end}": by_row for end in ("", *ends)}
    column = _Column(index, outcomes)
    for name, value in values.items():
        if value is not None:
            values[name] = carrier = _List(value) if isinstance(value, list) else _Number(value)
            carrier.column = column
    return values


def aggregate(setup: Setup, name: str, values: Sequence[_Number | _List | None]) -> float | str:
    """One score. A document that no seed answered has no value for it, and no say in it."""
    columns = sorted((v.column for v in values if v is not None), key=lambda column: column.index)
    if not columns:
        return _ABSENT
    if len(columns) not in (known := columns[0].scores):
        outcomes = [column.outcomes for column in columns]
        tables = tables_of(outcomes, batch=setup.settings.calibration == "batch")
        classification = setup.dataset.classification
        known[len(columns)] = task_scores(setup.task.scorer, *tables, classification=classification)
    return known[len(columns)].get(name, _ABSENT)


def _labels(outcome: Logged) -> tuple[str, str | None]:
    return outcome["answer"], None if "unanswered" in outcome else outcome["prediction"]


def _chances(outcome: Logged) -> tuple[int, list[float]]:
    return place(outcome, outcome["answer"]), softmax(outcome["scores"]).tolist()
