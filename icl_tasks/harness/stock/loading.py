"""Loads a task or a group of the harness as a dataset."""

import inspect
import logging
import numbers
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from glob import glob
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from lm_eval import tasks
from lm_eval.api.metrics import mean
from lm_eval.api.task import ConfigurableTask

from icl_tasks.data import hub, splits
from icl_tasks.data.example import Dataset, Kind, fingerprint
from icl_tasks.data.spec import HubSource
from icl_tasks.data.table import check_size, from_arrow
from icl_tasks.errors import IclError, brief, warn_once
from icl_tasks.files import last_changes
from icl_tasks.harness.stock.configs import NO_ANSWERS, Config, Members, members, unusable, writes
from icl_tasks.harness.stock.subtask import Doc, Document, Split, Subtask, compiling_once
from icl_tasks.protocol.experiment import PAPER_K
from icl_tasks.results.redaction import digest

_LETTER = re.compile(r"\W*\w\W*")
_NOT_OF_SCORES = {
    *("task", "task_alias", "tag", "group", "num_fewshot", "metadata"),
    *("dataset_path", "dataset_name", "dataset_kwargs"),  # the rows are hashed themselves
    *("should_decontaminate", "doc_to_decontamination_query"),
}
_GUESSABLE = ("acc", "acc_norm", "acc_bytes", "acc_mutual_info")


@dataclass(frozen=True)
class HarnessDataset(Dataset):
    """The examples of some subtasks, one after the other."""

    subtasks: Sequence[Subtask] = field(default=(), compare=False)

    @property
    def needs_writing(self) -> bool:
        return bool(self.subtasks[0].task.OUTPUT_TYPE == "generate_until")

    @cached_property
    def chance(self) -> dict[str, float]:
        if not all(_picks_one(subtask.task) for subtask in self.subtasks):
            return {}
        if self.record.get("weight_by_size", True):
            chance = Dataset(self.name, (), self.evaluation, self.kind, {}).chance
        else:
            each = (Dataset("", (), s.evaluation, self.kind, {}).chance for s in self.subtasks)
            chance = {"acc": fmean(of_subtask["acc"] for of_subtask in each)}
        return chance | {n: chance["acc"] for n in _GUESSABLE if n in self.record["mean_metrics"]}


def load_harness_task(name: str, data_dir: Path | None) -> HarnessDataset:
    listed = members(name, with_functions=True)
    files = {path for config in listed.configs for path in _local_data(config, data_dir)}
    return _load(_Request(name, repr(listed), data_dir, last_changes(*files), listed))


@dataclass(frozen=True)
class _Request:
    """As a cache key, it changes when a task's files, its code or its data do."""

    name: str
    text: str
    data_dir: Path | None
    last_changes: object
    listed: Members = field(compare=False)


@lru_cache(maxsize=8)
def _load(request: _Request) -> HarnessDataset:
    name, (configs, aggregated), subtasks = request.name, request.listed, list[Subtask]()
    hashes = [digest(_deciding(config)) for config in configs]
    fingerprints, probes = [], []
    for place, config in enumerate(configs):
        with _explained(name, config["task"]), compiling_once():
            subtasks.append(subtask := Subtask(_task(config, request.data_dir), place))
            _fill(subtask)
            fingerprints.append(_row_fingerprints(subtask))
            probes.append(_probe(subtask))
    pool = [example for subtask in subtasks for example in subtask.pool]
    evaluation = [example for subtask in subtasks for example in subtask.evaluation]
    rows = np.concatenate(fingerprints).tolist()
    by_size = all(metric.get("weight_by_size", True) for metric in aggregated[:1])
    record = {
        "protocol": "harness",
        "dataset_source": ", ".join(dict.fromkeys(map(_source, configs))),
        "pool_sha256": fingerprint(pool),
        "evaluation_sha256": fingerprint(evaluation),
        "template_sha256": digest([hashes, [s.around for s in subtasks], rows, by_size]),
        "default_k": min(min(s.task.config.num_fewshot or PAPER_K, len(s.pool)) for s in subtasks),
        **_metrics_record(name, subtasks, probes, aggregated),
    }
    if len(subtasks) > 1:
        record |= {"subtasks": [s.name for s in subtasks], "weight_by_size": by_size}
    kind = _kind(subtasks, pool + evaluation, record)
    for subtask in subtasks:
        subtask.has_classes = kind == "classification"
    return HarnessDataset(name, pool, evaluation, kind, record, False, rows, subtasks)


class _UnusableError(ValueError):
    """Why a subtask cannot be used, as only its data tells."""


