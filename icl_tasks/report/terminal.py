"""Prints tables and sentences, for `icl-eval report` and the commands of the families."""

import textwrap
from collections.abc import Sequence

from rich import box
from rich.cells import cell_len
from rich.console import Console
from rich.table import Table as RichTable
from rich.text import Text

from icl_tasks.analysis.caveats import meanings
from icl_tasks.report.document import Cell, Fold, Part, Table

_COLOURS = {"above": "green", "below": "red"}
_GAP = 2


def print_parts(parts: Sequence[Part]) -> None:
    """Prints all but figures, and then explains the caveats that the tables carry."""
    console = Console(markup=False, highlight=False, emoji=False)

    def say(text: str, style: str = "") -> None:
        whole_words = {"break_long_words": False, "break_on_hyphens": False}
        lines = (textwrap.fill(line, console.width, **whole_words) for line in text.split("\n"))  # type: ignore[arg-type]
        console.print("\n".join(lines), style=style, soft_wrap=True)

    present: set[str] = set()
    for part in parts:
        if isinstance(part, Table):
            say(part.title, "bold")
            _print_cells(part, console.width)
            say("".join(f"{note}\n" for note in part.notes), "dim")
            present.update(key for cell in part.cells for key in cell.caveats)
        elif isinstance(part, Fold):
            print_parts(part.parts)
        elif isinstance(part, str):
            say(part)
    for label, meaning in meanings(present):
        say(f"{label}: {meaning}")


def _print_cells(table: Table, room: int) -> None:
    """Prints the header and the rows. They overflow rather than break a number or a word."""
    rows, widths, least = [[*map(_text, row)] for row in table.rows], [], []
    for header, *cells in zip(table.headers, *table.rows, strict=True):
        lines = [header, *(line for cell in cells for line in _text(cell).plain.split("\n"))]
        numbers = [text for c in cells if c.style == "number" for text in (c.text, c.detail)]
        widths.append(max(map(cell_len, lines)))
        least.append(max(map(cell_len, " ".join(lines).split() + numbers), default=0))
    gaps = _GAP * (len(widths) - 1)
    while sum(widths) + gaps > room and widths != least:  # the widest that can shrink gives way
        shrinkable = (column for column, width in enumerate(widths) if width > least[column])
        widths[max(shrinkable, key=widths.__getitem__)] -= 1
    grid = RichTable(box=box.SIMPLE_HEAD, collapse_padding=True, pad_edge=False, show_edge=False)
    for header, first, width in zip(table.headers, table.rows[0], widths, strict=True):
        grid.add_column(header, justify="right" if first.style == "number" else "left", width=width)
    for row in rows:
        grid.add_row(*row)
    Console(width=sum(widths) + gaps + len(widths), markup=False, emoji=False).print(grid)


def _text(cell: Cell) -> Text:
    lines = ((cell.text, _COLOURS.get(cell.style, "")), (cell.detail, "dim"))
    caveats = (", ".join(cell.caveats.labels), "yellow")
    return Text("\n").join(Text(text, style) for text, style in (*lines, caveats) if text)
