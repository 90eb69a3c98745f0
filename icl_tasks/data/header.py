"""Finds the header of CSV, TSV or a worksheet among its first lines, and makes a table below it."""

import csv
import logging
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property, partial
from itertools import islice, zip_longest
from statistics import mode

from icl_tasks.data.table import Table, check_size, column_key
from icl_tasks.errors import IclError, some

_log = logging.getLogger(__name__)

_DELIMITERS = ",\t;|"
_SEPARATE = "In CSV, put commas, semicolons or tabs between the columns."
_HEAD_ROWS = 30  # how far down the header may be
_HEAD_CHARACTERS = 1_000_000
_LABEL_ROWS = 10_000  # a file may be sorted by its labels
_LABEL = re.compile(r"[-+]?\w[\w:.-]*")


class Hint(IntEnum):
    """How strongly a name marks its line as the header. Those of one line add up."""

    LIKELY = 1
    IN_TEMPLATE = 2
    LIKELY_LABEL = 3
    SURE = 4


Expected = Mapping[str, Hint]
"""The `column_key`s that a header is likely to have."""


@dataclass(frozen=True)
class Header:
    """One line, split at one delimiter, that may be the header."""

    delimiter: str
    """Empty in a worksheet."""
    row: int
    """The number of its last line, or 0 if the file has no header."""
    cells: list[str]

    @cached_property
    def keys(self) -> tuple[str, ...]:
        return tuple(map(column_key, self.cells))

    @property
    def shape(self) -> tuple[str, int]:
        return self.delimiter, len(self.cells)

    @cached_property
    def width(self) -> int:
        """The number of columns, without the nameless ones at the end."""
        return max(place for place, name in enumerate(self.cells, start=1) if name)

    def shares_a_cell(self, other: "Header") -> bool:
        """Whether two different lines of one shape agree in some column."""
        differs = self.shape == other.shape and self.keys != other.keys
        return differs and any(a and a == b for a, b in zip(self.keys, other.keys, strict=True))


def find_header(
    source: str, candidates: Sequence[Header], expected: Expected, has_header: bool
) -> Header:
    """The line that best names the columns, of those that have no examples above them."""
    if not has_header:
        return _numbered_header(source, candidates, expected)
    if not candidates:
        raise IclError(
            f"{source} has no header with two or more columns. It needs a first row such as "
            f"text,label. {_SEPARATE}"
        )
    shapes = Counter(header.shape for header in candidates)
    usual = [header for header in candidates if 2 * shapes[header.shape] >= max(shapes.values())]
    named = [header for header in candidates if _are_telling(_hints(header, [], expected))]
    if named and named[0].row <= usual[0].row:
        return named[0]

    def rank(header: Header) -> tuple[int, bool, int]:
        hints = _hints(header, candidates, expected)
        return sum(hints), _are_telling(hints), shapes[header.shape]

    best = max((h for h in usual + named if not _follows_examples(h, usual)), key=rank)
    if best.row > usual[0].row and _hints(best, candidates, expected).count(Hint.SURE) < 2:
        names = [name[:40] for name in best.cells]
        _log.warning(
            f"{source}: line {best.row}, {names}, is read as the header, and what is above it as "
            "a title."
        )
    return best


def _numbered_header(source: str, candidates: Sequence[Header], expected: Expected) -> Header:
    """Stands in for the header of a file that has none. Each column is called by its number."""
    if not candidates:
        raise IclError(f"{source} has no row with two or more columns. {_SEPARATE}")
    lines = Counter(header.delimiter for header in candidates)
    # Where every line has two delimiters, the one that is more usual in prose belongs to the text.
    delimiter = max(lines, key=lambda sign: (lines[sign], ",;|\t".find(sign)))
    rows = [header for header in candidates if header.delimiter == delimiter]
    if sum(_hints(rows[0], rows, expected)) >= Hint.LIKELY_LABEL:
        raise IclError(
            f"{source}, row {rows[0].row}, looks like a header, "
            f"{[name[:40] for name in rows[0].cells]}. Leave out icl_header=false, or remove it."
        )
    width = mode(len(row.cells) for row in rows)
    return Header(delimiter, 0, [str(place + 1) for place in range(width)])


def has_named_columns(candidates: Sequence[Header], expected: Expected) -> bool:
    """Whether the first line has a column's name, or a later one is clearly a header."""
    hints = [_hints(header, [], expected) for header in candidates]
    return any(hints[:1]) or any(map(_are_telling, hints))


