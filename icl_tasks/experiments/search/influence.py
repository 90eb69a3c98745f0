"""Each row's influence on the score of the prompts that hold it."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.stats import spearmanr

from icl_tasks.analysis.intervals import Interval, Uncertainty, interval_of, seed_means
from icl_tasks.protocol.metrics import Mask, Values, filled, row_means

_LEAST_AGREEMENT, _SIGNIFICANCE = 0.3, 0.05


class Influences(NamedTuple):
    by_row: list[Interval | None]
    """None for a row that all prompts hold, or none."""
    counts: list[int]
    """How many prompts hold each row."""
    agreement: float | None
    """Spearman's correlation between the rankings that two halves of the prompts give."""
    halves_agree: bool


def influences(holds: Mask, table: Values) -> Influences:
    """Takes which rows each random prompt holds, and its values on the development rows.

    An influence is the score with the row, less that with another tried row in its place.
    """
    answered = ~np.isnan(table).all(axis=1)
    holds, table = holds[answered], table[answered]
    by_row: list[Interval | None] = [None] * holds.shape[1]
    counts = holds.sum(axis=0).tolist()
    if not (varies := _varies(holds)).any():
        return Influences(by_row, counts, None, False)
    table = filled(table[:, ~np.isnan(table).all(axis=0)])
    for place, value in zip(np.flatnonzero(varies), _fit(holds[:, varies], table), strict=True):
        by_row[place] = value
    return Influences(by_row, counts, *_agreement(holds, row_means(table)))


def _varies(holds: Mask) -> Mask:
    return np.asarray(holds.any(axis=0) & ~holds.all(axis=0))


def _weights(holds: Mask) -> tuple[Values, Values]:
    """Gives each row's weights on the prompts' scores, and the projection that fits them.

    This is least squares. With too few prompts for that, it is the plain difference of means.
    """
    (prompts, rows), centred = holds.shape, holds - holds.mean(axis=0)
    if prompts < 1.5 * rows:
        return (centred / (centred**2).sum(axis=0)).T, np.zeros((prompts, prompts))
    inverse = np.linalg.pinv(centred, rcond=1e-10)
    return inverse * rows / max(rows - 1, 1), centred @ inverse


def _fit(holds: Mask, table: Values) -> Iterator[Interval]:
    """Counts the luck of prompts and of development rows, as that of seeds and examples."""
    (weights, projection), (prompts, examples) = _weights(holds), table.shape
    residuals = table - table.mean(axis=0) - projection @ table
    freedom = prompts - 1 - round(np.trace(projection))
    for of_row, by_example in zip(weights, (weights @ table).round(12), strict=True):
        if freedom < 2 or examples < 2:
            yield Interval(float(by_example.mean()))
            continue
        scale = of_row @ of_row / freedom
        from_prompts = scale * (residuals.mean(axis=1) ** 2).sum()
        in_both = scale * residuals.var(axis=1, ddof=1).sum()
        from_examples = float(by_example.var(ddof=1) - in_both) / examples
        means = seed_means(by_example.mean(), from_prompts * (freedom + 1), freedom + 1)
        yield interval_of(Uncertainty(means, from_examples, examples - 1))


def _agreement(holds: Mask, scores: Values) -> tuple[float | None, bool]:
    halves = np.array_split(np.arange(len(scores)), 2)
    shared = np.logical_and(*(_varies(holds[half]) for half in halves))
    if shared.sum() < 3:
        return None, False
    first, second = ((_weights(holds[h][:, shared])[0] @ scores[h]).round(9) for h in halves)
    if not (np.ptp(first) and np.ptp(second)):
        return None, False
    correlation, chance = map(float, spearmanr(first, second, alternative="greater"))
    return correlation, correlation >= _LEAST_AGREEMENT and chance < _SIGNIFICANCE
