"""Scores attention heads for induction, and ablates them at the input of the output projection."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from icl_tasks.errors import IclError
from icl_tasks.experiments.ablation import Head, HeadShare, heads_of_share, spelled
from model_adapters.architectures import find_parts, why_never_shared
from model_adapters.engine.attention import safe_kernels
from model_adapters.interventions import hooked
from model_adapters.interventions.recording import attention_scores, observe

_BATCH_TOKENS = 768
_SEQUENCES = 10
_PERIOD = 50
_TOKEN_IDS = 10_000  # the first tenth of them is left out: bytes, and the most common words
_SEED = 0


def repeated_sequences(vocabulary: int) -> list[list[int]]:
    """Draws random tokens, the same on every call, and writes each sequence twice."""
    end = min(vocabulary, _TOKEN_IDS)
    drawn = np.random.RandomState(_SEED).randint(end // 10, end, (_SEQUENCES, _PERIOD))
    return [2 * tokens for tokens in drawn.tolist()]


def induction_scores(model: Any, vocabulary: int, window: int) -> Tensor:
    """Olsson et al.'s score, as layers by heads. One layer's attention is held at a time."""
    layers = len(find_parts(model).blocks)
    if reason := why_never_shared(model):
        raise IclError(f"This model has no induction scores: {reason}. Choose another.")
    if window < 2 * _PERIOD:
        raise IclError(
            f"Induction scores need a window of {2 * _PERIOD} tokens, and this model's is "
            f"{window}. Raise max_length, or choose another model."
        )
    by_layer: list[Tensor] = []
    for tokens in repeated_sequences(vocabulary):
        observe(model, tokens, lambda *layer: by_layer.append(_of_layer(*layer).cpu()))
    scores = torch.stack(by_layer).view(_SEQUENCES, layers, -1).mean(0)
    if scores.isnan().any():
        raise IclError(
            "The model's attention is NaN. Half precision can overflow: add dtype=float32 to "
            "--model_args, and check the weights."
        )
    return scores


def _of_layer(query: Tensor, key: Tensor, more: Mapping[str, Any]) -> Tensor:
    """Each head's mean attention from the second half to the token after the earlier copy."""
    positions = torch.arange(2 * _PERIOD, device=query.device)
    back = positions[_PERIOD:, None] - positions
    unseen = (back < 0) | (back >= (more.get("sliding_window") or len(positions)))
    scores = attention_scores(query[0, :, _PERIOD:], key[0], more["scaling"])
    return scores.masked_fill(unseen, -torch.inf).softmax(-1)[:, back == _PERIOD - 1].mean(-1)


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
