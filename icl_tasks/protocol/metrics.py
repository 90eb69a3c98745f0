"""Metrics over a table of seeds by examples, with their uncertainty.

Seeds and examples are both random and fully crossed, so the standard error counts both.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

Labels = NDArray[Any]
Values = NDArray[np.float64]

SUFFIXES = {"": "mean", "_stderr": "stderr", "_sd": "sd"}
"""What follows a metric's name in the results, for each field of its `Estimate`."""


@dataclass(frozen=True)
class Estimate:
    """A mean over seeds. A statistic that the table is too small for is None."""

    mean: float
    stderr: float | None
    sd: float | None


@dataclass(frozen=True)
class Spread:
    """What the variance of a table's mean is made from."""

    by_seed: Values
    from_examples: float | None
    """An unbiased estimate, so it can be negative. None with one example."""
    example_freedom: float
    """The degrees of freedom of `from_examples`."""

    def variance_parts(self) -> tuple[float, float] | None:
        """The variance that comes from seeds, and that from examples. None with one example."""
        if self.from_examples is None:
            return None
        seeds = len(self.by_seed)
        from_seeds = float(self.by_seed.var(ddof=1)) / seeds if seeds > 1 else 0.0
        return from_seeds, max(self.from_examples, 0)


def accuracy(answers: Labels, predictions: Labels) -> Estimate:
    return mean_of((answers == predictions).astype(np.float64))


def mean_of(table: Values) -> Estimate:
    return _estimate(table.mean(axis=1), table)


def macro_f1(answers: Labels, predictions: Labels) -> Estimate:
    """The mean F1 of the classes that occur among the answers, as Min et al. compute it."""
    return _estimate(*jackknifed_f1(answers, predictions))


def jackknifed_f1(answers: Labels, predictions: Labels) -> tuple[Values, Values]:
    """Each seed's macro-F1, and the table of jackknife pseudo-values."""
    seeds, n = answers.shape
    codes = np.array([answers, predictions])
    if codes.dtype.kind != "i" or not 0 <= codes.min() <= codes.max() < n:
        codes = np.unique(codes, return_inverse=True)[1].reshape(codes.shape)
    # Each seed gets classes of its own, so that one count serves all.
    classes = int(codes.max()) + 1
    true, guessed = codes + classes * np.arange(seeds)[:, None]
    right = true == guessed
    hits, actual, predicted = (
        np.bincount(table.ravel(), weights, minlength=seeds * classes)
        for table, weights in ((true, right.ravel()), (true, None), (guessed, None))
    )
    sizes = actual + predicted
    f1 = _f1(hits, sizes)
    total, occurring = (a.reshape(seeds, -1).sum(axis=1, keepdims=True) for a in (f1, actual > 0))
    macro = total / occurring
    if n == 1:
        return macro[:, 0], macro
    # Leaving an example out changes only its true class and, if it is wrong, the guessed one.
    if_right, if_wrong = _f1(hits - 1, sizes - 2) - f1, _f1(hits, sizes - 1) - f1
    change = np.where(right, if_right[true], if_wrong[true] + if_wrong[guessed])
    without = (total + change) / (occurring - (actual == 1)[true])
    return macro[:, 0], n * macro - (n - 1) * without


def standard_error(table: Values) -> float | None:
    """The standard error of the table's mean. With one seed it holds for that seed."""
    parts = spread(table).variance_parts()
    return None if parts is None else math.sqrt(sum(parts))


def spread(table: Values) -> Spread:
    seeds, examples = table.shape
    by_seed, by_example = table.mean(axis=1), table.mean(axis=0)
    if examples < 2:
        return Spread(by_seed, None, 0)
    from_examples = by_example.var(ddof=1) / examples
    if seeds > 1:
        residuals = table - by_seed[:, None] - by_example + table.mean()
        residual_variance = (residuals**2).sum() / ((seeds - 1) * (examples - 1))
        # The seed means already carry the residual noise, so it is not counted a second time.
        from_examples -= residual_variance / (seeds * examples)
    return Spread(by_seed, float(from_examples), examples - 1)


def _estimate(by_seed: Values, table: Values) -> Estimate:
    sd = float(by_seed.std(ddof=1)) if len(by_seed) > 1 else None
    return Estimate(float(by_seed.mean()), standard_error(table), sd)


def _f1(hits: Labels, actual_plus_predicted: Labels) -> Values:
    return np.asarray(2 * hits / np.maximum(actual_plus_predicted, 1))
