"""The names of tasks, tags and groups, and the harness's configuration for each."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any, get_args

from icl_tasks.data.spec import BUNDLE, dataset_specs, read_yaml
from icl_tasks.errors import IclError, did_you_mean
from icl_tasks.protocol.dual import DUAL_K, Setting
from icl_tasks.protocol.experiment import PAPER_K
from icl_tasks.protocol.layout import Method
from icl_tasks.protocol.variants import VARIANTS

CUSTOM = "custom"
VERSION = 1


@dataclass(frozen=True)
class TaskId:
    variant: str
    dataset: str
    method: Method

    @property
    def default_k(self) -> int:
        return PAPER_K if VARIANTS[self.variant].uses_demos else 0

    @property
    def name(self) -> str:
        suffix = "_channel" if self.method == "channel" else ""
        return f"icl_{self.variant}_{self.dataset}{suffix}"


@dataclass(frozen=True)
class DualId:
    setting: Setting
    dataset: str

    @property
    def default_k(self) -> int:
        return 0 if self.setting == "zsl" else DUAL_K

    @property
    def name(self) -> str:
        return f"icl_dual_{self.setting}_{self.dataset}"


@cache
def catalogue() -> Mapping[str, TaskId]:
    """Every variant that applies, on every dataset, direct and channel."""
    multiple_choice = {name for name, spec in dataset_specs().items() if spec.choices}
    tasks = (
        TaskId(name, dataset, method)
        for dataset in (*dataset_specs(), CUSTOM)
        for name, variant in VARIANTS.items()
        if not (variant.classification_only and dataset in multiple_choice)
        for method in get_args(Method)
    )
    return {task.name: task for task in tasks}


@cache
def dual_catalogue() -> Mapping[str, DualId]:
    """The three settings, on each dataset that has a wording for them."""
    datasets = [*(name for name, spec in dataset_specs().items() if spec.dual), CUSTOM]
    tasks = (DualId(setting, dataset) for dataset in datasets for setting in get_args(Setting))
    return {task.name: task for task in tasks}


@cache
def suites() -> Mapping[str, list[str]]:
    """The sets of datasets that groups average over."""
    return dict(read_yaml(BUNDLE / "groups" / "suites.yaml"))


def find_task(name: str) -> TaskId | DualId:
    if not (found := catalogue().get(name) or dual_catalogue().get(name)):
        nearest = did_you_mean(name, [*catalogue(), *dual_catalogue()])
        raise IclError(
            f"There is no task {name!r}. {nearest} `icl-eval list` shows the datasets and variants."
        )
    return found


def task_configs() -> Iterator[dict[str, Any]]:
    for name, task in catalogue().items():
        tag = f"icl_all_{task.dataset}"
        yield {"task": name, "base_task": name, "tag": [tag, f"{tag}_{task.method}"]}
    for name, dual in dual_catalogue().items():
        yield {"task": name, "base_task": name, "tag": [f"icl_dual_{dual.dataset}"]}


def group_configs() -> Iterator[dict[str, Any]]:
    for suite, datasets in suites().items():
        metrics = ["acc", "log_loss", "k_used"]
        if all(dataset_specs()[dataset].label for dataset in datasets):
            metrics.append("macro_f1")
        for first in (task for task in catalogue().values() if task.dataset == datasets[0]):
            yield {
                "group": TaskId(first.variant, suite, first.method).name,
                "task": [TaskId(first.variant, dataset, first.method).name for dataset in datasets],
                "aggregate_metric_list": [{"metric": m, "weight_by_size": False} for m in metrics],
                "metadata": {"version": VERSION},
            }
