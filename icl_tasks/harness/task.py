"""The lm-eval task behind every `icl_*` name.

A document is one evaluation example, and its requests are seeds by options. So `--limit`,
`--samples` and sharding keep the seeds paired.
"""

import hashlib
import itertools
import json
import math
from collections import ChainMap
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from lm_eval.api.task import Task
from lm_eval.config.task import TaskConfig
from lm_eval.defaults import DEFAULT_OTHER_SEED
from lm_eval.filters import build_filter_ensemble
from tqdm import tqdm

from icl_tasks.errors import IclError
from icl_tasks.harness.aggregation import HIGHER_IS_BETTER, Scoreboard
from icl_tasks.harness.catalogue import VERSION, DualId, TaskId, find_task
from icl_tasks.harness.dual_setup import DualSetup, set_up_dual
from icl_tasks.harness.instance import Ask, DualInstance, IclInstance
from icl_tasks.harness.setup import Flags, Setup, set_up
from icl_tasks.protocol.experiment import Trial
from icl_tasks.protocol.prediction import judge
from icl_tasks.protocol.settings import parse_settings
from icl_tasks.protocol.tokens import Request

Doc = dict[str, Any]
AnySetup = Setup | DualSetup

_CONFIG_KEYS = {"task", "class", "base_task", "task_alias", "num_fewshot", "metadata"}


