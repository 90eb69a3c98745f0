"""Lays tokens out as a forest, and for the learned sum cuts it into chunks that do not branch.

A token's parent is the one before it among those that it attends to. A batch is then a forest
whatever its padding, packing, cache or shared prefixes. It is listed depth first, so the depths
alone give its shape: a node's parent is the latest node before it that is one less deep.
"""

from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

Indices = NDArray[np.int64]

_NARROWEST, _WIDEST = 8, 32


class Forest(NamedTuple):
    """Chunks of nodes, each node the child of the one before. Chunk 0 is empty, and is the root.

    Tokens are numbered from 1 here, and 0 stands for none.
    """

    forwards: Tensor
    """(chunk, place): the chunk's tokens, first to last."""
    backwards: Tensor
    """(chunk, place): the same, last to first."""
    parents: Tensor
    """(chunk): the chunk whose last node is the parent of its first."""
    ancestors: Tensor
    """(round, chunk): the chunk that lies 1, 2, 4, ... chunks above it."""
    distances: Tensor
    """(round, chunk): the number of nodes from that chunk's end to its own."""
    outputs: Tensor
    """Where each sum that is wanted lies among the places of all chunks."""

    def to(self, device: torch.device) -> "Forest":
        return Forest(*(indices.to(device, non_blocking=True) for indices in self))


def plan_forest(depths: Indices, tokens: Indices, wanted: Indices) -> Forest:
    """Cuts a forest into chunks. `tokens` says whose value each node has, counting from 0.

    `wanted` are the nodes whose sums are the result, with -1 for a sum of nothing.
    """
    nodes, parents = np.arange(len(depths)), parents_of(depths)
    starts = (depths == 0) | (parents != nodes - 1)
    starts[parents[starts & (depths > 0)] + 1] = True  # a chunk ends where the forest branches
    # Chunks are about as wide as the branches are long, so that few places stay empty.
    width = int(np.clip(len(nodes) // max(starts.sum(), 1), _NARROWEST, _WIDEST))
    places = (nodes - np.maximum.accumulate(nodes * starts)) % width
    chunks, firsts = np.cumsum(places == 0), nodes[places == 0]
    sizes = np.bincount(chunks, minlength=1)

    forwards, backwards = np.zeros((2, len(sizes), width), np.int64)
    forwards[chunks, places] = backwards[chunks, sizes[chunks] - 1 - places] = tokens + 1
    above = np.append(0, np.where(depths[firsts] > 0, chunks[parents[firsts]], 0))
    ancestors, ends = _doubled(above), np.append(0, depths[firsts]) + sizes
    outputs = np.append(chunks * width + places, 0)[wanted]
    plan = forwards, backwards, above, ancestors, ends - ends[ancestors], outputs
    return Forest(*map(torch.from_numpy, plan))


def forest_of_texts(real: Tensor, texts: Tensor) -> Forest:
    """Plans whole rows (batch, token). `real` is false for padding, and `texts` numbers texts."""
    is_real, numbers = real.cpu().numpy(), texts.cpu().numpy()
    rows, columns = is_real.nonzero()
    nodes = np.arange(len(rows))
    starts = (np.diff(rows, prepend=-1) != 0) | (np.diff(numbers[rows, columns], prepend=0) != 0)
    depths = nodes - np.maximum.accumulate(nodes * starts)
    return plan_forest(depths, np.flatnonzero(is_real), np.where(is_real, _ranks(is_real), -1))


def forest_of_rows(visible: Tensor) -> Forest:
    """Plans the slots that each query sees (batch, query, slot), which are in the text's order.

    A query shares the nodes of the query before it for as long as they see the same slots.
    """
    seen = visible.cpu().numpy()
    counts = seen.cumsum(-1, dtype=np.int32)
    differs = np.logical_or.accumulate(np.diff(seen, axis=1, prepend=False), axis=-1)
    last = seen & (counts == counts[..., -1:])
    new = seen & differs | last
    rows, _, slots = new.nonzero()
    wanted = np.where(seen.any(-1), _ranks(new.sum(-1)), -1)
    return plan_forest(counts[new].astype(np.int64) - 1, rows * seen.shape[-1] + slots, wanted)


def _ranks(counts: NDArray[np.generic]) -> Indices:
    """The index of each entry's last node, given how many nodes each entry has."""
    totals: Indices = counts.cumsum(dtype=np.int64)
    return totals.reshape(counts.shape) - 1


def parents_of(depths: Indices) -> Indices:
    """The parent of each node, or -1 if it has none among these."""
    nodes, order = np.arange(len(depths)), np.argsort(depths, kind="stable")
    keys = depths * len(depths) + nodes
    latest = order[np.searchsorted(keys[order], keys - len(depths)) - 1]
    return np.where((depths[latest] == depths - 1) & (latest < nodes), latest, -1)


def last_path(depths: Indices) -> NDArray[np.bool_]:
    """Marks the last node and its ancestors: those that are less deep than every later node."""
    return np.append(depths[:-1] < np.minimum.accumulate(depths[::-1])[::-1][1:], True)


def _doubled(parents: Indices) -> Indices:
    """The ancestors 1, 2, 4, ... steps up, until all are the root."""
    rounds = [parents]
    while rounds[-1].any():
        rounds.append(rounds[-1][rounds[-1]])
    return np.stack(rounds)[:-1]
