"""One task of the harness with its data. Its own code makes its prompts and its metrics."""

import copy
import numbers
import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import lru_cache
from itertools import chain
from operator import itemgetter
from types import SimpleNamespace
from typing import Any

from lm_eval import utils
from lm_eval.api.metrics import mean, nanmean

from icl_tasks.attributes import replaced
from icl_tasks.data.example import Example
from icl_tasks.data.splits import RowFingerprints
from icl_tasks.data.table import check_size, from_arrow
from icl_tasks.errors import warn_once
from icl_tasks.harness.stock.configs import NO_ANSWERS
from icl_tasks.protocol.experiment import PAPER_K
from icl_tasks.protocol.settings import listed

Doc = Mapping[str, Any]

_OUR_NAMES = {
    *("macro_f1", "log_loss", "entropy", "calibration_error", "copy_rate", "ties", "unanswered"),
    *("k_used", "inputs", "inputs_cut", "subtask", "pool_rows", "off_label", "empty"),
}
_compiled = lru_cache(maxsize=256)(utils.env.from_string)


class UnusableError(ValueError):
    """Why a subtask cannot be used, as only its data tells."""


@contextmanager
def compiling_once() -> Iterator[None]:
    """The harness compiles a template anew for each document, which is most of its time."""
    with replaced(utils.env, "from_string", _compiled):
        yield


@dataclass(frozen=True, slots=True)
class Document(Example):
    """An example, and the row of a split that it was made from."""

    subtask: "Subtask"
    split: Any = field(compare=False, repr=False)
    """A `datasets.Dataset`, or the list of a task's fixed examples."""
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
    def doc(self) -> Doc:
        return dict(self.split[self.row])


class Subtask:
    """A `ConfigurableTask` whose demonstrations are chosen from outside, and its examples."""

    has_classes = False
    """Whether it is a classification, whose labels a variant may change in a query too."""

    def __init__(self, task: Any, place: int) -> None:
        """`place` is among the subtasks of its group."""
        if task.multiple_input:
            raise UnusableError(f"{NO_ANSWERS}, since each option is a whole input")
        self.task, self.place = task, place
        config, task.sampler = task.config, None  # which holds a copy of every row
        scored = config.test_split or config.validation_split
        is_scored = (task.fewshot_cfg.split or config.training_split) == scored
        is_scored &= bool(task.fewshot_cfg.split or not task.fewshot_cfg.samples)
        # To process a split twice may shuffle its choices twice, and so hide a query in the pool.
        is_same = is_scored and task.fewshot_cfg.process_docs == config.process_docs
        pool_docs = task.task_docs if is_same else task.fewshot_docs()
        pool = self._documents(pool_docs, task.fewshot_cfg)
        evaluation = self._documents(task.task_docs, config)
        if not self.asks_as_it_shows:  # a query is known in the pool by its input
            inputs = {repr(example.doc): example.input for example in pool}
            evaluation = [replace(e, input=inputs.get(repr(e.doc), e.input)) for e in evaluation]
        if not pool:
            raise UnusableError("its pool of demonstrations is empty")
        texts = [example.input for example in (*pool, *evaluation)]
        if len(set(texts)) == 1 or not any(example.answer.strip() for example in pool):
            raise UnusableError(NO_ANSWERS)
        if len(pool) > PAPER_K and len({example.answer for example in pool}) == 1:
            raise UnusableError(f"every demonstration has the same answer, {pool[0].answer[:60]!r}")
        self.most_demos: int = min(len(pool_docs) - is_scored, len(pool))
        """The size of its pool, less any query."""
        before, after = self.around = _around(texts)
        """What all its inputs begin and end with, such as `Question: `. Examples are without it."""
        self.pool, self.evaluation = (
            [replace(e, input=e.input.removeprefix(before).removesuffix(after)) for e in examples]
            for examples in (pool, evaluation)
        )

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

    def fingerprints(self) -> Sequence[int]:
        """Those that a shipped dataset gives the same rows, so that a mean counts them once."""
        docs = self.task.task_docs
        table = from_arrow(self.name, docs.with_format("arrow")[:], docs.features)
        return RowFingerprints(table, [example.row for example in self.evaluation], "")

    def _documents(self, split: Any, templates: Any) -> list[Document]:
        """Words a split by the task's templates, or by those that it has for demonstrations."""
        task, is_pool = self.task, templates is not self.task.config
        check_size(self.name, len(split))
        has_options = templates.doc_to_choice and task.OUTPUT_TYPE != "loglikelihood"
        examples, shared = [], lru_cache(maxsize=8)(lambda options: options)
        for row, doc in enumerate(split):
            text = task.doc_to_text(doc, templates.doc_to_text)
            if not isinstance(text, str):
                raise UnusableError(f"the input of its row {row} is {text!r}, which is no text")
            choices = templates.doc_to_choice and task.doc_to_choice(doc, templates.doc_to_choice)
            targets = listed(task.doc_to_target(doc, templates.doc_to_target)) or [""]
            options = shared(tuple(map(str, choices)) if has_options else ())
            answer, *others = (_answer(t, choices) for t in targets[: None if options else 1])
            right = (answer, *others) if others else ()
            examples.append(Document(text, options, answer, self, split, row, right))
        if not has_options:
            return examples
        fitting = [e for e in examples if e.answer in e.options]
        if is_pool and 2 * sum(not {*e.options} <= {*e.answers} for e in fitting) < len(examples):
            # Its answers are worked solutions, say, or its choices are only the right answers.
            return [replace(example, options=()) for example in examples]
        if 2 * len(fitting) < len(examples):
            raise UnusableError("most answers in the split that it scores are no choice")
        if count := len(examples) - len(fitting):
            warn_once(
                f"{self.name}: {count} of the {len(examples)} examples of its "
                f"{'pool' if is_pool else 'evaluation set'} have an answer that is not among their "
                "choices, and are left out."
            )
        return fitting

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


def _answer(target: Any, choices: Sequence[Any]) -> str:
    """The text of a target. An index that is out of range has none."""
    if choices and isinstance(target, numbers.Integral):
        return str(choices[int(target)]) if 0 <= int(target) < len(choices) else ""
    return str(target)


def _around(texts: Sequence[str]) -> tuple[str, str]:
    """The whole words that all texts begin and end with, if that leaves each text something."""
    start = os.path.commonprefix(texts)  # noqa: RUF071
    before = re.sub(r"[^\s:\uff1a]*\Z", "", start)
    end = os.path.commonprefix([text.removeprefix(before)[::-1] for text in texts])[::-1]  # noqa: RUF071
    after = re.sub(r"\A\S*", "", end)
    return (before, after) if min(map(len, texts)) > len(before + after) else ("", "")
