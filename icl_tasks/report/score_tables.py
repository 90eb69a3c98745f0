"""Lays out the section that lists every result."""

import itertools
from collections.abc import Iterator, Sequence

from icl_tasks.report.caveats import gather_caveats
from icl_tasks.report.conditions import ConditionLabels
from icl_tasks.report.document import (
    UNDEFINED,
    Cell,
    Fold,
    ReportTable,
    Row,
    Section,
    first_opened,
    number,
    points,
    score_cell,
)
from icl_tasks.report.measures import METRICS
from icl_tasks.report.names import printable
from icl_tasks.report.runs import SEEDS, VARY, Run

_SHARES = {
    "unanswered": "Unanswered",
    "off_label": "Off-label",
    "empty": "Empty",
    "copy_rate": "Copy rate",
}
_UNUSABLE = ("unanswered", "off_label")
_LONGEST_REPLY = 60


def scores_section(runs: Sequence[Run]) -> Section:
    folds = [Fold(model, [_score_table(model, own)]) for model, own in _by_model(runs)]
    lead = "Every result that was read, in points, with its 95% interval."
    return Section("scores", "All scores", lead, folds)


def replies_section(runs: Sequence[Run]) -> Section:
    lead = (
        "The share of calls that gave no finished reply, which are in no score, and the share of "
        "finished replies that are none of the options, which count as wrong."
    )
    folds = (Fold(table.title, [table]) for table in reply_tables(runs))
    return Section("replies", "Unanswered calls and off-label replies", lead, first_opened(folds))


def reply_tables(runs: Sequence[Run]) -> Iterator[ReportTable]:
    """Tabulates each model's results that have unanswered calls or off-label replies."""
    headers = ("Task", "k", *map(_SHARES.__getitem__, _UNUSABLE), "Commonest off-label replies")
    for model, own in _by_model(runs):
        if shown := [run for run in own if any(map(run.result.scores.get, _UNUSABLE))]:
            tasks = _task_cells(own)
            yield ReportTable(model, headers, [_reply_row(run, tasks[run]) for run in shown])


def _by_model(runs: Sequence[Run]) -> Iterator[tuple[str, list[Run]]]:
    return ((model, list(own)) for model, own in itertools.groupby(runs, lambda run: run.model))


def _score_table(title: str, runs: Sequence[Run]) -> ReportTable:
    shares = [name for name in _SHARES if any(name in run.result.scores for run in runs)]
    rows = [_score_row(run, task, shares) for run, task in _task_cells(runs).items()]
    headers = ("Task", "k", "Examples", "Macro-F1", "Accuracy", "k_used")
    return ReportTable(title, (*headers, *(_SHARES[name] for name in shares)), rows)


def _task_cells(runs: Sequence[Run]) -> dict[Run, Cell]:
    """Names one model's results. It names the settings only if they tell results apart."""
    shared = set.intersection(*({*run.settings, *run.model_settings} for run in runs))
    seeded = [run for run in runs if run.uses_demos or not run.variant]
    seeded = [run for run in seeded if not run.is_curve] or list(runs)
    shared |= set.intersection(*({*run.settings} for run in seeded))
    labels = ConditionLabels(runs)
    return {run: _task_cell(run, shared, labels) for run in runs}


def _task_cell(run: Run, shared: set[tuple[str, str]], labels: ConditionLabels) -> Cell:
    apart = [pair for pair in (*run.settings, *run.model_settings) if pair not in shared]
    if run.variant and not run.uses_demos and (VARY, "format") not in run.settings:
        apart = [pair for pair in apart if pair[0] != SEEDS]
    about = [run.subset.dataset] * (run.subset.dataset != run.record.dataset)
    about += [run.variant] * (run.variant != (run.record.variant or ""))
    about += [f"from {run.variant}"] * (run.record.method == "task_vector")
    about += ["mean over points"] * run.is_curve
    about += filter(None, [labels.text(tuple(apart), run.model)])
    return Cell(printable(run.result.task), ", ".join(about), caveats=gather_caveats([run]))


def _score_row(run: Run, task: Cell, shares: Sequence[str]) -> Row:
    result, scores = run.result, (run.intervals.get(metric) for metric in METRICS)
    cells = (
        task,
        *(number(f"{count:,}") for count in (result.k, result.example_count)),
        *(score_cell(found) if found else number("") for found in scores),
        k_used_cell(result.scores.get("k_used")),
        *(_share_cell(result.scores.get(name)) for name in shares),
    )
    return Row(cells)


def _reply_row(run: Run, task: Cell) -> Row:
    shares = (_share_cell(run.result.scores.get(name)) for name in _UNUSABLE)
    replies = ", ".join(
        f'"{reply[:_LONGEST_REPLY]}{"…" * (len(reply) > _LONGEST_REPLY)}" ({count:,})'
        for reply, count in run.off_label_replies
    )
    return Row((task, number(f"{run.result.k:,}"), *shares, Cell(replies)))


def _share_cell(share: float | None) -> Cell:
    return number("" if share is None else "<0.1" if 0 < share < 0.0005 else points(share))


def k_used_cell(value: float | None) -> Cell:
    return number(UNDEFINED if value is None else f"{value:.1f}")
