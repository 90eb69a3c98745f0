"""Follows each score and effect over a run's checkpoints, or over the releases of a name."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime
from typing import Any

from icl_tasks.analysis.contrasts import BASELINES, Contrast, Sweep, contrasts_of
from icl_tasks.analysis.estimator import COLUMNS
from icl_tasks.analysis.labels import short_labels, with_condition
from icl_tasks.analysis.lineages import Lineage
from icl_tasks.analysis.runs import outgrown
from icl_tasks.analysis.series import ABOUT, Series, preferred_ks
from icl_tasks.analysis.table import Runs
from icl_tasks.report import wording as words
from icl_tasks.report.document import Cell, Entry, Fold, Section, Table, section
from icl_tasks.report.figure import Figure, Line, Look, Plot, Point, looks_of

_AXES = {"step": "Training step", "date": "Date"}


class History:
    """The scores and effects at one k of a lineage's series that share condition and method."""

    def __init__(self, lineage: Lineage, members: Sequence[Series], k: int) -> None:
        self.lineage, self.members, self.k = lineage, members, k
        self.labels = {name: label for series in members for name, label in series.labels.items()}
        variants = (name for name in (*BASELINES, *self.labels) if name in self.labels)
        self.scores = self._sweeps({v: Contrast(self.labels[v], first=v) for v in variants})
        self.effects = self._sweeps(contrasts_of(members, k))

    def entry(self, figure_name: str) -> Entry:
        (lineage_name, axis, places), first = self.lineage, self.members[0]
        name = with_condition(lineage_name, first.condition)
        name, about = short_labels([name])[name], first.about(self.k, without=["model"])
        data = about | {"name": name, "axis": axis, "labels": self.labels}
        data["scores"] = {key: self._as_json(sweep) for key, sweep in self.scores.items()}
        data["effects"] = {key: self._as_json(sweep) for key, sweep in self.effects.items()}
        sweeps = [*self.scores.items(), *self.effects.items()]
        rows = [
            about | {"history": name, "model": m, axis: places[m], "statistic": key} | value.row()
            for key, sweep in sweeps
            for m, value in sweep.values.items()
        ]
        title = f"{name}: {words.heading_at(first.key, self.k)}"
        note = words.caption(title, ((sweep.title, sweep) for _, sweep in sweeps))
        description = f"Scores and effects by {_AXES[axis].lower()}"
        columns = 2 if axis == "date" else None
        figure = Figure(figure_name, description, [*self._plots()], note, columns)
        tables = [*self._tables("Scores", title, [*self.scores.values()])]
        tables += self._tables("Effects", title, [*self.effects.values()])
        return Entry(Fold(title, [figure, Fold("The numbers", tables)]), data, rows)

    def _sweeps(self, contrasts: Mapping[str, Contrast]) -> dict[str, Sweep]:
        members = {series.key.model: series for series in self.members}
        sweeps = {name: Sweep(contrast, members, self.k) for name, contrast in contrasts.items()}
        for sweep in sweeps.values():
            sweep.left_out += [model for model in members if model not in sweep.values]
        return {name: sweep for name, sweep in sweeps.items() if sweep.values}

    def _as_json(self, sweep: Sweep) -> dict[str, Any]:
        stages = [
            {"model": m, "at": self.lineage.places[m], "value": e.interval, "marks": e.caveats}
            for m, e in sweep.values.items()
        ]
        return {"stages": stages, **sweep.basis(), "contrast": sweep.contrast.as_json()}

    def _plots(self) -> Iterator[Plot]:
        if looks := looks_of({v: self.labels[v] for v in BASELINES if v in self.scores}):
            yield self._plot("Scores", {look: self.scores[v] for v, look in looks.items()})
        for sweep in (sweep for variant, sweep in self.scores.items() if variant not in looks):
            yield self._plot(f"Score: {sweep.title}", {Look(): sweep})
        for sweep in self.effects.values():
            yield self._plot(f"Effect: {sweep.title}", {Look(): sweep})

    def _plot(self, title: str, sweeps: Mapping[Look, Sweep]) -> Plot:
        """Draws checkpoints at their steps, and releases side by side under names and dates."""
        places, x_label, names = self.lineage.places, _AXES["step"], []
        xs = {m: at if isinstance(at, int) else x for x, (m, at) in enumerate(places.items())}
        if self.lineage.axis == "date":
            x_label, names = "Release", [_release(model, at) for model, at in places.items()]
        lines = [
            Line(look, [Point(xs[m], e.interval, e.caveats) for m, e in sweep.values.items()])
            for look, sweep in sweeps.items()
        ]
        if any(sweep.contrast.sign for sweep in sweeps.values()):
            return Plot(title, x_label, "Points", lines, zero_line=True, categories=names)
        chance, *others = {sweep.chance for sweep in sweeps.values()}
        y_label = words.axis_label(self.members[0].key)
        return Plot(title, x_label, y_label, lines, None if others else chance, categories=names)

    def _tables(self, what: str, title: str, sweeps: Sequence[Sweep]) -> Iterator[Table]:
        """Gives a row to each model, in as many tables as a page's width needs."""
        for start in range(0, len(sweeps), words.MOST_COLUMNS):
            shown = sweeps[start : start + words.MOST_COLUMNS]
            rows = [
                [Cell(model), words.number(_when(at)), *(_cell(sweep, model) for sweep in shown)]
                for model, at in self.lineage.places.items()
                if any(model in sweep.values for sweep in shown)
            ]
            note = words.caption(title, ((sweep.title, sweep) for sweep in shown))
            headers = ("Model", _AXES[self.lineage.axis], *(sweep.title for sweep in shown))
            yield Table(what + ", continued" * bool(start), headers, rows, [note])


@section("history", history=("history", *ABOUT, "step", "date", "statistic", *COLUMNS))
def history(runs: Runs) -> Section:
    entries, counts = [], Counter[str]()
    for shown in (each for each in _histories(runs) if each.scores):
        counts[axis := shown.lineage.axis] += 1
        entries.append(shown.entry(f"{axis}_{counts[axis]}"))
    lead = (
        "Scores and effects of a run's checkpoints by training step, and of the releases of one "
        "name by the date of their first result. All points of a line are on the same examples."
    )
    return Section.of("history", "History", lead, entries)


def _histories(runs: Runs) -> Iterator[History]:
    for lineage in runs.lineages:
        alike = defaultdict(list)
        for series in runs.ranked:
            if series.key.model in lineage.places:
                alike[series.key.measure, series.key.settings, series.condition].append(series)
        for members in alike.values():
            if outgrown(run for series in members for run in series.runs):
                continue
            members.sort(key=lambda series: lineage.places[series.key.model])
            for k in preferred_ks(*members):
                yield History(lineage, [series for series in members if k in series.ks], k)


def _cell(sweep: Sweep, model: str) -> Cell:
    if (value := sweep.values.get(model)) is None:
        return words.number("")
    return words.score_cell(value.interval, value.caveats, sweep.contrast.sign)


def _release(model: str, at: int | datetime) -> str:
    tag, day = model.rpartition("@")[2], _when(at)
    return tag if tag.startswith(day) else f"{tag}\n{day}"


def _when(at: int | datetime) -> str:
    return f"{at:%Y-%m-%d}" if isinstance(at, datetime) else f"{at:,}"
