"""Walks the prefix tree of many token sequences and cuts it into forward passes.

Sorted sequences visit their prefix tree depth first: each one branches off the path of the one
before it. So the tree is never held whole. Any order gives the same scores; sorting makes it fast.

A *pass* is the next run of nodes, long enough to keep matrix products busy. A node's position is
its depth, and the depths alone give the tree's shape: a node's parent is the latest node before it
that is one less deep.
"""

from collections.abc import Container, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import repeat
from typing import Any

import numpy as np
from numpy.typing import NDArray

from model_adapters.engine.sequences import (
    Blocked,
    Mask,
    Patch,
    Prefixed,
    Read,
    TokenSequence,
    common_length,
)

Indices = NDArray[np.int64]


@dataclass
class Pass:
    """One call of the model."""

    tokens: list[int] = field(default_factory=list)
    positions: list[int] = field(default_factory=list)
    ends: list[int] = field(default_factory=list)
    """Row i is in the subtree of row j if j <= i < ends[j]."""
    reads: list[Read] = field(default_factory=list)
    finished: list[int] = field(default_factory=list)
    """Keys that have no reads in any later pass."""
    patched: dict[Patch, list[int]] = field(default_factory=dict)
    """The rows at which each patch acts."""
    masked: list[tuple[Container[Any], Blocked]] = field(default_factory=list)
    """Attention modules, and what is blocked in them. Here the queries are rows."""

    def extend(self, tokens: Iterable[int], positions: range, mask: Mask) -> None:
        """Adds some consecutive tokens of one sequence."""
        shift = len(self.tokens) - positions.start
        for queries, keys in mask.blocked:
            start, stop = max(queries.start, positions.start), min(queries.stop, positions.stop)
            if rows := range(start + shift, stop + shift):
                self.masked.append((mask.modules, Blocked(rows, keys)))
        self.tokens += tokens
        self.positions += positions

    def paths_to(self, rows: Iterable[int]) -> Iterator[Indices]:
        """Each row's path from the root, as places among the pass's ancestors and then its rows."""
        ends = np.array(self.ends)
        for row in rows:
            inside = self.positions[0] + np.flatnonzero(ends[: row + 1] > row)
            yield np.append(np.arange(self.positions[row] + 1 - len(inside)), inside)


def cut_into_passes(sequences: Iterable[TokenSequence], size: int) -> Iterator[Pass]:
    """Passes of at most `size` tokens. Memory does not grow with the number of sequences."""
    current, latest = Pass(), None
    computed = 0  # how many leading nodes of the current path belong to earlier passes
    rows: list[int] = []  # of the path's other nodes, in the current pass
    for sequence in sequences:
        depth = _shared_nodes(latest, sequence) if latest else 0
        if sequence.first_read < computed:
            # The logits of earlier passes are gone, so a node that is scored again runs again.
            depth = min(depth, sequence.first_read)
        computed, latest = min(computed, depth), sequence
        filled = len(current.tokens)
        for row in rows[depth - computed :]:
            current.ends[row] = filled
        del rows[depth - computed :]
        while True:
            stop = min(sequence.length, depth + size - filled)
            if depth < stop:
                rows += range(filled, filled + stop - depth)
                current.extend(sequence.tokens[depth:stop], range(depth, stop), sequence.mask)
                current.ends += [size] * (stop - depth)
            if sequence.patch is not None and depth <= sequence.patched < stop:
                row = rows[sequence.patched - computed]
                current.patched.setdefault(sequence.patch, []).append(row)
            first = max(sequence.first_read, computed)
            targets = sequence.tokens[first + 1 :]
            current.reads += map(Read, repeat(sequence.key), rows[first - computed :], targets)
            if stop == sequence.length:
                break
            yield current
            current, rows, filled = Pass(), [], 0
            computed = depth = stop
        current.finished.append(sequence.key)
    if current.tokens:
        yield current


def _shared_nodes(one: TokenSequence, other: TokenSequence) -> int:
    """How many input tokens two sequences have in common, before a patch or a mask differs."""
    a, b = one.tokens, other.tokens
    if isinstance(a, Prefixed) and isinstance(b, Prefixed) and a.prefix is b.prefix:
        common = len(a.prefix) + common_length(a.tail, b.tail)
    else:
        common = common_length(a, b)
    if one.patch is not None or other.patch is not None:
        places = [sequence.patched for sequence in (one, other) if sequence.patch is not None]
        if one.patch != other.patch or len(set(places)) > 1:
            common = min(common, *places)
    if one.mask is not other.mask:
        common = min(common, one.mask.common_length(other.mask))
    return min(common, one.length, other.length)


def parents_of(depths: Indices) -> Indices:
    """The parent of each node, or -1 if it has none among these."""
    nodes, order = np.arange(len(depths)), np.argsort(depths, kind="stable")
    keys = depths * len(depths) + nodes
    latest = order[np.searchsorted(keys[order], keys - len(depths)) - 1]
    return np.where((depths[latest] == depths - 1) & (latest < nodes), latest, -1)
