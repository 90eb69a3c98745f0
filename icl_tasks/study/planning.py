"""Sets each task up without the model, to find its faults, its key and its size."""

import io
import json
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import redirect_stderr
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache, partial
from itertools import chain, groupby
from pathlib import Path
from typing import Any

from lm_eval.api.registry import get_model
from lm_eval.evaluator_utils import get_sample_size
from lm_eval.tasks import TaskManager

from icl_tasks.errors import IclError, warn_once
from icl_tasks.harness.back_end import check_arguments
from icl_tasks.harness.catalogue import find_task
from icl_tasks.harness.metaicl import with_base_model
from icl_tasks.harness.served import as_messages, view_writer
from icl_tasks.harness.tokenizer import HarnessTokenizer, runs_here, view_model
from icl_tasks.progress import progress
from icl_tasks.protocol.tokens import Request, Tokens
from icl_tasks.results.redaction import digest
from icl_tasks.results.store import file_name, model_folder
from icl_tasks.study.activation_logs import log_folder
from icl_tasks.study.arguments import CHAT_ONLY
from icl_tasks.study.cost import Cost, PromptTokens, TokenCounts, count_tokens
from icl_tasks.study.failures import Failure, explain, is_disk_full
from icl_tasks.study.jobs import Job
from icl_tasks.study.model import OUR_BACK_ENDS, ModelSpec, template_variables
from icl_tasks.study.outdated import is_outdated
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
    k: int
    examples: int
    tokens: TokenCounts
    path: Path
    """Where its result belongs."""
    log: Path | None
    """Where its activations belong."""
    outdated: bool
    """Whether an earlier release stored a wrong result at `path`."""

    @property
    def label(self) -> str:
        return f"{self.job.label}, k = {self.k}"


@dataclass(frozen=True)
class Study:
    """A model, and the folder for its results."""

    model: ModelSpec
    output: Path

    @property
    def folder(self) -> Path:
        return model_folder(self.output, self.model.identity)

    @cached_property
    def _manager(self) -> Callable[[str], TaskManager]:
        """Gives the harness's index of tasks for some metadata, and makes each only once."""
        return cache(_new_manager)

    def explain(self, error: BaseException) -> str:
        """Words an error without this model's secrets."""
        return explain(error, self.model.arguments)

    def plan(
        self, jobs: Sequence[Job], title: str | None = None
    ) -> tuple[list[Step], list[Failure]]:
        """Makes each job a step or a failure. Jobs that come to the same thing are one step."""
        _check_back_end(self.model.back_end, jobs)
        _check_arguments(self.model, jobs)
        if "tokenizer" not in jobs[0].metadata:
            self.model.check_tokenizer()
        self._tokenizer(jobs[0])  # without one, every task would fail alike
        steps: dict[tuple[Path, Path | None], Step] = {}
        failures = []
        for job in progress(title, jobs):
            try:
                step, _ = self.prepare(job)
                first = steps.setdefault((step.path, step.log), step).job.dataset_name
                if first != job.dataset_name:
                    warn_once(f"{job.dataset_name} has the rows of {first}, and is run as that.")
            except Exception as error:
                if is_disk_full(error):
                    raise
                failures.append(Failure(job.label, self.explain(error)))
        return list(steps.values()), failures

    def prepare(self, job: Job) -> tuple[Step, Any]:
        """Loads a job's data and builds its first prompts. Returns its step and its task."""
        metadata = json.dumps({**self.model.arguments, **job.metadata}, default=str)
        task: Any = self._manager(metadata).load(job.task)["tasks"][job.task]
        if job.k is not None and task.get_config("num_fewshot") != 0:
            task.set_config("num_fewshot", job.k)
        available = len(task.eval_docs)
        count = min(get_sample_size(task, job.limit) or available, available)
        self._build(task, job, range(min(count, _SAMPLE)))
        prompts = self._prompts(task, job)
        # The record's hashes are of the minimal wording, and a user may edit another.
        hashes = {**_own_tokenizer(metadata, job), "prompts": digest(prompts)}
        record = task.setup.record.model_copy(update=hashes)
        k, tokens = task.setup.experiment.k, count_tokens(prompts, count)
        # A release that rounded the logits too stored other scores under the back end's bare name.
        scorer = self.model.back_end + " with float32 logits" * self.model.has_float32_logits
        name = file_name(scorer, job.task, k, record, range(count))
        log = log_folder(self.folder, self.model.back_end, job)
        outdated = is_outdated(self.folder / name, self.model, task.setup)
        return Step(job, k, count, tokens, self.folder / name, log, outdated), task

    def measure(self, step: Step) -> Cost:
        """Builds and judges more of a step's examples than `prepare` does, to estimate its cost."""
        start = time.perf_counter()
        _, task = self.prepare(step.job)  # as a run does, which also warms the caches up
        seconds, each = time.perf_counter() - start, 0.0
        prompts = list(self._prompts(task, step.job))
        while len(prompts) < step.examples and _needs_more(prompts, task.setup.experiment.window):
            end = min(2 * len(prompts), step.examples)
            examples = range(min(len(prompts), end - 2), end)  # batch calibration needs two
            start = time.perf_counter()
            self._build(task, step.job, examples)
            _judge_made_up_replies(task)
            each = (time.perf_counter() - start) / len(examples)
            seconds += each * len(examples)
            prompts[examples.start :] = self._prompts(task, step.job)
        seconds += each * (step.examples - len(prompts))
        return Cost(count_tokens(prompts, step.examples), seconds)

    def _tokenizer(self, job: Job) -> HarnessTokenizer:
        view = view_writer if find_task(job.task).scorer.writes else view_model
        return view(with_base_model({**self.model.arguments, **job.metadata})).tokenizer

    def _build(self, task: Any, job: Job, examples: range) -> None:
        """Builds these examples' requests. This also tells the task how to frame them."""
        variables = template_variables(self.model.arguments)
        sends_messages = self.model.back_end in CHAT_ONLY
        render = as_messages if sends_messages else self._tokenizer(job).render_chat
        # A task records `samples`, and so would have another key.
        which = {"samples": list(examples)} if examples.start else {"limit": len(examples)}
        with redirect_stderr(io.StringIO()):  # its progress bar
            task.build_all_requests(
                **which, chat_template=partial(render, **variables), **vars(self.model.chat)
            )

    def _prompts(self, task: Any, job: Job) -> PromptTokens:
        """Tokenises the requests that were built last."""
        tokenizer = self._tokenizer(job)

        def tokens(request: Request) -> Tokens:
            if request.prefix.tokenizer and request.tail:  # they are the text's
                return request.prefix.tokens + request.tail
            return tokenizer.encode(request.context + request.continuation, special=True)

        return [[tokens(sent.request) for sent in own] for own in _by_example(task)]


