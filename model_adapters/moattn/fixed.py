"""The paper's form: the sum of eta^(t-i) v_i, over the tokens i < t that t attends to.

Tokens are taken in chunks, so the sum is a few matrix products with no loop. Every weight is a
power of eta between 0 and 1 and nothing is divided, so it is stable at any length.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from transformers.utils.generic import maybe_autocast

from model_adapters.engine.attention import TreeWalk
from model_adapters.engine.prefix_tree import parents_of

_CHUNK = 32

Momentum = Callable[[Tensor, Tensor, Any], Tensor]
"""From a layer's new values (batch, token, head, size), those with the cached ones before them
(batch, head, token, size) and the layer, to the sums, in the shape and type of the new values."""


def powers(exponents: Tensor) -> Tensor:
    """Gives e to the `exponents`, up to 1.

    A power below 1/128 of the type's epsilon is 0. That is lost in rounding, and products of such
    powers would be denormal numbers, which slow a CPU many times over.
    """
    floor = math.log(torch.finfo(exponents.dtype).eps / 128)
    return exponents.clamp(floor, 0).exp() * (exponents > floor)


@dataclass(frozen=True)
class FixedForm:
    """Plans the sum for one eta. All layers and channels share its weights."""

    eta: float
    dtype: torch.dtype
    """Of the weights, and so of the sums."""
    device: torch.device

    def decay(self, steps: Tensor, where: Tensor) -> Tensor:
        """Gives eta ** steps at `where`, and 0 elsewhere."""
        log_eta = math.log(max(self.eta, torch.finfo(self.dtype).tiny))
        return powers(steps.to(self.dtype) * log_eta) * where

    def over_texts(self, real: Tensor, texts: Tensor) -> Momentum:
        """`real` is false for padding, and `texts` numbers the texts that are packed into a row."""
        real, texts = _in_chunks(real[..., None]), _in_chunks(texts[..., None])
        elapsed = real.flatten(1).cumsum(1).view_as(real)
        clock = elapsed - real.long()  # the number of real tokens before each
        start, end = clock[:, :, :1], elapsed[:, :, -1:]
        first, last = texts[:, :, :1], texts[:, :, -1:]
        # The weights from a token to a later one of its chunk, and to the start of the next chunk;
        # from there to the start of any later chunk; and from a chunk's start to its tokens.
        within = self.decay(clock - clock.mT, (texts == texts.mT) & real.mT).tril(-1)
        leaving = self.decay(end - clock.mT, (last == texts.mT) & real.mT)
        across = self.decay(start[..., 0] - end[..., 0].mT, first[..., 0] == last[..., 0].mT)
        entering = self.decay(clock - start, texts == first)
        weights = within, leaving, across.tril(-1), entering
        return lambda new, _all, _layer: _Scan.apply(new, weights)  # type: ignore[no-untyped-call]

    def over_rows(self, visible: Tensor) -> Momentum:
        counts = visible.cumsum(-1, dtype=torch.int32)
        return self.over_steps(counts[..., -1:] - counts, visible)  # a query sees itself last

    def over_steps(self, steps: Tensor, visible: Tensor) -> Momentum:
        """`steps` says how far back from each query each slot lies, as (batch, query, slot)."""
        weights = self.decay(steps, visible & (steps > 0))

        def sums(new: Tensor, values: Tensor, _layer: Any) -> Tensor:
            operands = weights.to(values.device), values.to(self.dtype)
            with maybe_autocast(values.device.type, enabled=False):
                return torch.einsum("bqk,bhkd->bqhd", *operands).to(new.dtype)

        return sums

    def over_tree(self, walk: TreeWalk) -> Momentum:
        """Plans a pass of the prefix tree. The totals along the current path outlive the pass.

        A node's total is its value plus eta times its parent's total. A node whose parent is in an
        earlier pass (a root) or chunk (a link) first adds the parent's share to its own value. One
        batched product then gives every total.
        """
        # The tree is found on the host, where sizes need no waiting for.
        positions, open_until = np.array(walk.current.positions), np.array(walk.current.ends)
        chunk = 64 if self.device.type == "cpu" else 128
        count, parents, carried = len(positions), parents_of(positions), walk.carried[FixedForm]
        is_link = (parents >= 0) & (parents // chunk < np.arange(count) // chunk)
        plan = (
            *(np.pad(each, (0, -count % chunk)) for each in (positions, open_until)),
            *map(np.flatnonzero, (parents < 0, is_link, open_until >= count)),
            *np.unique(parents[is_link], return_inverse=True),
        )
        depths, ends, roots, links, path, linked, parent_of_link = (
            torch.from_numpy(indices).to(self.device, non_blocking=True) for indices in plan
        )
        root_depths, kept = depths[roots], walk.current.positions[-1] + 1 - len(path)

        def weights(nodes: Tensor, sources: Tensor) -> Tensor:
            """Of each source's value in each node's total."""
            is_ancestor = (sources <= nodes) & (nodes < ends[sources])
            return self.decay(depths[nodes] - depths[sources], is_ancestor)

        chunks = torch.arange(len(depths), device=self.device).view(-1, chunk)
        within = weights(chunks[:, :, None], chunks[:, None, :])
        to_linked = weights(linked[:, None], chunks.flatten())

        def sums(new: Tensor, _all: Tensor, layer: Any) -> Tensor:
            values = new[0].flatten(1).to(within)
            # Row d has the total of the parent of a node at depth d.
            before = carried.get(layer.layer_idx, torch.zeros_like(values[:1]))
            inflow = nn.functional.pad(values, (0, 0, 0, len(depths) - count))
            inflow.index_add_(0, roots, before[root_depths], alpha=self.eta)
            with maybe_autocast(values.device.type, enabled=False):
                inflow.index_add_(0, links, (to_linked @ inflow)[parent_of_link], alpha=self.eta)
                totals = (within @ torch.unflatten(inflow, 0, (-1, chunk))).flatten(0, 1)
            carried[layer.layer_idx] = torch.cat([before[: kept + 1], totals[path]])
            return totals[:count].sub_(values).to(new).view(new.shape)

        return sums


def _in_chunks(tokens: Tensor) -> Tensor:
    """From (batch, token, channel) to (batch, chunk, token, channel), padded with zeros."""
    if spare := -tokens.shape[1] % _CHUNK:
        tokens = nn.functional.pad(tokens, (0, 0, 0, spare))
    return torch.unflatten(tokens, 1, (-1, _CHUNK))


class _Scan(torch.autograd.Function):
    """Sums whole texts. The gradient is the transposed scan, so no activation is kept."""

    @staticmethod
    def forward(context: Any, values: Tensor, weights: tuple[Tensor, ...]) -> Tensor:
        within, leaving, across, entering = (each.to(values.device) for each in weights)
        context.transposed = within.mT, entering.mT, across.mT, leaving.mT
        chunks = _in_chunks(values.flatten(2).to(within.dtype))
        with maybe_autocast(values.device.type, enabled=False):
            carried = across @ (leaving @ chunks).squeeze(2)
            sums = (within @ chunks).addcmul_(entering, carried.unsqueeze(2))
        return sums.flatten(1, 2)[:, : values.shape[1]].to(values.dtype).view(values.shape)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return _Scan.apply(gradient, context.transposed), None  # type: ignore[no-untyped-call]
