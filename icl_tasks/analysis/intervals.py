"""Confidence intervals for tables of seeds by examples, and for averages of such tables."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, Protocol

import numpy as np
from scipy.special import stdtrit

from icl_tasks.protocol.metrics import Labels, Spread, Values, jackknifed_f1, spread

Metric = Literal["acc", "macro_f1"]

CONFIDENCE = 0.95


@dataclass(frozen=True)
class Interval:
    """A mean and its bounds, which are None where the data cannot give them."""

    mean: float
    low: float | None
    high: float | None

    @property
    def excludes_zero(self) -> bool:
        return self.low is not None and self.high is not None and not self.low <= 0 <= self.high


@dataclass(frozen=True)
class FlooredSpread(Spread):
    """A few seeds can agree by chance, and the usual interval then shrinks to nothing."""

    floor: float
    """The variance that the examples alone give, with the seeds taken as fixed."""


class Outcomes(Protocol):
    """Two tables of seeds by examples, whose cells are equal where the prediction is right."""

    @property
    def answers(self) -> Labels: ...

    @property
    def predicted(self) -> Labels: ...


def interval(table: Values, confidence: float = CONFIDENCE) -> Interval:
    """Of the mean of a table of seeds by examples. With one seed it is conditional on that seed."""
    return interval_of(floored_spread(np.asarray(table, dtype=np.float64)), confidence)


def floored_spread(table: Values) -> FlooredSpread:
    found, examples = spread(table), table.shape[1]
    floor = float(table.mean(axis=0).var(ddof=1)) / examples if examples > 1 else 0.0
    return FlooredSpread(found.by_seed, found.from_examples, found.example_freedom, floor)


def score_table(outcomes: Outcomes, metric: Metric) -> Values:
    """Each example's part in the metric. The mean of a row is that seed's score."""
    if metric == "acc":
        return np.asarray(outcomes.answers == outcomes.predicted, dtype=np.float64)
    by_seed, pseudo = jackknifed_f1(outcomes.answers, outcomes.predicted)
    # The mean of the pseudo-values corrects F1 for bias. The papers report it uncorrected.
    return np.asarray(pseudo + (by_seed - pseudo.mean(axis=1))[:, None])


def combined(spreads: Sequence[Spread], weights: Sequence[float] | None = None) -> Spread:
    """A weighted sum over datasets, by default their mean.

    Datasets have examples of their own, but share the seeds: one seed draws the same random
    labels in each. So seed means are combined first, and their variance is taken after.
    """
    weights = [1 / len(spreads)] * len(spreads) if weights is None else weights
    terms = list(zip(weights, spreads, strict=True))
    by_seed = np.asarray(sum(weight * term.by_seed for weight, term in terms))
    parts = [w**2 * term.from_examples for w, term in terms if term.from_examples is not None]
    if len(parts) < len(terms):
        return Spread(by_seed, None, 0)
    freedom = _satterthwaite([max(part, 0) for part in parts], [s.example_freedom for s in spreads])
    floors = [w**2 * term.floor for w, term in terms if isinstance(term, FlooredSpread)]
    if len(floors) < len(terms):
        return Spread(by_seed, sum(parts), freedom)
    if math.isinf(freedom):  # no part is above zero, so only the floor needs any
        freedom = _satterthwaite(floors, [s.example_freedom for s in spreads])
    return FlooredSpread(by_seed, sum(parts), freedom, sum(floors))


def interval_of(found: Spread, confidence: float = CONFIDENCE) -> Interval:
    """Student's t, with Satterthwaite's degrees of freedom."""
    mean, parts = float(found.by_seed.mean()), found.variance_parts()
    if parts is None:
        return Interval(mean, None, None)
    freedom = _satterthwaite(parts, (len(found.by_seed) - 1, found.example_freedom))
    half = float(stdtrit(freedom, (1 + confidence) / 2)) * math.sqrt(sum(parts))
    if isinstance(found, FlooredSpread):
        # One-sided: at the two-sided bound, 95% intervals would cover more than 98%.
        one_sided = float(stdtrit(found.example_freedom, confidence))
        half = max(half, one_sided * math.sqrt(found.floor))
    return Interval(mean, mean - half, mean + half)


def _satterthwaite(variances: Sequence[float], freedoms: Sequence[float]) -> float:
    noise = sum(v**2 / freedom for v, freedom in zip(variances, freedoms, strict=True) if v)
    return sum(variances) ** 2 / noise if noise else math.inf
