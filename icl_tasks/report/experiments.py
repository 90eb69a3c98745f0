"""Lists the report's figures, and works out the bars that the results at hand give for each."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean

from icl_tasks.analysis.effects import PERCENT_CORRECT
from icl_tasks.analysis.intervals import Interval, Metric
from icl_tasks.data.example import Kind
from icl_tasks.protocol.variants import Variant
from icl_tasks.report.caveats import Caveats, gather_caveats
from icl_tasks.report.common_data import (
    best_common_data,
    by_preference,
    dataset_sizes,
    left_out,
    partition,
)
from icl_tasks.report.document import coverage
from icl_tasks.report.legend import Look, label_of, looks_of
from icl_tasks.report.measures import KINDS
from icl_tasks.report.runs import Run, Subset
from icl_tasks.report.series import Arm, Series
from icl_tasks.results.redaction import digest

BASELINES = ("no_demos", "gold_labels", "random_labels")

_NAMED_DATASETS = 6


@dataclass(frozen=True)
class FigureSpec:
    """The variants that one figure sets side by side, and the question that it answers."""

    title: str
    question: str
    variants: tuple[str, ...]
    """The bars, in order."""
    needs: tuple[str, ...]
    """The variants of which one must have results for the figure to be drawn."""
    over_k: bool = False
    effects: tuple[str, ...] = ()
    """The effects that a table under a figure over k gives at each k."""


def _ablation(title: str, question: str, *variants: str) -> FigureSpec:
    return FigureSpec(title, question, BASELINES + variants, variants)


EXPERIMENTS: Mapping[str, FigureSpec] = {
    "main": FigureSpec(
        "Gold and random labels", "Do the labels have to be right?", BASELINES, BASELINES
    ),
    "correct_share": FigureSpec(
        "Share of correct labels",
        "Does the score fall as more labels are wrong?",
        ("no_demos", *PERCENT_CORRECT),
        tuple(PERCENT_CORRECT)[1:],
    ),
    "k": FigureSpec(
        "Number of demonstrations",
        "Do more demonstrations help, and do labels then matter more?",
        BASELINES,
        BASELINES[1:],
        over_k=True,
        effects=("labels",),
    ),
    "recognition_learning": FigureSpec(
        "Task recognition and task learning",
        "Does the model recognise a task that it knows, which random labels allow, or learn it "
        "from the demonstrations, which abstract labels demand?",
        (*BASELINES, "abstract_labels"),
        ("abstract_labels",),
        over_k=True,
        effects=("task_recognition", "task_learning", "recognition_over_learning"),
    ),
    "templates": _ablation(
        "Manual templates",
        "Does a natural wording change what labels are worth?",
        *("manual_gold_labels", "manual_random_labels"),
    ),
    "inputs": _ablation(
        "Input distribution", "Do the inputs have to come from the task?", "ood_inputs"
    ),
    "label_space": _ablation(
        "Label space", "Do the labels have to be the task's own words?", "random_words"
    ),
    "format": FigureSpec(
        "Format",
        "Does the model need pairs of input and label, even meaningless ones?",
        (*BASELINES, "ood_inputs", "no_inputs", "random_words", "no_labels"),
        ("no_inputs", "no_labels"),
    ),
    "label_mappings": _ablation(
        "Other label mappings",
        "Can the model learn a mapping that it does not know? These variants are from later work.",
        *("prior_labels", "permuted_labels", "abstract_labels"),
    ),
}


@dataclass(frozen=True)
class Bar:
    variant: str
    k: int
    score: Interval
    caveats: Caveats

    @property
    def arm(self) -> Arm:
        return Arm(self.variant, self.k)


@dataclass(frozen=True)
class Cluster:
    """The bars of one series."""

    model: str
    method: str
    bars: tuple[Bar, ...]
    caveats: Caveats
    left_out: tuple[Arm, ...]
    """What the series has, but at another k or not on all of the panel's datasets."""

    @property
    def shared_caveats(self) -> Caveats:
        """The caveats that all its bars have."""
        caveats = self.caveats.items()
        return {key: on for key, on in caveats if all(key in bar.caveats for bar in self.bars)}

    def own_caveats(self, bar: Bar) -> Caveats:
        return {key: on for key, on in bar.caveats.items() if key not in self.shared_caveats}


@dataclass(frozen=True)
class Panel:
    """Bars that all average over the same examples of the same datasets."""

    kind: Kind
    metric: Metric
    k: int | None
    """The k of all bars, or None in the figure over k."""
    datasets: Mapping[str, int]
    """The number of examples of each dataset."""
    chance: float | None
    clusters: tuple[Cluster, ...]
    left_out: tuple[str, ...]
    labels: Mapping[str, str]
    """What each variant is called."""

    def arm_name(self, arm: Arm) -> str:
        return self.labels[arm.variant] + f", k = {arm.k}" * (self.k is None and arm.k > 0)


def figure_specs(all_series: Sequence[Series]) -> dict[str, FigureSpec]:
    """Gives `EXPERIMENTS`, and a figure of its own to each variant that none of them draws."""
    rows = {variant: row for series in all_series for variant, row in series.rows.items()}
    others = sorted(set(rows).difference(*(spec.variants for spec in EXPERIMENTS.values())))
    return {**EXPERIMENTS, **{_figure_name(v): _beside_baseline(v, rows[v]) for v in others}}


