"""The ways to choose demonstrations and to order them: one function and one table row each."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from numpy.random import RandomState

from icl_tasks.data.example import Example, Kind
from icl_tasks.errors import warn_once
from icl_tasks.protocol.pool import Pool
from icl_tasks.protocol.variants import KINDS


def at_random(pool: Pool, query: Example, k: int, seed: int) -> Sequence[int]:
    return list(RandomState(seed).permutation(len(pool))[:k])


def balanced(pool: Pool, query: Example, k: int, seed: int) -> Sequence[int]:
    """Takes rounds of one row of each class, each round shuffled, and cuts them at k."""
    rng = RandomState(seed)
    classes = {label: rng.permutation(places) for label, places in pool.classes.items()}
    rarest = min(classes, key=lambda label: len(classes[label]))
    chosen: list[int] = []
    for turn in range(k):
        if len(chosen) >= k:
            break
        if turn > len(classes[rarest]):  # it falls more than one row behind
            warn_once(
                f"icl_select=balanced cannot keep the classes even at k = {k}: the pool of "
                f"{pool.name} has only {len(classes[rarest])} of {rarest!r}. Other classes fill "
                "the gap. Lower --num_fewshot to avoid that."
            )
        left = [places[turn] for places in classes.values() if turn < len(places)]
        chosen += rng.permutation(left).tolist()
    return chosen[:k]


def by_bm25(pool: Pool, query: Example, k: int, seed: int) -> Sequence[int]:
    return pool.nearest(pool.bm25_scores, query.input, k)


def by_embedding(pool: Pool, query: Example, k: int, seed: int) -> Sequence[int]:
    return pool.nearest(pool.cosines, query.input, k)


@dataclass(frozen=True)
class Selector:
    """A way to choose demonstrations: one row of `SELECTORS`, and a value of `icl_select`."""

    summary: str
    select: Callable[[Pool, Example, int, int], Sequence[int]]
    """Takes the pool, the query, k and the seed. Gives places in the pool, in the order shown."""
    per_query: bool = True
    """If false, it must ignore the query, and one choice for each seed serves all queries."""
    kinds: tuple[Kind, ...] = KINDS
    """The kinds of dataset that it is for."""
    uses_encoder: bool = False
    """Whether its pool needs the encoder that `icl_encoder` names."""


SELECTORS: dict[str, Selector] = {
    "random": Selector("The first k of the seed's permutation", at_random, per_query=False),
    "balanced": Selector(
        "Rounds of one row of each class", balanced, per_query=False, kinds=("classification",)
    ),
    "bm25": Selector("The k inputs nearest to the query's by BM25, nearest last", by_bm25),
    "embedding": Selector(
        "The k inputs nearest to the query's by icl_encoder, nearest last",
        by_embedding,
        uses_encoder=True,
    ),
}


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
