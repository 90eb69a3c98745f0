"""A report's sections and their parts, for the page, Markdown, LaTeX, the terminal and `load`.

All strings are plain text. Whoever shows them escapes them.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple, TypeVar

from icl_tasks.analysis.caveats import Caveats
from icl_tasks.analysis.intervals import Interval
from icl_tasks.analysis.table import Runs
from icl_tasks.report.figure import Figure

T = TypeVar("T")

CREATOR = "icl-eval report"
_MOST_OPENED = 4


@dataclass(frozen=True)
class Cell:
    text: str
    detail: str = ""
    style: Literal["text", "number", "above", "below", "neither"] = "text"
    caveats: Caveats = field(default_factory=Caveats)
    value: Interval | None = None


@dataclass
class Table:
    title: str
    headers: Sequence[str]
    rows: Sequence[Sequence[Cell]]
    notes: Sequence[str] = ()
    drawn: int | None = None
    """The column whose intervals the page draws beside the rows."""
    reference: float | None = 0
    """Where the line through those stands: zero, or chance."""
    name: str = ""
    """The name of its LaTeX file, which it gets when a report is written."""

    @property
    def cells(self) -> list[Cell]:
        return [cell for row in self.rows for cell in row]


@dataclass(frozen=True)
class Fold:
    """Parts that the reader opens."""

    title: str
    parts: Sequence["Part"]
    opened: bool = False


@dataclass(frozen=True)
class Definitions:
    terms: Sequence[tuple[str, str]]


Part = Table | Fold | Definitions | Figure | str
Rows = Sequence[Mapping[str, Any]]


class Entry(NamedTuple):
    """One of the like studies of a section, such as a model's curves on one dataset."""

    fold: Fold
    data: Mapping[str, Any]
    """Its item in `report.json`."""
    rows: Rows
    printed: Sequence[Part] = ()


@dataclass(frozen=True)
class Section:
    """What one analysis has to say. One with an earlier section's anchor continues that."""

    anchor: str
    title: str = ""
    lead: str = ""
    parts: Sequence[Part] = ()
    """With none, the page leaves the section out."""
    printed: Sequence[Part] = ()
    """What the terminal shows."""
    data: Mapping[str, Any] = field(default_factory=dict)
    """Its keys of `report.json`."""
    frames: Mapping[str, Rows] = field(default_factory=dict)
    """Its numbers, under the names that `@section` declared."""
    counts: Mapping[str, int] = field(default_factory=dict)
    """What it read besides results, for the report's first line."""
    stands_alone: bool = False
    """Whether its text and tables are also a Markdown file, to be pasted elsewhere."""

    @classmethod
    def of(cls, name: str, title: str, lead: str, entries: Sequence[Entry]) -> "Section":
        """Gathers entries. `name` is the anchor, the frame's name and the key in `report.json`."""
        folds = first_opened(entry.fold for entry in entries)
        printed = if_few([part for entry in entries for part in entry.printed])
        data, rows = [entry.data for entry in entries], [r for entry in entries for r in entry.rows]
        return cls(name, title, lead, folds, printed, data={name: data}, frames={name: rows})

    def within(self, anchor: str) -> "Section":
        """Makes it a part of another section, on the page and in `report.json`."""
        return replace(self, anchor=anchor, data={anchor: self.data})


Build = Callable[[Runs], Section | Iterable[Section]]


class Analysis(NamedTuple):
    build: Build
    frames: Mapping[str, Sequence[str]]
    """The columns of each frame that `load` gets from it."""
    as_csv: bool

    def sections(self, runs: Runs) -> list[Section]:
        built = self.build(runs)
        return [built] if isinstance(built, Section) else list(built)


SECTIONS: dict[str, Analysis] = {}


def section(
    name: str, *, as_csv: bool = False, **frames: Sequence[str]
) -> Callable[[Build], Build]:
    """Adds a function of the runs to every report. With `as_csv`, its frames are files too."""

    def register(build: Build) -> Build:
        SECTIONS[name] = Analysis(build, frames, as_csv)
        return build

    return register


def signature(name: str) -> str:
    """Signs a file with its name, by which a later report tells it from a renamed copy.

    Each file of a report says that it is one, so that no list of files can be lost or go stale.
    """
    return f"{CREATOR} [{name}]"


def walk(parts: Sequence[Part], *above: str) -> Iterator[tuple[tuple[str, ...], Part]]:
    """Gives every part but the folds, with the titles of the folds around it."""
    for part in parts:
        if isinstance(part, Fold):
            yield from walk(part.parts, *above, part.title)
        else:
            yield above, part


def first_opened(folds: Iterable[Fold]) -> list[Part]:
    """Opens the first few folds of a section, and leaves the rest closed."""
    return [replace(fold, opened=place < _MOST_OPENED) for place, fold in enumerate(folds)]


def if_few(parts: Sequence[Part]) -> Sequence[Part]:
    """Keeps parts for the terminal, unless they have so many loose tables as to flood it."""
    return parts if sum(isinstance(part, Table) for part in parts) <= _MOST_OPENED else []


def in_even_parts(items: Sequence[T], most: int) -> list[Sequence[T]]:
    size = math.ceil(len(items) / math.ceil(len(items) / most))
    return [items[start : start + size] for start in range(0, len(items), size)]


def titled(title: str, *tables: Table) -> list[Part]:
    """Starts each table's note with what it is of, since a paper shows the table alone."""
    return [replace(table, notes=[" ".join((f"{title}.", *table.notes))]) for table in tables]
