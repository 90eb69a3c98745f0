"""The one confidence interval, for reports, the gate, the dual metrics and the twins.

A table of seeds by examples gives an `Uncertainty`. These add up over datasets, and `interval_of`
turns one into bounds. docs/reference/intervals.md has the method and the measured coverage.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple, Self

import numpy as np
from scipy.special import chdtri, ndtri, stdtrit

from icl_tasks.protocol.metrics import (
    UNANSWERED,
    Mask,
    Spread,
    Values,
    completed,
    correctness,
    jackknifed_f1,
    row_means,
    spread,
)
from icl_tasks.results.result import Predictions

Metric = str
"""`acc`, `macro_f1`, or the name of an array of each trial's value."""

CONFIDENCE = 0.95


class Scale(NamedTuple):
    """What a mean is of, and the least and the most that it can be."""

    kind: Literal["score", "contrast", "measurement"]
    """A score counts right answers, and a contrast sets scores against each other."""
    least: float
    most: float


SCORE = Scale("score", 0, 1)
DIFFERENCE = Scale("contrast", -1, 1)
CORRELATION = Scale("measurement", -1, 1)
UNBOUNDED = Scale("measurement", -math.inf, math.inf)


@dataclass(frozen=True)
class Interval:
    """A mean and its bounds, which are None where the data cannot give them."""

    mean: float
    low: float | None = None
    high: float | None = None

    @property
    def excludes_zero(self) -> bool:
        return self.low is not None and self.high is not None and not self.low <= 0 <= self.high


def ends(name: str, value: Interval | None) -> dict[str, float | None]:
    """Gives the three columns that an interval has in a frame."""
    cells = (value.mean, value.low, value.high) if value else (None, None, None)
    return dict(zip((name, f"{name}_low", f"{name}_high"), cells, strict=True))


@dataclass(frozen=True)
class Uncertainty(Spread):
    """All that the interval of a mean is made from."""

    with_seeds_fixed: float = 0
    """The variance that the examples alone give."""
    trials: float = 1
    """How many independent examples the table is worth."""
    scale: Scale = UNBOUNDED

    @classmethod
    def unknown(cls, mean: float) -> Self:
        """Stands for a mean that can get no bounds."""
        return cls(np.array([mean]), None, 0)

    def plus(self, constant: float) -> Self:
        kind, least, most = self.scale
        scale = Scale(kind, least + constant, most + constant)
        return replace(self, by_seed=self.by_seed + constant, scale=scale)


def score_table(tables: Predictions, metric: Metric, left_out: Mask | None = None) -> Values:
    """Gives each example's part in the metric. The mean of a row is that seed's score.

    A trial that is unanswered or `left_out` is NaN, and has no say in the others.
    """
    answers, predicted = tables.answers, tables.predicted
    if left_out is not None:
        answers, predicted = np.broadcast_arrays(answers, np.where(left_out, UNANSWERED, predicted))
    if array := tables.arrays.get(metric):
        return np.where(predicted == UNANSWERED, np.nan, array.values)
    if metric == "acc":
        return correctness(answers, predicted)
    by_seed, pseudo = jackknifed_f1(answers, predicted)
    # The mean of the pseudo-values corrects F1 for bias. The papers report it uncorrected.
    return np.asarray(pseudo + (by_seed - row_means(pseudo))[:, None])


def interval(table: Values, confidence: float = CONFIDENCE, scale: Scale = UNBOUNDED) -> Interval:
    """Bounds the mean of a table of seeds by examples. With one seed, given that seed."""
    return interval_of(uncertainty(np.asarray(table, dtype=np.float64), scale), confidence)


def uncertainty(table: Values, scale: Scale) -> Uncertainty:
    """Splits the variance of a table's mean between its seeds and its examples."""
    parts, table = spread(table), completed(table)
    if parts.from_examples is None:
        return Uncertainty.unknown(float(table.mean()))
    seeds, examples = table.shape
    centred = (table.sum(axis=0) - parts.scored_seeds.sum()) / seeds
    fixed = float(centred @ centred) / (examples * (examples - 1))
    # Kish's effective size: further seeds count as far as they disagree about examples. As if one
    # more example had split no seeds, so that a stray cell or two do not multiply it.
    gain = (seeds - 1) * (fixed - parts.from_examples) / (fixed + examples**-2)
    trials = examples * (1 + gain)
    return Uncertainty(parts.by_seed, parts.from_examples, examples - 1, fixed, trials, scale)


