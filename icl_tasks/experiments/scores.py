"""Lists every result: `scores.csv`, the tables of scores and of replies, and how to read them."""

import itertools
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from icl_tasks.analysis.caveats import caveats_of, meanings
from icl_tasks.analysis.estimator import Estimate
from icl_tasks.analysis.intervals import Interval, ends
from icl_tasks.analysis.labels import SettingPairs, printable, with_condition
from icl_tasks.analysis.runs import SEEDS, VARY, Run
from icl_tasks.analysis.series import condition_labels, usual_settings
from icl_tasks.analysis.table import Runs
from icl_tasks.report import wording as words
from icl_tasks.report.document import Cell, Definitions, Fold, Section, Table, first_opened, section
from icl_tasks.results.redaction import digest

VERSION = 1

_OTHER_SCORES = (
    *("log_loss", "calibration_error", "entropy", "k_used", "inputs_cut", "ties", "copy_rate"),
    *("unanswered", "off_label", "empty"),
)
_UNUSABLE = {"unanswered": "Unanswered", "off_label": "Off-label"}
_SHARES = _UNUSABLE | {"empty": "Empty", "copy_rate": "Copy rate"}
_MOST_REPLIES, _LONGEST_REPLY, _LONGEST_VALUE, _MOST_PRINTED = 5, 60, 48, 40
_TERMS = {
    "95% interval": "It counts the choice of demonstrations (seeds) and of examples. The datasets "
    "are taken as fixed, and weigh the same in a mean.",
    "not distinguishable": "The interval spans zero. The effect may still be as large as the "
    "interval's ends.",
    "chance": "The expected score of guessing uniformly, on the whole evaluation set.",
}

Row = Mapping[str, Any]
Tasks = Sequence[tuple[Run, Cell, Row]]
"""One model's results, with the cell that names each, and its row of `scores.csv`."""


def score_row(run: Run) -> dict[str, Any]:
    """Gives a run's row of `scores.csv`, unrounded. An undefined value is None."""
    result, record = run.result, run.record
    settings = tuple(pair for pair in run.settings + run.model_settings if pair[0] != SEEDS)
    row = {
        "model": run.model,
        "task": printable(result.task),
        "k": result.k,
        "dataset": run.subset.dataset,
        "variant": run.variant or printable(f"dual_{record.setting}"),
        "method": printable(record.method),
        "examples": result.example_count,
    }
    for metric in reversed([*words.METRICS]):
        row |= _metric_columns(run, metric) | {f"{metric}_chance": record.chance.get(metric)}
    hashes = ("pool_sha256", "evaluation_sha256", "samples_sha256")
    row |= {
        **{name: result.scores.get(name) for name in _OTHER_SCORES},
        "off_label_replies": _off_label_replies(run) or None,
        "top_class_share": run.top_class_share,
        "marks": " ".join(caveats_of([run])),
        "seeds": " ".join(map(str, record.icl_seeds)),
        "settings": ", ".join(map("=".join, _exact(settings).items())),
        **dict(zip(hashes, run.subset.hashes, strict=True)),
        "corpus_sha256": record.corpus_sha256,
        "template_sha256": record.template_sha256,
        "dtype": result.dtype and printable(result.dtype),
        "format_version": VERSION,
    }
    for metric in (metric for metric in result.metrics if metric not in row):
        row |= _metric_columns(run, metric)
    return row


def _metric_columns(run: Run, metric: str) -> dict[str, Any]:
    scores = run.result.scores
    columns = ends(metric, Estimate.of(run, metric=metric).interval if metric in scores else None)
    return columns | {metric + end: scores.get(metric + end) for end in ("", "_stderr", "_sd")}


@section("scores", as_csv=True, scores=())
def scores(runs: Runs) -> Iterator[Section]:
    rows = {run: score_row(run) for run in runs.rows}
    by_model = {
        model: [(run, task, rows[run]) for run, task in _task_cells(list(group)).items()]
        for model, group in itertools.groupby(runs.rows, lambda run: run.model)
    }
    yield _replies(by_model)
    folds = [Fold(model, [_scores_table(model, tasks)]) for model, tasks in by_model.items()]
    printed = folds if len(rows) <= _MOST_PRINTED else []
    usual = usual_settings(runs.current)
    entries = [{key: row[key] for key in row if key != "format_version"} for row in rows.values()]
    data, frames = {"settings": _exact(usual), "scores": entries}, {"scores": [*rows.values()]}
    lead = "Every result that was read, in points, with its 95% interval."
    yield Section("scores", "All scores", lead, folds, printed, data, frames)
    marks = {mark for row in rows.values() for mark in row["marks"].split()}
    yield Section("notes", "How to read this", parts=[_notes(runs, marks, usual)] if rows else [])


