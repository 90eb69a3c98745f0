"""Builds a table from the rows of cells below a header, be they of CSV or of a worksheet."""

import itertools
from collections.abc import Iterable, Sequence

from icl_tasks.data.header import Header
from icl_tasks.data.table import Table, check_size, column_key
from icl_tasks.errors import IclError


def from_rows(source: str, rows: Iterable[Sequence[str]], header: Header) -> Table:
    """Leaves out empty rows and repeats of the header."""
    width = header.width
    check_size(source, 0, width)
    names = header.cells[:width]
    columns: list[list[str | None]] = [[] for _ in names]
    numbers: list[int] = []
    joins: list[int] = []
    for number, cells in enumerate(rows, start=header.row + 1):
        stripped = [cell.strip() for cell in cells]
        if not any(stripped):
            continue
        alike = len(cells) >= width and header.any_name.fullmatch(
            stripped[width - 1].casefold()  # spares most rows the full comparison
        )
        if alike and _repeats_header(f"{source}, row {number}", stripped[:width], header):
            if numbers:
                joins.append(len(numbers) - 1)
            continue
        if any(stripped[width:]):
            fix = f"Put quotation marks around a text that contains {header.delimiter!r}"
            raise IclError(
                f"{source}, row {number}, has {len(cells)} cells and "
                f"{'the header has' if header.row else 'most rows have'} {width}. "
                f"{fix if header.delimiter else 'Name that column in a header, or clear the cell'}."
            )
        for column, cell in itertools.zip_longest(columns, cells[:width]):
            column.append(cell)
        numbers.append(number)
        check_size(source, len(numbers))
    return Table(
        source,
        names,
        columns,
        numbers,
        delimiter=header.delimiter,
        header_row=header.row,
        joins=joins,
    )


def _repeats_header(where: str, cells: Sequence[str], header: Header) -> bool:
    """Whether a row repeats the header, as where two files were joined."""
    if not header.row:
        return False
    keys, own = tuple(map(column_key, cells)), header.keys[: header.width]
    if keys != own and sorted(keys) == sorted(own):
        raise IclError(
            f"{where}, repeats the header in another order, {list(cells)}. "
            "Give the joined files one order of columns."
        )
    return keys == own
