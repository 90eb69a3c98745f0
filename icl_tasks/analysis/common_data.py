"""Chooses what to set side by side when not everything was run on the same datasets."""

import itertools
from collections.abc import Callable, Collection, Hashable, Iterator, Mapping
from dataclasses import dataclass
from typing import Generic, TypeVar

from icl_tasks.analysis.runs import Subset

T = TypeVar("T", bound=Hashable)
G = TypeVar("G", bound=Hashable)


@dataclass(frozen=True)
class CommonData(Generic[T]):
    """Models or variants, and the subsets on which all of them have a result."""

    members: tuple[T, ...]
    subsets: frozenset[Subset]

    @property
    def chosen(self) -> list[Subset]:
        """One subset of each dataset: that with the most examples."""
        return list({subset.dataset: subset for subset in sorted(self.subsets)}.values())

    @property
    def worth(self) -> tuple[int, int]:
        """Ranks a choice. A comparison is the point, so a member counts for more than a dataset."""
        chosen = self.chosen
        return len(self.members) ** 2 * len(chosen), sum(subset.examples for subset in chosen)


def best_common_data(
    available: Mapping[T, Collection[Subset]], suffices: Callable[[tuple[T, ...]], bool] = bool
) -> CommonData[T] | None:
    """Chooses the members and subsets of the highest worth, among members that suffice."""
    sets = {member: frozenset(subsets) for member, subsets in available.items()}
    distinct = list(dict.fromkeys(sets.values()))
    pairs = (a & b for a, b in itertools.combinations_with_replacement(distinct, 2))
    candidates = dict.fromkeys([*itertools.accumulate(distinct, frozenset.__and__), *pairs])
    choices = (
        CommonData(tuple(member for member in sets if subsets <= sets[member]), subsets)
        for subsets in candidates
        if subsets
    )
    sufficient = (common for common in choices if suffices(common.members))
    return max(sufficient, key=lambda common: common.worth, default=None)


def partition(
    groups: Mapping[G, Mapping[T, Collection[Subset]]], at_least: int = 1
) -> Iterator[tuple[G, CommonData[T]]]:
    """Yields the best common data within any group, then that of the other members, and so on.

    An earlier group wins a tie.
    """
    placed: set[T] = set()
    while True:
        waiting = {g: {m: s for m, s in of.items() if m not in placed} for g, of in groups.items()}
        best = (
            (g, best_common_data(of, lambda members: len(members) >= at_least))
            for g, of in waiting.items()
        )
        if not (choices := [(group, common) for group, common in best if common]):
            return
        group, common = max(choices, key=lambda pair: pair[1].worth)
        placed.update(common.members)
        yield group, common
