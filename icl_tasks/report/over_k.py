"""Turns the panels of an experiment over k into a figure of lines, with a plot for each series."""

from collections.abc import Sequence

from icl_tasks.report.experiments import FigureSpec, Panel, averaged_over, legend_of
from icl_tasks.report.lines import Line, LineFigure, Plot, Point
from icl_tasks.report.measures import KINDS, axis_label


def figure_over_k(spec: FigureSpec, panels: Sequence[Panel]) -> LineFigure:
    looks, plots = legend_of(spec, panels), []
    kinds = len({panel.kind for panel in panels})
    for panel in panels:
        for cluster in panel.clusters:
            lines = [
                Line(look, [Point(b.k, b.score, b.caveats) for b in cluster.bars if b.variant == v])
                for v, look in looks.items()
            ]
            title = f"{cluster.model}\n" + f"{KINDS[panel.kind]}, " * (kinds > 1) + cluster.method
            drawn = [line for line in lines if line.points]
            plots.append(Plot(title, axis_label(panel.metric), drawn, panel.chance))
    return LineFigure("Demonstrations (k)", plots, averaged_over(panels), doubling=True)
