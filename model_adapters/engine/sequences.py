"""What goes into the engine, and what comes out."""

import sys
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from itertools import chain, compress, count, zip_longest
from operator import ne
from typing import Any, NamedTuple

Patch = Callable[[list[int]], AbstractContextManager[object]]
"""An intervention at one token of a sequence: the last before its answer.

Given that token's rows in a pass, it makes a `with` block for the call of the model. It is
hashable, and sequences share that token and what follows only if their patches are equal.
"""


class Blocked(NamedTuple):
    """The tokens at `queries` do not attend to those at `keys`, which are earlier positions."""

    queries: range
    keys: Sequence[int]


class Mask(NamedTuple):
    """What some layers' attention may not see in one sequence, besides what the model hides."""

    modules: Container[Any] = ()
    """The attention modules of those layers."""
    blocked: Sequence[Blocked] = ()
    """In the order of their queries."""

    def common_length(self, other: "Mask") -> int:
        """For how many tokens two sequences are masked alike. Only those can be shared."""
        is_alike = self.modules == other.modules
        for pair in zip_longest(self.blocked, other.blocked):
            if pair[0] != pair[1] or not is_alike:
                return min(each.queries.start for each in pair if each)
        return sys.maxsize


NO_MASK = Mask()


@dataclass(slots=True)
class Prefixed(Sequence[int]):
    """Tokens whose beginning is one object for many sequences, and so need not be read again."""

    prefix: tuple[int, ...]
    tail: tuple[int, ...]

    def __len__(self) -> int:
        return len(self.prefix) + len(self.tail)

    def __iter__(self) -> Iterator[int]:
        return chain(self.prefix, self.tail)

    def __getitem__(self, place: Any) -> Any:
        known = len(self.prefix)
        if not isinstance(place, slice):
            place = range(len(self))[place]
            return self.prefix[place] if place < known else self.tail[place - known]
        start, stop, _ = place.indices(known + len(self.tail))
        if known <= start <= stop:
            return self.tail[start - known : stop - known]
        return self.prefix[start:stop] + self.tail[max(start - known, 0) : max(stop - known, 0)]


@dataclass(slots=True)
class TokenSequence:
    """A token sequence whose last `count` tokens are to be scored."""

    key: int
    tokens: Sequence[int]
    count: int
    patch: Patch | None = None
    answer: int | None = None
    """How many of the scored tokens come after the patched one. By default, all."""
    mask: Mask = NO_MASK
    length: int = field(init=False)
    """The number of tokens that go into the model. The last one is only a target."""
    first_read: int = field(init=False)
    """The position that predicts the first scored token."""

    def __post_init__(self) -> None:
        self.length = len(self.tokens) - 1
        self.first_read = self.length - self.count

    @property
    def patched(self) -> int:
        """The position at which the patch acts."""
        return self.length - (self.answer or self.count)


class Read(NamedTuple):
    """The sequence `key` needs the probability of `target` after a pass's token number `row`."""

    key: int
    row: int
    target: int


class Likelihood(NamedTuple):
    """The answer for the sequence `key`."""

    key: int
    loglikelihood: float
    is_greedy: bool


class Tally:
    """Adds up the reads of sequences, which may come from several passes."""

    def __init__(self) -> None:
        self._open: dict[int, tuple[float, bool]] = {}

    def add(self, reads: Sequence[Read], logprobs: list[float], greedy: list[float]) -> None:
        for read, logprob, is_greedy in zip(reads, logprobs, greedy, strict=True):
            total, all_greedy = self._open.get(read.key, (0.0, True))
            self._open[read.key] = (total + logprob, all_greedy and bool(is_greedy))

    def close(self, keys: Iterable[int]) -> Iterator[Likelihood]:
        return (Likelihood(key, *self._open.pop(key)) for key in keys)


def common_length(a: Sequence[int], b: Sequence[int]) -> int:
    """The length of the longest common prefix."""
    return next(compress(count(), map(ne, a, b)), min(len(a), len(b)))
