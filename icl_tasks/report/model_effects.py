"""Measures each model's effects: what every part of its demonstrations is worth."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean

from icl_tasks.analysis.effects import (
    CHANCE,
    CONTRASTS,
    PERCENT_CORRECT,
    Contrast,
    Effect,
    VariantWeights,
    effect,
    effect_difference,
    gler,
    slope_weights,
)
from icl_tasks.analysis.intervals import Interval, Metric
from icl_tasks.analysis.pairing import ScoreTable, on_common_trials
from icl_tasks.data.example import Kind
from icl_tasks.report.caveats import Caveats, comparison_caveats
from icl_tasks.report.common_data import best_common_data, by_preference, dataset_sizes, left_out
from icl_tasks.report.experiments import BASELINES, chance_of
from icl_tasks.report.legend import label_of
from icl_tasks.report.runs import Run, Subset
from icl_tasks.report.series import Arm, Series

SENSITIVITY = "sensitivity"


@dataclass(frozen=True)
class Basis:
    """The results that a statistic was made from."""

    datasets: Mapping[str, int]
    """The number of examples of each dataset."""
    scores: Mapping[str, float]
    """Each variant's mean over them, on the trials that all answered."""
    caveats: Caveats
    left_out: tuple[str, ...]


@dataclass(frozen=True)
class MeasuredEffect:
    """An effect, with what it is of and what it was made from."""

    effect: Effect
    basis: Basis
    contrast: Contrast | None = None
    """The two variants that it compares. The sensitivity has none."""
    without_one_class: Interval | None = None
    """An effect against chance, on the datasets where the model does not answer one class."""


@dataclass(frozen=True)
class Gler:
    """The share of the gain that needs correct labels. It means little unless `gain` is clear."""

    value: float | None
    labels: Interval
    """The numerator. Where it spans zero, so does the ratio."""
    gain: Interval
    basis: Basis


@dataclass(frozen=True)
class ModelEffects:
    """The effects that one series has the results for, at one k."""

    model: str
    method: str
    kind: Kind
    metric: Metric
    k: int
    seeds: int
    effects: Mapping[str, MeasuredEffect]
    gler: Gler | None


@dataclass(frozen=True)
class Paired:
    """Variants on the subsets that all of them have."""

    arms: Mapping[Arm, Mapping[Subset, Run]]
    subsets: Sequence[Subset]

    @property
    def runs(self) -> tuple[Run, ...]:
        return tuple(of[subset] for of in self.arms.values() for subset in self.subsets)

    def measure(self, contrast: Contrast) -> MeasuredEffect:
        basis, others = self.basis(), None
        if CHANCE in contrast.weights and (constant := basis.caveats.get("one_class")):
            rest = [subset for subset in self.subsets if subset.dataset not in constant]
            others = Paired(self.arms, rest).effect(contrast.weights).average if rest else None
        return MeasuredEffect(self.effect(contrast.weights), basis, contrast, others)

    def has(self, weights: VariantWeights) -> bool:
        """Says whether every term is known, which chance may not be."""
        return all(self.scores(subset).keys() >= {*weights} for subset in self.subsets)

    def mean(self, weights: VariantWeights, *others: "Paired") -> float:
        scores = (self.scores(subset, *others) for subset in self.subsets)
        return fmean(sum(w * own[name].mean for name, w in weights.items()) for own in scores)

    def effect(self, weights: VariantWeights) -> Effect:
        return effect(weights, {subset.dataset: self.scores(subset) for subset in self.subsets})

    def minus(self, other: "Paired", weights: VariantWeights) -> Effect:
        """Takes its effect minus that of another model, which has the same subsets."""
        scores = {s.dataset: (self.scores(s), other.scores(s)) for s in self.subsets}
        return effect_difference(weights, scores)

    def scores(self, subset: Subset, *others: "Paired") -> dict[str, ScoreTable]:
        """Gives each variant's score on the trials that all answered, those of `others` too."""
        runs = [of[subset] for side in (self, *others) for of in side.arms.values()]
        common = on_common_trials([run.score for run in runs])
        scores = {arm.variant: score for arm, score in zip(self.arms, common, strict=False)}
        chance = chance_of(runs[: len(scores)])
        return scores if chance is None else scores | {CHANCE: ScoreTable(chance)}

    def basis(self) -> Basis:
        scores = [self.scores(subset) for subset in self.subsets]
        return Basis(
            dataset_sizes(self.subsets),
            {arm.variant: fmean(own[arm.variant].mean for own in scores) for arm in self.arms},
            comparison_caveats(self.runs),
            left_out(self.arms.values(), self.subsets),
        )


