"""The names of tasks, tags and groups, and the harness's configuration for each."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

import yaml

from icl_tasks.data.example import Dataset, Kind
from icl_tasks.data.names import CUSTOM
from icl_tasks.data.spec import BUNDLE, dataset_specs
from icl_tasks.data.yaml_file import read_yaml
from icl_tasks.errors import IclError, did_you_mean
from icl_tasks.plugins import load_plugins
from icl_tasks.protocol.method import ADAPTED, DEFAULT_METHOD, Method, method_of, methods
from icl_tasks.protocol.variants import VARIANTS, WORKED, Variant

VERSION = 1

_YAML_HEAD = """\
# To vary this task, copy the file, rename `task`, remove `tag`, and add num_fewshot or metadata.
class: !function icl_tasks.harness.task.IclTask
"""


@dataclass(frozen=True)
class TaskId:
    """The parts of a task's name."""

    variant: str
    dataset: str
    method: str = DEFAULT_METHOD
    data_name: str | None = None
    """What a user's own data is called, once that is known."""
    adapted: Method | None = field(default=None, compare=False)
    """Its method as it is on a dataset with a `protocol`, once that is loaded."""

    @property
    def name(self) -> str:
        return self.scorer.task_name.format_map(vars(self))

    @property
    def label(self) -> str:
        """What messages call it."""
        return with_data_name(self.name, self.data_name)

    @property
    def scorer(self) -> Method:
        return self.adapted or method_of(self.method)

    def on(self, dataset: Dataset) -> "TaskId":
        """The task as it runs on a dataset that may bring its own prompts and metrics."""
        record, name = dataset.describe(), self.scorer.name_on(dataset) or self.method
        if not (protocol := record.get("protocol")):
            return self
        if (protocol, name) not in ADAPTED:
            others = " or ".join(method for of, method in ADAPTED if of == protocol)
            raise IclError(
                f"{self.label} cannot run: {dataset.name} has prompts of its own, in which the "
                f"method {name} has no meaning. Use the method {others}."
            )
        return replace(self, method=name, adapted=method_of(name, record))

    @property
    def plain(self) -> "TaskId":
        """The task that has its dataset in the minimal wording."""
        return TaskId("gold_labels", self.dataset)

    @property
    def row(self) -> Variant:
        """Its variant's row."""
        return self.scorer.variant(self.variant)

    @property
    def uses_demos(self) -> bool:
        return self.row.uses_demos

    @property
    def kinds(self) -> list[Kind]:
        """The kinds of dataset on which this variant and this method have a meaning."""
        return self.scorer.kinds_for(self.row)

    @property
    def applies(self) -> bool:
        """Whether it has a meaning on its dataset. Of a user's own, only the file can tell."""
        if self.dataset == CUSTOM:
            return True
        spec = dataset_specs()[self.dataset]
        # A task that only gives way to one that writes is not listed beside that one.
        return spec.kind in self.kinds and (self.scorer.writes or not spec.worked)

    @property
    def tags(self) -> list[str]:
        if not self.applies or (self.dataset == CUSTOM and self.row.kinds == WORKED):
            return []  # on most files, a variant of steps would fail the whole tag
        return [tag.format_map(vars(self)) for tag in self.scorer.tags]

    @property
    def default_k(self) -> int:
        return self.scorer.default_k if self.uses_demos else 0


def with_data_name(task: str, name: str | None) -> str:
    """Puts the name of a user's own data in the place of `custom` in a task's name."""
    before, custom, after = task.rpartition(f"_{CUSTOM}")
    return f"{before}_{name}{after}" if custom and name else task


def catalogue() -> Mapping[str, TaskId]:
    """Every variant, on every dataset, by every method.

    A method that does not apply to a dataset still has its task, which says why it cannot run.
    """
    load_plugins()
    variants = ((name, tuple(v.kinds), bool(v.nested)) for name, v in VARIANTS.items())
    return _crossed(*variants, *methods().items())


@lru_cache(maxsize=2)
def _crossed(*_key: object) -> Mapping[str, TaskId]:
    """Cached by all that plugins can change, since each task looks its name up."""
    tasks = (
        TaskId(variant, dataset, name)
        for dataset, spec in {**dataset_specs(), CUSTOM: None}.items()
        for name, method in methods().items()
        for variant in method.variants(spec)
    )
    return {task.name: task for task in tasks}


def tasks_of_variant(name: str) -> set[str]:
    """The names that the tasks and groups of a variant would have."""
    named = [key for key, method in methods().items() if "{variant}" in method.task_name]
    datasets = [*dataset_specs(), *suites(), CUSTOM]
    return {TaskId(name, dataset, method).name for dataset in datasets for method in named}


@cache
def suites() -> Mapping[str, list[str]]:
    """The sets of datasets that groups average over."""
    return dict(read_yaml(BUNDLE / "groups" / "suites.yaml"))


def find_task(name: str) -> TaskId:
    if name not in (tasks := catalogue()):
        raise IclError(
            f"There is no task {name!r}. {did_you_mean(name, tasks)} `icl-eval list` shows the "
            "datasets and variants."
        )
    return tasks[name]


def task_configs() -> Iterator[dict[str, Any]]:
    for name, task in catalogue().items():
        yield {"task": name, "base_task": name, "tag": task.tags}


def group_configs() -> Iterator[dict[str, Any]]:
    tasks = [t for t in catalogue().values() if t.scorer.summary and t.scorer.over_seeds]
    for suite, datasets in suites().items():
        kind = dataset_specs()[datasets[0]].kind
        f1 = ["macro_f1"] if kind == "classification" else []
        for first in (task for task in tasks if task.dataset == datasets[0] and task.applies):
            metrics = ["acc", *first.scorer.measures_for(kind), "k_used", *f1]
            yield {
                "group": TaskId(first.variant, suite, first.method).name,
                "task": [TaskId(first.variant, dataset, first.method).name for dataset in datasets],
                "aggregate_metric_list": [{"metric": m, "weight_by_size": False} for m in metrics],
                "metadata": {"version": VERSION},
            }


def export_yamls(folder: Path) -> int:
    """Writes the configurations for `--include_path`, all or none, and counts the files."""
    texts = {c["task"]: _YAML_HEAD + yaml.safe_dump(c, sort_keys=False) for c in task_configs()}
    texts |= {c["group"]: yaml.safe_dump(c, sort_keys=False) for c in group_configs()}
    files = {folder / f"{name}.yaml": text.encode() for name, text in texts.items()}
    try:
        for path, content in files.items():
            if path.exists() and path.read_bytes() != content:
                raise IclError(
                    f"{path} exists with other content, so nothing was written. "
                    "Move that file away, or export to another folder."
                )
        folder.mkdir(parents=True, exist_ok=True)
        for path, content in files.items():
            path.write_bytes(content)
    except OSError as error:
        raise IclError(
            f"Cannot write to {error.filename}: {error.strerror}. Choose another folder."
        ) from None
    return len(files)
