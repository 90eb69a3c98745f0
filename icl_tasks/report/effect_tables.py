"""Puts the effects into words and tables."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple, Protocol

from icl_tasks.analysis.effects import CHANCE, Contrast
from icl_tasks.analysis.intervals import Interval
from icl_tasks.report.caveats import caveats_on
from icl_tasks.report.document import (
    UNDEFINED,
    Cell,
    Definitions,
    Fold,
    Part,
    ReportTable,
    Row,
    Section,
    counted,
    coverage,
    difference_cell,
    number,
    points,
    reading_cell,
    scope,
)
from icl_tasks.report.measures import KINDS, heading
from icl_tasks.report.model_effects import SENSITIVITY, Gler, MeasuredEffect, ModelEffects
from icl_tasks.report.names import natural_key


class EffectText(NamedTuple):
    title: str
    formula: str
    meaning: str


class _Covering(Protocol):
    @property
    def datasets(self) -> Mapping[str, int]: ...

    @property
    def left_out(self) -> tuple[str, ...]: ...


_GLER = EffectText(
    "GLER",
    "(gold_labels - random_labels) / (gold_labels - no_demos)",
    "The share of the gain that needs correct labels; undefined unless there is a gain",
)
_SENSITIVITY = EffectText(
    "Sensitivity",
    "slope on the share of correct labels",
    "Points gained from all labels wrong to all right, by least squares",
)
_READINGS = {
    "recognition_over_learning": ("recognition is higher", "learning is higher"),
    "flipped_labels": ("gold is higher", "flipped is higher"),
    SENSITIVITY: ("rises", "falls"),
}


def label_tables(models: Sequence[ModelEffects]) -> Iterator[ReportTable]:
    """Sets gold against random labels, for each series at the k that has the most datasets."""
    for kind in KINDS:
        by_series = defaultdict(list)
        for model in models:
            if model.kind == kind and "labels" in model.effects:
                by_series[model.model, model.method].append(model)
        fullest = (
            max(found, key=lambda model: len(model.effects["labels"].basis.datasets))
            for found in by_series.values()
        )
        if shown := sorted(fullest, key=lambda model: natural_key(model.model)):
            headers = ("Model", "Gold", "Random", "Difference", "Reading")
            rows = [_label_row(model) for model in shown]
            yield ReportTable(heading(shown[0]), headers, rows, [_label_note(shown)], reference=0)


def effects_section(models: Sequence[ModelEffects]) -> Section:
    names = sorted({model.model for model in models}, key=natural_key)
    present = [
        wording(measured.contrast) for model in models for measured in model.effects.values()
    ]
    present += [_GLER for model in models if model.gler]
    terms = [(w.title, f"{w.formula}. {w.meaning}.") for w in dict.fromkeys(present)]
    folds = (
        Fold(name, [*_parts([m for m in models if m.model == name])], opened=len(names) == 1)
        for name in names
    )
    lead = (
        "Each effect is a paired difference on the same seeds and examples, in points, with its "
        "95% interval. A dataset is said to depart from the mean only if it still does after "
        "Bonferroni's correction for the number of datasets."
    )
    return Section("effects", "Effects by model", lead, [Definitions(terms), *folds])


def effects_over_k(models: Sequence[ModelEffects], names: Sequence[str]) -> Iterator[Part]:
    """Tabulates some effects at each k, for the series that have all of them at several."""
    by_series = defaultdict(list)
    for model in sorted(models, key=lambda model: model.k):
        if names and model.effects.keys() >= {*names}:
            by_series[f"{model.model}: {heading(model, model.method)}"].append(model)
    several = {title: own for title, own in by_series.items() if len(own) > 1}
    for title in sorted(several, key=natural_key):
        found = [(name, m.k, m.effects[name]) for name in names for m in several[title]]
        rows = [_effect_row(name, measured, f", k = {k}") for name, k, measured in found]
        bases = [(row.cells[0].text, e.basis) for row, (*_, e) in zip(rows, found, strict=True)]
        notes = [" ".join((f"{title}.", *coverage_notes(bases)))]
        table = ReportTable("Effects by k", ("Effect", "Points", "Reading"), rows, notes, 0)
        yield Fold(title, [table], opened=len(several) == 1)


def wording(contrast: Contrast | None) -> EffectText:
    """Words an effect. The one that has no contrast is the sensitivity."""
    if contrast is None:
        return _SENSITIVITY
    return EffectText(contrast.title, f"{contrast.first} - {contrast.second}", contrast.meaning)


def _label_note(shown: Sequence[ModelEffects]) -> str:
    first, *others = (model.effects["labels"].basis.datasets for model in shown)
    if all(datasets == first for datasets in others):
        return coverage(first, ())
    return "The rows differ in datasets or examples, so do not compare one row with another."


def _label_row(model: ModelEffects) -> Row:
    found, basis = model.effects["labels"].effect.average, model.effects["labels"].basis
    about = f"{model.method}, k = {model.k}, {scope(basis.datasets)}"
    cells = (
        Cell(model.model, about + (", one seed" * (model.seeds == 1)), caveats=basis.caveats),
        *(number(points(basis.scores[variant])) for variant in ("gold_labels", "random_labels")),
        difference_cell(found),
        reading_cell(found, basis.caveats, "gold is higher", "random is higher"),
    )
    return Row(cells, found)


def _parts(of_model: Sequence[ModelEffects]) -> Iterator[Part]:
    """Shows one model's effects. Those at other values of k are few, and are folded away."""
    firsts = {(p.kind, p.method): p for p in reversed(of_model)}.values()
    others = [model for model in of_model if all(model is not first for first in firsts)]
    for model in sorted(firsts, key=of_model.index):
        yield from _effect_parts(model)
    if others:
        yield Fold("Other values of k", [part for p in others for part in _effect_parts(p)])


