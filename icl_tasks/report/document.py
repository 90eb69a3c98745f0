"""The parts of a report as a reader meets them. The page, Markdown, LaTeX and terminal show these.

All strings are plain text. Whoever shows them escapes them.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, TypeVar

from icl_tasks.analysis.intervals import Interval
from icl_tasks.report.caveats import Caveats

T = TypeVar("T")

_MOST_OPENED = 4

UNDEFINED = "n/a"

Style = Literal["text", "number", "above", "below", "neither"]


@dataclass(frozen=True)
class Cell:
    text: str
    detail: str = ""
    style: Style = "text"
    caveats: Caveats = field(default_factory=dict)


@dataclass(frozen=True)
class Row:
    cells: tuple[Cell, ...]
    drawn: Interval | None = None
    """The interval that the page draws beside the cells."""


@dataclass(frozen=True)
class ReportTable:
    """A table, for any of the formats that a report is shown in."""

    title: str
    headers: tuple[str, ...]
    rows: Sequence[Row]
    notes: Sequence[str] = ()
    reference: float | None = None
    """Where the line through the drawn intervals stands: zero, or chance."""
    name: str = ""
    """The name of its LaTeX file, once `with_named_tables` has given it one."""

    @property
    def file(self) -> str:
        return f"tables/{self.name}.tex"

    @property
    def columns(self) -> list[tuple[Cell, ...]]:
        return list(zip(*(row.cells for row in self.rows), strict=True))

    @property
    def extent(self) -> tuple[float, float] | None:
        """The range of the drawn intervals and the reference, with a margin."""
        drawn = [row.drawn for row in self.rows if row.drawn]
        ends = [end for found in drawn for end in (found.low, found.mean, found.high)]
        known = [end for end in (*ends, self.reference) if end is not None]
        if not drawn:
            return None
        margin = max(0.05 * (max(known) - min(known)), 0.005)
        return min(known) - margin, max(known) + margin


@dataclass(frozen=True)
class Fold:
    """Parts that the reader opens."""

    title: str
    parts: Sequence["Part"]
    opened: bool = False


@dataclass(frozen=True)
class Definitions:
    terms: Sequence[tuple[str, str]]


@dataclass(frozen=True)
class Chart:
    """An experiment's figure. `name` is also that of its files."""

    name: str


@dataclass(frozen=True)
class Picture:
    """A figure that the page shows as it is in its SVG file."""

    name: str
    description: str


@dataclass(frozen=True)
class Section:
    anchor: str
    title: str
    lead: str
    parts: Sequence["Part"]


Part = ReportTable | Fold | Definitions | Chart | Picture | str


def points(value: float | None, sign: str = "") -> str:
    return UNDEFINED if value is None else f"{100 * value:{sign}z.1f}"


def bounds(found: Interval, sign: str = "") -> str:
    return "" if found.low is None else f"{points(found.low, sign)} to {points(found.high, sign)}"


def number(text: str) -> Cell:
    return Cell(text, style="number")


def score_cell(found: Interval) -> Cell:
    return Cell(points(found.mean), bounds(found), "number")


def difference_cell(found: Interval) -> Cell:
    return Cell(points(found.mean, "+"), bounds(found, "+"), "number")


def reading_cell(
    found: Interval, caveats: Caveats, above: str = "gain", below: str = "loss"
) -> Cell:
    if found.low is None:
        cause = "needs --log_samples" if "no_predictions" in caveats else "too few examples"
        return Cell("no interval", cause, "neither")
    if not found.excludes_zero:
        return Cell("not distinguishable", style="neither")
    return Cell(above, style="above") if found.mean > 0 else Cell(below, style="below")


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def scope(datasets: Mapping[str, int]) -> str:
    """Names the dataset, or counts them."""
    return next(iter(datasets)) if len(datasets) == 1 else counted(len(datasets), "dataset")


def coverage(datasets: Mapping[str, int], left_out: Iterable[str]) -> str:
    """Says which datasets an average is over, and which it is not over."""
    sizes = set(datasets.values())
    if len(sizes) == 1:
        each = " of each" if len(datasets) > 1 else ""
        named = f"{', '.join(datasets)} ({counted(sizes.pop(), 'example')}{each})"
    else:
        (first, size), *rest = datasets.items()
        others = (f"{name} ({count:,})" for name, count in rest)
        named = ", ".join((f"{first} ({counted(size, 'example')})", *others))
    omitted = ", ".join(left_out)
    start = "Mean over" if len(datasets) > 1 else "On"
    return f"{start} {named}." + (f" Left out: {omitted}." if omitted else "")


def first_opened(folds: Iterable[Fold]) -> list[Part]:
    """Opens the first few folds of a section, and leaves the rest closed."""
    return [replace(fold, opened=place < _MOST_OPENED) for place, fold in enumerate(folds)]


def figure_names(stem: str, studies: Sequence[T]) -> dict[str, T]:
    """Names the files of the studies' figures: `curve_1`, `curve_2` and so on."""
    return {f"{stem}_{index}": study for index, study in enumerate(studies, start=1)}
