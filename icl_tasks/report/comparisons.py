"""Tests whether an effect differs between two models or conditions, by seed and example."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from icl_tasks.analysis.effects import Contrast, Effect, VariantWeights
from icl_tasks.analysis.intervals import Metric
from icl_tasks.data.example import Kind
from icl_tasks.errors import IclError, did_you_mean
from icl_tasks.report.caveats import Caveats, comparison_caveats
from icl_tasks.report.common_data import by_preference, dataset_sizes, left_out
from icl_tasks.report.model_effects import Paired, paired_across, shared_effects
from icl_tasks.report.runs import SEEDS
from icl_tasks.report.series import Series


@dataclass(frozen=True)
class EffectGap:
    """One effect in a model and in its reference, on the datasets that both have."""

    model: float
    reference: float
    difference: Effect
    """The model's effect minus the reference's."""
    contrast: Contrast | None
    datasets: Mapping[str, int]
    caveats: Caveats
    left_out: tuple[str, ...]


@dataclass(frozen=True)
class Comparison:
    """The effects of one series against those of another, at one k."""

    model: str
    reference: str
    kind: Kind
    metric: Metric
    method: str
    k: int | None
    effects: Mapping[str, EffectGap]
    obstacle: str | None = None
    """Why there is no k and there are no effects."""


def find_reference(all_series: Sequence[Series], name: str | None) -> list[Series]:
    """Finds the series that `--reference` names, by their own name or else by their model's."""
    names = list(dict.fromkeys(series.name for series in all_series))
    found = [series for series in all_series if series.name == name]
    found = found or [series for series in all_series if series.key.model == name]
    if name is not None and not found:
        raise IclError(
            f"--reference names {name!r}, but no model is called that. "
            f"{did_you_mean(name, names)} The models are {names}."
        )
    return found


def comparisons_of(
    all_series: Sequence[Series], references: Sequence[Series] = ()
) -> tuple[Comparison, ...]:
    """Sets each series against one reference, and a condition against its own model without it."""
    found: list[Comparison] = []
    for _, group in itertools.groupby(all_series, lambda series: series.key[:2]):
        rivals = sorted(
            group, key=lambda series: (series not in references, bool(series.condition))
        )
        for series in rivals[1:]:
            plain = (s for s in rivals if not s.condition and s.identity == series.identity)
            own = next(plain, rivals[0]) if series.condition else rivals[0]
            for reference in dict.fromkeys((rivals[0], own)):
                found += _compared(series, reference)
    return tuple(found)


def pair_series(ours: Series, theirs: Series, k: int) -> dict[str, EffectGap]:
    """Measures how each effect at k differs between two series that have the same seeds."""
    return {
        name: gap_between(*sides, weights, contrast)
        for name, (weights, contrast) in shared_effects((ours, theirs), k).items()
        if (sides := paired_sides(ours, theirs, k, weights))
    }


def paired_sides(
    ours: Series, theirs: Series, k: int, weights: VariantWeights
) -> tuple[Paired, Paired] | None:
    """Finds the subsets on which both series have every term of a weighted sum."""
    found = paired_across((ours, theirs), k, weights, lambda kept: len(kept) == 2)
    if not found or not all(paired.has(weights) for paired in found.values()):
        return None
    return found[ours], found[theirs]


def gap_between(
    first: Paired, second: Paired, weights: VariantWeights, contrast: Contrast | None
) -> EffectGap:
    subsets, arms = first.subsets, [*first.arms.values(), *second.arms.values()]
    return EffectGap(
        first.mean(weights, second),
        second.mean(weights, first),
        first.minus(second, weights),
        contrast,
        dataset_sizes(subsets),
        comparison_caveats(first.runs + second.runs),
        left_out(arms, subsets),
    )


def _compared(ours: Series, theirs: Series) -> list[Comparison]:
    key = ours.key
    what = (ours.name, theirs.name, key.kind, key.metric, key.method)
    if dict(key.settings).get(SEEDS) != dict(theirs.key.settings).get(SEEDS):
        return [Comparison(*what, None, {}, "their seeds differ")]
    ks = by_preference({*ours.ks} & {*theirs.ks})
    found = [Comparison(*what, k, gaps) for k in ks if (gaps := pair_series(ours, theirs, k))]
    obstacle = "they have no effect on the same examples" if ks else "their k differs"
    return found or [Comparison(*what, None, {}, obstacle)]
