"""A report's sections and their parts, for the page, Markdown, LaTeX, the terminal and `load`.

All strings are plain text. Whoever shows them escapes them.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple

from icl_tasks.analysis.caveats import Caveats
from icl_tasks.analysis.intervals import Interval
from icl_tasks.analysis.table import Runs
from icl_tasks.report.figure import Figure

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


def walk(parts: Sequence[Part], *above: str) -> Iterator[tuple[tuple[str, ...], Part]]:
    """Gives every part but the folds, with the titles of the folds around it."""
    for part in parts:
        yield from (
            walk(part.parts, *above, part.title) if isinstance(part, Fold) else [(above, part)]
        )


def first_opened(folds: Iterable[Fold]) -> list[Part]:
    """Opens the first few folds of a section, and leaves the rest closed."""
    return [replace(fold, opened=place < _MOST_OPENED) for place, fold in enumerate(folds)]


def if_few(tables: Sequence[Table]) -> Sequence[Table]:
    """Keeps tables for the terminal, unless they would flood it."""
    return tables if len(tables) <= _MOST_OPENED else []


def titled(title: str, tables: Iterable[Table]) -> list[Part]:
    """Starts each table's note with what it is of, since a paper shows the table alone."""
    return [replace(table, notes=[" ".join((f"{title}.", *table.notes))]) for table in tables]
