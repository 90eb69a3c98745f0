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
    console = Console(markup=False, highlight=False, emoji=False)
    columns = zip(table.headers, *table.rows, strict=True)
    fits = sum(max(map(len, column)) + 2 for column in columns) <= console.width
    for row in table.rows:  # an interval goes below its mean, rather than break in the middle
        grid.add_row(*(cell if fits else cell.replace(" [", "\n[") for cell in row))
    console.print(table.title, style="bold")
    console.print(grid, table.note, "", sep="\n")
