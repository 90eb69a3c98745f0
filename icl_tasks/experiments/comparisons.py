"""Tests whether an effect differs between two models or conditions, by seed and example."""

import itertools
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from icl_tasks.analysis.estimator import COLUMNS, Estimate, Weights, estimates
from icl_tasks.analysis.runs import SEEDS
from icl_tasks.analysis.series import Series, preferred_ks
from icl_tasks.analysis.table import Runs
from icl_tasks.experiments.contrasts import Contrast, contrasts_of
from icl_tasks.experiments.effects import EFFECT_COLUMNS, effect_columns, effect_json, folded_by_k
from icl_tasks.report import wording as words
from icl_tasks.report.document import Cell, Fold, Part, Section, Table, section

MOST_OPENED = 3


class Gap(NamedTuple):
    """A score or an effect in a model and in its reference, on the trials that both have."""

    model: Estimate
    reference: Estimate
    difference: Estimate
    contrast: Contrast | None

    def as_json(self) -> dict[str, Any]:
        return {
            "model": self.model.mean,
            "reference": self.reference.mean,
            "difference": effect_json(self.difference),
            "contrast": self.contrast and self.contrast.as_json(),
            "datasets": self.difference.datasets,
            "marks": self.difference.caveats,
            "left_out": self.difference.left_out,
        }

    def row(self, title: str, detail: str = "", *more: Cell) -> list[Cell]:
        value, caveats = self.difference.interval, self.difference.caveats
        return [
            Cell(title, detail + words.scope(self.difference.datasets), caveats=caveats),
            *(words.number(words.points(e.mean, "+" * bool(self.contrast))) for e in self[:2]),
            *more,
            words.difference_cell(value),
            words.verdict(value, caveats, "higher", "lower"),
        ]


def gap(pair: tuple[Series, Series], k: int, of: Contrast | Weights) -> Gap | None:
    """Measures a contrast or a score in two series with the same seeds, if both have it."""
    contrast, weights = (of, of.weights) if isinstance(of, Contrast) else (None, of)
    if not (sides := estimates(pair, k, weights)):
        return None
    model, reference = (sides[series] for series in pair)
    paired = model.paired_with(reference), reference.paired_with(model)
    return Gap(*paired, model.minus(reference), contrast)


@section("comparisons", comparisons=(*EFFECT_COLUMNS, "reference", *COLUMNS[3:]))
def comparisons(runs: Runs) -> Section:
    data, frame, not_compared = [], [], []
    tables: dict[str, list[tuple[Series, list[Part]]]] = defaultdict(list)
    for series, reference in _pairs(runs):
        title, named = f"{series.name} against {reference.name}", {"reference": reference.name}
        by_k, obstacle = _compared(series, reference)
        for k, gaps in by_k.items():
            effects = {name: gap.as_json() for name, gap in gaps.items()}
            data.append(series.about(k) | named | {"effects": effects, "obstacle": None})
            contrasts = contrasts_of([series, reference], k)
            for name, measured in gaps.items():
                columns = effect_columns(series, k, name, contrasts[name]) | named
                frame.append(columns | measured.difference.row())
            tables[title].append((series, [_table(series, reference, k, gaps, contrasts)]))
        if obstacle:
            data.append(series.about(None) | named | {"effects": {}, "obstacle": obstacle})
            about = words.heading(series.key, series.key.method)
            not_compared.append([Cell(title, about), Cell(obstacle)])
    is_few = len(tables) <= MOST_OPENED
    parts: list[Part] = [Fold(title, folded_by_k(at_k), is_few) for title, at_k in tables.items()]
    parts += [Table("Not compared", ("Models", "Why"), not_compared)] * bool(not_compared)
    printed: list[Part] = []
    for title, at_k in tables.items() if is_few else ():
        for table in folded_by_k(at_k):
            printed += [f"Effects of {title}.\n", table] if isinstance(table, Table) else []
    lead = (
        "Each effect in a model, minus the same effect in its reference. The difference is paired "
        "by seed and example, on the datasets that both have. Its 95% interval is not corrected "
        "for the number of effects and models."
    )
    results = {"comparisons": data}, {"comparisons": frame}
    return Section("comparisons", "Do the effects differ?", lead, parts, printed, *results)


def _pairs(runs: Runs) -> Iterator[tuple[Series, Series]]:
    """Sets each series against one reference, and a condition against its own model without it."""
    for _, group in itertools.groupby(runs.shown, lambda series: series.key[:2]):
        rivals = sorted(group, key=lambda s: (s not in runs.references, bool(s.condition)))
        identities = {series: series.runs[0].result.model_identity for series in rivals}
        for series in rivals[1:]:
            plain = [s for s in rivals if not s.condition and identities[s] == identities[series]]
            references = dict.fromkeys([rivals[0], *plain[:1] * bool(series.condition)])
            yield from ((series, reference) for reference in references)


def _compared(series: Series, reference: Series) -> tuple[dict[int, dict[str, Gap]], str | None]:
    """Gives the gaps in each effect at each k, or else why there are none."""
    if series.settings.get(SEEDS) != reference.settings.get(SEEDS):
        return {}, "their seeds differ"
    pair, by_k = (series, reference), {}
    for k in (ks := [k for k in preferred_ks(series) if k in reference.ks]):
        gaps = {name: gap(pair, k, contrast) for name, contrast in contrasts_of(pair, k).items()}
        if any(gaps.values()):
            by_k[k] = {name: measured for name, measured in gaps.items() if measured}
    obstacle = "they have no effect on the same examples" if ks else "their k differs"
    return by_k, None if by_k else obstacle


def _table(
    series: Series, other: Series, k: int, gaps: Mapping[str, Gap], by_name: Mapping[str, Contrast]
) -> Table:
    rows = [gaps[name].row(by_name[name].title, f"{by_name[name].formula}; ") for name in gaps]
    notes = [f"The model is {series.name}, and the reference is {other.name}."]
    notes += words.coverage_notes((by_name[name].title, gaps[name].difference) for name in gaps)
    headers = ("Effect", "Model", "Reference", "Difference", "Reading")
    return Table(words.heading_at(series.key, k), headers, rows, notes, drawn=3)
