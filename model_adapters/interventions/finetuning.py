"""Dai et al.'s finetuning: one SGD step on each demonstration, for keys and values only.

The model's own weights are never written. Float32 copies of the key and value projections stand in
for them, which also keeps updates that half precision would round away.
"""

import math
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from statistics import fmean
from typing import Any

import torch
from torch import Tensor, nn
from transformers.pytorch_utils import Conv1D

from icl_tasks.attributes import replaced
from icl_tasks.errors import IclError
from icl_tasks.experiments.dual.experiment import Demonstrations, Descent
from icl_tasks.progress import progress
from icl_tasks.protocol.tokens import Tokens
from model_adapters.architectures import ModelParts, find_parts
from model_adapters.engine.attention import safe_kernels
from model_adapters.interventions import hidden_states, hooked

_LOSS_SCALE = 64  # keeps float16 gradients from underflowing, and rounds nothing
_CHECKED_DEMOS = 8
_DIVERGED = 1.25  # the loss on demonstrations after training on them, over that before


class DivergedError(IclError):
    """The learning rate is too high."""

    def __init__(self, rate: float, sign: str) -> None:
        super().__init__(
            f"Finetuning diverged at the learning rate {rate:g}: {sign}. Lower icl_ft_lr, to "
            f"{rate / 10:g} for example, or set it to search."
        )


@contextmanager
def finetuned(
    model: Any,
    drawn: Demonstrations,
    rate: float,
    descent: Descent,
    before_step: Callable[[Tokens], None] = lambda _: None,
    title: str | None = None,
) -> Iterator[None]:
    """Trains `model` on the demonstrations, for the length of the block. `title` is its bar's."""
    parts = find_parts(model)
    sequences = [drawn.bos.tokens + demo.answered for demo in drawn.demos]

    def loss(tokens: Tokens) -> Tensor:
        row = torch.tensor([tokens], device=model.device)
        with safe_kernels():
            if descent == "layer_causal":
                return _layer_causal_loss(model, parts, row)
            return _cross_entropy(model(input_ids=row, use_cache=False).logits, row)

    @torch.no_grad()
    def mean_loss() -> float:
        return fmean([loss(tokens).item() for tokens in sequences[:_CHECKED_DEMOS]] or [0])

    with ExitStack() as stack:
        with torch.inference_mode(False):  # a caller's validation loop may have it on
            weights = [
                weight
                for layer, moving in parts.projections.items()
                for weight in stack.enter_context(_standing_in(layer, moving, rate))
            ]
        if not math.isfinite(start := mean_loss()):
            raise IclError(
                f"The model's loss on the demonstrations is {start} before any finetuning. Half "
                "precision can overflow: add dtype=float32 to --model_args, and check the weights."
            )
        for step, tokens in enumerate(progress(title, sequences), start=1):
            before_step(tokens)
            with torch.inference_mode(False), torch.enable_grad():
                value = loss(tokens)
                torch.autograd.backward(value * _LOSS_SCALE, inputs=weights)
            if not value.isfinite():
                raise DivergedError(rate, f"the loss of step {step} is {value.item()}")
        if not (end := mean_loss()) <= _DIVERGED * start:
            raise DivergedError(rate, f"its loss rose from {start:.3g} to {end:.3g}")
        if not rate or not sequences:
            stack.close()  # the copies round otherwise than half precision, which is no update
        yield


@contextmanager
def _standing_in(layer: Any, moving: Tensor, rate: float) -> Iterator[list[nn.Parameter]]:
    """Swaps in copies of the layer's weights, each of which descends once it has a gradient."""
    weight = getattr(layer, "weight", None)
    if type(layer) not in (nn.Linear, Conv1D) or type(weight) is not nn.Parameter or weight.is_meta:
        raise IclError(
            "Finetuning needs plain key and value weights in memory, and this model's are "
            f"quantised, adapted, sharded or offloaded ({type(layer).__name__}). Load it without "
            "that; parallelize=True can spread it over several GPUs."
        )
    copies = {
        name: nn.Parameter(weight.detach().to(torch.float32, copy=True))
        for name, weight in layer.named_parameters()
    }
    steps = moving.to(layer.weight.device) * (rate / _LOSS_SCALE)
    for weight in copies.values():
        by_row = weight.ndim == 2 and not isinstance(layer, Conv1D)
        weight.register_post_accumulate_grad_hook(  # type: ignore[no-untyped-call]
            partial(_descend, steps[:, None] if by_row else steps)
        )
    with (
        replaced(layer, "_parameters", layer._parameters | copies),
        replaced(layer, "forward", partial(_in_float32, layer.forward)),
    ):
        yield list(copies.values())


@torch.no_grad()
def _descend(steps: Tensor, weight: Any) -> None:
    weight.addcmul_(weight.grad, steps, value=-1)
    weight.grad = None


def _in_float32(forward: Callable[[Tensor], Tensor], states: Tensor) -> Tensor:
    kind = states.device.type
    dtype = torch.get_autocast_dtype(kind) if torch.is_autocast_enabled(kind) else states.dtype
    with torch.autocast(kind, enabled=False):
        return forward(states.float()).to(dtype)


def _layer_causal_loss(model: Any, parts: ModelParts, tokens: Tensor) -> Tensor:
    """Deutch et al.'s loss: each block learns from its own output, and from no later block's."""
    outputs: list[Tensor] = []

    def hooks(block: nn.Module) -> Iterator[Any]:
        yield block.register_forward_pre_hook(lambda _, x: (x[0].detach(), *x[1:]))
        yield block.register_forward_hook(lambda _, __, out: outputs.append(hidden_states(out)))

    with hooked(hook for block in parts.blocks for hook in hooks(block)):
        model.base_model(input_ids=tokens, use_cache=False)
    return torch.stack([_cross_entropy(parts.read_out(out), tokens) for out in outputs]).sum()


def _cross_entropy(logits: Tensor, tokens: Tensor) -> Tensor:
    return nn.functional.cross_entropy(logits[0, :-1].float(), tokens[0, 1:].to(logits.device))
