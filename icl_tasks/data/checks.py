"""What a user's pool and evaluation set must satisfy, be they tables or a YAML dataset."""

import logging

from icl_tasks.data.example import Dataset
from icl_tasks.errors import IclError

_log = logging.getLogger(__name__)


def check_classes(
    dataset: Dataset, sources: tuple[str, str], *, whole_pool: bool, fix: str
) -> None:
    """Refuses a single class or disjoint labels, and warns of labels that the pool lacks.

    `sources` name the two splits. A `whole_pool` is no sample, so it should show the classes.
    """
    if not dataset.classification:
        return
    pool, evaluation = ({e.answer for e in split} for split in (dataset.pool, dataset.evaluation))
    if len(pool if whole_pool else pool | evaluation) == 1:
        raise IclError(
            f"{sources[0]} has one class only, {min(pool)!r}. Add examples of another, or {fix}."
        )
    if whole_pool and pool.isdisjoint(evaluation):
        raise IclError(
            f"{sources[0]} has the labels {some(pool)} and {sources[1]} has {some(evaluation)}, "
            f"with none in common. Write the labels alike in both, or {fix}."
        )
    if lacking := evaluation - pool:
        _log.warning(
            "%s: %d of the %d evaluation examples have a label that the pool lacks: %s. "
            "If it is another spelling of a class, write the two alike.",
            sources[1],
            sum(example.answer in lacking for example in dataset.evaluation),
            len(dataset.evaluation),
            some(lacking),
        )


def some(labels: set[str]) -> str:
    """The first few labels, for a message."""
    listed = ", ".join(repr(label[:40]) for label in sorted(labels)[:8])
    return listed if len(labels) <= 8 else f"{listed} and {len(labels) - 8} more"
