"""Crosses variants with methods on a dataset, and says why a combination makes no task."""

import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from icl_tasks.data.example import Dataset, Kind
from icl_tasks.data.spec import dataset_specs
from icl_tasks.errors import IclError, did_you_mean, warn_once
from icl_tasks.harness.catalogue import CUSTOM, TaskId, catalogue, dual_catalogue
from icl_tasks.protocol.settings import Settings, parse_settings

_VECTOR_FROM = "icl_vector_from"
_PLAIN_VECTOR = Settings.model_fields["vector_from"].default
_MOST_NAMED = 3


@dataclass
class Crossing:
    """Makes the tasks of one study, and keeps the combinations that have no meaning."""

    known: Mapping[str, TaskId] = field(default_factory=lambda: {**catalogue(), **dual_catalogue()})
    left_out: dict[TaskId, Kind | None] = field(default_factory=dict)
    """Each with its dataset's kind, if that is known before the data is read."""

    def tasks(
        self,
        dataset: str,
        metadata: Mapping[str, Any],
        variants: Sequence[str],
        methods: Sequence[str],
    ) -> Iterator[TaskId]:
        """Gives each combination that has a meaning. A task vector keeps its variant."""
        check_known("variant", variants, sorted({task.variant for task in self.known.values()}))
        check_known("method", methods, sorted({task.method for task in self.known.values()}))
        kind = _kind(dataset, metadata)
        for method, variant in itertools.product(methods, variants):
            task = TaskId(variant, dataset, method)
            if task.setting and self.known.get(task.name) != task:
                raise IclError(
                    f"There is no task of {variant} on {dataset} by the {method} method. "
                    "`icl-eval list` shows the tasks."
                )
            if method == "task_vector" and not task.uses_demos:
                task = TaskId(variant, dataset)  # no vector is the plain task
            if kind in task.kinds if kind else task.kinds:
                yield task
            else:
                self.left_out[task] = kind

    def account(self, *, has_tasks: bool) -> None:
        """Says in one line what was left out, or refuses a study of which nothing else is left."""
        if not self.left_out:
            return
        why = _why_not(*next(iter(self.left_out.items())))
        if not has_tasks:
            raise IclError(why)
        names = [
            task.name + f" ({task.variant})" * (task.method == "task_vector")
            for task in self.left_out
        ]
        more = f" and {len(names) - _MOST_NAMED} more" * (len(names) > _MOST_NAMED)
        warn_once(
            f"Left out {', '.join(names[:_MOST_NAMED])}{more}, which would have no meaning. "
            + ("The first: " * (len(names) > 1) + why)
        )


def vector_setting(task: TaskId, metadata: Mapping[str, Any]) -> dict[str, str]:
    """Gives the setting that carries a task vector's variant, which its task's name lacks."""
    if task.method != "task_vector":
        return {}
    given = metadata.get(_VECTOR_FROM, task.variant)
    if task.variant not in (given, _PLAIN_VECTOR):
        raise IclError(
            f"The variant {task.variant} and {_VECTOR_FROM}={given} name different task vectors. "
            "Leave out the setting, and name each vector's demonstrations in --variants."
        )
    return {_VECTOR_FROM: given} if given != _PLAIN_VECTOR else {}


def check_known(kind: str, names: Iterable[str], known: list[str]) -> None:
    """Refuses the first name that is not known, and suggests the nearest."""
    for name in names:
        if name not in known:
            raise IclError(
                f"There is no {kind} {name!r}. {did_you_mean(name.lower(), known)} "
                "`icl-eval list` shows the datasets and variants."
            )


def _kind(dataset: str, metadata: Mapping[str, Any]) -> Kind | None:
    if dataset != CUSTOM:
        return dataset_specs()[dataset].kind
    return "free_answer" if metadata.get("icl_answers") == "free" else None


def _why_not(task: TaskId, kind: Kind | None) -> str:
    from icl_tasks.harness.refusals import check_kind  # it imports the harness, which is slow

    if kind and task.kinds:
        try:
            check_kind(task, parse_settings({}), Dataset(task.dataset, (), (), kind, {}))
        except IclError as error:
            return str(error)
    if task.method == "curve" and task.uses_demos:
        return (
            f"{task.variant} has no curve, which needs a draw of k demonstrations that begins with "
            "the draw of fewer. Compare separate tasks at several --num_fewshot."
        )
    if task.method == "curve":
        return f"{task.variant} has no curve. Point 0 of every curve has no demonstrations."
    return f"The method {task.method} is for no kind of dataset that {task.variant} is for."
