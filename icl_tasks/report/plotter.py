"""Draws figures as PDF and SVG, always with the same bytes, at the width of a paper's text.

Sizes are worked out here, in inches: Matplotlib's layout engines are too slow for ten models.
"""

import io
import itertools
import math
import re
import textwrap
import warnings
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from statistics import median
from string import ascii_lowercase
from typing import Any

import matplotlib.figure
import matplotlib.style
import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import EngFormatter, MaxNLocator, NullLocator
from matplotlib.transforms import ScaledTranslation

from icl_tasks.analysis.caveats import CAVEATS, merged
from icl_tasks.report.document import CREATOR, signature
from icl_tasks.report.figure import Figure, Line, Look, Plot

_TEXT_WIDTH, _COLUMN_WIDTH = 6.75, 3.25
_LEFT, _RIGHT, _PLOT, _LINE, _COLOUR_BAR = 0.47, 0.1, 1.15, 0.115, 0.6
_CHARACTERS_PER_INCH, _NARROWEST_LABEL, _WIDEST_BAR = 17, 0.55, 0.35
_MOST_WHISKERS, _MOST_TICKS, _MOST_MARKERS = 8, 9, 40
_INK = "#222222"
_CHANCE_LINE: Mapping[str, Any] = {"color": _INK, "linewidth": 0.7, "linestyle": (0, (4, 2))}
_SYMBOLS: Mapping[str, Any] = {"ha": "center", "va": "bottom", "size": 6, "zorder": 4}
_PLATE = {"facecolor": "w", "linewidth": 0, "pad": 0.5}
_UNDATED = {"pdf": {"CreationDate": None}, "svg": {"Date": None}}
_STYLE = {
    "font.size": 7,
    "axes.titlesize": 7,
    "axes.labelpad": 2,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.linewidth": 0.6,
    "axes.axisbelow": True,
    "grid.color": "#e4e4e4",
    "grid.linewidth": 0.5,
    "legend.frameon": False,
    "pdf.fonttype": 42,  # publishers refuse Type 3
    "svg.fonttype": "none",
    "svg.hashsalt": CREATOR,
    "text.parse_math": False,
}


def figure_files(figure: Figure, *, as_panel: bool = False) -> dict[str, bytes]:
    """Gives a figure's files by their paths. A panel has a column's width, and no footnote."""
    files = {}
    with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # the SVG file still has the text
        drawn, signed = draw(figure, as_panel=as_panel), {"Creator": signature(figure.name)}
        for suffix, undated in _UNDATED.items():
            drawn.savefig(content := io.BytesIO(), format=suffix, metadata={**signed, **undated})
            files[f"figures/{figure.name}.{suffix}"] = content.getvalue()
    return files


def lettered(figure: Figure) -> dict[str, Plot]:
    """Gives the panels of a figure by their letters: a to z, then aa and so on."""
    words = (itertools.product(ascii_lowercase, repeat=size) for size in itertools.count(1))
    return dict(zip(map("".join, itertools.chain.from_iterable(words)), figure.plots, strict=False))


def footnote(figure: Figure) -> str:
    """Explains a figure's intervals and symbols, and says what it is of."""
    points = [point for plot in figure.plots for point in plot.points]
    has_bands = any(_has_band(line, plot) for plot in figure.plots for line in plot.lines)
    intervals = f"{'Bands' if has_bands else 'Vertical lines'} are 95% intervals."
    caveats = merged(point.caveats for point in points)
    key = "; ".join(f"{CAVEATS[k].symbol} {CAVEATS[k].label}{caveats.where(k)}" for k in caveats)
    said = [intervals * any(point.value.low is not None for point in points), key and f"{key}."]
    said += [figure.note, *dict.fromkeys(plot.note for plot in figure.plots)]
    return " ".join(filter(None, said))


