"""Kossen et al.'s learning curve: each row of a prompt is predicted from the rows before it.

In the report, the points are fixed and only the repeats vary.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Annotated, NamedTuple

from pydantic import Field, StrictInt
from scipy.special import entr

from icl_tasks.analysis.caveats import Caveats, caveats_of
from icl_tasks.analysis.confidence import probabilities
from icl_tasks.analysis.contrasts import BASELINES, GOLD
from icl_tasks.analysis.intervals import (
    DIFFERENCE,
    SCORE,
    Interval,
    Scale,
    ends,
    interval,
    score_table,
)
from icl_tasks.analysis.labels import printable
from icl_tasks.analysis.runs import Run, Subset
from icl_tasks.analysis.series import grouped, series_of
from icl_tasks.analysis.table import Runs
from icl_tasks.data.example import Dataset, Example, Kind
from icl_tasks.errors import IclError
from icl_tasks.protocol.experiment import Experiment, Trial
from icl_tasks.protocol.method import WITH_ERROR, Method, Metric, require_kind
from icl_tasks.protocol.metrics import Values
from icl_tasks.protocol.outcome import LOG_LOSS, Measure, Outcome, log_sum_exp
from icl_tasks.protocol.pool import Pool
from icl_tasks.protocol.settings import Settings
from icl_tasks.protocol.variants import VARIANTS, WITH_OPTIONS, Variant, next_label
from icl_tasks.report import wording as words
from icl_tasks.report.document import Cell, Entry, Fold, Section, Table, section
from icl_tasks.report.figure import Figure, Line, Plot, Point, looks_of

if TYPE_CHECKING:
    from icl_tasks.data.spec import DatasetSpec
    from icl_tasks.harness.catalogue import TaskId
    from icl_tasks.harness.setup import Flags, Setup

REPEATS = 500
_FIRST_SEED = 200


class CurveSettings(Settings):
    flip_at: Annotated[StrictInt, Field(ge=0)] | None = Field(
        None, description="a whole number of demonstrations"
    )
    """The first row that shows the next class in place of its own."""


def entropy(outcome: Outcome) -> float:
    """The entropy of the options' probabilities, in nats."""
    scores = outcome.scores or ()
    total = log_sum_exp(scores)
    return sum([(total - score) * math.exp(score - total) for score in scores])


_ENTROPY = Measure(entropy, False, WITH_OPTIONS)


class CurveMethod(Method):
    summary = "The direct method after each number of demonstrations below k"
    task_name = "icl_curve_{variant}_{dataset}"
    settings = CurveSettings
    axes = ("point", "repeat")
    measures: Mapping[str, Measure] = {"log_loss": LOG_LOSS, "entropy": _ENTROPY}

    def variants(self, spec: "DatasetSpec | None") -> list[str]:
        return [name for name in super().variants(spec) if VARIANTS[name].nested]

    def kinds_for(self, variant: Variant) -> list[Kind]:
        return list(variant.nested)

    def check(self, task: "TaskId", settings: CurveSettings, flags: "Flags") -> None:
        if refused := settings.changed("select", "order", "vary"):
            raise IclError(
                f"A curve cannot use {refused[0]}. Each of its rows is first a query and then a "
                "demonstration, so the rows have to come at random and stay in their places. Run "
                "the curve without it, or compare separate tasks at several --num_fewshot."
            )
        if settings.flip_at is not None and task.variant == "no_labels":
            raise IclError(
                "no_labels shows no label for icl_flip_at to change. Choose another variant."
            )

    def check_kind(self, task: "TaskId", settings: CurveSettings, dataset: str, kind: Kind) -> None:
        if settings.flip_at is not None:
            require_kind("icl_flip_at", ["classification"], dataset, kind)

    def why_never(self, task: "TaskId") -> str:
        if not task.uses_demos:
            return f"{task.variant} has no curve. Point 0 of every curve has no demonstrations."
        return (
            f"{task.variant} has no curve, which needs a draw of k demonstrations that begins with "
            "the draw of fewer. Compare separate tasks at several --num_fewshot."
        )

    def query_places(self, dataset: Dataset) -> None:
        return None

    def experiment(self, setup: "Setup") -> Experiment:
        return setup.build(Curve, seeds=())

    def rows(self, k: int, seeds: Sequence[int]) -> Sequence[int]:
        return range(k)

    def metrics(self, values: Mapping[str, Values]) -> dict[str, Metric]:
        """The mean over all points, and some points alone. Only the repeats count as random."""
        metrics = {}
        for name, (table, _, better, out_of) in super().metrics(values).items():
            if out_of is not None:  # the last point's prompt has every input once
                metrics[name] = Metric(table[-1:], out_of=out_of[-1:])
            elif better is not None:
                rows = {f"{name}_at_{point}": table[point] for point in shown_points(len(table))}
                for key, row in {name: table.mean(axis=0), **rows}.items():
                    metrics[key] = Metric(row[None], WITH_ERROR, better)
        return metrics


