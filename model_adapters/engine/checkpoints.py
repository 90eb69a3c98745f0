"""Plans how a recurrent layer gets through the passes of a prefix tree.

Such a layer cannot go back: it can only go on from a saved state, a *checkpoint*. So a pass is cut
into *runs*, each from a checkpoint to the next or to a leaf. A fork gets a checkpoint if its runs
would otherwise repeat a pack's worth of tokens. A *node* is a place among the pass's ancestors and
then its rows, and a *slot* is where a state is saved.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import count
from typing import NamedTuple

import numpy as np

from model_adapters.engine.prefix_tree import Pass, parents_of
from model_adapters.engine.sizing import PassSize

_ROOT = -1
_CHECKPOINTS_KEPT = 8
_MOST_PADDING = 1.3
_LEAST_ROW = 32  # in tokens: a row also holds a state, and kernels pad it to a chunk


class Run(NamedTuple):
    """Nodes in a line, the slot of the state before them, and that for the state after them."""

    nodes: list[int]
    start: int | None
    end: int | None


class Planner:
    """Plans the passes of one walk. In generation, each sequence also has a slot of its own."""

    def __init__(self, size: PassSize, *, generating: bool) -> None:
        self._size, self._generating = size, generating
        self._checkpoints: dict[int, int] = {}  # the slots of the current path, by depth
        self._own: dict[int, int] = {}  # by the sequence's key
        self.path: list[int] = []
        """The nodes from the root to the last row that a later pass may share."""
        self.kept = self.slots = 0
        """The number of the pass's ancestors, and of the slots that have been given out."""

    def batches(self, current: Pass) -> list[list[Run]]:
        """The runs of the next pass, in batches that each start from earlier ones."""
        reads = {read.key: read.row for read in current.reads} if self._generating else {}
        self._own = {key: slot for key, slot in self._own.items() if key in reads}
        steps = len(self._own)  # the first rows each continue a text that is being written
        self.kept = kept = current.positions[steps] if current.positions[steps:] else len(self.path)
        levels = [(1.0, Run([kept + reads[key]], slot, slot)) for key, slot in self._own.items()]
        # Those rows are no part of the tree. At this depth they have no parent and no child.
        depths = [*range(kept), *[-2] * steps, *current.positions[steps:]]
        prompts = {kept + row: key for key, row in reads.items() if key not in self._own}
        if current.positions[steps:]:
            levels += self._runs(parents_of(np.array(depths)).tolist(), kept + steps, prompts)
        else:
            self.path = list(range(kept))
        return list(self._batched(levels))

    def _runs(
        self, parents: list[int], first: int, prompts: dict[int, int]
    ) -> Iterator[tuple[float, Run]]:
        """The runs that cover the nodes from `first` on, each with the number that it waits for."""
        slots = {depth: slot for depth, slot in self._checkpoints.items() if depth < self.kept}
        taken = {*slots.values(), *self._own.values()}
        free = (slot for slot in count() if slot not in taken)
        stops = self._stops(parents, {_ROOT, *slots, *prompts})
        wanted, lines = {*range(first, len(parents))}.difference(parents) | {*prompts}, []
        for node in reversed(range(len(parents))):
            if node in wanted and node not in slots:
                lines.append(_line(parents, node, stops))
                wanted.add(parents[lines[-1][0]])
        levels: dict[int, float] = {}
        for nodes in reversed(lines):
            before, last = parents[nodes[0]], nodes[-1]
            if last in stops:
                slots[last], levels[last] = next(free), levels.get(before, 0) + 1
            yield levels.get(last, math.inf), Run(nodes, slots.get(before), slots.get(last))
        self.slots = max(self.slots, next(free))
        self._own |= {key: slots.pop(node) for node, key in prompts.items()}
        self.path = _line(parents, len(parents) - 1, {_ROOT})
        depths = _thinned([depth for depth, node in enumerate(self.path) if node in slots])
        self._checkpoints = {depth: slots[self.path[depth]] for depth in depths}

    def _stops(self, parents: list[int], stops: set[int]) -> set[int]:
        """Adds the nodes that are worth a checkpoint, and enough that no run outgrows a pass."""
        # Other passes may branch off where this one starts, and where it ends.
        children = Counter([*parents, self.kept - 1, *[len(parents) - 1] * 2])
        repeats = [max(children[node] - 1, 0) for node in range(len(parents))] + [0]
        for node in reversed(range(len(parents))):
            repeats[parents[node]] += repeats[node]
        lengths: list[int] = []
        for node, parent in enumerate(parents):
            lengths.append(length := 1 if parent in stops else lengths[parent] + 1)
            saves = children[node] > 1 and length * repeats[node] >= self._size.pack
            if saves or length == self._size.tokens:
                stops.add(node)
        return stops

    def _batched(self, levels: Sequence[tuple[float, Run]]) -> Iterator[list[Run]]:
        """Joins runs of about one length. Padding would spoil a state that is to be saved."""
        groups: defaultdict[tuple[float, bool, int], list[Run]] = defaultdict(list)
        for level, run in levels:
            length = len(run.nodes)
            about = int(math.log(length, _MOST_PADDING)) if run.end is None else length
            groups[level, run.start is None, about].append(run)
        for _, runs in sorted(groups.items()):
            longest = max(len(run.nodes) for run in runs)
            rows = self._size.tokens // max(longest, _LEAST_ROW) or 1
            yield from (runs[start : start + rows] for start in range(0, len(runs), rows))


def _line(parents: list[int], last: int, stops: set[int]) -> list[int]:
    """The nodes that lead to `last` from the nearest of `stops` above it, without that one."""
    nodes = [last]
    while parents[nodes[-1]] not in stops:
        nodes.append(parents[nodes[-1]])
    return nodes[::-1]


def _thinned(depths: list[int]) -> list[int]:
    """Keeps the deepest checkpoints, and of the others those that save the most."""
    while len(depths) > _CHECKPOINTS_KEPT:
        del depths[np.diff([_ROOT, *depths[: -_CHECKPOINTS_KEPT // 2]]).argmin()]
    return depths
