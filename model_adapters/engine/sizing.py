"""How much goes into one forward pass."""

import logging
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple, TypeVar

import psutil
import torch

from icl_tasks.errors import IclError, brief

_SHARE_OF_FREE_MEMORY = 0.5
_DEFAULT_MOST = 64  # the harness's, and so no wish of the user's
_MOST_ROWS = {"cpu": 16}  # more copies of the cache cost about what their fewer calls save

_log = logging.getLogger(__name__)

_Item = TypeVar("_Item")


class PassSize(NamedTuple):
    """The size of a pass: `batch` packs of `pack` tokens."""

    pack: int
    batch: int
    rows_per_pack: int = 1
    """Bounds the rows of a pass in which each has a copy of the cache."""

    @property
    def tokens(self) -> int:
        return self.pack * self.batch

    def halved(self) -> "PassSize":
        if self.batch > 1:
            return self._replace(batch=self.batch // 2)
        return PassSize(self.pack // 2, 1, self.rows_per_pack // 2 or 1)


def choose_size(
    model: Any, pack: int | None, batch: int | None, most: int, longest: int, copies_cache: bool
) -> PassSize:
    """Completes the user's sizes: the device's fastest, halved until a pass should fit in memory.

    `most` bounds the batch, and `longest` is a request's length in tokens. With `copies_cache`,
    each row holds keys and values, and there are as many as fit in half of what is left.
    """
    fastest = PassSize(64 if model.device.type == "cpu" else 512, 16)
    size = PassSize(pack or fastest.pack, batch or min(fastest.batch, most))
    if batch:
        return size
    # These overestimate a pass's logits, one layer's activations, masks, keys and values.
    config = model.config.get_text_config(decoder=True)
    width, layers = getattr(config, "hidden_size", 4096), getattr(config, "num_hidden_layers", 32)
    per_token = 2 * getattr(config, "vocab_size", 2**17) + 32 * width + longest
    per_row = 2 * layers * width * longest if copies_cache else 0
    room = _SHARE_OF_FREE_MEMORY * free_memory(model.device) / torch.float32.itemsize
    while size.tokens * per_token + size.batch * per_row > room and size.tokens > (pack or 16):
        size = size.halved()
    rows = (room - size.tokens * per_token) / 2 / per_row if per_row else 0
    rows = rows if most == _DEFAULT_MOST else min(rows, most)
    rows = min(rows, _MOST_ROWS.get(model.device.type, rows))
    return size._replace(rows_per_pack=max(int(rows / size.batch), 1))


def free_memory(device: torch.device) -> int:
    """The device's free bytes. One that does not say shares the host's memory, as Apple's do."""
    backend = getattr(torch, device.type, None)
    if backend is None or not hasattr(backend, "mem_get_info"):
        return int(psutil.virtual_memory().available)
    reusable = backend.memory_reserved(device) - backend.memory_allocated(device)
    return int(backend.mem_get_info(device)[0] + reusable)


def shrinking(do_rest: Callable[[PassSize], Iterable[_Item]], size: PassSize) -> Iterator[_Item]:
    """Yields from `do_rest`, and calls it again with half the size when memory runs out."""
    while True:
        try:
            yield from do_rest(size)
            return
        except RuntimeError as error:
            if not is_out_of_memory(error):
                raise
            cause = brief(error)  # the error itself holds on to the tensors of the failed pass
        if size.tokens == 1:
            raise IclError(
                f"The device is out of memory even at the smallest pass ({cause}). Use "
                "dtype=bfloat16, parallelize=True or a lower max_length in --model_args."
            )
        size = size.halved()
        _log.warning("hf-icl ran out of memory, and goes on with %d tokens a pass.", size.tokens)


def is_out_of_memory(error: Exception) -> bool:
    words = ("out of memory", "can't allocate memory", "not enough memory")
    return isinstance(error, torch.OutOfMemoryError) or any(w in str(error) for w in words)
