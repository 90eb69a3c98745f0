"""Lays out Dai et al.'s two tables on momentum attention."""

from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean, stdev

from icl_tasks.experiments.momentum import MomentumResults, TwinComparison
from icl_tasks.report.document import UNDEFINED, Cell, ReportTable, Row, Section, number, points
from icl_tasks.report.names import printable

_SPREAD = "± is the standard deviation over training seeds."
_ONE_SEED = "There is one training seed, so the spread over seeds is unknown."
_INTERVAL = (
    "The interval is of the paired difference, over demonstration seeds and examples. It holds for "
    "these trained models, and leaves out the luck of training."
)


def momentum_section(trainings: Sequence[MomentumResults]) -> Section:
    tables = [
        replace(table, title=table.title + f", experiment {index}" * (len(trainings) > 1))
        for index, results in enumerate(trainings, start=1)
        for table in momentum_tables(results)
    ]
    lead = "Models trained from the same seeds, with plain attention and with momentum."
    return Section("momentum", "Momentum attention", lead, tables)


def momentum_tables(results: MomentumResults) -> list[ReportTable]:
    """Tabulates perplexity and in-context accuracy, where they were measured."""
    headers = ("eta", "Plain", "Momentum", "Difference")
    spread = _SPREAD if len(results.seeds) > 1 else _ONE_SEED
    perplexity = [Row(_cells(row, scale=1, digits=2)) for row in results.perplexity]
    accuracy = [Row((*_cells(row, scale=100, digits=1), _range(row))) for row in results.accuracy]
    tables = (
        ReportTable("Perplexity (lower is better)", ("Text", *headers), perplexity, [spread]),
        ReportTable(
            "In-context accuracy, %",
            ("Task", *headers, "95% interval"),
            accuracy,
            [f"{spread} {_INTERVAL}"],
        ),
    )
    return [table for table in tables if table.rows]


def _cells(row: TwinComparison, *, scale: int, digits: int) -> tuple[Cell, ...]:
    def mean(values: Sequence[float], sign: str = "") -> Cell:
        spread = f" ± {scale * stdev(values):.{digits}f}" if len(values) > 1 else ""
        return number(f"{scale * fmean(values):{sign}z.{digits}f}{spread}")

    means = mean(row.plain), mean(row.momentum), mean(row.differences, "+")
    return Cell(printable(row.measure)), number(str(row.eta)), *means


def _range(row: TwinComparison) -> Cell:
    return number(" to ".join(points(end, "+") for end in row.interval or ()) or UNDEFINED)
