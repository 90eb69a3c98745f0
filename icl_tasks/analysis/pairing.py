"""Weighted sums of scores, paired by seed and example, and their means over datasets.

Models fail to finish their replies mostly on hard examples. A score without those trials is too
high, so a trial that one term of a sum left unanswered is left out of all its terms.
"""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache, partial, reduce
from typing import NamedTuple

import numpy as np

from icl_tasks.analysis.intervals import (
    CONFIDENCE,
    SCORE,
    UNBOUNDED,
    Interval,
    Metric,
    Scale,
    Uncertainty,
    combined,
    interval_of,
    scale_of_sum,
    score_table,
    uncertainty,
)
from icl_tasks.protocol.metrics import (
    Labels,
    Mask,
    Values,
    filled,
    stratified,
    table_mean,
    weighing_alike,
)
from icl_tasks.results.result import SUBTASK, Predictions, TaskResult


class Examples(NamedTuple):
    """The examples that are a table's columns."""

    key: Hashable
    """Equal for tables with the same columns."""
    size: int
    fingerprints: bytes = b""
    """Eight bytes for each example. They show what tables with different keys share."""


@dataclass(frozen=True)
class ScoreTable:
    """A score on one dataset, and its table of seeds by examples if predictions were kept."""

    mean: float
    table: Values | None = None
    without: Callable[[Mask], Values] | None = None
    """Computes the table without some trials. In macro-F1, that changes the other cells too."""
    examples: Examples | None = None
    """None if it shares its examples with no other dataset."""
    scale: Scale = SCORE

    @cached_property
    def missing(self) -> Mask | None:
        """The trials that are left out of the table, if there are any."""
        if self.table is None or not (missing := np.isnan(self.table)).any():
            return None
        return missing


@dataclass(frozen=True)
class PairedSum:
    """A weighted sum of scores on one dataset, plus a constant. All have the same trials."""

    terms: Sequence[tuple[float, ScoreTable]]
    constant: float = 0

    @property
    def mean(self) -> float:
        return sum(weight * score.mean for weight, score in self.terms) + self.constant

    @property
    def table(self) -> Values | None:
        """The sum without its constant, as seeds by examples. None if a term has no table."""
        tables = [weight * score.table for weight, score in self.terms if score.table is not None]
        if len(tables) < len(self.terms):
            return None
        # Weights such as a slope's cancel only to rounding, which must not read as an effect.
        return np.asarray(sum(tables)).round(12) if tables[1:] else tables[0]

    @property
    def scale(self) -> Scale:
        if any(score.scale == UNBOUNDED for _, score in self.terms):
            return UNBOUNDED
        return scale_of_sum([(weight, SCORE) for weight, _ in self.terms])

    @property
    def examples(self) -> Examples | None:
        known = (score.examples for _, score in self.terms if score.examples)
        return max(known, key=lambda examples: bool(examples.fingerprints), default=None)

    @cached_property
    def uncertainty(self) -> Uncertainty:
        if (table := self.table) is None:
            return Uncertainty.unknown(self.mean)
        return uncertainty(table, self.scale).plus(self.constant)


def score_of(result: TaskResult, metric: Metric) -> ScoreTable:
    """Gives a result's score on the trials that it answered.

    Rows that are not seeds are fixed by the method. They are averaged, and only the columns vary.
    """
    mean, predictions, record = result.scores[metric], result.predictions, result.record
    scale, count = SCORE if result.is_share(metric) else UNBOUNDED, result.example_count
    names = ("acc", "macro_f1", *predictions.arrays) if predictions else ()
    if predictions is None or metric not in names or metric in record.corpus_metrics:
        return ScoreTable(mean, scale=scale)
    by_subtask = not record.weight_by_size and metric in record.mean_metrics
    by_class = record.balanced and metric == "acc" and predictions.axes[0] == "seed"
    table = _weighing_subtasks if by_subtask else _within_classes if by_class else score_table
    without = partial(table, predictions, metric)
    hashes = b"" if predictions.fingerprints is None else predictions.fingerprints.tobytes()
    examples = Examples((record.dataset, record.evaluation_sha256, count), count, hashes)
    if predictions.axes[0] != "seed":
        return ScoreTable(mean, without(None).mean(axis=0, keepdims=True), None, examples, scale)
    return ScoreTable(mean, without(None), without, examples, scale)


def paired_sum(
    weights: Sequence[float], scores: Sequence[ScoreTable], constant: float = 0
) -> PairedSum:
    """Weighs the first of `scores`, on the trials that all of them answered.

    A single row pairs with every seed. With no trial in common, the sum has no table.
    """
    terms = list(scores[: len(weights)])
    if masks := [score.missing for score in scores if score.missing is not None]:
        missing = reduce(np.logical_or, masks)
        terms = [ScoreTable(s.mean) if missing.all() else _without(missing, s) for s in terms]
    return PairedSum(list(zip(weights, terms, strict=True)), constant)


