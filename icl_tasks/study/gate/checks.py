"""Sets each result against its baseline. Such a pair is a check, as is a score and a threshold."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from icl_tasks.analysis.forecast import Supply
from icl_tasks.analysis.intervals import CONFIDENCE, Interval, Metric, Uncertainty, combined
from icl_tasks.harness.catalogue import with_data_name
from icl_tasks.results import comparable
from icl_tasks.results.growth import in_seed_order
from icl_tasks.results.result import TaskResult
from icl_tasks.study.gate import releases, score_changes
from icl_tasks.study.gate.score_changes import Pair, difference

Status = Literal["dropped", "one class", "missing", "not comparable", "within noise", "new", "ok"]
"""What became of a check, worst first."""

AVERAGED = ("acc", "macro_f1")
"""The metrics whose changes have one mean over tasks. Any other share has a mean of its own."""


@dataclass(frozen=True)
class Check:
    """One score set against another. A mean over tasks, or a whole model, has no `task`."""

    model: str
    task: str | None
    k: int | None
    against: Literal["baseline", "threshold"]
    metric: str | None = None
    score: float | None = None
    noise: Uncertainty | None = None
    """The change in the score, with its noise. If there is none, `status` says why."""
    unit: float = 1
    """What the change is counted in: for a metric that is no share, the score that it is set
    against. Negative if lower is better."""
    status: Status = "not comparable"
    change: Interval | None = None
    """`judge` sets this at its `confidence`, and with it the status."""
    confidence: float = CONFIDENCE
    exact: bool = False
    newly_one_class: bool = False
    notes: Sequence[str] = ()
    baseline: str | None = None
    """The name of the model that `model` is set against."""
    condition: str = ""
    """The settings that tell it from the model's other results of its task."""
    unanswered: float = 0
    """The larger share of unanswered trials, of the result and its baseline."""
    one_seed: bool = False
    """Whether other seeds would show other demonstrations, and only one was run."""
    supplies: Sequence[Supply] = ()
    """The examples of each of its datasets."""


def against_baseline(
    results: Sequence[TaskResult], baseline: Sequence[TaskResult], metric: Metric | None
) -> Iterator[Check]:
    """Pairs models by name, unless each side has one. One that is left over fails."""
    new, old = (releases.releases_by_name(side) for side in (results, baseline))
    old = releases.under_new_names(new, old)
    fix = "choose one of each with --name and --baseline_name"
    for name in sorted({*new, *old}):
        row = Check(name, None, None, "baseline")
        if name not in new:
            yield replace(row, status="missing", notes=[f"the results are of {[*new]}; {fix}"])
        elif name not in old:  # it may be the very checkpoint that was to be checked
            yield replace(row, notes=[f"the baseline has {[*old]}; {fix}"])
        else:
            for release, before in releases.paired_releases(new[name], old[name]):
                yield from _against_model(release, before, metric)


def current(release: Sequence[TaskResult]) -> list[TaskResult]:
    """Leaves out a superseded result if the model has been run on the current version too."""
    # Seeds that were joined without their predictions have no standard error but their own.
    release = [p for r in release for p in (r.parts if _is_noise_unknown(r) else [r])]
    renewed = {(task_name(result), result.k) for result in release if not result.superseded}
    return [r for r in release if not (r.superseded and (task_name(r), r.k) in renewed)]


def _is_noise_unknown(result: TaskResult) -> bool:
    has_error = any(name.endswith("_stderr") for name in result.scores)
    return bool(result.parts) and not result.predictions and not has_error


def _against_model(
    results: Sequence[TaskResult], baseline: Sequence[TaskResult], metric: Metric | None
) -> Iterator[Check]:
    """Sets one model against another. Every result of the baseline needs its like."""
    whole = Check(results[0].model, None, None, "baseline", baseline=baseline[0].model)
    candidates, baseline = defaultdict(list), current(baseline)
    for result in results:
        candidates[result.task, result.k].append(result)
    likes = [[r for r in candidates[old.task, old.k] if _same_dataset(r, old)] for old in baseline]
    added = {(task_name(r), r.k) for r in results}
    for task, k in sorted(added - {(task_name(r), r.k) for like in likes for r in like}):
        yield replace(whole, task=task, k=k, status="new", notes=["the baseline lacks it"])
    means: dict[str, list[Pair]] = defaultdict(list)
    for old, like in zip(baseline, likes, strict=True):
        check, pair = _compared(replace(whole, task=task_name(old), k=old.k), like, old, metric)
        if pair and _is_share(*pair):
            means["mean" if check.metric in AVERAGED else f"mean {check.metric}"].append(pair)
        yield replace(check, condition=apart(old, baseline))
    for name, pairs in means.items():
        if len(pairs) > 1 and (mean := score_changes.mean_change(pairs)):
            score = sum(difference(*pair).terms[0][1].mean for pair in pairs) / len(pairs)
            yield replace(whole, metric=name, score=score, noise=mean)


