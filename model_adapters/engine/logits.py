"""The output layer, and from its logits the few log-probabilities that a pass was run for.

The layer works in float32 even in a half-precision model: logits near 800, as Pythia's are, lie 0.5
apart in float16, so that options tie. Only a block of its weights is ever held in float32.
"""

import bisect
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from icl_tasks.attributes import replaced
from model_adapters.architectures import forward_name, is_plain_linear
from model_adapters.engine.sequences import Read

_BUFFER_BYTES = 2**26
# Few enough to stay in a CPU's cache. A GPU wants fewer calls.
_VOCABULARY_BLOCK = {"cpu": 1024}
_SOFTMAX_ROWS = {"cpu": 16}
_OF_PEFT = ("base_layer", "original_module", "modules_to_save")


@contextmanager
def float32_logits(model: Any) -> Iterator[None]:
    """Makes the output layer work in float32, and so all that the model then does to the logits.

    A layer that does so already is left alone, as is a quantised or sharded one.
    """
    kind = model.device.type
    mixed = torch.amp.is_autocast_available(kind) and torch.is_autocast_enabled(kind)
    rounded = {torch.float16, torch.bfloat16, *[torch.float32] * mixed}
    head = model.get_output_embeddings()
    with ExitStack() as stack:
        for name, layer in head.named_modules() if head is not None else ():
            is_whole = name.partition(".")[0] in ("", *_OF_PEFT)  # not an adapter's own part
            if is_whole and is_plain_linear(layer) and layer.weight.dtype in rounded:
                stack.enter_context(replaced(layer, forward_name(layer), partial(_logits, layer)))
        yield


def _logits(head: nn.Linear, hidden: Tensor, logits: Tensor | None = None) -> Tensor:
    """The layer's output in float32 or finer, a block at a time, written into `logits` if given."""
    dtype, kind = torch.promote_types(head.weight.dtype, torch.float32), hidden.device.type
    if logits is None:
        logits = hidden.new_empty(*hidden.shape[:-1], len(head.weight), dtype=dtype)
    hidden, block = hidden.to(dtype), _VOCABULARY_BLOCK.get(kind, 8192)
    weights, parts = torch.split(head.weight, block), torch.split(logits, block, dim=-1)
    biases = [None] * len(parts) if head.bias is None else torch.split(head.bias.to(dtype), block)
    converts = head.weight.dtype != dtype
    with torch.autocast(kind, enabled=False):
        for part, weight, bias in zip(parts, weights, biases, strict=True):
            part.copy_(nn.functional.linear(hidden, weight.to(dtype) if converts else weight, bias))
    return logits


class OutputLayer:
    """Computes logits block by block into one buffer, which on a CPU takes half the time."""

    def __init__(self, head: nn.Linear) -> None:
        self._head, dtype = head, torch.promote_types(head.weight.dtype, torch.float32)
        rows = max(_BUFFER_BYTES // (head.out_features * dtype.itemsize), 1)
        self._buffer = head.weight.new_empty(rows, head.out_features, dtype=dtype)

    def __call__(self, hidden: Tensor) -> Iterator[Tensor]:
        """The logits of some rows at a time. Each part overwrites the one before."""
        for rows in hidden.chunk(-(-len(hidden) // len(self._buffer))):
            yield _logits(self._head, rows, self._buffer[: len(rows)])


def scored_rows(reads: Sequence[Read]) -> list[int]:
    """The rows of a pass whose logits are needed, in order."""
    return sorted({read.row for read in reads})


def read_logits(parts: Iterable[Tensor], reads: Sequence[Read]) -> Tensor:
    """Looks up each read's log-probability, and below it 1 if its token is the likeliest.

    The two rows stay on the device. `parts`, one below the other, are the logits of
    `scored_rows(reads)`.
    """
    if not reads:
        return torch.empty(2, 0)
    place = {row: index for index, row in enumerate(scored_rows(reads))}
    ordered = sorted((place[read.row], read.target, index) for index, read in enumerate(reads))
    wanted, start, values = torch.tensor(ordered), 0, []
    for part in parts:
        wanted = wanted.to(part.device, non_blocking=True)
        rows, targets, _ = wanted.unbind(1)
        for logits in torch.split(part, _SOFTMAX_ROWS.get(part.device.type, 1024)):
            stop = start + logits.shape[0]
            these = slice(*(bisect.bisect_left(ordered, (row,)) for row in (start, stop)))
            values.append(_read(logits, rows[these] - start, targets[these]))
            start = stop
    return torch.cat(values, dim=1)[:, wanted[:, 2].argsort()]


def _read(logits: Tensor, rows: Tensor, targets: Tensor) -> Tensor:
    # It must be hf's own kernel, on whole rows. Its rounding favours every token by about 1e-5,
    # so a more exact sum leaves hf's scores by more than 0.001 on a long continuation.
    logprobs = logits.log_softmax(1, dtype=torch.promote_types(logits.dtype, torch.float32))
    likeliest = logits.max(dim=1).indices[rows] == targets
    return torch.stack([logprobs[rows, targets], likeliest.to(logprobs.dtype)])
