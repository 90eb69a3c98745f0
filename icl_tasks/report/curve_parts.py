"""Lays out the learning curves: a figure and tables for each set, and `curves.csv` for all."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from icl_tasks.analysis.intervals import Interval
from icl_tasks.protocol.curve import shown_points
from icl_tasks.report.curves import GAP, CurveSet, LearningCurve
from icl_tasks.report.document import (
    Cell,
    Fold,
    Part,
    Picture,
    ReportTable,
    Row,
    Section,
    counted,
    difference_cell,
    figure_names,
    first_opened,
    number,
    reading_cell,
    score_cell,
)
from icl_tasks.report.legend import Look, looks_of
from icl_tasks.report.lines import Line, LineFigure, Plot, Point
from icl_tasks.report.measures import axis_label

_STEM = "curve"
_MOST_ROWS = 33


class _Shown(NamedTuple):
    title: str
    y_label: str
    cell: Callable[[Interval], Cell]
    unit: float = 100


def _nats_cell(found: Interval) -> Cell:
    ends = "" if found.low is None else f"{found.low:z.3f} to {found.high:z.3f}"
    return Cell(f"{found.mean:z.3f}", ends, "number")


_MEASURES = {
    "acc": _Shown("Accuracy", axis_label("acc"), score_cell),
    GAP: _Shown("Accuracy with gold labels minus each", "Points", difference_cell),
    "log_loss": _Shown("Log-loss", "Log-loss (nats)", _nats_cell, unit=1),
    "entropy": _Shown("Entropy", "Entropy (nats)", _nats_cell, unit=1),
}


def curve_figures(sets: Sequence[CurveSet]) -> dict[str, LineFigure]:
    return {name: _figure(found) for name, found in figure_names(_STEM, sets).items()}


def curves_section(sets: Sequence[CurveSet]) -> Section:
    folds = []
    for name, found in figure_names(_STEM, sets).items():
        picture = Picture(name, "Learning curves against the number of demonstrations")
        numbers = Fold("The numbers", [*_point_tables(found)])
        shown: list[Part] = [picture, ends_table(found), numbers]
        folds.append(Fold(_title(found), shown))
    lead = (
        "Point i is the prediction for a row of the pool after i others. It is judged by the "
        "row's true label, unless the variant replaces that in the answers too. Each 95% interval "
        "is over repeats, and holds for its own point, with no correction for the number of points."
    )
    return Section("curves", "Learning curves", lead, first_opened(folds))


def ends_table(found: CurveSet) -> ReportTable:
    """Tabulates where each curve starts and ends, and how far it ends below the gold curve."""
    last, rows = found.k - 1, []
    for curve in found.curves:
        ends = (_cell(curve, "acc", point) for point in (0, last))
        gap = curve.measures.get(GAP, {}).get(last)
        words = "gold is higher", "gold is lower"
        reading = reading_cell(gap, curve.caveats, *words) if gap else Cell("")
        name = Cell(curve.label, caveats=curve.caveats)
        rows.append(Row((name, *ends, _cell(curve, GAP, last), reading), gap))
    headers = ("Curve", "At 0", f"At {last}", f"Gold minus this, at {last}", "Reading")
    return ReportTable("First and last accuracy", headers, rows, [_note(found)], reference=0)


def curve_rows(sets: Sequence[CurveSet]) -> list[dict[str, Any]]:
    """Gives the rows of `curves.csv`, one for each point. An undefined value is None."""
    return [
        {"model": found.model, "task": curve.task, "k": found.k, "dataset": found.dataset}
        | {"variant": curve.variant, "flip_at": curve.flip_at, "repeats": found.repeats}
        | {"demonstrations": point, **_values(curve, point), "marks": " ".join(curve.caveats)}
        for found in sets
        for curve in found.curves
        for point in curve.measures.get("acc", ())
    ]


def _values(curve: LearningCurve, point: int) -> dict[str, float | None]:
    return {
        measure + end: getattr(curve.measures.get(measure, {}).get(point), field, None)
        for measure in _MEASURES
        for end, field in (("", "mean"), ("_low", "low"), ("_high", "high"))
    }


def _title(found: CurveSet) -> str:
    return f"{found.model}: {found.dataset}, k = {found.k}"


def _note(found: CurveSet) -> str:
    flips = any(curve.flip_at is not None for curve in found.curves)
    flipped = " Flipped at c, the first c demonstrations keep their class, and later ones show"
    return (
        f"{_title(found)}, {counted(found.repeats, 'repeat')}."
        + f"{flipped} the next. A model that follows them loses accuracy." * flips
    )


def _figure(found: CurveSet) -> LineFigure:
    looks = _looks(found)
    marks = [(c.flip_at, looks[c.label]) for c in found.curves if c.flip_at is not None]
    plots = []
    for name, shown in _MEASURES.items():
        lines = [_line(c, name, looks[c.label]) for c in found.curves if name in c.measures]
        chance = found.chance if name == "acc" else None
        plots += [
            Plot(shown.title, shown.y_label, lines, chance, name == GAP, shown.unit, marks)
        ] * bool(lines)
    note = _note(found) + " A dotted line marks c." * bool(marks)
    return LineFigure("Demonstrations seen", plots, note)


def _looks(found: CurveSet) -> dict[str, Look]:
    """Gives a flipped curve a spare colour, and any other that of its variant."""
    labels = {c.variant if c.flip_at is None else c.label: c.label for c in found.curves}
    return {look.name: look for look in looks_of(labels).values()}


def _line(curve: LearningCurve, measure: str, look: Look) -> Line:
    """Draws a measure, with the curve's caveats above its last point."""
    points = curve.measures[measure]
    last = max(points)
    return Line(look, [Point(i, v, curve.caveats if i == last else {}) for i, v in points.items()])


def _point_tables(found: CurveSet) -> Iterator[ReportTable]:
    kept, notes = {*range(found.k)}, [_note(found)]
    if found.k > _MOST_ROWS:
        kept = {*shown_points(found.k), *(curve.flip_at or 0 for curve in found.curves)}
        notes.append("curves.csv has every point.")
    for name, shown in _MEASURES.items():
        curves = [curve for curve in found.curves if name in curve.measures]
        points = sorted(kept & {point for curve in curves for point in curve.measures[name]})
        rows = [Row((Cell(str(i)), *(_cell(curve, name, i) for curve in curves))) for i in points]
        if rows:
            headers = ("Demonstrations", *(curve.label for curve in curves))
            yield ReportTable(shown.title, headers, rows, notes)


def _cell(curve: LearningCurve, measure: str, point: int) -> Cell:
    found = curve.measures.get(measure, {}).get(point)
    return _MEASURES[measure].cell(found) if found else number("")