@dataclass(frozen=True, slots=True)
class Repeat(Example):
    """One draw of k pool rows. As an example, it is the last of them."""

    seed: int


@dataclass(frozen=True)
class Curve(Experiment):
    """Each document is one random sequence, scored after 0 to k - 1 demonstrations."""

    settings: CurveSettings

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.k < 2:
            raise IclError(
                "A curve has a point for each number below k. Set --num_fewshot to 2 or more."
            )
        if (flip_at := self.settings.flip_at) is not None and flip_at > self.k - 2:
            raise IclError(
                f"icl_flip_at={flip_at} changes no point of a curve with k = {self.k}, whose "
                f"last point follows the rows 0 to {self.k - 2}. Lower it, or raise --num_fewshot."
            )

    @cached_property
    def queries(self) -> list[Example]:
        seeds = range(_FIRST_SEED, _FIRST_SEED + REPEATS)
        last = (self._source(seed)._rows(seed)[-1] for seed in seeds)
        return [Repeat(r.input, r.options, r.answer, s) for r, s in zip(last, seeds, strict=True)]

    def trials(self, query: Example) -> list[Trial]:
        """Asks for each of a repeat's rows, after those before it."""
        assert isinstance(query, Repeat)
        seed = query.seed
        rows, demos = self._source(seed).draw(query, seed)
        if (flip_at := self.settings.flip_at) is not None:
            demos[flip_at:] = [next_label(demo, seed) for demo in demos[flip_at:]]
        asked = [self.variant.relabel(row, seed) for row in rows]
        places, trials = self.pool.places_of(rows), []
        for point, row in enumerate(asked):
            format = replace(self.format_for(row, seed), overflow="drop")
            prompt = format.prompter(demos[:point]).prompt(row)
            if prompt.k_used < point:
                raise IclError(
                    f"A curve cannot drop demonstrations, and in repeat {seed - _FIRST_SEED} of "
                    f"{self.dataset.name} only {point} of its k = {self.k} rows fit the window of "
                    f"{self.window} tokens. Lower --num_fewshot, with a margin for longer "
                    "repeats, or lower icl_max_input_tokens."
                )
            judge = partial(self.method.judge, row, prompt, self.settings.score)
            before = rows[:point], demos[:point]
            trials.append(Trial(seed, *before, row, prompt, judge, places[:point]))
        return trials

    def redraws(self, count: int) -> bool:
        return any(self._source(_FIRST_SEED + n) is not self for n in range(min(count, REPEATS)))

    def _source(self, seed: int) -> "Curve":
        """Every row is a query, so a draw that has an input twice is made from distinct rows."""
        if self.dataset.allows_repeats or len(self._rows(seed).distinct()) == self.k:
            return self
        return self.without("its repeated inputs", (), distinct=True)

    def _rows(self, seed: int) -> Pool:
        pool = self.pool
        return Pool([pool[i] for i in self.selector.select(pool, pool[0], self.k, seed)])


def shown_points(k: int) -> list[int]:
    """The points for the harness's table: 0, the powers of two, and the last."""
    return sorted({0, *(2**n for n in range((k - 1).bit_length())), k - 1})


_GAP, _GAP_TITLE = "gold_minus", "Accuracy with gold labels minus each"
_NATS, _MOST_ROWS = Scale("measurement", 0, math.inf), 33


class _Measure(NamedTuple):
    title: str
    y_label: str
    scale: Scale
    cell: Callable[[Interval | None], Cell]


