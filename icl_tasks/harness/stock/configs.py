"""Finds the configurations behind `harness:NAME`, and refuses those that cannot be used."""

import inspect
from collections import ChainMap
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NamedTuple

from lm_eval import tasks
from lm_eval.tasks import _factory
from lm_eval.tasks._index import Entry, TaskIndex
from lm_eval.tasks._yaml_loader import load_yaml

from icl_tasks.attributes import replaced
from icl_tasks.data.names import HARNESS, harness_file
from icl_tasks.errors import IclError, brief, some
from icl_tasks.harness.back_end import running_task_index
from icl_tasks.harness.stock.names import suggestion

Config = dict[str, Any]


class Members(NamedTuple):
    """The one task of a name, or the subtasks of its group or tag."""

    configs: Sequence[Config]
    aggregated: Sequence[Mapping[str, Any]] = ()
    """The `aggregate_metric_list` of a group."""


def members(name: str, *, with_functions: bool = False) -> Members:
    """Reads the YAML files behind a name, or refuses it. Nothing is downloaded."""
    listed = _read(name, with_functions=False)  # to import a task's code may download a metric
    for config in listed.configs:
        if why := next(refusals(config), None):
            raise unusable(name, config["task"], why, len(listed.configs) > 1)
    writing = {config["task"] for config in listed.configs if writes(config)}
    if 0 < len(writing) < len(listed.configs):
        raise IclError(
            f"{name} cannot be one dataset: {some(writing)} are scored by the text that the model "
            f"writes, and its other subtasks by likelihood. Name each as {HARNESS}SUBTASK."
        )
    return _read(name, with_functions=True) if with_functions else listed


def refusals(config: Config) -> Iterator[str]:
    """Why a task cannot be used, as far as its configuration tells."""
    if "class" in config or config.get("use_prompt"):
        yield "a program of its own builds its prompts"
    if config.get("doc_to_image") or config.get("doc_to_audio"):
        yield "its inputs are images or sound"
    if config.get("output_type") == "loglikelihood_rolling":
        yield "it scores whole texts, which have no answers"
    if config.get("unsafe_code"):
        yield "it runs the code that the model writes"
    fewshot = config.get("fewshot_config") or {}
    has_spare_split = config.get("test_split") and config.get("validation_split")
    pools = (*map(config.get, ("fewshot_split", "training_split")), has_spare_split)
    if not any((*pools, fewshot.get("split"), fewshot.get("samples"))):
        yield (
            "it has no pool of demonstrations: no few-shot split, no fixed examples, and no split "
            "but the one that it scores"
        )
    if not (config.get("test_split") or config.get("validation_split")):
        yield "it names no split to score"
    asked = config.get("generation_kwargs") or {}
    samples = asked.get("do_sample", float(asked.get("temperature") or 0) > 0)
    if writes(config) and (samples or config.get("repeats", 1) > 1):
        yield "it samples its replies, and an effect is measured on greedy ones"
    targets = (part.get("doc_to_target", config.get("doc_to_target")) for part in (fewshot, config))
    if type(config.get("doc_to_text")) is int or config.get("doc_to_text") == "" or "" in targets:
        yield NO_ANSWERS


NO_ANSWERS = "its answers cannot be told from its inputs"


def unusable(name: str, task: str, why: str, in_group: bool) -> IclError:
    """The error for a task, or for the subtask that keeps a group from being used."""
    return IclError(
        f"{name} cannot be used{f', because of its subtask {task}' * in_group}: {why}. Choose "
        "another task, or change a copy of its YAML file and name that as harness:FILE."
    )


def writes(config: Config) -> bool:
    return bool(config.get("output_type", "generate_until") == "generate_until")


@cache
def installed() -> Mapping[str, Entry]:
    """The tasks, groups and tags that come with the harness. It takes seconds to index them."""
    return _index_of(Path(tasks.__file__).parent)


class _Registry(ChainMap[str, Entry]):
    """Looks among the tasks at hand first, which mostly spares the index of the installed ones."""

    def __init__(self, beside_file: dict[str, Entry]) -> None:
        super().__init__({}, beside_file, running_task_index())

    def __missing__(self, name: str) -> Entry:
        return installed()[name]

    def __contains__(self, name: object) -> bool:
        return super().__contains__(name) or name in installed()


class _Unbuilt(_factory.TaskFactory):
    """Resolves a group's members and overrides as the harness does, and loads no data."""

    def _build_task(self, entry: Entry, overrides: Config | None) -> Any:
        return _placeholder(self._load_full_config(entry, overrides))

    def _build_group(self, name: str, config: Config, overrides: Any, registry: Any) -> Any:
        structure = {key: value for key, value in config.items() if key != "aggregate_metric_list"}
        group = super()._build_group(name, structure, overrides, registry)
        return SimpleNamespace(name=name, members=list(group), config=config)


def _placeholder(config: Config) -> Any:
    return SimpleNamespace(task_name=config["task"], config=config)


def _read(name: str, *, with_functions: bool) -> Members:
    def load(path: Path, **_: object) -> Config:
        return load_yaml(path, resolve_func=with_functions)

    try:
        entry, registry = _entry(name)
        with (
            replaced(_factory, "ConfigurableTask", _placeholder),
            replaced(_factory, "load_yaml", load),
        ):
            built: Any = _Unbuilt().build(entry, registry=registry)
    except IclError:
        raise
    except (Exception, SystemExit) as error:  # a task's files and code can fail in any way
        raise IclError(
            f"The harness cannot read {name} ({brief(error)}). Correct its files, or install what "
            "they import."
        ) from None
    if not (configs := list({config["task"]: config for config in _leaves(built)}.values())):
        raise IclError(f"{name} has no subtasks. List some under task.")
    aggregated = getattr(built, "config", {}).get("aggregate_metric_list") or ()
    aggregated = [aggregated] if isinstance(aggregated, dict) else aggregated
    if any(metric.get("aggregation", "mean") != "mean" for metric in aggregated):
        raise IclError(
            f"{name} cannot be one dataset: its score is no mean of its subtasks' scores. Name "
            f"each as {HARNESS}SUBTASK."
        )
    return Members(configs, aggregated)


def _entry(name: str) -> tuple[Entry, Any]:
    """A name's entry, and the registry in which a group's members are."""
    if file := harness_file(name):
        if not (entry := TaskIndex.entry_from_path(file)):
            raise IclError(f"There is no task in {file} (from {Path.cwd()}). Check the path.")
        is_group = entry.kind.name == "GROUP"
        return entry, _Registry(_index_of(file.resolve().parent) if is_group else {})
    if (word := name.removeprefix(HARNESS)) not in (registry := _Registry({})):
        raise IclError(
            f"The harness has no task {word!r}. {suggestion(word)} `lm_eval ls tasks` lists them, "
            f"and {HARNESS}FILE.yaml names one of your own."
        )
    return registry[word], registry


def _index_of(folder: Path) -> dict[str, Entry]:
    return dict(inspect.unwrap(TaskIndex.build)([folder]))  # without the icl_* tasks


def _leaves(built: Any) -> Iterator[Config]:
    if hasattr(built, "task_name"):
        yield built.config
    else:
        for member in getattr(built, "members", built):
            yield from _leaves(member)
