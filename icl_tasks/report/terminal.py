"""Prints tables and sentences, for `icl-eval report`, `dual` and `train`."""

from collections.abc import Sequence

from rich import box
from rich.console import Console
from rich.table import Table as RichTable
from rich.text import Text

from icl_tasks.report.caveats import CAVEATS, caveat_labels
from icl_tasks.report.document import Cell, Fold, Part, ReportTable

_COLOURS = {"above": "green", "below": "red"}
_NARROWEST_TEXT = len("distinguishable")


def print_parts(parts: Sequence[Part]) -> None:
    """Prints all but figures, and then explains the caveats that the tables carry."""
    console = Console(markup=False, highlight=False, emoji=False)
    present: set[str] = set()
    for part in parts:
        if isinstance(part, ReportTable):
            console.print(part.title, style="bold")
            _print_cells(part, console.width)
            console.print("".join(f"{note}\n" for note in part.notes), style="dim")
            present.update(key for cells in part.columns for cell in cells for key in cell.caveats)
        elif isinstance(part, Fold):
            print_parts(part.parts)
        elif isinstance(part, str):
            console.print(part)
    for key in filter(present.__contains__, CAVEATS):
        console.print(f"{CAVEATS[key].label}: {CAVEATS[key].meaning}.")


def _print_cells(table: ReportTable, room: int) -> None:
    """Prints the header and the rows. Text wraps, but a number overflows rather than break."""
    grid = RichTable(box=box.SIMPLE_HEAD, collapse_padding=True, pad_edge=False, show_edge=False)
    needed = 0
    for header, cells in zip(table.headers, table.columns, strict=True):
        lines = [header, *(line for cell in cells for line in _text(cell).plain.split("\n"))]
        if cells[0].style == "number":
            grid.add_column(header, justify="right", no_wrap=True)
            needed += max(map(len, lines)) + 2
        else:
            grid.add_column(header, overflow="fold")
            needed += min(max(map(len, lines)), _NARROWEST_TEXT) + 2
    for row in table.rows:
        grid.add_row(*map(_text, row.cells))
    Console(width=max(room, needed), markup=False, emoji=False).print(grid)


def _text(cell: Cell) -> Text:
    lines = ((cell.text, _COLOURS.get(cell.style, "")), (cell.detail, "dim"))
    caveats = (", ".join(caveat_labels(cell.caveats)), "yellow")
    return Text("\n").join(Text(text, style) for text, style in (*lines, caveats) if text)