class IclTask(Task):
    """`config["base_task"]`, or else `config["task"]`, is a name from the catalogue."""

    VERSION = VERSION
    OUTPUT_TYPE = "loglikelihood"

    def __init__(self, config: Mapping[str, Any]) -> None:
        # Task.__init__ is not called: it mishandles `config` and warns about generation.
        if ignored := sorted(config.keys() - _CONFIG_KEYS):
            raise IclError(
                f"{config['task']} would ignore {', '.join(ignored)} in its configuration. "
                "Keep to num_fewshot, task_alias, and icl_* settings under metadata."
            )
        self._id = find_task(config.get("base_task", config["task"]))
        self._metadata = dict(config.get("metadata") or {})
        parse_settings(self._metadata)  # a typo should fail before anything is downloaded
        k = self._id.default_k
        self._config = TaskConfig(
            task=config["task"],
            task_alias=config.get("task_alias"),
            output_type="loglikelihood",
            num_fewshot=config.get("num_fewshot", k) if k else 0,
        )
        self._filters = [build_filter_ensemble("none", [("take_first", None)])]
        self._instances = []
        self._flags = Flags()
        self._samples: list[int] | None = None
        self._prepared: tuple[AnySetup, list[Doc]] | None = None
        self._ask: Ask | None = None
        self._sent: dict[int, tuple[list[Trial], list[Request]]] = {}
        self._content_free: dict[Request, float] = {}

    def set_fewshot_seed(self, seed: int | None = None) -> None:
        self._flags = replace(self._flags, seed=None if seed == DEFAULT_OTHER_SEED else seed)

    def _prepare(self) -> tuple[AnySetup, list[Doc]]:
        """Made on demand, since the flags arrive after construction and may change."""
        k = self.config.num_fewshot
        flags = replace(self._flags, k=self._id.default_k if k is None else k)
        if self._prepared is None or self._prepared[0].flags != flags:
            setup = set_up_any(self._id, self._metadata, flags)
            docs = [
                {"index": i, "input": q.input, "options": q.options, "answer": q.answer}
                for i, q in enumerate(setup.experiment.queries)
            ]
            self._prepared, self._ask = (setup, docs), None
        return self._prepared

    @property
    def setup(self) -> AnySetup:
        return self._prepare()[0]

    def test_docs(self) -> list[Doc]:
        return self._prepare()[1]

    def doc_iterator(
        self,
        *,
        rank: int = 0,
        limit: int | None = None,
        world_size: int = 1,
        samples: list[int] | None = None,
    ) -> Iterator[tuple[int, Doc]]:
        """As the harness's, but in the order of `samples`, from which it logs each `doc_id`."""
        docs = self.test_docs()
        if limit is not None and limit <= 0:
            raise IclError(
                f"--limit selects no example of {self.task_name}. Give a positive count, or a "
                "fraction between 0 and 1."
            )
        if samples is not None:
            _check_samples(samples, len(docs), self.task_name)
            docs, limit = [docs[i] for i in samples], None
        return itertools.islice(enumerate(docs), rank, int(limit) if limit else None, world_size)

    def build_all_requests(
        self,
        *,
        limit: int | None = None,
        samples: list[int] | None = None,
        rank: int = 0,
        world_size: int = 1,
        system_instruction: str | None = None,
        chat_template: Callable[..., str] | None = None,
        apply_chat_template: bool = False,
        fewshot_as_multiturn: bool = False,
        **_unused: Any,
    ) -> None:
        """Never uses `--cache_requests`, whose key leaves out the seed and the settings."""
        if apply_chat_template and chat_template is None:
            raise IclError("This back end has no chat template. Leave out --apply_chat_template.")
        self._flags = replace(
            self._flags,
            system_instruction=system_instruction,
            chat_template=chat_template if apply_chat_template else None,
            multiturn=bool(fewshot_as_multiturn) or not apply_chat_template,
        )
        selected = list(self.doc_iterator(limit=limit, samples=samples))
        self._check_enough(len(selected), world_size)
        docs, self._samples = selected[rank::world_size], samples
        self._sent, self._content_free = {}, {}
        self._ask = self.setup.asker([doc["index"] for _, doc in selected])
        self._instances = [
            request
            for doc_id, doc in tqdm(docs, desc=f"Building {self.task_name}", disable=rank != 0)
            for request in self.construct_requests(doc, metadata=(self.task_name, doc_id, 1))
        ]

    def _check_enough(self, count: int, world_size: int) -> None:
        """Counts the examples of all processes, so that they all fail alike."""
        if count < world_size:
            raise IclError(
                f"{self.task_name} has fewer selected examples ({count}) than processes "
                f"({world_size}), and each process needs one. Select at least {world_size} with "
                "--limit or --samples, or start fewer processes."
            )
        if count == 1 and self.setup.settings.calibration == "batch":
            raise IclError(
                f"icl_calibration=batch subtracts the mean over examples, and {self.task_name} has "
                "only one selected. Select more, or use icl_calibration=contextual."
            )

    def construct_requests(self, doc: Doc, ctx: str = "", **kwargs: Any) -> list[IclInstance]:
        trials = self.setup.trials(self.setup.experiment.queries[doc["index"]])
        own = [request for trial in trials for request in trial.prompt.requests]
        blanks = [r for trial in trials for prompt in trial.content_free for r in prompt.requests]
        # The harness's prompt_hash sees only the first request. This puts them all in doc_hash.
        pairs = json.dumps([(request.context, request.continuation) for request in own + blanks])
        doc["requests_sha256"] = hashlib.sha256(pairs.encode()).hexdigest()
        # A content-free request goes with the first document that needs it. NaN holds its place.
        new = {request: math.nan for request in blanks if request not in self._content_free}
        self._content_free |= new
        self._sent[doc["index"]] = (trials, [*own, *new])
        metadata = kwargs.get("metadata", (self.task_name, doc["index"], 1))
        ask = self._ask or self.setup.asker([doc["index"]])
        return [ask(r, doc, index, metadata) for index, r in enumerate([*own, *new])]

    def process_results(self, doc: Doc, results: Sequence[Sequence[float]]) -> dict[str, Any]:
        trials, requests = self._sent[doc["index"]]
        found = {r: float(total) for r, (total, *_) in zip(requests, results, strict=True)}
        self._content_free |= {r: total for r, total in found.items() if r in self._content_free}
        known = ChainMap(found, self._content_free)
        verdicts = [judge(trial, known, self.setup.settings.score) for trial in trials]
        values = self._scoreboard().document_values(trials, verdicts)
        first = self._instances[0] if self._instances else None
        rate = first.run.searched_rate if isinstance(first, DualInstance) else None
        return values | ({} if rate is None else {"ft_lr": rate})

    def aggregation(self) -> Mapping[str, Callable[[Any], float | str]]:
        return self._scoreboard().aggregations()

    def _scoreboard(self) -> Scoreboard:
        return Scoreboard(
            classification=self.setup.experiment.dataset.classification,
            several_seeds=len(self.setup.seeds) > 1,
            batch_calibration=self.setup.settings.calibration == "batch",
        )

    def higher_is_better(self) -> dict[str, bool]:
        return dict(HIGHER_IS_BETTER)

    def dump_config(self) -> dict[str, Any]:
        """Our record replaces the metadata, which may hold keys and whole models."""
        kept = {key: self.config[key] for key in ("task", "task_alias", "output_type")}
        record = {"version": self.VERSION, **self.setup.record()}
        if self._samples:
            chosen = json.dumps(sorted(self._samples))
            record["samples_sha256"] = hashlib.sha256(chosen.encode()).hexdigest()
        return {
            **{key: value for key, value in kept.items() if value is not None},
            "num_fewshot": self.setup.experiment.k,
            "metadata": record,
        }

    def doc_to_text(self, doc: Doc) -> str:
        return str(doc["input"])

    def doc_to_target(self, doc: Doc) -> str:
        return str(doc["answer"])

    def has_training_docs(self) -> bool:
        return False

    def has_validation_docs(self) -> bool:
        return False

    def has_test_docs(self) -> bool:
        return True


def set_up_any(task: TaskId | DualId, metadata: Mapping[str, Any], flags: Flags) -> AnySetup:
    if isinstance(task, DualId):
        return set_up_dual(task, metadata, flags)
    return set_up(task, metadata, flags)


def _check_samples(samples: Sequence[int], size: int, task_name: str) -> None:
    if not samples:
        raise IclError(
            f"--samples is empty for {task_name}. List an example, or leave the task out."
        )
    seen: set[int] = set()
    for index in samples:
        if type(index) is not int or not 0 <= index < size or index in seen:
            raise IclError(
                f"--samples has {index!r} for {task_name}. "
                f"List whole numbers from 0 to {size - 1}, each at most once."
            )
        seen.add(index)
