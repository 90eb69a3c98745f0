"""Ablates attention heads: replaces their slices of the input of the output projection."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from icl_tasks.errors import IclError
from icl_tasks.experiments.ablation import Head, HeadShare, heads_of_share, spelled
from model_adapters.architectures import find_parts
from model_adapters.engine.attention import safe_kernels
from model_adapters.interventions import hooked

_BATCH_TOKENS = 768


def ablated(model: Any, heads: Sequence[Head], means: Tensor | None) -> AbstractContextManager[Any]:
    """Replaces the heads' outputs at every position, by zero or by those of `mean_outputs`."""
    parts = find_parts(model)

    def hook(layer: int) -> Any:
        chosen = torch.tensor([[Head(layer, n) in heads] for n in range(parts.heads)])
        values = torch.zeros(()) if means is None else means[layer].view(parts.heads, -1)
        replace = partial(_replace, chosen.to(model.device), values.to(model.device))
        return parts.output_projections[layer].register_forward_pre_hook(replace)

    return hooked(map(hook, {head.layer for head in heads}))


def _replace(chosen: Tensor, values: Tensor, _: nn.Module, inputs: tuple[Tensor]) -> Tensor:
    by_head = torch.unflatten(inputs[0], -1, (len(chosen), -1))
    return torch.where(chosen.to(by_head.device), values.to(by_head), by_head).flatten(-2)


@torch.no_grad()
def mean_outputs(model: Any, texts: Sequence[Sequence[int]]) -> Tensor:
    """Averages the heads' outputs over all tokens of the texts. A layer's heads share a row."""
    projections = find_parts(model).output_projections
    totals: list[Any] = [0] * len(projections)

    def add(layer: int, real: Tensor, _: nn.Module, inputs: tuple[Tensor]) -> None:
        totals[layer] += inputs[0][real.to(inputs[0].device)].float().sum(0).cpu()

    left = sorted(map(torch.tensor, texts), key=len, reverse=True)
    while left:
        count = max(_BATCH_TOKENS // len(left[0]), 1)
        tokens = nn.utils.rnn.pad_sequence(left[:count], batch_first=True, padding_value=-1)
        tokens, left = tokens.to(model.device), left[count:]
        hooks = [partial(add, layer, tokens >= 0) for layer in range(len(projections))]
        with safe_kernels(), hooked(map(nn.Module.register_forward_pre_hook, projections, hooks)):
            # No real token attends to the padding, which follows it.
            mask = torch.ones_like(tokens)
            model.base_model(input_ids=tokens.clamp(min=0), attention_mask=mask, use_cache=False)
    return torch.stack(totals) / sum(map(len, texts))


def choose_heads(
    model: Any, asked: tuple[Head, ...] | HeadShare, scores: Callable[[], list[list[float]]]
) -> tuple[Head, ...]:
    """Finds the heads that `ablate` names. `scores` gives the induction scores, if needed."""
    if isinstance(asked, HeadShare):
        return heads_of_share(asked, scores())
    parts = find_parts(model)
    layers, each = len(parts.blocks), parts.heads
    if unknown := [head for head in asked if head.layer >= layers or head.number >= each]:
        raise IclError(
            f"This model has no head {spelled(unknown)}. Its heads are L0H0 to "
            f"{Head(layers - 1, each - 1)}: both numbers count from 0."
        )
    return asked
