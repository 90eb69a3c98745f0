"""Takes a study's models through the trials that are not yet stored, one task at a time."""

import gc
import logging
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, nullcontext, redirect_stderr
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from filelock import FileLock
from lm_eval.evaluator import evaluate

from icl_tasks.errors import IclError
from icl_tasks.files import write_atomically
from icl_tasks.harness.back_end import adapt
from icl_tasks.progress import thinned
from icl_tasks.protocol.artifact import ModelArtifact, TaskArtifact, artifacts
from icl_tasks.results.result import Effort, TaskResult
from icl_tasks.results.samples import task_result
from icl_tasks.results.store import write_file
from icl_tasks.study import messages
from icl_tasks.study.cost import Usage, metered
from icl_tasks.study.failures import Failure, StudyStoppedError, is_disk_full, listed
from icl_tasks.study.growth import OWNER, Growth, Piece, plan_growth
from icl_tasks.study.jobs import Job
from icl_tasks.study.model import ModelSpec
from icl_tasks.study.names import Names, make_current
from icl_tasks.study.planning import Step, Study

_log = logging.getLogger(__name__)

Work = Sequence[tuple[ModelSpec, Sequence[Job]]]
Load = Callable[[], Any]


def run_in_turn(work: Work, output: Path, *, dry_run: bool, load: Load | None = None) -> list[Path]:
    """Runs each model's jobs, and returns the results' files. A failure stops no other model.

    `load` gives the back end of a single model, for a caller that may have loaded it already.
    """
    runners: list[Runner] = []
    failures = []
    try:
        for number, (model, jobs) in enumerate(work, start=1):
            study = Study(model, output)
            processes = study.processes
            if len(work) > 1:
                processes.say(f"Model {number} of {len(work)}: {model.label}")
            try:
                runners.append(Runner(study, jobs, load))
                runners[-1].run(dry_run=dry_run)
            except StudyStoppedError:
                raise
            except Exception as error:
                if len(work) == 1 or any(processes.gather(is_disk_full(error))):
                    raise
                failures.append(Failure(model.label, study.explain(error)))
                processes.say(f"FAILED. {failures[-1].reason}")
            if failures:
                _free_memory()  # until here, an error may have held on to its model
    finally:
        files = {path: sha256 for runner in runners for path, sha256 in runner.files.items()}
        may_amend = any(files.values()) or any(runner.reuses for runner in runners)
        if may_amend and not dry_run and runners[0].processes.is_first:
            make_current(output, files)
    if failures:
        raise IclError(f"{len(failures)} of {len(work)} models failed:\n{listed(failures)}")
    return list(files)


