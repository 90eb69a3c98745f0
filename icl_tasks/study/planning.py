"""Sets each task up without the model, to find its faults, its key and its size."""

import io
import json
import time
from array import array
from collections.abc import Callable, Mapping, Sequence
from contextlib import redirect_stderr
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from itertools import chain, filterfalse, groupby
from pathlib import Path
from typing import Any

from lm_eval.api.registry import get_model
from lm_eval.evaluator_utils import get_sample_size

from icl_tasks.data.example import Example, fingerprint
from icl_tasks.data.names import CUSTOM
from icl_tasks.data.spec import dataset_specs
from icl_tasks.errors import IclError, warn_once
from icl_tasks.harness.back_end import check_arguments
from icl_tasks.harness.catalogue import find_task
from icl_tasks.harness.chat import as_messages
from icl_tasks.harness.inputs import dataset_for
from icl_tasks.harness.metaicl import with_base_model
from icl_tasks.harness.saved import by_saved_method
from icl_tasks.harness.setup import Setup
from icl_tasks.harness.task import IclTask
from icl_tasks.harness.tokenizer import runs_here, view_model, view_writer
from icl_tasks.progress import progress
from icl_tasks.protocol.artifact import Artifact, TaskArtifact, artifacts
from icl_tasks.protocol.method import methods
from icl_tasks.protocol.saved_prompt import read_prompt
from icl_tasks.protocol.settings import parse_settings
from icl_tasks.protocol.tokens import Tokens
from icl_tasks.results.growth import seeds_of
from icl_tasks.results.identity import default_name, without_paths
from icl_tasks.results.paths import without_user_paths
from icl_tasks.results.redaction import digest
from icl_tasks.results.result import TaskResult
from icl_tasks.results.store import file_name, model_folder
from icl_tasks.study.arguments import CHAT_ONLY
from icl_tasks.study.cost import Cost, PromptTokens, cost_of, tokens_of
from icl_tasks.study.failures import Failure, explain, is_disk_full
from icl_tasks.study.jobs import Job
from icl_tasks.study.model import OUR_BACK_ENDS, ModelSpec, template_variables
from icl_tasks.study.processes import Processes
from icl_tasks.study.weights import identify_weights

_SAMPLE = 8  # examples whose prompts size a task. They are in its key, so this cannot change.
_DRY_SAMPLE = 32
_DRY_SAMPLE_IF_CUT = 256  # each new length of query makes a new prefix, until the lengths repeat
_DRY_SAMPLE_TOKENS = 2**22
_NEAR_THE_WINDOW = 0.75


@dataclass(frozen=True)
class Step:
    """A job that is ready to run. It holds no data, so a plan of any length is small."""

    job: Job
    result: TaskResult
    """What its result will say of itself, with no scores yet."""
    cost: Cost
    artifacts: Mapping[str, Path]
    """Where each of its artifacts belongs."""
    batches: Sequence[int] = ()
    """Its experiment's, if its trials can be computed apart."""

    @property
    def seeds(self) -> tuple[int, ...]:
        return self.result.record.icl_seeds

    @property
    def examples(self) -> int:
        return self.result.example_count

    def tokens_at(self, seeds: int, examples: int) -> float:
        """About as many as its back end would compute at another size."""
        more = min(examples, self.result.record.evaluation_size or examples) - self.examples
        times = seeds / len(self.seeds) if seeds_of(self.result.record) else 1
        return times * (self.cost.computed + more * self.cost.each)

    @property
    def path(self) -> Path:
        return self.result.source

    @property
    def label(self) -> str:
        return f"{self.job.label}, k = {self.result.k}"


