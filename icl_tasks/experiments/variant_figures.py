"""Min et al.'s figures: the scores of some variants side by side, for each model."""

import itertools
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from icl_tasks.analysis.caveats import Caveats, merged
from icl_tasks.analysis.common_data import best_common_data, partition
from icl_tasks.analysis.contrasts import BASELINES, CONTRASTS, PERCENT_CORRECT, contrasts_of
from icl_tasks.analysis.estimator import COLUMNS, Estimate, chance_of, estimate, left_out
from icl_tasks.analysis.intervals import Interval
from icl_tasks.analysis.labels import natural_key
from icl_tasks.analysis.runs import BySubset, Subset, outgrown
from icl_tasks.analysis.series import ABOUT, Arm, Series, preferred_ks
from icl_tasks.analysis.table import Runs
from icl_tasks.experiments.effects import Effect, effects_table
from icl_tasks.report import wording as words
from icl_tasks.report.document import (
    Cell,
    Fold,
    Part,
    Section,
    Table,
    in_even_parts,
    section,
    titled,
)
from icl_tasks.report.figure import Figure, Line, Look, Plot, Point, looks_of
from icl_tasks.results.redaction import digest

_NAMED_DATASETS, _MOST_IN_A_ROW, _FEW = 6, 10, 4


@dataclass(frozen=True)
class FigureSpec:
    """The variants that one figure sets side by side, and the question that it answers."""

    title: str
    question: str
    needs: tuple[str, ...]
    """The variants of which one must have results for the figure to be drawn."""
    beside: tuple[str, ...] = BASELINES
    """The bars that come first."""
    effects_over_k: tuple[str, ...] = ()
    """With any, it has lines over k in place of bars, and a table of these effects."""

    @property
    def variants(self) -> list[str]:
        return list(dict.fromkeys(self.beside + self.needs))


FIGURES: Mapping[str, FigureSpec] = {
    "main": FigureSpec("Gold and random labels", "Do the labels have to be right?", BASELINES),
    "correct_share": FigureSpec(
        "Share of correct labels",
        "Does the score fall as more labels are wrong?",
        tuple(PERCENT_CORRECT)[1:],
        BASELINES[:2],
    ),
    "k": FigureSpec(
        "Number of demonstrations",
        "Do more demonstrations help, and do labels then matter more?",
        BASELINES[1:],
        effects_over_k=("labels",),
    ),
    "recognition_learning": FigureSpec(
        "Task recognition and task learning",
        "Does the model recognise a task that it knows, which random labels allow, or learn it "
        "from the demonstrations, which abstract labels demand?",
        ("abstract_labels",),
        effects_over_k=("task_recognition", "task_learning", "recognition_over_learning"),
    ),
    "templates": FigureSpec(
        "Manual templates",
        "Does a natural wording change what labels are worth?",
        ("manual_gold_labels", "manual_random_labels"),
    ),
    "inputs": FigureSpec(
        "Input distribution", "Do the inputs have to come from the task?", ("ood_inputs",)
    ),
    "label_space": FigureSpec(
        "Label space", "Do the labels have to be the task's own words?", ("random_words",)
    ),
    "format": FigureSpec(
        "Format",
        "Does the model need pairs of input and label, even meaningless ones?",
        ("no_inputs", "no_labels"),
        (*BASELINES, "ood_inputs", "no_inputs", "random_words"),
    ),
    "label_mappings": FigureSpec(
        "Other label mappings",
        "Can the model learn a mapping that it does not know? These variants are from later work.",
        ("prior_labels", "permuted_labels", "abstract_labels"),
    ),
}


class Bar(NamedTuple):
    variant: str
    k: int
    score: Interval
    marks: Caveats


