"""Finds the header of a CSV or TSV file among its first lines, and with it the delimiter."""

import csv
import logging
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property

from icl_tasks.data.table import column_key
from icl_tasks.errors import IclError

_log = logging.getLogger(__name__)

_DELIMITERS = ",\t;|"
_HEAD_ROWS = 30  # how far down the header may be
_HEAD_CHARACTERS = 1_000_000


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
    delimiter: str
    line: int
    """Counted from 0."""
    cells: list[str]

    @cached_property
    def keys(self) -> tuple[str, ...]:
        return tuple(map(column_key, self.cells))

    @property
    def shape(self) -> tuple[str, int]:
        return self.delimiter, len(self.cells)

    @cached_property
    def any_name(self) -> re.Pattern[str]:
        """Matches a stripped, case-folded cell whose key is one of `keys`, without making it."""
        return re.compile("|".join(re.escape(key).replace("_", r"[\s_-]+") for key in self.keys))

    @cached_property
    def width(self) -> int:
        """Without the nameless columns at the end."""
        return max(place for place, name in enumerate(self.cells, start=1) if name)


def find_header(source: str, text: str, expected: Expected) -> Header:
    """The first line with two telling names, else the best named of those of the usual shape."""
    candidates = _candidates(text)
    if not candidates:
        raise IclError(
            f"{source} has no header with two or more columns. It needs a first row such as "
            "text,label, with commas, semicolons or tabs between the columns."
        )
    for header in candidates:
        hints = [expected[key] for key in set(header.keys) if key in expected]
        if len(hints) > 1 and sum(hints) >= Hint.SURE:
            return header
    shapes = Counter(header.shape for header in candidates)
    usual = [header for header in candidates if 2 * shapes[header.shape] >= max(shapes.values())]
    best = max(usual, key=lambda header: (_weight(header, usual, expected), shapes[header.shape]))
    if any(other.shape == best.shape and other.line < best.line for other in usual):
        _log.warning(
            "%s: line %d, %s, is read as the header, and what is above it as a title.",
            source,
            best.line + 1,
            [name[:40] for name in best.cells],
        )
    return best


def _candidates(text: str) -> list[Header]:
    lines = text[:_HEAD_CHARACTERS].split("\n")
    filled = [(number, line) for number, line in enumerate(lines) if line.strip()][:_HEAD_ROWS]
    split = (Header(d, number, _split(line, d)) for number, line in filled for d in _DELIMITERS)
    return [header for header in split if sum(map(bool, header.cells)) > 1]


def _split(line: str, delimiter: str) -> list[str]:
    cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
    return [cell.strip() for cell in cells]


def _weight(header: Header, candidates: Sequence[Header], expected: Expected) -> int:
    """A name that other rows have in the same column is a class, such as `answer`."""
    others = [c.keys for c in candidates if c.shape == header.shape and c.keys != header.keys]
    return sum(
        expected[key]
        for place, key in enumerate(header.keys)
        if key in expected and all(keys[place] != key for keys in others)
    )
