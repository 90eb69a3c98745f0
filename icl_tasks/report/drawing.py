"""Draws an experiment as bars, at the width of a paper's text.

Sizes are worked out here, in inches: Matplotlib's layout engines are too slow for ten models.
"""

import itertools
import math
import textwrap
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator
from matplotlib.transforms import ScaledTranslation

from icl_tasks.report.caveats import caveat_key, caveat_symbols
from icl_tasks.report.curve_parts import curve_figures
from icl_tasks.report.document import scope
from icl_tasks.report.experiments import (
    Bar,
    Cluster,
    FigureSpec,
    Panel,
    averaged_over,
    ceiling,
    legend_of,
)
from icl_tasks.report.figures import CHANCE_LINE, INK, LINE, WIDTH, legend_rows, write_footnote
from icl_tasks.report.findings import Findings
from icl_tasks.report.history_parts import history_figures
from icl_tasks.report.legend import Look
from icl_tasks.report.line_drawing import line_figure
from icl_tasks.report.measures import KINDS, axis_label
from icl_tasks.report.mechanisms_figures import mechanism_drawings
from icl_tasks.report.names import wrapped
from icl_tasks.report.over_k import figure_over_k
from icl_tasks.report.spread_parts import spread_figures

_MARGIN, _TITLE, _PLOT = 0.45, 0.27, 1.15
_WIDEST_BAR = 0.35
_CHARACTERS_PER_INCH = 19
_CLUSTERS_PER_ROW, _FEW = 10, 4

Legend = Mapping[str, Look]


@dataclass(frozen=True)
class _Strip:
    """What one pair of axes shows."""

    panel: Panel
    clusters: Sequence[Cluster]
    slots: int
    """How many clusters it has room for."""
    left: float = 0
    width: float = WIDTH

    @property
    def methods(self) -> set[str]:
        return {cluster.method for cluster in self.clusters}

    @property
    def labels(self) -> list[str]:
        room = int(_CHARACTERS_PER_INCH * (self.width - _MARGIN) / self.slots)
        return [_label(c, room, with_method=len(self.methods) > 1) for c in self.clusters]

    @property
    def height(self) -> float:
        lines = max(label.count("\n") + 1 for label in self.labels)
        return _TITLE + _PLOT + lines * LINE + 0.05


def drawings_of(findings: Findings) -> dict[str, Callable[[], Figure]]:
    """Gives a function that draws each figure of scores, by the name of its files."""
    bars, lines = mechanism_drawings(findings.mechanisms), history_figures(findings.histories)
    lines |= curve_figures(findings.curves) | spread_figures(findings.spreads)
    for name, panels in findings.experiments.items():
        if (spec := findings.specs[name]).over_k:
            lines[name] = figure_over_k(spec, panels)
        else:
            bars[name] = partial(experiment_figure, spec, panels)
    return {**bars, **{name: partial(line_figure, shown) for name, shown in lines.items()}}


def experiment_figure(spec: FigureSpec, panels: Sequence[Panel]) -> Figure:
    looks = legend_of(spec, panels)
    rows, handles, footnote = _rows(panels), _handles(looks, panels), _footnote(panels)
    heights = [max(strip.height for strip in row) for row in rows]
    top = sum(heights) + (footnote.count("\n") + 1) * LINE + 0.08
    height = top + 0.05 + 0.16 * (lines := legend_rows(handles))
    figure = Figure(figsize=(WIDTH, height))
    for row, row_height in zip(rows, heights, strict=True):
        for strip in row:
            left, width = strip.left + _MARGIN, strip.width - _MARGIN - 0.06
            bottom = top - _TITLE - _PLOT
            axes = figure.add_axes((left / WIDTH, bottom / height, width / WIDTH, _PLOT / height))
            _draw(axes, strip, looks)
            axes.set_ylim(0, 100 * ceiling([p for p in panels if p.kind == strip.panel.kind]))
        top -= row_height
    figure.legend(handles=handles, loc="upper center", ncols=math.ceil(len(handles) / lines))
    write_footnote(figure, footnote)
    return figure


def _rows(panels: Sequence[Panel]) -> list[list[_Strip]]:
    strips = [strip for panel in panels for strip in _strips(panel)]
    slots = max(strip.slots for strip in strips)
    if len(strips) == 2 and slots <= _FEW:
        return [[replace(s, left=i * WIDTH / 2, width=WIDTH / 2) for i, s in enumerate(strips)]]
    return [[replace(strip, slots=slots)] for strip in strips]