class Panel:
    """Scores that all average over the same examples of the same datasets, at one k or at all."""

    def __init__(
        self, spec: FigureSpec, k: int | None, members: Sequence[Series], subsets: Sequence[Subset]
    ) -> None:
        self.spec, self.k, self.key = spec, k, members[0].key
        arms = {series: _arms(spec, series, k) for series in members}
        self.scores: dict[Series, dict[Arm, Estimate]] = {}
        self.lacking: dict[Series, list[Arm]] = {}  # at another k, or not on all of the datasets
        for series, at_k in arms.items():
            drawn = [arm for arm, runs in at_k.items() if runs.keys() >= {*subsets}]
            self.scores[series] = {arm: Estimate([(1, at_k[arm])], subsets) for arm in drawn}
            others = (arm for arm in _arms(spec, series, None) if arm not in drawn)
            self.lacking[series] = [a for a in others if a in at_k or a.variant in spec.needs]
        every = [runs for at_k in arms.values() for runs in at_k.values()]
        self.datasets = {subset.dataset: subset.examples for subset in subsets}
        self.chance = chance_of([of[subset] for of in every for subset in subsets if subset in of])
        self.left_out = left_out(every, subsets)
        self.labels = {v: s.labels[v] for s in members for v in spec.variants if v in s.labels}
        self.title = words.heading(self.key, f"k = {k}") if k else words.heading(self.key)

    def as_json(self) -> dict[str, Any]:
        clusters = [
            {
                "model": series.name,
                "method": series.key.method,
                "left_out": [[*arm] for arm in self.lacking[series]],
                "bars": [Bar(*arm, e.interval, e.caveats) for arm, e in bars.items()],
                "marks": merged(score.caveats for score in bars.values()),
            }
            for series, bars in self.scores.items()
        ]
        about = {"kind": self.key.kind, "metric": self.key.metric, "k": self.k}
        basis = {"datasets": self.datasets, "chance": self.chance, "left_out": self.left_out}
        return about | basis | {"clusters": clusters, "labels": self.labels}

    def note(self) -> str:
        ks = {arm.k for arms in self.lacking.values() for arm in arms if self.k is not None}
        other_ks, covered = sorted(ks - {self.k, 0}), words.coverage(self.datasets, self.left_out)
        note = f"{self.title}. {words.scope_note(covered, self.chance, other_ks)}"
        for series, arms in self.lacking.items():
            if names := "; ".join(self._name(arm) for arm in arms if arm.k not in other_ks):
                whose = f"{series.name} ({series.key.method})"
                note += f" Left out for {whose}, which ran them on other examples: {names}."
        return note

    def table(self) -> Table:
        arms, rows = dict.fromkeys(arm for scores in self.scores.values() for arm in scores), []
        for series, scores in self.scores.items():
            first, *others = (score.caveats for score in scores.values())
            shared = first.without([k for k in first if any(o.get(k) != first[k] for o in others)])
            cells = dict.fromkeys(arms, words.number(""))
            for arm, score in scores.items():
                cells[arm] = words.score_cell(score.interval, score.caveats.without(shared))
            rows.append([Cell(series.name, series.key.method, caveats=shared), *cells.values()])
        return Table(self.title, ("Model", *map(self._name, arms)), rows)

    def plots(self, looks: Mapping[str, Look]) -> Iterator[Plot]:
        """Gives a plot of lines to each series, or one of bars to each few that share a method."""
        members, most = list(self.scores), 1 if self.k is None else _MOST_IN_A_ROW
        for _, group in itertools.groupby(members, lambda s: len(members) > _FEW and s.key.method):
            yield from (self._plot(row, looks) for row in in_even_parts(list(group), most))

    def _plot(self, members: Sequence[Series], looks: Mapping[str, Look]) -> Plot:
        points: dict[str, list[Point]] = {variant: [] for variant in looks}
        for slot, series in enumerate(members):
            for arm, score in self.scores[series].items():
                x = arm.k if self.k is None else slot
                points[arm.variant].append(Point(x, score.interval, score.caveats))
        lines = [Line(looks[variant], line) for variant, line in points.items() if line]
        kind, y_label = words.KINDS[self.key.kind], words.axis_label(self.key)
        covered, methods = words.coverage(self.datasets), {s.key.method for s in members}
        is_named = len(self.datasets) <= _NAMED_DATASETS
        note = f"{kind}: {covered[0].lower()}{covered[1:]}" if is_named else ""
        if self.k is None:
            title, x_label = f"{members[0].name}\n{kind}, {methods.pop()}", "Demonstrations (k)"
            return Plot(title, x_label, y_label, lines, self.chance, doubling=True, note=note)
        title = f"{kind}: {words.scope(self.datasets)}" + f", k = {self.k}" * bool(self.k)
        names = [s.name + f"\n{s.key.method}" * (len(methods) > 1) for s in members]
        title += f", {methods.pop()}" if len(methods) == 1 else ""
        return Plot(title, "", y_label, lines, self.chance, "bars", categories=names, note=note)

    def _name(self, arm: Arm) -> str:
        return self.labels[arm.variant] + f", k = {arm.k}" * (self.k is None and arm.k > 0)


@section("figures", means=("figure", *ABOUT, "variant", *COLUMNS))
def variant_figures(runs: Runs) -> Iterator[Section]:
    yield Section("figures", data={"experiments": {}})
    for name, spec in _specs(runs.shown).items():
        if not (panels := [*_panels(spec, runs.shown)]):
            continue
        parts: list[Part] = [_figure(name, spec, panels), *(panel.note() for panel in panels)]
        parts += _effects_over_k(spec, panels, runs) if name in FIGURES else _effects(spec, panels)
        if len(runs.shown) < len(runs.ranked):
            parts.append("Of a long history, only the first model and the last are shown here.")
        parts.append(Fold("The numbers", [panel.table() for panel in panels]))
        frame = [
            series.about(arm.k) | {"figure": name, "variant": arm.variant} | score.row()
            for panel in panels
            for series, scores in panel.scores.items()
            for arm, score in scores.items()
        ]
        data = {"experiments": {name: [panel.as_json() for panel in panels]}}
        yield Section(name, spec.title, spec.question, parts, data=data, frames={"means": frame})


