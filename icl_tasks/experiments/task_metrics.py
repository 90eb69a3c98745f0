"""Every metric of a task of the harness, by variant, and below a group its subtasks."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from icl_tasks.analysis.caveats import Caveats
from icl_tasks.analysis.contrasts import BASELINES
from icl_tasks.analysis.estimator import Estimate
from icl_tasks.analysis.intervals import (
    DIFFERENCE,
    SCORE,
    UNBOUNDED,
    Interval,
    Scale,
    ends,
    interval,
    score_table,
)
from icl_tasks.analysis.labels import printable
from icl_tasks.analysis.runs import Run, Subset, outgrown
from icl_tasks.analysis.series import Series, preferred_ks
from icl_tasks.analysis.table import Runs
from icl_tasks.protocol.metrics import Values
from icl_tasks.report import wording as words
from icl_tasks.report.document import Cell, Entry, Fold, Section, Table, section, titled
from icl_tasks.results.result import SUBTASK

_COLUMNS = (
    *("model", "task", "k", "dataset", "subtask", "method", "variant", "metric"),
    *("higher_is_better", "estimate", "low", "high", "baseline", *ends("effect", None)),
    *("examples", "marks"),
)


class _Score(NamedTuple):
    """A variant's metric on a task or on one subtask, as `report.json` has it."""

    metric: str
    variant: str
    subtask: str | None
    examples: int
    score: Interval
    baseline: str | None
    effect: Interval | None
    marks: Caveats


class _Metric:
    """One metric of the variants that a model ran on the same examples."""

    def __init__(self, name: str, subset: Subset, runs: Mapping[str, Run]) -> None:
        self.name, self.subset = name, subset
        self.runs = {variant: run for variant, run in runs.items() if name in run.result.scores}
        results = [run.result for run in self.runs.values()]
        self.is_share = all(result.is_share(name) for result in results)
        self.is_mean = name not in results[0].record.corpus_metrics
        self.higher_is_better = results[0].higher_is_better(name)
        self.whole = [self._whole(run) for run in self.runs.values()]
        self.by_subtask = [part for whole in self.whole for part in self._subtasks(whole)]

    def rows(self) -> Iterator[list[Cell]]:
        """Gives a row to each variant."""
        name = Cell(printable(self.name), "" if self.higher_is_better else "lower is better")
        for each in self.whole:
            gain = each.effect
            if gain and not self.higher_is_better:
                gain = replace(gain, mean=-gain.mean)  # a verdict reads only its side of zero
            reading = words.verdict(gain, each.marks, "better", "worse")
            label = Cell(self.runs[each.variant].label, caveats=each.marks)
            against = Cell(self.runs[each.baseline].label if each.baseline else "")
            score, effect = self._cell(each.score), self._cell(each.effect, "+")
            yield [name, label, score, against, effect, reading]

    def frame(self) -> Iterator[dict[str, Any]]:
        for each in self.whole + self.by_subtask:
            row = each._asdict() | ends("effect", each.effect) | {"marks": " ".join(each.marks)}
            row |= {"estimate": each.score.mean, "low": each.score.low, "high": each.score.high}
            task = printable(self.runs[each.variant].result.task)
            yield row | {"task": task, "higher_is_better": self.higher_is_better}

    def subtask_table(self) -> Table:
        """Gives a row to each subtask, and a column to each score and each effect."""
        labels = {variant: run.label for variant, run in self.runs.items()}
        baselines = {each.variant: each.baseline for each in self.whole if each.baseline}
        effects = {v: f"{labels[v]} - {labels[baseline]}" for v, baseline in baselines.items()}
        cells: dict[tuple[str, int], dict[str, _Score]] = {}
        for each in self.by_subtask:
            cells.setdefault((each.subtask or "", each.examples), {})[each.variant] = each
        rows = [
            [
                Cell(subtask, words.counted(examples, "example")),
                *(self._cell(of[v].score if v in of else None) for v in labels),
                *(self._cell(of[v].effect if v in of else None, "+") for v in effects),
            ]
            for (subtask, examples), of in cells.items()
        ]
        note = "The intervals are not corrected for the number of subtasks."
        headers = ("Subtask", *labels.values(), *effects.values())
        return Table(printable(self.name), headers, rows, [note])

    def _cell(self, value: Interval | None, sign: str = "") -> Cell:
        return (words.score_cell if self.is_share else words.decimal_cell)(value, sign=sign)

    def _whole(self, run: Run) -> _Score:
        score, baseline = Estimate.of(run, metric=self.name), run.definition.baseline
        about = self.name, run.variant, None, self.subset.examples, score.interval
        if not self.is_mean or baseline == run.variant or baseline not in self.runs:
            return _Score(*about, None, None, score.caveats)
        effect = Estimate.between(self.subset, run, self.runs[baseline], self.name)
        return _Score(*about, baseline, effect.interval, effect.caveats)

    def _subtasks(self, whole: _Score) -> Iterator[_Score]:
        """Takes a group's score apart. A subtask that has no answered trial is left out."""
        run = self.runs[whole.variant]
        if not (self.is_mean and run.record.subtasks and (own := run.result.predictions)):
            return
        other = self.runs[whole.baseline].result.predictions if whole.baseline else None
        table, places = score_table(own, self.name), own.arrays[SUBTASK].values[0]
        gaps = table - (score_table(other, self.name) if other else np.nan)
        for place, name in enumerate(run.record.subtasks):
            columns = np.flatnonzero(places == place)
            if score := self._bounded(table[:, columns], SCORE):
                effect = self._bounded(gaps[:, columns], DIFFERENCE)
                yield whole._replace(
                    subtask=printable(name), examples=len(columns), score=score, effect=effect
                )

    def _bounded(self, table: Values, of_share: Scale) -> Interval | None:
        scale = of_share if self.is_share else UNBOUNDED
        return None if np.isnan(table).all() else interval(table, scale=scale)


