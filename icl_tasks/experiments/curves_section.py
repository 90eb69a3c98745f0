"""Learning curves in the report: each measure after each number of demonstrations.

The points are fixed, and only the repeats vary.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy.special import entr, log_softmax

from icl_tasks.analysis.caveats import Caveats, caveats_of
from icl_tasks.analysis.intervals import DIFFERENCE, SCORE, Interval, Scale, interval, score_table
from icl_tasks.analysis.labels import printable
from icl_tasks.analysis.runs import Run, Subset
from icl_tasks.analysis.series import grouped, series_of
from icl_tasks.analysis.table import Runs
from icl_tasks.experiments.contrasts import BASELINES, GOLD
from icl_tasks.experiments.curves import shown_points
from icl_tasks.protocol.metrics import Values
from icl_tasks.report import wording as words
from icl_tasks.report.document import Cell, Fold, Section, Table, first_opened, if_few, section
from icl_tasks.report.figure import Figure, Line, Plot, Point, looks_of

_GAP, _NATS, _MOST_ROWS = "gold_minus", Scale("measurement", 0, math.inf), 33


class _Measure(NamedTuple):
    title: str
    y_label: str
    scale: Scale
    cell: Callable[[Interval | None], Cell]


_MEASURES = {
    "acc": _Measure("Accuracy", words.AXIS_LABELS["acc"], SCORE, words.score_cell),
    _GAP: _Measure(
        "Accuracy with gold labels minus each", "Points", DIFFERENCE, words.difference_cell
    ),
    "log_loss": _Measure("Log-loss", "Log-loss (nats)", _NATS, words.decimal_cell),
    "entropy": _Measure("Entropy", "Entropy (nats)", _NATS, words.decimal_cell),
}
_ENDS = {"": "mean", "_low": "low", "_high": "high"}
_COLUMNS = (
    *("model", "task", "k", "dataset", "variant", "flip_at", "repeats", "demonstrations"),
    *(measure + end for measure in _MEASURES for end in _ENDS),
    "marks",
)


class _Points(NamedTuple):
    """One curve, as `report.json` has it."""

    task: str
    variant: str
    flip_at: int | None
    label: str
    measures: Mapping[str, Mapping[int, Interval]]
    marks: Caveats

    def at(self, measure: str, point: int) -> Interval | None:
        return self.measures.get(measure, {}).get(point)


@section("curves", as_csv=True, curves=_COLUMNS)
def curves_section(runs: Runs) -> Section:
    data, frame, folds, tables = [], [], [], []
    for number, (model, subset, k, alike) in enumerate(_curve_sets(runs), start=1):
        gold = next((run for run in alike if (run.variant, _flip(run)) == (GOLD, None)), None)
        curves, chance = [_points(run, gold) for run in alike], alike[0].chance
        about: dict[str, Any] = {
            "model": model,
            "dataset": subset.dataset,
            "k": k,
            "repeats": subset.examples,
        }
        data.append(
            about
            | {"kind": alike[0].kind, "chance": chance, "curves": [c._asdict() for c in curves]}
        )
        for curve in curves:
            for point in curve.measures.get("acc", ()):
                row = (
                    about
                    | curve._asdict()
                    | {"demonstrations": point, "marks": " ".join(curve.marks)}
                )
                row |= {
                    m + end: getattr(curve.at(m, point), f, None)
                    for m in _MEASURES
                    for end, f in _ENDS.items()
                }
                frame.append({column: row[column] for column in _COLUMNS})
        title = f"{model}: {subset.dataset}, k = {k}"
        note = f"{title}, {words.counted(subset.examples, 'repeat')}."
        if any(curve.flip_at is not None for curve in curves):
            note += (
                " Flipped at c, the first c demonstrations keep their class, and later ones show "
                "the next. A model that follows them loses accuracy."
            )
        tables.append(_ends_table(curves, k - 1, note))
        numbers = Fold("The numbers", [*_point_tables(curves, k, note)])
        folds.append(
            Fold(title, [_figure(f"curve_{number}", curves, chance, note), tables[-1], numbers])
        )
    lead = (
        "Point i is the prediction for a row of the pool after i others. It is judged by the "
        "row's true label, unless the variant replaces that in the answers too. Each 95% interval "
        "is over repeats, and holds for its own point, with no correction for the number of points."
    )
    shown, results = (first_opened(folds), if_few(tables)), ({"curves": data}, {"curves": frame})
    return Section("curves", "Learning curves", lead, *shown, *results)


def _flip(run: Run) -> int | None:
    return getattr(run.record, "icl_flip_at", None)


def _curve_sets(runs: Runs) -> Iterator[tuple[str, Subset, int, list[Run]]]:
    """Gives one model's curves on the same repeats of one dataset."""
    all_series = series_of([run for run in runs.current if run.record.method == "curve"])
    for model, members in grouped(all_series, runs.current, {"icl_flip_at"}).items():
        alike = defaultdict(list)
        for series in members:
            for arm, by_subset in series.arms.items():
                for subset, run in by_subset.items():
                    alike[subset, arm.k].append(run)
        for (subset, k), curves in sorted(alike.items()):
            curves.sort(
                key=lambda r: (
                    _flip(r) is not None,
                    r.variant not in BASELINES,
                    r.variant,
                    _flip(r),
                )
            )
            yield model.name, subset, k, curves


