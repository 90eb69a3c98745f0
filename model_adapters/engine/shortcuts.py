"""Work that scoring can leave out of a model's forward pass, with no change to a score."""

import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from icl_tasks.attributes import replaced
from model_adapters import architectures
from model_adapters.engine.logits import OutputLayer, float32_logits

_GELU_LINEAR = 2 * math.sqrt(2 / math.pi)
_GELU_CUBIC = 0.044715 * _GELU_LINEAR


class Shortcuts:
    """Makes a model's passes cheaper: a fused GELU, and its last layers only on scored rows.

    The logits are in float32, whatever the model's precision.
    """

    def __init__(self, model: Any) -> None:
        self._model = model
        self._head = architectures.bare_output_layer(model) if model.device.type == "cpu" else None
        self._output_layer = OutputLayer(self._head) if self._head else None
        self._activations = architectures.slow_gelus(model)
        self._last = architectures.last_feed_forward(model)

    @contextmanager
    def for_rows(self, rows: Tensor) -> Iterator[None]:
        """Applies them to one call on one sequence, of whose outputs only `rows` are used."""
        forwards: dict[nn.Module, Callable[..., Tensor]] = dict.fromkeys(self._activations, _gelu)
        forwards |= {module: partial(_on_rows, module.forward, rows) for module in self._last}
        if self._head:
            forwards[self._head] = lambda hidden: hidden
        with float32_logits(self._model), ExitStack() as stack:
            for module, forward in forwards.items():
                stack.enter_context(replaced(module, "forward", forward))
            yield

    def logits(self, output: Tensor) -> Iterable[Tensor]:
        """Finishes what such a call returned as logits, which may lack the output layer."""
        return self._output_layer(output) if self._output_layer else [output]


def _on_rows(forward: Callable[[Tensor], Tensor], rows: Tensor, states: Tensor) -> Tensor:
    """Runs `forward` on `rows` only. The others stay zero, since no later layer reads them."""
    # Mixtures of experts cannot run on no rows at all.
    rows = rows.to(states.device) if len(rows) else states.new_zeros(1, dtype=torch.long)
    some = forward(states.index_select(-2, rows))
    whole = some.new_zeros(*states.shape[:-1], some.shape[-1])
    return whole.index_copy_(-2, rows.to(some.device), some)


def _gelu(x: Tensor) -> Tensor:
    """GPT-2's activation, in as few operations as the device allows."""
    if x.device.type != "cpu" or x.dtype != torch.float32:
        return nn.functional.gelu(x, approximate="tanh")
    # (1 + tanh u) / 2 is sigmoid 2u, and a CPU has the faster sigmoid.
    inner = torch.addcmul(x.new_tensor(_GELU_LINEAR), x, x, value=_GELU_CUBIC)
    return inner.mul_(x).sigmoid_().mul_(x)
