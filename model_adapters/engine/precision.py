"""Takes the output layer of a half-precision model in float32.

Logits near 800, as Pythia's are, lie 0.5 apart in float16, so that options tie. Only a block of
the layer's weights is ever held in float32.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from icl_tasks.attributes import replaced

_VOCABULARY_BLOCK = {"cpu": 1024}  # few enough to stay in its cache; a GPU wants fewer calls
_OF_PEFT = ("base_layer", "original_module", "modules_to_save")


@contextmanager
def float32_logits(model: Any) -> Iterator[None]:
    """Makes the output layer work in float32, and so all that the model then does to the logits.

    A layer that does so already is left alone, as is a quantised or sharded one.
    """
    kind = model.device.type
    mixed = torch.amp.is_autocast_available(kind) and torch.is_autocast_enabled(kind)
    rounded = {torch.float16, torch.bfloat16, *[torch.float32] * mixed}
    with ExitStack() as stack:
        for layer in _plain_layers(model.get_output_embeddings()):
            # accelerate's hooks, which move tensors between devices, call _old_forward.
            name = "_old_forward" if hasattr(layer, "_old_forward") else "forward"
            is_stock = name != "forward" or name not in vars(layer)
            if is_stock and layer.weight.dtype in rounded:
                stack.enter_context(replaced(layer, name, partial(_forward, layer)))
        yield


def logits_dtype(head: nn.Linear) -> torch.dtype:
    """The type of the logits: float32, unless the weights are finer still."""
    return torch.promote_types(head.weight.dtype, torch.float32)


def write_logits(head: nn.Linear, hidden: Tensor, logits: Tensor) -> Tensor:
    """Fills `logits` with the layer's output, computed in their type a block at a time."""
    dtype, kind = logits.dtype, logits.device.type
    hidden, block = hidden.to(dtype), _VOCABULARY_BLOCK.get(kind, 8192)
    weights, parts = torch.split(head.weight, block), torch.split(logits, block, dim=-1)
    biases = [None] * len(parts) if head.bias is None else torch.split(head.bias.to(dtype), block)
    converts = head.weight.dtype != dtype
    with torch.autocast(kind, enabled=False):
        for part, weight, bias in zip(parts, weights, biases, strict=True):
            part.copy_(nn.functional.linear(hidden, weight.to(dtype) if converts else weight, bias))
    return logits


def _forward(head: nn.Linear, hidden: Tensor) -> Tensor:
    logits = hidden.new_empty(*hidden.shape[:-1], len(head.weight), dtype=logits_dtype(head))
    return write_logits(head, hidden, logits)


def _plain_layers(head: nn.Module | None) -> Iterator[nn.Linear]:
    """The head, or the full layers in PEFT's wrapper of it, if their weights are plain numbers."""
    for name, layer in head.named_modules() if head is not None else ():
        is_whole = name.partition(".")[0] in ("", *_OF_PEFT)
        if is_whole and type(layer) is nn.Linear and type(layer.weight) is nn.Parameter:
            yield layer
