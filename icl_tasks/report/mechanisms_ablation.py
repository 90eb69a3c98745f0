"""Measures what ablating heads does to a model's score, and to the worth of its labels."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from icl_tasks.analysis.effects import CONTRASTS, VariantWeights
from icl_tasks.analysis.intervals import Interval, Metric
from icl_tasks.data.example import Kind
from icl_tasks.report.caveats import Caveats, comparison_caveats
from icl_tasks.report.common_data import by_preference, dataset_sizes, left_out
from icl_tasks.report.experiments import chance_of
from icl_tasks.report.model_effects import Paired, paired_across
from icl_tasks.report.names import natural_key
from icl_tasks.report.series import Series, SeriesKey
from icl_tasks.results.ablate import HeadShare, parse_ablate
from icl_tasks.results.identity import OF_ABLATION

WHOLE = "none"
"""Stands where a value of `ablate` would, for the model with all its heads."""


@dataclass(frozen=True)
class Ablated:
    """A statistic of the model without some heads."""

    ablate: str
    value: Interval
    by_dataset: Mapping[str, Interval]
    minus_whole: Interval | None
    minus_control: Interval | None
    """For a share of induction heads whose control was run."""
    caveats: Caveats


@dataclass(frozen=True)
class Sweep:
    """One statistic of the whole model and then of each ablation, all on the same examples."""

    rows: tuple[Ablated, ...]
    datasets: Mapping[str, int]
    chance: float | None
    """That of the datasets, whatever the statistic."""
    left_out: tuple[str, ...]
    """Datasets that only some rows have, and ablations that lack those of the rows."""


@dataclass(frozen=True)
class AblationStudy:
    """One model's ablations, on one kind of dataset."""

    model: str
    method: str
    kind: Kind
    metric: Metric
    k: int
    ablation: str
    """What replaced a head's output: `zero` or `mean`."""
    score: Sweep
    """The score with gold labels."""
    labels: Sweep | None
    """The score with gold labels minus that with random ones."""


def ablation_studies(all_series: Sequence[Series]) -> Iterator[AblationStudy]:
    """Sets each ablated series against the one that differs from it in nothing else."""
    ablated: dict[tuple[SeriesKey, str], dict[str, Series]] = defaultdict(dict)
    for series in all_series:
        if ablate := (settings := dict(series.key.settings)).get("ablate"):
            ablated[series.key.without(OF_ABLATION), settings.get("ablation", "zero")][ablate] = (
                series
            )
    for whole in all_series:
        for ablation in ("zero", "mean"):
            found = ablated[(key := whole.key), ablation]
            members = {WHOLE: whole} | {own: found[own] for own in sorted(found, key=_order)}
            for k in by_preference(whole.ks) if found else ():
                if score := _sweep(members, k, {"gold_labels": 1}):
                    what = (whole.name, key.method, key.kind, key.metric, k, ablation)
                    yield AblationStudy(
                        *what, score, _sweep(members, k, CONTRASTS["labels"].weights)
                    )


def share_of(ablate: str) -> HeadShare | None:
    """Gives the share that a value of `ablate` stands for, unless it names its heads."""
    found = None if ablate == WHOLE else parse_ablate(ablate)
    return found if isinstance(found, HeadShare) else None


def _order(ablate: str) -> tuple[object, ...]:
    """Sorts the shares by size, each before its control, and then the named heads."""
    share = share_of(ablate)
    return (0, share.percent, share.kind == "control") if share else (1, natural_key(ablate))


def _sweep(members: Mapping[str, Series], k: int, weights: VariantWeights) -> Sweep | None:
    whole = members[WHOLE]
    found = paired_across(members.values(), k, weights, lambda own: whole in own and len(own) > 1)
    if not found:
        return None
    paired = {ablate: found[series] for ablate, series in members.items() if series in found}
    complete = [a for a, series in members.items() if len(series.at(k, weights)) == len(weights)]
    subsets = found[whole].subsets
    kept = [of for own in paired.values() for of in own.arms.values()]
    return Sweep(
        tuple(_row(ablate, paired, weights) for ablate in paired),
        dataset_sizes(subsets),
        chance_of([of[subset] for of in kept for subset in subsets]),
        (*left_out(kept, subsets), *(f"ablate={own}" for own in complete if own not in paired)),
    )


def _row(ablate: str, paired: Mapping[str, Paired], weights: VariantWeights) -> Ablated:
    own, share = paired[ablate], share_of(ablate)

    def minus(other: str) -> Interval | None:
        if other == ablate or other not in paired:
            return None
        return own.minus(paired[other], weights).average

    found, control = own.effect(weights), str(share._replace(kind="control")) if share else ablate
    caveats = comparison_caveats(own.runs, paired[WHOLE].runs)
    return Ablated(ablate, found.average, found.by_dataset, minus(WHOLE), minus(control), caveats)