def _strips(panel: Panel) -> Iterator[_Strip]:
    by_method = [list(found) for _, found in itertools.groupby(panel.clusters, lambda c: c.method)]
    for group in [list(panel.clusters)] if len(panel.clusters) <= _FEW else by_method:
        size = math.ceil(len(group) / math.ceil(len(group) / _CLUSTERS_PER_ROW))
        yield from (_Strip(panel, group[i : i + size], size) for i in range(0, len(group), size))


def _draw(axes: Axes, strip: _Strip, looks: Legend) -> None:
    panel = strip.panel
    _draw_bars(axes, strip, looks)
    if panel.chance is not None:
        axes.axhline(100 * panel.chance, zorder=2.5, **CHANCE_LINE)
    about = [scope(panel.datasets), *([f"k = {panel.k}"] if panel.k else [])]
    about += list(strip.methods) if len(strip.methods) == 1 else []
    axes.set_title(f"{KINDS[panel.kind]}: {', '.join(about)}", y=1)
    for slot, label in enumerate(strip.labels):
        _write_below(axes, slot, label)
    axes.set(xticks=[], xlim=(-0.5, strip.slots - 0.5))
    axes.set_ylabel(axis_label(panel.metric))
    axes.yaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
    axes.grid(axis="y")


def _draw_bars(axes: Axes, strip: _Strip, looks: Legend) -> None:
    clusters = strip.clusters
    widest = _WIDEST_BAR * strip.slots / (strip.width - _MARGIN)
    width = min(0.82 / max(len(cluster.bars) for cluster in clusters), 0.2, widest)
    placed = [
        (slot + width * (index - (len(cluster.bars) - 1) / 2), bar)
        for slot, cluster in enumerate(clusters)
        for index, bar in enumerate(cluster.bars)
    ]
    boxes = [(x - width / 2, x + width / 2, 100 * bar.score.mean) for x, bar in placed]
    corners = [[(left, 0), (left, top), (right, top), (right, 0)] for left, right, top in boxes]
    colours = [looks[bar.variant].colour for _, bar in placed]
    axes.add_collection(PolyCollection(corners, facecolors=colours, edgecolors="w", linewidths=0.4))
    _draw_intervals(axes, placed)
    owners = (cluster for cluster in clusters for _ in cluster.bars)
    for cluster, (x, bar) in zip(owners, placed, strict=True):
        _write_above(axes, x, bar, caveat_symbols(cluster.own_caveats(bar)))


def _write_below(axes: Axes, x: float, text: str) -> None:
    """Writes under the axis. Ticks would do, but take most of a report's time."""
    down = ScaledTranslation(0, -0.04, axes.figure.dpi_scale_trans)
    place = axes.get_xaxis_transform() + down
    axes.text(x, 0, text, transform=place, ha="center", va="top", fontsize=6.2)


def _write_above(axes: Axes, x: float, bar: Bar, text: str) -> None:
    if text:
        top = 100 * (bar.score.high or bar.score.mean)
        axes.text(x, top, text, ha="center", va="bottom", fontsize=6, color=INK)


def _draw_intervals(axes: Axes, placed: Sequence[tuple[float, Bar]]) -> None:
    ends = ((x, bar.score.low, bar.score.high) for x, bar in placed)
    known = [(x, 100 * lo, 100 * hi) for x, lo, hi in ends if lo is not None and hi is not None]
    if known:
        places, lows, highs = zip(*known, strict=True)
        axes.vlines(places, lows, highs, color=INK, linewidth=0.7, zorder=3)


def _label(cluster: Cluster, width: int, *, with_method: bool) -> str:
    name = wrapped(cluster.model, width) + f"\n{cluster.method}" * with_method
    return f"{name} {caveat_symbols(cluster.shared_caveats)}".rstrip()


def _handles(looks: Legend, panels: Sequence[Panel]) -> list[Artist]:
    handles = [Patch(facecolor=look.colour, label=look.name) for look in looks.values()]
    known = any(panel.chance is not None for panel in panels)
    return [*handles, *([Line2D([], [], label="Chance", **CHANCE_LINE)] if known else [])]


def _footnote(panels: Sequence[Panel]) -> str:
    present = {key for panel in panels for cluster in panel.clusters for key in cluster.caveats}
    lines = (f"Vertical lines are 95% intervals. {caveat_key(present)}", averaged_over(panels))
    return "\n".join(textwrap.fill(line, 145) for line in lines if line)
