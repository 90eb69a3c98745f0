"""What both forms of the sum share. Its weights are powers of a decay, in float32 or better."""

import math
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

import torch
from torch import Tensor
from transformers.utils.generic import maybe_autocast

Momentum = Callable[[Tensor, Tensor, Any], Tensor]
"""From a layer's new values (batch, token, head, size), those with the cached ones before them
(batch, head, token, size) and the layer, to the sums, in the shape and type of the new values."""


def powers(exponents: Tensor) -> Tensor:
    """Gives e to the `exponents`, up to 1.

    A power below 1/128 of the type's epsilon is 0. That is lost in rounding, and products of such
    powers would be denormal numbers, which slow a CPU many times over.
    """
    floor = math.log(torch.finfo(exponents.dtype).eps / 128)
    return exponents.clamp(floor, 0).exp() * (exponents > floor)


def without_autocast(values: Tensor) -> AbstractContextManager[Any]:
    context: AbstractContextManager[Any] = maybe_autocast(values.device.type, enabled=False)
    return context
