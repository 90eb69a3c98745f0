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
from functools import partial
from typing import Any

from lm_eval.api.model import LM
from lm_eval.api.task import Task
from lm_eval.config.task import TaskConfig
from lm_eval.defaults import DEFAULT_OTHER_SEED
from lm_eval.filters import build_filter_ensemble

from icl_tasks.errors import IclError
from icl_tasks.harness import back_end
from icl_tasks.harness.aggregation import aggregate, document_values
from icl_tasks.harness.catalogue import VERSION, find_task, with_data_name
from icl_tasks.harness.documents import Doc, check_enough, chosen_docs
from icl_tasks.harness.exchange import Exchange, check_replies, requests_sha256
from icl_tasks.harness.instance import IclInstance
from icl_tasks.harness.setup import Flags, Setup, set_up
from icl_tasks.progress import progress
from icl_tasks.protocol.method import Method, Metric
from icl_tasks.protocol.metrics import SUFFIXES
from icl_tasks.protocol.scores import RARE, Logged, metrics_of, tables_of
from icl_tasks.protocol.settings import parse_settings

_CONFIG_KEYS = {"task", "class", "base_task", "task_alias", "num_fewshot", "metadata"}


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
        settings = parse_settings(self._metadata)  # a typo should fail before any download
        self._has_api_request = settings.request is not None
        method = self._id.scorer
        self.OUTPUT_TYPE = method.output_type or method.request_type
        if not hasattr(LM, method.request_type):  # else the user gets a bare AttributeError
            setattr(LM, method.request_type, _refusal_of(method))
        k = self._id.default_k
        self._config = TaskConfig(
            task=config["task"],
            task_alias=config.get("task_alias"),
            output_type="loglikelihood",  # for another type, it would warn and add defaults
            num_fewshot=config.get("num_fewshot", k) if k else 0,
        )
        self._config.output_type = self.OUTPUT_TYPE
        self._filters = [build_filter_ensemble("none", [("take_first", None)])]
        self._instances = []
        self._flags = Flags()
        self._samples: list[int] | None = None
        self._prepared: tuple[Setup, list[Doc]] | None = None
        self._places: Sequence[int] | None = None
        self._run: Any = None
        self._exchange = Exchange()
        self._judged: dict[int, tuple[list[Logged], dict[str, Any]]] = {}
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

    def _prepare(self) -> tuple[Setup, list[Doc]]:
        """Sets the task up on demand, since the flags arrive after construction and may change."""
        k = self.config.num_fewshot
        if (k := self._id.default_k if k is None else k) is not self._flags.k:
            self._flags = replace(self._flags, k=k)
        if self._prepared is None or self._prepared[0].flags != self._flags:
            setup = set_up(self._id, self._metadata, self._flags)
            docs = [
                {"index": i, "input": q.input, "options": q.options, "answer": q.answer}
                for i, q in enumerate(setup.experiment.queries)
            ]
            self._prepared = setup, docs
            self._places = setup.task.scorer.query_places(setup.dataset)
        return self._prepared

    @property
    def setup(self) -> Setup:
        return self._prepare()[0]

    @property
    def _label(self) -> str:
        return with_data_name(self.task_name, self.setup.task.data_name)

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
        """Gives copies of the selected documents, so that `doc_hash` leaves out their outcomes."""
        copies = map(dict, chosen_docs(self._label, self.test_docs(), limit, samples))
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
            back_end.prepare(lm, self._has_api_request, apply_chat_template)
        self._flags = replace(
            self._flags,
            system_instruction=system_instruction,
            chat_template=chat_template if apply_chat_template else None,
            multiturn=bool(fewshot_as_multiturn) or not apply_chat_template,
        )
        selected = list(enumerate(chosen_docs(self._label, self.test_docs(), limit, samples)))
        check_enough(self._label, len(selected), world_size, self.setup.settings)
        docs, self._samples = selected[rank::world_size], samples
        self._exchange, self._judged = Exchange(), {}
        self._is_shard = world_size > 1
        self._run = self._id.scorer.run(self.setup, [doc["index"] for _, doc in selected])
        with _without_full_collections():
            self._instances = [
                request
                for doc_id, doc in progress(None if rank else f"Building {self._label}", docs)
                for request in self.construct_requests(doc, metadata=(self.task_name, doc_id, 1))
            ]

    def construct_requests(self, doc: Doc, ctx: str = "", **kwargs: Any) -> list[IclInstance]:
        setup = self.setup
        trials = setup.trials(setup.experiment.queries[doc["index"]], self.seeds_to_run)
        places, fingerprints = self._places, setup.dataset.fingerprints
        doc["fingerprint"] = fingerprints[places[doc["index"]]] if places else None
        # The harness's prompt_hash sees only the first request. This puts them all in doc_hash.
        doc["requests_sha256"] = requests_sha256(trials)
        metadata = kwargs.get("metadata", (self.task_name, doc["index"], 1))
        kind: Any = setup.task.scorer.request_type
        shared = {"run": self._run, "task": setup.task, "pool_texts": setup.pool_texts}
        return [
            IclInstance(kind, doc, r.arguments, index, metadata, request=r, **shared)
            for index, r in enumerate(self._exchange.send(doc["index"], trials))
        ]

    def apply_filters(self) -> Any:
        """Judges every document, since one tie gives all of them `ties`. So with `unanswered`."""
        super().apply_filters()
        replies = defaultdict(list)
        for instance in self.instances:
            replies[instance.doc["index"]].append(instance.filtered_resps["none"])
        self._judge(replies)
        check_replies(self._label, self.instances)

    def _judge(self, replies: Mapping[int, Sequence[Any]]) -> None:
        """Keeps the outcomes of these documents, and each one's value of every metric."""
        setup, method = self.setup, self._id.scorer
        columns: dict[int, list[Logged]] = {
            index: [
                vars(o)
                | {"values": method.values(setup, t, o, self._run), "pool_rows": t.pool_rows}
                for t, o in self._exchange.judge(index, results)
            ]
            for index, results in replies.items()
        }
        metrics = metrics_of(method, *tables_of(list(columns.values())))
        # Several processes must have the same metrics, and none sees the others' outcomes.
        self._metrics = {
            n: m for n, m in metrics.items() if n not in RARE or self._is_shard or m.table.any()
        }
        values = document_values(setup, columns, self._metrics)
        self._judged = dict(zip(columns, zip(columns.values(), values, strict=True), strict=True))

    def process_results(self, doc: Doc, results: Sequence[Any]) -> dict[str, Any]:
        if doc["index"] not in self._judged:
            self._judge({doc["index"]: results})
        doc["outcomes"], values = self._judged.pop(doc["index"])
        return values

    def aggregation(self) -> Mapping[str, Callable[[Any], float | str]]:
        names = (name + end for name in [*self._metrics, "macro_f1"] for end in SUFFIXES)
        return {name: partial(aggregate, self.setup, name) for name in names}

    def higher_is_better(self) -> dict[str, bool]:
        method = self._id.scorer
        rows: dict[str, Any] = {**method.measures_for(self.setup.dataset.kind), **self._metrics}
        stated = {n: r.higher_is_better for n, r in rows.items() if r.higher_is_better is not None}
        return dict.fromkeys(["acc", "macro_f1"] if method.over_seeds else ["acc"], True) | stated

    def dump_config(self) -> dict[str, Any]:
        """The configuration, with our record in place of the metadata, which may hold keys."""
        kept = {key: self.config[key] for key in ("task", "task_alias", "output_type")}
        record = self.setup.record.written()
        if any(getattr(r, "sampled", False) for sent in self.instances for r in sent.resps):
            record["sampled"] = True
        if self._samples:
            chosen = json.dumps(sorted(self._samples))
            record["samples_sha256"] = hashlib.sha256(chosen.encode()).hexdigest()
        method, is_batch = self._id.scorer, self.setup.settings.calibration == "batch"
        means = ["k_used"] if method.over_seeds else []
        means += [] if is_batch else ["acc", *method.measures_for(self.setup.dataset.kind)]
        return {
            **{key: value for key, value in kept.items() if value is not None},
            # The harness's logger for Weights & Biases makes a column of each.
            "metric_list": [{"metric": name} for name in means],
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


def _refusal_of(method: Method) -> Callable[..., None]:
    """What answers a method's requests on a back end that does not know their type."""

    def refuse(lm: LM, _requests: object) -> None:
        raise IclError(method.unsupported.format(back_end=type(lm).__name__))

    return refuse
