"""The output layer, and from its logits the few log-probabilities that a pass was run for.

The layer works in float32 even in a half-precision model: logits near 800, as Pythia's are, lie 0.5
apart in float16, so that options tie. Two half-precision numbers have an exact product in float32,
so matrix units that sum in float32 lose nothing. Only a block of weights is ever held in float32.
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from functools import cache, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from icl_tasks.attributes import replaced
from model_adapters.architectures import forward_name, is_plain_linear
from model_adapters.engine.sequences import Read

_BUFFER_BYTES = 2**26
# Few enough to stay in a CPU's cache. A GPU wants fewer calls.
_VOCABULARY_BLOCK = {"cpu": 1024}
_SOFTMAX_ROWS = {"cpu": 64}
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
    """The layer's output in float32 or finer. `logits` is a buffer that it may be written into."""
    dtype, kind = torch.promote_types(head.weight.dtype, torch.float32), hidden.device.type
    is_half = hidden.dtype == head.weight.dtype != dtype
    rows, words = hidden.flatten(0, -2), len(head.weight)
    with torch.autocast(kind, enabled=False):
        if is_half and _sums_in_float32(hidden.device, hidden.dtype):
            logits = torch.mm(rows, head.weight.T, out_dtype=dtype)
        else:
            logits = rows.new_empty(len(rows), words, dtype=dtype) if logits is None else logits
            block = words if head.weight.dtype == dtype else _VOCABULARY_BLOCK.get(kind, 8192)
            blocks = zip(
                torch.split(head.weight, block), torch.split(logits, block, 1), strict=True
            )
            is_exact = is_half and hidden.dtype == torch.bfloat16
            with _products_in_bfloat16() if is_exact else nullcontext():
                rows = rows.to(dtype)
                for weight, part in blocks:
                    torch.mm(rows, weight.to(dtype).T, out=part)
        logits = logits if head.bias is None else logits.add_(head.bias)
    return logits.view(*hidden.shape[:-1], words)


@cache
def _sums_in_float32(device: torch.device, dtype: torch.dtype) -> bool:
    """Whether the device has a float32 product of half-precision matrices, as recent GPUs do."""
    ones = torch.ones(8, 2049, device=device, dtype=dtype)  # a sum that neither half type holds
    try:
        return bool((torch.mm(ones, ones.T, out_dtype=torch.float32) == len(ones.T)).all())
    except RuntimeError:
        return False


@contextmanager
def _products_in_bfloat16() -> Iterator[None]:
    """Lets a CPU's matrix units take float32 matrices. They round the factors, but not the sums."""
    settings = torch.backends.mkldnn.matmul  # type: ignore[attr-defined]
    before, settings.fp32_precision = settings.fp32_precision, "bf16"
    try:
        yield
    finally:
        settings.fp32_precision = before


class OutputLayer:
    """Computes logits into one buffer, which on a CPU takes half the time."""

    def __init__(self, head: nn.Linear) -> None:
        self._head, dtype = head, torch.promote_types(head.weight.dtype, torch.float32)
        rows = max(_BUFFER_BYTES // (len(head.weight) * dtype.itemsize), 1)
        self._buffer = head.weight.new_empty(rows, len(head.weight), dtype=dtype)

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
    _, rows, targets = zip(*reads, strict=True)
    places = np.unique(rows, return_inverse=True)[1]
    order = places.argsort()
    places, start, values = places[order], 0, []
    wanted = torch.from_numpy(np.stack([places, np.take(targets, order), order.argsort()]))
    for part in parts:
        wanted = wanted.to(part.device, non_blocking=True)
        for logits in torch.split(part, _SOFTMAX_ROWS.get(part.device.type, 1024)):
            stop = start + logits.shape[0]
            these, tokens, _ = wanted[:, slice(*places.searchsorted((start, stop)))]
            values.append(_read(logits, these - start, tokens))
            start = stop
    return torch.cat(values, dim=1)[:, wanted[2]]


def _read(logits: Tensor, rows: Tensor, targets: Tensor) -> Tensor:
    # It must be hf's own kernel, on whole rows. Its rounding favours every token by about 1e-5,
    # so a more exact sum leaves hf's scores by more than 0.001 on a long continuation.
    logprobs = logits.log_softmax(1, dtype=torch.promote_types(logits.dtype, torch.float32))
    is_likeliest = logits.max(dim=1).indices[rows] == targets
    return torch.stack([logprobs[rows, targets], is_likeliest.to(logprobs.dtype)])
