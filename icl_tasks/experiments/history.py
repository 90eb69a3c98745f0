"""Follows each score and effect over a run's checkpoints, or over the releases of a name."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime
from typing import Any

from icl_tasks.analysis.estimator import COLUMNS, Estimate, Weights, estimates
from icl_tasks.analysis.labels import short_labels, with_condition
from icl_tasks.analysis.lineages import Lineage
from icl_tasks.analysis.series import ABOUT, Series, preferred_ks
from icl_tasks.analysis.table import Runs
from icl_tasks.experiments.contrasts import BASELINES, Contrast, contrasts_of
from icl_tasks.report import wording as words
from icl_tasks.report.document import Cell, Fold, Section, Table, first_opened, section
from icl_tasks.report.figure import Figure, Line, Look, Plot, Point, looks_of

_AXES = {"step": "Training step", "date": "Date"}


class Trend:
    """One score or effect, in the models of a lineage that have it on the same examples."""

    def __init__(
        self, title: str, members: Sequence[Series], k: int, statistic: Contrast | Weights
    ) -> None:
        self.title, self.contrast = title, statistic if isinstance(statistic, Contrast) else None
        weights = statistic.weights if isinstance(statistic, Contrast) else statistic
        self.stages: dict[str, Estimate] = {
            series.key.model: stage for series, stage in estimates(members, k, weights).items()
        }
        self.left_out = sorted({name for stage in self.stages.values() for name in stage.left_out})
        self.left_out += [s.key.model for s in members if s.key.model not in self.stages]
        last = next(reversed(self.stages.values()), None)
        self.datasets, self.chance = (last.datasets, last.chance) if last else ({}, None)

    def as_json(self, lineage: Lineage) -> dict[str, Any]:
        stages = [
            {"model": model, "at": lineage.places[model], "value": e.interval, "marks": e.caveats}
            for model, e in self.stages.items()
        ]
        basis = {"datasets": self.datasets, "left_out": self.left_out, "chance": self.chance}
        return {"stages": stages, **basis, "contrast": self.contrast and self.contrast.as_json()}


@section("history", history=("history", *ABOUT, "step", "date", "statistic", *COLUMNS))
def history(runs: Runs) -> Section:
    data, frame, folds, counts = [], [], [], Counter[str]()
    for lineage, members, k in _histories(runs):
        labels = {v: row.label or v for series in members for v, row in series.variants.items()}
        scores = {v: t for v in labels if (t := Trend(labels[v], members, k, {v: 1})).stages}
        if not scores:
            continue
        contrasts = contrasts_of(members, k).items()
        effects = {name: t for name, c in contrasts if (t := Trend(c.title, members, k, c)).stages}
        name, about = with_condition(lineage.name, members[0].condition), members[0].about(k)
        name = short_labels([name])[name]
        data.append(
            {key: about[key] for key in about if key != "model"}
            | {"name": name, "axis": lineage.axis, "labels": labels}
            | {"scores": {key: trend.as_json(lineage) for key, trend in scores.items()}}
            | {"effects": {key: trend.as_json(lineage) for key, trend in effects.items()}}
        )
        for statistic, trend in (*scores.items(), *effects.items()):
            for model, stage in trend.stages.items():
                place = {"history": name, "model": model, lineage.axis: lineage.places[model]}
                frame.append(about | place | {"statistic": statistic} | stage.row())
        scores = {v: scores[v] for v in dict.fromkeys((*BASELINES, *scores)) if v in scores}
        title, axis = f"{name}: {words.heading_at(members[0].key, k)}", lineage.axis
        counts[axis] += 1
        notes = words.coverage_notes((t.title, t) for t in (*scores.values(), *effects.values()))
        figure = Figure(
            f"{axis}_{counts[axis]}",
            f"Scores and effects by {_AXES[axis].lower()}",
            [*_plots(lineage, words.AXIS_LABELS[members[0].key.metric], scores, effects)],
            " ".join((f"{title}.", *notes)),
            columns=2 if axis == "date" else None,
        )
        tables = [
            *_tables("Scores", title, lineage, scores),
            *_tables("Effects", title, lineage, effects),
        ]
        folds.append(Fold(title, [figure, Fold("The numbers", tables)]))
    lead = (
        "Scores and effects of a run's checkpoints by training step, and of the releases of one "
        "name by the date of their first result. All points of a line are on the same examples."
    )
    results = {"history": data}, {"history": frame}
    return Section("history", "History", lead, first_opened(folds), (), *results)


def _histories(runs: Runs) -> Iterator[tuple[Lineage, list[Series], int]]:
    """Gives the series of a lineage that share their condition and method, at each k."""
    for lineage in runs.lineages:
        alike = defaultdict(list)
        for series in runs.ranked:
            if series.key.model in lineage.places:
                alike[*series.key[:2], series.key.settings, series.condition].append(series)
        for members in alike.values():
            members.sort(key=lambda series: lineage.places[series.key.model])
            for k in preferred_ks(*members):
                yield lineage, [series for series in members if k in series.ks], k


def _plots(
    lineage: Lineage, measure: str, scores: Mapping[str, Trend], effects: Mapping[str, Trend]
) -> Iterator[Plot]:
    """Draws checkpoints at their steps, and releases side by side under their names and dates."""
    places = lineage.places
    xs = {model: at if isinstance(at, int) else x for x, (model, at) in enumerate(places.items())}
    dates = {model.rpartition("@")[2]: _when(at) for model, at in places.items()}
    names = [tag + f"\n{day}" * (not tag.startswith(day)) for tag, day in dates.items()]

    def plot(title: str, y_label: str, trends: Mapping[Look, Trend], is_effect: bool) -> Plot:
        lines = [
            Line(look, [Point(xs[model], e.interval, e.caveats) for model, e in t.stages.items()])
            for look, t in trends.items()
        ]
        chance, *others = {None if is_effect else trend.chance for trend in trends.values()}
        x_label, labels = ("Release", names) if lineage.axis == "date" else (_AXES["step"], [])
        chance = None if others else chance
        return Plot(title, x_label, y_label, lines, chance, zero_line=is_effect, categories=labels)

    if looks := looks_of({v: scores[v].title for v in BASELINES if v in scores}):
        yield plot("Scores", measure, {look: scores[v] for v, look in looks.items()}, False)
    for trend in (scores[variant] for variant in scores if variant not in looks):
        yield plot(f"Score: {trend.title}", measure, {Look(): trend}, False)
    for trend in effects.values():
        yield plot(f"Effect: {trend.title}", "Points", {Look(): trend}, True)


def _tables(
    what: str, title: str, lineage: Lineage, trends: Mapping[str, Trend]
) -> Iterator[Table]:
    """Gives a row to each model, and as many tables as keep the columns few enough for a page."""
    for start in range(0, len(trends), words.MOST_COLUMNS):
        shown = [*itertools.islice(trends.values(), start, start + words.MOST_COLUMNS)]
        rows = [
            [Cell(model), words.number(_when(at)), *(_cell(trend, model) for trend in shown)]
            for model, at in lineage.places.items()
            if any(model in trend.stages for trend in shown)
        ]
        notes = [" ".join((f"{title}.", *words.coverage_notes((t.title, t) for t in shown)))]
        headers = ("Model", _AXES[lineage.axis], *(trend.title for trend in shown))
        yield Table(what + ", continued" * bool(start), headers, rows, notes)


def _cell(trend: Trend, model: str) -> Cell:
    if (stage := trend.stages.get(model)) is None:
        return words.number("")
    return words.score_cell(stage.interval, stage.caveats, "+" * bool(trend.contrast))


def _when(at: int | datetime) -> str:
    return f"{at:%Y-%m-%d}" if isinstance(at, datetime) else f"{at:,}"
