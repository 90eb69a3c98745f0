"""Dai et al.'s finetuning: one SGD step on each demonstration, for keys and values only.

The model's own weights are never written. Float32 copies of the key and value projections stand in
for them, which also keeps updates that half precision would round away.
"""

import math
from collections import defaultdict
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
from model_adapters.engine.attention import safe_kernels
from model_adapters.parts import key_value_projections, read_out, residual_blocks
from model_adapters.tracing import call_on, calls_of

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
    projections = key_value_projections(model)
    blocks = residual_blocks(model) if descent == "layer_causal" else []
    _check_adapters(model, [linear for layer in projections.values() for linear in layer])
    sequences = [drawn.bos.tokens + demo.answered for demo in drawn.demos]

    def losses(tokens: Tokens) -> list[Tensor]:
        """The model's loss, or for Deutch et al.'s descent that of each block's output."""
        with safe_kernels():
            if not blocks:
                return [_cross_entropy(call_on(model, tokens, logits=True), tokens)]
            with calls_of(blocks) as calls:
                call_on(model, tokens)
            return [
                _cross_entropy(read_out(model, blocks, tokens, c.output), tokens) for c in calls
            ]

    @torch.no_grad()
    def mean_loss() -> float:
        return fmean([sum(map(float, losses(each))) for each in sequences[:_CHECKED_DEMOS]] or [0])

    with ExitStack() as stack:
        learners: defaultdict[int, list[nn.Parameter]] = defaultdict(list)  # by their loss
        with torch.inference_mode(False):  # a caller's validation loop may have it on
            for layer, linears in projections.items():
                for linear, moving in linears.items():
                    copies = stack.enter_context(_standing_in(linear, moving, rate))
                    learners[layer if blocks else 0] += copies
        if not math.isfinite(start := mean_loss()):
            raise IclError(
                f"The model's loss on the demonstrations is {start} before any finetuning. Half "
                "precision can overflow: add dtype=float32 to --model_args, and check the weights."
            )
        for step, tokens in enumerate(progress(title, sequences), start=1):
            before_step(tokens)
            with torch.inference_mode(False), torch.enable_grad():
                values = losses(tokens)
                for place, weights in learners.items():
                    torch.autograd.backward(values[place] * _LOSS_SCALE, inputs=weights)
            if not math.isfinite(total := sum(value.item() for value in values)):
                raise DivergedError(rate, f"the loss of step {step} is {total}")
            del values  # with the graphs of the blocks that learn nothing
        if not (end := mean_loss()) <= _DIVERGED * start:
            raise DivergedError(rate, f"its loss rose from {start:.3g} to {end:.3g}")
        if not rate or not sequences:
            stack.close()  # the copies round otherwise than half precision, which is no update
        yield


def _check_adapters(model: Any, linears: list[nn.Module]) -> None:
    """A plain LoRA only adds to a weight, so a step on that is a step on the merged weight."""
    for layer in (module for module in model.modules() if hasattr(module, "get_base_layer")):
        if layer.get_base_layer() in linears and getattr(layer, "lora_variant", None) != {}:
            raise IclError(
                "The adapter of this model's keys or values is no plain LoRA, so finetuning would "
                "not be that of the merged model. Merge it first, with merge_and_unload()."
            )


@contextmanager
def _standing_in(layer: Any, moving: Tensor, rate: float) -> Iterator[list[nn.Parameter]]:
    """Swaps in copies of the layer's weights, each of which descends once it has a gradient."""
    weight = getattr(layer, "weight", None)
    if type(layer) not in (nn.Linear, Conv1D) or type(weight) is not nn.Parameter or weight.is_meta:
        raise IclError(
            "Finetuning needs plain key and value weights in memory, and this model's are "
            f"quantised, sharded or offloaded ({type(layer).__name__}). Load it without "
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


def _cross_entropy(logits: Tensor, tokens: Tokens) -> Tensor:
    targets = torch.tensor(tokens[1:], device=logits.device)
    return nn.functional.cross_entropy(logits[0, :-1].float(), targets)
