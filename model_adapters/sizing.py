"""How much goes into one forward pass."""

import logging
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, TypeVar

import psutil
import torch

from icl_tasks.errors import IclError, brief

_SHARE_OF_FREE_MEMORY = 0.5

_log = logging.getLogger(__name__)

_Item = TypeVar("_Item")


@dataclass(frozen=True)
class Size:
    """A pass has `batch` packs of `pack` tokens, or at most `batch` rows of as many in all."""

    pack: int
    batch: int

    @property
    def tokens(self) -> int:
        return self.pack * self.batch

    def halved(self) -> "Size | None":
        if self.batch > 1:
            return Size(self.pack, self.batch // 2)
        return Size(self.pack // 2, 1) if self.pack > 1 else None


@dataclass(frozen=True)
class Wishes:
    """The user's arguments. None leaves the choice to us."""

    pack: int | None
    batch: int | None
    max_batch: int


def choose_size(model: Any, wishes: Wishes, longest: int, *, copies_cache: bool) -> Size:
    """The fastest size for the device, halved until it should fit in its free memory.

    `longest` is a request's length in tokens. With `copies_cache`, each row holds keys and values.
    """
    pack, batch = (64, 12) if model.device.type == "cpu" else (512, 16)
    size = Size(wishes.pack or pack, wishes.batch or min(batch, wishes.max_batch))
    if wishes.batch:
        return size
    budget = _SHARE_OF_FREE_MEMORY * free_memory(model.device)
    while _bytes_needed(model, size, longest, copies_cache) > budget:
        smaller = size.halved()
        if smaller is None or smaller.pack < (wishes.pack or 16):
            break
        size = smaller
    return size


def free_memory(device: torch.device) -> int:
    """In bytes. A device that does not report it is taken to share the host's, as Apple's do."""
    backend = getattr(torch, device.type, None)
    if backend is None or not hasattr(backend, "mem_get_info"):
        return int(psutil.virtual_memory().available)
    reusable = backend.memory_reserved(device) - backend.memory_allocated(device)
    return int(backend.mem_get_info(device)[0] + reusable)


def shrinking(do_rest: Callable[[Size], Iterable[_Item]], size: Size) -> Iterator[_Item]:
    """Each time that memory runs out, calls `do_rest` again with half the size."""
    while True:
        try:
            yield from do_rest(size)
            return
        except RuntimeError as error:
            if not is_out_of_memory(error):
                raise
            cause = brief(error)  # the error itself holds on to the tensors of the failed pass
        if not (smaller := size.halved()):
            raise IclError(
                f"The device is out of memory even at the smallest pass ({cause}). Use "
                "dtype=bfloat16, parallelize=True or a lower max_length in --model_args."
            )
        size = smaller
        _log.warning("hf-icl ran out of memory, and goes on with %d tokens a pass.", size.tokens)


def is_out_of_memory(error: Exception) -> bool:
    words = ("out of memory", "can't allocate memory", "not enough memory")
    return isinstance(error, torch.OutOfMemoryError) or any(w in str(error) for w in words)


def _bytes_needed(model: Any, size: Size, longest: int, copies_cache: bool) -> int:
    """A generous guess, in float32: logits, one layer's activations, masks, keys and values."""
    config = model.config.get_text_config(decoder=True)
    width, layers = getattr(config, "hidden_size", 4096), getattr(config, "num_hidden_layers", 32)
    per_token = 2 * getattr(config, "vocab_size", 2**17) + 32 * width + longest
    per_row = 2 * layers * width * longest if copies_cache else 0
    return int(4 * (size.tokens * per_token + size.batch * per_row))
