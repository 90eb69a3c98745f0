"""From logits to the few log-probabilities that a pass was run for."""

import bisect
from collections.abc import Iterable, Iterator, Sequence

import torch
from torch import Tensor, nn

from model_adapters.engine.precision import logits_dtype, write_logits
from model_adapters.engine.sequences import Read

_BUFFER_BYTES = 2**26
_SOFTMAX_ROWS = {"cpu": 16}  # few enough to stay in its cache


class OutputLayer:
    """Computes logits block by block into one buffer, which on a CPU takes half the time."""

    def __init__(self, head: nn.Linear) -> None:
        self._head, dtype = head, logits_dtype(head)
        rows = max(_BUFFER_BYTES // (head.out_features * dtype.itemsize), 1)
        self._buffer = head.weight.new_empty(rows, head.out_features, dtype=dtype)

    def __call__(self, hidden: Tensor) -> Iterator[Tensor]:
        """The logits of some rows at a time. Each part overwrites the one before."""
        for rows in hidden.chunk(-(-len(hidden) // len(self._buffer))):
            yield write_logits(self._head, rows, self._buffer[: len(rows)])


def scored_rows(reads: Sequence[Read]) -> list[int]:
    """The rows of a pass whose logits are needed, in order."""
    return sorted({read.row for read in reads})


def read_logits(parts: Iterable[Tensor], reads: Sequence[Read]) -> Tensor:
    """Looks up each read's log-probability, and below it 1 if its token is the likeliest.

    The two rows stay on the device. `parts`, one below the other, are the logits of
    `scored_rows(reads)`.
    """
    place = {row: index for index, row in enumerate(scored_rows(reads))}
    ordered = sorted((place[read.row], read.target, index) for index, read in enumerate(reads))
    wanted, start, found = torch.tensor(ordered), 0, []
    for part in parts:
        wanted = wanted.to(part.device, non_blocking=True)
        rows, targets, _ = wanted.unbind(1)
        for logits in torch.split(part, _SOFTMAX_ROWS.get(part.device.type, 1024)):
            stop = start + logits.shape[0]
            own = slice(bisect.bisect_left(ordered, (start,)), bisect.bisect_left(ordered, (stop,)))
            found.append(_read(logits, rows[own] - start, targets[own]))
            start = stop
    return torch.cat(found, dim=1)[:, wanted[:, 2].argsort()]


def _read(logits: Tensor, rows: Tensor, targets: Tensor) -> Tensor:
    # It must be hf's own kernel, on whole rows. Its rounding favours every token by about 1e-5,
    # so a more exact sum leaves hf's scores by more than 0.001 on a long continuation.
    logprobs = logits.log_softmax(1, dtype=torch.promote_types(logits.dtype, torch.float32))
    likeliest = logits.max(dim=1).indices[rows] == targets
    return torch.stack([logprobs[rows, targets], likeliest.to(logprobs.dtype)])
