"""Sets each result against its baseline or its thresholds. Each such pair is a check."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field, StrictBool, StrictInt

from icl_tasks.analysis.intervals import Metric, Uncertainty
from icl_tasks.data.yaml_file import YamlSchema
from icl_tasks.errors import IclError
from icl_tasks.results import comparable
from icl_tasks.results.result import TaskResult
from icl_tasks.study.gate.score_changes import Pair, change, margin, mean_change, newly_one_class


class Threshold(BaseModel):
    """The least score of some tasks."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    task: str
    """A name, or a pattern with `*`."""
    at_least: Annotated[float, Field(ge=0, le=1, strict=True)]
    metric: Metric | None = None
    num_fewshot: StrictInt | None = None
    exact: StrictBool = False
    """Whether any shortfall fails, whatever the tolerance and the noise."""


class Thresholds(YamlSchema):
    """The file that `--thresholds` names."""

    thresholds: Annotated[list[Threshold], Field(min_length=1)]


@dataclass(frozen=True)
class Check:
    """One score set against another. A mean over tasks, or a whole model, has no `task`."""

    model: str
    task: str | None
    k: int | None
    against: Literal["baseline", "threshold"]
    metric: str | None = None
    score: float | None = None
    change: Uncertainty | None = None
    exact: bool = False
    newly_one_class: bool = False
    fault: Literal["missing", "not comparable", "new"] | None = None
    """Why there is no `change`."""
    notes: Sequence[str] = ()
    baseline: str | None = None
    """The name of the model that `model` is set against."""


def of_model(results: Sequence[TaskResult], name: str | None, flag: str) -> list[TaskResult]:
    """Keeps the results of the model that `flag` named, or all if it named none."""
    names = sorted({result.model for result in results})
    if name is not None and name not in names:
        raise IclError(f"No model is called {name!r}. Give {flag} one of {names}.")
    return [result for result in results if name in (None, result.model)]


def against_baseline(
    results: Sequence[TaskResult], baseline: Sequence[TaskResult], metric: Metric
) -> Iterator[Check]:
    """Pairs models by name, unless each side has one. One that is left over fails."""
    new, old = (_by_model(side) for side in (results, baseline))
    if len(new) == len(old) == 1:
        yield from _against_model(results, baseline, metric)
        return
    fix = "choose one of each with --name and --baseline_name"
    for name in sorted({*new, *old}):
        row = Check(name, None, None, "baseline")
        if name not in new:
            yield replace(row, fault="missing", notes=[f"the results are of {[*new]}; {fix}"])
        elif name not in old:  # it may be the very checkpoint that was to be checked
            yield replace(row, fault="not comparable", notes=[f"the baseline has {[*old]}; {fix}"])
        else:
            yield from _against_model(new[name], old[name], metric)


def against_thresholds(
    results: Sequence[TaskResult], thresholds: Sequence[Threshold], metric: Metric
) -> Iterator[Check]:
    """Sets every model against every threshold."""
    for name, own in _by_model(results).items():
        for threshold in thresholds:
            k = threshold.num_fewshot
            found = [r for r in own if fnmatchcase(r.task, threshold.task) and k in (None, r.k)]
            if not found:
                yield Check(name, threshold.task, k, "threshold", fault="missing")
            yield from (_held_to(threshold, result, metric) for result in found)


def _by_model(results: Sequence[TaskResult]) -> dict[str, list[TaskResult]]:
    names = sorted({result.model for result in results})
    return {name: [result for result in results if result.model == name] for name in names}


def _against_model(
    results: Sequence[TaskResult], baseline: Sequence[TaskResult], metric: Metric
) -> Iterator[Check]:
    """Sets one model against another. Every result of the baseline needs its like."""
    whole = Check(results[0].model, None, None, "baseline", baseline=baseline[0].model)
    candidates = defaultdict(list)
    for result in results:
        candidates[result.task, result.k].append(result)
    for task, k in sorted(candidates.keys() - {(old.task, old.k) for old in baseline}):
        yield replace(whole, task=task, k=k, fault="new", notes=["the baseline lacks it"])
    pairs: list[Pair] = []
    for old in baseline:
        row = replace(whole, task=old.task, k=old.k)
        check, pair = _compared(row, candidates[old.task, old.k], old, metric)
        pairs += [pair] if pair else []
        yield check
    if len(pairs) > 1 and (mean := mean_change(pairs)):
        score = sum(new.scores[used] for new, _, used in pairs) / len(pairs)
        yield replace(whole, metric="mean", score=score, change=mean)


def _compared(
    row: Check, candidates: Sequence[TaskResult], old: TaskResult, wish: Metric
) -> tuple[Check, Pair | None]:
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
    if one_class := newly_one_class(new, old):
        notes.insert(0, "answers one class, and the baseline did not")
    row = replace(row, metric=metric, score=new.scores[metric], change=change(new, old, metric))
    row = replace(row, newly_one_class=one_class, notes=notes)
    return row, (new, old, metric)


def _held_to(threshold: Threshold, result: TaskResult, wish: Metric) -> Check:
    metric = threshold.metric or (wish if wish in result.scores else "acc")
    row = Check(result.model, result.task, result.k, "threshold", metric)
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
