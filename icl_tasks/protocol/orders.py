"""The ways to order demonstrations: one function and one table row each."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from icl_tasks.data.example import Example, Kind
from icl_tasks.protocol.variants import KINDS


def by_label(demos: Sequence[Example]) -> Sequence[int]:
    """Groups by the label shown, in the order of the options. A group keeps its own order."""
    labels = [d.options.index(d.answer) if d.answer in d.options else -1 for d in demos]
    return sorted(range(len(demos)), key=labels.__getitem__)


@dataclass(frozen=True)
class Order:
    """A way to order demonstrations: one row of `ORDERS`, and a value of `icl_order`."""

    summary: str
    arrange: Callable[[Sequence[Example]], Sequence[int]]
    """Takes the demonstrations after the variant. Gives their places, in the order to show."""
    kinds: tuple[Kind, ...] = KINDS
    """The kinds of dataset that it is for."""


ORDERS: dict[str, Order] = {
    "drawn": Order("As they were selected", lambda demos: range(len(demos))),
    "reversed": Order("The last selected first", lambda demos: range(len(demos))[::-1]),
    "by_label": Order("Grouped by the label shown", by_label, kinds=("classification",)),
}
