"""Sets results against a baseline or thresholds, and says which have dropped."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field, StrictBool, StrictInt

from icl_tasks.analysis.intervals import CONFIDENCE, Interval, Metric, Uncertainty, interval_of
from icl_tasks.data.yaml_file import YamlSchema
from icl_tasks.errors import IclError
from icl_tasks.results import comparable
from icl_tasks.results.result import TaskResult
from icl_tasks.study.changes import Pair, change, margin, mean_change

Verdict = Literal["dropped", "missing", "not comparable", "within noise", "new", "ok"]
FAILING: tuple[Verdict, ...] = ("dropped", "missing", "not comparable")

_ROUNDING = 1e-9


class Threshold(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    task: str
    """A name, or a pattern with `*`."""
    at_least: Annotated[float, Field(ge=0, le=1, strict=True)]
    metric: Metric | None = None
    num_fewshot: StrictInt | None = None
    exact: StrictBool = False
    """Then any shortfall fails, whatever the tolerance and the noise."""


class Thresholds(YamlSchema):
    thresholds: Annotated[list[Threshold], Field(min_length=1)]


@dataclass(frozen=True)
class Comparison:
    """One row of a check. What is not of a single task has None for `task`."""

    model: str
    task: str | None
    k: int | None
    against: Literal["baseline", "threshold"]
    metric: str | None = None
    score: float | None = None
    change: Uncertainty | None = None
    exact: bool = False
    fault: Verdict | None = None
    """Why there is no `change`."""
    notes: Sequence[str] = ()
    baseline: str | None = None
    """The name of the model that `model` is set against."""


@dataclass(frozen=True)
class Ruling:
    comparison: Comparison
    change: Interval | None
    verdict: Verdict


def of_model(results: Sequence[TaskResult], name: str | None, flag: str) -> list[TaskResult]:
    """`flag` is the one that gave the name."""
    names = sorted({result.model for result in results})
    if name is not None and name not in names:
        raise IclError(f"No model is called {name!r}. Give {flag} one of {names}.")
    return [result for result in results if name in (None, result.model)]


def against_baseline(
    results: Sequence[TaskResult], baseline: Sequence[TaskResult], metric: Metric
) -> Iterator[Comparison]:
    """Models go by name, unless each side has one. One that is left over fails the check."""
    new, old = (_by_model(side) for side in (results, baseline))
    if len(new) == len(old) == 1:
        yield from _against_model(results, baseline, metric)
        return
    fix = "choose one of each with --name and --baseline_name"
    for name in sorted({*new, *old}):
        row = Comparison(name, None, None, "baseline")
        if name not in new:
            yield replace(row, fault="missing", notes=[f"the results are of {[*new]}; {fix}"])
        elif name not in old:  # it may be the very checkpoint that was to be checked
            yield replace(row, fault="not comparable", notes=[f"the baseline has {[*old]}; {fix}"])
        else:
            yield from _against_model(new[name], old[name], metric)


def against_thresholds(
    results: Sequence[TaskResult], thresholds: Sequence[Threshold], metric: Metric
) -> Iterator[Comparison]:
    """Every model must meet every threshold."""
    for name, own in _by_model(results).items():
        for threshold in thresholds:
            k = threshold.num_fewshot
            found = [r for r in own if fnmatchcase(r.task, threshold.task) and k in (None, r.k)]
            if not found:
                yield Comparison(name, threshold.task, k, "threshold", fault="missing")
            yield from (_held_to(threshold, result, metric) for result in found)


def rule(comparisons: Sequence[Comparison], tolerance: float) -> list[Ruling]:
    """With Bonferroni's correction, so that more tasks do not mean more false alarms.

    Only an upper bound can fail a check, which spends half of the error rate. The means over tasks
    get the other half: with few seeds, bounds widened for every task would hide a general drop.
    """
    tests = Counter(c.task is None for c in comparisons if c.change is not None and not c.exact)
    return [
        _ruling(c, tolerance, 1 - (1 - CONFIDENCE) / max(tests[c.task is None], 1))
        for c in comparisons
    ]


def _by_model(results: Sequence[TaskResult]) -> dict[str, list[TaskResult]]:
    names = sorted({result.model for result in results})
    return {name: [result for result in results if result.model == name] for name in names}


def _against_model(
    results: Sequence[TaskResult], baseline: Sequence[TaskResult], metric: Metric
) -> Iterator[Comparison]:
    """Each side is of one model. Every result of the baseline needs its like."""
    whole = Comparison(results[0].model, None, None, "baseline", baseline=baseline[0].model)
    candidates = defaultdict(list)
    for result in results:
        candidates[result.task, result.k].append(result)
    for task, k in sorted(candidates.keys() - {(old.task, old.k) for old in baseline}):
        yield replace(whole, task=task, k=k, fault="new", notes=["the baseline lacks it"])
    pairs: list[Pair] = []
    for old in baseline:
        row = replace(whole, task=old.task, k=old.k)
        comparison, pair = _compared(row, candidates[old.task, old.k], old, metric)
        pairs += [pair] if pair else []
        yield comparison
    if len(pairs) > 1 and (mean := mean_change(pairs)):
        score = sum(new.scores[used] for new, _, used in pairs) / len(pairs)
        yield replace(whole, metric="mean", score=score, change=mean)


def _ruling(comparison: Comparison, tolerance: float, confidence: float) -> Ruling:
    if comparison.change is None:
        return Ruling(comparison, None, comparison.fault or "not comparable")
    found = interval_of(comparison.change, confidence)
    if comparison.exact:
        found, tolerance = Interval(found.mean, None, None), 0
    if found.mean >= -tolerance - _ROUNDING:
        return Ruling(comparison, found, "ok")
    # Where the noise is unknown, as with one example, it excuses nothing.
    is_noise = found.high is not None and found.high >= 0
    return Ruling(comparison, found, "within noise" if is_noise else "dropped")


def _compared(
    row: Comparison, candidates: Sequence[TaskResult], old: TaskResult, wish: Metric
) -> tuple[Comparison, Pair | None]:
    if not candidates:
        return replace(row, fault="missing"), None
    new = min(  # of equally near ones, the latest
        reversed(candidates),
        key=lambda r: (len(_obstacles(r, old)), len(comparable.caveats(r, old))),
    )
    metric = wish if wish in old.scores else "acc"
    if obstacles := _obstacles(new, old) or _lacking(new, metric):
        return replace(row, fault="not comparable", notes=obstacles), None
    notes = comparable.caveats(new, old)
    notes += [] if new.predictions and old.predictions else ["not paired: no --log_samples"]
    found = change(new, old, metric)
    row = replace(row, metric=metric, score=new.scores[metric], change=found, notes=notes)
    return row, (new, old, metric)


def _held_to(threshold: Threshold, result: TaskResult, wish: Metric) -> Comparison:
    metric = threshold.metric or (wish if wish in result.scores else "acc")
    row = Comparison(result.model, result.task, result.k, "threshold", metric)
    if lacking := _lacking(result, metric):
        return replace(row, fault="not comparable", notes=lacking)
    found = margin(result, metric, threshold.at_least)
    return replace(row, score=result.scores[metric], change=found, exact=threshold.exact)


def _obstacles(new: TaskResult, old: TaskResult) -> list[str]:
    if new.source.resolve() == old.source.resolve():
        return ["the result and its baseline are one file"]
    return comparable.differences(new, old)


def _lacking(result: TaskResult, metric: Metric) -> list[str]:
    return [] if metric in result.scores else [f"the result has no {metric}"]
