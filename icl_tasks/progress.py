"""Shows how far long work has come: as a bar in a terminal, and as a line now and then in a log."""

import io
import sys
from collections.abc import Iterable
from time import monotonic
from typing import Any, TextIO, cast

from tqdm import tqdm

SECONDS_BETWEEN_LINES = 30

_LINE = "{desc}: {percentage:.0f}% ({n_fmt} of {total_fmt}) in {elapsed}, about {remaining} left"
_CURSOR_UP = "\x1b[A"


def progress(title: str | None, items: Iterable[Any] | None = None, total: int = 0) -> "tqdm[Any]":
    """Makes a bar over `items`, or one whose `update` counts to `total`. No title means no bar."""
    return tqdm(
        cast("Iterable[Any]", items),
        desc=title,
        total=total or None,
        disable=title is None,
        file=thinned(sys.stderr),
        bar_format=None if sys.stderr.isatty() else _LINE,
        leave=None,  # a bar within another is wiped when it ends
        miniters=1,
        smoothing=0,  # results come in bursts, so the time left is from the mean pace
    )


def thinned(stream: TextIO) -> TextIO:
    """Wraps a stream that is no terminal, so that any tqdm bar leaves only occasional lines."""
    return stream if stream.isatty() else cast("TextIO", _Log(stream))


class _Log(io.TextIOBase):
    """Turns one drawing of a bar in each period into a line. Other text passes as it is."""

    def __init__(self, stream: TextIO) -> None:
        self._stream, self._last_line, self._in_line = stream, monotonic(), False

    def write(self, text: str) -> int:
        if text.startswith("\r"):
            if text.strip() and monotonic() - self._last_line >= SECONDS_BETWEEN_LINES:
                self._last_line = monotonic()
                self._pass("\n" * self._in_line + text.strip() + "\n")
        elif text.replace(_CURSOR_UP, "").strip("\n") or (self._in_line and "\n" in text):
            self._pass(text)
        return len(text)

    def _pass(self, text: str) -> None:
        self._in_line = not text.endswith("\n")
        self._stream.write(text)
        self._stream.flush()
