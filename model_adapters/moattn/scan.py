"""The fixed sum over whole sequences, in chunks: three matrix products and no loop over tokens.

Every weight is a power of eta between 0 and 1 and nothing is divided, so it is stable at any
length.
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from model_adapters.moattn.decay import Decay, without_autocast

CHUNK = 32


class Scan(NamedTuple):
    """The weights of the sum, for all layers. Each has the batch, or 1, as its first dimension."""

    within: Tensor
    """(chunk, token, token): from a token to a later one of its chunk."""
    leaving: Tensor
    """(chunk, 1, token): from a token to the start of the next chunk."""
    across: Tensor
    """(chunk, chunk): from there to the start of any later chunk."""
    entering: Tensor
    """(chunk, token, 1): from the start of a chunk to its tokens."""

    def transposed(self) -> "Scan":
        return Scan(self.within.mT, self.entering.mT, self.across.mT, self.leaving.mT)


def plan_scan(decay: Decay, real: Tensor, texts: Tensor) -> Scan:
    """Computes the weights of a scan.

    `real` is false for padding, and `texts` numbers the texts that are packed into a row.
    """
    spare = (0, -real.shape[1] % CHUNK)
    real, texts = (_in_chunks(nn.functional.pad(x, spare)) for x in (real, texts))
    elapsed = real.flatten(1).cumsum(1).view_as(real)
    clock = elapsed - real.long()  # the number of real tokens before each
    start, end, first, last = clock[..., :1], elapsed[..., -1:], texts[..., :1], texts[..., -1:]
    sources = real[..., None, :]
    return Scan(
        within=decay(_gaps(clock, clock), _same(texts, texts) & sources).tril(-1),
        leaving=decay(_gaps(end, clock), _same(last, texts) & sources),
        across=decay(start - end.mT, first == last.mT).tril(-1),
        entering=decay(_gaps(clock, start), _same(texts, first)),
    )


def scanned(scan: Scan, values: Tensor) -> Tensor:
    """The sums for `values` of the shape (batch, token, ...), in their shape and type."""
    sums: Tensor = _Linear.apply(values.flatten(2), scan)  # type: ignore[no-untyped-call]
    return sums.view(values.shape)


def _in_chunks(tokens: Tensor) -> Tensor:
    return torch.unflatten(tokens, 1, (-1, CHUNK))


def _gaps(later: Tensor, earlier: Tensor) -> Tensor:
    return later[..., :, None] - earlier[..., None, :]


def _same(later: Tensor, earlier: Tensor) -> Tensor:
    return later[..., :, None] == earlier[..., None, :]


class _Linear(torch.autograd.Function):
    """Applies a scan. Its gradient is the transposed scan, so no activation is kept."""

    @staticmethod
    def forward(context: Any, values: Tensor, scan: Scan) -> Tensor:
        context.scan = scan
        within, leaving, across, entering = (weights.to(values.device) for weights in scan)
        length, chunks = values.shape[1], values.to(within.dtype)
        if length % CHUNK:
            chunks = nn.functional.pad(chunks, (0, 0, 0, -length % CHUNK))
        chunks = _in_chunks(chunks)
        with without_autocast(values):
            carried = across @ (leaving @ chunks).squeeze(2)
            sums = (within @ chunks).addcmul_(entering, carried.unsqueeze(2))
        return sums.flatten(1, 2)[:, :length].to(values.dtype)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return scanned(context.scan.transposed(), gradient), None