@contextmanager
def _explained(name: str, subtask: str) -> Iterator[None]:
    """Names the subtask in any failure, and holds back the harness's remarks on its defaults."""
    logger = logging.getLogger("lm_eval")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        yield
    except IclError:
        raise
    except _UnusableError as error:
        raise unusable(name, subtask, str(error)) from None
    except Exception as error:  # a task's templates and code can fail in any way
        raise unusable(name, subtask, f"it fails in the harness ({brief(error)})") from None
    finally:
        logger.setLevel(level)


def _task(config: Config, data_dir: Path | None) -> Any:
    """The harness's task, with its data from `data_dir` if that is set."""

    class Task(ConfigurableTask):
        def download(self, dataset_kwargs: Any = None, *_args: Any, **_more: Any) -> None:
            if not (repository := _repository(config)):
                return super().download(dataset_kwargs)
            if data_dir:
                self.DATASET_PATH = str(hub.offline_copy(repository + "/", data_dir))
            # The library's own cache would outlive a replaced copy.
            with hub.explained(HubSource(hub=repository), data_dir), TemporaryDirectory() as cache:
                fresh = {"cache_dir": cache, "keep_in_memory": True} if data_dir else {}
                return super().download((dataset_kwargs or {}) | fresh)

    structural = ("tag", "group", "task_list")
    task = Task(config={key: value for key, value in config.items() if key not in structural})
    if _picks_one(task) and not task.aggregation().keys() & _GUESSABLE:  # as with `mcc` alone
        task._metric_fn_list["acc"], task.aggregation()["acc"] = None, mean
    return task


def _repository(config: Config) -> str | None:
    """The Hub id of a task's data, unless that is in files or comes from a function."""
    path, has_files = config.get("dataset_path"), bool(_data_files(config))
    is_format = has_files and "/" not in str(path)
    if not path or is_format or config.get("custom_dataset") or Path(path).exists():
        return None
    return str(path)


def _data_files(config: Config) -> list[str]:
    def leaves(value: Any) -> list[str]:
        values = value.values() if isinstance(value, Mapping) else value or ()
        return [value] if isinstance(value, str) else [x for v in values for x in leaves(v)]

    return leaves((config.get("dataset_kwargs") or {}).get("data_files"))


def _local_data(config: Config, data_dir: Path | None) -> list[Path]:
    if repository := _repository(config):
        return [data_dir / repository] if data_dir else []
    patterns = (str(config.get("dataset_path")), *_data_files(config))
    return [Path(file) for each in patterns for file in glob(each, recursive=True)]  # noqa: PTH207


def _source(config: Config) -> str:
    return _repository(config) or ", ".join(_data_files(config)) or str(config["task"])


def _deciding(value: Any) -> Any:
    """A configuration as JSON. An installed task's version stands for its code."""
    if isinstance(value, Mapping) and "task" in value:
        kept = {key: item for key, item in value.items() if key not in _NOT_OF_SCORES}
        value = kept | {"version": (value.get("metadata") or {}).get("version")}
    if isinstance(value, Mapping):
        return {str(key): _deciding(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_deciding, value))
    if not callable(value):
        return str(value)
    function = getattr(value, "func", value)  # of a partial
    file = getattr(inspect.getmodule(function), "__file__", None)
    is_own = file and not Path(file).is_relative_to(Path(tasks.__file__).parents[2])
    return [getattr(function, "__name__", ""), is_own and digest(Path(str(file)).read_text())]


def _fill(subtask: Subtask) -> None:
    """Makes its pool and its evaluation set, each example as the harness words it."""
    task = subtask.task
    if task.multiple_input:
        raise _UnusableError(f"{NO_ANSWERS}, since each option is a whole input")
    pool_docs, task.sampler = task.fewshot_docs(), None  # which holds a copy of every row
    pool = _documents(Split(subtask, pool_docs), task.fewshot_cfg)
    evaluation = _documents(Split(subtask, task.task_docs), task.config)
    if not subtask.asks_as_it_shows:  # a query is known in the pool by its input
        inputs = {repr(example.doc): example.input for example in pool}
        evaluation = [replace(e, input=inputs.get(repr(e.doc), e.input)) for e in evaluation]
    if not pool:
        raise _UnusableError("its pool of demonstrations is empty")
    texts = [example.input for example in (*pool, *evaluation)]
    if len(set(texts)) == 1 or not any(example.answer.strip() for example in pool):
        raise _UnusableError(NO_ANSWERS)
    before, after = subtask.around = _around(texts)
    subtask.pool, subtask.evaluation = (
        [replace(e, input=e.input.removeprefix(before).removesuffix(after)) for e in examples]
        for examples in (pool, evaluation)
    )


