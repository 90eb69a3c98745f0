"""Metrics over a table of seeds by examples, with their uncertainty.

Seeds and examples are both random and fully crossed, so the standard error counts both. An
unanswered trial is NaN in a table of values, and a seed's score is that of its answered trials.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Labels = NDArray[Any]
Values = NDArray[np.float64]
Mask = NDArray[np.bool_]

UNANSWERED = -1
"""Stands in a table of predictions where the model gave no finished reply."""


class Estimate(NamedTuple):
    """A mean over seeds. A statistic that the table is too small for is None."""

    mean: float
    """NaN if no trial was answered."""
    stderr: float | None
    sd: float | None


@dataclass(frozen=True)
class Spread:
    """What the variance of a table's mean is made from."""

    by_seed: Values
    """NaN for a seed with no answered trial."""
    from_examples: float | None
    """An unbiased estimate, so it can be negative. None with one example."""
    example_freedom: float
    """The degrees of freedom of `from_examples`."""

    @cached_property
    def scored_seeds(self) -> Values:
        return without_missing(self.by_seed)

    def variance_parts(self) -> tuple[float, float] | None:
        """The variance that comes from seeds, and that from examples. None with one example."""
        if self.from_examples is None:
            return None
        seeds = self.scored_seeds
        from_seeds = _variance(seeds) / len(seeds) if len(seeds) > 1 else 0.0
        return from_seeds, max(self.from_examples, 0)


def correctness(answers: Labels, predictions: Labels) -> Values:
    return np.where(predictions == UNANSWERED, np.nan, answers == predictions)


def weighing_alike(table: Values, subtasks: Labels) -> Values:
    """A table whose rows' means weigh each subtask the same, however many examples it has."""
    codes, weights = np.unique(subtasks, return_inverse=True)[1].reshape(-1), np.zeros(table.shape)
    for row, is_known in zip(weights, ~np.isnan(table), strict=True):
        sizes = np.bincount(codes[is_known])
        row[is_known] = is_known.sum() / (np.count_nonzero(sizes) * sizes[codes[is_known]])
    means = row_means(weights * table)[:, None]
    return np.asarray(means + weights * (table - means))


def stratified(table: Values, classes: Labels) -> Values:
    """A table with the same means of rows, whose examples vary only within their classes.

    That is all the luck if the classes have equal numbers of trials. Any other table stays as is.
    """
    members = classes == np.unique(classes)[:, None]
    size, *others = {*members.sum(axis=1).tolist()}
    if others or size < 2 or np.isnan(table).any():
        return table
    within = table - (table @ members.T / size) @ members
    return np.asarray(row_means(table)[:, None] + within * math.sqrt(size / (size - 1)))


def mean_of(table: Values) -> Estimate:
    return _estimate(row_means(table), table)


def macro_f1(answers: Labels, predictions: Labels) -> Estimate:
    """The mean F1 of the classes that occur among the answers, as Min et al. compute it."""
    return _estimate(*jackknifed_f1(answers, predictions))


@np.errstate(divide="ignore", invalid="ignore")  # for a seed with one answered trial, or none
def jackknifed_f1(answers: Labels, predictions: Labels) -> tuple[Values, Values]:
    """Each seed's macro-F1, and the table of jackknife pseudo-values."""
    seeds, n = answers.shape
    answered = predictions != UNANSWERED
    codes = np.array([answers, np.where(answered, predictions, answers)])
    if codes.dtype.kind != "i" or not 0 <= codes.min() <= codes.max() < n:
        codes = np.unique(codes, return_inverse=True)[1].reshape(codes.shape)
    # Trials are counted by whether they are wrong, right or unanswered, by seed, and by class.
    classes = int(codes.max()) + 1
    state = (codes[0] == codes[1]).astype(np.intp) + ~answered
    true, guessed = codes + classes * (seeds * state + np.arange(seeds)[:, None])
    (misses, hits, _), (wrongly, _, _) = (
        np.bincount(cells.ravel(), minlength=3 * seeds * classes).reshape(3, seeds, classes)
        for cells in (true, guessed)
    )
    actual = hits + misses
    sizes, count = actual + hits + wrongly, actual.sum(axis=1, keepdims=True)
    f1 = _f1(hits, sizes)
    total, occurring = f1.sum(axis=1, keepdims=True), (actual > 0).sum(axis=1, keepdims=True)
    macro = total / occurring
    # Leaving an example out changes only its true class and, if it is wrong, the guessed one.
    if_right, if_wrong = _f1(hits - 1, sizes - 2) - f1, _f1(hits, sizes - 1) - f1
    change = np.take([if_wrong, if_right, np.nan * f1], true)
    change += np.take([if_wrong, 0 * f1, 0 * f1], guessed)
    # A seed's only answered trial has that seed's score, whatever `without` is.
    left = np.maximum(occurring - (actual == 1), 1.0)
    without = (total + change) / np.take([left] * 3, true)
    return macro[:, 0], count * macro - (count - 1) * without


