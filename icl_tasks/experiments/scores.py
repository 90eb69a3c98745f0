"""Lists every result: `scores.csv`, the tables of scores and of replies, and how to read them."""

import itertools
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from icl_tasks.analysis.caveats import CAVEATS, caveats_of
from icl_tasks.analysis.estimator import Estimate
from icl_tasks.analysis.intervals import Interval
from icl_tasks.analysis.labels import SettingPairs, printable, with_condition
from icl_tasks.analysis.runs import SEEDS, VARY, Run
from icl_tasks.analysis.series import condition_labels, usual_settings
from icl_tasks.analysis.table import Runs
from icl_tasks.report import wording as words
from icl_tasks.report.document import (
    Cell,
    Definitions,
    Fold,
    Part,
    Section,
    Table,
    first_opened,
    section,
)
from icl_tasks.results.redaction import digest

VERSION = 1

_OTHER_SCORES = (
    *("log_loss", "calibration_error", "entropy", "k_used", "inputs_cut", "ties", "copy_rate"),
    *("unanswered", "off_label", "empty"),
)
_UNUSABLE = {"unanswered": "Unanswered", "off_label": "Off-label"}
_SHARES = _UNUSABLE | {"empty": "Empty", "copy_rate": "Copy rate"}
_MOST_REPLIES, _LONGEST_REPLY, _LONGEST_VALUE, _MOST_PRINTED = 5, 60, 48, 40

Row = Mapping[str, Any]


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
        value = Estimate.of(run, metric).interval if metric in result.scores else Interval(0)
        row |= {
            metric: result.scores.get(metric),
            f"{metric}_low": value.low,
            f"{metric}_high": value.high,
        }
        row |= {metric + end: result.scores.get(metric + end) for end in ("_stderr", "_sd")}
        row[f"{metric}_chance"] = record.chance.get(metric)
    hashes = ("pool_sha256", "evaluation_sha256", "samples_sha256")
    return row | {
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


@section("scores", as_csv=True, scores=())
def scores(runs: Runs) -> Iterator[Section]:
    rows, all_scores, replies = {run: score_row(run) for run in runs.rows}, [], []
    for model, group in itertools.groupby(runs.rows, lambda run: run.model):
        named = [(task, rows[run]) for run, task in _task_cells(list(group)).items()]
        shares = [name for name in _SHARES if any(row[name] is not None for _, row in named)]
        headers = (
            "Task",
            "k",
            "Examples",
            "Macro-F1",
            "Accuracy",
            "k_used",
            *map(_SHARES.__getitem__, shares),
        )
        table = Table(model, headers, [[task, *_score_cells(row, shares)] for task, row in named])
        all_scores.append(Fold(model, [table]))
        if unusable := [
            [t, *_reply_cells(row)] for t, row in named if any(map(row.get, _UNUSABLE))
        ]:
            headers = ("Task", "k", *_UNUSABLE.values(), "Commonest off-label replies")
            replies.append(Table(model, headers, unusable))
    lead = (
        "The share of calls that gave no finished reply, which are in no score, and the share of "
        "finished replies that are none of the options, which count as wrong."
    )
    title, folds = "Unanswered calls and off-label replies", (Fold(t.title, [t]) for t in replies)
    is_few = 0 < sum(len(table.rows) for table in replies) <= _MOST_PRINTED
    printed: list[Part] = [f"{title}, in percent.\n", *replies] if is_few else []
    yield Section("replies", title, lead, first_opened(folds), printed)
    usual = usual_settings(runs.current)
    entries = [{key: row[key] for key in row if key != "format_version"} for row in rows.values()]
    lead = "Every result that was read, in points, with its 95% interval."
    results = {"settings": _exact(usual), "scores": entries}, {"scores": [*rows.values()]}
    yield Section(
        "scores",
        "All scores",
        lead,
        all_scores,
        all_scores * (len(rows) <= _MOST_PRINTED),
        *results,
    )
    marks = {mark for row in rows.values() for mark in row["marks"].split()}
    yield Section("notes", "How to read this", "", [_notes(runs, marks, usual)] * bool(rows))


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
            f"from {run.variant}" * (record.method == "task_vector"),
            f"mean over {run.row_axis}s" * (run.row_axis != "seed"),
            labels.text(settings, run.model),
        ]
        name = printable(run.result.task)
        cells[run] = Cell(name, ", ".join(filter(None, about)), caveats=caveats_of([run]))
    return cells


def _score_cells(row: Row, shares: Sequence[str]) -> Iterator[Cell]:
    yield from (words.number(f"{row[count]:,}") for count in ("k", "examples"))
    for metric in words.METRICS:
        value = Interval(*(row[metric + end] for end in ("", "_low", "_high")))
        yield words.score_cell(None if row[metric] is None else value)
    yield words.k_used_cell(row["k_used"])
    yield from (_share_cell(row[name]) for name in shares)


def _reply_cells(row: Row) -> list[Cell]:
    replies = ", ".join(
        f'"{reply[:_LONGEST_REPLY]}{"…" * (len(reply) > _LONGEST_REPLY)}" ({count:,})'
        for reply, count in row["off_label_replies"] or ()
    )
    return [words.number(f"{row['k']:,}"), *(_share_cell(row[n]) for n in _UNUSABLE), Cell(replies)]


def _share_cell(share: float | None) -> Cell:
    return words.number(
        "" if share is None else "<0.1" if 0 < share < 0.0005 else words.points(share)
    )


def _notes(runs: Runs, marks: set[str], usual: SettingPairs) -> Definitions:
    marks |= {"unequal_k_used"} if "fewer_demos" in marks else set()
    marks |= {"unpaired"} if {"unanswered", "no_predictions"} <= marks else set()
    terms = [(c.label, f"{c.meaning}.") for key, c in CAVEATS.items() if key in marks]
    terms += [
        (
            "95% interval",
            "It counts the choice of demonstrations (seeds) and of examples. The datasets are "
            "taken as fixed, and weigh the same in a mean.",
        ),
        (
            "not distinguishable",
            "The interval spans zero. The effect may still be as large as the interval's ends.",
        ),
        ("chance", "The expected score of guessing uniformly, on the whole evaluation set."),
    ]
    if said := ", ".join(map("=".join, usual)):
        terms.append(("settings", f"Unless a name says otherwise: {said}."))
    names = {
        series.name: with_condition(series.key.model, series.condition) for series in runs.series
    }
    return Definitions(
        terms + [(short, f"{name}.") for short, name in names.items() if short != name]
    )