def draw(figure: Figure, *, as_panel: bool = False) -> matplotlib.figure.Figure:
    plots, width = figure.plots, _COLUMN_WIDTH if as_panel else _TEXT_WIDTH
    columns = figure.columns or (2 if len(plots) in (2, 4) else 3 if len(plots) <= 9 else 4)
    cell = width / (columns := min(columns, len(plots)))
    inner = cell - _LEFT - _RIGHT - _COLOUR_BAR * any(plot.heat_map for plot in plots)
    titles = [
        wrapped(f"({letter}) " * (len(plots) > 1) + plot.title, int(_CHARACTERS_PER_INCH * inner))
        for letter, plot in lettered(figure).items()
    ]
    above = 0.1 + _LINE * max(title.count("\n") + 1 for title in titles)
    row = above + _PLOT + max(_room_below(plot, inner) for plot in plots)
    note = "" if as_panel else textwrap.fill(footnote(figure), 145)
    looks = dict.fromkeys(line.look for plot in plots for line in plot.lines)
    markers = dict(zip(looks, itertools.cycle("osD^vP")))  # so that lines differ in grey too
    handles = list(_legend(plots, markers))
    longest = max((len(str(handle.get_label())) for handle in handles), default=1)
    legend_rows = math.ceil(len(handles) / min(5, max(int(17 * width) // (longest + 7), 1)))
    top = row * math.ceil(len(plots) / columns) + len(note.splitlines()) * _LINE + 0.05
    height = top + 0.05 + 0.16 * legend_rows
    drawn = matplotlib.figure.Figure(figsize=(width, height))
    for index, (plot, title) in enumerate(zip(plots, titles, strict=True)):
        left, bottom = index % columns * cell + _LEFT, top - index // columns * row - above - _PLOT
        axes = drawn.add_axes((left / width, bottom / height, inner / width, _PLOT / height))
        axes.set_title(title, y=1, loc="left")
        axes.tick_params(labelsize=6, length=2, pad=2)
        axes.set(xlabel=plot.x_label, ylabel=plot.y_label)
        if plot.heat_map:
            _draw_heat_map(axes, *plot.heat_map)
        else:
            _scale_axes(axes, plot, plots, inner)
            _draw_plot(axes, plot, markers, inner)
    if handles:
        drawn.legend(handles=handles, loc="upper center", ncols=-(-len(handles) // legend_rows))
    drawn.text(0.01, 0.04 / height, note, va="bottom", fontsize=6, color="#555555")
    return drawn


def wrapped(text: str, width: int) -> str:
    """Breaks a label into lines, between the pieces of a name if it can. A seventh line is cut."""
    lines = []
    for name in text.split("\n"):
        lines.append("")
        for word in re.split(r"(?<=[/ =_-])|(?=[@+#])", name):
            humps = re.split(r"(?<=[a-z]{4})(?=[A-Z][a-z])", word)
            for piece in humps if len(word) > width + 1 else [word]:
                fits = len(lines[-1] + piece.rstrip()) <= width
                lines[-1:] = [lines[-1] + piece] if fits else [lines[-1], piece]
    lines = [part for line in lines for part in textwrap.wrap(line, width + 1)]
    return "\n".join(lines if len(lines) <= 6 else [*lines[:3], "…", *lines[-2:]])


def _legend(plots: Sequence[Plot], markers: Mapping[Look, str]) -> Iterator[Artist]:
    for look in (look for look in markers if look.name):
        style = _line_style(plots[0], look, markers)
        is_bar = plots[0].style == "bars"
        yield Patch(color=look.colour, label=look.name) if is_bar else Line2D([], [], **style)
    if any(plot.chance is not None for plot in plots):
        yield Line2D([], [], label="Chance", **_CHANCE_LINE)


def _line_style(plot: Plot, look: Look, markers: Mapping[Look, str]) -> dict[str, Any]:
    style = {"color": look.colour, "label": look.name, "marker": markers[look], "markersize": 2.6}
    return style | {"linewidth": int(plot.style == "lines")}


def _category_labels(plot: Plot, width: float) -> tuple[dict[int, str], bool]:
    """Gives the labels that have room, by their x, and whether they have to stand upright."""
    slot, labels = width / max(len(plot.categories), 1), [*enumerate(plot.categories)]
    if slot >= _NARROWEST_LABEL:
        return {x: wrapped(label, int(19 * slot)) for x, label in labels}, False
    kept, lines = labels[:: -math.ceil(_LINE / slot)], max(int(slot / _LINE), 1)
    return {x: _in_lines(label.replace("\n", ", "), lines) for x, label in kept}, True


def _in_lines(label: str, most: int) -> str:
    """Wraps a long label. None is cut, since names often differ only at their ends."""
    texts = (wrapped(label, width) for width in itertools.count(24, 2))
    return next(text for text in texts if text.count("\n") < most)


def _room_below(plot: Plot, width: float) -> float:
    labels, upright = _category_labels(plot, width)
    texts = (label.split("\n") for label in labels.values())
    sizes = (max(map(len, lines)) * 0.052 if upright else len(lines) * _LINE for lines in texts)
    return max(sizes, default=_LINE) + (0.3 if plot.x_label else 0.1)


def _scale_axes(axes: Axes, plot: Plot, plots: Sequence[Plot], width: float) -> None:
    """Scales x for all of a figure's plots, and y for those with the same label."""
    alike = [other for other in plots if other.y_label == plot.y_label]
    ends = [end for other in alike for point in other.points for end in vars(point.value).values()]
    ends += [0 if other.zero_line else other.chance for other in alike]
    known = [end for end in ends if end is not None and math.isfinite(end)] or [0]
    margin = max(0.08 * (max(known) - min(known)), 0.01)
    low, high = min(known) - margin, max(known) + margin
    if plot.style == "bars":
        low, high = 0, min(math.ceil(10 * max(known) + 0.1), 10) / 10
    axes.set_ylim(plot.unit * low, plot.unit * high)
    axes.yaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
    axes.grid(axis="y")
    if plot.categories:  # as plain text: ticks would take most of a report's time
        labels, upright = _category_labels(plot, width)
        below = axes.get_xaxis_transform() + ScaledTranslation(
            0, -0.04, axes.figure.dpi_scale_trans
        )
        for x, label in labels.items():
            axes.text(
                x, 0, label, transform=below, ha="center", va="top", size=6, rotation=90 * upright
            )
        axes.set(xticks=[], xlim=(-0.5, len(plot.categories) - 0.5))
        axes.xaxis.set_label_coords(0.5, (0.23 - _room_below(plot, width)) / _PLOT)
        return
    xs = sorted({point.x for other in plots for point in other.points}) or [0]
    least = next((x for x in xs if x > 0), 1)
    if plot.doubling:
        axes.set_xscale("symlog", base=2, linthresh=least, linscale=0.5)
        ticks = xs[:: math.ceil(len(xs) / _MOST_TICKS)]
        axes.set_xticks(ticks, [f"{tick:g}" for tick in ticks])
    else:
        if median(xs) < xs[-1] / 10:  # as Pythia's steps are: 1, 2, 4, ..., 143,000
            axes.set_xscale("symlog", linthresh=10 ** math.floor(math.log10(least)))
            axes.xaxis.get_major_locator().set_params(numticks=5)  # type: ignore[call-arg]
        else:
            axes.xaxis.set_major_locator(MaxNLocator(5, integer=True, steps=[1, 2, 5, 10]))
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.xaxis.set_minor_locator(NullLocator())
    axes.update_datalim([(xs[0], 0), (xs[-1], 0)])


def _has_band(line: Line, plot: Plot) -> bool:
    return plot.style == "lines" and len(line.points) > _MOST_WHISKERS


def _draw_plot(axes: Axes, plot: Plot, markers: Mapping[Look, str], width: float) -> None:
    if not any(math.isfinite(point.value.mean) for point in plot.points):
        axes.text(0.5, 0.5, "undefined", ha="center", transform=axes.transAxes)
        return  # a lone line at zero would pass for the result
    is_bars = plot.style == "bars"
    for line in _draw_bars(axes, plot, width) if is_bars else plot.lines:
        xs, colour = [point.x for point in line.points], _INK if is_bars else line.look.colour
        ends = [(point.value.low, point.value.mean, point.value.high) for point in line.points]
        lows, means, highs = plot.unit * np.array(ends, float).T  # what is absent leaves a gap
        if not is_bars:
            every = math.ceil(len(xs) / _MOST_MARKERS) if plot.style == "lines" else 1
            axes.plot(xs, means, zorder=3, markevery=every, **_line_style(plot, line.look, markers))
        if _has_band(line, plot):
            axes.fill_between(xs, lows, highs, color=colour, alpha=0.2, linewidth=0)
        else:
            axes.vlines(xs, lows, highs, color=colour, linewidth=0.7, zorder=3)
        for point, top in zip(line.points, np.fmax(means, highs), strict=True):
            if point.ringed:
                axes.plot(point.x, top, "o", color=colour, fillstyle="none", markersize=7, zorder=4)
            if (symbols := point.caveats.symbols) and is_bars:  # at its foot, one above the other
                axes.text(point.x, 3, "\n".join(symbols), bbox=_PLATE, **_SYMBOLS)
            elif symbols:
                axes.text(point.x, top, symbols, color=colour, **_SYMBOLS)
    for x, look in plot.vertical_lines:
        axes.axvline(x, color=look.colour, linewidth=0.8, linestyle=":")
    if plot.chance is not None:
        axes.axhline(plot.unit * plot.chance, zorder=2.5, **_CHANCE_LINE)
    if plot.zero_line:
        axes.axhline(0, color=_INK, linewidth=0.6)


def _draw_bars(axes: Axes, plot: Plot, width: float) -> list[Line]:
    """Sets the bars of each category side by side. Gives their points where the bars stand."""
    clusters = defaultdict(list)
    for line in plot.lines:
        for point in line.points:
            clusters[point.x].append((line.look.colour, point))
    widest = _WIDEST_BAR * len(plot.categories) / width
    half = min(0.82 / max(map(len, clusters.values())), 0.2, widest) / 2
    bars = [
        (colour, point._replace(x=x + half * (2 * place + 1 - len(cluster))))
        for x, cluster in clusters.items()
        for place, (colour, point) in enumerate(cluster)
    ]
    colours, points = zip(*bars, strict=True)
    boxes = ((point.x - half, point.x + half, plot.unit * point.value.mean) for point in points)
    corners = [[(left, 0), (left, top), (right, top), (right, 0)] for left, right, top in boxes]
    axes.add_collection(PolyCollection(corners, facecolors=colours, edgecolors="w", linewidths=0.4))
    return [Line(Look(), points)]


def _draw_heat_map(axes: Axes, label: str, rows: Sequence[Sequence[float]], most: float) -> None:
    """Rows may be short."""
    rows = [[*row, *[math.nan] * (max(map(len, rows)) - len(row))] for row in rows]
    xs, ys = (np.arange(len(cells) + 1) - 0.5 for cells in (rows[0], rows))
    cells = axes.pcolormesh(xs, ys, rows, cmap="Blues", clim=(0, most if most > 0 else 1))
    cells.set_cmap(cells.cmap.with_extremes(bad="0.8"))  # white would pass for 0
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_locator(MaxNLocator(8, integer=True, min_n_ticks=1))
    axes.invert_yaxis()
    axes.figure.colorbar(cells, cax=axes.inset_axes((1.01, 0, 0.02, 1)), label=label)
