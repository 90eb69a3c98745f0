"""Min et al.'s experiments, and the bars that the results at hand give for each."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean

from icl_tasks.analysis.effects import PERCENT_CORRECT, average
from icl_tasks.analysis.intervals import Interval
from icl_tasks.report.entries import METRIC, Entry, Kind, Sample
from icl_tasks.report.marks import Marks, gathered
from icl_tasks.report.overlap import (
    best_overlap,
    by_preference,
    left_out,
    partition,
)
from icl_tasks.report.series import NO_DEMOS, Arm, Series

BASELINES = (NO_DEMOS, "gold_labels", "random_labels")
OVER_K = "k"


@dataclass(frozen=True)
class Experiment:
    title: str
    question: str
    variants: tuple[str, ...]
    """In the order of the bars."""
    needs: tuple[str, ...]
    """It is drawn where any of these is present."""


def _ablation(title: str, question: str, *variants: str) -> Experiment:
    return Experiment(title, question, BASELINES + variants, variants)


EXPERIMENTS: Mapping[str, Experiment] = {
    "main": Experiment(
        "Gold and random labels", "Do the labels have to be right?", BASELINES, BASELINES
    ),
    "correct_share": Experiment(
        "Share of correct labels",
        "Does the score fall as more labels are wrong?",
        (NO_DEMOS, *PERCENT_CORRECT),
        tuple(PERCENT_CORRECT)[1:],
    ),
    OVER_K: Experiment(
        "Number of demonstrations",
        "Do more demonstrations help, and do labels then matter more?",
        BASELINES,
        BASELINES[1:],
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
    "format": Experiment(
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
    marks: Marks


@dataclass(frozen=True)
class Cluster:
    """The bars of one series."""

    model: str
    method: str
    bars: tuple[Bar, ...]
    marks: Marks
    left_out: tuple[Arm, ...]
    """What it has, but at another k or not on all of the panel's datasets."""

    @property
    def shared_marks(self) -> Marks:
        """Those that all its bars have."""
        marks = self.marks.items()
        return {key: on for key, on in marks if all(key in bar.marks for bar in self.bars)}

    def own_marks(self, bar: Bar) -> Marks:
        return {key: on for key, on in bar.marks.items() if key not in self.shared_marks}


@dataclass(frozen=True)
class Panel:
    """Bars that all average over the same examples of the same datasets."""

    kind: Kind
    k: int | None
    """None where the bars differ in k."""
    datasets: Mapping[str, int]
    """With the number of examples of each."""
    chance: float | None
    clusters: tuple[Cluster, ...]
    left_out: tuple[str, ...]


def panels_of(name: str, all_series: Sequence[Series]) -> tuple[Panel, ...]:
    """A series that shares few datasets with the others gets a panel of its own."""
    return tuple(
        panel
        for kind in METRIC
        for panel in _panels(name, [series for series in all_series if series.key.kind == kind])
    )


def chance_of(entries: Sequence[Entry]) -> float | None:
    """Averaged over datasets, as the scores are."""
    known = {entry.sample.dataset: entry.chance for entry in entries if entry.chance is not None}
    everywhere = known.keys() == {entry.sample.dataset for entry in entries}
    return fmean(known.values()) if everywhere else None


def _panels(name: str, of_kind: Sequence[Series]) -> Iterator[Panel]:
    experiment = EXPERIMENTS[name]
    ks = [None] if name == OVER_K else by_preference(k for s in of_kind for k in s.ks)
    groups = {k: {s: _drawable(experiment, s, k) for s in of_kind} for k in ks}
    for k, overlap in partition(groups):
        yield _panel(experiment, k, overlap.members, overlap.chosen)


def _drawable(experiment: Experiment, series: Series, k: int | None) -> frozenset[Sample]:
    """The samples that the series would use if it were drawn alone."""

    def suffices(arms: tuple[Arm, ...]) -> bool:
        ks = {arm.k for arm in arms if arm.variant in experiment.needs}
        return len(ks) >= (2 if k is None else 1)

    overlap = best_overlap(_arms(experiment, series, k), suffices)
    return overlap.samples if overlap and k in (None, *series.ks) else frozenset()


def _arms(
    experiment: Experiment, series: Series, k: int | None
) -> dict[Arm, Mapping[Sample, Entry]]:
    ks = series.ks if k is None else [k]
    return {arm: of for k in ks for arm, of in series.at(k, experiment.variants).items()}


def _panel(
    experiment: Experiment,
    k: int | None,
    members: Sequence[Series],
    samples: Sequence[Sample],
) -> Panel:
    arms = [arm for series in members for arm in _arms(experiment, series, k).values()]
    entries = [arm[sample] for arm in arms for sample in samples if sample in arm]
    return Panel(
        entries[0].kind,
        k,
        {sample.dataset: sample.examples for sample in samples},
        chance_of(entries),
        tuple(_cluster(experiment, series, k, samples) for series in members),
        left_out(arms, samples),
    )


def _cluster(
    experiment: Experiment, series: Series, k: int | None, samples: Sequence[Sample]
) -> Cluster:
    arms = _arms(experiment, series, k)
    drawn = {arm: [of[s] for s in samples] for arm, of in arms.items() if of.keys() >= {*samples}}
    bars = (
        Bar(*arm, average([entry.score for entry in entries]), gathered(entries))
        for arm, entries in drawn.items()
    )
    others = (
        arm
        for arm in _arms(experiment, series, None)
        if arm not in drawn and (arm in arms or arm.variant in experiment.needs)
    )
    marks = gathered(entry for entries in drawn.values() for entry in entries)
    return Cluster(series.name, series.key.method, tuple(bars), marks, tuple(others))
