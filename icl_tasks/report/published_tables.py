"""Lays out the section that sets our scores beside the published ones."""

from collections.abc import Sequence

from icl_tasks.report.document import (
    Cell,
    ReportTable,
    Row,
    Section,
    number,
    points,
    scope,
    score_cell,
)
from icl_tasks.report.published import Replication

_HEADERS = ("Model", "Ours", "Published", "Difference", "Worst seed", "Published worst")
_MOST_NAMED = 6


def published_section(found: Sequence[Replication]) -> Section:
    lead = (
        "These runs have the model, the data, the seeds and the settings of a published score, and "
        "are on the whole evaluation sets."
    )
    return Section("published", "Published scores", lead, [_table(found)] if found else [])


def _table(found: Sequence[Replication]) -> ReportTable:
    named = dict.fromkeys(
        f"The {scope(own.datasets)} are {', '.join(own.datasets)}."
        for own in found
        if 1 < len(own.datasets) <= _MOST_NAMED
    )
    sources = dict.fromkeys(f"Published in {own.source}." for own in found)
    metric = (
        "A score is macro-F1 for classification and accuracy for multiple choice, averaged over "
        "seeds and then over datasets. The worst seed is taken on each dataset."
    )
    notes = [" ".join((*sources, metric, *named))]
    return ReportTable("Ours beside the published scores", _HEADERS, [*map(_row, found)], notes)


def _row(own: Replication) -> Row:
    demos = f"k = {own.k}" if own.k else "no demonstrations"
    worst = (own.worst_seed, own.published_worst_seed)
    cells = (
        Cell(own.model, f"{own.method}, {demos}, {scope(own.datasets)}", caveats=own.caveats),
        score_cell(own.score),
        number(points(own.published)),
        number(points(own.score.mean - own.published, "+")),
        *(number(points(value) if own.k else "") for value in worst),
    )
    return Row(cells)
