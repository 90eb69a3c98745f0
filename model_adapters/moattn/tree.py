"""The fixed sum over a token's ancestors in a pass of `hf-icl`'s prefix tree.

Let a node's total be its value plus eta times its parent's total. A node whose parent lies in an
earlier pass, or an earlier chunk of this one, first takes the parent's share into its own value.
One batched product then gives every total. The totals along the current path outlive the pass.

Generation keeps every ancestor's value, so there the sum is one product for each pack.
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from model_adapters.engine.attention import TreeWalk
from model_adapters.engine.slots import SlotWalk
from model_adapters.moattn.decay import Decay, Momentum, without_autocast


class _Ancestry(NamedTuple):
    """How the nodes of a pass are related. Indices are its rows, which are depth first."""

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
    """Computes any layer's sums for the pass that `walk` is in."""

    def __init__(self, decay: Decay, walk: TreeWalk, device: torch.device) -> None:
        depths = walk.current.positions
        self._eta, self._totals = decay.eta, walk.carried[TreeSum]
        self._chunk = 64 if device.type == "cpu" else 128
        ancestry = _find_ancestry(
            depths, self._chunk
        )  # on the host, where sizes need no waiting for
        self._kept = depths[-1] + 1 - len(ancestry.path)
        self._ancestry = ancestry = _Ancestry(*(x.to(device, non_blocking=True) for x in ancestry))
        self._root_depths = ancestry.depths[ancestry.roots]
        rows = torch.arange(len(ancestry.depths), device=device)
        chunks = rows.view(-1, self._chunk)
        self._within = _weights(decay, ancestry, chunks[:, :, None], chunks[:, None, :])
        self._to_parents = _weights(decay, ancestry, ancestry.parents[:, None], rows)

    def __call__(self, new: Tensor, _all: Tensor, layer: Any) -> Tensor:
        values, ancestry = new[0].flatten(1).to(self._within), self._ancestry
        # Row d has the total of the parent of a node at depth d.
        before = self._totals.get(layer.layer_idx)
        before = torch.zeros_like(values[:1]) if before is None else before
        inflow = nn.functional.pad(values, (0, 0, 0, len(ancestry.depths) - len(values)))
        inflow.index_add_(0, ancestry.roots, before[self._root_depths], alpha=self._eta)
        with without_autocast(values):
            shares = (self._to_parents @ inflow)[ancestry.link_parents]
            inflow.index_add_(0, ancestry.links, shares, alpha=self._eta)
            totals = (self._within @ torch.unflatten(inflow, 0, (-1, self._chunk))).flatten(0, 1)
        self._totals[layer.layer_idx] = torch.cat([before[: self._kept + 1], totals[ancestry.path]])
        return totals[: len(values)].sub_(values).to(new).view(new.shape)


def slot_sum(decay: Decay, walk: SlotWalk, device: torch.device) -> Momentum:
    """Computes any layer's sums for a pass of generation, after that layer's attention."""
    weights = []
    for pack in walk.packs_on(device):
        steps = pack.row_positions - pack.slot_positions
        weights.append(decay(steps, pack.ancestors & (steps > 0)))

    def sums(new: Tensor, _all: Tensor, layer: Any) -> Tensor:
        store = walk.values[layer.layer_idx]
        values = (store.read(pack.slots) for pack in walk.packs_on(new.device))
        with without_autocast(new):
            parts = [
                torch.einsum("qk,bhkd->bqhd", weight.to(new.device), value.to(weight.dtype))
                for weight, value in zip(weights, values, strict=True)
            ]
        return torch.cat(parts, dim=1).to(new.dtype)

    return sums


def _find_ancestry(positions: list[int], chunk: int) -> _Ancestry:
    """Finds the tree from depths: a node's ancestor at a depth is the latest one before it."""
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
    return _Ancestry(depths, successors, rows[~has_parent], links, parents, link_parents, path)


def _weights(decay: Decay, ancestry: _Ancestry, nodes: Tensor, sources: Tensor) -> Tensor:
    """The weight of each source's value in each node's total."""
    steps = ancestry.depths[nodes] - ancestry.depths[sources]
    return decay(steps, (sources <= nodes) & (nodes < ancestry.successors[sources]) & (steps >= 0))
