"""The sum over a token's ancestors in a pass of `hf-icl`'s prefix tree.

Let a node's total be its value plus eta times its parent's total. A node whose parent lies in an
earlier pass, or an earlier chunk of this one, first takes the parent's share into its own value.
One batched product then gives every total. The totals along the current path outlive the pass.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from model_adapters.moattn.decay import Decay, without_autocast
from model_adapters.tree_attention import TreeAttention


class _Layout(NamedTuple):
    """Indices are rows of the pass, which lists its nodes depth first."""

    depths: Tensor
    successors: Tensor
    """The next node at the same depth."""
    roots: Tensor
    """Nodes with no parent in the pass."""
    links: Tensor
    """Nodes whose parent is in an earlier chunk."""
    parents: Tensor
    """The distinct parents of those."""
    link_parents: Tensor
    """Which of `parents` each link has."""
    path: Tensor
    """The last node and its ancestors."""


class TreeSum:
    """The weights of all layers, for the pass that `walk` is in."""

    def __init__(self, decay: Decay, walk: TreeAttention, device: torch.device) -> None:
        depths = walk.current.positions
        self._eta, self._totals = decay.eta, walk.carried
        self._chunk = 64 if device.type == "cpu" else 128
        layout = _lay_out(depths, self._chunk)  # on the host, where sizes need no waiting for
        self._kept = depths[-1] + 1 - len(layout.path)
        self._layout = layout = _Layout(*(x.to(device, non_blocking=True) for x in layout))
        self._root_depths = layout.depths[layout.roots]
        rows = torch.arange(len(layout.depths), device=device)
        chunks = rows.view(-1, self._chunk)
        self._within = _weights(decay, layout, chunks[:, :, None], chunks[:, None, :])
        self._to_parents = _weights(decay, layout, layout.parents[:, None], rows)

    def __call__(self, new: Tensor, _all: Tensor, layer: int) -> Tensor:
        values, layout = new[0].flatten(1).to(self._within), self._layout
        # Row d has the total of the parent of a node at depth d.
        before = self._totals.get(layer)
        before = torch.zeros_like(values[:1]) if before is None else before
        inflow = nn.functional.pad(values, (0, 0, 0, len(layout.depths) - len(values)))
        inflow.index_add_(0, layout.roots, before[self._root_depths], alpha=self._eta)
        with without_autocast(values):
            shares = (self._to_parents @ inflow)[layout.link_parents]
            inflow.index_add_(0, layout.links, shares, alpha=self._eta)
            totals = (self._within @ torch.unflatten(inflow, 0, (-1, self._chunk))).flatten(0, 1)
        self._totals[layer] = torch.cat([before[: self._kept + 1], totals[layout.path]])
        return totals[: len(values)].sub_(values).to(new).view(new.shape)


def _lay_out(positions: list[int], chunk: int) -> _Layout:
    """A node's ancestor at some depth is the latest node before it at that depth."""
    count, spare = len(positions), -len(positions) % chunk
    depths, rows = torch.tensor(positions), torch.arange(count)
    keys, order = (depths * count + rows).sort()

    successors = torch.full((count + spare,), count)
    followed = depths[order[1:]] == depths[order[:-1]]
    successors[order[:-1][followed]] = order[1:][followed]

    parent = order[torch.searchsorted(keys, (depths - 1) * count + rows) - 1]
    has_parent = (depths[parent] == depths - 1) & (parent < rows)
    links = rows[has_parent & (parent // chunk < rows // chunk)]
    parents, link_parents = torch.unique(parent[links], return_inverse=True)
    path = rows[(successors[:count] == count) & (depths <= depths[-1])]
    depths = nn.functional.pad(depths, (0, spare))
    return _Layout(depths, successors, rows[~has_parent], links, parents, link_parents, path)


def _weights(decay: Decay, layout: _Layout, nodes: Tensor, sources: Tensor) -> Tensor:
    """Of each source's value in each node's total."""
    steps = layout.depths[nodes] - layout.depths[sources]
    return decay(steps, (sources <= nodes) & (nodes < layout.successors[sources]) & (steps >= 0))
