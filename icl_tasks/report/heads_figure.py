"""Shows a model's induction scores: a heat map, in a figure or in text, and the top heads."""

import math
from typing import Protocol

from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from icl_tasks.report.document import Cell, ReportTable, Row, number
from icl_tasks.report.figures import WIDTH
from icl_tasks.report.names import printable, wrapped
from icl_tasks.results.heads import ranked_heads

_MOST_COLUMNS, _ROW_HEIGHT, _TITLE_CHARACTERS = 3, 2.3, 90


class NamedScores(Protocol):
    """A model's name, and its induction scores as layers by heads."""

    @property
    def model(self) -> str: ...

    @property
    def induction(self) -> list[list[float]]: ...


def heads_figure(*models: NamedScores) -> Figure:
    """Draws each model's heat map, on a scale from 0 to 1 so that those of two models compare."""
    columns = min(len(models), _MOST_COLUMNS)
    rows = math.ceil(len(models) / columns)
    figure = Figure(figsize=(WIDTH, _ROW_HEIGHT * rows), layout="constrained")
    for place, scores in enumerate(models, start=1):
        axes, grid = figure.add_subplot(rows, columns, place), scores.induction
        heads, layers = ([n - 0.5 for n in range(len(own) + 1)] for own in (grid[0], grid))
        cells = axes.pcolormesh(heads, layers, grid, cmap="Blues", clim=(0, 1))
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_major_locator(MaxNLocator(12, integer=True, min_n_ticks=1))
        axes.set(xlabel="Head", ylabel="Layer")
        axes.invert_yaxis()
        axes.set_title(wrapped(printable(scores.model), _TITLE_CHARACTERS // columns))
    figure.colorbar(cells, ax=figure.axes, label="Induction score", pad=0.02, aspect=20 * rows)
    return figure


def heads_text(scores: NamedScores) -> str:
    """Writes the heat map for a terminal: a line for each layer, and a digit for each head."""
    width = len(str(len(scores.induction[0]) - 1)) + 1
    rows = {"Head": list(map(str, range(len(scores.induction[0]))))} | {
        f"L{layer}": [".1234567899"[int(10 * score)] for score in own]
        for layer, own in enumerate(scores.induction)
    }
    lines = [f"{name:5}" + "".join(cell.rjust(width) for cell in own) for name, own in rows.items()]
    return "\n".join(["Every head, in whole tenths (a dot is below 0.1)", *lines])


def top_heads_table(scores: NamedScores, count: int = 10) -> ReportTable:
    """Lists the heads with the highest scores."""
    rows = [
        Row((Cell(str(head)), number(f"{scores.induction[head.layer][head.number]:.3f}")))
        for head in ranked_heads(scores.induction)[:count]
    ]
    note = "In repeated random tokens, the attention to the one that followed the earlier copy."
    return ReportTable(f"Top heads of {scores.model}", ("Head", "Induction score"), rows, [note])