def _scores_table(model: str, tasks: Tasks) -> Table:
    shares = {n: title for n, title in _SHARES.items() if any(r[n] is not None for *_, r in tasks)}
    own = {run: run.metric or run.result.metrics[0] for run, *_ in tasks}
    own = {run: metric for run, metric in own.items() if metric not in words.METRICS}
    rows = []
    for run, task, row in tasks:
        cells = [words.number(f"{row[count]:,}") for count in ("k", "examples")]
        cells += [_metric_cell(run, row, metric) for metric in words.METRICS]
        if own:
            cells += [Cell(printable(own.get(run, ""))), _metric_cell(run, row, own.get(run, ""))]
        cells += [words.k_used_cell(row["k_used"]), *(_share_cell(row[name]) for name in shares)]
        rows.append([task, *cells])
    headers = ["Task", "k", "Examples", "Macro-F1", "Accuracy", *["Metric", "Score"] * bool(own)]
    return Table(model, [*headers, "k_used", *shares.values()], rows)


def _metric_cell(run: Run, row: Row, metric: str) -> Cell:
    if row.get(metric) is None:
        return words.number("")
    value = Interval(row[metric], row.get(f"{metric}_low"), row.get(f"{metric}_high"))
    return words.score_cell(value) if run.result.is_share(metric) else words.decimal_cell(value)


def _replies(by_model: Mapping[str, Tasks]) -> Section:
    headers, tables = ("Task", "k", *_UNUSABLE.values(), "Commonest off-label replies"), []
    for model, tasks in by_model.items():
        if rows := [[task, *_reply_cells(r)] for _, task, r in tasks if any(map(r.get, _UNUSABLE))]:
            tables.append(Table(model, headers, rows))
    title = "Unanswered calls and off-label replies"
    lead = (
        "The share of calls that gave no finished reply, which are in no score, and the share of "
        "finished replies that are none of the options, which count as wrong."
    )
    folds = first_opened(Fold(table.title, [table]) for table in tables)
    is_few = 0 < sum(len(table.rows) for table in tables) <= _MOST_PRINTED
    printed: list[str | Table] = [f"{title}, in percent.\n", *tables] if is_few else []
    return Section("replies", title, lead, folds, printed)


def _exact(settings: SettingPairs) -> dict[str, str]:
    """Gives settings as data files hold them: a long value is its start and a hash."""
    return {
        key: text if len(text) <= _LONGEST_VALUE else f"{text[:24]}…#{digest(text)[:8]}"
        for key, text in settings
    }


def _off_label_replies(run: Run) -> tuple[tuple[str, int], ...]:
    """Counts the commonest written replies that are none of the options."""
    tables = run.result.predictions
    options = tables and (tables.option_counts or run.record.classes)
    if not (tables and tables.written and options):
        return ()
    replies = np.array(tables.written, object)[tables.predicted == options]
    return tuple(Counter(map(printable, sorted(replies))).most_common(_MOST_REPLIES))


def _task_cells(runs: Sequence[Run]) -> dict[Run, Cell]:
    """Names one model's results. It names the settings only if they tell results apart."""
    seeded = [run for run in runs if run.row_axis == "seed" and (run.uses_demos or not run.variant)]
    shared = set.intersection(*({*run.settings, *run.model_settings} for run in runs))
    shared |= set.intersection(*({*run.settings} for run in seeded or runs))
    labels, cells = condition_labels(runs), {}
    for run in runs:
        record, unsaid = run.record, set(shared)
        if run.variant and not run.uses_demos and (VARY, "format") not in run.settings:
            unsaid |= {pair for pair in run.settings if pair[0] == SEEDS}
        settings = tuple(pair for pair in run.settings + run.model_settings if pair not in unsaid)
        about = [
            run.subset.dataset * (run.subset.dataset != record.dataset),
            run.variant * (run.variant != (record.variant or "")),
            f"from {run.variant}"
            * bool(run.variant and "{variant}" not in record.scorer.task_name),
            f"mean over {run.row_axis}s" * (run.row_axis != "seed"),
            labels.text(settings, run.model),
        ]
        name = printable(run.result.task)
        cells[run] = Cell(name, ", ".join(filter(None, about)), caveats=caveats_of([run]))
    return cells


def _reply_cells(row: Row) -> list[Cell]:
    replies = ", ".join(
        f'"{reply[:_LONGEST_REPLY]}{"…" * (len(reply) > _LONGEST_REPLY)}" ({count:,})'
        for reply, count in row["off_label_replies"] or ()
    )
    return [words.number(f"{row['k']:,}"), *(_share_cell(row[n]) for n in _UNUSABLE), Cell(replies)]


def _share_cell(share: float | None) -> Cell:
    if share is None:
        return words.number("")
    return words.number("<0.1" if 0 < share < 0.0005 else words.points(share))


def _notes(runs: Runs, marks: set[str], usual: SettingPairs) -> Definitions:
    """Explains the caveats of single results, and those that they may get together."""
    if "fewer_demos" in marks:
        marks.add("unequal_k_used")
    if {"unanswered", "no_predictions"} <= marks:
        marks.add("unpaired")
    each = {
        run.subset.dataset: run for run in runs.current if run.row_axis == "seed" and run.metric
    }
    if "shared_examples" in Estimate.of(*each.values()).caveats:
        marks.add("shared_examples")
    terms = meanings(marks)
    terms += _TERMS.items()
    if said := ", ".join(map("=".join, usual)):
        terms.append(("settings", f"Unless a name says otherwise: {said}."))
    names = {s.name: with_condition(s.key.model, s.condition) for s in runs.series}
    terms += [(short, f"{name}.") for short, name in names.items() if short != name]
    return Definitions(terms)
