"""Tests whether scores and effects differ between models, conditions or ways to select."""

import itertools
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from icl_tasks.analysis.contrasts import GOLD, LABELS, RANDOM, Contrast, contrasts_of
from icl_tasks.analysis.estimator import COLUMNS, Estimate, estimates
from icl_tasks.analysis.labels import SettingPairs
from icl_tasks.analysis.runs import SEEDS, outgrown
from icl_tasks.analysis.series import ABOUT, OF_CHOICE, Series, grouped, preferred_ks
from icl_tasks.analysis.table import Runs
from icl_tasks.experiments.effects import EFFECT_COLUMNS, effect_columns, folded_by_k
from icl_tasks.report import wording as words
from icl_tasks.report.document import Cell, Fold, Part, Section, Table, if_few, section

_MOST_OPENED = 3
_UNDER_CHOICE = {
    GOLD: Contrast("Gold labels", first=GOLD),
    RANDOM: Contrast("Random labels", first=RANDOM),
    "labels": LABELS,
}

Pair = tuple[Series, Series]
"""A series and its reference."""


class Gap(NamedTuple):
    """A score or an effect in a model and in its reference, on the trials that both have."""

    contrast: Contrast
    model: Estimate
    reference: Estimate
    difference: Estimate

    @property
    def copy_rates(self) -> list[float | None]:
        """Of both sides of a score, if all their runs state one."""
        rates = [side.stated("copy_rate") for side in (self.model, self.reference)]
        return [] if self.contrast.second or None in rates else rates

    def as_json(self) -> dict[str, Any]:
        return {
            "model": self.model.mean,
            "reference": self.reference.mean,
            "difference": self.difference.as_json(),
            "contrast": self.contrast.as_json(),
        } | self.difference.basis()

    def row(self, title: str, detail: str = "") -> list[Cell]:
        value, caveats = self.difference.interval, self.difference.caveats
        detail += words.scope(self.difference.datasets)
        return [
            Cell(title, detail, caveats=caveats),
            words.points_cell(self.model.mean, self.contrast.sign),
            words.points_cell(self.reference.mean, self.contrast.sign),
            words.difference_cell(value),
            words.verdict(value, caveats, "higher", "lower"),
        ]


def _gaps_at(pair: Pair, k: int, contrasts: Mapping[str, Contrast]) -> dict[str, Gap]:
    """Measures the contrasts that two series with the same seeds both have at k."""
    gaps = {}
    for name, contrast in contrasts.items() if k in pair[1].ks else ():
        if sides := estimates(pair, k, contrast.weights):
            model, other = (sides[series] for series in pair)
            paired = model.paired_with(other), other.paired_with(model)
            gaps[name] = Gap(contrast, *paired, model.minus(other))
    return gaps


@section("comparisons", comparisons=(*EFFECT_COLUMNS, "reference", "datasets", "examples", "marks"))
def comparisons(runs: Runs) -> Section:
    entries, rows, not_compared = [], [], []
    tables: dict[str, list[tuple[Series, list[Part]]]] = defaultdict(list)
    for series, reference in dict.fromkeys(_on_same_seeds(runs, *p) for p in _pairs(runs)):
        title, named = f"{series.name} against {reference.name}", {"reference": reference.name}
        by_k, obstacle = _compared(series, reference)
        for k, gaps in by_k.items():
            effects = {name: gap.as_json() for name, gap in gaps.items()}
            entries.append(series.about(k) | named | {"effects": effects, "obstacle": None})
            for name, gap in gaps.items():
                about = effect_columns(series, k, name, gap.contrast)
                rows.append(about | named | gap.difference.row())
            tables[title].append((series, [_table(series, reference, k, [*gaps.values()])]))
        if not by_k:
            entries.append(series.about(None) | named | {"effects": {}, "obstacle": obstacle})
            kind = words.heading(series.key, series.key.method)
            not_compared.append([Cell(title, kind), Cell(obstacle)])
    parts, printed, is_few = list[Part](), list[Part](), len(tables) <= _MOST_OPENED
    for title, at_k in tables.items():
        parts.append(Fold(title, shown := folded_by_k(at_k), opened=is_few))
        for table in (part for part in shown if is_few and isinstance(part, Table)):
            printed += [f"Effects of {title}.\n", table]
    if not_compared:
        parts.append(Table("Not compared", ("Models", "Why"), not_compared))
    lead = (
        "Each effect in a model, minus the same effect in its reference. The difference is paired "
        "by seed and example, on the datasets that both have. Its 95% interval is not corrected "
        "for the number of effects and models."
    )
    data, frames = {"comparisons": entries}, {"comparisons": rows}
    return Section("comparisons", "Do the effects differ?", lead, parts, printed, data, frames)


def _pairs(runs: Runs) -> Iterator[Pair]:
    """Sets each series against one reference, and a condition against its own model without it."""
    shown = (series for series in runs.shown if not outgrown(series.runs))
    for _, group in itertools.groupby(shown, lambda series: series.key.measure):
        rivals = sorted(group, key=lambda s: (s not in runs.references, bool(s.condition)))
        identities = {series: series.runs[0].result.model_identity for series in rivals}
        for series in rivals[1:]:
            plain = [s for s in rivals if not s.condition and identities[s] == identities[series]]
            yield series, rivals[0]
            if series.condition and plain:
                yield series, plain[0]


