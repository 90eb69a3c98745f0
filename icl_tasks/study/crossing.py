"""Crosses variants with methods on a dataset, and says why a combination makes no task."""

import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from icl_tasks.data.example import Kind
from icl_tasks.data.spec import dataset_specs
from icl_tasks.errors import IclError, did_you_mean, warn_once
from icl_tasks.harness.catalogue import CUSTOM, TaskId, catalogue
from icl_tasks.harness.refusals import check_kind
from icl_tasks.protocol.settings import parse_settings
from icl_tasks.protocol.variants import VARIANTS

_MOST_NAMED = 3


@dataclass
class Crossing:
    """Makes the tasks of one study, and keeps the combinations that have no meaning."""

    known: Mapping[str, TaskId] = field(default_factory=catalogue)
    left_out: dict[tuple[str, str], tuple[TaskId, Kind | None]] = field(default_factory=dict)
    """By label and variant, each with its dataset's kind if that is known before it is read."""

    def tasks(
        self,
        dataset: str,
        data_name: str | None,
        metadata: Mapping[str, Any],
        variants: Sequence[str],
        methods: Sequence[str],
    ) -> Iterator[tuple[TaskId, dict[str, Any]]]:
        """Gives each combination that has a meaning, with the settings that its method adds."""
        known, kind = self.known.values(), _kind(dataset, metadata)
        check_known("variant", variants, sorted({task.variant for task in known}))
        check_known("method", methods, sorted({t.method for t in known if t.scorer.summary}))
        for method, variant in itertools.product(methods, variants):
            task = TaskId(variant, dataset, method)
            if variant not in VARIANTS:  # it stands for a method, which the task's name tells
                task = self.known.get(task.name, task)
                if task not in known or task.variant != variant:
                    raise IclError(
                        f"There is no task of {variant} on {dataset} by the {method} method. "
                        "`icl-eval list` shows the tasks."
                    )
            task, settings = task.scorer.in_study(replace(task, data_name=data_name), metadata)
            if kind in task.kinds if kind else task.kinds:
                yield task, settings
            else:
                self.left_out[task.label, task.variant] = task, kind

    def account(self, *, has_tasks: bool) -> None:
        """Says in one line what was left out, or refuses a study of which nothing else is left."""
        if not self.left_out:
            return
        why = _why_not(*next(iter(self.left_out.values())))
        if not has_tasks:
            raise IclError(why)
        names = [label + f" ({v})" * (v not in label) for label, v in self.left_out]
        more = f" and {len(names) - _MOST_NAMED} more" * (len(names) > _MOST_NAMED)
        warn_once(
            f"Left out {', '.join(names[:_MOST_NAMED])}{more}, which would have no meaning. "
            + ("The first: " * (len(names) > 1) + why)
        )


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
    if kind and task.kinds:
        try:
            check_kind(task, parse_settings({}), task.data_name or task.dataset, kind)
        except IclError as error:
            return str(error)
    return task.scorer.why_never(task)