def text_candidates(text: str) -> list[Header]:
    """The first rows of CSV or TSV, each split at every delimiter that it has."""
    lines, rows, start = text[:_HEAD_CHARACTERS].split("\n"), list[Header](), 0
    for _ in range(_HEAD_ROWS):
        if (start := next((i for i in range(start, len(lines)) if lines[i].strip()), -1)) < 0:
            break
        rows += (splits := [_split(lines, start, delimiter) for delimiter in _DELIMITERS])
        start = max(split.row for split in splits)
    return [header for header in rows if sum(map(bool, header.cells)) > 1]


def refuse_spaced_labels(source: str, text: str, candidates: Sequence[Header]) -> None:
    """Refuses lines that have only a space between label and text, whatever commas are in that."""
    head = text[:_HEAD_CHARACTERS].split("\n")[:_LABEL_ROWS]
    lines = [line.strip(" ").split(" ") for line in head if line.strip()]
    shapes = Counter(header.shape for header in candidates)
    has_columns = max(shapes.values(), default=0) >= 0.8 * min(len(lines), _HEAD_ROWS)
    if has_columns or any(len(words) < 2 for words in lines):
        return
    ends = {"first": Counter(w[0] for w in lines), "last": Counter(w[-1] for w in lines)}
    for end, labels in sorted(ends.items(), key=lambda pair: len(pair[1])):
        # The first line's word recurs, unless that is a header.
        recur = 2 <= len(labels) <= len(lines) / 4 and next(iter(labels.values())) > 1
        if recur and all(map(_LABEL.fullmatch, labels)):
            of_label, of_text = (1, 2) if end == "first" else (2, 1)
            raise IclError(
                f"{source} has no columns: the {end} word of each line looks like its label "
                f"({some(labels)}), and only a space parts it from the text. Replace the {end} "
                "space of each line with a tab, and set "
                f"icl_header=false,icl_label_column={of_label},icl_text_column={of_text}."
            )


def sheet_candidates(rows: Sequence[Sequence[str]]) -> list[Header]:
    """The first rows of a worksheet, filled up to one length as Excel does in CSV."""
    filled = list(islice(((number, row) for number, row in enumerate(rows, 1) if row), _HEAD_ROWS))
    width = max((len(row) for _, row in filled), default=0)
    padded = (
        Header("", n, [*map(str.strip, row), *[""] * (width - len(row))]) for n, row in filled
    )
    return [header for header in padded if sum(map(bool, header.cells)) > 1]


def _split(lines: Sequence[str], start: int, delimiter: str) -> Header:
    """The row that begins at a line. It goes on where a well-quoted cell has line breaks."""
    read = partial(csv.reader, delimiter=delimiter, skipinitialspace=True)
    try:
        cells = next(
            reader := read((f"{line}\n" for line in islice(lines, start, None)), strict=True)
        )
    except csv.Error:
        cells = next(reader := read([lines[start]]))
    return Header(delimiter, start + reader.line_num, [cell.strip() for cell in cells])


def _are_telling(hints: Sequence[Hint]) -> bool:
    return len(hints) > 1 and sum(hints) >= Hint.SURE


def _follows_examples(header: Header, rows: Sequence[Header]) -> bool:
    """Whether most rows above the line share a cell, such as their label, with a row below it."""
    above = [row for row in rows if row.row < header.row]
    below = [row for row in rows if row.row > header.row]
    examples = {row.row for row in above if any(map(row.shares_a_cell, below))}
    return len(examples) > max(1, len({row.row for row in above}) / 2)


def _hints(header: Header, rows: Sequence[Header], expected: Expected) -> list[Hint]:
    """The hints of a line's names. One that other `rows` have in its column is a class."""
    others = [row.keys for row in rows if row.shape == header.shape and row.keys != header.keys]
    names = {key for n, key in enumerate(header.keys) if all(keys[n] != key for keys in others)}
    return [expected[name] for name in names if name in expected]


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
        if _repeats_header(source, number, stripped[:width], header):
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
        for column, cell in zip_longest(columns, cells[:width]):
            column.append(cell)
        numbers.append(number)
        check_size(source, len(numbers))
    return Table(source, names, columns, numbers, {}, header.delimiter, header.row, joins)


def _repeats_header(source: str, number: int, cells: Sequence[str], header: Header) -> bool:
    """Whether a row repeats the header, as where two files were joined."""
    if not header.row or column_key(min(cells, key=len)) not in header.keys:  # one cell is quick
        return False
    keys, names = tuple(map(column_key, cells)), header.keys[: header.width]
    if keys != names and sorted(keys) == sorted(names):
        raise IclError(
            f"{source}, row {number}, repeats the header in another order, {list(cells)}. "
            "Give the joined files one order of columns."
        )
    return keys == names
