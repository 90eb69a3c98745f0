"""Lays out the section that lists every result."""

import itertools
from collections.abc import Sequence

from icl_tasks.report.caveats import gather_caveats
from icl_tasks.report.conditions import ConditionLabels
from icl_tasks.report.document import (
    UNDEFINED,
    Cell,
    Fold,
    ReportTable,
    Row,
    Section,
    number,
    points,
    score_cell,
)
from icl_tasks.report.measures import METRICS
from icl_tasks.report.names import printable
from icl_tasks.report.runs import SEEDS, VARY, Run

_SHARES = {"off_label": "Off-label", "empty": "Empty", "copy_rate": "Copy rate"}


def scores_section(runs: Sequence[Run]) -> Section:
    by_model = itertools.groupby(runs, lambda run: run.model)
    folds = [Fold(model, [_score_table(model, list(found))]) for model, found in by_model]
    lead = "Every result that was read, in points, with its 95% interval."
    return Section("scores", "All scores", lead, folds)


def _score_table(title: str, runs: Sequence[Run]) -> ReportTable:
    """Tabulates one model's scores. It names the settings only if they tell rows apart."""
    shared = set.intersection(*({*run.settings, *run.model_settings} for run in runs))
    seeded = [run for run in runs if run.uses_demos or not run.variant]
    seeded = [run for run in seeded if not run.is_curve] or list(runs)
    shared |= set.intersection(*({*run.settings} for run in seeded))
    labels = ConditionLabels(runs)
    shares = [name for name in _SHARES if any(name in run.result.scores for run in runs)]
    rows = [_score_row(run, shared, labels, shares) for run in runs]
    headers = ("Task", "k", "Examples", "Macro-F1", "Accuracy", "k_used")
    return ReportTable(title, (*headers, *(_SHARES[name] for name in shares)), rows)


def _score_row(
    run: Run, shared: set[tuple[str, str]], labels: ConditionLabels, shares: Sequence[str]
) -> Row:
    result = run.result
    apart = [pair for pair in (*run.settings, *run.model_settings) if pair not in shared]
    if run.variant and not run.uses_demos and (VARY, "format") not in run.settings:
        apart = [pair for pair in apart if pair[0] != SEEDS]
    about = [run.subset.dataset] * (run.subset.dataset != run.record.dataset)
    about += [run.variant] * (run.variant != (run.record.variant or ""))
    about += [f"from {run.variant}"] * (run.record.method == "task_vector")
    about += ["mean over points"] * run.is_curve
    about += filter(None, [labels.text(tuple(apart), run.model)])
    scores = (run.intervals.get(metric) for metric in METRICS)
    cells = (
        Cell(printable(result.task), ", ".join(about), caveats=gather_caveats([run])),
        *(number(f"{count:,}") for count in (result.k, result.example_count)),
        *(score_cell(found) if found else number("") for found in scores),
        k_used_cell(result.scores.get("k_used")),
        *(number(points(result.scores[n]) if n in result.scores else "") for n in shares),
    )
    return Row(cells)


def k_used_cell(value: float | None) -> Cell:
    return number(UNDEFINED if value is None else f"{value:.1f}")
