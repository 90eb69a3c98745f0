"""The paired estimator, under every score, effect and comparison of a report."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from statistics import fmean
from typing import Any, Self

from icl_tasks.analysis.caveats import Caveats, caveats_of
from icl_tasks.analysis.common_data import best_common_data
from icl_tasks.analysis.intervals import Interval, Metric, Uncertainty, interval_of
from icl_tasks.analysis.names import CHANCE
from icl_tasks.analysis.pairing import (
    PairedSum,
    departures,
    over_datasets,
    paired_sum,
    shared_examples,
)
from icl_tasks.analysis.runs import BySubset, Run, Subset, outgrown
from icl_tasks.analysis.series import Series

Weights = Mapping[str, float]
"""A weighted sum of variants' scores, and perhaps of `CHANCE`."""

COLUMNS = ("estimate", "low", "high", "datasets", "examples", "marks")
"""What an estimate adds to a row of a frame."""


@dataclass(frozen=True)
class Estimate:
    """A weighted sum of scores, paired by seed and example and averaged over datasets."""

    terms: Sequence[tuple[float, BySubset]]
    subsets: Sequence[Subset]
    """One of each dataset. Every term has a run on each."""
    chance_weight: float = 0
    beside: Sequence[BySubset] = ()
    """Further runs, whose unanswered trials are left out too."""
    metric: Metric | None = None
    """By default, that of the runs."""

    @classmethod
    def of(cls, *runs: Run, metric: Metric | None = None) -> Self:
        """Gives the mean score of runs on different datasets."""
        by_subset = {run.subset: run for run in runs}
        return cls([(1, by_subset)], list(by_subset), metric=metric)

    @classmethod
    def between(cls, subset: Subset, one: Run, other: Run, metric: Metric | None = None) -> Self:
        """Gives one run's score minus another's."""
        return cls([(1, {subset: one}), (-1, {subset: other})], [subset], metric=metric)

    def minus(self, other: "Estimate") -> "Estimate":
        """Subtracts an estimate on the same subsets."""
        terms = [*self.terms, *((-weight, runs) for weight, runs in other.terms)]
        return replace(self, terms=terms, chance_weight=self.chance_weight - other.chance_weight)

    def paired_with(self, *others: "Estimate") -> "Estimate":
        """Keeps the trials that the others' runs answered too."""
        return replace(self, beside=[runs for other in others for _, runs in other.terms])

    @cached_property
    def uncertainty(self) -> Uncertainty:
        return over_datasets(self._sums)

    @cached_property
    def interval(self) -> Interval:
        return interval_of(self.uncertainty)

    @property
    def mean(self) -> float:
        return fmean(term.mean for term in self._sums)

    @property
    def term_means(self) -> list[float]:
        """Each term's score, without its weight."""
        by_term = zip(*(term.terms for term in self._sums), strict=True)
        return [fmean(score.mean for _, score in scores) for scores in by_term]

    def stated(self, name: str) -> float | None:
        """Averages another score of its runs, such as `k_used`, if all of them state it."""
        values = [run.result.scores[name] for run in self.runs if name in run.result.scores]
        return fmean(values) if len(values) == len(self.runs) else None

    @cached_property
    def by_dataset(self) -> dict[str, Interval]:
        intervals = (interval_of(term.uncertainty) for term in self._sums)
        return dict(zip(self.datasets, intervals, strict=True))

    @cached_property
    def departures(self) -> dict[str, Interval]:
        """Each dataset that departs from the mean, and by how much. One seed cannot tell."""
        gaps = {} if "one_seed" in self.caveats else departures(self._sums)
        return {self.subsets[place].dataset: gap for place, gap in gaps.items()}

    @cached_property
    def runs(self) -> list[Run]:
        return [runs[subset] for _, runs in self.terms for subset in self.subsets]

    @property
    def datasets(self) -> dict[str, int]:
        """The number of examples of each dataset."""
        return {subset.dataset: subset.examples for subset in self.subsets}

    @cached_property
    def caveats(self) -> Caveats:
        return self.caveats_beside(())

    def caveats_beside(self, others: Iterable[Run]) -> Caveats:
        """Gives its caveats, with those of comparing it with other runs."""
        places = shared_examples(self._sums)[0] if len(self.subsets) > 1 else ()
        return caveats_of(self.runs, others, [self.subsets[place].dataset for place in places])

    @property
    def left_out(self) -> list[str]:
        return left_out((runs for _, runs in self.terms), self.subsets)

    def basis(self) -> dict[str, Any]:
        """Says for `report.json` what it is measured on."""
        return {"datasets": self.datasets, "marks": self.caveats, "left_out": self.left_out}

    def as_json(self) -> dict[str, Any]:
        by_dataset = {"by_dataset": self.by_dataset, "departures": self.departures}
        return {"average": self.interval, **by_dataset}

    def row(self, dataset: str | None = None) -> dict[str, Any]:
        """Gives `COLUMNS`, for the mean or for one dataset."""
        if dataset is None:
            value, caveats, sizes = self.interval, self.caveats, list(self.datasets.values())
            sizes[0] -= shared_examples(self._sums)[1]
        else:
            value, caveats = self.by_dataset[dataset], self.caveats.on(dataset)
            sizes = [self.datasets[dataset]]
        cells = (value.mean, value.low, value.high, len(sizes), int(sum(sizes)), " ".join(caveats))
        return dict(zip(COLUMNS, cells, strict=True))

    @cached_property
    def _sums(self) -> list[PairedSum]:
        weights, sums = [weight for weight, _ in self.terms], []
        for subset in self.subsets:
            runs = [runs[subset] for _, runs in self.terms]
            chance = self.chance_weight and self.chance_weight * (chance_of(runs) or 0)
            runs += [others[subset] for others in self.beside]
            sums.append(paired_sum(weights, [run.score(self.metric) for run in runs], chance))
        return sums


