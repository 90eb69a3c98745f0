"""Draws an experiment at the width of a paper's text.

Sizes are worked out here, in inches: Matplotlib's layout engines are too slow for ten models.
"""

import itertools
import math
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator
from matplotlib.transforms import ScaledTranslation

from icl_tasks.report.caveats import CAVEATS, Caveats
from icl_tasks.report.document import KINDS, MEASURES, coverage, scope
from icl_tasks.report.experiments import Bar, Cluster, FigureSpec, Panel, ceiling, legend_of
from icl_tasks.report.legend import Look
from icl_tasks.report.names import name_pieces

_WIDTH, _MARGIN, _TITLE, _PLOT, _LINE = 6.75, 0.45, 0.27, 1.15, 0.115
_WIDEST_BAR = 0.35
_CHARACTERS_PER_INCH = 19
_CLUSTERS_PER_ROW, _KS_PER_ROW, _FEW = 10, 50, 4
_NAMED_DATASETS = 6
_LEGEND_CHARACTERS = 105
_SPELT_OUT = {
    "one_class": "the model nearly always predicts one class",
    "fewer_demos": "not all k demonstrations fit the window",
}
_INK = "#222222"
_CHANCE: Mapping[str, Any] = {"color": _INK, "linewidth": 0.7, "linestyle": (0, (4, 2))}
_MARKERS = {"gold_labels": "o", "random_labels": "s"}

Legend = Mapping[str, Look]


@dataclass(frozen=True)
class _Strip:
    """What one pair of axes shows."""

    panel: Panel
    clusters: Sequence[Cluster]
    slots: int
    """How many clusters it has room for."""
    left: float = 0
    width: float = _WIDTH

    @property
    def methods(self) -> set[str]:
        return {cluster.method for cluster in self.clusters}

    @property
    def labels(self) -> list[str]:
        room = int(_CHARACTERS_PER_INCH * (self.width - _MARGIN) / self.slots)
        return [_label(c, room, with_method=len(self.methods) > 1) for c in self.clusters]

    @property
    def height(self) -> float:
        lines = max(label.count("\n") + 1 for label in self.labels) + (self.panel.k is None)
        return _TITLE + _PLOT + lines * _LINE + 0.05


