"""Runs the steps of a study that have no result yet, one at a time, and stores each."""

import gc
import logging
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import nullcontext, redirect_stderr, suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import torch
from lm_eval.evaluator import evaluate

from icl_tasks.errors import IclError
from icl_tasks.files import write_atomically
from icl_tasks.harness.back_end import adapt
from icl_tasks.progress import thinned
from icl_tasks.results.heads import read_heads, store_heads
from icl_tasks.results.identity import without_paths
from icl_tasks.results.paths import without_user_paths
from icl_tasks.results.result import TaskResult, check_whole
from icl_tasks.results.samples import task_result
from icl_tasks.results.store import SUFFIX, Effort, Stored, read_file, write_file
from icl_tasks.study import activation_logs
from icl_tasks.study.cost import metered
from icl_tasks.study.failures import Failure, StudyStoppedError, is_disk_full, listed
from icl_tasks.study.jobs import Job
from icl_tasks.study.model import OUR_BACK_ENDS, dtype_of
from icl_tasks.study.names import Names
from icl_tasks.study.outdated import lacks_float32
from icl_tasks.study.planning import Step, Study
from icl_tasks.study.processes import join_processes

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class FinishedStep:
    """How a step ended, and how long the rest should take."""

    step: Step
    outcome: TaskResult | Failure | None
    """None if another run or another process stored the result."""
    seconds: float
    seconds_left: float | None


