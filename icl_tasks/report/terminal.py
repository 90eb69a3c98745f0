"""The summary that `icl-eval report` prints."""

import itertools
from collections.abc import Iterator, Sequence

from rich import box
from rich.console import Console
from rich.table import Table as RichTable
from rich.text import Text

from icl_tasks.report.dai import dual_section, momentum_section
from icl_tasks.report.document import Cell, Fold, Part, Table
from icl_tasks.report.findings import Findings
from icl_tasks.report.marks import MARKS
from icl_tasks.report.pages import mark_labels
from icl_tasks.report.sections import (
    leaderboard_section,
    overview,
    score_table,
    summary_section,
)

_MOST_SCORES = 40
_COLOURS = {"above": "green", "below": "red"}


def print_summary(findings: Findings) -> None:
    console = Console(markup=False, highlight=False, emoji=False)
    parts = list(_parts(findings))
    for part in (overview(findings) + ".\n", *parts, *_marks_explained(parts)):
        if isinstance(part, Table):
            console.print(_rich(part))
            console.print(Text("".join(f"{note}\n" for note in part.notes), "dim"))
        else:
            console.print(part)


def _parts(findings: Findings) -> Iterator[Part]:
    summary = summary_section(findings)
    if summary.parts:
        yield summary.lead + "\n"
        yield from summary.parts
    elif len(findings.entries) <= _MOST_SCORES:
        by_model = itertools.groupby(findings.entries, lambda entry: entry.model)
        yield from (score_table(model, list(found)) for model, found in by_model)
    if boards := leaderboard_section(findings.leaderboard).parts:
        yield "Leaderboard, by the score with gold labels.\n"
        yield from boards
    for found in dual_section(findings.dual, findings.unfinished).parts:
        if isinstance(found, Fold):
            yield from (part for part in found.parts if isinstance(part, Table))
        else:
            yield found
    yield from momentum_section(findings.momentum).parts


def _marks_explained(parts: Sequence[Part]) -> list[str]:
    rows = (row for part in parts if isinstance(part, Table) for row in part.rows)
    present = {key for row in rows for cell in row.cells for key in cell.marks}
    return [f"{mark.label}: {mark.meaning}." for key, mark in MARKS.items() if key in present]


def _rich(table: Table) -> RichTable:
    title = Text(table.title, style="bold")
    shown = RichTable(title=title, title_justify="left", box=box.SIMPLE_HEAD, collapse_padding=True)
    shown.pad_edge = shown.show_edge = False
    for header, cell in zip(table.headers, table.rows[0].cells, strict=True):
        is_number = cell.style == "number"
        shown.add_column(
            header, justify="right" if is_number else "left", no_wrap=is_number, overflow="fold"
        )
    for row in table.rows:
        shown.add_row(*map(_text, row.cells))
    return shown


def _text(cell: Cell) -> Text:
    lines = ((cell.text, _COLOURS.get(cell.style, "")), (cell.detail, "dim"))
    marks = (", ".join(mark_labels(cell.marks)), "yellow")
    return Text("\n").join(Text(text, style) for text, style in (*lines, marks) if text)