_MEASURES = {
    "acc": _Measure("Accuracy", words.AXIS_LABELS["acc"], SCORE, words.score_cell),
    _GAP: _Measure(_GAP_TITLE, "Points", DIFFERENCE, words.difference_cell),
    "log_loss": _Measure("Log-loss", "Log-loss (nats)", _NATS, words.decimal_cell),
    "entropy": _Measure("Entropy", "Entropy (nats)", _NATS, words.decimal_cell),
}
_ABOUT = ("model", "task", "k", "dataset", "variant", "flip_at", "repeats", "demonstrations")
_COLUMNS = (*_ABOUT, *(column for name in _MEASURES for column in ends(name, None)), "marks")


class _Curve(NamedTuple):
    """One curve, as `report.json` has it."""

    task: str
    variant: str
    flip_at: int | None
    label: str
    measures: Mapping[str, Mapping[int, Interval]]
    marks: Caveats

    def at(self, measure: str, point: int) -> Interval | None:
        return self.measures.get(measure, {}).get(point)


@section("curves", as_csv=True, curves=_COLUMNS)
def curves_section(runs: Runs) -> Section:
    entries = [_entry(f"curve_{n}", *alike) for n, alike in enumerate(_curve_sets(runs), start=1)]
    lead = (
        "Point i is the prediction for a row of the pool after i others. It is judged by the "
        "row's true label, unless the variant replaces that in the answers too. Each 95% interval "
        "is over repeats, and holds for its own point, with no correction for the number of points."
    )
    return Section.of("curves", "Learning curves", lead, entries)


def _entry(name: str, model: str, subset: Subset, k: int, runs: Sequence[Run]) -> Entry:
    gold = next((run for run in runs if (run.variant, _flip(run)) == (GOLD, None)), None)
    curves, chance, rows = [_curve(run, gold) for run in runs], runs[0].chance, []
    about = {"model": model, "dataset": subset.dataset, "k": k, "repeats": subset.examples}
    for curve in curves:
        for point in curve.measures.get("acc", ()):
            row = about | curve._asdict() | {"marks": " ".join(curve.marks)}
            for measure in _MEASURES:
                row |= ends(measure, curve.at(measure, point))
            rows.append(row | {"demonstrations": point})
    title = f"{model}: {subset.dataset}, k = {k}"
    note = f"{title}, {words.counted(subset.examples, 'repeat')}."
    if (metric := _accuracy(runs[0])) != "acc":
        note += f" Accuracy is the task's {printable(metric)}."
    if any(curve.flip_at is not None for curve in curves):
        note += (
            " Flipped at c, the first c demonstrations keep their class, and later ones show the "
            "next. A model that follows them loses accuracy."
        )
    table = _ends_table(curves, k - 1, note)
    numbers = Fold("The numbers", [*_point_tables(curves, k, note)])
    fold = Fold(title, [_figure(name, curves, chance, note), table, numbers])
    data = about | {"kind": runs[0].kind, "chance": chance, "curves": curves}
    return Entry(fold, data, rows, [table])


def _order(run: Run) -> tuple[object, ...]:
    return _flip(run) is not None, run.variant not in BASELINES, run.variant, _flip(run) or 0


def _flip(run: Run) -> int | None:
    return getattr(run.record, "icl_flip_at", None)


def _curve_sets(runs: Runs) -> Iterator[tuple[str, Subset, int, list[Run]]]:
    """Gives one model's curves on the same repeats of one dataset."""
    all_series = series_of([run for run in runs.current if run.record.method == "curve"])
    for model, members in grouped(all_series, runs.current, {"icl_flip_at"}).items():
        alike = defaultdict(list)
        for series in members:
            for arm, by_subset in series.arms.items():
                for subset, run in by_subset.items():
                    alike[subset, arm.k].append(run)
        for (subset, k), curves in sorted(alike.items()):
            yield model.name, subset, k, sorted(curves, key=_order)


def _accuracy(run: Run) -> str:
    return run.result.method.headline or "acc"


def _tables(run: Run) -> dict[str, Values]:
    """Gives a table of points by repeats for each measure that the stored predictions allow."""
    if (predictions := run.result.predictions) is None:
        return {}
    tables = {"acc": score_table(predictions, _accuracy(run))}
    if predictions.option_scores is None:
        return tables
    loss = predictions.log_losses()
    if run.record.free_answers:
        return tables | {"log_loss": loss}
    tables["entropy"] = entr(probabilities(predictions.option_scores)).sum(axis=0)
    # An option that repeats the answer's text adds to its probability, and results keep no texts.
    stated = run.result.scores.get("log_loss", math.nan)
    is_exact = run.record.classes or math.isclose(loss.mean(), stated, abs_tol=1e-5)
    return tables | ({"log_loss": loss} if is_exact else {})