@dataclass(frozen=True)
class Study:
    """A model, and the folder for its results."""

    model: ModelSpec
    output: Path

    @cached_property
    def folder(self) -> Path:
        return model_folder(self.output, self.model.identity)

    @property
    def name(self) -> str:
        return self.model.name or default_name(self.model.identity)

    @cached_property
    def processes(self) -> Processes:
        return Processes(self.model.device, self.explain)

    @cached_property
    def _tokenizer_hash(self) -> Callable[[str], str]:
        """Hashes the tokenizer that some metadata names. A later study sees if it was edited."""
        return cache(lambda text: digest(identify_weights(json.loads(text)).get("tokenizer")))

    def explain(self, error: BaseException) -> str:
        """Words an error without this model's secrets."""
        return explain(error, self.model.arguments)

    def check(self, jobs: Sequence[Job]) -> None:
        """Refuses what the back end cannot do, or a model on which every task would fail alike."""
        model, back_end, tasks = self.model, self.model.back_end, [find_task(j.task) for j in jobs]
        if back_end in CHAT_ONLY and (scored := next(filterfalse(_writes, jobs), None)):
            writers = " or ".join(name for name, method in methods().items() if method.writes)
            raise IclError(
                f"{back_end} returns only text, and the {find_task(scored.task).method} method "
                f"needs log-likelihoods. Use --methods {writers}."
            )
        wanted = sorted({*model.artifacts}.union(*(job.artifacts for job in jobs)))
        actions = [artifacts(Artifact)[name].action for name in wanted]
        actions += ["patch hidden states" for task in tasks if "patch" in task.scorer.needs]
        if back_end not in OUR_BACK_ENDS and actions:
            raise IclError(f"{back_end} cannot {actions[0]}. Use --model hf-icl.")
        # A local back end is imported only to load it.
        has_api_request = any(job.metadata.get("icl_request") for job in jobs)
        if has_api_request or not runs_here(model.arguments) or back_end in CHAT_ONLY:
            check_arguments(get_model(back_end), model.arguments, has_api_request)
        for job in jobs[:1]:
            if "tokenizer" not in job.metadata:
                model.check_tokenizer()
            view = view_writer if _writes(job) else view_model
            view(with_base_model(model.task_metadata(job.metadata)))

    def plan(self, jobs: Sequence[Job]) -> tuple[list[Step], list[Failure]]:
        """Makes each job a step or a failure. Jobs that come to the same thing are one step."""
        self.check(jobs)
        steps: dict[tuple[Path, ...], Step] = {}
        failures = []
        for job in progress("Planning" if self.processes.is_first else None, jobs):
            try:
                step, _ = self.prepare(job)
                first = steps.setdefault((step.path, *step.artifacts.values()), step)
                if (name := first.job.dataset_name) != job.dataset_name:
                    warn_once(f"{job.dataset_name} has the rows of {name}, and is run as that.")
            except Exception as error:
                if is_disk_full(error):
                    raise
                failures.append(Failure(job.label, self.explain(error)))
        return list(steps.values()), failures

    def prepare(self, job: Job, code_sha256: str = "") -> tuple[Step, Any]:
        """Loads a job's data and builds its first prompts. Returns its step and its task.

        With the hash of a variant's code, the step's file is named as earlier releases named it.
        """
        metadata = json.dumps(self.model.task_metadata(job.metadata), default=str)
        task: Any = IclTask({"task": job.task, "metadata": json.loads(metadata)})
        if job.k is not None and task.get_config("num_fewshot") != 0:
            task.set_config("num_fewshot", job.k)
        job, available = replace(job, task=task.setup.task.name), len(task.eval_docs)
        count = min(get_sample_size(task, job.limit) or available, available)
        self._build(task, range(min(count, _SAMPLE)))
        prompts = _prompts(task)
        # The record's hashes are of the minimal wording, and a user may edit another.
        hashes = {"prompts": digest(prompts)}
        if code_sha256:
            hashes["variant_sha256"] = code_sha256
        if job.metadata.get("tokenizer"):  # it is no part of the model's identity
            hashes["tokenizer_hash"] = self._tokenizer_hash(metadata)
        record = task.setup.record.model_copy(update=hashes | _later_demos(task.setup, count))
        k, model = task.setup.experiment.k, self.model
        result = TaskResult(
            *(self.name, without_paths(model.identity), job.task, k),
            *(without_user_paths(task.setup.record, self.output), count, {}, None),
            source=self.folder / file_name(model.scorer, job.task, k, record, range(count)),
        )
        kinds = artifacts(TaskArtifact)
        folders = {
            name: folder
            for name in sorted(job.artifacts & kinds.keys())
            if (folder := kinds[name].folder(self.folder, model.back_end, job))
        }
        is_separable = task.setup.task.scorer.separable(record.written())
        batches = array("H", task.setup.experiment.batches if is_separable else ())
        return Step(job, result, cost_of(prompts, count, model.back_end), folders, batches), task

    def resized(self, step: Step, seeds: Sequence[int], examples: int) -> Step:
        """The same step on other seeds, or on another number of examples."""
        if (tuple(seeds), examples) == (step.seeds, step.examples):
            return step
        is_other = tuple(seeds) != step.seeds
        metadata = {**step.job.metadata, **({"icl_seeds": list(seeds)} if is_other else {})}
        return self.prepare(replace(step.job, limit=examples, metadata=metadata))[0]

    def measure(self, step: Step, seeds: Sequence[int], count: int) -> Cost:
        """Estimates the cost of `count` examples, from more of them than `prepare` builds."""
        start = time.perf_counter()
        _, task = self.prepare(step.job)  # as a run does, which also warms the caches up
        seconds, each = time.perf_counter() - start, 0.0
        if seeds and tuple(seeds) != step.seeds:
            task.seeds_to_run = seeds
            self._build(task, range(min(step.examples, _SAMPLE)))
        prompts = _prompts(task)[:count]
        reply = task.setup.task.scorer.made_up_reply
        while len(prompts) < count and _needs_more(prompts, task.setup.experiment.window):
            end = min(2 * len(prompts), count)
            examples = range(min(len(prompts), end - 2), end)  # batch calibration needs two
            start = time.perf_counter()
            self._build(task, examples)
            for sent in _by_example(task):
                task.process_results(sent[0].doc, [reply] * len(sent))
            each = (time.perf_counter() - start) / len(examples)
            seconds += each * len(examples)
            first, *rest = _prompts(task)
            if examples.start:  # a batch sends what all examples share again
                first = list(filterfalse(set(prompts[0]).__contains__, first))
            prompts[examples.start :] = [first, *rest]
        seconds += each * (count - len(prompts))
        return cost_of(prompts, count, self.model.back_end, seconds)

    def _build(self, task: Any, examples: range) -> None:
        """Builds these examples' requests. This also tells the task how to frame them."""
        variables = template_variables(self.model.arguments)
        sends_messages = self.model.back_end in CHAT_ONLY
        render = as_messages if sends_messages else task.setup.model.tokenizer.render_chat
        # A task records `samples`, and so would have another key.
        which = {"samples": list(examples)} if examples.start else {"limit": len(examples)}
        with redirect_stderr(io.StringIO()):  # its progress bar
            task.build_all_requests(
                **which, chat_template=partial(render, **variables), **vars(self.model.chat)
            )


