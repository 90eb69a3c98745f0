"""Lays out the histories: a figure and tables for each, against the training step or the date."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import datetime

from icl_tasks.report.document import (
    Cell,
    Fold,
    Part,
    Picture,
    ReportTable,
    Row,
    Section,
    difference_cell,
    first_opened,
    number,
    score_cell,
)
from icl_tasks.report.effect_tables import coverage_notes, wording
from icl_tasks.report.experiments import BASELINES
from icl_tasks.report.history import History, Trend
from icl_tasks.report.legend import Look, looks_of
from icl_tasks.report.lines import Line, LineFigure, Plot, Point
from icl_tasks.report.measures import axis_label, heading

_AXES = {"step": "Training step", "date": "Date"}
_SPARE = Look(colour="#332288")
_MOST_COLUMNS = 6


def history_figures(histories: Sequence[History]) -> dict[str, LineFigure]:
    return {name: _figure(history) for name, history in _named(histories).items()}


def history_section(histories: Sequence[History]) -> Section:
    folds = []
    for name, history in _named(histories).items():
        picture = Picture(name, f"Scores and effects by {_AXES[history.axis].lower()}")
        shown: list[Part] = [picture, Fold("The numbers", _tables(history))]
        folds.append(Fold(_title(history), shown))
    lead = (
        "Scores and effects of a run's checkpoints by training step, and of the releases of one "
        "name by the date of their first result. All points of a line are on the same examples."
    )
    return Section("history", "History", lead, first_opened(folds))


def _named(histories: Sequence[History]) -> dict[str, History]:
    """Names the figures' files: `step_1`, `step_2`, ..., `date_1`, ..."""
    counts = {axis: itertools.count(1) for axis in _AXES}
    return {f"{history.axis}_{next(counts[history.axis])}": history for history in histories}


def _title(history: History) -> str:
    return f"{history.name}: {heading(history, history.method, f'k = {history.k}')}"


def _figure(history: History) -> LineFigure:
    scores, measure = history.scores, axis_label(history.metric)
    baselines = {v: history.labels[v] for v in BASELINES if v in scores}
    lines = [_line(look, scores[variant]) for variant, look in looks_of(baselines).items()]
    chances = {scores[variant].chance for variant in baselines}
    chance = chances.pop() if len(chances) == 1 else None
    plots = [Plot("Scores", measure, lines, chance)] if lines else []
    plots += [
        Plot(f"Score: {history.labels[variant]}", measure, [_line(_SPARE, trend)], trend.chance)
        for variant, trend in scores.items()
        if variant not in baselines
    ]
    plots += [
        Plot(f"Effect: {title}", "Points", [_line(_SPARE, trend)], of_differences=True)
        for title, trend in _effects(history)
    ]
    notes = coverage_notes([*_scores(history), *_effects(history)])
    return LineFigure(_AXES[history.axis], plots, " ".join((f"{_title(history)}.", *notes)))


def _line(look: Look, trend: Trend) -> Line:
    return Line(look, [Point(stage.at, stage.value, stage.caveats) for stage in trend.stages])


def _scores(history: History) -> list[tuple[str, Trend]]:
    order = dict.fromkeys((*BASELINES, *history.scores))
    return [(history.labels[v], history.scores[v]) for v in order if v in history.scores]


def _effects(history: History) -> list[tuple[str, Trend]]:
    return [(wording(trend.contrast).title, trend) for trend in history.effects.values()]


def _tables(history: History) -> list[ReportTable]:
    """Gives a row to each model, and as many tables as keep the columns few enough for a page."""
    tables = []
    for what, trends, cell in (
        ("Scores", _scores(history), score_cell),
        ("Effects", _effects(history), difference_cell),
    ):
        for start in range(0, len(trends), _MOST_COLUMNS):
            titles, shown = zip(*(titled := trends[start : start + _MOST_COLUMNS]), strict=True)
            columns = [
                {s.model: replace(cell(s.value), caveats=s.caveats) for s in trend.stages}
                for trend in shown
            ]
            places = sorted({(stage.at, stage.model) for trend in shown for stage in trend.stages})
            rows = [_row(model, at, columns) for at, model in places]
            notes = [" ".join((f"{_title(history)}.", *coverage_notes(titled)))]
            headers = ("Model", _AXES[history.axis], *titles)
            tables.append(ReportTable(what + ", continued" * bool(start), headers, rows, notes))
    return tables


def _row(model: str, at: int | datetime, columns: Sequence[Mapping[str, Cell]]) -> Row:
    place = number(f"{at:%Y-%m-%d}" if isinstance(at, datetime) else f"{at:,}")
    return Row((Cell(model), place, *(column.get(model, number("")) for column in columns)))
