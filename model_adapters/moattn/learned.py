"""The learned form: each channel of the values has its own kernel, a mixture of eight decays.

    added[t, c] = sum over j = 0..t of K[c, j] * v[t - j, c]
    K[c, j]     = sum over n of gains[c, n] * sigmoid(decay_logits[c, n]) ** j / sqrt(channels)

Within a chunk that is a product with a Toeplitz matrix. What came before the chunk enters through
eight states a channel. No power is above 1 and nothing is divided, so it is stable at any length.

A token's parent is the one before it among those that it attends to. A batch is then a forest
whatever its padding, packing, cache or shared prefixes. It is listed depth first, as a prefix tree
is, and cut into chunks that do not branch.
"""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from transformers import initialization
from transformers.utils.generic import maybe_autocast

from model_adapters.engine.attention import TreeWalk
from model_adapters.engine.prefix_tree import Indices, parents_of
from model_adapters.moattn.fixed import Momentum, powers

DECAYS = 8
PARAMETERS = {"decay_logits": 0.2, "gains": 1.0}
"""What each layer gains, with the standard deviation of its first values."""

_NARROWEST, _WIDEST = 8, 32


def draw_parameters(layer: Any, seed: int) -> None:
    """Sets those of a layer's parameters that were not loaded. It uses no global generator."""
    generator = np.random.RandomState([seed, layer.layer_idx])
    for name, deviation in PARAMETERS.items():
        parameter = getattr(layer, name)
        drawn = generator.normal(0, deviation, parameter.shape).astype(np.float32)
        initialization.copy_(parameter, torch.from_numpy(drawn))


@dataclass(frozen=True)
class LearnedForm:
    """Plans the learned sum. Each kind of call is a forest, so all share one computation."""

    batch: int
    device: torch.device

    def over_texts(self, real: Tensor, texts: Tensor) -> Momentum:
        """`real` is false for padding, and `texts` numbers the texts that are packed into a row."""
        is_real, numbers = (x.expand(self.batch, -1).cpu().numpy() for x in (real, texts))
        rows, text = is_real.nonzero()[0], numbers[is_real]
        starts = (np.diff(rows, prepend=-1) != 0) | (np.diff(text, prepend=0) != 0)
        nodes, wanted = np.arange(len(rows)), np.where(is_real, _ranks(is_real), -1)
        depths = nodes - np.maximum.accumulate(nodes * starts)
        forest = _plan_forest(depths, np.flatnonzero(is_real), wanted).to(self.device)
        return lambda new, _all, layer: _forest_sum(forest, new, layer)

    def over_rows(self, visible: Tensor) -> Momentum:
        """Plans the slots that each query sees (batch, query, slot), which are in the text's order.

        A query shares the nodes of the query before it for as long as they see the same slots.
        """
        seen = visible.expand(self.batch, -1, -1).cpu().numpy()
        counts = seen.cumsum(-1, dtype=np.int32)
        differs = np.logical_or.accumulate(np.diff(seen, axis=1, prepend=False), axis=-1)
        new = seen & (differs | (counts == counts[..., -1:]))  # a query's last slot is its own node
        rows, _, slots = new.nonzero()
        depths, tokens = counts[new].astype(np.int64) - 1, rows * seen.shape[-1] + slots
        wanted = np.where(seen.any(-1), _ranks(new.sum(-1)), -1)
        forest = _plan_forest(depths, tokens, wanted).to(self.device)
        return lambda _new, values, layer: _forest_sum(forest, values.transpose(1, 2), layer)

    def over_tree(self, walk: TreeWalk) -> Momentum:
        """Plans a pass below the part of the current path that it continues."""
        positions = walk.current.positions
        kept, depths = positions[0], np.append(np.arange(positions[0]), positions)
        nodes = np.arange(len(depths))
        forest = _plan_forest(depths, nodes, nodes[None, kept:]).to(self.device)
        path = torch.from_numpy(*walk.current.paths_to([len(positions) - 1])).to(self.device)
        carried = walk.carried[LearnedForm]

        def sums(new: Tensor, _all: Tensor, layer: Any) -> Tensor:
            values = torch.cat([carried[layer.layer_idx][:, :kept], new], 1) if kept else new
            carried[layer.layer_idx] = values[:, path.to(values.device)]
            return _forest_sum(forest, values, layer)

        return sums


def _ranks(counts: Any) -> Indices:
    """The index of each entry's last node, given how many nodes each entry has."""
    totals: Indices = counts.cumsum(dtype=np.int64)
    return totals.reshape(counts.shape) - 1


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


def _plan_forest(depths: Indices, tokens: Indices, wanted: Indices) -> Forest:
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
    rounds = [above]
    while rounds[-1].any():  # until every ancestor is the root
        rounds.append(rounds[-1][rounds[-1]])
    ancestors, ends = np.stack(rounds)[:-1], np.append(0, depths[firsts]) + sizes
    outputs = np.append(chunks * width + places, 0)[wanted]
    plan = forwards, backwards, above, ancestors, ends - ends[ancestors], outputs
    return Forest(*map(torch.from_numpy, plan))


def _forest_sum(forest: Forest, values: Tensor, layer: Any) -> Tensor:
    """The sums that `forest` wants of `values` (batch, token, head, size), in their type."""
    forest, dtype = forest.to(values.device), torch.promote_types(values.dtype, torch.float32)
    # From here on the channel comes first, so that each product is one batched call.
    tokens = nn.functional.pad(values.flatten(2).flatten(0, 1).T.to(dtype), (1, 0)).contiguous()
    log_decays = nn.functional.logsigmoid(layer.decay_logits.to(dtype))[:, None]
    gains = layer.gains.to(dtype)[:, None] / math.sqrt(len(tokens))
    lags = torch.arange(forest.forwards.shape[1] + 1, device=values.device)

    with maybe_autocast(values.device.type, enabled=False):
        decays = powers(lags[:, None] * log_decays)  # (channel, lag, decay)
        weights = decays * gains
        states = _take(tokens, forest.backwards) @ decays[:, :-1]
        # Each round doubles the number of chunks that the states at a chunk's end have taken in.
        for ancestors, distances in zip(forest.ancestors, forest.distances, strict=True):
            across = powers(distances[:, None] * log_decays)
            states = states.addcmul(across, _take(states, ancestors))
        within = _take(tokens, forest.forwards) @ _toeplitz(weights[:, :-1].sum(-1))
        sums = within.baddbmm(_take(states, forest.parents), weights[:, 1:].mT)
    wanted = _take(sums.flatten(1), forest.outputs).movedim(0, -1).contiguous()
    return torch.unflatten(wanted, -1, values.shape[2:]).to(values.dtype)


def _take(table: Tensor, indices: Tensor) -> Tensor:
    """Gives `table[:, indices]`, with a gradient that a CPU adds up in a fixed order."""
    return torch.unflatten(table.index_select(1, indices.flatten()), 1, indices.shape)


def _toeplitz(kernel: Tensor) -> Tensor:
    """From (channel, lag) to (channel, j, i), with the kernel at lag i - j, and 0 where j > i."""
    places = torch.arange(kernel.shape[1], device=kernel.device)
    return _take(nn.functional.pad(kernel, (1, 0)), (places - places[:, None] + 1).clamp(min=0))
