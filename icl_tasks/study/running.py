"""Runs the steps that have no result yet, one at a time, and stores each."""

import gc
import logging
import time
from collections.abc import Iterator, Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass, replace
from typing import Any

from lm_eval.evaluator import evaluate

from icl_tasks.errors import IclError
from icl_tasks.files import write_atomically
from icl_tasks.results.identity import default_name
from icl_tasks.results.result import TaskResult
from icl_tasks.results.samples import predictions_of, task_result
from icl_tasks.results.store import SUFFIX, Effort, Stored, check_predictions, read_file, write_file
from icl_tasks.study import logs
from icl_tasks.study.planning import Failure, Step, Study
from icl_tasks.study.subject import OUR_BACK_ENDS
from icl_tasks.study.team import Team

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Progress:
    step: Step
    outcome: TaskResult | Failure | None
    """None if another run or another process stored the result."""
    seconds: float
    seconds_left: float | None


def stored_results(study: Study) -> Iterator[Stored]:
    """This model's, of any study. A damaged one is named when a step needs it."""
    for path in sorted(study.folder.glob(f"*{SUFFIX}")):
        with suppress(IclError):
            yield read_file(path)


def missing_steps(steps: Sequence[Step], team: Team) -> list[Step]:
    """The first process decides, since only it writes and the others may not see its folder."""
    if len({tuple(p) for p in team.gather([step.path.parts[-2:] for step in steps])}) > 1:
        raise IclError(
            "The processes do not have the same model, data and settings. Compare `icl-eval run "
            "--dry-run` on each machine."
        )
    done = team.gather([team.rank == 0 and _is_done(step, warn=True) for step in steps])[0]
    return [step for step, is_done in zip(steps, done, strict=True) if not is_done]


def settle_name(study: Study) -> str:
    """A model has one name in a folder: a new one replaces it in the results that are there."""
    name = study.subject.name
    for stored in stored_results(study):
        name = name or stored.result.model
        if stored.result.model != name:
            renamed = replace(stored, result=replace(stored.result, model=name))
            write_file(stored.result.source, renamed)
    return name or default_name(study.subject.identity)


def load_model(study: Study, team: Team) -> Any:
    with team.together():
        if team.rank == 0:  # a folder that takes no files should not cost a task's work
            write_atomically(study.folder / ".writable", b"")
            (study.folder / ".writable").unlink(missing_ok=True)
    # Not `together`: loading has collective operations of its own. A process that fails here
    # exits, and the launcher ends the others.
    lm = study.subject.load()
    team.guard(lm)
    return lm


def run_steps(
    study: Study, name: str, lm: Any, steps: Sequence[Step], team: Team
) -> Iterator[Progress]:
    work = [step.tokens.computed(study.subject.back_end) for step in steps]
    tokens_done, seconds_spent = 0, 0.0
    gc.freeze()  # so that collecting after each task need not walk through torch
    try:
        for index, step in enumerate(steps):
            start, outcome = time.perf_counter(), None
            with logs.reserved(step.log) if step.log and team.rank == 0 else nullcontext():
                if not team.gather(_is_done(step, warn=False))[0]:
                    outcome = _attempt(study, name, lm, step, team)
            gc.collect()  # a task's prompts refer to each other
            seconds = time.perf_counter() - start
            if isinstance(outcome, TaskResult):
                tokens_done, seconds_spent = tokens_done + work[index], seconds_spent + seconds
            left = seconds_spent * sum(work[index + 1 :]) / tokens_done if tokens_done else None
            yield Progress(step, outcome, seconds, left)
    finally:
        gc.unfreeze()


def _is_done(step: Step, *, warn: bool) -> bool:
    if not step.path.exists():
        return False
    try:
        read_file(step.path)
    except IclError as error:
        if warn:
            _log.warning("A result is damaged, so its task counts as missing. %s", error)
        return False
    return step.log is None or logs.is_whole(step.log, step.path)


def _attempt(
    study: Study, name: str, lm: Any, step: Step, team: Team
) -> TaskResult | Failure | None:
    # Processes that share one model talk inside its layers, where none can report a failure.
    shares_model = lm.world_size < team.size
    try:
        with nullcontext() if shares_model else team.together():
            return _run(study, name, lm, step, team)
    except Exception as error:
        if shares_model:
            raise IclError(f"{step.label} failed: {study.explain(error)}") from None
        return Failure(step.label, study.explain(error))


def _run(study: Study, name: str, lm: Any, planned: Step, team: Team) -> TaskResult | None:
    start, subject = time.perf_counter(), study.subject
    step, task = study.prepare(planned.job)
    if step.path != planned.path:
        raise IclError("Its data or its tokenizer changed after the study began. Run again.")
    if step.log:
        if team.rank == 0:
            logs.clear(step.log)
        lm.barrier()
    if subject.back_end in OUR_BACK_ENDS:
        lm.activations = step.log and step.log.parents[1]
    tasks: Any = {"tasks": {step.job.task: task}}
    output: Any = evaluate(lm, tasks, limit=step.examples, **vars(subject.chat))
    if team.rank != 0:
        return None
    result = task_result(output, step.job.task, (name, subject.identity), step.path)
    result = replace(result, predictions=predictions_of(output["samples"][step.job.task]))
    check_predictions(result)
    effort = Effort(
        back_end=subject.back_end,
        device=subject.device,
        seconds=time.perf_counter() - start,
        tokens=step.tokens.computed(subject.back_end),
    )
    write_file(step.path, Stored(result, time.time(), effort))
    if step.log:
        logs.claim(step.log, step.path)
    return result
