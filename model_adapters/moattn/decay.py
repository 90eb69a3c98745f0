"""The weights of the sum: powers of eta, in float32 or better."""

import math
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from transformers.utils.generic import maybe_autocast


@dataclass(frozen=True)
class Decay:
    eta: float
    dtype: torch.dtype
    """Of the weights, and so of the sums."""

    def __call__(self, steps: Tensor, where: Tensor) -> Tensor:
        """Gives eta ** steps at `where`, and 0 elsewhere.

        A power below 1/128 of the type's epsilon is 0 too. That is lost in rounding, and products
        of such powers would be denormal numbers, which slow a CPU many times over.
        """
        floor = math.log(torch.finfo(self.dtype).eps / 128)
        exponents = steps.to(self.dtype) * (math.log(self.eta) if self.eta else 2 * floor)
        return exponents.clamp(floor, 0).exp() * (where & (exponents > floor))


def without_autocast(values: Tensor) -> AbstractContextManager[Any]:
    context: AbstractContextManager[Any] = maybe_autocast(values.device.type, enabled=False)
    return context