class Runner:
    """Runs what one model lacks. Making it plans the jobs, with no weights loaded."""

    def __init__(self, study: Study, jobs: Sequence[Job], load: Load | None = None) -> None:
        self.study, self._load, model = study, load or study.model.load, study.model
        self.processes = processes = study.processes
        with processes.together():
            steps, self.failures = study.plan(jobs)
        if len(set(processes.gather(tuple(_key(step) for step in steps)))) > 1:
            raise IclError(
                "The processes do not have the same model, data and settings. Compare `icl-eval "
                "run --dry-run` on each machine."
            )
        self.task_count = len(steps) + len(self.failures)
        self.plans: list[Growth] = []
        for step in steps:
            try:
                self.plans.append(replace(self._plan(step), sources=()))  # they take much memory
            except IclError as error:
                self.failures.append(Failure(step.label, study.explain(error)))
        self.missing = [plan for plan in self.plans if plan.pieces]
        self.files: dict[Path, str] = {}
        """Those of this run's results, each with the hash that its variant has today."""
        for plan in self.plans:
            self._note(plan, plan.stored)
        self.reuses = bool(self.files)
        rows = artifacts(ModelArtifact)
        lacking = [
            n for n in model.artifacts if not rows[n].is_stored(study.folder, model.is_upcast)
        ]
        self._artifacts = [rows[name] for name in processes.gather(lacking)[0]]
        self._names = Names(study, self.plans)
        self._shares_model = processes.count > 1 and bool(model.arguments.get("tp_plan"))

    def run(self, *, dry_run: bool = False) -> None:
        """Says what it does as it goes. A task that fails stops no other, and raises at the end."""
        study, say, missing = self.study, self.processes.say, len(self.missing)
        for damage in (text for plan in self.plans for text in plan.damage):
            _log.warning("A result is damaged, so its task counts as missing. %s", damage)
        if self.reuses and not study.model.has_known_weights:
            _log.warning(
                "Stored results are reused, though this model's weights cannot be seen. If they "
                "have changed, give the model a new --name or --step."
            )
        if self.failures and self.plans:
            say(f"These tasks cannot run:\n{listed(self.failures)}")
        say(f"Tasks: {self.task_count}. Stored: {len(self.plans) - missing}. To run: {missing}.")
        for line in (*messages.growth_lines(self.plans), *(a.notice for a in self._artifacts)):
            say(line)
        if dry_run:
            say(messages.cost_table(study, self.plans))
        elif self.plans or not self.failures:
            self.processes.in_first(self._ready_folder)
            if self.missing or self._artifacts:
                gc.freeze()  # so that collecting after each task need not walk through torch
                try:
                    self._run_missing(self._load_model())
                finally:
                    _free_memory()
                    gc.unfreeze()
            say(f"The results of {self._names} are in {study.folder}")
        self.processes.gather(None)  # the launcher ends all when one exits with a failure
        if self.failures:
            raise IclError(
                f"{len(self.failures)} of {self.task_count} tasks failed:\n{listed(self.failures)}"
            )

    def _plan(self, step: Step, *, afresh: bool = False) -> Growth:
        return self.processes.in_first(plan_growth, self.study, step, afresh)

    def _ready_folder(self) -> None:
        """Does all that needs no model."""
        self._names.amend_stored()
        for plan in self.plans:
            if plan.to_store and not plan.pieces:
                self._store(plan_growth(self.study, plan.asked), [], None)
        if self.missing or self._artifacts:  # a folder that takes no files should cost no work
            write_atomically(self.study.folder / ".writable", b"")
            (self.study.folder / ".writable").unlink(missing_ok=True)

    def _load_model(self) -> Any:
        try:
            with self._together():
                lm = self._load()
        except IclError as error:
            raise StudyStoppedError(error) if self._shares_model else error from None
        self._shares_model = lm.world_size < self.processes.count
        self.processes.guard(lm)
        adapt(lm, self.study.folder / ".replies")
        return lm

    def _together(self) -> Any:
        """Processes that share one model talk inside it, where none can report a failure."""
        return nullcontext() if self._shares_model else self.processes.together()

    def _run_missing(self, lm: Any) -> None:
        for artifact in self._artifacts:
            with self._together():
                folder = self.study.output if self.processes.is_first else None
                artifact.store(folder, str(self._names), self.study.model.identity, lm)
        work = [sum(piece.tokens for piece in p.pieces) for p in self.missing]
        tokens_done = seconds_spent = 0.0
        for index, step in enumerate(plan.asked for plan in self.missing):
            start = time.perf_counter()
            outcome = self._attempt(lm, step)
            gc.collect()  # a task's prompts refer to each other
            seconds, words = time.perf_counter() - start, "stored by another run"
            if isinstance(outcome, Failure):
                self.failures.append(outcome)
                words = f"FAILED. {outcome.reason}"
            elif outcome:
                tokens_done, seconds_spent = tokens_done + work[index], seconds_spent + seconds
                left = seconds_spent * sum(work[index + 1 :]) / (tokens_done or 1)
                words = messages.scores_line(outcome, seconds, left)
            self.processes.say(f"[{index + 1}/{len(self.missing)}] {step.label}: {words}")

    def _attempt(self, lm: Any, step: Step) -> TaskResult | Failure | None:
        with ExitStack() as locks:
            # A second run has to wait, or it would clear what this one is writing.
            for folder in step.artifacts.values() if self.processes.is_first else ():
                locks.enter_context(FileLock(folder.with_name(f".{folder.name}.lock")))
            try:
                return self._grow(lm, self._plan(step))  # another run may have stored some by now
            except Exception as error:
                reason = self.study.explain(error)
                if self._shares_model or any(self.processes.gather(is_disk_full(error))):
                    raise StudyStoppedError(f"{step.label} failed: {reason}") from error
                return Failure(step.label, reason)

    def _grow(self, lm: Any, plan: Growth) -> TaskResult | None:
        start, model, usage = time.perf_counter(), self.study.model, Usage()
        take_server_usage = getattr(lm, "take_usage", dict)
        take_server_usage()  # that of a task which failed
        computed: list[Any] = []
        with self._together():
            for piece in plan.pieces:
                for examples in piece.batches(self.processes.count):
                    if computed:
                        gc.collect()  # the prompts of the batch before
                    computed.append(self._compute(lm, piece, examples, usage))
        seconds = time.perf_counter() - start
        effort = Effort(
            back_end=model.back_end,
            device=model.device,
            seconds=seconds,
            tokens=usage.tokens or round(sum(piece.tokens for piece in plan.pieces)),
            host_seconds=seconds - usage.seconds,
            server=take_server_usage(),
        )
        results = self.processes.in_first(self._store, plan, computed, effort)
        if results is None:
            return self._grow(lm, self._plan(plan.asked, afresh=True))
        return results[0] if computed else None

    def _compute(self, lm: Any, piece: Piece, examples: list[int], usage: Usage) -> Any:
        """Gives the piece's trials on these examples as a result, in the first process."""
        step, task = self.study.prepare(piece.step.job)
        if _key(step) != _key(piece.step):
            raise IclError("Its data or its tokenizer changed after the study began. Run again.")
        task.seeds_to_run, name = piece.seeds or None, step.job.task
        are_first = examples[-1] < len(examples)
        which: Any = {"limit": len(examples)} if are_first else {"samples": {name: examples}}
        with ExitStack() as stack:
            for kind, folder in step.artifacts.items() if piece.writes_artifacts else ():
                artifact = artifacts(TaskArtifact)[kind]
                if self.processes.is_first:
                    (folder / OWNER).unlink(missing_ok=True)
                    artifact.clear(folder)
                lm.barrier()
                stack.enter_context(artifact.written(lm, folder))
            # Thinning the stream also serves the progress bars of other back ends.
            stack.enter_context(redirect_stderr(thinned(sys.stderr)))
            stack.enter_context(metered(lm, task.instances[0].request_type, usage))
            tasks: Any = {"tasks": {name: task}}
            output: Any = evaluate(lm, tasks, **which, **vars(self.study.model.chat))
        if not self.processes.is_first:
            return None
        named = step.result.model, step.result.model_identity
        dtype = getattr(getattr(lm, "model", None), "dtype", None)
        result = task_result(output, name, named, step.path, dtype)
        result = replace(result, float32_logits=getattr(lm, "in_half_precision", False))
        return result.with_record(icl_seeds=piece.seeds) if piece.seeds else result

    def _store(
        self, plan: Growth, computed: Sequence[TaskResult], effort: Effort | None
    ) -> list[TaskResult] | None:
        """Writes a plan's results. Gives None if the new trials do not fit the stored ones."""
        try:
            results = [self._names.named(result) for result in plan.results(computed)]
        except ValueError as error:
            if not plan.sources:
                raise
            _log.warning("%s is computed whole, since %s.", plan.asked.label, error)
            return None
        for place, result in enumerate(results):
            spent = effort if computed and place == 0 else None
            write_file(result.source, replace(result, effort=spent), time.time())
        if any(piece.writes_artifacts for piece in plan.pieces):
            for folder in plan.asked.artifacts.values():
                write_atomically(folder / OWNER, plan.asked.path.name)
        self._note(plan, [*plan.stored, *results])
        return results

    def _note(self, plan: Growth, results: Sequence[TaskResult]) -> None:
        sha256 = plan.asked.result.record.variant_sha256
        self.files |= dict.fromkeys((result.source for result in results), sha256)


def _key(step: Step) -> tuple[str, str]:
    """The hashes of a step's model and task, which are the same on any machine."""
    return step.path.parent.name.rpartition("-")[2], step.path.name


def _free_memory() -> None:
    """Gives back the memory of a model that nothing uses any more."""
    gc.collect()  # a back end and its hooks refer to each other
    torch.cuda.empty_cache()
