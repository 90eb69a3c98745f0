"""The error that bad input raises, and the parts of messages."""

import difflib
import logging
from collections.abc import Callable, Collection, Iterable
from functools import cache

_OTHER_WORDS = {"flipped": "permuted"}  # what the literature also calls our names


class IclError(ValueError):
    """A fault that the user can put right. The message names the cause and the fix."""


def did_you_mean(name: str, known: Iterable[str], spelt: Callable[[str], str] = str) -> str:
    """A sentence that offers the known name nearest to `name`, `spelt` as it is to be typed."""
    for word, ours in _OTHER_WORDS.items():
        name = name.replace(word, ours)
    (nearest,) = difflib.get_close_matches(name, list(known), n=1, cutoff=0)
    return f"Did you mean {spelt(nearest)}?"


def some(texts: Collection[str]) -> str:
    """The first few in alphabetical order, for a message."""
    listed = ", ".join(repr(text[:40]) for text in sorted(texts)[:8])
    return listed if len(texts) <= 8 else f"{listed} and {len(texts) - 8} more"


def brief(error: BaseException) -> str:
    """A library's error in one line, to quote inside ours."""
    first_line = str(error).strip().partition("\n")[0].rstrip(". ")
    return f"{type(error).__name__}: {first_line}"


@cache
def warn_once(message: str) -> None:
    """Logs a warning the first time that this process meets it, since many tasks may."""
    logging.getLogger("icl_tasks").warning(message)
