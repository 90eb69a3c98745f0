"""Chooses what to set side by side when not everything was run on the same datasets."""

import itertools
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Generic, TypeVar

from icl_tasks.protocol.experiment import PAPER_K
from icl_tasks.report.runs import Run, Subset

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
        found = [(group, common) for group, common in best if common]
        if not found:
            return
        group, common = max(found, key=lambda pair: pair[1].worth)
        placed.update(common.members)
        yield group, common


def by_preference(ks: Iterable[int]) -> list[int]:
    """Sorts values of k: the paper's, then the largest."""
    return sorted(set(ks), key=lambda k: (k != PAPER_K, -k))


def dataset_sizes(subsets: Iterable[Subset]) -> dict[str, int]:
    """Gives the number of examples of each dataset."""
    return {subset.dataset: subset.examples for subset in subsets}


def left_out(arms: Iterable[Mapping[Subset, Run]], chosen: Collection[Subset]) -> tuple[str, ...]:
    """Names what `arms` have besides their results on the chosen subsets."""
    kept, names = {subset.dataset: subset for subset in chosen}, set()
    for arm in arms:
        used = {arm[subset] for subset in chosen if subset in arm}
        names |= {_named(e.subset, kept) for e in arm.values() if e not in used}
    return tuple(sorted(names))


def _named(subset: Subset, kept: Mapping[str, Subset]) -> str:
    if (other := kept.get(subset.dataset)) is None:
        return subset.dataset
    if subset.examples != other.examples:
        return f"{subset.dataset} on {subset.examples:,} examples"
    cause = "on other rows" if subset.hashes != other.hashes else "with another corpus or template"
    return f"{subset.dataset} {cause}"
