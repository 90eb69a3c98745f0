"""Olsson et al.'s induction score: a head's attention to what followed this token last time."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from icl_tasks.errors import IclError
from model_adapters.architectures import find_parts, why_never_shared
from model_adapters.interventions.recording import attention_scores, observe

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
    """Scores each head, as layers by heads. One layer's attention is held at a time."""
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
