"""Measures each head's indirect effect, and sums the best heads into a function vector.

Only a prompt's last token differs between the heads' trials, so the rest is computed once.
"""

import math
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from icl_tasks.experiments.function_vectors import TOP_HEADS, HeadPrompts
from icl_tasks.experiments.induction import Head, Scores, ranked_heads
from icl_tasks.experiments.vectors import Marked
from model_adapters.interventions import hooked
from model_adapters.interventions.patches import HeadPatch, once_below_patches
from model_adapters.parts import find_attention, find_blocks, output_projections, tokenwise_modules
from model_adapters.scoring import score
from model_adapters.workload import Workload


def head_effects(
    lm: Any, prompts: HeadPrompts, like: Any
) -> tuple[dict[int, Tensor], dict[Marked, Scores]]:
    """Gives each layer's mean outputs, a row for each head, and their effects on each prompt.

    `like` is a request of the task that the prompts are for.
    """
    clean, permuted = ([*map(like.with_request, of)] for of in (prompts.clean, prompts.permuted))
    means, projections = _mean_outputs(lm, clean), output_projections(lm.model)
    patches = [
        HeadPatch(projections[layer], layer, head, mean)
        for layer, by_head in means.items()
        for head, mean in enumerate(by_head)
    ]
    trials = [None, *patches]
    work = Workload(lm, [prompt for prompt in permuted for _ in trials], trials * len(permuted))
    hook = partial(once_below_patches, tokenwise_modules(lm.model))
    answers = work.answers(score(lm, work, "Measuring indirect effects", [hook]))
    chances, effects = (math.exp(total) for total, _ in answers), dict[Marked, Scores]()
    heads = [means.get(layer, ()) for layer in range(len(find_blocks(lm.model)))]
    for prompt in prompts.permuted:
        unpatched = next(chances)
        effects[prompt] = [[next(chances) - unpatched for _ in of_layer] for of_layer in heads]
    return means, effects


@torch.no_grad()
def function_vector(
    model: Any, means: Mapping[int, Tensor], effects: Scores
) -> tuple[list[Head], Tensor]:
    """The best heads, and the sum of their means through their projections, with no bias."""
    heads, total = ranked_heads(effects)[:TOP_HEADS], torch.zeros(())
    for layer, number in heads:
        inputs = torch.zeros(2, *means[layer].shape, dtype=model.dtype, device=means[layer].device)
        inputs[1, number] = means[layer][number]
        bias, output = output_projections(model)[layer](inputs.flatten(1)[None])[0].float().cpu()
        total = total + output - bias
    return heads, total


def _mean_outputs(lm: Any, requests: Sequence[Any]) -> dict[int, Tensor]:
    projections, outputs = output_projections(lm.model), [dict[int, Tensor]() for _ in requests]
    readers = [partial(_read_heads, projections, by_layer) for by_layer in outputs]
    list(score(lm, Workload(lm, requests, readers), "Averaging the heads' outputs"))
    return {
        layer: torch.stack([each[layer] for each in outputs]).mean(0).view(attention.heads, -1)
        for layer, attention in find_attention(lm.model).items()
    }


def _read_heads(
    projections: Mapping[int, nn.Module], outputs: dict[int, Tensor], rows: list[int]
) -> AbstractContextManager[Any]:
    """Keeps each layer's heads' outputs at a token. A `Patch`, given its first two arguments."""

    def keep(layer: int, _projection: nn.Module, inputs: tuple[Tensor]) -> None:
        outputs[layer] = inputs[0][0, rows[0]].to(torch.float32, copy=True)

    return hooked(p.register_forward_pre_hook(partial(keep, n)) for n, p in projections.items())