def combined(terms: Sequence[Uncertainty], weights: Sequence[float] | None = None) -> Uncertainty:
    """Takes a weighted sum over datasets, by default their mean. The terms are of one kind.

    Datasets have examples of their own, but share the seeds: one seed draws the same random
    labels in each. So seed means are combined first, and their variance is taken after.
    """
    if weights is None and len(terms) == 1:
        return terms[0]
    weights = [1 / len(terms)] * len(terms) if weights is None else weights
    pairs = list(zip(weights, terms, strict=True))
    rows = np.empty((len(terms), max(len(term.by_seed) for term in terms)))
    for place, term in enumerate(terms):
        rows[place] = term.by_seed  # a single seed stands for all
    by_seed = np.dot(weights, completed(rows))
    parts = [w**2 * term.from_examples for w, term in pairs if term.from_examples is not None]
    if len(parts) < len(pairs):
        return Uncertainty.unknown(float(by_seed.mean()))
    fixed = [w**2 * term.with_seeds_fixed for w, term in pairs]
    variances = [max(part, 0) for part in parts] if max(parts) > 0 else fixed
    return Uncertainty(
        by_seed,
        sum(parts),
        _satterthwaite(variances, [term.example_freedom for term in terms]),
        sum(fixed),
        sum(map(abs, weights)) / max(abs(w) / term.trials for w, term in pairs),
        scale_of_sum([(w, term.scale) for w, term in pairs]),
    )


def scale_of_sum(terms: Sequence[tuple[float, Scale]]) -> Scale:
    """Gives the scale of a weighted sum. Scores that are set against each other are a contrast."""
    kind, least, most = terms[0][1].kind, 0.0, 0.0
    for weight, (_, low, high) in terms:
        if weight < 0:
            kind, low, high = "contrast" if kind == "score" else kind, high, low
        least, most = least + weight * low, most + weight * high
    return Scale(kind, round(least, 12), round(most, 12))


def interval_of(noise: Uncertainty, confidence: float = CONFIDENCE) -> Interval:
    """Gives Student's interval, mended where few seeds, few errors or the scale's ends spoil it."""
    by_seed, parts = noise.scored_seeds, noise.variance_parts()
    mean = float(by_seed.sum()) / len(by_seed)
    if parts is None:
        return Interval(mean)
    (kind, least, most), quantile = noise.scale, (1 + confidence) / 2
    freedom = _satterthwaite(parts, (len(by_seed) - 1, noise.example_freedom))
    half = max(
        float(stdtrit(freedom, quantile)) * math.sqrt(sum(parts)),
        # Seeds can agree by chance. One-sided, or 95% intervals would cover more than 98%.
        float(stdtrit(noise.example_freedom, confidence)) * math.sqrt(noise.with_seeds_fixed),
    )
    low, high = mean - half, mean + half
    if kind == "score" and least < mean < most:
        low, high = (least + end for end in _wilson(mean - least, half, noise, quantile))
    if kind != "measurement":
        # A kind of example this rare can be missing from the sample, and may score anything.
        unseen = 1 - (1 - quantile) ** (1 / noise.trials)
        low = min(low, mean - unseen * (mean - least))
        high = max(high, mean + unseen * (most - mean))
    return Interval(*(float(min(max(value, least), most)) for value in (mean, low, high)))


def seed_deviation(noise: Uncertainty) -> Interval | None:
    """Bounds the standard deviation of the seeds' scores, without the noise of few examples.

    This is the chi-squared interval, with fewer degrees of freedom if some seeds stand far out.
    """
    scores = noise.scored_seeds
    if (count := len(scores)) < 2 or noise.from_examples is None:
        return None
    squares = (scores - scores.mean()).round(12) ** 2
    variance = float(squares.sum()) / (count - 1)
    residual = count * max(noise.with_seeds_fixed - noise.from_examples, 0)
    kurtosis = float((squares**2).mean() / squares.mean() ** 2) if variance else 0
    freedom = 2 * count / (max(kurtosis, 3) - (count - 3) / (count - 1))
    low, high = freedom / chdtri(freedom, [(1 - CONFIDENCE) / 2, (1 + CONFIDENCE) / 2])
    totals = (variance, low * variance, high * max(variance, residual))  # seeds may agree by chance
    most = (noise.scale.most - noise.scale.least) / 2
    return Interval(*(min(math.sqrt(max(total - residual, 0)), most) for total in totals))


def seed_means(mean: float, variance: float, count: int) -> Values:
    """Makes up the means of `count` seeds, for an interval needs only their mean and variance."""
    steps = np.arange(count) - (count - 1) / 2
    return np.asarray(mean + steps * np.sqrt(variance / steps.var(ddof=1) if count > 1 else 0))


def _wilson(share: float, half: float, noise: Uncertainty, quantile: float) -> tuple[float, float]:
    """Leans `share` ± `half` towards the middle. For one seed's accuracy, this is Wilson's."""
    normal, examples = float(ndtri(quantile)), noise.example_freedom + 1
    to_normal = normal / float(stdtrit(examples - 1, quantile)) * math.sqrt(1 - 1 / examples)
    # Only as much leans as counting can explain. The rest comes from the seeds.
    counted = min(half * to_normal, normal * math.sqrt(share * (1 - share) / examples))
    pull = counted**2 / (share * (1 - share))
    centre = (share + pull / 2) / (1 + pull)
    half += math.hypot(counted, pull / 2) / (1 + pull) - counted / to_normal
    return centre - half, centre + half


def _satterthwaite(variances: Sequence[float], freedoms: Sequence[float]) -> float:
    """Gives the degrees of freedom of a sum of variances."""
    total = sum(v**2 / freedom for v, freedom in zip(variances, freedoms, strict=True) if v)
    return sum(variances) ** 2 / total if total else sum(freedoms)