def _check_back_end(back_end: str, jobs: Sequence[Job]) -> None:
    """Refuses a study that asks for what its back end cannot do."""
    tasks = [find_task(job.task) for job in jobs]
    if back_end in CHAT_ONLY and (scored := [t.method for t in tasks if not t.scorer.writes]):
        raise IclError(
            f"{back_end} returns only text, and the {scored[0]} method needs log-likelihoods. "
            "Use --methods generate."
        )
    needs = {
        "log activations": any(job.activations for job in jobs),
        "score attention heads": any(job.heads for job in jobs),
        "patch in task vectors": any(task.method == "task_vector" for task in tasks),
    }
    if back_end not in OUR_BACK_ENDS and (need := next(filter(needs.get, needs), None)):
        raise IclError(f"{back_end} cannot {need}. Use --model hf-icl.")


def _check_arguments(model: ModelSpec, jobs: Sequence[Job]) -> None:
    """Refuses what would not reach a server. A local back end is imported only to load it."""
    has_api_request = any(job.metadata.get("icl_request") for job in jobs)
    if has_api_request or not runs_here(model.arguments) or model.back_end in CHAT_ONLY:
        check_arguments(get_model(model.back_end), model.arguments, has_api_request)


def _by_example(task: Any) -> list[list[Any]]:
    return [list(own) for _, own in groupby(task.instances, key=lambda sent: sent.doc_id)]


def _needs_more(prompts: PromptTokens, window: int) -> bool:
    """Whether a dry run should double its sample. It does so once in any case, to time it."""
    lengths = list(map(len, chain(*prompts)))
    enough = _DRY_SAMPLE_IF_CUT if max(lengths) > _NEAR_THE_WINDOW * window else _DRY_SAMPLE
    return len(prompts) <= _SAMPLE or (len(prompts) < enough and sum(lengths) < _DRY_SAMPLE_TOKENS)


def _judge_made_up_replies(task: Any) -> None:
    for own in _by_example(task):
        reply = "" if own[0].request_type == "generate_until" else (-1.0, False)
        task.process_results(own[0].doc, [reply] * len(own))


def _new_manager(metadata: str) -> TaskManager:
    return TaskManager(include_defaults=False, metadata=json.loads(metadata))


def _own_tokenizer(metadata: str, job: Job) -> Mapping[str, str]:
    """Hashes a tokenizer from `--metadata`, which is no part of the model's identity."""
    return {"tokenizer_hash": _tokenizer_hash(metadata)} if job.metadata.get("tokenizer") else {}


@lru_cache(maxsize=8)
def _tokenizer_hash(metadata: str) -> str:
    return digest(identify_weights(json.loads(metadata)).get("tokenizer"))
