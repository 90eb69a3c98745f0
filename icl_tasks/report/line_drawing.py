"""Draws a `LineFigure` as a grid of plots, at the width of a paper's text."""

import itertools
import math
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime, timedelta
from statistics import median
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter, MaxNLocator, NullLocator

from icl_tasks.report.caveats import caveat_key, caveat_symbols
from icl_tasks.report.figures import CHANCE_LINE, INK, LINE, WIDTH, legend_rows, write_footnote
from icl_tasks.report.legend import Look
from icl_tasks.report.lines import Line, LineFigure, Plot, Point
from icl_tasks.report.names import wrapped

_LEFT, _RIGHT, _BELOW, _PLOT = 0.47, 0.1, 0.45, 1.15
_TITLE_CHARACTERS_PER_INCH, _INCHES_PER_DATE = 17, 0.9
_MOST_WHISKERS, _MOST_TICKS, _MOST_MARKERS = 8, 9, 40
_MARKERS = "osD^vP"


def line_figure(shown: LineFigure) -> Figure:
    columns = {1: 2, 2: 2, 4: 2}.get(len(shown.plots), 3 if len(shown.plots) <= 9 else 4)
    cell = WIDTH / min(columns, len(shown.plots))
    width = cell - _LEFT - _RIGHT
    titles = [wrapped(p.title, int(_TITLE_CHARACTERS_PER_INCH * width)) for p in shown.plots]
    row = 0.1 + LINE * max(title.count("\n") + 1 for title in titles) + _PLOT + _BELOW
    styles, footnote = _styles(shown), _footnote(shown)
    handles = [Line2D([], [], label=look.name, **own) for look, own in styles.items() if look.name]
    if any(plot.chance is not None for plot in shown.plots):
        handles.append(Line2D([], [], label="Chance", **CHANCE_LINE))
    top = row * math.ceil(len(shown.plots) / columns) + (footnote.count("\n") + 1) * LINE + 0.05
    height = top + 0.05 + 0.16 * (rows := legend_rows(handles))
    figure = Figure(figsize=(WIDTH, height))
    for index, (plot, title) in enumerate(zip(shown.plots, titles, strict=True)):
        left, bottom = index % columns * cell + _LEFT, top - (index // columns + 1) * row + _BELOW
        axes = figure.add_axes((left / WIDTH, bottom / height, width / WIDTH, _PLOT / height))
        _scale_x(axes, shown, width)
        _draw(axes, plot, styles)
        axes.set_title(title, y=1, fontsize=7)
        axes.set_ylim(*_range([other for other in shown.plots if other.y_label == plot.y_label]))
    if handles:
        figure.legend(handles=handles, loc="upper center", ncols=math.ceil(len(handles) / rows))
    write_footnote(figure, footnote)
    return figure


def _styles(shown: LineFigure) -> dict[Look, dict[str, Any]]:
    """Gives each look a marker too, so that lines can be told apart in grey."""
    widths = {line.look: int(line.joined) for plot in shown.plots for line in plot.lines}
    return {
        look: {"color": look.colour, "marker": marker, "markersize": 2.6, "linewidth": width}
        for (look, width), marker in zip(widths.items(), itertools.cycle(_MARKERS))
    }


def _points(plots: Sequence[Plot]) -> Iterator[Point]:
    return (point for plot in plots for line in plot.lines for point in line.points)


def _scale_x(axes: Axes, shown: LineFigure, width: float) -> None:
    xs: list[Any] = sorted({point.x for point in _points(shown.plots)})
    axes.set_xlabel(shown.x_label, labelpad=2)
    axes.tick_params(labelsize=6, length=2, pad=2)
    if shown.categories:
        axes.set_xticks(range(len(shown.categories)), shown.categories)
        axes.set_xlim(-0.5, len(shown.categories) - 0.5)
        return
    if isinstance(xs[0], datetime):
        span, gaps = xs[-1] - xs[0], max(int(width / _INCHES_PER_DATE), 1)
        dates = sorted({xs[0] + span * index / gaps for index in range(gaps + 1)})
        form = "%Y-%m-%d" + "\n%H:%M:%S" * (span < timedelta(days=gaps))
        axes.set_xticks(dates, [date.strftime(form) for date in dates])
        axes.set_xmargin(0.2 / width)
        return
    least = next((x for x in xs if x > 0), 1)
    if shown.doubling:
        axes.set_xscale("symlog", base=2, linthresh=least, linscale=0.5)
        ticks = xs[:: math.ceil(len(xs) / _MOST_TICKS)]
        axes.set_xticks(ticks, list(map(str, ticks)))
    else:
        if median(xs) < xs[-1] / 10:  # as Pythia's steps are: 1, 2, 4, ..., 143,000
            axes.set_xscale("symlog", linthresh=10 ** math.floor(math.log10(least)))
            axes.xaxis.get_major_locator().set_params(numticks=5)  # type: ignore[call-arg]
        else:
            axes.xaxis.set_major_locator(MaxNLocator(5, integer=True, steps=[1, 2, 5, 10]))
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.xaxis.set_minor_locator(NullLocator())
    axes.update_datalim([(xs[0], 0), (xs[-1], 0)])


def _draw(axes: Axes, plot: Plot, styles: Mapping[Look, Mapping[str, Any]]) -> None:
    for line in plot.lines:
        _draw_line(axes, line, styles[line.look], plot.unit)
    for x, look in plot.marks:
        axes.axvline(x, color=look.colour, linewidth=0.8, linestyle=":")
    if plot.chance is not None:
        axes.axhline(plot.unit * plot.chance, **CHANCE_LINE)
    if plot.of_differences:
        axes.axhline(0, color=INK, linewidth=0.6)
    axes.set_ylabel(plot.y_label, labelpad=2)
    axes.yaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
    axes.grid(axis="y")


def _draw_line(axes: Axes, line: Line, style: Mapping[str, Any], unit: float) -> None:
    xs: list[Any] = [point.x for point in line.points]
    ends = [(point.value.low, point.value.mean, point.value.high) for point in line.points]
    lows, means, highs = unit * np.array(ends, dtype=float).T  # an absent bound leaves a gap
    every = math.ceil(len(xs) / _MOST_MARKERS) if line.joined else 1
    axes.plot(xs, means, zorder=3, markevery=every, **style)
    if len(xs) > _MOST_WHISKERS:
        axes.fill_between(xs, lows, highs, color=line.look.colour, alpha=0.2, linewidth=0)
    else:
        axes.vlines(xs, lows, highs, color=line.look.colour, linewidth=0.7, zorder=3)
    for x, top, point in zip(xs, np.fmax(means, highs), line.points, strict=True):
        if point.ringed:
            axes.plot(x, top, "o", color=line.look.colour, fillstyle="none", markersize=7, zorder=4)
        if symbols := caveat_symbols(point.caveats):
            axes.text(x, top, symbols, ha="center", va="bottom", size=6, color=line.look.colour)


def _range(plots: Sequence[Plot]) -> tuple[float, float]:
    """Spans every interval and reference line of `plots`, with a margin."""
    values = (point.value for point in _points(plots))
    ends = [end for value in values for end in (value.low, value.mean, value.high)]
    ends += [0 if plot.of_differences else plot.chance for plot in plots]
    known = [end for end in ends if end is not None]
    margin = max(0.08 * (max(known) - min(known)), 0.01)
    return plots[0].unit * (min(known) - margin), plots[0].unit * (max(known) + margin)


def _footnote(shown: LineFigure) -> str:
    long = any(len(line.points) > _MOST_WHISKERS for plot in shown.plots for line in plot.lines)
    intervals = f"{'Bands' if long else 'Vertical lines'} are 95% intervals."
    intervals *= any(point.value.low is not None for point in _points(shown.plots))
    key = caveat_key({key for point in _points(shown.plots) for key in point.caveats})
    return textwrap.fill(" ".join(filter(None, (intervals, key, shown.note))), 145)
