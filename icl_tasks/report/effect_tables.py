"""The effects in words and tables."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from icl_tasks.analysis.effects import CONTRASTS
from icl_tasks.report.document import (
    UNDEFINED,
    Cell,
    Definitions,
    Fold,
    Part,
    Row,
    Section,
    Table,
    counted,
    coverage,
    difference_cell,
    heading,
    number,
    points,
    scope,
    verdict,
)
from icl_tasks.report.entries import METRIC, natural
from icl_tasks.report.marks import Marks
from icl_tasks.report.profiles import SENSITIVITY, Basis, Measured, Profile, Ratio

_GLER = "GLER"
_TITLES = {name: found.title for name, found in CONTRASTS.items()} | {SENSITIVITY: "Sensitivity"}
_FORMULAS = {name: f"{found.first} - {found.second}" for name, found in CONTRASTS.items()} | {
    SENSITIVITY: "slope on the share of correct labels",
    _GLER: "(gold_labels - random_labels) / (gold_labels - no_demos)",
}
_MEANINGS = {name: found.meaning for name, found in CONTRASTS.items()} | {
    SENSITIVITY: "Points gained from all labels wrong to all right, by least squares",
    _GLER: "The share of the gain that needs correct labels; undefined unless there is a gain",
}
_AGAINST_CHANCE = ("above chance", "below chance")
_READINGS = {
    "task_recognition": _AGAINST_CHANCE,
    "task_learning": _AGAINST_CHANCE,
    "recognition_over_learning": ("recognition is higher", "learning is higher"),
    SENSITIVITY: ("rises", "falls"),
}


def label_tables(profiles: Sequence[Profile]) -> Iterator[Table]:
    """Gold against random labels. Each series is shown at the k that has the most datasets."""
    for kind in METRIC:
        by_series = defaultdict(list)
        for profile in profiles:
            if profile.kind == kind and "labels" in profile.effects:
                by_series[profile.model, profile.method].append(profile)
        fullest = (
            max(found, key=lambda profile: len(profile.effects["labels"].basis.datasets))
            for found in by_series.values()
        )
        if shown := sorted(fullest, key=lambda profile: natural(profile.model)):
            headers = ("Model", "Gold", "Random", "Difference", "Reading")
            rows = [_label_row(profile) for profile in shown]
            yield Table(heading(kind), headers, rows, [_label_note(shown)], reference=0)


def effects_section(profiles: Sequence[Profile]) -> Section:
    models = sorted({profile.model for profile in profiles}, key=natural)
    present = {name for p in profiles for name in (*p.effects, *([_GLER] if p.gler else []))}
    terms = [
        (_TITLES.get(name, name), f"{_FORMULAS[name]}. {meaning}.")
        for name, meaning in _MEANINGS.items()
        if name in present
    ]
    folds = (
        Fold(model, [*_parts([p for p in profiles if p.model == model])], opened=len(models) == 1)
        for model in models
    )
    lead = (
        "Each effect is a paired difference on the same seeds and examples, in points, with its "
        "95% interval. A dataset is said to depart from the mean only if it still does after "
        "Bonferroni's correction for the number of datasets."
    )
    return Section("effects", "Effects by model", lead, [Definitions(terms), *folds])


def _label_note(shown: Sequence[Profile]) -> str:
    first, *others = (profile.effects["labels"].basis.datasets for profile in shown)
    if all(datasets == first for datasets in others):
        return coverage(first, ())
    return "The rows differ in datasets or examples, so do not compare one row with another."


def _label_row(profile: Profile) -> Row:
    found, basis = profile.effects["labels"].effect.average, profile.effects["labels"].basis
    about = f"{profile.method}, k = {profile.k}, {scope(basis.datasets)}"
    cells = (
        Cell(profile.model, about + (", one seed" * (profile.seeds == 1)), marks=basis.marks),
        *(number(points(basis.scores[variant])) for variant in ("gold_labels", "random_labels")),
        difference_cell(found),
        verdict(found, basis.marks, "gold is higher", "random is higher"),
    )
    return Row(cells, found)


def _parts(of_model: Sequence[Profile]) -> Iterator[Part]:
    """The profiles with one effect, as at other values of k, would bury the full ones."""
    firsts = {(p.kind, p.method): p for p in reversed(of_model)}.values()
    others = [profile for profile in of_model if all(profile is not first for first in firsts)]
    for profile in sorted(firsts, key=of_model.index):
        yield from _profile_parts(profile)
    if others:
        yield Fold("Other values of k", [part for p in others for part in _profile_parts(p)])


def _profile_parts(profile: Profile) -> Iterator[Part]:
    rows = [_effect_row(name, measured) for name, measured in profile.effects.items()]
    bases = {_TITLES[name]: measured.basis for name, measured in profile.effects.items()}
    if profile.gler:
        rows.append(_gler_row(profile.gler))
        bases[_GLER] = profile.gler.basis
    title = heading(
        profile.kind, profile.method, f"k = {profile.k}", counted(profile.seeds, "seed")
    )
    notes = [*_departures(profile), *_coverage(bases)]
    if profile.seeds == 1:
        notes.append("With one seed, the intervals hold for that draw of demonstrations alone.")
    yield Table(title, ("Effect", "Points", "Reading"), rows, notes, reference=0)
    if any(len(basis.datasets) > 1 for basis in bases.values()):
        yield Fold("By dataset", [_by_dataset(profile, title)])


def _effect_row(name: str, measured: Measured) -> Row:
    found, basis = measured.effect.average, measured.basis
    reading = verdict(found, basis.marks, *_READINGS.get(name, ()))
    return Row((_effect_cell(name, basis), difference_cell(found), reading), found)


def _gler_row(ratio: Ratio) -> Row:
    value = UNDEFINED if ratio.value is None else f"{ratio.value:z.2f}"
    if ratio.value is None:
        reading = Cell("undefined", "gold labels do not beat no demonstrations", "neither")
    elif ratio.gain.low is not None and not ratio.gain.excludes_zero:
        reading = Cell("unreliable", "the gain itself may be zero", "neither")
    else:
        share = f"{ratio.value:.0%} of the gain"
        reading = verdict(ratio.labels, ratio.basis.marks, share, "random labels gain more")
    return Row((_effect_cell(_GLER, ratio.basis), Cell(value, "a ratio", "number"), reading))


def _effect_cell(name: str, basis: Basis) -> Cell:
    formula = "" if name == _GLER else f"{_FORMULAS[name]}; "
    return Cell(_TITLES.get(name, name), formula + scope(basis.datasets), marks=basis.marks)


def _departures(profile: Profile) -> Iterator[str]:
    for name, measured in profile.effects.items():
        found = measured.effect
        apart = (f"{d} ({points(found.by_dataset[d].mean, '+')})" for d in found.departures)
        if named := ", ".join(apart):
            mean = points(found.average.mean, "+")
            yield f"{_TITLES[name]}: departing from the mean of {mean}: {named}."


def _coverage(bases: Mapping[str, Basis]) -> list[str]:
    alike = defaultdict(list)
    for title, basis in bases.items():
        alike[coverage(basis.datasets, basis.left_out)].append(title)
    if len(alike) == 1:
        return list(alike)
    return [f"{'; '.join(titles)}. {sentences}" for sentences, titles in alike.items()]


def _by_dataset(profile: Profile, title: str) -> Table:
    effects = profile.effects
    datasets = sorted({name for found in effects.values() for name in found.basis.datasets})
    rows = [
        Row((Cell(name, marks=_marks_on(name, effects)), *(_on(name, m) for m in effects.values())))
        for name in datasets
    ]
    return Table(title, ("Dataset", *(_TITLES[name] for name in effects)), rows)


def _on(dataset: str, measured: Measured) -> Cell:
    if (found := measured.effect.by_dataset.get(dataset)) is None:
        return number("")
    cell = difference_cell(found)
    departs = " (departs)" if dataset in measured.effect.departures else ""
    return Cell(cell.text + departs, cell.detail, "number")


def _marks_on(dataset: str, effects: Mapping[str, Measured]) -> Marks:
    found = (item for measured in effects.values() for item in measured.basis.marks.items())
    return {key: (dataset,) for key, datasets in found if dataset in datasets}