def estimates(
    members: Iterable[Series],
    k: int,
    weights: Weights,
    suffices: Callable[[tuple[Series, ...]], bool] = lambda kept: len(kept) > 1,
) -> dict[Series, Estimate]:
    """Estimates one weighted sum in several series, all on the same subsets.

    It keeps the series that have the best common data, and is empty if no such choice suffices, or
    if it would only repeat an estimate on more seeds.
    """
    variants = [variant for variant in weights if variant != CHANCE]
    arms = {series: series.at(k, variants) for series in members}
    available = {
        series: set.intersection(*map(set, of_series.values()))
        for series, of_series in arms.items()
        if len(of_series) == len(variants)
    }
    if (common := best_common_data(available, suffices)) is None:
        return {}
    kept = {}
    for series in common.members:
        terms = [(weights[arm.variant], runs) for arm, runs in arms[series].items()]
        kept[series] = Estimate(terms, common.chosen, weights.get(CHANCE, 0))
        if CHANCE in weights and chance_of(kept[series].runs) is None:
            return {}
    return {} if outgrown(run for each in kept.values() for run in each.runs) else kept


def estimate(series: Series, k: int, weights: Weights) -> Estimate | None:
    """Estimates a weighted sum in one series, on the datasets that have all its variants."""
    return estimates([series], k, weights, bool).get(series)


def chance_of(runs: Sequence[Run]) -> float | None:
    """Averages the score of uniform guessing over datasets, if all of them state it."""
    known = {run.subset.dataset: run.chance for run in runs if run.chance is not None}
    is_complete = known and all(run.subset.dataset in known for run in runs)
    return fmean(known.values()) if is_complete else None


def left_out(arms: Iterable[BySubset], chosen: Sequence[Subset]) -> list[str]:
    """Names the results that `arms` have besides those on the chosen subsets."""
    kept, names = {subset.dataset: subset for subset in chosen}, set()
    for runs in arms:
        used = {runs[subset] for subset in chosen if subset in runs}
        unused = (run.subset for run in runs.values() if run not in used and not run.whole)
        names |= {_difference(subset, kept.get(subset.dataset)) for subset in unused}
    return sorted(names)


def _difference(subset: Subset, kept: Subset | None) -> str:
    if kept is None:
        return subset.dataset
    if subset.examples != kept.examples:
        return f"{subset.dataset} on {subset.examples:,} examples"
    cause = "on other rows" if subset.hashes != kept.hashes else "with another corpus or template"
    return f"{subset.dataset} {cause}"