def panels_of(spec: FigureSpec, all_series: Sequence[Series]) -> tuple[Panel, ...]:
    """Lays a figure out. A series that shares few datasets with the others gets its own panel."""
    return tuple(
        panel
        for kind in KINDS
        for panel in _panels(spec, [series for series in all_series if series.key.kind == kind])
    )


def chance_of(runs: Sequence[Run]) -> float | None:
    """Averages the score of uniform guessing over datasets, if all of them state it."""
    known = {run.subset.dataset: run.chance for run in runs if run.chance is not None}
    everywhere = known.keys() == {run.subset.dataset for run in runs}
    return fmean(known.values()) if everywhere else None


def ceiling(panels: Sequence[Panel]) -> float:
    """Gives the top of the axis: a multiple of ten points that clears every interval and chance."""
    scores = [bar.score for panel in panels for cluster in panel.clusters for bar in cluster.bars]
    tops = [score.high or score.mean for score in scores] + [p.chance or 0 for p in panels]
    return min(max(math.ceil(10 * max(tops) + 0.1), 1), 10) / 10


def legend_of(spec: FigureSpec, panels: Sequence[Panel]) -> dict[str, Look]:
    """Gives the label and colour of each variant that is drawn, in the order of the bars."""
    drawn = {bar.variant for panel in panels for cluster in panel.clusters for bar in cluster.bars}
    labels = {variant: label for panel in panels for variant, label in panel.labels.items()}
    return looks_of({v: labels[v] for v in spec.variants if v in drawn})


def averaged_over(panels: Sequence[Panel]) -> str:
    """Names the datasets of each panel that has few, since a figure is read without its report."""
    few = (panel for panel in panels if len(panel.datasets) <= _NAMED_DATASETS)
    said = dict.fromkeys((KINDS[panel.kind], coverage(panel.datasets, ())) for panel in few)
    return " ".join(f"{kind}: {text[0].lower()}{text[1:]}" for kind, text in said)


def _figure_name(variant: str) -> str:
    """Names a file safely. A hash keeps apart the names that lose characters, or their case."""
    safe = re.sub("[^a-z0-9_-]", "", variant.lower())[:40]
    return f"variant_{safe}" + f"-{digest(variant)[:8]}" * (safe != variant)


def _beside_baseline(variant: str, row: Variant) -> FigureSpec:
    bars = dict.fromkeys((*BASELINES, row.baseline or variant, variant))
    return FigureSpec(label_of(variant, row), f"{row.summary}.", tuple(bars), (variant,))


def _panels(spec: FigureSpec, of_kind: Sequence[Series]) -> Iterator[Panel]:
    ks = [None] if spec.over_k else by_preference(k for s in of_kind for k in s.ks)
    groups = {k: {s: _drawable(spec, s, k) for s in of_kind} for k in ks}
    for k, common in partition(groups):
        yield _panel(spec, k, common.members, common.chosen)


def _drawable(spec: FigureSpec, series: Series, k: int | None) -> frozenset[Subset]:
    """Finds the subsets that the series would use if it were drawn alone."""

    def suffices(arms: tuple[Arm, ...]) -> bool:
        ks = {arm.k for arm in arms if arm.variant in spec.needs}
        return len(ks) >= (2 if k is None else 1)

    common = best_common_data(_arms(spec, series, k), suffices)
    return common.subsets if common and k in (None, *series.ks) else frozenset()


def _arms(spec: FigureSpec, series: Series, k: int | None) -> dict[Arm, Mapping[Subset, Run]]:
    ks = series.ks if k is None else [k]
    return {arm: of for k in ks for arm, of in series.at(k, spec.variants).items()}


def _panel(
    spec: FigureSpec, k: int | None, members: Sequence[Series], subsets: Sequence[Subset]
) -> Panel:
    arms = [arm for series in members for arm in _arms(spec, series, k).values()]
    runs = [arm[subset] for arm in arms for subset in subsets if subset in arm]
    return Panel(
        runs[0].kind,
        runs[0].metric,
        k,
        dataset_sizes(subsets),
        chance_of(runs),
        tuple(_cluster(spec, series, k, subsets) for series in members),
        left_out(arms, subsets),
        {v: label_of(v, row) for s in members for v, row in s.rows.items() if v in spec.variants},
    )


def _cluster(spec: FigureSpec, series: Series, k: int | None, subsets: Sequence[Subset]) -> Cluster:
    arms = _arms(spec, series, k)
    drawn = {arm: [of[s] for s in subsets] for arm, of in arms.items() if of.keys() >= {*subsets}}
    bars = (
        Bar(*arm, series.mean(tuple(runs)), gather_caveats(runs)) for arm, runs in drawn.items()
    )
    others = (
        arm
        for arm in _arms(spec, series, None)
        if arm not in drawn and (arm in arms or arm.variant in spec.needs)
    )
    caveats = gather_caveats(run for runs in drawn.values() for run in runs)
    return Cluster(series.name, series.key.method, tuple(bars), caveats, tuple(others))
