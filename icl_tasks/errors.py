"""The error that bad input raises."""

import difflib
from collections.abc import Iterable


class IclError(ValueError):
    """A fault that the user can put right. The message names the cause and the fix."""


def did_you_mean(name: str, known: Iterable[str]) -> str:
    """A sentence that offers the known name nearest to `name`."""
    (nearest,) = difflib.get_close_matches(name, list(known), n=1, cutoff=0)
    return f"Did you mean {nearest}?"


def brief(error: BaseException) -> str:
    """A library's error in one line, to quote inside ours."""
    first_line = str(error).strip().partition("\n")[0].rstrip(". ")
    return f"{type(error).__name__}: {first_line}"
