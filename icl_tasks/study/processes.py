"""Keeps the processes of `accelerate launch` in step, also when one of them fails.

Before each collective operation, and at the end of each piece of work, all say whether they are
well. One that fails says so once, at whichever of these points the others have reached.
"""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from functools import partial
from typing import Any, TypeVar

from icl_tasks.errors import IclError

T = TypeVar("T")

_COLLECTIVES = ("all_gather", "barrier", "gather_object")


class _OtherFailedError(IclError):
    pass


@dataclass(frozen=True)
class Processes:
    """All the processes of a run, as the one of this `rank` sees them."""

    rank: int
    count: int
    explain: Callable[[BaseException], str]
    """Words an error for the other processes."""

    @property
    def is_first(self) -> bool:
        """Whether this is the process that prints and stores."""
        return self.rank == 0

    def say(self, text: str) -> None:
        """Prints a line, in the first process only."""
        if self.is_first:
            print(text, flush=True)

    def gather(self, value: T) -> list[T]:
        """Collects every process's value, in the order of their ranks."""
        if self.count == 1:
            return [value]
        from accelerate.utils import gather_object

        return list(gather_object([value]))

    @contextmanager
    def together(self) -> Iterator[None]:
        """Makes a block that fails in one process fail in all."""
        try:
            yield
        except _OtherFailedError:
            raise
        except Exception as error:
            self.gather(self.explain(error))
            raise
        self._check()

    def in_first(self, work: Callable[..., T], *arguments: Any) -> T:
        """Has the first process do `work`, since only it uses the folder, and tells the others."""
        with self.together():
            value: Any = work(*arguments) if self.is_first else None
        return self.gather(value)[0]  # type: ignore[no-any-return]

    def guard(self, lm: Any) -> None:
        """Makes `lm`'s collective operations raise if a process has failed, and not hang."""

        def checked(collective: Callable[..., T], *args: Any, **kwargs: Any) -> T:
            self._check()
            return collective(*args, **kwargs)

        for name in _COLLECTIVES if self.count > 1 else ():
            setattr(lm, name, partial(checked, getattr(lm, name)))

    def _check(self) -> None:
        faults: list[str | None] = self.gather(None)
        for rank, fault in enumerate(faults):
            if fault is not None:
                raise _OtherFailedError(f"In process {rank}: {fault}")


def join_processes(device: str, explain: Callable[[BaseException], str]) -> Processes:
    """Connects to the other processes, so that all can agree whether the model is needed."""
    if int(os.environ.get("WORLD_SIZE", 1)) == 1:
        return Processes(0, 1, explain)
    import torch
    from accelerate import PartialState

    on_cpu = device == "cpu" or not torch.accelerator.is_available()
    state: Any = PartialState(cpu=on_cpu, timeout=timedelta(weeks=52))  # as hf waits
    return Processes(state.process_index, state.num_processes, explain)
