"""Loads a task or a group of the harness as a dataset."""

import inspect
import logging
import random
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
from lm_eval import tasks
from lm_eval.api.metrics import mean
from lm_eval.defaults import DEFAULT_OTHER_SEED

from icl_tasks.data.example import Dataset, Kind, fingerprint
from icl_tasks.errors import IclError, brief
from icl_tasks.files import last_changes
from icl_tasks.harness.stock.configs import members, unusable, writes
from icl_tasks.harness.stock.sources import local_data, source_of, task_with_data
from icl_tasks.harness.stock.subtask import Doc, Document, Subtask, UnusableError, compiling_once
from icl_tasks.protocol.experiment import PAPER_K
from icl_tasks.results.redaction import digest

_LETTER = re.compile(r"\W*[A-Za-z0-9]\W*")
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

    @property
    def deranges(self) -> bool:
        return True  # with three fixed examples, a permutation often changes nothing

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
    files = {path for config in listed.configs for path in local_data(config, data_dir)}
    return _load(name, data_dir, (repr(listed), last_changes(*files)))


@lru_cache(maxsize=8)
def _load(name: str, data_dir: Path | None, _key: object) -> HarnessDataset:
    """The key changes when a task's files, its code or its data do."""
    configs, aggregated = members(name, with_functions=True)
    hashes = [digest(_deciding(config)) for config in configs]
    subtasks, rows, probes = list[Subtask](), list[int](), []
    for place, config in enumerate(configs):
        with _explained(name, config["task"], len(configs) > 1), _seeded(), compiling_once():
            task = task_with_data(config, data_dir)
            if _picks_one(task) and not task.aggregation().keys() & _GUESSABLE:  # as with mcc alone
                task._metric_fn_list["acc"], task.aggregation()["acc"] = None, mean
            subtasks.append(subtask := Subtask(task, place))
            rows += subtask.fingerprints()
            probes.append(_probe(subtask))
    pool = [example for subtask in subtasks for example in subtask.pool]
    evaluation = [example for subtask in subtasks for example in subtask.evaluation]
    sizes = [subtask.most_demos for subtask in subtasks]
    wordings = [subtask.around for subtask in subtasks]
    by_size = all(metric.get("weight_by_size", True) for metric in aggregated[:1])
    record = {
        "protocol": "harness",
        "dataset_source": ", ".join(dict.fromkeys(map(source_of, configs))),
        "pool_sha256": fingerprint(pool),
        # Tasks on the same rows are other datasets if they ask or score in other ways.
        "evaluation_sha256": digest([fingerprint(evaluation), rows, hashes, wordings, by_size]),
        "default_k": min(max(c.get("num_fewshot") or 0 for c in configs) or PAPER_K, *sizes),
        **_metrics_record(name, subtasks, probes, aggregated),
    }
    if len(subtasks) > 1:
        record |= {"subtasks": [s.name for s in subtasks], "weight_by_size": by_size}
    kind = _kind(subtasks, pool + evaluation, record)
    for subtask in subtasks:
        subtask.has_classes = kind == "classification"
    return HarnessDataset(name, pool, evaluation, kind, record, False, rows, subtasks)


@contextmanager
def _explained(name: str, subtask: str, in_group: bool) -> Iterator[None]:
    """Names the subtask in any failure, and holds back the harness's remarks on its defaults."""
    logger = logging.getLogger("lm_eval")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        yield
    except IclError:
        raise
    except UnusableError as error:
        raise unusable(name, subtask, str(error), in_group) from None
    except Exception as error:  # a task's templates and code can fail in any way
        why = f"it fails in the harness ({brief(error)})"
        raise unusable(name, subtask, why, in_group) from None
    finally:
        logger.setLevel(level)


@contextmanager
def _seeded() -> Iterator[None]:
    """Some tasks shuffle their choices with the global generators. The seeds are lm-eval's."""
    states: Any = random.getstate(), np.random.get_state()
    random.seed(0)
    np.random.seed(DEFAULT_OTHER_SEED)
    try:
        yield
    finally:
        random.setstate(states[0])
        np.random.set_state(states[1])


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