def _prompts(task: Any) -> list[list[Tokens]]:
    """Tokenises the requests that were built last."""
    tokenizer = task.setup.model.tokenizer
    return [[tokens_of(each.request, tokenizer) for each in sent] for sent in _by_example(task)]


def _writes(job: Job) -> bool:
    """Whether the model only has to write, in the task that really runs on the job's data."""
    task = find_task(job.task)
    may_give_way = task.dataset == CUSTOM or dataset_specs()[task.dataset].worked
    if not task.scorer.writes and (may_give_way or "icl_prompt" in job.metadata):
        try:
            if (settings := parse_settings(job.metadata)).prompt:
                task = by_saved_method(read_prompt(settings.prompt), task)
            task = task.on(dataset_for(task, settings))
        except Exception:  # the job fails by itself, with the cause
            return True
    return task.scorer.writes


def _later_demos(setup: Setup, count: int) -> dict[str, str]:
    """Hashes what a user's variant yields in every trial, unless the first examples show it all."""
    if not setup.record.variant_sha256:
        return {}
    draws: dict[tuple[Example, ...], int] = {}
    experiment = setup.experiment
    table = [
        [draws.setdefault((*t.selected, *t.demos), len(draws)) for t in experiment.trials(query)]
        for query in experiment.queries[:count]
    ]
    if max(chain(*table[:_SAMPLE])) == len(draws) - 1:
        return {}
    return {"demonstrations": digest([table, list(map(fingerprint, draws))])}


def _by_example(task: Any) -> list[list[Any]]:
    return [list(sent) for _, sent in groupby(task.instances, key=lambda sent: sent.doc_id)]


def _needs_more(prompts: PromptTokens, window: int) -> bool:
    """Whether a dry run should double its sample. It does so once in any case, to time it."""
    lengths = list(map(len, chain(*prompts)))
    enough = _DRY_SAMPLE_IF_CUT if max(lengths) > _NEAR_THE_WINDOW * window else _DRY_SAMPLE
    return len(prompts) <= _SAMPLE or (len(prompts) < enough and sum(lengths) < _DRY_SAMPLE_TOKENS)
