"""Lays out the spreads from choice, order and format, each beside the label effect."""

from collections.abc import Sequence

from icl_tasks.analysis.intervals import Interval
from icl_tasks.protocol.variants import VARIANTS
from icl_tasks.report.document import (
    UNDEFINED,
    Cell,
    Fold,
    Part,
    Picture,
    ReportTable,
    Row,
    Section,
    counted,
    difference_cell,
    figure_names,
    first_opened,
    number,
    points,
)
from icl_tasks.report.legend import label_of, looks_of
from icl_tasks.report.lines import Line, LineFigure, Plot, Point
from icl_tasks.report.measures import axis_label, heading
from icl_tasks.report.spreads import LABELS, SOURCES, DatasetSpreads, SourceSpread, Spreads

_STEM = "spread"
_SHIFTS = {LABELS.first: -0.15, LABELS.second: 0.15}
_WIDTH = 0.16


def spread_figures(found: Sequence[Spreads]) -> dict[str, LineFigure]:
    named = figure_names(_STEM, found)
    return {name: _figure(spreads) for name, spreads in named.items() if _has_dots(spreads)}


def spreads_section(found: Sequence[Spreads]) -> Section:
    folds = []
    for name, spreads in figure_names(_STEM, found).items():
        picture = Picture(name, "The score under each draw of choice, order and format")
        shown: list[Part] = [*[picture] * _has_dots(spreads), spreads_table(spreads)]
        folds.append(Fold(_title(spreads), shown))
    lead = (
        "How far the score with gold labels moves when the seeds choose other demonstrations, put "
        "the same ones in another order, or write them in another format. Beside each is the label "
        "effect, gold minus random labels under the same draws, with its 95% interval."
    )
    return Section("spreads", "Choice, order and format", lead, first_opened(folds))


def spreads_table(spreads: Spreads) -> ReportTable:
    headers = ("Dataset", "Seeds change", "Draws", "Gold", "SD", "Range", "Label effect")
    rows = [_row(of, spread) for of in spreads.datasets for spread in of.sources]
    note = (
        f"{_title(spreads)}. A range grows with the number of draws, and both it and the standard "
        "deviation (SD) grow with the noise of few examples."
    )
    return ReportTable("Spread over draws", headers, rows, [note], reference=0)


def _title(spreads: Spreads) -> str:
    return f"{spreads.model}: {heading(spreads, spreads.method, f'k = {spreads.k}')}"


def _row(of: DatasetSpreads, spread: SourceSpread) -> Row:
    gold, effect, distinct = (
        spread.scores[LABELS.first],
        spread.label_effect,
        spread.distinct_formats,
    )
    extent = number(UNDEFINED)
    if len(gold.by_seed) > 1:
        low, high = min(gold.by_seed), max(gold.by_seed)
        extent = Cell(points(high - low), f"worst {points(low)}, best {points(high)}", "number")
    repeated = distinct not in (None, spread.draws)
    cells = (
        Cell(of.dataset, counted(of.examples, "example")),
        Cell(SOURCES[spread.source], caveats=spread.caveats),
        Cell(str(spread.draws), f"{distinct} distinct" * repeated, "number"),
        *(number(points(value)) for value in (gold.mean, gold.sd)),
        extent,
        difference_cell(effect) if effect else number(UNDEFINED),
    )
    return Row(cells, effect)


def _has_dots(spreads: Spreads) -> bool:
    return any(_dots(of, variant) for of in spreads.datasets for variant in _SHIFTS)


def _figure(spreads: Spreads) -> LineFigure:
    looks = looks_of({variant: label_of(variant, VARIANTS[variant]) for variant in _SHIFTS})
    plots = [
        Plot(f"{of.dataset} ({counted(of.examples, 'example')})", axis_label(spreads.metric), lines)
        for of in spreads.datasets
        if (lines := [Line(looks[v], dots, joined=False) for v in looks if (dots := _dots(of, v))])
    ]
    note = f"{_title(spreads)}. Each dot is the score under one seed."
    return LineFigure("What the seeds change", plots, note, categories=tuple(SOURCES.values()))


def _dots(of: DatasetSpreads, variant: str) -> list[Point]:
    """Places each seed's score above its source, a little to the right of the seed before."""
    dots = []
    for spread in of.sources:
        scores = spread.scores[variant].by_seed if variant in spread.scores else ()
        middle = [*SOURCES].index(spread.source) + _SHIFTS[variant]
        caveats = {key: on for key, on in spread.caveats.items() if key != "fixed_demos"}
        for index, score in enumerate(scores):
            x = middle + _WIDTH * ((index + 0.5) / len(scores) - 0.5)
            is_top = variant == LABELS.first and index == scores.index(max(scores))
            dots.append(Point(x, Interval(score, None, None), caveats if is_top else {}))
    return dots
