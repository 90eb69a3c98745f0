"""Keeps the processes of `accelerate launch` in step, also when one of them fails.

Before each collective operation, and at the end of each piece of work, all say whether they are
well. One that fails says so once, at whichever of these points the others have reached.
"""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from functools import partial
from typing import Any, TypeVar

from icl_tasks.errors import IclError

T = TypeVar("T")

_COLLECTIVES = ("all_gather", "barrier", "gather_object")


class _OtherFailedError(IclError):
    pass


class Processes:
    """All the processes of a run, as this one sees them."""

    def __init__(self, device: str, explain: Callable[[BaseException], str]) -> None:
        """Connects to the others before any model is loaded. `explain` words an error for them."""
        self.explain, self.count, self.is_first = explain, 1, True  # the first prints and stores
        if int(os.environ.get("WORLD_SIZE", 1)) > 1:
            import torch
            from accelerate import PartialState

            on_cpu = device == "cpu" or not torch.accelerator.is_available()
            state: Any = PartialState(cpu=on_cpu, timeout=timedelta(weeks=52))  # as hf waits
            self.count, self.is_first = state.num_processes, state.process_index == 0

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
