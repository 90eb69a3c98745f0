"""Each row's influence on the score of the prompts that hold it."""

import math
from collections.abc import Iterator
from statistics import fmean
from typing import NamedTuple

import numpy as np
from scipy.stats import spearmanr

from icl_tasks.analysis.intervals import Interval, Uncertainty, interval_of, seed_means
from icl_tasks.protocol.metrics import Mask, Values

_LEAST_AGREEMENT = 0.2
_BY_CHANCE = 1.645  # standard errors, which unrelated rankings exceed in 5% of cases


class Influences(NamedTuple):
    by_row: list[Interval | None]
    """None for a row that all prompts hold, or none."""
    counts: list[int]
    """How many prompts hold each row."""
    agreement: float | None
    """Spearman's correlation between the rankings that two halves of the prompts give."""
    halves_agree: bool


def influences(holds: Mask, table: Values) -> Influences:
    """Takes which rows each random prompt holds, and its values on the development rows, by class.

    An influence is the score with the row, less that with another tried row in its place.
    """
    by_row: list[Interval | None] = [None] * holds.shape[1]
    if (varies := _varies(holds)).any():
        for place, value in zip(np.flatnonzero(varies), _fit(holds[:, varies], table), strict=True):
            by_row[place] = value
    return Influences(by_row, holds.sum(axis=0).tolist(), *_agreement(holds, table))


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


def _agreement(holds: Mask, table: Values) -> tuple[float | None, bool]:
    """Each half also has its own development rows, or both would share the luck of those.

    Of the two ways to deal those rows out, it takes the mean.
    """
    halves = np.array_split(np.arange(len(table)), 2)
    shared = np.logical_and(*(_varies(holds[half]) for half in halves))
    if (rows := int(shared.sum())) < 3:
        return None, False
    fits = (_weights(holds[half][:, shared])[0] @ table[half] for half in halves)
    first, second = ([fit[:, start::2].mean(axis=1).round(9) for start in (0, 1)] for fit in fits)
    if not np.ptp([*first, *second], axis=1).all():
        return None, False
    correlation = fmean(spearmanr(a, b).statistic for a, b in zip(first, second[::-1], strict=True))
    return correlation, correlation >= max(_LEAST_AGREEMENT, _BY_CHANCE / math.sqrt(rows - 1))