def _effect_parts(model: ModelEffects) -> Iterator[Part]:
    rows = [_effect_row(name, measured) for name, measured in model.effects.items()]
    bases = [
        (wording(measured.contrast).title, measured.basis) for measured in model.effects.values()
    ]
    if model.gler:
        rows.append(_gler_row(model.gler))
        bases.append((_GLER.title, model.gler.basis))
    title = heading(model, model.method, f"k = {model.k}", counted(model.seeds, "seed"))
    notes = [*_departures(model), *coverage_notes(bases)]
    if model.seeds == 1:
        notes.append("With one seed, the intervals hold for that draw of demonstrations alone.")
    yield ReportTable(title, ("Effect", "Points", "Reading"), rows, notes, reference=0)
    if any(len(basis.datasets) > 1 for _, basis in bases):
        yield Fold("By dataset", [_by_dataset(model, title)])


def _effect_row(name: str, measured: MeasuredEffect, at: str = "") -> Row:
    found, basis, text = measured.effect.average, measured.basis, wording(measured.contrast)
    if measured.contrast and measured.contrast.second == CHANCE:
        reading = _against_chance(measured)
    else:
        reading = reading_cell(found, basis.caveats, *_READINGS.get(name, ()))
    about = f"{text.formula}; {scope(basis.datasets)}"
    cells = Cell(text.title + at, about, caveats=basis.caveats), difference_cell(found), reading
    return Row(cells, found)


def _against_chance(measured: MeasuredEffect) -> Cell:
    """Reads an effect against chance, unless datasets with one predicted class decide it.

    Always to answer one class differs from guessing by arithmetic, whatever the model knows.
    """
    basis, others = measured.basis, measured.without_one_class

    def read(found: Interval) -> Cell:
        return reading_cell(found, basis.caveats, "above chance", "below chance")

    reading, constant = read(measured.effect.average), basis.caveats.get("one_class")
    if not constant or (others and read(others) == reading):
        return reading
    where = f"on {len(constant)} of {len(basis.datasets)} datasets"
    detail = f"{where}; elsewhere {read(others).text}" if others else ""
    return Cell("answers one class", detail, "neither")


def _gler_row(ratio: Gler) -> Row:
    value = UNDEFINED if ratio.value is None else f"{ratio.value:z.2f}"
    if ratio.value is None:
        reading = Cell("undefined", "gold labels do not beat no demonstrations", "neither")
    elif ratio.gain.low is not None and not ratio.gain.excludes_zero:
        reading = Cell("unreliable", "the gain itself may be zero", "neither")
    else:
        share = f"{ratio.value:.0%} of the gain"
        reading = reading_cell(ratio.labels, ratio.basis.caveats, share, "random labels gain more")
    name = Cell(_GLER.title, scope(ratio.basis.datasets), caveats=ratio.basis.caveats)
    return Row((name, Cell(value, "a ratio", "number"), reading))


def _departures(model: ModelEffects) -> Iterator[str]:
    for measured in model.effects.values():
        found, constant = measured.effect, measured.basis.caveats.get("one_class", ())
        means = {name: points(found.by_dataset[name].mean, "+") for name in found.departures}
        apart = (f"{d} ({mean}{', one class' * (d in constant)})" for d, mean in means.items())
        if named := ", ".join(apart):
            mean = points(found.average.mean, "+")
            yield f"{wording(measured.contrast).title}: departing from the mean of {mean}: {named}."


def coverage_notes(bases: Sequence[tuple[str, _Covering]]) -> list[str]:
    """Says which datasets each titled statistic is over, once for those that are alike."""
    alike = defaultdict(list)
    for title, basis in bases:
        alike[coverage(basis.datasets, basis.left_out)].append(title)
    if len(alike) == 1:
        return list(alike)
    return [f"{'; '.join(titles)}. {sentences}" for sentences, titles in alike.items()]


def _by_dataset(model: ModelEffects, title: str) -> ReportTable:
    effects = model.effects.values()
    caveats = [measured.basis.caveats for measured in effects]
    rows = []
    for name in sorted({name for measured in effects for name in measured.basis.datasets}):
        first = Cell(name, caveats=caveats_on(name, *caveats))
        rows.append(Row((first, *(_on(name, measured) for measured in effects))))
    return ReportTable(title, ("Dataset", *(wording(m.contrast).title for m in effects)), rows)


def _on(dataset: str, measured: MeasuredEffect) -> Cell:
    if (found := measured.effect.by_dataset.get(dataset)) is None:
        return number("")
    cell = difference_cell(found)
    departs = " (departs)" if dataset in measured.effect.departures else ""
    return Cell(cell.text + departs, cell.detail, "number")
