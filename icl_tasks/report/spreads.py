"""Measures how far a score moves with the choice of demonstrations, their order and format."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from icl_tasks.analysis.effects import CONTRASTS
from icl_tasks.analysis.intervals import Interval, Metric
from icl_tasks.data.example import Kind
from icl_tasks.protocol.metrics import row_means, without_missing
from icl_tasks.protocol.selectors import SELECTORS
from icl_tasks.report.caveats import Caveats, comparison_caveats
from icl_tasks.report.common_data import by_preference
from icl_tasks.report.model_effects import Paired
from icl_tasks.report.runs import SEEDS, VARY, Run, Subset
from icl_tasks.report.series import Arm, Family, Series, families_of

SOURCES: Mapping[str, str] = {"demos": "Choice", "order": "Order", "format": "Format"}
"""What each value of `icl_vary` draws anew."""

LABELS = CONTRASTS["labels"]


@dataclass(frozen=True)
class Draws:
    """One variant's score under each seed."""

    mean: float
    sd: float | None
    by_seed: tuple[float, ...]
    """Empty for a run that kept no predictions."""


@dataclass(frozen=True)
class SourceSpread:
    """The scores on one dataset when the seeds draw one thing anew."""

    source: str
    draws: int
    distinct_formats: int | None
    scores: Mapping[str, Draws]
    """With gold labels, and with random labels if they were run."""
    label_effect: Interval | None
    caveats: Caveats


@dataclass(frozen=True)
class DatasetSpreads:
    dataset: str
    examples: int
    sources: tuple[SourceSpread, ...]


@dataclass(frozen=True)
class Spreads:
    """One model's spreads with one method, at one k."""

    model: str
    method: str
    kind: Kind
    metric: Metric
    k: int
    datasets: tuple[DatasetSpreads, ...]


def spreads_of(all_series: Sequence[Series], runs: Sequence[Run]) -> tuple[Spreads, ...]:
    """Gives the spreads on each dataset where the order or the format was varied."""
    if all(run.record.icl_vary == "demos" for run in runs):
        return ()
    return tuple(
        Spreads(family.name, family.key.method, family.key.kind, family.key.metric, k, datasets)
        for family in families_of(all_series, runs, {VARY, SEEDS})
        for k in by_preference(k for series in family.members for k in series.ks)
        if (datasets := tuple(_by_dataset(family, k)))
    )


def _by_dataset(family: Family, k: int) -> Iterator[DatasetSpreads]:
    found: dict[Subset, list[SourceSpread]] = defaultdict(list)
    for series in family.members:
        for subset, gold in series.arms.get(Arm(LABELS.first, k), {}).items():
            if _is_drawn(gold):
                found[subset].append(_spread(series, k, subset))
    for subset, sources in sorted(found.items()):
        if any(spread.source != "demos" for spread in sources):
            sources.sort(key=lambda spread: ([*SOURCES].index(spread.source), spread.draws))
            yield DatasetSpreads(subset.dataset, subset.examples, tuple(sources))


def _is_drawn(gold: Run) -> bool:
    """Says whether the seeds change its prompts. They have no say in what is retrieved."""
    selector = SELECTORS.get(gold.record.icl_select)
    is_retrieved = selector is not None and selector.per_query
    return gold.record.icl_vary != "demos" or not is_retrieved


def _spread(series: Series, k: int, subset: Subset) -> SourceSpread:
    arms = {arm: of for arm, of in series.at(k, LABELS.weights).items() if subset in of}
    runs = {arm.variant: of[subset] for arm, of in arms.items()}
    record, paired = runs[LABELS.first].record, Paired(arms, [subset])
    return SourceSpread(
        record.icl_vary,
        len(record.icl_seeds),
        len(set(record.formats)) if record.formats else None,
        {variant: _draws(run) for variant, run in runs.items()},
        paired.effect(LABELS.weights).average if paired.has(LABELS.weights) else None,
        comparison_caveats(runs.values()),
    )


def _draws(run: Run) -> Draws:
    if (table := run.score.table) is None:
        return Draws(run.score.mean, run.result.scores.get(f"{run.metric}_sd"), ())
    by_seed = without_missing(row_means(table))
    sd = float(by_seed.std(ddof=1)) if len(by_seed) > 1 else None
    return Draws(run.score.mean, sd, tuple(by_seed.tolist()))
