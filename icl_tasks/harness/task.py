"""The lm-eval task behind every `icl_*` name.

A document is one evaluation example, and its requests are seeds by options. So `--limit`,
`--samples` and sharding keep the seeds paired.
"""

import gc
import hashlib
import itertools
import json
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial, partialmethod
from typing import Any

from lm_eval.api.model import LM
from lm_eval.api.task import Task
from lm_eval.config.task import TaskConfig
from lm_eval.defaults import DEFAULT_OTHER_SEED
from lm_eval.filters import build_filter_ensemble

from icl_tasks.errors import IclError, warn_once
from icl_tasks.harness import back_end, refusals
from icl_tasks.harness.aggregation import aggregate, document_values
from icl_tasks.harness.catalogue import VERSION, find_task, with_data_name
from icl_tasks.harness.instance import IclInstance
from icl_tasks.harness.setup import Doc, Flags, Setup, set_up
from icl_tasks.progress import progress
from icl_tasks.protocol.experiment import Trial
from icl_tasks.protocol.method import WITH_SPREAD, Method, Metric
from icl_tasks.protocol.scores import RARE, Logged, metrics_of, tables_of
from icl_tasks.protocol.settings import parse_settings
from icl_tasks.protocol.tokens import Request

_CONFIG_KEYS = {"task", "class", "base_task", "task_alias", "num_fewshot", "metadata"}


class _DefaultK(int):
    """A k that nobody asked for, which the data may change. The harness would make None zero."""


