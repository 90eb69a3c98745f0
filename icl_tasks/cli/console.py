"""Keeps what happens to a command's output from deciding how the command ends."""

import errno
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any


def protect_output() -> None:
    """Lets stdout and stderr outlive their reader (`| head`), and print any character."""
    sys.stdout, sys.stderr = _Stream(sys.stdout), _Stream(sys.stderr)


@contextmanager
def resumable() -> Iterator[None]:
    """Says after Ctrl-C how to go on. Typer then exits with 130."""
    try:
        yield
    except KeyboardInterrupt:
        print(
            "\nicl-eval: Interrupted. Finished work is stored. Run the same command to resume.",
            file=sys.stderr,
        )
        raise


class _Stream:
    """A text stream that escapes what it cannot encode, and drops what nobody is left to read."""

    def __init__(self, stream: Any) -> None:
        self._stream = stream or Path(os.devnull).open("w")  # noqa: SIM115 (None after `>&-`)
        self._stream.reconfigure(errors="backslashreplace")

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> int:
        self._unless_unread(self._stream.write, text)
        return len(text)

    def flush(self) -> None:
        self._unless_unread(self._stream.flush)

    def _unless_unread(self, call: Callable[..., object], *arguments: str) -> None:
        try:
            call(*arguments)
        except OSError as error:
            if error.errno not in (errno.EPIPE, errno.EINVAL):  # the second is Windows's
                raise
            os.dup2(os.open(os.devnull, os.O_WRONLY), self._stream.fileno())
