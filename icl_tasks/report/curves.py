"""Works out learning curves: each measure after each number of demonstrations."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from icl_tasks.analysis.curves import CURVE_MEASURES, point_intervals, point_tables
from icl_tasks.analysis.intervals import DIFFERENCE, Interval, score_table
from icl_tasks.data.example import Kind
from icl_tasks.report.caveats import Caveats, gather_caveats
from icl_tasks.report.experiments import BASELINES
from icl_tasks.report.legend import label_of
from icl_tasks.report.names import printable
from icl_tasks.report.runs import FLIP, Run, Subset
from icl_tasks.report.series import families_of, filed_series

GAP = "gold_minus"
"""Stands where a measure would, for the accuracy of the gold curve minus that of this one."""

Points = Mapping[int, Interval]
"""A value for each number of demonstrations."""


@dataclass(frozen=True)
class LearningCurve:
    task: str
    variant: str
    flip_at: int | None
    label: str
    measures: Mapping[str, Points]
    """Those of `CURVE_MEASURES` and `GAP` that it has."""
    caveats: Caveats


@dataclass(frozen=True)
class CurveSet:
    """One model's curves on the same repeats of one dataset."""

    model: str
    dataset: str
    kind: Kind
    k: int
    repeats: int
    chance: float | None
    curves: tuple[LearningCurve, ...]


def curves_of(runs: Sequence[Run]) -> tuple[CurveSet, ...]:
    return tuple(_curve_sets(runs))


def _curve_sets(runs: Sequence[Run]) -> Iterator[CurveSet]:
    all_series = filed_series([run for run in runs if run.is_curve])
    for family in families_of(all_series, runs, {FLIP}):
        alike: dict[tuple[Subset, int], list[Run]] = defaultdict(list)
        for series in family.members:
            for arm, of in series.arms.items():
                for subset, run in of.items():
                    alike[subset, arm.k].append(run)
        for subset, k in sorted(alike):
            first, *_ = found = sorted(alike[subset, k], key=_order)
            gold = next(filter(_is_gold, found), None)
            curves = tuple(_curve(run, gold) for run in found)
            what = family.name, subset.dataset, first.kind, k, subset.examples
            yield CurveSet(*what, first.chance, curves)


def _order(run: Run) -> tuple[bool, bool, str, int]:
    flip_at = run.record.icl_flip_at
    return flip_at is not None, run.variant not in BASELINES, run.variant, flip_at or 0


def _is_gold(run: Run) -> bool:
    return run.variant == "gold_labels" and run.record.icl_flip_at is None


def _curve(run: Run, gold: Run | None) -> LearningCurve:
    tables, flip_at = point_tables(run.result), run.record.icl_flip_at
    measures = {
        name: point_intervals(tables[name], scale) if name in tables else _stated(run, name)
        for name, scale in CURVE_MEASURES.items()
    }
    if gold and gold is not run:
        measures[GAP] = _gap(gold, run)
    label = label_of(run.variant, run.row) + f", flipped at {flip_at}" * (flip_at is not None)
    present = {name: points for name, points in measures.items() if points}
    task = printable(run.result.task)
    return LearningCurve(task, run.variant, flip_at, label, present, gather_caveats([run]))


def _stated(run: Run, measure: str) -> Points:
    """Gives the few points that the harness's table has."""
    means = {i: run.result.scores.get(f"{measure}_at_{i}") for i in range(run.result.k)}
    return {i: Interval(mean, None, None) for i, mean in means.items() if mean is not None}


def _gap(gold: Run, run: Run) -> Points:
    """Subtracts a curve's accuracy from the gold curve's. A repeat has the same rows in both."""
    if (first := gold.result.predictions) and (second := run.result.predictions):
        return point_intervals(score_table(first, "acc") - score_table(second, "acc"), DIFFERENCE)
    above, below = _stated(gold, "acc"), _stated(run, "acc")
    return {i: Interval(above[i].mean - below[i].mean, None, None) for i in above if i in below}