def _tables(run: Run) -> dict[str, Values]:
    """Gives a table of points by repeats for each measure that the stored predictions allow."""
    if (predictions := run.result.predictions) is None:
        return {}
    tables = {"acc": score_table(predictions, "acc")}
    if predictions.option_scores is None:
        return tables
    scores = np.nan_to_num(predictions.option_scores.astype(np.float64), nan=-np.inf)
    if run.record.free_answers:  # its one score is the answer's log-probability
        return tables | {"log_loss": -scores[..., 0]}
    logs = log_softmax(scores, axis=2)
    tables["entropy"] = entr(np.exp(logs)).sum(axis=2)
    loss = -np.take_along_axis(logs, predictions.answers[..., None], axis=2)[..., 0]
    # An option that repeats the answer's text adds to its probability, and results keep no texts.
    stated = run.result.scores.get("log_loss", math.nan)
    is_exact = run.record.classes or math.isclose(loss.mean(), stated, abs_tol=1e-5)
    return tables | ({"log_loss": loss} if is_exact else {})


def _stated(run: Run, measure: str) -> dict[int, float]:
    """Gives the few points that the harness's table has."""
    means = {i: run.result.scores.get(f"{measure}_at_{i}") for i in range(run.result.k)}
    return {point: mean for point, mean in means.items() if mean is not None}


def _points(run: Run, gold: Run | None) -> _Points:
    tables, means = _tables(run), {name: _stated(run, name) for name in _MEASURES}
    if gold and gold is not run:  # a repeat has the same rows in both
        means[_GAP] = {
            i: mean - means["acc"][i]
            for i, mean in _stated(gold, "acc").items()
            if i in means["acc"]
        }
        if tables and gold.result.predictions:
            tables[_GAP] = score_table(gold.result.predictions, "acc") - tables["acc"]
    measures = {
        name: {i: Interval(mean) for i, mean in of.items()} for name, of in means.items() if of
    }
    for name, table in tables.items():
        measures[name] = {
            i: interval(row[None], scale=_MEASURES[name].scale) for i, row in enumerate(table)
        }
    label = run.label + f", flipped at {_flip(run)}" * (_flip(run) is not None)
    return _Points(
        printable(run.result.task), run.variant, _flip(run), label, measures, caveats_of([run])
    )


def _figure(name: str, curves: Sequence[_Points], chance: float | None, note: str) -> Figure:
    """Gives a flipped curve a spare colour, and writes a curve's caveats above its last point."""
    by_key = looks_of({c.variant if c.flip_at is None else c.label: c.label for c in curves})
    looks, plots = {look.name: look for look in by_key.values()}, []
    flips = [(curve.flip_at, looks[curve.label]) for curve in curves if curve.flip_at is not None]
    for key, (title, y_label, scale, _) in _MEASURES.items():
        lines = []
        for curve in (curve for curve in curves if key in curve.measures):
            *points, last = (Point(*pair) for pair in curve.measures[key].items())
            lines.append(Line(looks[curve.label], [*points, last._replace(caveats=curve.marks)]))
        shown = title, "Demonstrations seen", y_label, lines, chance if key == "acc" else None
        unit = 1 if scale is _NATS else 100
        plots += [Plot(*shown, zero_line=key == _GAP, unit=unit, vertical_lines=flips)] * bool(
            lines
        )
    about = "Learning curves against the number of demonstrations"
    return Figure(name, about, plots, note + " A dotted line marks c." * bool(flips))


def _ends_table(curves: Sequence[_Points], last: int, note: str) -> Table:
    """Tabulates where each curve starts and ends, and how far it ends below the gold curve."""
    rows = [
        [
            Cell(curve.label, caveats=curve.marks),
            *(words.score_cell(curve.at("acc", point)) for point in (0, last)),
            words.difference_cell(curve.at(_GAP, last)),
            words.verdict(curve.at(_GAP, last), curve.marks, "gold is higher", "gold is lower"),
        ]
        for curve in curves
    ]
    headers = ("Curve", "At 0", f"At {last}", f"Gold minus this, at {last}", "Reading")
    return Table("First and last accuracy", headers, rows, [note], drawn=3)


def _point_tables(curves: Sequence[_Points], k: int, note: str) -> Iterator[Table]:
    kept, notes = {*range(k)}, [note]
    if k > _MOST_ROWS:
        kept = {*shown_points(k), *(curve.flip_at or 0 for curve in curves)}
        notes.append("curves.csv has every point.")
    for name, measure in _MEASURES.items():
        shown = [curve for curve in curves if name in curve.measures]
        points = sorted(kept & {point for curve in shown for point in curve.measures[name]})
        if rows := [[Cell(str(i)), *(measure.cell(c.at(name, i)) for c in shown)] for i in points]:
            yield Table(measure.title, ("Demonstrations", *(c.label for c in shown)), rows, notes)
