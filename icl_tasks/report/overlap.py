"""Chooses what to set side by side when not everything was run on the same datasets."""

import itertools
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Generic, TypeVar

from icl_tasks.protocol.experiment import PAPER_K
from icl_tasks.report.entries import Entry, Sample

T = TypeVar("T", bound=Hashable)
G = TypeVar("G", bound=Hashable)


@dataclass(frozen=True)
class Overlap(Generic[T]):
    """Members that all have a result on each of `samples`."""

    members: tuple[T, ...]
    samples: frozenset[Sample]

    @property
    def chosen(self) -> list[Sample]:
        """One sample of each dataset: that with the most examples."""
        return list({sample.dataset: sample for sample in sorted(self.samples)}.values())

    @property
    def worth(self) -> tuple[int, int]:
        """A comparison is the point, so a member counts for more than a dataset does."""
        chosen = self.chosen
        return len(self.members) ** 2 * len(chosen), sum(sample.examples for sample in chosen)


def best_overlap(
    available: Mapping[T, Collection[Sample]], suffices: Callable[[tuple[T, ...]], bool] = bool
) -> Overlap[T] | None:
    """Among the overlaps whose members suffice."""
    sets = {member: frozenset(samples) for member, samples in available.items()}
    distinct = list(dict.fromkeys(sets.values()))
    pairs = (a & b for a, b in itertools.combinations_with_replacement(distinct, 2))
    candidates = dict.fromkeys([*itertools.accumulate(distinct, frozenset.__and__), *pairs])
    overlaps = (
        Overlap(tuple(member for member in sets if samples <= sets[member]), samples)
        for samples in candidates
        if samples
    )
    sufficient = (overlap for overlap in overlaps if suffices(overlap.members))
    return max(sufficient, key=lambda overlap: overlap.worth, default=None)


def partition(
    groups: Mapping[G, Mapping[T, Collection[Sample]]], at_least: int = 1
) -> Iterator[tuple[G, Overlap[T]]]:
    """The best overlap within any group, then the best of the other members, and so on.

    An earlier group wins a tie.
    """
    placed: set[T] = set()
    while True:
        waiting = {g: {m: s for m, s in of.items() if m not in placed} for g, of in groups.items()}
        best = (
            (g, best_overlap(of, lambda members: len(members) >= at_least))
            for g, of in waiting.items()
        )
        found = [(group, overlap) for group, overlap in best if overlap]
        if not found:
            return
        group, overlap = max(found, key=lambda pair: pair[1].worth)
        placed.update(overlap.members)
        yield group, overlap


def by_preference(ks: Iterable[int]) -> list[int]:
    """The paper's k, then the largest."""
    return sorted(set(ks), key=lambda k: (k != PAPER_K, -k))


def left_out(arms: Iterable[Mapping[Sample, Entry]], chosen: Collection[Sample]) -> tuple[str, ...]:
    """Names what `arms` have besides their results on the chosen samples."""
    kept, names = {sample.dataset: sample for sample in chosen}, set()
    for arm in arms:
        used = {arm[sample] for sample in chosen if sample in arm}
        names |= {_named(e.sample, kept) for e in arm.values() if e not in used}
    return tuple(sorted(names))


def _named(sample: Sample, kept: Mapping[str, Sample]) -> str:
    if (other := kept.get(sample.dataset)) is None:
        return sample.dataset
    if sample.examples != other.examples:
        return f"{sample.dataset} on {sample.examples:,} examples"
    cause = "on other rows" if sample.hashes != other.hashes else "with another corpus or template"
    return f"{sample.dataset} {cause}"
