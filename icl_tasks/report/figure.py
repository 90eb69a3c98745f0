"""Describes a figure by its estimates and their bounds. `plotter` draws it."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from icl_tasks.analysis.caveats import Caveats
from icl_tasks.analysis.intervals import Interval

# Okabe and Ito's hues. A variant that takes something from another is a lighter shade of it, and
# the shares of correct labels darken in order, so they also read in grey.
COLOURS: Mapping[str, str] = {
    "no_demos": "#9aa0a6",
    "gold_labels": "#e69f00",
    "random_labels": "#0072b2",
    "correct75": "#d9772b",
    "correct50": "#b8544f",
    "correct25": "#8a4470",
    "correct0": "#4f3d80",
    "manual_gold_labels": "#f6d98b",
    "manual_random_labels": "#8ccbf0",
    "ood_inputs": "#009e73",
    "no_inputs": "#b3e5d3",
    "random_words": "#882255",
    "no_labels": "#e3aecb",
    "prior_labels": "#8ccbf0",
    "permuted_labels": "#882255",
    "abstract_labels": "#009e73",
}
_SPARE_COLOURS = ("#cc79a7", "#d55e00", "#44aa99", "#999933", "#332288")


class Look(NamedTuple):
    """A line's name in the legend, if it has one, and its colour."""

    name: str = ""
    colour: str = _SPARE_COLOURS[-1]


class Point(NamedTuple):
    x: float
    value: Interval
    caveats: Caveats = Caveats()
    ringed: bool = False


class Line(NamedTuple):
    look: Look
    points: Sequence[Point]

    def with_caveats(self, caveats: Caveats, at: int) -> "Line":
        """Writes the caveats of the whole line above one of its points."""
        points = [*self.points]
        points[at] = points[at]._replace(caveats=caveats)
        return self._replace(points=points)


class HeatMap(NamedTuple):
    label: str
    rows: Sequence[Sequence[float]]
    most: float = 1
    """The colours run from 0 to this."""


@dataclass(frozen=True)
class Plot:
    """One panel. Those of a figure that have the same `y_label` share their range."""

    title: str
    x_label: str
    y_label: str
    lines: Sequence[Line] = ()
    chance: float | None = None
    style: Literal["lines", "dots", "bars"] = "lines"
    zero_line: bool = False
    unit: float = 100
    """What its values are multiplied by. Fractions are drawn in points."""
    doubling: bool = False
    """Whether the x axis is logarithmic, with a tick at each value."""
    categories: Sequence[str] = ()
    """The names of x = 0, 1, 2 and so on, if x is no quantity."""
    vertical_lines: Sequence[tuple[float, Look]] = ()
    heat_map: HeatMap | None = None
    """In place of lines."""
    note: str = ""
    """What the footnote says of this panel alone."""

    @property
    def points(self) -> list[Point]:
        return [point for line in self.lines for point in line.points]


@dataclass(frozen=True)
class Figure:
    name: str
    """That of its files."""
    description: str
    plots: Sequence[Plot]
    note: str = ""
    """Says what was averaged, since a figure is read without its report."""
    columns: int | None = None


def looks_of(labels: Mapping[str, str]) -> dict[str, Look]:
    """Colours the variants of one figure, which come with their labels."""
    spare = itertools.cycle(_SPARE_COLOURS)
    return {name: Look(label, COLOURS.get(name) or next(spare)) for name, label in labels.items()}