class IclTask(Task):
    """One of our tasks: the one that `config["base_task"]`, or else `config["task"]`, names."""

    VERSION = VERSION
    OUTPUT_TYPE: Any = "loglikelihood"

    seeds_to_run: Collection[int] | None = None
    """If it is set, only these seeds' trials are run. They are as they would be among all."""

    def __init__(self, config: Mapping[str, Any]) -> None:
        # Task.__init__ is not called: it mishandles `config` and warns about generation.
        if ignored := sorted(config.keys() - _CONFIG_KEYS):
            raise IclError(
                f"{config['task']} would ignore {', '.join(ignored)} in its configuration. "
                "Keep to num_fewshot, task_alias, and icl_* settings under metadata."
            )
        self._id = find_task(config.get("base_task", config["task"]))
        self._metadata = dict(config.get("metadata") or {})
        self._settings = parse_settings(self._metadata)  # a typo should fail before any download
        method = self._id.scorer
        self.OUTPUT_TYPE = _output_type(method)
        if not hasattr(LM, method.request_type):  # else the user gets a bare AttributeError
            setattr(LM, method.request_type, partialmethod(_refuse, method))
        k = _DefaultK(self._id.default_k)
        self._config = TaskConfig(
            task=config["task"],
            task_alias=config.get("task_alias"),
            output_type="loglikelihood",  # for another type, it would warn and add defaults
            num_fewshot=config.get("num_fewshot", k) if k else 0,
        )
        self._config.output_type = self.OUTPUT_TYPE
        self._filters = [build_filter_ensemble("none", [("take_first", None)])]
        self._instances = []
        self._flags = self._set_up_with = Flags()
        self._samples: list[int] | None = None
        self._setup: Setup | None = None
        self._run: Any = None
        self._sent: dict[int, tuple[list[Trial], list[Request]]] = {}
        self._replies: dict[Request, Any] = {}
        self._judged: dict[int, tuple[list[Logged], dict[str, Any]]] = {}
        self._by_seed: dict[str, dict[str, Any]] = {}
        self._is_shard = False
        self._metrics: Mapping[str, Metric] = {}

    def set_config(self, key: str, value: Any, update: bool = False) -> None:
        if key != "generation_kwargs":
            super().set_config(key, value, update)
        elif value:  # the command lm_eval passes {} without the flag
            raise IclError(
                f"{self.task_name} always decodes greedily. Leave out --gen_kwargs; for longer "
                "replies, set --metadata icl_max_gen_toks=N."
            )

    def set_fewshot_seed(self, seed: int | None = None) -> None:
        self._flags = replace(self._flags, seed=None if seed == DEFAULT_OTHER_SEED else seed)

    @property
    def setup(self) -> Setup:
        """Made on demand, since the flags arrive after construction and may change."""
        k = self.config.num_fewshot
        if (k := None if isinstance(k, _DefaultK) else k) is not self._flags.k:
            self._flags = replace(self._flags, k=k)
        if self._setup is None or self._set_up_with != self._flags:
            self._setup = set_up(self._id, self._metadata, self._flags)
            self._set_up_with = self._flags
            self._config.output_type = self.OUTPUT_TYPE = _output_type(self._setup.task.scorer)
        return self._setup

    @property
    def _label(self) -> str:
        return with_data_name(self.task_name, self.setup.task.data_name)

    def test_docs(self) -> list[Doc]:
        return self.setup.docs

    def _selected(self, limit: int | None, samples: list[int] | None) -> list[Doc]:
        """The first `limit` documents, or those of `samples`. Their places are the `doc_id`s."""
        docs = self.test_docs()
        refusals.check_selection(self._label, limit, samples, len(docs))
        return [docs[i] for i in samples] if samples else docs[: limit and int(limit)]

    def doc_iterator(
        self,
        *,
        rank: int = 0,
        limit: int | None = None,
        world_size: int = 1,
        samples: list[int] | None = None,
    ) -> Iterator[tuple[int, Doc]]:
        """Gives copies of the selected documents, so that `doc_hash` leaves out their outcomes."""
        copies = map(dict, self._selected(limit, samples))
        return itertools.islice(enumerate(copies), rank, None, world_size)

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
        """Builds the requests afresh: the key of `--cache_requests` lacks seed and settings."""
        if apply_chat_template and chat_template is None:
            raise IclError("This back end has no chat template. Leave out --apply_chat_template.")
        if (lm := back_end.running_back_end()) is not None:
            back_end.prepare(lm, self._settings.request is not None, apply_chat_template)
        self._flags = replace(
            self._flags,
            system_instruction=system_instruction,
            chat_template=chat_template if apply_chat_template else None,
            multiturn=bool(fewshot_as_multiturn) or not apply_chat_template,
        )
        if (saved := self.setup.saved) and saved.chat and not apply_chat_template:
            warn_once("icl_prompt was chosen as a chat. For that, add --apply_chat_template.")
        selected = list(enumerate(self._selected(limit, samples)))
        refusals.check_enough(self._label, len(selected), world_size, self._settings)
        docs, self._samples, self._is_shard = selected[rank::world_size], samples, world_size > 1
        self._sent, self._replies, self._judged, self._by_seed = {}, {}, {}, {}
        self.setup.drawn.clear()
        self._run = self.setup.task.scorer.run(self.setup, [doc["index"] for _, doc in selected])
        with _without_full_collections():
            self._instances = [
                request
                for doc_id, doc in progress(None if rank else f"Building {self._label}", docs)
                for request in self.construct_requests(doc, metadata=(self.task_name, doc_id, 1))
            ]

    def construct_requests(self, doc: Doc, ctx: str = "", **kwargs: Any) -> list[IclInstance]:
        setup, index = self.setup, doc["index"]
        trials = setup.trials(setup.experiment.queries[index], self.seeds_to_run)
        requests = [request for trial in trials for request in trial.requests]
        shared = [request for trial in trials for request in trial.shared]
        doc["fingerprint"] = setup.fingerprint(index)
        # The harness's prompt_hash sees only the first request. This puts them all in doc_hash.
        texts = [(r.prefix.sha256(r.rest), r.arguments[1]) for r in requests + shared]
        doc["requests_sha256"] = _sha256(texts)
        # A request that many trials share goes with the first document that needs it.
        unsent = dict.fromkeys(request for request in shared if request not in self._replies)
        self._replies |= unsent
        requests += unsent
        self._sent[index] = trials, requests
        metadata = kwargs.get("metadata", (self.task_name, index, 1))
        return setup.instances(requests, doc, metadata, self._run)

    def apply_filters(self) -> Any:
        """Judges every document, since one tie gives all of them `ties`. So with `unanswered`."""
        super().apply_filters()
        replies = defaultdict(list)
        for instance in self.instances:
            replies[instance.doc["index"]].append(instance.filtered_resps["none"])
        self._judge(replies)
        refusals.check_replies(self._label, self.instances)

    def _judge(self, replies: Mapping[int, Sequence[Any]]) -> None:
        """Keeps the outcomes of these documents, and each one's value of every metric."""
        setup, trials = self.setup, {index: self._sent[index][0] for index in replies}
        for index, results in replies.items():
            self._replies.update(zip(self._sent[index][1], results, strict=True))
        every = list(itertools.chain(*trials.values()))
        outcomes = iter(setup.task.scorer.outcomes(every, self._replies))
        columns: dict[int, list[Logged]] = {
            index: [setup.logged(trial, next(outcomes), self._run) for trial in of_document]
            for index, of_document in trials.items()
        }
        metrics = metrics_of(setup.task.scorer, *tables_of(list(columns.values())))
        # Several processes must have the same metrics, and none sees the others' outcomes.
        self._metrics = {
            n: m for n, m in metrics.items() if n not in RARE or self._is_shard or m.table.any()
        }
        for trial in next(iter(trials.values())) if setup.task.scorer.over_seeds else ():
            drawn = setup.drawn.get(trial.requests[0].draw, {})
            if notes := setup.task.scorer.of_seed(trial, self._replies) | drawn:
                self._by_seed[str(trial.seed)] = notes
        values = document_values(setup, columns, self._metrics)
        self._judged = dict(zip(columns, zip(columns.values(), values, strict=True), strict=True))

    def process_results(self, doc: Doc, results: Sequence[Any]) -> dict[str, Any]:
        if doc["index"] not in self._judged:
            self._judge({doc["index"]: results})
        doc["outcomes"], values = self._judged.pop(doc["index"])
        return values

    def aggregation(self) -> Mapping[str, Callable[[Any], float | str]]:
        metrics = [*self._metrics, *self.setup.task.scorer.corpus_metrics, "macro_f1"]
        names = (name + end for name in metrics for end in WITH_SPREAD)
        return {name: partial(aggregate, self.setup, name) for name in names}

    def higher_is_better(self) -> dict[str, bool]:
        method = self.setup.task.scorer
        rows: dict[str, Any] = {**method.measures_for(self.setup.dataset.kind), **self._metrics}
        stated = {n: r.higher_is_better for n, r in rows.items() if r.higher_is_better is not None}
        usual = dict.fromkeys(["acc", "macro_f1"] if method.over_seeds else ["acc"], True)
        return {**usual, **stated, **method.corpus_metrics}

    def dump_config(self) -> dict[str, Any]:
        """The configuration, with our record in place of the metadata, which may hold keys."""
        kept = {key: self.config[key] for key in ("task", "task_alias", "output_type")}
        record = self.setup.record.written()
        if any(getattr(r, "sampled", False) for sent in self.instances for r in sent.resps):
            record["sampled"] = True
        if self._by_seed:
            record["by_seed"] = self._by_seed
        if self._samples:
            record["samples_sha256"] = _sha256(sorted(self._samples))
        method, is_batch = self.setup.task.scorer, self.setup.settings.calibration == "batch"
        means = ["k_used"] if method.over_seeds else []
        if not is_batch:
            means += [method.headline or "", *method.measures_for(self.setup.dataset.kind)]
        return {
            **{key: value for key, value in kept.items() if value is not None},
            # The harness's logger for Weights & Biases makes a column of each.
            "metric_list": [{"metric": name} for name in dict.fromkeys(means) if name],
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


@contextmanager
def _without_full_collections() -> Iterator[None]:
    """Keeps the garbage collector from walking a million new requests again and again."""
    young, middle, old = gc.get_threshold()
    gc.set_threshold(young, middle, 2**30)
    try:
        yield
    finally:
        gc.set_threshold(young, middle, old)


def _output_type(method: Method) -> Any:
    return method.output_type or method.request_type


def _refuse(lm: LM, method: Method, _requests: object) -> None:
    """Answers a method's requests on a back end that does not know their type."""
    raise IclError(method.unsupported.format(back_end=type(lm).__name__))


def _sha256(value: object) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()