def experiment_figure(spec: FigureSpec, panels: Sequence[Panel]) -> Figure:
    looks = legend_of(spec, panels)
    rows, handles, footnote = _rows(panels), _handles(looks, panels), _footnote(panels)
    longest = max(len(look.name) for look in looks.values())
    legend_rows = math.ceil(len(handles) / min(5, max(_LEGEND_CHARACTERS // longest, 1)))
    heights = [max(strip.height for strip in row) for row in rows]
    top = sum(heights) + (footnote.count("\n") + 1) * _LINE + 0.08
    height = top + 0.05 + 0.16 * legend_rows
    figure = Figure(figsize=(_WIDTH, height))
    for row, row_height in zip(rows, heights, strict=True):
        for strip in row:
            left, width = strip.left + _MARGIN, strip.width - _MARGIN - 0.06
            bottom = top - _TITLE - _PLOT
            axes = figure.add_axes((left / _WIDTH, bottom / height, width / _WIDTH, _PLOT / height))
            _draw(axes, strip, looks)
            axes.set_ylim(0, 100 * ceiling([p for p in panels if p.kind == strip.panel.kind]))
        top -= row_height
    figure.legend(handles=handles, loc="upper center", ncols=math.ceil(len(handles) / legend_rows))
    figure.text(0.01, 0.04 / height, footnote, va="bottom", fontsize=6, color="#555555")
    return figure


def _rows(panels: Sequence[Panel]) -> list[list[_Strip]]:
    strips = [strip for panel in panels for strip in _strips(panel)]
    slots = max(strip.slots for strip in strips)
    if len(strips) == 2 and slots <= (2 if panels[0].k is None else _FEW):
        return [[replace(s, left=i * _WIDTH / 2, width=_WIDTH / 2) for i, s in enumerate(strips)]]
    return [[replace(strip, slots=slots)] for strip in strips]


def _strips(panel: Panel) -> Iterator[_Strip]:
    by_method = [list(found) for _, found in itertools.groupby(panel.clusters, lambda c: c.method)]
    most = max(min(_CLUSTERS_PER_ROW, _KS_PER_ROW // len(_ks(panel))), 1)
    for group in [list(panel.clusters)] if len(panel.clusters) <= _FEW else by_method:
        size = math.ceil(len(group) / math.ceil(len(group) / most))
        yield from (_Strip(panel, group[i : i + size], size) for i in range(0, len(group), size))


def _ks(panel: Panel) -> list[int]:
    return sorted({bar.k for cluster in panel.clusters for bar in cluster.bars})


def _draw(axes: Axes, strip: _Strip, looks: Legend) -> None:
    panel = strip.panel
    (_draw_lines if panel.k is None else _draw_bars)(axes, strip, looks)
    if panel.chance is not None:
        axes.axhline(100 * panel.chance, zorder=2.5, **_CHANCE)
    about = [scope(panel.datasets), *([f"k = {panel.k}"] if panel.k else [])]
    about += list(strip.methods) if len(strip.methods) == 1 else []
    axes.set_title(f"{KINDS[panel.kind]}: {', '.join(about)}", y=1)
    for slot, label in enumerate(strip.labels):
        _write_below(axes, slot, label, lines_down=int(panel.k is None), size=6.2)
    axes.set(xticks=[], xlim=(-0.5, strip.slots - 0.5))
    measure = MEASURES[panel.kind]
    axes.set_ylabel(f"{measure[0].upper()}{measure[1:]} (%)")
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
    _draw_intervals(axes, placed, _INK)
    owners = (cluster for cluster in clusters for _ in cluster.bars)
    for cluster, (x, bar) in zip(owners, placed, strict=True):
        _write_above(axes, x, bar, _symbols(cluster.own_caveats(bar)), _INK)


def _draw_lines(axes: Axes, strip: _Strip, looks: Legend) -> None:
    panel, clusters = strip.panel, strip.clusters
    ks = _ks(panel)
    offsets = {k: 0.86 * ((index + 0.5) / len(ks) - 0.5) for index, k in enumerate(ks)}
    for (slot, cluster), variant in itertools.product(enumerate(clusters), looks):
        nudge = {"gold_labels": -0.07, "random_labels": 0.07}.get(variant, 0) / len(ks)
        placed = [(slot + offsets[b.k] + nudge, b) for b in cluster.bars if b.variant == variant]
        places, heights = [x for x, _ in placed], [100 * bar.score.mean for _, bar in placed]
        axes.plot(places, heights, zorder=3, **_line(variant, looks))
        _draw_intervals(axes, placed, looks[variant].colour)
        for x, bar in placed:
            _write_above(axes, x, bar, _symbols(cluster.own_caveats(bar)), looks[variant].colour)
    for slot, k in itertools.product(range(len(clusters)), ks):
        _write_below(axes, slot + offsets[k], str(k), lines_down=0, size=5)


def _write_below(axes: Axes, x: float, text: str, lines_down: int, size: float) -> None:
    """Writes under the axis. Ticks would do, but take most of a report's time."""
    down = ScaledTranslation(0, -0.04 - lines_down * _LINE, axes.figure.dpi_scale_trans)
    place = axes.get_xaxis_transform() + down
    axes.text(x, 0, text, transform=place, ha="center", va="top", fontsize=size)


def _write_above(axes: Axes, x: float, bar: Bar, text: str, colour: str) -> None:
    if text:
        top = 100 * (bar.score.high or bar.score.mean)
        axes.text(x, top, text, ha="center", va="bottom", fontsize=6, color=colour)


def _draw_intervals(axes: Axes, placed: Sequence[tuple[float, Bar]], colour: str) -> None:
    ends = ((x, bar.score.low, bar.score.high) for x, bar in placed)
    known = [(x, 100 * lo, 100 * hi) for x, lo, hi in ends if lo is not None and hi is not None]
    if known:
        places, lows, highs = zip(*known, strict=True)
        axes.vlines(places, lows, highs, color=colour, linewidth=0.7, zorder=3)


def _line(variant: str, looks: Legend) -> dict[str, Any]:
    marker = _MARKERS.get(variant, "D")
    return {"color": looks[variant].colour, "marker": marker, "markersize": 3, "linewidth": 1}


def _label(cluster: Cluster, width: int, *, with_method: bool) -> str:
    lines = [""]
    for piece in name_pieces(cluster.model, width + 1):
        fits = len(lines[-1] + piece.rstrip()) <= width
        lines[-1:] = [lines[-1] + piece] if fits else [lines[-1], piece]
    lines = [part for line in lines for part in textwrap.wrap(line, width + 1)]
    lines = lines if len(lines) <= 6 else [*lines[:3], "…", *lines[-2:]]
    lines += [cluster.method] if with_method else []
    return "\n".join(lines) + f" {_symbols(cluster.shared_caveats)}".rstrip()


def _symbols(caveats: Caveats) -> str:
    return "".join(CAVEATS[key].symbol for key in caveats)


def _handles(looks: Legend, panels: Sequence[Panel]) -> list[Artist]:
    handles: list[Artist] = [
        Line2D([], [], label=look.name, **_line(variant, looks))
        if panels[0].k is None
        else Patch(facecolor=look.colour, label=look.name)
        for variant, look in looks.items()
    ]
    known = any(panel.chance is not None for panel in panels)
    return [*handles, *([Line2D([], [], label="Chance", **_CHANCE)] if known else [])]


def _footnote(panels: Sequence[Panel]) -> str:
    """Says what was averaged, since a figure is read without its report."""
    present = {key for panel in panels for cluster in panel.clusters for key in cluster.caveats}
    labels = {key: caveat.label for key, caveat in CAVEATS.items()} | _SPELT_OUT
    caveats = [f"{CAVEATS[key].symbol} {label}" for key, label in labels.items() if key in present]
    parts = ["Small numbers are k."] if panels[0].k is None else []
    parts.append("Vertical lines are 95% intervals.")
    parts += [f"On at least one dataset: {'; '.join(caveats)}."] if caveats else []
    sentences = [" ".join(parts)]
    for panel in panels:
        if len(panel.datasets) <= _NAMED_DATASETS:
            said = coverage(panel.datasets, ())
            sentences.append(f"{KINDS[panel.kind]}: {said[0].lower()}{said[1:]}")
    lines = (sentences[0], " ".join(dict.fromkeys(sentences[1:])))
    return "\n".join(textwrap.fill(line, 145) for line in lines if line)