def over_datasets(sums: Sequence[PairedSum], weights: Sequence[float] | None = None) -> Uncertainty:
    """Takes the mean of sums on several datasets, or weighs them. A shared example counts once."""
    if weights is None and len(sums) == 1:
        return sums[0].uncertainty
    weights = weights or [1 / len(sums)] * len(sums)
    is_known = all(term.uncertainty.from_examples is not None for term in sums)
    parts, totals = [], []
    for group in _sharing(tuple(term.examples if is_known else None for term in sums)):
        if len(group) > 1:
            totals.append(total := sum(abs(weights[place]) for place in group))
            parts.append(_merged([(weights[p] / total, sums[p], group[p]) for p in group]))
        else:
            (place,) = group
            totals.append(weights[place])
            parts.append(sums[place].uncertainty)
    return combined(parts, totals)


def departures(sums: Sequence[PairedSum]) -> dict[int, Interval]:
    """Finds the datasets that differ from the mean over datasets: their places, and by how much.

    With Bonferroni's correction: where none differs, any is named in at most 5% of studies.
    """
    if (count := len(sums)) < 2:
        return {}
    tests = count if count > 2 else 1  # two datasets depart together or not at all
    contrasts = (np.eye(count) - 1 / count).tolist()
    gaps = (interval_of(over_datasets(sums, w), 1 - (1 - CONFIDENCE) / tests) for w in contrasts)
    return {place: gap for place, gap in enumerate(gaps) if gap.excludes_zero}


def shared_examples(sums: Sequence[PairedSum]) -> tuple[list[int], int]:
    """Gives the places of the datasets that share examples, and how often one is counted again."""
    groups = [group for group in _sharing(tuple(s.examples for s in sums)) if len(group) > 1]
    columns = (np.concatenate([*group.values()]) for group in groups)
    return sorted(p for group in groups for p in group), sum(len(c) - c.max() - 1 for c in columns)


def _weighing_subtasks(tables: Predictions, metric: Metric, left_out: Mask | None) -> Values:
    return weighing_alike(score_table(tables, metric, left_out), tables.arrays[SUBTASK].values[0])


def _within_classes(tables: Predictions, metric: Metric, left_out: Mask | None) -> Values:
    return stratified(score_table(tables, metric, left_out), tables.answers[0])


def _without(missing: Mask, score: ScoreTable) -> ScoreTable:
    if score.without is None:
        return score
    table = score.without(missing)
    return replace(score, mean=table_mean(table), table=table)


@lru_cache(maxsize=64)
def _sharing(datasets: tuple[Examples | None, ...]) -> list[dict[int, Labels]]:
    """Groups the places of the datasets that share examples, each with its columns in the group."""
    hashes = {known.key: known.fingerprints for known in datasets if known and known.fingerprints}
    ids: list[Sequence[Hashable]] = []
    groups: list[list[int]] = []
    for place, examples in enumerate(datasets):
        if examples is None:
            ids.append([object()])
        elif fingerprints := examples.fingerprints or hashes.get(examples.key):
            ids.append(np.frombuffer(fingerprints, np.uint64).tolist())
        else:
            ids.append([(examples.key, column) for column in range(examples.size)])
        distinct = set(ids[place])
        apart = [group for group in groups if all(distinct.isdisjoint(ids[p]) for p in group)]
        groups = [*apart, [*(p for group in groups if group not in apart for p in group), place]]
    return [_numbered({place: ids[place] for place in group}) for group in groups]


def _numbered(ids: Mapping[int, Sequence[Hashable]]) -> dict[int, Labels]:
    columns: dict[Hashable, int] = {}
    return {p: np.array([columns.setdefault(i, len(columns)) for i in ids[p]]) for p in ids}


def _merged(terms: Sequence[tuple[float, PairedSum, Labels]]) -> Uncertainty:
    """Sums tables with some columns in common into one, in which each example has one column."""
    width = 1 + max(columns.max() for *_, columns in terms)
    total = np.zeros((max(len(term.uncertainty.by_seed) for _, term, _ in terms), width))
    for weight, term, columns in terms:
        table = filled(np.asarray(term.table))
        means = table.mean(axis=1, keepdims=True)
        total += weight * means
        np.add.at(total.T, columns, (weight * (table - means) * width / len(columns)).T)
    scale = scale_of_sum([(weight, term.scale) for weight, term, _ in terms])
    return uncertainty(total.round(12), scale).plus(sum(w * t.constant for w, t, _ in terms))
