"""Each model's effects: what every part of its demonstrations is worth."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean

from icl_tasks.analysis.effects import (
    CHANCE,
    CONTRASTS,
    PERCENT_CORRECT,
    Effect,
    Score,
    Weights,
    effect,
    gler,
    slope_weights,
)
from icl_tasks.analysis.intervals import Interval
from icl_tasks.report.entries import Entry, Kind, Sample
from icl_tasks.report.experiments import BASELINES, chance_of
from icl_tasks.report.marks import Marks, of_comparison
from icl_tasks.report.overlap import best_overlap, by_preference, left_out
from icl_tasks.report.series import Arm, Series

SENSITIVITY = "sensitivity"


@dataclass(frozen=True)
class Basis:
    """The results that a statistic was made from."""

    datasets: Mapping[str, int]
    """With the number of examples of each."""
    scores: Mapping[str, float]
    """Each variant's mean over them."""
    marks: Marks
    left_out: tuple[str, ...]


@dataclass(frozen=True)
class Measured:
    effect: Effect
    basis: Basis


@dataclass(frozen=True)
class Ratio:
    """GLER. It means little unless `gain` is clearly above zero."""

    value: float | None
    labels: Interval
    """The numerator. Where it spans zero, so does the ratio."""
    gain: Interval
    basis: Basis


@dataclass(frozen=True)
class Profile:
    """The effects that one series has the results for, at one k."""

    model: str
    method: str
    kind: Kind
    k: int
    seeds: int
    effects: Mapping[str, Measured]
    gler: Ratio | None


@dataclass(frozen=True)
class _Paired:
    """Variants on the samples that all of them have."""

    arms: Mapping[Arm, Mapping[Sample, Entry]]
    samples: Sequence[Sample]

    def effect(self, weights: Weights) -> Effect:
        return effect(weights, {sample.dataset: self.scores(sample) for sample in self.samples})

    def scores(self, sample: Sample) -> dict[str, Score]:
        entries = {arm.variant: of[sample] for arm, of in self.arms.items()}
        scores = {variant: entry.score for variant, entry in entries.items()}
        chance = chance_of(list(entries.values()))
        return scores if chance is None else scores | {CHANCE: Score(chance)}

    def basis(self) -> Basis:
        used = {arm.variant: [of[s] for s in self.samples] for arm, of in self.arms.items()}
        return Basis(
            {sample.dataset: sample.examples for sample in self.samples},
            {variant: fmean(e.score.mean for e in entries) for variant, entries in used.items()},
            of_comparison(entry for entries in used.values() for entry in entries),
            left_out(self.arms.values(), self.samples),
        )


def profiles_of(all_series: Sequence[Series]) -> tuple[Profile, ...]:
    profiles = (_profile(series, k) for series in all_series for k in by_preference(series.ks))
    return tuple(profile for profile in profiles if profile.effects)


def _profile(series: Series, k: int) -> Profile:
    effects = dict(_contrasts(series, k)) | dict(_sensitivity(series, k))
    entries = (entry for arm in series.arms.values() for entry in arm.values())
    seeds = max(len(entry.record.icl_seeds) for entry in entries)
    key = series.key
    return Profile(series.name, key.method, key.kind, k, seeds, effects, _gler(series, k))


def _contrasts(series: Series, k: int) -> Iterator[tuple[str, Measured]]:
    for name, contrast in CONTRASTS.items():
        paired = _paired(series, k, [variant for variant in contrast.weights if variant != CHANCE])
        if paired and all(paired.scores(s).keys() >= {*contrast.weights} for s in paired.samples):
            yield name, Measured(paired.effect(contrast.weights), paired.basis())


def _sensitivity(series: Series, k: int) -> Iterator[tuple[str, Measured]]:
    overlap = best_overlap(series.at(k, PERCENT_CORRECT), lambda arms: len(arms) > 1)
    variants = [arm.variant for arm in overlap.members] if overlap else []
    if (weights := slope_weights(variants, k)) and (paired := _paired(series, k, variants)):
        yield SENSITIVITY, Measured(paired.effect(weights), paired.basis())


def _gler(series: Series, k: int) -> Ratio | None:
    if (paired := _paired(series, k, BASELINES)) is None:
        return None
    basis = paired.basis()
    no_demos, gold, random = (basis.scores[variant] for variant in BASELINES)
    labels, gain = (paired.effect(CONTRASTS[name].weights) for name in ("labels", "demonstrations"))
    return Ratio(gler(gold, random, no_demos), labels.average, gain.average, basis)


def _paired(series: Series, k: int, variants: Sequence[str]) -> _Paired | None:
    arms = series.at(k, variants)
    overlap = best_overlap(arms, lambda members: len(members) == len(variants))
    return _Paired(arms, overlap.chosen) if overlap else None
