"""Each model's effects, and the summary of whether its labels matter."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby
from typing import Any, NamedTuple

from icl_tasks.analysis.caveats import merged
from icl_tasks.analysis.contrasts import BASELINES, Contrast, effects_of
from icl_tasks.analysis.estimator import Estimate, estimate
from icl_tasks.analysis.intervals import Interval
from icl_tasks.analysis.labels import natural_key
from icl_tasks.analysis.series import Series, preferred_ks
from icl_tasks.analysis.table import Runs
from icl_tasks.report import wording as words
from icl_tasks.report.document import Cell, Definitions, Fold, Part, Section, Table, section

_ABOUT = ("model", "effect", "method", "k")
EFFECT_COLUMNS = (*_ABOUT, "estimate", "low", "high", "kind", "metric", "first", "second")

_GLER = (
    "(gold_labels - random_labels) / (gold_labels - no_demos). The share of the gain that needs "
    "correct labels; undefined unless there is a gain."
)


class Effect(NamedTuple):
    title: str
    """Of its row in a table."""
    contrast: Contrast
    estimate: Estimate

    @property
    def without_one_class(self) -> Interval | None:
        """An effect against chance, on the datasets where the model does not answer one class."""
        effect = self.estimate
        constant = effect.caveats.get("one_class", ()) if effect.chance_weight else ()
        others = [subset for subset in effect.subsets if subset.dataset not in constant]
        return replace(effect, subsets=others).interval if constant and others else None

    def as_json(self) -> dict[str, Any]:
        return {
            "effect": self.estimate.as_json(),
            "basis": _basis(self.estimate, [*self.contrast.weights]),
            "contrast": self.contrast.as_json(),
            "without_one_class": self.without_one_class,
        }

    def row(self) -> list[Cell]:
        about = f"{self.contrast.formula}; {words.scope(self.estimate.datasets)}"
        name = Cell(self.title, about, caveats=self.estimate.caveats)
        return [name, words.difference_cell(self.estimate.interval), self._reading()]

    def _reading(self) -> Cell:
        """Gives the verdict, unless datasets with one predicted class decide one against chance.

        Always to answer one class differs from guessing by arithmetic, whatever the model knows.
        """
        effect, caveats = self.estimate, self.estimate.caveats
        if not effect.chance_weight:
            return words.verdict(effect.interval, caveats, *self.contrast.verdicts)
        reading = words.verdict(effect.interval, caveats, "above chance", "below chance")
        elsewhere = words.verdict(self.without_one_class, caveats, "above chance", "below chance")
        if "one_class" not in caveats or elsewhere == reading:
            return reading
        where = f"on {len(caveats['one_class'])} of {len(effect.datasets)} datasets"
        detail = elsewhere.text and f"{where}; elsewhere {elsewhere.text}"
        return Cell("answers one class", detail, "neither")


class Gler:
    """The share of the gain that needs correct labels. `scores` has a term for each baseline."""

    def __init__(self, scores: Estimate) -> None:
        none, gold, random = (replace(scores, terms=[term]) for term in scores.terms)
        labels, gain = (gold.minus(other).paired_with(scores) for other in (random, none))
        has_gain = gain.mean > 1e-12  # equal means may round apart
        self.value = labels.mean / gain.mean if has_gain else None
        self.scores, self.labels, self.gain = scores, labels.interval, gain.interval

    def as_json(self) -> dict[str, Any]:
        basis = _basis(self.scores, BASELINES)
        return {"value": self.value, "labels": self.labels, "gain": self.gain, "basis": basis}

    def row(self) -> list[Cell]:
        value, caveats = self.value, self.scores.caveats
        if value is None:
            reading = Cell("undefined", "gold labels do not beat no demonstrations", "neither")
        elif self.gain.low is not None and not self.gain.excludes_zero:
            reading = Cell("unreliable", "the gain itself may be zero", "neither")
        else:
            share = f"{value:.0%} of the gain"
            reading = words.verdict(self.labels, caveats, share, "random labels gain more")
        ratio = words.number(words.UNDEFINED if value is None else f"{value:z.2f}", "a ratio")
        return [Cell("GLER", words.scope(self.scores.datasets), caveats=caveats), ratio, reading]


class ModelEffects:
    """The effects that one series has the results for, at one k."""

    def __init__(self, series: Series, k: int) -> None:
        self.series, self.k = series, k
        self.seeds = max(len(run.record.icl_seeds) for run in series.runs)
        self.effects = {
            name: Effect(c.title, c, e) for name, (c, e) in effects_of(series, k).items()
        }
        baselines = estimate(series, k, dict.fromkeys(BASELINES, 1))
        self.gler = Gler(baselines) if baselines else None

    def as_json(self) -> dict[str, Any]:
        effects = {name: effect.as_json() for name, effect in self.effects.items()}
        gler = self.gler and self.gler.as_json()
        return self.series.about(self.k) | {"seeds": self.seeds, "effects": effects, "gler": gler}

    def parts(self) -> Iterator[Part]:
        titled = [(effect.title, effect.estimate) for effect in self.effects.values()]
        rows = [effect.row() for effect in (*self.effects.values(), self.gler) if effect]
        notes = [_departures(title, effect) for title, effect in titled if effect.departures]
        notes += words.coverage_notes(titled + ([("GLER", self.gler.scores)] if self.gler else []))
        if self.seeds == 1:
            notes.append("With one seed, the intervals hold for that draw of demonstrations alone.")
        title = words.heading_at(self.series.key, self.k, words.counted(self.seeds, "seed"))
        yield Table(title, ("Effect", "Points", "Reading"), rows, notes, drawn=1)
        if any(len(effect.datasets) > 1 for _, effect in titled):
            caveats = merged(effect.caveats for _, effect in titled)
            rows = [
                [Cell(name, caveats=caveats.on(name)), *(_on(name, effect) for _, effect in titled)]
                for name in caveats.datasets
            ]
            headers = ("Dataset", *(name for name, _ in titled))
            yield Fold("By dataset", [Table(title, headers, rows)])


@section(
    "effects",
    effects=(*EFFECT_COLUMNS, "datasets", "examples", "marks"),
    effects_by_dataset=(*EFFECT_COLUMNS, "dataset", "examples", "marks"),
)
def effects(runs: Runs) -> Iterator[Section]:
    every = (ModelEffects(series, k) for series in runs.ranked for k in preferred_ks(series))
    models = [model for model in every if model.effects]
    yield _summary(models, runs)
    means, by_dataset, terms = [], [], []
    for model in models:
        for name, (title, contrast, effect) in model.effects.items():
            about = effect_columns(model.series, model.k, name, contrast)
            means.append(about | effect.row())
            by_dataset += [about | effect.row(d) | {"dataset": d} for d in effect.datasets]
            terms.append((title, f"{contrast.formula}. {contrast.meaning}."))
    terms += [("GLER", _GLER) for model in models if model.gler]
    parts: list[Part] = [Definitions([*dict.fromkeys(terms)])] if models else []
    names = sorted({model.series.name for model in models}, key=natural_key)
    for name in names:
        at_k = [(model.series, [*model.parts()]) for model in models if model.series.name == name]
        parts.append(Fold(name, folded_by_k(at_k), opened=len(names) == 1))
    lead = (
        "Each effect is a paired difference on the same seeds and examples, in points, with its "
        "95% interval. A dataset is said to depart from the mean only if it still does after "
        "Bonferroni's correction for the number of datasets."
    )
    data = {"models": [model.as_json() for model in models]}
    frames = {"effects": means, "effects_by_dataset": by_dataset}
    yield Section("effects", "Effects by model", lead, parts, data=data, frames=frames)


def effect_columns(series: Series, k: int, name: str, contrast: Contrast) -> dict[str, Any]:
    return series.about(k) | {"effect": name, "first": contrast.first, "second": contrast.second}


def effects_table(title: str, first_header: str, effects: Sequence[Effect]) -> Table:
    notes = words.coverage_notes((effect.title, effect.estimate) for effect in effects)
    rows = [effect.row() for effect in effects]
    return Table(title, (first_header, "Points", "Reading"), rows, notes, drawn=1)


def folded_by_k(parts_at_k: Sequence[tuple[Series, Sequence[Part]]]) -> list[Part]:
    """Shows each series at its first k, and folds its other values of k away."""
    seen, shown, others = set(), list[Part](), list[Part]()
    for series, parts in parts_at_k:
        (others if series in seen else shown).extend(parts)
        seen.add(series)
    return [*shown, Fold("Other values of k", others)] if others else shown


def _basis(effect: Estimate, variants: Sequence[str]) -> dict[str, Any]:
    scores = dict(zip(variants, effect.term_means, strict=False))  # chance is no term
    return effect.basis() | {"scores": scores}


def _summary(models: Sequence[ModelEffects], runs: Runs) -> Section:
    """Sets gold against random labels, for each series at the k that has the most datasets."""
    labels = {m: m.effects["labels"].estimate for m in models if "labels" in m.effects}
    by_series = groupby(labels, lambda model: model.series)
    fullest = {s: max(at_k, key=lambda m: len(labels[m].datasets)) for s, at_k in by_series}
    headers = ("Model", "Gold", "Random", "Difference", "Reading")
    unlike = "The rows differ in datasets or examples, so do not compare one row with another."
    parts: list[Part] = []
    for alike in words.by_heading(sorted(fullest, key=lambda series: natural_key(series.name))):
        shown = [fullest[series] for series in alike]
        datasets, *others = (labels[model].datasets for model in shown)
        note = words.coverage(datasets) if all(d == datasets for d in others) else unlike
        rows = [_label_row(model, labels[model]) for model in shown]
        parts.append(Table(words.heading(alike[0].key), headers, rows, [note], drawn=3))
    if parts and any(run.record.dataset == "sample" for run in runs.rows):
        note = "sample is model-written and model-labelled. It shows the tool, not a finding."
        parts.append(note)
    lead = (
        "Scores in points with gold and with random labels in the demonstrations, and their paired "
        "difference with its 95% interval."
    )
    printed = [f"{lead}\n", *parts] if parts else []
    return Section("summary", "Do the labels matter?", lead, parts, printed)


def _label_row(model: ModelEffects, effect: Estimate) -> list[Cell]:
    about = f"{model.series.key.method}, k = {model.k}, {words.scope(effect.datasets)}"
    return [
        Cell(model.series.name, about, caveats=effect.caveats),
        *map(words.points_cell, effect.term_means),
        words.difference_cell(effect.interval),
        words.verdict(effect.interval, effect.caveats, "gold is higher", "random is higher"),
    ]


def _departures(title: str, effect: Estimate) -> str:
    constant = effect.caveats.get("one_class", ())
    means = {name: words.points(effect.by_dataset[name].mean, "+") for name in effect.departures}
    named = ", ".join(f"{d} ({mean}{', one class' * (d in constant)})" for d, mean in means.items())
    mean = words.points(effect.interval.mean, "+")
    return f"{title}: departing from the mean of {mean}: {named}."


def _on(dataset: str, effect: Estimate) -> Cell:
    cell = words.difference_cell(effect.by_dataset.get(dataset))
    return replace(cell, text=cell.text + " (departs)" * (dataset in effect.departures))
