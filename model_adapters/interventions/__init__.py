"""Changes and probes of a model, as `with` blocks that stack.

One that holds for every token, such as `finetuned` or `ablated`, goes around the scoring. One that
must know which token is in which row, such as `Recorder`, is a `PassHook`, which the engine enters
around each pass. One that belongs to a single request is a `Patch`.
"""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from torch import Tensor


@contextmanager
def hooked(blocks: Iterable[Any]) -> Iterator[list[Any]]:
    """Enters any number of `with` blocks, such as the handles of hooks, and gives their values."""
    with ExitStack() as stack:
        yield [stack.enter_context(block) for block in blocks]


def hidden_states(output: Any) -> Tensor:
    """A block's output, which some architectures put first in a tuple."""
    states: Tensor = output[0] if isinstance(output, tuple) else output
    return states
