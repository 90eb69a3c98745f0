"""Scores attention heads for induction, and ablates them at the input of the output projection."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from icl_tasks.errors import IclError
from icl_tasks.experiments.induction import Head, spelled
from model_adapters.architectures import why_never_shared, without_adapter
from model_adapters.engine.attention import safe_kernels
from model_adapters.interventions import hooked
from model_adapters.parts import check_weights, find_attention, find_blocks, output_projections
from model_adapters.tracing import Attended, watch_attention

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


@torch.no_grad()
def induction_scores(model: Any, vocabulary: int, window: int) -> list[list[float]]:
    """Olsson et al.'s score for each head of each layer. A layer without attention has none."""
    if reason := why_never_shared(model):
        raise IclError(f"This model has no induction scores: {reason}. Choose another.")
    if window < 2 * _PERIOD:
        raise IclError(
            f"Induction scores need a window of {2 * _PERIOD} tokens, and this model's is "
            f"{window}. Raise max_length, or choose another model."
        )
    check_weights(model)
    totals: dict[nn.Module, Any] = defaultdict(int)

    def add(layer: Attended) -> None:
        """Adds the mean attention from the second half to the token after the earlier copy."""
        totals[layer.module] += layer.weights[0].diagonal(1 - _PERIOD, 1, 2)[:, 1:].mean(1).cpu()

    for tokens in repeated_sequences(vocabulary):
        watch_attention(model, tokens, add)
    if any(total.isnan().any() for total in totals.values()):
        raise IclError(
            "The model's attention is NaN. Half precision can overflow: add dtype=float32 to "
            "--model_args, and check the weights."
        )
    scores = {n: (totals[a.module] / _SEQUENCES).tolist() for n, a in find_attention(model).items()}
    return [scores.get(layer, []) for layer in range(len(find_blocks(model)))]


def ablated(
    model: Any, heads: Sequence[Head], means: Mapping[int, Tensor] | None
) -> AbstractContextManager[Any]:
    """Replaces the heads' outputs at every position, by zero or by those of `mean_outputs`."""
    attentions, projections = find_attention(model), output_projections(model)

    def hook(layer: int) -> Any:
        chosen = torch.tensor([[Head(layer, n) in heads] for n in range(attentions[layer].heads)])
        values = torch.zeros(()) if means is None else means[layer].view(len(chosen), -1)
        replace = partial(_replace, chosen.to(model.device), values.to(model.device))
        return projections[layer].register_forward_pre_hook(replace)

    return hooked(map(hook, {head.layer for head in heads}))


def _replace(chosen: Tensor, values: Tensor, _: nn.Module, inputs: tuple[Tensor]) -> Tensor:
    by_head = torch.unflatten(inputs[0], -1, (len(chosen), -1))
    return torch.where(chosen.to(by_head.device), values.to(by_head), by_head).flatten(-2)


@torch.no_grad()
def mean_outputs(model: Any, texts: Sequence[Sequence[int]]) -> dict[int, Tensor]:
    """Averages the heads' outputs over all tokens of the texts. A layer's heads share a row."""
    if reason := why_never_shared(model):
        raise IclError(f"This model's heads have no mean here: {reason}. Use ablation=zero.")
    projections, body = output_projections(model), without_adapter(model).base_model
    totals: dict[int, Any] = defaultdict(int)

    def add(layer: int, real: Tensor, _: nn.Module, inputs: tuple[Tensor]) -> None:
        totals[layer] += inputs[0][real.to(inputs[0].device)].float().sum(0).cpu()

    left = sorted(map(torch.tensor, texts), key=len, reverse=True)
    while left:
        count = max(_BATCH_TOKENS // len(left[0]), 1)
        tokens = nn.utils.rnn.pad_sequence(left[:count], batch_first=True, padding_value=-1)
        tokens, left = tokens.to(model.device), left[count:]
        adders = {each: partial(add, layer, tokens >= 0) for layer, each in projections.items()}
        with safe_kernels(), hooked(p.register_forward_pre_hook(f) for p, f in adders.items()):
            # No real token attends to the padding, which follows it.
            mask = torch.ones_like(tokens)
            body(input_ids=tokens.clamp(min=0), attention_mask=mask, use_cache=False)
    return {layer: total / sum(map(len, texts)) for layer, total in totals.items()}


def check_heads(model: Any, asked: Sequence[Head]) -> None:
    """Refuses heads that the model lacks, and a model whose heads cannot be ablated."""
    counts = {layer: find_attention(model)[layer].heads for layer in output_projections(model)}
    if unknown := [head for head in asked if head.number >= counts.get(head.layer, 0)]:
        ends = [f"{Head(layer, 0)} to {Head(layer, count - 1)}" for layer, count in counts.items()]
        if len(set(counts.values())) == 1 and len(counts) == len(find_blocks(model)):
            ends = [f"L0H0 to {Head(len(counts) - 1, counts[0] - 1)}"]
        raise IclError(
            f"This model has no head {spelled(unknown)}. Its heads are {', '.join(ends)}: both "
            "numbers count from 0."
        )
