"""Walks the prefix tree of many token sequences and cuts it into forward passes.

Sorted sequences visit their prefix tree depth first: each one branches off the path of the one
before it. So the tree is never held whole. Any order gives the same scores; sorting makes it fast.

A *pass* is the next run of nodes, long enough to keep matrix products busy. Attention takes it in
short *packs*, since the tokens of other branches in a pack are wasted work. Only the keys and
values of the current path outlive a pack. A *slot* is a place in a pack's keys and values: first
the path that it kept from the pack before, then its own nodes.
"""

from array import array
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import repeat

from model_adapters.engine.sequences import Patch, Prefixed, Read, TokenSequence, common_length

_STILL_OPEN = array("q", [2**62])


@dataclass
class Pack:
    """Nodes that go through attention together."""

    kept: "array[int]"
    """The slots of the pack before that come first in this one, from the root down."""
    ends: "array[int]"
    """Slot i attends to slot j if j <= i < ends[j], that is, if i is in the subtree of j."""

    def __len__(self) -> int:
        return len(self.ends) - len(self.kept)


@dataclass
class Pass:
    """One call of the model. Its packs cover its tokens, in order."""

    packs: list[Pack]
    tokens: list[int] = field(default_factory=list)
    positions: list[int] = field(default_factory=list)
    reads: list[Read] = field(default_factory=list)
    finished: list[int] = field(default_factory=list)
    """Keys that have no reads in any later pass."""
    patched: dict[Patch, list[int]] = field(default_factory=dict)
    """The rows at which each patch acts."""


def cut_into_passes(
    sequences: Iterable[TokenSequence], pack_size: int, packs: int
) -> Iterator[Pass]:
    """Passes of at most `packs` packs. Memory does not grow with the number of sequences."""
    packer = _Packer()
    for sequence in sequences:
        packer.back_up_to(sequence)
        while not packer.advance(sequence, pack_size):
            if len(packer.current.packs) == packs:
                yield packer.end_pass(sequence)
            packer.start_pack()
        packer.finish(sequence)
    if packer.current.tokens:
        yield packer.current


class _Packer:
    """The path from the root to the latest node, and the pass that is being filled."""

    def __init__(self) -> None:
        self.current = Pass([Pack(kept=array("q"), ends=array("q"))])
        self.tokens: list[int] = []
        self.prefix: object = None  # of the latest sequence, and so the start of the path
        self.slots = array("q")  # an array, since each pack copies one as long as the path
        self._counted = array("q")
        self.rows: list[int] = []  # in the current pass, of the nodes after the first `computed`
        self.computed = 0  # leading nodes of the path that belong to earlier passes
        self.patch: tuple[int, Patch] | None = None  # the latest sequence's, with its depth

    def back_up_to(self, sequence: TokenSequence) -> None:
        """Leave the part of the path that `sequence` cannot use."""
        depth = min(self._in_common(sequence.tokens), sequence.length)
        if sequence.first_read < self.computed:
            # The logits of earlier passes are gone, so a node that is scored again runs again.
            depth = min(depth, sequence.first_read)
        patch = None if sequence.patch is None else (sequence.patched, sequence.patch)
        if patch != self.patch:
            depth = min(depth, *(at for at, _ in filter(None, (patch, self.patch))))
            self.patch = patch
        ends = self.current.packs[-1].ends
        end = len(ends)
        for slot in self.slots[depth:]:
            ends[slot] = end
        self.computed = min(self.computed, depth)
        del self.tokens[depth:], self.slots[depth:], self.rows[depth - self.computed :]

    def _in_common(self, tokens: Sequence[int]) -> int:
        if isinstance(tokens, Prefixed) and tokens.prefix is self.prefix:
            known = len(tokens.prefix)
            return known + common_length(self.tokens[known:], tokens.tail)
        self.prefix = tokens.prefix if isinstance(tokens, Prefixed) else None
        return common_length(self.tokens, tokens)

    def advance(self, sequence: TokenSequence, pack_size: int) -> bool:
        """Add as much of `sequence` as fits in the pack, and say whether that was all of it."""
        current, pack, start = self.current, self.current.packs[-1], len(self.tokens)
        stop = min(sequence.length, start + pack_size - len(pack))
        new = sequence.tokens[start:stop]
        self.tokens += new
        slot, row, count = len(pack.ends), len(current.tokens), stop - start
        self.slots += self._numbers(slot, slot + count)
        self.rows += range(row, row + count)
        if sequence.patch is not None and start <= sequence.patched < stop:
            current.patched.setdefault(sequence.patch, []).append(row + sequence.patched - start)
        current.tokens += new
        current.positions += range(start, stop)
        pack.ends += _STILL_OPEN * count
        return stop == sequence.length

    def start_pack(self) -> None:
        self.current.packs.append(Pack(kept=self.slots, ends=_STILL_OPEN * len(self.slots)))
        self.slots = self._numbers(0, len(self.slots))

    def _numbers(self, start: int, stop: int) -> "array[int]":
        """A range as an array, by a plain copy."""
        if len(self._counted) < stop:
            self._counted = array("q", range(2 * stop))
        return self._counted[start:stop]

    def end_pass(self, unfinished: TokenSequence) -> Pass:
        self._read(unfinished)
        full, self.current = self.current, Pass([])
        self.computed, self.rows = len(self.tokens), []
        return full

    def finish(self, sequence: TokenSequence) -> None:
        self._read(sequence)
        self.current.finished.append(sequence.key)

    def _read(self, sequence: TokenSequence) -> None:
        start = max(sequence.first_read, self.computed)
        rows, targets = self.rows[start - self.computed :], sequence.tokens[start + 1 :]
        self.current.reads += map(Read, repeat(sequence.key), rows, targets)
