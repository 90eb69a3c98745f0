"""Prints tables of plain text."""

from rich import box
from rich.console import Console
from rich.table import Column, Table

from icl_tasks.analysis.text_table import TextTable


def print_table(table: TextTable) -> None:
    if not table.rows:
        return
    figures = (Column(header, justify="right", overflow="fold") for header in table.headers[1:])
    names = Column(table.headers[0], overflow="fold")
    grid = Table(names, *figures, box=box.SIMPLE_HEAD, collapse_padding=True, pad_edge=False)
    for row in table.rows:
        grid.add_row(*row)
    console = Console(markup=False, highlight=False, emoji=False)
    console.print(table.title, style="bold")
    console.print(grid, table.note, "", sep="\n")
