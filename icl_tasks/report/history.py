"""Follows each score and effect along a lineage, on examples that all of its models have."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime

from icl_tasks.analysis.effects import Contrast, VariantWeights
from icl_tasks.analysis.intervals import Interval, Metric
from icl_tasks.data.example import Kind
from icl_tasks.report.caveats import Caveats, comparison_caveats
from icl_tasks.report.common_data import by_preference, dataset_sizes, left_out
from icl_tasks.report.experiments import chance_of
from icl_tasks.report.legend import label_of
from icl_tasks.report.lineages import Axis, Lineage
from icl_tasks.report.model_effects import paired_across, shared_effects
from icl_tasks.report.series import Series, with_condition


@dataclass(frozen=True)
class Stage:
    """One model's value in a trend."""

    model: str
    at: int | datetime
    value: Interval
    caveats: Caveats


@dataclass(frozen=True)
class Trend:
    """One score or effect, in the models of a lineage that have it on the same examples."""

    stages: tuple[Stage, ...]
    datasets: Mapping[str, int]
    left_out: tuple[str, ...]
    chance: float | None
    contrast: Contrast | None


@dataclass(frozen=True)
class History:
    """The trends of a lineage under one condition, with one method, at one k."""

    name: str
    axis: Axis
    kind: Kind
    metric: Metric
    method: str
    k: int
    scores: Mapping[str, Trend]
    effects: Mapping[str, Trend]
    labels: Mapping[str, str]
    """What each variant is called."""


def histories_of(lineages: Sequence[Lineage], all_series: Sequence[Series]) -> tuple[History, ...]:
    found: list[History] = []
    for lineage in lineages:
        alike = defaultdict(list)
        for series in all_series:
            if series.key.model in lineage.places:
                alike[*series.key[:2], series.key.settings, series.condition].append(series)
        for members in alike.values():
            members.sort(key=lambda series: lineage.places[series.key.model])
            ks = by_preference(k for series in members for k in series.ks)
            found += (history for k in ks if (history := _history(lineage, members, k)))
    return tuple(found)


def _history(lineage: Lineage, members: Sequence[Series], k: int) -> History | None:
    members = [series for series in members if k in series.ks]
    if len(members) < 2:
        return None
    rows = {variant: row for series in members for variant, row in series.rows.items()}
    scores = {variant: _trend(lineage, members, k, {variant: 1}, None) for variant in rows}
    effects = {
        name: _trend(lineage, members, k, weights, contrast)
        for name, (weights, contrast) in shared_effects(members, k).items()
    }
    if not any(scores.values()):
        return None
    key, name = members[0].key, with_condition(lineage.name, members[0].condition)
    return History(
        *(name, lineage.axis, key.kind, key.metric, key.method, k),
        {variant: trend for variant, trend in scores.items() if trend},
        {effect: trend for effect, trend in effects.items() if trend},
        {variant: label_of(variant, row) for variant, row in rows.items()},
    )


def _trend(
    lineage: Lineage,
    members: Sequence[Series],
    k: int,
    weights: VariantWeights,
    contrast: Contrast | None,
) -> Trend | None:
    """Follows a weighted sum of scores. One variant alone is that variant's score."""
    found = paired_across(members, k, weights, lambda kept: len(kept) > 1)
    if not found or not all(paired.has(weights) for paired in found.values()):
        return None
    stages = []
    for series, paired in found.items():
        runs, subsets = paired.runs, paired.subsets
        value = series.mean(runs) if len(weights) == 1 else paired.effect(weights).average
        place = lineage.places[series.key.model]
        stages.append(Stage(series.key.model, place, value, comparison_caveats(runs)))
    omitted = left_out((of for paired in found.values() for of in paired.arms.values()), subsets)
    omitted += tuple(series.key.model for series in members if series not in found)
    return Trend(tuple(stages), dataset_sizes(subsets), omitted, chance_of(runs), contrast)