@section("task_metrics", as_csv=True, task_metrics=_COLUMNS)
def task_metrics(runs: Runs) -> Section:
    entries = [_entry(series, *study) for series in runs.series for study in _studies(series)]
    lead = (
        "Each metric that a task of the harness defines, with its 95% interval. An effect is a "
        "variant's score minus its baseline's, paired by seed and example. Shares are in points, "
        "and other metrics in their own units."
    )
    return Section.of("task_metrics", "Metrics of the harness's tasks", lead, entries)


def _studies(series: Series) -> Iterator[tuple[int, Subset, dict[str, Run]]]:
    """Gives the variants that a series has at one k, on the same examples of one task."""
    variants = (*BASELINES, *sorted(series.variants))
    studies = {k: series.by_subset(k, variants) for k in preferred_ks(series)}
    for subset in sorted({subset for at_k in studies.values() for subset in at_k}):
        by_k = {k: at_k.get(subset, {}) for k, at_k in studies.items()}
        few_shot = {k: at_k for k, at_k in by_k.items() if any(r.uses_demos for r in at_k.values())}
        for k, at_k in (few_shot or {0: next(iter(by_k.values()))}).items():
            runs = [*at_k.values()]
            has_metrics = any(run.record.mean_metrics or run.record.corpus_metrics for run in runs)
            if has_metrics and not _repeats_wholes(runs):
                yield k, subset, at_k


def _repeats_wholes(runs: Sequence[Run]) -> bool:
    """Says whether the runs are all parts of grown results that are paired with each other."""
    wholes = [run.whole for run in runs if run.whole]
    seeds = {run.record.icl_seeds for run in wholes if run.uses_demos}
    are_paired = len({run.subset for run in wholes}) == 1 and len(seeds) < 2
    return outgrown(runs) or (len(wholes) == len(runs) and are_paired)


def _entry(series: Series, k: int, subset: Subset, runs: Mapping[str, Run]) -> Entry:
    record = next(iter(runs.values())).record
    names = record.mean_metrics | record.corpus_metrics
    stated = (name for name in names if any(name in run.result.scores for run in runs.values()))
    metrics = [_Metric(name, subset, runs) for name in stated]
    title = f"{series.name}: {subset.dataset}, {series.key.method}, k = {k}"
    note = words.coverage({subset.dataset: subset.examples})
    if record.subtasks:
        note += f" Each {'example' if record.weight_by_size else 'subtask'} weighs the same."
        scored = Counter(s.variant for m in metrics[:1] for s in m.by_subtask)
        if (fewest := min(scored.values(), default=math.inf)) < (count := len(record.subtasks)):
            note += f" Only {fewest} of its {count} subtasks have a score throughout."
    if others := ", ".join(printable(metric.name) for metric in metrics if not metric.is_mean):
        note += f" No mean over examples, and so with no interval or effect: {others}."
    headers = ("Metric", "Variant", "Score", "Baseline", "Effect", "Reading")
    table = Table(title, headers, [row for metric in metrics for row in metric.rows()], [note])
    tables = titled(title, *(metric.subtask_table() for metric in metrics if metric.by_subtask))
    about = {"model": series.name, "dataset": subset.dataset, "method": series.key.method, "k": k}
    scores = [score for metric in metrics for score in metric.whole + metric.by_subtask]
    rows = [about | row for metric in metrics for row in metric.frame()]
    fold = Fold(title, [table, Fold("Subtasks", tables)] if tables else [table])
    return Entry(fold, about | {"scores": scores}, rows, [table])
