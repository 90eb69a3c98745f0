"""Our metrics in the harness's terms: a value per document, then a function per metric.

The harness gives a custom metric no standard error, but fills its ± column from a metric named
`x_stderr` that comes after `x`. Each value carries its document's outcomes, also from one process
to another, so every function can look its score up in `task_scores`.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy.special import softmax

from icl_tasks.harness.setup import Setup
from icl_tasks.protocol.method import WITH_ERROR, Metric
from icl_tasks.protocol.metrics import Values, row_means
from icl_tasks.protocol.scores import Logged, place, tables_of, task_scores

_ABSENT = "N/A"  # the harness's word for a standard error that does not exist


@dataclass
class _Column:
    """A document's outcomes."""

    index: int
    outcomes: Sequence[Logged]
    scores: dict[tuple[int, ...], dict[str, float]] = field(default_factory=dict)
    """The first document keeps the task's scores, by the documents that they are of."""


class _Number(float):
    __slots__ = ("column",)
    column: _Column


class _List(list[Any]):
    __slots__ = ("column",)
    column: _Column


def document_values(
    setup: Setup, outcomes: Mapping[int, Sequence[Logged]], metrics: Mapping[str, Metric]
) -> list[dict[str, Any]]:
    """What `--log_samples` shows of each metric, for each document."""
    over_seeds, is_batch = setup.task.scorer.over_seeds, setup.settings.calibration == "batch"
    columns = list(map(_Column, outcomes, outcomes.values()))

    def carrying(kind: type[Any], items: Iterable[Any]) -> list[Any]:
        carriers = [None if item is None else kind(item) for item in items]
        for carrier, column in zip(carriers, columns, strict=True):
            if carrier is not None:
                carrier.column = column
        return carriers

    values: dict[str, list[Any]] = {}
    for name, (table, statistics, _, out_of) in metrics.items():
        if out_of is not None:
            values[name] = carrying(_List, np.array([table, out_of], int).sum(axis=1).T.tolist())
            continue
        means = by_seed = carrying(_Number, _listed(row_means(table.T)))
        ends = [end for end in statistics[1:] if end != "_sd" or len(table) > 1]
        if name == "acc" and over_seeds:
            show = _chances if is_batch else _labels
            by_seed = carrying(_List, (map(show, column.outcomes) for column in columns))
        elif ends and over_seeds:
            by_seed = carrying(_List, _listed(table.T))
        has_mean = statistics != WITH_ERROR and not (name == "acc" and is_batch)
        values |= {name: means if has_mean else by_seed, **{name + end: by_seed for end in ends}}
        if name == "acc" and over_seeds and setup.dataset.classification:
            values |= {f"macro_f1{end}": by_seed for end in ("", *ends)}
    for name in setup.task.scorer.corpus_metrics:  # an example has no value of its own
        values[name] = carrying(_List, ([] for _ in columns))
    return [dict(zip(values, row, strict=True)) for row in zip(*values.values(), strict=True)]


def aggregate(setup: Setup, name: str, values: Sequence[_Number | _List | None]) -> float | str:
    """One score. A document that no seed answered has no value for it, and no say in it."""
    columns = sorted((v.column for v in values if v is not None), key=lambda column: column.index)
    if not columns:
        return _ABSENT
    if (key := tuple([column.index for column in columns])) not in (known := columns[0].scores):
        outcomes = [column.outcomes for column in columns]
        tables = tables_of(outcomes, batch=setup.settings.calibration == "batch")
        classification = setup.dataset.classification
        method = setup.task.scorer
        scores = task_scores(method, *tables, classification=classification)
        known[key] = scores | method.corpus_scores(setup, outcomes)
    return known[key].get(name, _ABSENT)


def _listed(values: Values) -> list[Any]:
    return list(np.where(np.isnan(values), np.array(None), values).tolist())


def _labels(outcome: Logged) -> tuple[str, str | None]:
    return outcome["answer"], None if "unanswered" in outcome else outcome["prediction"]


def _chances(outcome: Logged) -> tuple[int, list[float]]:
    return place(outcome, outcome["answer"]), softmax(outcome["scores"]).tolist()
