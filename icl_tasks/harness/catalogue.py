"""The names of tasks, tags and groups, and the harness's configuration for each."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import Any, get_args

from icl_tasks.data.example import Kind
from icl_tasks.data.spec import BUNDLE, dataset_specs
from icl_tasks.data.yaml_file import read_yaml
from icl_tasks.errors import IclError, did_you_mean
from icl_tasks.plugins import load_plugins
from icl_tasks.protocol.dual import DUAL_K, DualSetting
from icl_tasks.protocol.experiment import PAPER_K
from icl_tasks.protocol.scorers import SCORERS, Scorer
from icl_tasks.protocol.variants import VARIANTS, WITH_OPTIONS

CUSTOM = "custom"
VERSION = 1

DUAL_VARIANTS: Mapping[str, DualSetting] = {
    f"dual_{setting}": setting for setting in get_args(DualSetting)
}
"""What stands in a variant's place in the name of one of Dai et al.'s tasks."""

_IN_ALL = ("direct", "channel")  # the methods that the tag icl_all_<dataset> was released with


@dataclass(frozen=True)
class TaskId:
    """The parts of a task's name."""

    variant: str
    dataset: str
    method: str = "direct"

    @property
    def name(self) -> str:
        return self.scorer.task_name.format_map(vars(self))

    @property
    def setting(self) -> DualSetting | None:
        """Which of Dai et al.'s three settings this is, if any."""
        return DUAL_VARIANTS.get(self.variant)

    @property
    def scorer(self) -> Scorer:
        return SCORERS[self.method]

    @property
    def uses_demos(self) -> bool:
        return self.setting != "zsl" if self.setting else VARIANTS[self.variant].uses_demos

    @property
    def kinds(self) -> list[Kind]:
        """The kinds of dataset on which this variant and this method have a meaning."""
        if self.setting:
            return list(WITH_OPTIONS)
        variant = VARIANTS[self.variant]
        of_variant = variant.nested if self.method == "curve" else variant.kinds
        return [kind for kind in of_variant if kind in self.scorer.kinds]

    @property
    def applies(self) -> bool:
        """Whether it has a meaning on its dataset. Of a user's own, only the file can tell."""
        return self.dataset == CUSTOM or dataset_specs()[self.dataset].kind in self.kinds

    @property
    def default_k(self) -> int:
        return (DUAL_K if self.setting else PAPER_K) if self.uses_demos else 0

    @property
    def tags(self) -> list[str]:
        if self.setting:
            return [f"icl_dual_{self.dataset}"]
        if not self.applies:
            return []
        every = f"icl_all_{self.dataset}"
        return [*([every] if self.method in _IN_ALL else []), f"{every}_{self.method}"]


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
    return _crossed(tuple(variants), tuple(SCORERS))


@lru_cache(maxsize=2)
def _crossed(
    variants: Sequence[tuple[str, Sequence[Kind], bool]], methods: Sequence[str]
) -> Mapping[str, TaskId]:
    """Cached by all that plugins can change, since each task looks its name up."""
    kinds = {name: spec.kind for name, spec in dataset_specs().items()}
    tasks = (
        TaskId(name, dataset, method)
        for dataset in (*kinds, CUSTOM)
        for name, own_kinds, has_curve in variants
        if dataset == CUSTOM or kinds[dataset] in own_kinds
        for method in methods
        if (has_curve or method != "curve") and (name == "gold_labels" or method != "task_vector")
    )
    return {task.name: task for task in tasks}


def dual_catalogue() -> Mapping[str, TaskId]:
    """Dai et al.'s three settings, on each dataset that has a wording for them."""
    datasets = [*(name for name, spec in dataset_specs().items() if spec.dual), CUSTOM]
    tasks = (TaskId(variant, dataset) for dataset in datasets for variant in DUAL_VARIANTS)
    return {task.name: task for task in tasks}


@cache
def suites() -> Mapping[str, list[str]]:
    """The sets of datasets that groups average over."""
    return dict(read_yaml(BUNDLE / "groups" / "suites.yaml"))


def find_task(name: str) -> TaskId:
    if not (found := catalogue().get(name) or dual_catalogue().get(name)):
        nearest = did_you_mean(name, [*catalogue(), *dual_catalogue()])
        raise IclError(
            f"There is no task {name!r}. {nearest} `icl-eval list` shows the datasets and variants."
        )
    return found


def task_configs() -> Iterator[dict[str, Any]]:
    for name, task in {**catalogue(), **dual_catalogue()}.items():
        yield {"task": name, "base_task": name, "tag": task.tags}


def group_configs() -> Iterator[dict[str, Any]]:
    tasks = [task for task in catalogue().values() if task.applies and task.method != "curve"]
    for suite, datasets in suites().items():
        kind = dataset_specs()[datasets[0]].kind
        f1 = ["macro_f1"] if kind == "classification" else []
        for first in (task for task in tasks if task.dataset == datasets[0]):
            metrics = ["acc", *first.scorer.measures_for(kind), "k_used", *f1]
            yield {
                "group": TaskId(first.variant, suite, first.method).name,
                "task": [TaskId(first.variant, dataset, first.method).name for dataset in datasets],
                "aggregate_metric_list": [{"metric": m, "weight_by_size": False} for m in metrics],
                "metadata": {"version": VERSION},
            }
