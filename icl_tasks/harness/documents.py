"""Chooses a task's documents, its evaluation examples, by `--limit` and `--samples`."""

from collections.abc import Sequence
from typing import Any

from icl_tasks.errors import IclError
from icl_tasks.protocol.settings import Settings

Doc = dict[str, Any]


def chosen_docs(
    task_name: str, docs: list[Doc], limit: int | None, samples: list[int] | None
) -> list[Doc]:
    """The first `limit`, or those of `samples` in its order, which gives each logged `doc_id`."""
    if limit is not None and limit <= 0:
        raise IclError(
            f"--limit selects no example of {task_name}. Give a positive count, or a fraction "
            "between 0 and 1."
        )
    if samples is None:
        return docs[: int(limit) if limit else None]
    _check_samples(samples, len(docs), task_name)
    return [docs[i] for i in samples]


def check_enough(task_name: str, count: int, world_size: int, settings: Settings) -> None:
    """Refuses too few examples. `count` is of all processes, so that they all fail alike."""
    if count < world_size:
        raise IclError(
            f"{task_name} has fewer selected examples ({count}) than processes ({world_size}), "
            f"and each process needs one. Select at least {world_size} with --limit or --samples, "
            "or start fewer processes."
        )
    if count == 1 and settings.calibration == "batch":
        raise IclError(
            f"icl_calibration=batch subtracts the mean over examples, and {task_name} has only one "
            "selected. Select more, or use icl_calibration=contextual."
        )


def _check_samples(samples: Sequence[int], size: int, task_name: str) -> None:
    if not samples:
        raise IclError(
            f"--samples is empty for {task_name}. List an example, or leave the task out."
        )
    seen: set[int] = set()
    for index in samples:
        if type(index) is not int or not 0 <= index < size or index in seen:
            raise IclError(
                f"--samples has {index!r} for {task_name}. "
                f"List whole numbers from 0 to {size - 1}, each at most once."
            )
        seen.add(index)