def _is_share(new: TaskResult, old: TaskResult, metric: Metric) -> bool:
    return new.is_share(metric) and old.is_share(metric)


def metric_of(result: TaskResult, wish: Metric | None) -> Metric | None:
    return wish if wish in result.metrics else result.default_metric


def relative(row: Check, reference: float, higher_is_better: bool = True) -> Check:
    """Counts a change as a share of the reference, so that one tolerance fits any scale."""
    assert row.noise is not None
    unit = (abs(reference) or 1) * (1 if higher_is_better else -1)
    notes = [*row.notes, f"a drop counts as a share of the {row.against}"]
    notes += [] if higher_is_better else ["lower is better"]
    return replace(row, noise=combined([row.noise], [1 / unit]), unit=unit, notes=notes)


def _compared(
    row: Check, candidates: Sequence[TaskResult], old: TaskResult, wish: Metric | None
) -> tuple[Check, Pair | None]:
    if not candidates:
        return replace(row, status="missing"), None
    sizes = [
        (in_seed_order(after, before.record), before)
        for before in (old, *old.parts)
        for result in reversed(candidates)
        for after in (result, *result.parts)
    ]
    whole, (new, old) = old, min(sizes, key=_distance)  # of equally near ones, the largest
    row = replace(row, task=task_name(new))
    metric = metric_of(old, wish) or old.metrics[0]
    if new.source.resolve() == old.source.resolve():
        return replace(row, notes=["the result and its baseline are one file"]), None
    if obstacles := comparable.differences(new, old) or lacking(new, metric):
        return replace(row, notes=obstacles), None
    row = with_cautions(replace(row, metric=metric), new, old)
    notes = [*comparable.caveats(new, old), *row.notes]
    if old is not whole:
        seeds = max(len(old.record.icl_seeds), 1)
        notes.append(f"on a part of the baseline: {seeds} seeds, {old.example_count} examples")
    notes += ["on an earlier version of the file or the variant"] * new.superseded
    notes += [] if new.predictions and old.predictions else ["not paired: no --log_samples"]
    if one_class := score_changes.newly_one_class(new, old):
        notes.insert(0, "answers one class, and the baseline did not")
    pair = new, old, metric
    change = difference(*pair)
    now, before = (score.mean for _, score in change.terms)
    row = replace(row, score=now, noise=score_changes.noise_of(change, metric, new, old))
    row = replace(row, newly_one_class=one_class, notes=notes)
    return row if _is_share(*pair) else relative(row, before, old.higher_is_better(metric)), pair


def _distance(pair: tuple[TaskResult, TaskResult]) -> tuple[int, bool, int]:
    return len(comparable.differences(*pair)), pair[0].superseded, len(comparable.caveats(*pair))


def with_cautions(row: Check, *results: TaskResult) -> Check:
    """Notes unanswered calls, sampled replies and a single seed, of a result and any baseline."""
    shares = " against ".join(f"{result.unanswered:.3g}" for result in results)
    notes = {
        f"unanswered is {shares}": any(result.unanswered for result in results),
        "the unanswered calls alone may explain the change": comparable.unpaired(*results),
        "sampled": any(result.record.sampled for result in results),
    }
    return replace(
        row,
        notes=[note for note, applies in notes.items() if applies],
        unanswered=max(result.unanswered for result in results),
        one_seed=results[0].has_one_draw,
        supplies=[Supply.of(results[0])],
    )


def task_name(result: TaskResult) -> str:
    return with_data_name(result.task, result.record.dataset_name)


def apart(result: TaskResult, others: Sequence[TaskResult]) -> str:
    """Words the settings in which a result differs from others of its task and k."""
    alike = [r for r in others if (task_name(r), r.k) == (task_name(result), result.k)]
    settings, *rest = (
        {"variant": r.record.variant} | comparable.settings_of(r) for r in (result, *alike)
    )
    keys = (key for key in settings if any(other.get(key) != settings[key] for other in rest))
    return ", ".join(f"{key}={comparable.shown(key, settings[key])}" for key in keys)


def _same_dataset(new: TaskResult, old: TaskResult) -> bool:
    """Tells users' files apart, which share their tasks. A renamed file is known by its rows."""
    names = {new.record.dataset_name, old.record.dataset_name} - {None}
    return len(names) < 2 or new.record.evaluation_sha256 == old.record.evaluation_sha256


def lacking(result: TaskResult, metric: Metric) -> list[str]:
    names = result.metrics
    return [] if metric in names else [f"the result has no {metric}, but {', '.join(names)}"]
