"""The paper's form: the sum of eta^(t-i) v_i, over the tokens i < t that t attends to."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor

from model_adapters.engine.attention import TreeWalk
from model_adapters.engine.slots import SlotWalk
from model_adapters.moattn.decay import Decay, Momentum, without_autocast
from model_adapters.moattn.scan import plan_scan, scanned
from model_adapters.moattn.tree import TreeSum, slot_sum


@dataclass(frozen=True)
class FixedForm:
    """Plans the sum for one eta. All layers and channels share its weights."""

    decay: Decay
    device: torch.device

    def over_texts(self, real: Tensor, texts: Tensor) -> Momentum:
        scan = plan_scan(self.decay, real, texts)
        return lambda new, _all, _layer: scanned(scan, new)

    def over_rows(self, visible: Tensor) -> Momentum:
        counts = visible.cumsum(-1, dtype=torch.int32)
        steps = counts[..., -1:] - counts  # the last token that a query sees is itself
        return partial(_sum_rows, self.decay(steps, visible & (steps > 0)))

    def over_tree(self, walk: TreeWalk) -> Momentum:
        return TreeSum(self.decay, walk, self.device)

    def over_slots(self, walk: SlotWalk) -> Momentum:
        return slot_sum(self.decay, walk, self.device)


def _sum_rows(weights: Tensor, new: Tensor, values: Tensor, _layer: Any) -> Tensor:
    weights = weights.to(values.device)
    with without_autocast(values):
        sums = torch.einsum("bqk,bhkd->bqhd", weights, values.to(weights.dtype))
    return sums.to(new.dtype)