def standard_error(table: Values) -> float | None:
    """The standard error of the table's mean. With one seed it holds for that seed."""
    parts = spread(table).variance_parts()
    return None if parts is None else math.sqrt(sum(parts))


def spread(table: Values) -> Spread:
    by_seed, table = row_means(table), completed(table)
    seeds, examples = table.shape
    if examples < 2:
        return Spread(by_seed, None, 0)
    by_example = table.sum(axis=0) / seeds
    from_examples = _variance(by_example) / examples
    if seeds > 1:
        mean = table.sum() / table.size
        residuals = table - without_missing(by_seed)[:, None] - by_example + mean
        residual_variance = (residuals**2).sum() / ((seeds - 1) * (examples - 1))
        # The seed means already carry the residual noise, so it is not counted a second time.
        from_examples -= residual_variance / (seeds * examples)
    return Spread(by_seed, float(from_examples), examples - 1)


def table_mean(table: Values) -> float:
    """The mean over seeds of each seed's mean."""
    return float(without_missing(row_means(table)).mean())


def row_means(table: Values) -> Values:
    """The mean of each row's values. NaN for a row that has none."""
    if not math.isnan((means := table.sum(axis=1) / table.shape[1]).sum()):
        return np.asarray(means)
    counts = (~np.isnan(table)).sum(axis=1)
    return np.asarray(np.nansum(table, axis=1) / np.where(counts, counts, np.nan))


def without_missing(values: Values) -> Values:
    return np.asarray(values[~np.isnan(values)])


def completed(table: Values) -> Values:
    """Drops the rows and the columns that have no value, and fills the other missing cells."""
    if not (missing := np.isnan(table)).any():
        return table
    return filled(table[~missing.all(axis=1)][:, ~missing.all(axis=0)])


def filled(table: Values) -> Values:
    """A table with no missing cell, whose mean has the same value and the same variance.

    This is the linearisation of a ratio estimator. A missing cell takes its row's mean, and the
    row's other cells deviate from that by as much more as they weigh more. An empty row is then
    filled in the same way, column by column.
    """
    for _ in range(2):
        if (missing := np.isnan(table)).any():
            means = row_means(table)[:, None]
            weights = table.shape[1] / np.maximum((~missing).sum(axis=1, keepdims=True), 1)
            table = means + weights * np.nan_to_num(table - means)
        table = table.T
    return table


def _estimate(by_seed: Values, table: Values) -> Estimate:
    seeds = without_missing(by_seed)
    mean = float(seeds.sum()) / len(seeds) if len(seeds) else math.nan
    sd = math.sqrt(_variance(seeds)) if len(seeds) > 1 else None
    return Estimate(mean, standard_error(table), sd)


def _variance(values: Values) -> float:
    """As `values.var(ddof=1)`, most of whose time goes to reading its arguments."""
    return float(((values - values.sum() / len(values)) ** 2).sum()) / (len(values) - 1)


def _f1(hits: Labels, actual_plus_predicted: Labels) -> Values:
    return np.asarray(2 * hits / np.maximum(actual_plus_predicted, 1))
