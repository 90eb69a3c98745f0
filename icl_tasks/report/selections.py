"""Pairs a way to select or order demonstrations with the same model's results without it."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean

from icl_tasks.analysis.effects import CONTRASTS, VariantWeights
from icl_tasks.analysis.intervals import Metric
from icl_tasks.data.example import Kind
from icl_tasks.report.common_data import by_preference
from icl_tasks.report.comparisons import EffectGap, gap_between, paired_sides
from icl_tasks.report.conditions import ConditionLabels
from icl_tasks.report.model_effects import Paired
from icl_tasks.report.runs import Run, SettingPairs
from icl_tasks.report.series import OF_CHOICE, Family, Series, families_of

COMPARED: Mapping[str, VariantWeights] = {
    "gold_labels": {"gold_labels": 1},
    "random_labels": {"random_labels": 1},
    "labels": CONTRASTS["labels"].weights,
}
"""The two scores, and the label effect."""


@dataclass(frozen=True)
class Selection:
    """One model's scores under a choice of demonstrations, against those under another."""

    model: str
    choice: str
    reference: str
    kind: Kind
    metric: Metric
    method: str
    k: int
    gaps: Mapping[str, EffectGap]
    """Those of `COMPARED` that both have."""
    copy_rates: Mapping[str, tuple[float, float]]
    """For each variant that has one, under the choice and under its reference."""


def selections_of(all_series: Sequence[Series], runs: Sequence[Run]) -> tuple[Selection, ...]:
    if not any(_choice(series) for series in all_series):
        return ()
    labels = ConditionLabels(runs)
    return tuple(
        found
        for family in families_of(all_series, runs, OF_CHOICE)
        for pair in _pairs(family.members)
        for k in by_preference({*pair[0].ks} & {*pair[1].ks})
        if (found := _selection(family, pair, k, labels)).gaps
    )


def _choice(series: Series) -> SettingPairs:
    return tuple(pair for pair in series.key.settings if pair[0] in OF_CHOICE)


def _pairs(members: Sequence[Series]) -> Iterator[tuple[Series, Series]]:
    """Sets each against the nearest ones that leave some of its settings out, or else the first."""
    choices = {series: {*_choice(series)} for series in members}
    first, *others = sorted(members, key=lambda series: len(choices[series]))
    for ours in others:
        plainer = [series for series in members if choices[series] < choices[ours]]
        nearest = [s for s in plainer if not any(choices[s] < choices[p] for p in plainer)]
        yield from ((ours, theirs) for theirs in nearest or [first])


def _selection(
    family: Family, pair: tuple[Series, Series], k: int, labels: ConditionLabels
) -> Selection:
    gaps, rates = {}, {}
    for name, weights in COMPARED.items():
        if sides := paired_sides(*pair, k, weights):
            gaps[name] = gap_between(*sides, weights, CONTRASTS.get(name))
            ours, theirs = map(_copy_rate, sides)
            if name not in CONTRASTS and ours is not None and theirs is not None:
                rates[name] = ours, theirs
    choice, reference = (labels.text(_choice(series)) or "the plain draw" for series in pair)
    key = family.key
    return Selection(
        family.name, choice, reference, key.kind, key.metric, key.method, k, gaps, rates
    )


def _copy_rate(side: Paired) -> float | None:
    scores = [run.result.scores for run in side.runs]
    known = all("copy_rate" in own for own in scores)
    return fmean(own["copy_rate"] for own in scores) if known else None
