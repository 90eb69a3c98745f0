"""The sections on Dai et al.'s experiments, whose tables come ready from `analysis`."""

from collections.abc import Sequence
from pathlib import Path

from icl_tasks.analysis.dual import DualResult
from icl_tasks.analysis.dual.tables import describe_model, dual_tables
from icl_tasks.analysis.momentum import MomentumResults, momentum_tables
from icl_tasks.analysis.text_table import TextTable
from icl_tasks.report.document import Cell, Fold, Picture, Row, Section, Table
from icl_tasks.report.entries import printable


def dual_name(index: int) -> str:
    """Of the figure of a log folder, counted from 0."""
    return f"dual_{index + 1}"


def dual_section(logs: Sequence[Sequence[DualResult]], unfinished: Sequence[Path]) -> Section:
    folds = [
        Fold(
            printable(describe_model(results)),
            [
                *map(_table, dual_tables(results)),
                Picture(dual_name(index), "SimAOU, SimAM and Kendall by layer, for each dataset"),
            ],
            opened=len(logs) == 1,
        )
        for index, results in enumerate(logs)
    ]
    notes = [
        printable(f"The log {Path(*log.parts[-3:])} is left out: a task failed or has not ended.")
        for log in unfinished
    ]
    lead = (
        "Does in-context learning (ICL) change the zero-shot model (ZSL) as finetuning (FT) on the "
        "same demonstrations does? These are fractions, cosines and correlations, not points."
    )
    return Section("dual", "In-context learning against finetuning", lead, [*folds, *notes])


def momentum_section(experiments: Sequence[MomentumResults]) -> Section:
    tables = [
        _table(table, f", experiment {index}" if len(experiments) > 1 else "")
        for index, results in enumerate(experiments, start=1)
        for table in momentum_tables(results)
        if table.rows
    ]
    lead = "Models trained from the same seeds, with plain attention and with momentum."
    return Section("momentum", "Momentum attention", lead, tables)


def _table(table: TextTable, suffix: str = "") -> Table:
    rows = [Row((Cell(printable(first)), *map(_number, rest))) for first, *rest in table.rows]
    note = printable(table.note).replace("Brackets hold", "Ranges are")
    return Table(printable(table.title) + suffix, table.headers, rows, [note])


def _number(text: str) -> Cell:
    """An interval in brackets goes below its mean, as in the other tables."""
    mean, _, bounds = text.partition(" [")
    return Cell(mean, bounds.removesuffix("]").replace(", ", " to "), "number")