def _stated(run: Run, measure: str) -> dict[int, float]:
    """Gives the few points that the harness's table has."""
    measure = _accuracy(run) if measure == "acc" else measure
    means = {i: run.result.scores.get(f"{measure}_at_{i}") for i in range(run.result.k)}
    return {point: mean for point, mean in means.items() if mean is not None}


def _curve(run: Run, gold: Run | None) -> _Curve:
    tables, stated = _tables(run), {name: _stated(run, name) for name in _MEASURES}
    if gold and gold is not run:  # a repeat has the same rows in both
        of_gold, of_run = _stated(gold, "acc"), stated["acc"]
        stated[_GAP] = {i: of_gold[i] - of_run[i] for i in of_gold if i in of_run}
        if tables and (known := gold.result.predictions):
            tables[_GAP] = score_table(known, _accuracy(gold)) - tables["acc"]
    measures = {}
    for name, (_, _, scale, _) in _MEASURES.items():
        if name in tables:
            measures[name] = dict(enumerate(interval(r[None], scale=scale) for r in tables[name]))
        elif stated[name]:
            measures[name] = {point: Interval(mean) for point, mean in stated[name].items()}
    flip, task = _flip(run), printable(run.result.task)
    label = run.label if flip is None else f"{run.label}, flipped at {flip}"
    return _Curve(task, run.variant, flip, label, measures, caveats_of([run]))


def _figure(name: str, curves: Sequence[_Curve], chance: float | None, note: str) -> Figure:
    """Gives a flipped curve a spare colour, and writes a curve's caveats above its last point."""
    by_key = looks_of({c.variant if c.flip_at is None else c.label: c.label for c in curves})
    looks, plots = {look.name: look for look in by_key.values()}, []
    flips = [(curve.flip_at, looks[curve.label]) for curve in curves if curve.flip_at is not None]
    for key, (title, y_label, scale, _) in _MEASURES.items():
        lines = []
        for curve in (curve for curve in curves if key in curve.measures):
            points = [Point(*pair) for pair in curve.measures[key].items()]
            lines.append(Line(looks[curve.label], points).with_caveats(curve.marks, at=-1))
        plot = Plot(title, "Demonstrations seen", y_label, lines, chance if key == "acc" else None)
        unit = 1 if scale is _NATS else 100
        if lines:
            plots.append(replace(plot, zero_line=key == _GAP, unit=unit, vertical_lines=flips))
    about = "Learning curves against the number of demonstrations"
    return Figure(name, about, plots, note + " A dotted line marks c." * bool(flips))


def _ends_table(curves: Sequence[_Curve], last: int, note: str) -> Table:
    """Tabulates where each curve starts and ends, and how far it ends below the gold curve."""
    rows = [
        [
            Cell(curve.label, caveats=curve.marks),
            *(words.score_cell(curve.at("acc", point)) for point in (0, last)),
            words.difference_cell(curve.at(_GAP, last)),
            words.verdict(curve.at(_GAP, last), curve.marks, "gold is higher", "gold is lower"),
        ]
        for curve in curves
    ]
    headers = ("Curve", "At 0", f"At {last}", f"Gold minus this, at {last}", "Reading")
    return Table("First and last accuracy", headers, rows, [note], drawn=3)


def _point_tables(curves: Sequence[_Curve], k: int, note: str) -> Iterator[Table]:
    kept, notes = {*range(k)}, [note]
    if k > _MOST_ROWS:
        kept = {*shown_points(k), *(curve.flip_at or 0 for curve in curves)}
        notes.append("curves.csv has every point.")
    for name, measure in _MEASURES.items():
        shown = [curve for curve in curves if name in curve.measures]
        points = sorted(kept & {point for curve in shown for point in curve.measures[name]})
        if rows := [[Cell(str(i)), *(measure.cell(c.at(name, i)) for c in shown)] for i in points]:
            yield Table(measure.title, ("Demonstrations", *(c.label for c in shown)), rows, notes)