def _specs(all_series: Sequence[Series]) -> dict[str, FigureSpec]:
    """Gives `FIGURES`, and a figure of its own to each variant that none of them draws."""
    specs = dict(FIGURES)
    variants = {name: row for series in all_series for name, row in series.variants.items()}
    for name in sorted(set(variants).difference(*(spec.variants for spec in FIGURES.values()))):
        # A hash keeps apart the files of names that lose characters, or their case.
        safe, row = re.sub("[^a-z0-9_-]", "", name.lower())[:40], variants[name]
        beside = (*BASELINES, row.baseline or name)
        spec = FigureSpec(row.label or name, f"{row.summary}.", (name,), beside)
        specs[f"variant_{safe}" + f"-{digest(name)[:8]}" * (safe != name)] = spec
    return specs


def _arms(spec: FigureSpec, series: Series, k: int | None) -> dict[Arm, BySubset]:
    ks = series.ks if k is None else [k]
    return {arm: runs for k in ks for arm, runs in series.at(k, spec.variants).items()}


def _panels(spec: FigureSpec, all_series: Sequence[Series]) -> Iterator[Panel]:
    """Lays a figure out. A series that shares few datasets with the others gets its own panel."""

    def suffices(arms: tuple[Arm, ...]) -> bool:
        return len({arm.k for arm in arms if arm.variant in spec.needs}) > bool(spec.effects_over_k)

    def drawable(series: Series, k: int | None) -> frozenset[Subset]:
        arms = _arms(spec, series, k) if k in (None, *series.ks) else {}
        runs = (run for by_subset in arms.values() for run in by_subset.values())
        common = None if outgrown(runs) else best_common_data(arms, suffices)
        return common.subsets if common else frozenset()

    for of_kind in words.by_heading(all_series):
        ks: Sequence[int | None] = [None] if spec.effects_over_k else preferred_ks(*of_kind)
        for k, common in partition({k: {s: drawable(s, k) for s in of_kind} for k in ks}):
            yield Panel(spec, k, common.members, common.chosen)


def _figure(name: str, spec: FigureSpec, panels: Sequence[Panel]) -> Figure:
    labels = {v: p.labels[v] for p in panels for bars in p.scores.values() for v, _ in bars}
    looks = looks_of({variant: labels[variant] for variant in spec.variants if variant in labels})
    plots = [plot for panel in panels for plot in panel.plots(looks)]
    if spec.effects_over_k:
        return Figure(name, "Scores against the number of demonstrations", plots)
    columns = 2 if max(len(plot.categories) for plot in plots) <= _FEW else 1
    return Figure(name, "Scores by model and method", plots, columns=columns)


def _effects(spec: FigureSpec, panels: Sequence[Panel]) -> Iterator[Part]:
    """Tabulates the effect of a figure's own variant against its baseline, in each series."""
    for panel in panels:
        if effects := [
            Effect(f"{series.name}, {series.key.method}", contrast, effect)
            for series in panel.scores
            for contrast in contrasts_of([series], panel.k or 0).values()
            if contrast.first in spec.needs
            and (effect := estimate(series, panel.k or 0, contrast.weights))
        ]:
            yield effects_table(f"Effect: {panel.title}", "Model", effects)


def _effects_over_k(spec: FigureSpec, panels: Sequence[Panel], runs: Runs) -> Iterator[Part]:
    """Tabulates some effects at each k, for the drawn series that have all of them at several."""
    drawn, tables = {series.name for panel in panels for series in panel.scores}, {}
    contrasts = [CONTRASTS[name] for name in spec.effects_over_k]
    for series in (series for series in runs.ranked if contrasts and series.name in drawn):
        by_k = {k: [estimate(series, k, c.weights) for c in contrasts] for k in series.ks}
        effects = [
            Effect(f"{contrast.title}, k = {k}", contrast, effect)
            for place, contrast in enumerate(contrasts)
            for k, at_k in by_k.items()
            if all(at_k) and (effect := at_k[place])
        ]
        if len(effects) > len(contrasts):
            title = f"{series.name}: {words.heading(series.key, series.key.method)}"
            tables[title] = titled(title, effects_table("Effects by k", "Effect", effects))
    for title in sorted(tables, key=natural_key):
        yield Fold(title, tables[title], opened=len(tables) == 1)
