"""The learned form: each channel of the values has its own kernel, a mixture of eight decays.

    added[t, c] = sum over j = 0..t of K[c, j] * v[t - j, c]
    K[c, j]     = sum over n of gains[c, n] * sigmoid(decay_logits[c, n]) ** j / sqrt(channels)

Within a chunk that is a product with a Toeplitz matrix. What came before the chunk enters through
eight states a channel. No power is above 1 and nothing is divided, so it is stable at any length.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from transformers import initialization

from model_adapters.engine.attention import TreeWalk
from model_adapters.moattn.decay import Momentum, powers, without_autocast
from model_adapters.moattn.forest import (
    Forest,
    forest_of_rows,
    forest_of_texts,
    last_path,
    plan_forest,
)

DECAYS = 8
PARAMETERS = {"decay_logits": 0.2, "gains": 1.0}
"""What each layer gains, with the standard deviation of its first values."""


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
        forest = forest_of_texts(*(x.expand(self.batch, -1) for x in (real, texts))).to(self.device)
        return lambda new, _all, layer: forest_sum(forest, new, layer)

    def over_rows(self, visible: Tensor) -> Momentum:
        forest = forest_of_rows(visible.expand(self.batch, -1, -1)).to(self.device)
        return lambda _new, values, layer: forest_sum(forest, values.transpose(1, 2), layer)

    def over_tree(self, walk: TreeWalk) -> Momentum:
        """Plans a pass below the part of the current path that it continues."""
        positions = walk.current.positions
        kept, depths = positions[0], np.append(np.arange(positions[0]), positions)
        nodes = np.arange(len(depths))
        forest = plan_forest(depths, nodes, nodes[None, kept:]).to(self.device)
        path = torch.from_numpy(nodes[last_path(depths)]).to(self.device)
        carried = walk.carried[LearnedForm]

        def sums(new: Tensor, _all: Tensor, layer: Any) -> Tensor:
            values = torch.cat([carried[layer.layer_idx][:, :kept], new], 1) if kept else new
            carried[layer.layer_idx] = values[:, path.to(values.device)]
            return forest_sum(forest, values, layer)

        return sums


def forest_sum(forest: Forest, values: Tensor, layer: Any) -> Tensor:
    """The sums that `forest` wants of `values` (batch, token, head, size), in their type."""
    forest, dtype = forest.to(values.device), torch.promote_types(values.dtype, torch.float32)
    # From here on the channel comes first, so that each product is one batched call.
    tokens = nn.functional.pad(values.flatten(2).flatten(0, 1).T.to(dtype), (1, 0)).contiguous()
    log_decays = nn.functional.logsigmoid(layer.decay_logits.to(dtype))[:, None]
    gains = layer.gains.to(dtype)[:, None] / math.sqrt(len(tokens))
    lags = torch.arange(forest.forwards.shape[1] + 1, device=values.device)

    with without_autocast(values):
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
