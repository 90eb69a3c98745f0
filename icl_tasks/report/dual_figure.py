"""Draws the dual metrics by layer: a row for each dataset, a column for each kind of metric."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from icl_tasks.analysis.intervals import Interval
from icl_tasks.experiments.dual.summary import DualResult
from icl_tasks.report.dual_tables import describe_model

BY_LAYER = "by_layer"
"""The name of the figure that `icl-eval dual` writes, which is no part of a report."""

_BLUE, _ORANGE, _GREY = "#0072b2", "#d55e00", "#888888"
_PANELS = {
    "SimAOU": {
        "simaou": ("scaled", _BLUE),
        "simaou_raw": ("unscaled", _ORANGE),
        "simaou_random": ("random", _GREY),
    },
    "SimAM": {
        "simam_after": ("after FT", _BLUE),
        "simam_delta": ("updates", _ORANGE),
        "simam_before": ("before FT", _GREY),
    },
    "Kendall": {"kendall": ("ICL, FT", _BLUE), "kendall_random": ("random", _GREY)},
}


def by_layer_figure(results: Sequence[DualResult]) -> Figure:
    figure = Figure(figsize=(6.75, 0.9 + 1.25 * len(results)), layout="constrained")
    grid = figure.subplots(len(results), len(_PANELS), squeeze=False, sharex=True, sharey="col")
    for row, result in zip(grid, results, strict=True):
        row[0].set_ylabel(result.dataset)
        for axes, lines in zip(row, _PANELS.values(), strict=True):
            if any(any(result.by_layer[key]) for key in lines):
                axes.axhline(0, color="black", linewidth=0.5)
            else:  # a lone line at 0 would pass for the result
                axes.text(0.5, 0.5, "undefined", ha="center", transform=axes.transAxes)
            axes.set_xlim(0.5, len(result.by_layer["simaou"]) + 0.5)
            axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
            for key, (label, colour) in lines.items():
                _draw(axes, result.by_layer[key], label, colour)
    for top, bottom, title in zip(grid[0], grid[-1], _PANELS, strict=True):
        top.set_title(title, pad=14)
        spacing = {"columnspacing": 0.8, "handlelength": 1, "handletextpad": 0.4}
        top.legend(loc=(0, 1.01), ncols=3, frameon=False, fontsize=6, borderpad=0.1, **spacing)
        bottom.set_xlabel("Layer")
    caption = f"{describe_model(results)}. Bands are 95% intervals."
    figure.supxlabel(caption, x=0.01, ha="left", fontsize=6, parse_math=False)
    return figure


def _draw(axes: Axes, layers: Sequence[Interval | None], label: str, colour: str) -> None:
    """Draws one metric with its band. An undefined value leaves a gap."""
    known = [(own.mean, own.low, own.high) if own else (None,) * 3 for own in layers]
    means, lows, highs = np.array(known, dtype=float).T
    numbers = np.arange(1, len(layers) + 1)
    axes.plot(numbers, means, color=colour, label=label, linewidth=1, marker="o", markersize=2)
    axes.fill_between(numbers, lows, highs, color=colour, alpha=0.2, linewidth=0)
