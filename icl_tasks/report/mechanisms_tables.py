"""Lays out the section on mechanisms: induction heads, ablations and task vectors."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import starmap

from icl_tasks.analysis.intervals import Interval
from icl_tasks.report.caveats import caveats_on
from icl_tasks.report.document import (
    Cell,
    Fold,
    Part,
    Picture,
    ReportTable,
    Row,
    Section,
    counted,
    coverage,
    difference_cell,
    figure_names,
    first_opened,
    number,
    points,
    reading_cell,
    score_cell,
)
from icl_tasks.report.heads_figure import top_heads_table
from icl_tasks.report.mechanisms import Mechanisms
from icl_tasks.report.mechanisms_ablation import AblationStudy, Sweep
from icl_tasks.report.mechanisms_figures import (
    ABLATION,
    INDUCTION,
    LABELS,
    TASK_VECTOR,
    ablation_title,
    has_shares,
    sweeps_of,
    vector_title,
)
from icl_tasks.report.mechanisms_vectors import Accuracy, VectorStudy

_MOST_COLUMNS = 6
_BLANK = number("")


def mechanisms_section(found: Mechanisms) -> Section:
    parts: list[Part] = []
    if found.heads:
        picture = Picture(INDUCTION, "The induction score of each head, by layer")
        tables = Fold("The numbers", [*map(top_heads_table, found.heads)])
        parts.append(Fold("Induction scores", [picture, tables], opened=True))
    parts += first_opened(starmap(_ablation, figure_names(ABLATION, found.ablations).items()))
    parts += first_opened(starmap(_vectors, figure_names(TASK_VECTOR, found.task_vectors).items()))
    lead = (
        "Which part of the model learns in context? A task needs the induction heads if removing "
        "them costs more than removing as many others, the control. A task vector is one hidden "
        "state that stands in for the demonstrations. Differences are paired by seed and example, "
        "and have 95% intervals."
    )
    return Section("mechanisms", "Heads and task vectors", lead, parts)


def printed_mechanisms(found: Mechanisms) -> list[Part]:
    """Chooses the tables that `icl-eval report` prints."""
    titled = [
        (ablation_title(s), [_sweep_table(*own) for own in sweeps_of(s)]) for s in found.ablations
    ]
    titled += [(vector_title(study), [_vector_scores(study)]) for study in found.task_vectors]
    return [Fold(title, [f"{title}.\n", *tables]) for title, tables in titled]


def _titled(title: str, parts: Sequence[Part]) -> Fold:
    """Folds a study's parts. Each table's note names the study, since a paper shows it alone."""

    def noted(part: Part) -> Part:
        if isinstance(part, Fold):
            return replace(part, parts=[*map(noted, part.parts)])
        if isinstance(part, ReportTable):
            return replace(part, notes=[" ".join((f"{title}.", *part.notes))])
        return part

    return Fold(title, [*map(noted, parts)])


def _ablation(name: str, study: AblationStudy) -> Fold:
    sweeps = sweeps_of(study)
    parts: list[Part] = [Picture(name, "Scores by the share of heads ablated")] * has_shares(study)
    parts += [_sweep_table(*own) for own in sweeps]
    if by_dataset := [table for own in sweeps for table in _by_dataset(*own)]:
        parts.append(Fold("The numbers", by_dataset))
    return _titled(ablation_title(study), parts)


def _sweep_table(title: str, sweep: Sweep) -> ReportTable:
    rows = []
    for row in sweep.rows:
        against = row.minus_control
        cells = (
            Cell(row.ablate, caveats=row.caveats),
            _value(title, row.value),
            *map(_difference, (row.minus_whole, against)),
            reading_cell(against, row.caveats, "above control", "below control")
            if against
            else Cell(""),
        )
        rows.append(Row(cells))
    value = "Gap" if title == LABELS else "Score"
    headers = ("Ablated", value, "Minus whole model", "Minus control", "Reading")
    note = "The control is one draw of heads, which the intervals take as fixed."
    controlled = any(row.minus_control for row in sweep.rows)
    notes = [coverage(sweep.datasets, sweep.left_out), *[note] * controlled]
    return ReportTable(title, headers, rows, [" ".join(notes)])


def _by_dataset(title: str, sweep: Sweep) -> Iterator[ReportTable]:
    """Gives a row to each of several datasets, in as many tables as a page's width needs."""
    for start in range(0, len(sweep.rows) * (len(sweep.datasets) > 1), _MOST_COLUMNS):
        shown, rows = sweep.rows[start : start + _MOST_COLUMNS], []
        for dataset in sweep.datasets:
            cells = [
                replace(
                    _value(title, own.by_dataset[dataset]), caveats=caveats_on(dataset, own.caveats)
                )
                for own in shown
            ]
            rows.append(Row((Cell(dataset), *cells)))
        headers = ("Dataset", *(own.ablate for own in shown))
        yield ReportTable(f"{title}, by dataset" + ", continued" * bool(start), headers, rows)


def _value(title: str, found: Interval) -> Cell:
    return difference_cell(found) if title == LABELS else score_cell(found)


def _difference(found: Interval | None) -> Cell:
    return difference_cell(found) if found else _BLANK


def _vectors(name: str, study: VectorStudy) -> Fold:
    picture = Picture(name, "Accuracy with the task vector of each block")
    tables = [_vector_scores(study), _vector_differences(study)]
    return _titled(
        vector_title(study), [picture, *tables, Fold("The numbers", [*_by_block(study)])]
    )


def _vector_scores(study: VectorStudy) -> ReportTable:
    rows = [
        Row(
            (
                Cell(own.dataset, counted(own.examples, "example")),
                Cell(vector.label),
                Cell(", ".join(map(str, vector.blocks))),
                *map(_accuracy, (own.no_demos, vector.chosen, vector.full_prompt)),
            )
        )
        for own in study.datasets
        for vector in own.vectors
    ]
    headers = ("Dataset", "Vector from", "Blocks", "No demonstrations", "Vector", "Full prompt")
    note = (
        "Each seed chooses its block on rows of the pool. The full prompt holds the demonstrations "
        "that the row's vector was made from."
    )
    return ReportTable("Accuracy at the chosen block", headers, rows, [note])


def _vector_differences(study: VectorStudy) -> ReportTable:
    rows = [
        Row(
            (
                Cell(own.dataset, counted(own.examples, "example")),
                Cell(v.label, caveats=v.chosen.caveats),
                *map(_difference, (v.minus_no_demos, v.minus_full_prompt, v.minus_gold_vector)),
            )
        )
        for own in study.datasets
        for v in own.vectors
    ]
    others = ("Minus no demonstrations", "Minus full prompt", "Minus gold vector")
    return ReportTable("Differences in accuracy", ("Dataset", "Vector from", *others), rows)


def _accuracy(found: Accuracy | None) -> Cell:
    return replace(score_cell(found.value), caveats=found.caveats) if found else _BLANK


def _by_block(study: VectorStudy) -> Iterator[ReportTable]:
    for own in study.datasets:
        by_block = zip(*(vector.by_block for vector in own.vectors), strict=True)
        rows = [
            Row((Cell(str(block)), *(number(points(value)) for value in values)))
            for block, values in enumerate(by_block)
        ]
        headers = ("Block", *(vector.label for vector in own.vectors))
        note = coverage({own.dataset: own.examples}, ())
        yield ReportTable(f"Accuracy by block, {own.dataset}", headers, rows, [note])
