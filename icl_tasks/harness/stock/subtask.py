"""One task of the harness with its data. Its own code makes its prompts and its metrics."""

import copy
import numbers
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import chain
from operator import itemgetter
from types import SimpleNamespace
from typing import Any

from lm_eval import utils
from lm_eval.api.metrics import mean, nanmean

from icl_tasks.attributes import replaced
from icl_tasks.data.example import Example
from icl_tasks.protocol.settings import listed

Doc = Mapping[str, Any]

_OUR_NAMES = {
    *("macro_f1", "log_loss", "entropy", "calibration_error", "copy_rate", "ties", "unanswered"),
    *("k_used", "inputs", "inputs_cut", "subtask", "pool_rows", "off_label", "empty"),
}
_compiled = lru_cache(maxsize=256)(utils.env.from_string)


@contextmanager
def compiling_once() -> Iterator[None]:
    """The harness compiles a template anew for each document, which is most of its time."""
    with replaced(utils.env, "from_string", _compiled):
        yield


@dataclass(frozen=True, slots=True)
class Document(Example):
    """An example, and the row of a split that it was made from."""

    split: "Split"
    row: int
    right: tuple[str, ...] = ()
    """Its right options, if it has several."""

    @property
    def answers(self) -> tuple[str, ...]:
        return self.right or (self.answer,)

    @property
    def around(self) -> tuple[str, str]:
        return self.subtask.around

    @property
    def subtask(self) -> "Subtask":
        return self.split.subtask

    @property
    def doc(self) -> Doc:
        return dict(self.split.docs[self.row])


@dataclass(frozen=True, eq=False)
class Split:
    subtask: "Subtask"
    docs: Any
    """A `datasets.Dataset`, or the list of a task's fixed examples."""


@dataclass(eq=False)
class Subtask:
    """A `ConfigurableTask` whose demonstrations are chosen from outside."""

    task: Any
    place: int
    """Among the subtasks of its group."""
    pool: Sequence[Document] = ()
    evaluation: Sequence[Document] = ()
    around: tuple[str, str] = ("", "")
    """What all its inputs begin and end with, such as `Question: `. Examples are without it."""
    most_demos: int = 0
    """The size of its pool, less any query."""
    has_classes: bool = False
    """Whether it is a classification, whose labels a variant may change in a query too."""

    @property
    def name(self) -> str:
        return str(self.task.config.task)

    @property
    def has_prefix(self) -> bool:
        """Whether the task begins the model's reply for it."""
        return bool(self.task.config.gen_prefix)

    @property
    def stops(self) -> list[str]:
        return [str(stop) for stop in listed(self.task.config.generation_kwargs["until"]) if stop]

    @property
    def asks_as_it_shows(self) -> bool:
        """Whether a demonstration has the wording of a query."""
        keys = ("doc_to_text", "doc_to_choice", "doc_to_target")
        return all(getattr(self.task.fewshot_cfg, key) == self.task.config[key] for key in keys)

    @compiling_once()
    def shown(self, demo: Example) -> Doc:
        """A demonstration as `arguments` takes it. One with no input loses its wording too."""
        if prefix := self.task.fewshot_cfg.gen_prefix:
            doc = (demo if isinstance(demo, Document) else self.pool[0]).doc
            prefix = self.task.resolve_field(doc, prefix)
        # After an answer that is a bare "", the harness would leave its delimiter out.
        return {"q": demo.input and demo.input.join(self.around), "a": [demo.answer], "p": prefix}

    @compiling_once()
    def arguments(
        self, shown: Sequence[Doc], query: Document, flags: Mapping[str, Any], text: str = ""
    ) -> list[tuple[Any, Any]]:
        """Those of the harness's requests for a query, whose text `text` may stand in for."""
        task, doc = self._asking(query), query.doc
        if text:
            task.config.doc_to_text = lambda _: text
        task.sampler = SimpleNamespace(sample=lambda **_: shown)
        templates = {"doc_to_text": itemgetter("q"), "doc_to_target": itemgetter("a")}
        task.fewshot_cfg = replace(
            task.fewshot_cfg, **templates, doc_to_choice=None, gen_prefix="p", split=None
        )
        context = task.fewshot_context(doc, len(shown), gen_prefix=task.doc_to_prefix(doc), **flags)
        in_chat = flags["apply_chat_template"]
        sent = task.construct_requests(doc, context, apply_chat_template=in_chat)
        return [instance.arguments for instance in (sent if isinstance(sent, list) else [sent])]

    @compiling_once()
    def metrics(self, replied: Sequence[tuple[Document, Sequence[Any]]]) -> list[dict[str, Any]]:
        """For each query and its replies, the item of every metric under each of the filters."""
        docs = [query.doc for query, _ in replied]
        sent = [
            [SimpleNamespace(resps=[reply], doc=doc, filtered_resps={}) for reply in replies]
            for doc, (_, replies) in zip(docs, replied, strict=True)
        ]
        for pipeline in self.task._filters:  # on all at once, since some are slow to start
            pipeline.apply(list(chain(*sent)))
        return [
            {
                _metric_name(metric, name): item
                for name in instances[0].filtered_resps
                for metric, item in self._asking(query)
                .process_results(doc, [instance.filtered_resps[name] for instance in instances])
                .items()
            }
            for (query, _), doc, instances in zip(replied, docs, sent, strict=True)
        ]

    def aggregations(self, probed: Mapping[str, Any]) -> dict[str, Callable[[Any], Any] | None]:
        """How each metric is aggregated, or None for a mean. `probed` are one example's items."""
        functions = {
            _metric_name(metric, pipeline.name): None if function in (mean, nanmean) else function
            for pipeline in self.task._filters
            for metric, function in self.task.aggregation().items()
        }
        return functions | {
            name: None
            for name, item in probed.items()
            if name not in functions and isinstance(item, numbers.Real)
        }

    def aggregate(self, name: str, items: Sequence[Any]) -> float:
        return float(self.task.aggregation().get(name.partition(":")[0], mean)(items))

    def is_better_higher(self, name: str) -> bool:
        return self.task.higher_is_better().get(name.partition(":")[0]) is not False

    def _asking(self, query: Example) -> Any:
        """A copy of the task, with the query's labels."""
        task = copy.copy(self.task)
        task._config = config = copy.copy(task.config)
        if self.has_classes:
            config.doc_to_choice = list(query.options)
            config.doc_to_target = query.options.index(query.answer)
        return task


def _metric_name(metric: str, pipeline: str) -> str:
    """The harness's name, with any filter after a colon. It never passes for one of ours."""
    if pipeline == "none":
        return metric + ":task" * (metric in _OUR_NAMES)
    return f"{metric}:{pipeline}"
