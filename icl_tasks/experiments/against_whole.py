"""Sets a model under interventions against the whole model, and each against its control."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from icl_tasks.analysis.caveats import Caveats, merged
from icl_tasks.analysis.contrasts import Contrast, Sweep
from icl_tasks.analysis.estimator import Estimate
from icl_tasks.analysis.intervals import Interval
from icl_tasks.analysis.series import Series, SeriesKey, preferred_ks
from icl_tasks.analysis.table import Runs
from icl_tasks.report import wording as words
from icl_tasks.report.document import Cell, Entry, Fold, Table, titled
from icl_tasks.report.figure import Figure, Line, Plot

WHOLE = "none"
"""Stands where an intervention's name would, for the model with none."""


class Row(NamedTuple):
    """A statistic under one intervention."""

    value: Interval
    by_dataset: Mapping[str, Interval]
    minus_whole: Interval | None
    minus_control: Interval | None
    marks: Caveats


class Changes(Sweep):
    """One statistic of the whole model and then under each intervention. A family subclasses it."""

    header: str
    """That of the interventions' names in a table."""

    def __init__(self, contrast: Contrast, members: Mapping[str, Series], k: int) -> None:
        super().__init__(contrast, members, k, needed=[members[WHOLE]])
        weights = contrast.weights
        complete = (name for name, s in members.items() if len(s.at(k, weights)) == len(weights))
        self.left_out += [self.spelled(name) for name in complete if name not in self.values]
        self.rows = {name: self._row(name) for name in self.values}

    def arguments(self, name: str) -> dict[str, Any]:
        """The model arguments that an intervention's name stands for."""
        raise NotImplementedError

    def control_of(self, name: str) -> str | None:
        raise NotImplementedError

    def plot(self, y_label: str) -> Plot:
        raise NotImplementedError

    def note(self) -> str:
        """What its table says besides the datasets."""
        return ""

    def spelled(self, name: str) -> str:
        return ",".join(f"{key}={value}" for key, value in self.arguments(name).items())

    def plot_of(self, x_label: str, y_label: str, lines: Sequence[Line], **more: Any) -> Plot:
        plot = Plot(self.title, x_label, y_label, lines, self.chance, **more)
        if self.contrast.sign:
            return replace(plot, y_label="Points", chance=None, zero_line=True)
        return plot

    def table(self) -> Table:
        rows = [
            [
                Cell(name, caveats=row.marks),
                words.score_cell(row.value, sign=self.contrast.sign),
                words.difference_cell(row.minus_whole),
                words.difference_cell(row.minus_control),
                words.verdict(row.minus_control, row.marks, "above control", "below control"),
            ]
            for name, row in self.rows.items()
        ]
        note = f"{words.coverage(self.datasets, self.left_out)} {self.note()}".rstrip()
        value = "Gap" if self.contrast.sign else "Score"
        headers = (self.header, value, "Minus whole model", "Minus control", "Reading")
        return Table(self.title, headers, rows, [note])

    def by_dataset(self) -> Iterator[Table]:
        """Gives a row to each dataset, in as many tables as a page's width needs."""
        for start in range(0, len(self.rows), words.MOST_COLUMNS):
            shown = list(self.rows)[start : start + words.MOST_COLUMNS]
            rows = [[Cell(d), *(self._cell(self.rows[n], d) for n in shown)] for d in self.datasets]
            title = f"{self.title}, by dataset" + ", continued" * bool(start)
            yield Table(title, ("Dataset", *shown), rows)

    def _row(self, name: str) -> Row:
        def minus(base: Estimate) -> Interval | None:
            return None if base is value else value.minus(base).interval

        value = self.values[name]
        marks = value.caveats_beside(self.values[WHOLE].runs)
        control = self.values.get(self.control_of(name) or name, value)
        if datasets := control.caveats.get("one_seed"):  # its one draw bars a verdict too
            marks = merged([marks, Caveats({"one_seed": datasets}, control.datasets)])
        differences = minus(self.values[WHOLE]), minus(control)
        return Row(value.interval, value.by_dataset, *differences, marks)

    def _cell(self, row: Row, dataset: str) -> Cell:
        return words.score_cell(row.by_dataset[dataset], row.marks.on(dataset), self.contrast.sign)


def beside_wholes(runs: Runs, arguments: Collection[str]) -> Iterator[tuple[Series, list[Series]]]:
    """Gives each series with those that differ from it only by having some of these arguments."""
    changed: dict[SeriesKey, list[Series]] = defaultdict(list)
    for series in runs.ranked:
        if series.settings.keys() & arguments:
            changed[series.key.without(arguments)].append(series)
    return ((whole, changed[whole.key]) for whole in runs.ranked if whole.key in changed)


def sweeps_by_k(
    kind: Callable[..., Changes], statistics: Mapping[str, Contrast], members: Mapping[str, Series]
) -> Iterator[tuple[int, dict[str, Changes]]]:
    """Estimates the statistics that have results, at each k of the whole model."""
    for k in preferred_ks(members[WHOLE]):
        sweeps = {key: kind(contrast, members, k) for key, contrast in statistics.items()}
        if kept := {key: sweep for key, sweep in sweeps.items() if sweep.rows}:
            yield k, kept


def entry_of(
    figure: Figure, whole: Series, k: int, what: str, sweeps: Mapping[str, Changes], **more: Any
) -> Entry:
    """Gives `figure` its plots, and adds the tables. `more` are further columns of every row."""
    about = whole.about(k) | more
    data, rows = dict(about), []
    for key, sweep in sweeps.items():
        listed = [sweep.arguments(name) | row._asdict() for name, row in sweep.rows.items()]
        data[key] = {"rows": listed, **sweep.basis()}
        of_key = about | {"statistic": key}
        rows += [of_key | sweep.arguments(name) | e.row() for name, e in sweep.values.items()]
    title = f"{whole.name}: {words.heading_at(whole.key, k, what)}"
    tables = [sweep.table() for sweep in sweeps.values()]
    parts, y_label = titled(title, *tables), words.axis_label(whole.key)
    if plots := [plot for sweep in sweeps.values() if (plot := sweep.plot(y_label)).lines]:
        note = words.caption(title, ((sweep.title, sweep) for sweep in sweeps.values()))
        parts.insert(0, replace(figure, plots=plots, note=note))
    if by_dataset := [t for s in sweeps.values() if len(s.datasets) > 1 for t in s.by_dataset()]:
        parts.append(Fold("The numbers", titled(title, *by_dataset)))
    return Entry(Fold(title, parts), data, rows, [Fold(title, [f"{title}.\n", *tables])])