class Runner:
    """Runs what a study lacks. Making it plans the jobs, with no weights loaded."""

    def __init__(self, study: Study, jobs: Sequence[Job]) -> None:
        self.study = study
        self.processes = join_processes(study.model.device, study.explain)
        with self.processes.together():
            self.steps, self.failures = study.plan(
                jobs, "Planning" if self.processes.is_first else None
            )
        self.task_count = len(self.steps) + len(self.failures)
        self.missing = self._missing_steps()
        wants_heads = any(job.heads for job in jobs) and "ablate" not in study.model.arguments
        self.lacks_heads = self.processes.gather(wants_heads and not _has_heads(study))[0]
        if len(self.missing) < len(self.steps) and not study.model.has_known_weights:
            _log.warning(
                "Stored results are reused, though this model's weights cannot be seen. If they "
                "have changed, give the model a new --name or --step."
            )

    @cached_property
    def names(self) -> Names:
        return Names(self.study.model, (stored.result for stored in stored_results(self.study)))

    def execute(self) -> Iterator[FinishedStep]:
        """Runs and stores the missing steps. A failure joins `failures`, and stops no other."""
        with self.processes.together():
            if self.processes.is_first:
                self.names.reuse({step.path: step.job.dataset_name for step in self.steps})
        if not (self.missing or self.lacks_heads):
            return
        gc.freeze()  # so that collecting after each task need not walk through torch
        try:
            yield from self._run_missing(self._load_model())
        finally:
            free_memory()
            gc.unfreeze()

    def finish(self) -> None:
        """Waits for all processes, and then raises if a task has failed."""
        self.processes.gather(None)  # the launcher ends all when one exits with a failure
        if self.failures:
            raise IclError(
                f"{len(self.failures)} of {self.task_count} tasks failed:\n{listed(self.failures)}"
            )

    def _missing_steps(self) -> list[Step]:
        """Asks the first process, since only it writes and the others may not see its folder."""
        gather, is_first = self.processes.gather, self.processes.is_first
        if len(set(gather(tuple(step.path.parts[-2:] for step in self.steps)))) > 1:
            raise IclError(
                "The processes do not have the same model, data and settings. Compare `icl-eval "
                "run --dry-run` on each machine."
            )
        done = gather([is_first and _is_done(step, warn=True) for step in self.steps])[0]
        return [step for step, is_done in zip(self.steps, done, strict=True) if not is_done]

    def _load_model(self) -> Any:
        with self.processes.together():
            if self.processes.is_first:  # a folder that takes no files should cost no task's work
                write_atomically(self.study.folder / ".writable", b"")
                (self.study.folder / ".writable").unlink(missing_ok=True)
        # Processes that share one model talk as they load it, where none can report a failure.
        shares_model = self.processes.count > 1 and self.study.model.arguments.get("tp_plan")
        try:
            with nullcontext() if shares_model else self.processes.together():
                lm = self.study.model.load()
        except IclError as error:
            raise StudyStoppedError(error) if shares_model else error from None
        self.processes.guard(lm)
        adapt(lm, self.study.folder / ".replies")
        return lm

    def _score_heads(self, lm: Any) -> None:
        study = self.study
        with nullcontext() if lm.world_size < self.processes.count else self.processes.together():
            if self.processes.is_first:
                store_heads(study.output, str(self.names), study.model.identity, lm)
            else:  # processes that share one model must all run it
                lm.induction_scores()

    def _run_missing(self, lm: Any) -> Iterator[FinishedStep]:
        if self.lacks_heads:
            self._score_heads(lm)
        work = [step.tokens.computed(self.study.model.back_end) for step in self.missing]
        tokens_done, seconds_spent = 0, 0.0
        for index, step in enumerate(self.missing):
            start = time.perf_counter()
            outcome = self._attempt(lm, step)
            gc.collect()  # a task's prompts refer to each other
            seconds = time.perf_counter() - start
            if isinstance(outcome, TaskResult):
                tokens_done, seconds_spent = tokens_done + work[index], seconds_spent + seconds
            elif outcome:
                self.failures.append(outcome)
            left = seconds_spent * sum(work[index + 1 :]) / tokens_done if tokens_done else None
            yield FinishedStep(step, outcome, seconds, left)

    def _attempt(self, lm: Any, step: Step) -> TaskResult | Failure | None:
        processes, log = self.processes, step.log
        # Processes that share one model talk inside its layers, where none can report a failure.
        shares_model = lm.world_size < processes.count
        with activation_logs.lock(log) if log and processes.is_first else nullcontext():
            if processes.gather(_is_done(step, warn=False))[0]:
                return None
            try:
                with nullcontext() if shares_model else processes.together():
                    return self._run(lm, step)
            except Exception as error:
                reason = self.study.explain(error)
                if shares_model or any(processes.gather(is_disk_full(error))):
                    raise StudyStoppedError(f"{step.label} failed: {reason}") from error
                return Failure(step.label, reason)

    def _run(self, lm: Any, planned: Step) -> TaskResult | None:
        start, model = time.perf_counter(), self.study.model
        step, task = self.study.prepare(planned.job)
        if step.path != planned.path:
            raise IclError("Its data or its tokenizer changed after the study began. Run again.")
        if step.log:
            if self.processes.is_first:
                activation_logs.clear(step.log)
            lm.barrier()
        if model.back_end in OUR_BACK_ENDS:
            lm.activations = step.log and step.log.parents[1]
        tasks: Any = {"tasks": {step.job.task: task}}
        # Thinning the stream also serves the progress bars of other back ends.
        with (
            redirect_stderr(thinned(sys.stderr)),
            metered(lm, task.instances[0].request_type) as used,
        ):
            output: Any = evaluate(lm, tasks, limit=step.examples, **vars(model.chat))
        if not self.processes.is_first:
            return None
        named = (self.names.default, without_paths(model.identity))
        result = task_result(output, step.job.task, named, step.path, dtype_of(lm))
        result = replace(result, float32_logits=getattr(lm, "in_half_precision", False))
        result = replace(result, record=without_user_paths(result.record, self.study.output))
        check_whole(result)
        result = self.names.named(result)
        seconds = time.perf_counter() - start
        effort = Effort(
            back_end=model.back_end,
            device=model.device,
            seconds=seconds,
            tokens=used.tokens or step.tokens.computed(model.back_end),
            host_seconds=seconds - used.seconds,
        )
        write_file(step.path, Stored(result, time.time(), effort))
        if step.log:
            activation_logs.mark_whole(step.log, step.path)
        return result


def free_memory() -> None:
    """Gives back the memory of a model that nothing uses any more."""
    gc.collect()  # a back end and its hooks refer to each other
    torch.cuda.empty_cache()


def stored_results(study: Study) -> Iterator[Stored]:
    """Reads all of this model's results in the folder, and passes over damaged ones."""
    for path in sorted(study.folder.glob(f"*{SUFFIX}")):
        with suppress(IclError):
            yield read_file(path)


def _has_heads(study: Study) -> bool:
    with suppress(IclError):  # a damaged file is written again
        return any(not lacks_float32(s.dtype, study.model) for s in read_heads([study.folder]))
    return False


def _is_done(step: Step, *, warn: bool) -> bool:
    if not step.path.exists():
        return False
    try:
        stored = read_file(step.path)
    except IclError as error:
        if warn:
            _log.warning("A result is damaged, so its task counts as missing. %s", error)
        return False
    if step.outdated and stored.predates_corrections:  # else another run has just replaced it
        return False
    return step.log is None or activation_logs.is_whole(step.log, step.path)
