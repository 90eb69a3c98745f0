"""Describes a figure of lines, such as scores over k or over training. `line_drawing` draws it."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple

from icl_tasks.analysis.intervals import Interval
from icl_tasks.report.caveats import Caveats
from icl_tasks.report.legend import Look


class Point(NamedTuple):
    x: float | datetime
    value: Interval
    caveats: Caveats
    ringed: bool = False


class Line(NamedTuple):
    look: Look
    """Its colour, and its name in the legend if it has one."""
    points: Sequence[Point]
    joined: bool = True


@dataclass(frozen=True)
class Plot:
    """One pair of axes. Plots with the same `y_label` share their range."""

    title: str
    y_label: str
    lines: Sequence[Line]
    chance: float | None = None
    of_differences: bool = False
    """Whether it has a line at zero."""
    unit: float = 100
    """What its values are multiplied by. Fractions are drawn in points."""
    marks: Sequence[tuple[float, Look]] = ()
    """Where vertical lines stand."""


@dataclass(frozen=True)
class LineFigure:
    x_label: str
    plots: Sequence[Plot]
    note: str
    """Says what was averaged, since a figure is read without its report."""
    doubling: bool = False
    """Whether the x axis is logarithmic, with a tick at each value."""
    categories: Sequence[str] = ()
    """The names of x = 0, 1, 2 and so on, if x is no quantity."""
