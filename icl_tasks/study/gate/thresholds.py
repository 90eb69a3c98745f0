"""Reads the file of `--thresholds`, and sets scores and effects against it."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from typing import Annotated, Self

from pydantic import BaseModel, ConfigDict, Field, StrictBool, StrictInt, model_validator

from icl_tasks.analysis.contrasts import CONTRASTS, effects_of
from icl_tasks.analysis.forecast import Supply
from icl_tasks.analysis.intervals import Metric
from icl_tasks.analysis.runs import runs_of
from icl_tasks.analysis.table import Runs
from icl_tasks.data.yaml_file import YamlSchema
from icl_tasks.report.wording import coverage
from icl_tasks.results.result import TaskResult
from icl_tasks.study.gate import checks, releases, score_changes
from icl_tasks.study.gate.checks import Check

_EFFECTS = (*CONTRASTS, "sensitivity")


class Threshold(BaseModel):
    """The least score of some tasks, or the least size of an effect."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    task: str | None = None
    """A name, or a pattern with `*`. Beside `effect`, it chooses the results to take that from."""
    effect: str | None = None
    at_least: Annotated[float, Field(strict=True, allow_inf_nan=False)]
    metric: Metric | None = None
    num_fewshot: StrictInt | None = None
    exact: StrictBool = False
    """Whether any shortfall fails, whatever the tolerance and the noise."""

    @model_validator(mode="after")
    def _can_be_met(self) -> Self:
        if not (self.task or self.effect):
            raise ValueError("name a task or an effect")
        if self.effect and self.effect not in _EFFECTS and "_vs_" not in self.effect:
            raise ValueError(f"there is no effect {self.effect!r}, only {', '.join(_EFFECTS)}")
        is_share = self.effect or self.metric in (None, *checks.AVERAGED)
        if is_share and not (-1 if self.effect else 0) <= self.at_least <= 1:
            raise ValueError(f"at_least is a fraction, so it cannot be {self.at_least:g}")
        return self

    def applies_to(self, result: TaskResult) -> bool:
        names = (result.task, checks.task_name(result))
        has_k = bool(self.effect) or self.num_fewshot in (None, result.k)  # an effect has its own
        return has_k and any(fnmatchcase(name, self.task or "*") for name in names)


class Thresholds(YamlSchema):
    """The file that `--thresholds` names."""

    thresholds: Annotated[list[Threshold], Field(min_length=1)]


def against_thresholds(
    results: Sequence[TaskResult], thresholds: Sequence[Threshold], metric: Metric | None
) -> Iterator[Check]:
    """Sets every model against every threshold."""
    for name, release in releases.by_model(results).items():
        release = checks.current(release)
        for threshold in thresholds:
            named = list(filter(threshold.applies_to, release))
            subject = f"{threshold.effect} effect" if threshold.effect else threshold.task
            row = Check(name, subject, threshold.num_fewshot, "threshold", exact=threshold.exact)
            if threshold.effect:
                rows = list(_effects(row, threshold, named, metric))
            else:
                apart = ((r, replace(row, condition=checks.apart(r, release))) for r in named)
                rows = [_score(its_row, threshold, result, metric) for result, its_row in apart]
            yield from rows or [replace(row, status="missing")]


def _score(row: Check, threshold: Threshold, result: TaskResult, wish: Metric | None) -> Check:
    metric = threshold.metric or checks.metric_of(result, wish)
    row = replace(row, task=checks.task_name(result), k=result.k, metric=metric)
    if metric is None:
        return replace(row, notes=[f"give the threshold a metric, one of {result.metrics}"])
    if lacking := checks.lacking(result, metric):
        return replace(row, notes=lacking)
    if not result.higher_is_better(metric):
        return replace(row, notes=["lower is better, so at_least has no meaning"])
    noise = score_changes.margin(result, metric, threshold.at_least)
    row = checks.with_cautions(replace(row, score=result.scores[metric], noise=noise), result)
    return row if result.is_share(metric) else checks.relative(row, threshold.at_least)


def _effects(
    row: Check, threshold: Threshold, results: Sequence[TaskResult], wish: Metric | None
) -> Iterator[Check]:
    """Gives a row wherever a report has the effect: for each condition, method, kind and k."""
    metric = threshold.metric or wish
    is_known = any(metric in result.metrics for result in results)
    for series in Runs(runs_of(results, metric if is_known else None)).ranked:
        for k in series.ks:
            _, effect = effects_of(series, k).get(str(threshold.effect), (None, None))
            if effect is None or threshold.num_fewshot not in (None, k):
                continue
            about = ", ".join(filter(None, (series.key.method, series.condition)))
            row = replace(row, k=k, metric=series.key.metric, condition=about)
            if threshold.metric not in (None, series.key.metric):
                yield replace(row, notes=[f"its results have no share {threshold.metric}"])
                continue
            yield replace(
                row,
                score=effect.mean,
                noise=effect.uncertainty.plus(-threshold.at_least),
                supplies=[Supply.of(effect.terms[0][1][s].result) for s in effect.subsets],
                notes=[coverage(effect.datasets, effect.left_out), *effect.caveats.labels],
                unanswered=max(run.result.unanswered for run in effect.runs),
                one_seed="one_seed" in effect.caveats,
            )
