"""Each model's effects, and the summary of whether its labels matter."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

from icl_tasks.analysis.caveats import merged
from icl_tasks.analysis.common_data import best_common_data
from icl_tasks.analysis.estimator import COLUMNS, Estimate, estimate
from icl_tasks.analysis.intervals import Interval
from icl_tasks.analysis.labels import natural_key
from icl_tasks.analysis.series import Series, preferred_ks
from icl_tasks.analysis.table import Runs
from icl_tasks.experiments.contrasts import BASELINES, PERCENT_CORRECT, Contrast, contrasts_of
from icl_tasks.report import wording as words
from icl_tasks.report.document import Cell, Definitions, Fold, Part, Section, Table, section

EFFECT_COLUMNS = (
    "model",
    "effect",
    "method",
    "k",
    *COLUMNS[:3],
    "kind",
    "metric",
    "first",
    "second",
)
HEADERS = ("Effect", "Points", "Reading")

_GLER = (
    "GLER",
    "(gold_labels - random_labels) / (gold_labels - no_demos). The share of the gain that needs "
    "correct labels; undefined unless there is a gain.",
)


class Effects:
    """The effects that one series has the results for, at one k."""

    def __init__(self, series: Series, k: int) -> None:
        self.series, self.k = series, k
        self.seeds = max(len(run.record.icl_seeds) for run in series.runs)
        shares = best_common_data(series.at(k, PERCENT_CORRECT), lambda arms: len(arms) > 1)
        self.contrasts = contrasts_of(
            [series], k, [a.variant for a in shares.members] if shares else []
        )
        measured = {name: estimate(series, k, c.weights) for name, c in self.contrasts.items()}
        self.estimates = {name: effect for name, effect in measured.items() if effect}

    def __iter__(self) -> Iterator[tuple[str, Contrast, Estimate]]:
        return ((name, self.contrasts[name], effect) for name, effect in self.estimates.items())

    @cached_property
    def gler(self) -> dict[str, Any] | None:
        """The share of the gain that needs correct labels, with its numerator and denominator."""
        if (scores := estimate(self.series, self.k, dict.fromkeys(BASELINES, 1))) is None:
            return None
        none, gold, random = (replace(scores, terms=[term]) for term in scores.terms)
        labels, gain = (gold.minus(other).paired_with(scores) for other in (random, none))
        value = (
            labels.mean / gain.mean if gain.mean > 1e-12 else None
        )  # equal means may round apart
        basis = _basis(scores, BASELINES)
        return {"value": value, "labels": labels.interval, "gain": gain.interval, "basis": basis}

    def as_json(self) -> dict[str, Any]:
        effects = {
            name: {
                "effect": effect_json(effect),
                "basis": _basis(effect, [*contrast.weights]),
                "contrast": contrast.as_json(),
                "without_one_class": _without_one_class(effect),
            }
            for name, contrast, effect in self
        }
        more = {"seeds": self.seeds, "effects": effects, "gler": self.gler}
        return self.series.about(self.k) | more


@section(
    "effects",
    effects=(*EFFECT_COLUMNS, *COLUMNS[3:]),
    effects_by_dataset=(*EFFECT_COLUMNS, "dataset", *COLUMNS[4:]),
)
def effects(runs: Runs) -> Iterator[Section]:
    every = (Effects(series, k) for series in runs.ranked for k in preferred_ks(series))
    models = [model for model in every if model.estimates]
    yield _summary(models, runs)
    rows = [(effect_columns(m.series, m.k, name, c), e) for m in models for name, c, e in m]
    frames = {
        "effects": [columns | effect.row() for columns, effect in rows],
        "effects_by_dataset": [c | e.row(d) | {"dataset": d} for c, e in rows for d in e.datasets],
    }
    names = sorted({model.series.name for model in models}, key=natural_key)
    terms = [(c.title, f"{c.formula}. {c.meaning}.") for model in models for _, c, _ in model]
    terms += [_GLER for model in models if model.gler]
    parts: list[Part] = [Definitions([*dict.fromkeys(terms)])] if models else []
    for name in names:
        of_model = [model for model in models if model.series.name == name]
        parts.append(
            Fold(name, folded_by_k([(m.series, [*_parts(m)]) for m in of_model]), len(names) == 1)
        )
    lead = (
        "Each effect is a paired difference on the same seeds and examples, in points, with its "
        "95% interval. A dataset is said to depart from the mean only if it still does after "
        "Bonferroni's correction for the number of datasets."
    )
    data = {"models": [model.as_json() for model in models]}
    yield Section("effects", "Effects by model", lead, parts, data=data, frames=frames)


def effect_columns(series: Series, k: int, name: str, contrast: Contrast) -> dict[str, Any]:
    return series.about(k) | {"effect": name, "first": contrast.first, "second": contrast.second}


def effect_json(effect: Estimate) -> dict[str, Any]:
    return {
        "average": effect.interval,
        "by_dataset": effect.by_dataset,
        "departures": effect.departures,
    }


def folded_by_k(parts_at_k: Sequence[tuple[Series, Sequence[Part]]]) -> list[Part]:
    """Shows each series at its first k, and folds its other values of k away."""
    seen, shown, others = set(), list[Part](), list[Part]()
    for series, parts in parts_at_k:
        (others if series in seen else shown).extend(parts)
        seen.add(series)
    return shown + [Fold("Other values of k", others)] * bool(others)


def effect_row(contrast: Contrast, effect: Estimate, title: str = "") -> list[Cell]:
    about = f"{contrast.formula}; {words.scope(effect.datasets)}"
    name = Cell(title or contrast.title, about, caveats=effect.caveats)
    reading = words.verdict(effect.interval, effect.caveats, *contrast.verdicts)
    reading = _against_chance(effect) if effect.chance_weight else reading
    return [name, words.difference_cell(effect.interval), reading]


def _basis(effect: Estimate, variants: Sequence[str]) -> dict[str, Any]:
    scores = dict(zip(variants, effect.term_means, strict=False))  # chance is no term
    marks = {"marks": effect.caveats, "left_out": effect.left_out}
    return {"datasets": effect.datasets, "scores": scores, **marks}


def _without_one_class(effect: Estimate) -> Interval | None:
    """Gives an effect against chance on the datasets where the model does not answer one class."""
    constant = effect.caveats.get("one_class", ()) if effect.chance_weight else ()
    others = [subset for subset in effect.subsets if subset.dataset not in constant]
    return replace(effect, subsets=others).interval if constant and others else None


def _against_chance(effect: Estimate) -> Cell:
    """Reads an effect against chance, unless datasets with one predicted class decide it.

    Always to answer one class differs from guessing by arithmetic, whatever the model knows.
    """
    reading, elsewhere = (
        words.verdict(value, effect.caveats, "above chance", "below chance")
        for value in (effect.interval, _without_one_class(effect))
    )
    if not (constant := effect.caveats.get("one_class")) or elsewhere == reading:
        return reading
    detail = f"on {len(constant)} of {len(effect.datasets)} datasets; elsewhere {elsewhere.text}"
    return Cell("answers one class", detail * bool(elsewhere.text), "neither")


def _summary(models: Sequence[Effects], runs: Runs) -> Section:
    """Sets gold against random labels, for each series at the k that has the most datasets."""
    with_labels = [model for model in models if "labels" in model.estimates]
    by_size = sorted(with_labels, key=lambda model: -len(model.estimates["labels"].datasets))
    fullest = {model.series: model for model in reversed(by_size)}
    shown = [fullest[series] for series in runs.ranked if series in fullest]
    shown.sort(key=lambda model: natural_key(model.series.name))
    parts: list[Part] = []
    for kind in words.KINDS:
        if of_kind := [model for model in shown if model.series.key.kind == kind]:
            datasets, *others = (model.estimates["labels"].datasets for model in of_kind)
            note = (
                "The rows differ in datasets or examples, so do not compare one row with another."
            )
            note = words.coverage(datasets) if all(d == datasets for d in others) else note
            headers = ("Model", "Gold", "Random", "Difference", "Reading")
            rows = [*map(_label_row, of_kind)]
            parts.append(Table(words.heading(of_kind[0].series.key), headers, rows, [note], 3))
    if parts and any(run.record.dataset == "sample" for run in runs.rows):
        parts.append(
            "sample is model-written and model-labelled. It shows the tool, not a finding."
        )
    lead = (
        "Scores in points with gold and with random labels in the demonstrations, and their paired "
        "difference with its 95% interval."
    )
    printed = [f"{lead}\n", *parts] if parts else []
    return Section("summary", "Do the labels matter?", lead, parts, printed)


def _label_row(model: Effects) -> list[Cell]:
    effect, series = model.estimates["labels"], model.series
    about = f"{series.key.method}, k = {model.k}, {words.scope(effect.datasets)}"
    return [
        Cell(series.name, about, caveats=effect.caveats),
        *(words.number(words.points(mean)) for mean in effect.term_means),
        words.difference_cell(effect.interval),
        words.verdict(effect.interval, effect.caveats, "gold is higher", "random is higher"),
    ]


def _parts(model: Effects) -> Iterator[Part]:
    rows = [effect_row(contrast, effect) for _, contrast, effect in model]
    titled = [(contrast.title, effect) for _, contrast, effect in model]
    notes = [note for title, effect in titled if (note := _departures(title, effect))]
    baselines = estimate(model.series, model.k, dict.fromkeys(BASELINES, 1))
    if model.gler and baselines:
        rows.append(_gler_row(model.gler, baselines))
    notes += words.coverage_notes([*titled, *([(_GLER[0], baselines)] if baselines else [])])
    if model.seeds == 1:
        notes.append("With one seed, the intervals hold for that draw of demonstrations alone.")
    title = words.heading_at(model.series.key, model.k, words.counted(model.seeds, "seed"))
    yield Table(title, HEADERS, rows, notes, drawn=1)
    if any(len(effect.datasets) > 1 for _, effect in titled):
        caveats = merged(effect.caveats for _, effect in titled)
        rows = [
            [Cell(name, caveats=caveats.on(name)), *(_on(name, effect) for _, effect in titled)]
            for name in caveats.datasets
        ]
        yield Fold("By dataset", [Table(title, ("Dataset", *(name for name, _ in titled)), rows)])


def _gler_row(gler: Mapping[str, Any], baselines: Estimate) -> list[Cell]:
    value, gain, caveats = gler["value"], gler["gain"], baselines.caveats
    if value is None:
        reading = Cell("undefined", "gold labels do not beat no demonstrations", "neither")
    elif gain.low is not None and not gain.excludes_zero:
        reading = Cell("unreliable", "the gain itself may be zero", "neither")
    else:
        verdicts = f"{value:.0%} of the gain", "random labels gain more"
        reading = words.verdict(gler["labels"], caveats, *verdicts)
    ratio = words.number(words.UNDEFINED if value is None else f"{value:z.2f}", "a ratio")
    return [Cell(_GLER[0], words.scope(baselines.datasets), caveats=caveats), ratio, reading]


def _departures(title: str, effect: Estimate) -> str:
    constant = effect.caveats.get("one_class", ())
    means = {name: words.points(effect.by_dataset[name].mean, "+") for name in effect.departures}
    named = ", ".join(f"{d} ({mean}{', one class' * (d in constant)})" for d, mean in means.items())
    mean = words.points(effect.interval.mean, "+")
    return named and f"{title}: departing from the mean of {mean}: {named}."


def _on(dataset: str, effect: Estimate) -> Cell:
    cell = words.difference_cell(effect.by_dataset.get(dataset))
    return replace(cell, text=cell.text + " (departs)" * (dataset in effect.departures))
