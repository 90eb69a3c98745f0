"""Lays out the section that compares the effects of models and conditions."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from icl_tasks.report.comparisons import Comparison, EffectGap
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
from icl_tasks.report.effect_tables import coverage_notes, wording
from icl_tasks.report.measures import heading

_MOST_OPENED = 3


def comparisons_section(comparisons: Sequence[Comparison]) -> Section:
    pairs = defaultdict(list)
    for found in comparisons:
        if found.effects:
            pairs[_pair_title(found)].append(found)
    parts: list[Part] = [
        Fold(title, [*_parts(of_pair)], opened=len(pairs) <= _MOST_OPENED)
        for title, of_pair in pairs.items()
    ]
    rows = [
        Row((Cell(_pair_title(found), heading(found, found.method)), Cell(found.obstacle)))
        for found in comparisons
        if found.obstacle
    ]
    parts += [ReportTable("Not compared", ("Models", "Why"), rows)] if rows else []
    lead = (
        "Each effect in a model, minus the same effect in its reference. The difference is paired "
        "by seed and example, on the datasets that both have. Its 95% interval is not corrected "
        "for the number of effects and models."
    )
    return Section("comparisons", "Do the effects differ?", lead, parts)


def printed_comparisons(comparisons: Sequence[Comparison]) -> list[Part]:
    """Gives the terminal one table for each pair, kind and method, if the pairs are few."""
    firsts: dict[object, Comparison] = {}
    for found in comparisons:
        if found.effects:
            firsts.setdefault((_pair_title(found), found.kind, found.method), found)
    if len({_pair_title(found) for found in firsts.values()}) > _MOST_OPENED:
        return []
    return [p for f in firsts.values() for p in (f"Effects of {_pair_title(f)}.\n", _table(f))]


def _pair_title(comparison: Comparison) -> str:
    return f"{comparison.model} against {comparison.reference}"


def _table(comparison: Comparison) -> ReportTable:
    gaps = comparison.effects.values()
    names = f"The model is {comparison.model}, and the reference is {comparison.reference}."
    return ReportTable(
        heading(comparison, comparison.method, f"k = {comparison.k}"),
        ("Effect", "Model", "Reference", "Difference", "Reading"),
        [_row(gap) for gap in gaps],
        [names, *coverage_notes([(wording(gap.contrast).title, gap) for gap in gaps])],
        reference=0,
    )


def _parts(of_pair: Sequence[Comparison]) -> Iterator[Part]:
    """Shows each kind and method at its first k, and folds the other values of k away."""
    firsts = {(found.kind, found.method): found.k for found in reversed(of_pair)}
    others = [found for found in of_pair if found.k != firsts[found.kind, found.method]]
    yield from (_table(found) for found in of_pair if found not in others)
    if others:
        yield Fold("Other values of k", [*map(_table, others)])


def _row(gap: EffectGap) -> Row:
    found, text = gap.difference.average, wording(gap.contrast)
    cells = (
        Cell(text.title, f"{text.formula}; {scope(gap.datasets)}", caveats=gap.caveats),
        *(number(points(mean, "+")) for mean in (gap.model, gap.reference)),
        difference_cell(found),
        reading_cell(found, gap.caveats, "higher", "lower"),
    )
    return Row(cells, found)
