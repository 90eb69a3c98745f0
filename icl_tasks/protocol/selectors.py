"""The ways to choose demonstrations from the pool: one function and one table row each."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from numpy.random import RandomState

from icl_tasks.data.example import Example


def at_random(pool: Sequence[Example], query: Example, k: int, seed: int) -> Sequence[int]:
    return list(RandomState(seed).permutation(len(pool))[:k])


@dataclass(frozen=True)
class Selector:
    """A way to choose demonstrations: one row of `SELECTORS`, and a value of `icl_select`."""

    summary: str
    select: Callable[[Sequence[Example], Example, int, int], Sequence[int]]
    """Takes the pool, the query, k and the seed. Gives places in the pool, in the order shown."""
    per_query: bool = True
    """If false, it must ignore the query, and one choice for each seed serves all queries."""


SELECTORS: dict[str, Selector] = {
    "random": Selector("The first k of the seed's permutation", at_random, per_query=False),
}
