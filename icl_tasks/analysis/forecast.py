"""Predicts an interval after more seeds or examples, and finds the cheapest size that suffices.

`icl-eval run --within` grows a study by this, and `icl-eval check` takes its advice from it.
"""

import math
import sys
from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from statistics import fmean
from typing import NamedTuple

from scipy.special import chdtri

from icl_tasks.analysis.intervals import CONFIDENCE, Uncertainty, interval_of, seed_means
from icl_tasks.data.spec import dataset_specs
from icl_tasks.results.result import TaskResult

MOST_SEEDS = 1000
LEAST_SEEDS = 8
"""Fewer seeds agree by chance so often that a study must not stop on their word."""

_STRIDE = 1.1  # between the sizes that are tried
_MOST_GROWTH = 3  # of either side in one round, since a forecast from few trials is rough
_ENOUGH_TO_TELL = 200  # examples, from which the forecast for all is off by less than `_DOUBT`
_DOUBT = 1.5


class Size(NamedTuple):
    """A study's seeds, and its examples of each dataset that has so many."""

    seeds: int
    examples: int


class Supply(NamedTuple):
    """A dataset's examples."""

    used: int
    most: int
    step: int = 1
    """A balanced dataset keeps its classes equal only at multiples of this."""

    @classmethod
    def of(cls, result: TaskResult) -> "Supply":
        """If a result does not say how many exist, its dataset may. Otherwise no more are known."""
        record, spec = result.record, dataset_specs().get(result.record.dataset)
        published = spec and record.data_as_published and spec.published
        most = record.evaluation_size or (published and published.evaluation.examples)
        step = record.balanced and record.classes
        return cls(result.example_count, most or result.example_count, step or 1)


Price = Callable[[Size], float]


@dataclass(frozen=True)
class Goal:
    """An interval, and how far it may reach on either side of its mean."""

    noise: Uncertainty
    supplies: Sequence[Supply]
    """One for each of its datasets."""
    within: float
    confidence: float = CONFIDENCE

    @property
    def reach(self) -> float:
        return self._reach(self.noise)

    @property
    def least_reach(self) -> float:
        """That of the largest study."""
        return self.reach_at(Size(MOST_SEEDS, max(supply.most for supply in self.supplies)))

    def reach_at(self, size: Size) -> float:
        """Predicts the reach of a larger study. One seed says nothing of what more would do."""
        noise, had = self.noise, len(self.noise.scored_seeds)
        of_seeds, of_examples = noise.variance_parts() or (0, 0)
        seeds = max(size.seeds, had) if had > 1 else 1
        times = 1 / fmean(n / max(min(size.examples, most), n) for n, most, _ in self.supplies)
        residual = max(noise.with_seeds_fixed - of_examples, 0)
        # A few seeds mostly understate their spread, so it is raised to be as often over as under.
        of_seeds *= (had - 1) / float(chdtri(had - 1, 0.5)) if had > 1 else 0
        between_seeds = (max(of_seeds - residual, 0) + residual / times) * had
        larger = replace(
            noise,
            by_seed=seed_means(float(noise.scored_seeds.mean()), between_seeds, seeds),
            from_examples=of_examples / times,
            example_freedom=(noise.example_freedom + 1) * times - 1,
            with_seeds_fixed=(of_examples + residual * had / seeds) / times,
            trials=noise.trials * times,
        )
        return self._reach(larger)

    def _reach(self, noise: Uncertainty) -> float:
        value = interval_of(noise, self.confidence)
        if value.low is None or value.high is None:
            return math.inf
        return max(value.high - value.mean, value.mean - value.low)


def examples_for(supplies: Sequence[Supply], count: int) -> int:
    """Rounds a number of examples up to equal classes, or down to all that there are."""
    step = math.lcm(*(supply.step for supply in supplies))
    return min(count + -count % step, max(supply.most for supply in supplies))


def cheapest(goals: Sequence[Goal], least: Size, price: Price) -> Size | None:
    """Finds the cheapest size from `least` up at which all goals should be met, if there is one."""
    supplies = [supply for goal in goals for supply in goal.supplies]
    counts = _ladder(least.examples, max(supply.most for supply in supplies))
    counts = [*dict.fromkeys(max(examples_for(supplies, n), least.examples) for n in counts)]
    sizes: list[Size] = []
    for seeds in _ladder(least.seeds, MOST_SEEDS):
        if sizes and price(Size(seeds, least.examples)) >= min(map(price, sizes)):
            break
        row = [Size(seeds, count) for count in counts]
        first = bisect_left(row, True, key=lambda s: all(g.reach_at(s) <= g.within for g in goals))
        sizes += row[first : first + 1]
    return min(sizes, key=price, default=None)


def final_size(goals: Sequence[Goal], size: Size, price: Price) -> Size:
    """Predicts where a study stops growing. It goes by widths alone, never by what they exclude.

    A goal that the data cannot meet is given up, once it has had enough examples to show that.
    """
    least, feasible = Size(max(size.seeds, LEAST_SEEDS), size.examples), []
    if size == least and all(goal.reach <= goal.within for goal in goals):
        return size
    for goal in goals:
        if (reach := goal.least_reach) <= goal.within:
            feasible.append(goal)
        else:
            wanted = sys.maxsize if reach <= _DOUBT * goal.within else _ENOUGH_TO_TELL
            least = Size(least.seeds, max(least.examples, examples_for(goal.supplies, wanted)))
    if all(goal.reach <= goal.within for goal in feasible):
        return least
    best = cheapest(feasible, least, price) or least
    # The forecast for the present size may pass where its own interval has just failed.
    return best if best != size else Size(min(_up(size.seeds), MOST_SEEDS), size.examples)


def next_size(size: Size, final: Size) -> Size:
    """Goes part of the way, so that the next forecast has more to go on."""
    return Size(*(min(end, _MOST_GROWTH * now) for now, end in zip(size, final, strict=True)))


def _ladder(least: int, most: int) -> list[int]:
    steps = [least]
    while steps[-1] < most:
        steps.append(min(_up(steps[-1]), most))
    return steps


def _up(count: int) -> int:
    return math.ceil(_STRIDE * count)
