"""Lays out the section on which demonstrations are shown, and in what order."""

from collections import defaultdict
from collections.abc import Sequence

from icl_tasks.report.document import (
    Cell,
    Fold,
    Part,
    ReportTable,
    Row,
    Section,
    difference_cell,
    number,
    points,
    reading_cell,
    scope,
)
from icl_tasks.report.effect_tables import coverage_notes
from icl_tasks.report.measures import heading
from icl_tasks.report.selections import Selection

_MOST_OPENED = 3
_TITLES = {"gold_labels": "Gold labels", "random_labels": "Random labels", "labels": "Label effect"}


def selections_section(selections: Sequence[Selection]) -> Section:
    tables = defaultdict(list)
    for found in selections:
        tables[found.model].append(selection_table(found))
    opened = len(tables) <= _MOST_OPENED
    parts: list[Part] = [Fold(model, own, opened) for model, own in tables.items()]
    lead = (
        "Each way to select or order demonstrations, against the same model without it. The "
        "difference is paired by seed and example, and its 95% interval is not corrected for the "
        "number of comparisons. The copy rate is the share of predictions that equal the label "
        "shown last."
    )
    return Section("selection", "Selection and order", lead, parts)


def selection_table(found: Selection) -> ReportTable:
    title = f"{found.choice} against {found.reference}"
    copies = ("Copy rate",) * bool(found.copy_rates)
    about = f"The model is {found.model}."
    return ReportTable(
        f"{title}: {heading(found, found.method, f'k = {found.k}')}",
        ("Score", "This", "Reference", *copies, "Difference", "Reading"),
        [_row(found, name) for name in found.gaps],
        [" ".join((about, *coverage_notes([(_TITLES[n], g) for n, g in found.gaps.items()])))],
        reference=0,
    )


def _row(found: Selection, name: str) -> Row:
    gap, copies = found.gaps[name], number("")
    difference, sign = gap.difference.average, "+" if gap.contrast else ""
    if rates := found.copy_rates.get(name):
        copies = Cell(points(rates[0]), f"against {points(rates[1])}", "number")
    cells = (
        Cell(_TITLES[name], scope(gap.datasets), caveats=gap.caveats),
        *(number(points(mean, sign)) for mean in (gap.model, gap.reference)),
        *[copies] * bool(found.copy_rates),
        difference_cell(difference),
        reading_cell(difference, gap.caveats, "higher", "lower"),
    )
    return Row(cells, difference)