def _documents(split: Split, templates: Any) -> list[Document]:
    """Words a split by the task's templates, or by those that it has for demonstrations."""
    task, is_pool = split.subtask.task, templates is not split.subtask.task.config
    check_size(split.subtask.name, len(split.docs))
    has_options = templates.doc_to_choice and task.OUTPUT_TYPE != "loglikelihood"
    examples, shared = [], lru_cache(maxsize=8)(lambda options: options)
    for row, doc in enumerate(split.docs):
        text = task.doc_to_text(doc, templates.doc_to_text)
        if not isinstance(text, str):
            raise _UnusableError(f"the input of its row {row} is {text!r}, which is no text")
        choices = templates.doc_to_choice and task.doc_to_choice(doc, templates.doc_to_choice)
        answer = _answer(task.doc_to_target(doc, templates.doc_to_target), choices)
        options = shared(tuple(map(str, choices)) if has_options else ())
        examples.append(Document(text, options, answer, split, row))
    fitting = [e for e in examples if not has_options or e.answer in e.options]
    if 2 * len(fitting) < len(examples):
        if not is_pool:
            raise _UnusableError("most answers in the split that it scores are no choice")
        return [replace(example, options=()) for example in examples]  # such as worked solutions
    if count := len(examples) - len(fitting):
        warn_once(
            f"{split.subtask.name}: {count} of the {len(examples)} examples of its "
            f"{'pool' if is_pool else 'evaluation set'} have an answer that is not among their "
            "choices, and are left out."
        )
    return fitting


def _answer(target: Any, choices: Sequence[Any]) -> str:
    """The text of a target, or of the first of several. An index that is out of range has none."""
    if isinstance(target, list):
        target = next(iter(target), "")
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


def _row_fingerprints(subtask: Subtask) -> Any:
    """Those that a shipped dataset gives the same rows, so that a mean counts them once."""
    docs, examples = subtask.task.task_docs, subtask.evaluation
    table = from_arrow(subtask.name, docs.with_format("arrow")[:], docs.features)
    split = splits.Split(table, [example.row for example in examples], ())
    dataset = splits.dataset_of("", [split, split], "multiple_choice", "", {})
    return np.fromiter(dataset.fingerprints, np.uint64, len(examples))


def _probe(subtask: Subtask) -> dict[str, Any]:
    """Runs the task's prompt and metrics on a right answer, which shows what metrics it has."""
    query, demo = subtask.evaluation[0], subtask.shown(subtask.pool[0])
    sent = subtask.arguments([demo], query, {"apply_chat_template": False})
    replies: list[Any] = [query.answer]
    if not writes(vars(subtask.task.config)):
        replies = [(-1.0, True) if b.endswith(query.answer) else (-99.0, False) for _, b in sent]
    return subtask.metrics([(query, replies)])[0]


def _metrics_record(
    name: str,
    subtasks: Sequence[Subtask],
    probes: Sequence[Mapping[str, Any]],
    aggregated: Sequence[Mapping[str, Any]],
) -> dict[str, Any]:
    """The metrics that all subtasks have, and the first share among them."""
    each = [subtask.aggregations(probe) for subtask, probe in zip(subtasks, probes, strict=True)]
    of_group = {metric.get("metric") for metric in aggregated}
    common = [metric for metric in each[0] if all(metric in listed for listed in each)]
    common.sort(key=lambda metric: metric.partition(":")[0] not in of_group)
    if not common:
        raise IclError(
            f"{name} cannot be one dataset: its subtasks have no metric in common. Name each as "
            "harness:SUBTASK."
        )
    better = {metric: subtasks[0].is_better_higher(metric) for metric in common}
    means = {m: better[m] for m in common if not any(listed[m] for listed in each)}
    shares = (m for m in means if means[m] and all(0 <= p.get(m, -1) <= 1 for p in probes))
    return {
        "headline": next(shares, None),
        "mean_metrics": means,
        "corpus_metrics": {metric: better[metric] for metric in common if metric not in means},
    }


def _picks_one(task: Any) -> bool:
    """Whether an example has one right option, and the harness's own code scores the choice."""
    is_plain = not (task.config.process_results or task.multiple_target)
    return task.OUTPUT_TYPE == "multiple_choice" and is_plain


def _kind(subtasks: Sequence[Subtask], examples: Sequence[Document], record: Doc) -> Kind:
    """Letters are no classes: they stand for the options that each input lists."""
    if not any(subtask.evaluation[0].options for subtask in subtasks):
        return "free_answer"
    options = examples[0].options
    is_alike = all(example.options == options for example in examples)
    are_words = len(set(options)) == len(options) and not all(map(_LETTER.fullmatch, options))
    is_plain = "acc" in record["mean_metrics"] and all(_picks_one(s.task) for s in subtasks)
    has_classes = is_alike and are_words and is_plain and record.get("weight_by_size", True)
    return "classification" if has_classes else "multiple_choice"
