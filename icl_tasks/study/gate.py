"""Sets results against a baseline or thresholds, and says which have dropped."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field, StrictBool, StrictInt

from icl_tasks.analysis.intervals import CONFIDENCE, Interval, Metric, interval_of
from icl_tasks.errors import IclError
from icl_tasks.protocol.metrics import Spread
from icl_tasks.study import comparable
from icl_tasks.study.changes import Pair, change, margin, mean_change
from icl_tasks.study.documents import Document
from icl_tasks.study.result import TaskResult

Verdict = Literal["dropped", "missing", "not comparable", "within noise", "ok"]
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


class Thresholds(Document):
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
    change: Spread | None = None
    exact: bool = False
    fault: Verdict | None = None
    notes: Sequence[str] = ()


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
    """Every result of the baseline needs its like. Models go by name, unless each side has one."""
    names, old_names = ({result.model for result in side} for side in (results, baseline))
    candidates = defaultdict(list)
    for result in results:
        candidates[result.model, result.task, result.k].append(result)
    for old_name in sorted(old_names):
        name = min(names) if len(names) == len(old_names) == 1 else old_name
        if name not in names:
            note = f"the results are of {sorted(names)}; choose with --name and --baseline_name"
            yield Comparison(name, None, None, "baseline", fault="missing", notes=[note])
            continue
        pairs: list[Pair] = []
        for old in (result for result in baseline if result.model == old_name):
            comparison, pair = _compared(name, candidates[name, old.task, old.k], old, metric)
            pairs += [pair] if pair else []
            yield comparison
        if len(pairs) > 1 and (mean := mean_change(pairs)):
            score = sum(new.scores[used] for new, _, used in pairs) / len(pairs)
            yield Comparison(name, None, None, "baseline", "mean", score, mean)


def against_thresholds(
    results: Sequence[TaskResult], thresholds: Sequence[Threshold], metric: Metric
) -> Iterator[Comparison]:
    """Every model must meet every threshold."""
    for name in sorted({result.model for result in results}):
        own = [result for result in results if result.model == name]
        for threshold in thresholds:
            k = threshold.num_fewshot
            found = [r for r in own if fnmatchcase(r.task, threshold.task) and k in (None, r.k)]
            if not found:
                yield Comparison(name, threshold.task, k, "threshold", fault="missing")
            yield from (_held_to(threshold, result, metric) for result in found)


def rule(comparisons: Sequence[Comparison], tolerance: float) -> list[Ruling]:
    """With Bonferroni's correction, so that more tasks do not mean more false alarms."""
    tests = sum(c.change is not None and not c.exact for c in comparisons)
    confidence = 1 - (1 - CONFIDENCE) / max(tests, 1)
    return [_ruling(comparison, tolerance, confidence) for comparison in comparisons]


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
    name: str, candidates: Sequence[TaskResult], old: TaskResult, wish: Metric
) -> tuple[Comparison, Pair | None]:
    row = Comparison(name, old.task, old.k, "baseline")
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