def effects_of(all_series: Sequence[Series]) -> tuple[ModelEffects, ...]:
    models = (_model_effects(series, k) for series in all_series for k in by_preference(series.ks))
    return tuple(model for model in models if model.effects)


def shared_effects(
    members: Sequence[Series], k: int
) -> dict[str, tuple[VariantWeights, Contrast | None]]:
    """Defines the effects that several series might have, each in the same way for all of them."""
    contrasts = {**CONTRASTS, **dict(pair for s in members for pair in _against_baselines(s))}
    shares = [variant for variant in PERCENT_CORRECT if all(s.at(k, [variant]) for s in members)]
    slope = {SENSITIVITY: (weights, None)} if (weights := slope_weights(shares, k)) else {}
    return {**{name: (found.weights, found) for name, found in contrasts.items()}, **slope}


def paired_across(
    members: Iterable[Series],
    k: int,
    weights: VariantWeights,
    suffices: Callable[[tuple[Series, ...]], bool],
) -> dict[Series, Paired]:
    """Pairs the variants of a weighted sum in several series, all on the same subsets.

    It keeps the series that have the best common data. It is empty if no such choice suffices.
    """
    variants = [variant for variant in weights if variant != CHANCE]
    arms = {series: series.at(k, variants) for series in members}
    available = {
        series: set.intersection(*map(set, own.values()))
        for series, own in arms.items()
        if len(own) == len(variants)
    }
    if (common := best_common_data(available, suffices)) is None:
        return {}
    return {series: Paired(arms[series], common.chosen) for series in common.members}


def _model_effects(series: Series, k: int) -> ModelEffects:
    effects = dict(_contrasts(series, k)) | dict(_sensitivity(series, k))
    seeds = max(len(run.record.icl_seeds) for run in series.runs)
    name, key, ratio = series.name, series.key, _gler(series, k)
    return ModelEffects(name, key.method, key.kind, key.metric, k, seeds, effects, ratio)


def _contrasts(series: Series, k: int) -> Iterator[tuple[str, MeasuredEffect]]:
    for name, contrast in {**CONTRASTS, **dict(_against_baselines(series))}.items():
        paired = _paired(series, k, [variant for variant in contrast.weights if variant != CHANCE])
        if paired and paired.has(contrast.weights):
            yield name, paired.measure(contrast)


def _against_baselines(series: Series) -> Iterator[tuple[str, Contrast]]:
    """Sets each variant that no other effect measures against its baseline."""
    measured = {*PERCENT_CORRECT, *(v for contrast in CONTRASTS.values() for v in contrast.weights)}
    for variant, row in sorted(series.rows.items()):
        if variant not in measured and row.baseline and row.baseline != variant:
            contrast = Contrast(label_of(variant, row), row.summary, variant, row.baseline)
            yield f"{variant}_vs_{row.baseline}", contrast


def _sensitivity(series: Series, k: int) -> Iterator[tuple[str, MeasuredEffect]]:
    common = best_common_data(series.at(k, PERCENT_CORRECT), lambda arms: len(arms) > 1)
    variants = [arm.variant for arm in common.members] if common else []
    if (weights := slope_weights(variants, k)) and (paired := _paired(series, k, variants)):
        yield SENSITIVITY, MeasuredEffect(paired.effect(weights), paired.basis())


def _gler(series: Series, k: int) -> Gler | None:
    if (paired := _paired(series, k, BASELINES)) is None:
        return None
    basis = paired.basis()
    no_demos, gold, random = (basis.scores[variant] for variant in BASELINES)
    labels, gain = (paired.effect(CONTRASTS[name].weights) for name in ("labels", "demonstrations"))
    return Gler(gler(gold, random, no_demos), labels.average, gain.average, basis)


def _paired(series: Series, k: int, variants: Sequence[str]) -> Paired | None:
    arms = series.at(k, variants)
    common = best_common_data(arms, lambda members: len(members) == len(variants))
    return Paired(arms, common.chosen) if common else None
