"""Rows from any source, with the means to point a user at one of them."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

from icl_tasks.errors import IclError

MAX_ROWS = 2_000_000
MAX_COLUMNS = 1000
MAX_BYTES = 10**9
MAX_CELL = 250_000
"""The most characters in one text that can reach a prompt."""
ROW_NUMBER_KEYS = {"", "id", "idx", "index", "unnamed:_0", "_index_level_0_"}
"""The `column_key`s of columns that only number the rows."""
SURROGATE = re.compile("[\ud800-\udfff]")
"""Half a character, as a JSON escape can give. No tokenizer accepts one."""


class Unreadable(str):
    """Says what a spreadsheet's cell has in place of a value. No prompt may use such a cell."""


@dataclass(frozen=True)
class Table:
    """Cells by column. A missing cell is None."""

    source: str
    names: Sequence[str]
    columns: Sequence[Sequence[Any]]
    row_numbers: Sequence[int]
    """Each row's number, as the user's editor or spreadsheet counts."""
    class_names: Mapping[str, Mapping[int, str]] = field(default_factory=dict)
    """The names that a column's integers stand for, by column."""
    delimiter: str = ""
    """What separates the cells, if the source is CSV or TSV."""
    header_row: int = 0
    """The number of the row that the names are from, or 0 if they are from no row."""
    joins: Sequence[int] = ()
    """The index of each row that stands just above a repeat of the header."""

    def __len__(self) -> int:
        return len(self.row_numbers)

    def where(self, index: int) -> str:
        return f"{self.source}, row {self.row_numbers[index]}"


def from_records(source: str, records: Iterable[tuple[int, Mapping[str, Any]]]) -> Table:
    """Builds a table from numbered rows, which need not all have the same keys."""
    columns: dict[str, list[Any]] = {}
    numbers: list[int] = []
    for number, record in records:
        for name in record:
            if name not in columns:
                columns[name] = [None] * len(numbers)
        for name, cells in columns.items():
            cells.append(record.get(name))
        numbers.append(number)
        check_size(source, len(numbers), len(columns))
    return Table(source, list(columns), list(columns.values()), numbers)


def from_arrow(source: str, rows: Any, features: Mapping[str, Any]) -> Table:
    """Builds a table from a `pyarrow.Table` and the `datasets` features that name its classes."""
    named = {n: dict(enumerate(f.names)) for n, f in features.items() if hasattr(f, "names")}
    columns = [column.to_pylist() for column in rows.columns]
    return Table(source, rows.column_names, columns, range(1, len(rows) + 1), named)


def check_size(source: str, rows: int, columns: int = 1) -> None:
    if rows > MAX_ROWS:
        raise IclError(f"{source} has more than {MAX_ROWS:,} rows. Use a sample of it.")
    if columns > MAX_COLUMNS:
        raise IclError(
            f"{source} has more than {MAX_COLUMNS:,} columns. Keep the text and the label."
        )


def check_bytes(source: str, size: int) -> None:
    if size > MAX_BYTES:
        raise IclError(
            f"{source} holds more than the limit of {MAX_BYTES / 1e9:g} GB. Use a sample of it."
        )


def check_lengths(texts: Sequence[str], where: Callable[[int], str]) -> None:
    """Refuses a text above `MAX_CELL`, on which a tokenizer would spend minutes."""
    if len(longest := max(texts, key=len, default="")) > MAX_CELL:
        raise IclError(
            f"{where(texts.index(longest))}, has a text of {len(longest):,} characters, and the "
            f"limit is {MAX_CELL:,}. Shorten it or remove it, and check that it is not several "
            "rows run together."
        )


def as_text(cell: Any) -> str:
    """A cell as it would be typed. A missing one is empty."""
    if cell is None or cell != cell:  # NaN is a data frame's missing number
        return ""
    return str(cell).lower() if isinstance(cell, bool) else str(cell)


@lru_cache(maxsize=1024)  # each row of a file is tested for being a header
def column_key(name: str) -> str:
    """A header without regard to case or spacing: ` Ticket Text` is `ticket_text`."""
    return re.sub(r"[\s_-]+", "_", name.strip().casefold())