def _on_same_seeds(runs: Runs, series: Series, reference: Series) -> Pair:
    """Where the seeds differ, takes the parts of a grown result that have those of the other."""
    if series.settings.get(SEEDS) == reference.settings.get(SEEDS):
        return series, reference

    def with_parts(whole: Series) -> list[Series]:
        alike = (s for s in runs.shown if s.key.without({SEEDS}) == whole.key.without({SEEDS}))
        return [whole, *(s for s in alike if any(run.whole for run in s.runs))]

    pairs = itertools.product(with_parts(series), with_parts(reference))
    paired = ((a, b) for a, b in pairs if a != b and a.settings.get(SEEDS) == b.settings.get(SEEDS))
    return next(paired, (series, reference))


def _compared(series: Series, reference: Series) -> tuple[dict[int, dict[str, Gap]], str]:
    """Gives the gaps in each effect at each k, and the reason in case there are none."""
    if series.settings.get(SEEDS) != reference.settings.get(SEEDS):
        return {}, "their seeds differ"
    if {*series.ks}.isdisjoint(reference.ks):
        return {}, "their k differs"
    pair = series, reference
    by_k = {k: _gaps_at(pair, k, contrasts_of(pair, k)) for k in preferred_ks(series)}
    return {k: gaps for k, gaps in by_k.items() if gaps}, "they have no effect on the same examples"


def _table(series: Series, reference: Series, k: int, gaps: Sequence[Gap]) -> Table:
    rows = [gap.row(gap.contrast.title, f"{gap.contrast.formula}; ") for gap in gaps]
    notes = [f"The model is {series.name}, and the reference is {reference.name}."]
    notes += words.coverage_notes((gap.contrast.title, gap.difference) for gap in gaps)
    headers = ("Effect", "Model", "Reference", "Difference", "Reading")
    return Table(words.heading_at(series.key, k), headers, rows, notes, drawn=3)


@section("selection", selections=(*ABOUT, "choice", "reference", "statistic", *COLUMNS))
def selection(runs: Runs) -> Section:
    """Pairs a way to select or order demonstrations with the same model's results without it."""
    entries, rows, tables, labels = [], [], defaultdict(list), runs.labels
    for model, pair in _choices(runs):
        choice, reference = (labels.text(_choice(series)) or "the plain draw" for series in pair)
        for k in preferred_ks(pair[0]):
            if not (gaps := _gaps_at(pair, k, _UNDER_CHOICE)):
                continue
            about = model.about(k) | {"choice": choice, "reference": reference}
            rates = {name: gap.copy_rates for name, gap in gaps.items() if gap.copy_rates}
            as_json = {name: gap.as_json() for name, gap in gaps.items()}
            entries.append(about | {"gaps": as_json, "copy_rates": rates})
            rows += [about | {"statistic": name} | gaps[name].difference.row() for name in gaps]
            title = f"{choice} against {reference}: {words.heading_at(model.key, k)}"
            tables[model.name].append(_choice_table(title, model.name, gaps))
    parts = [Fold(name, shown, len(tables) <= _MOST_OPENED) for name, shown in tables.items()]
    printed = if_few([table for shown in tables.values() for table in shown])
    lead = (
        "Each way to select or order demonstrations, against the same model without it. The "
        "difference is paired by seed and example, and its 95% interval is not corrected for the "
        "number of comparisons. The copy rate is the share of predictions that equal the label "
        "shown last."
    )
    data, frames = {"selections": entries}, {"selections": rows}
    return Section("selection", "Selection and order", lead, parts, printed, data, frames)


def _choice(series: Series) -> SettingPairs:
    return tuple(pair for pair in series.key.settings if pair[0] in OF_CHOICE)


def _choices(runs: Runs) -> Iterator[tuple[Series, Pair]]:
    """Sets each against the nearest ones that leave some of its settings out, or else the first."""
    compared = runs.shown if any(map(_choice, runs.shown)) else []
    for model, members in grouped(compared, runs.current, OF_CHOICE).items():
        choices = {series: {*_choice(series)} for series in members}
        first, *others = sorted(members, key=lambda series: len(choices[series]))
        for series in others:
            plainer = [other for other in members if choices[other] < choices[series]]
            nearest = [s for s in plainer if not any(choices[s] < choices[p] for p in plainer)]
            yield from ((model, (series, reference)) for reference in nearest or [first])


def _choice_table(title: str, model: str, gaps: Mapping[str, Gap]) -> Table:
    headers = ["Score", "This", "Reference", "Difference", "Reading"]
    named = {"Label effect" if g.contrast is LABELS else g.contrast.title: g for g in gaps.values()}
    rows = [gap.row(name) for name, gap in named.items()]
    if any(gap.copy_rates for gap in gaps.values()):
        headers.insert(3, "Copy rate")
        for row, gap in zip(rows, gaps.values(), strict=True):
            this, other = [*map(words.points, gap.copy_rates)] or ("", "")
            row.insert(3, words.number(this, other and f"against {other}"))
    note = words.caption(f"The model is {model}", ((n, g.difference) for n, g in named.items()))
    return Table(title, headers, rows, [note], drawn=-2)
