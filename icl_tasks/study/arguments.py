"""Reads a study's arguments, as text from the command line or as Python values."""

import json
import os
from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from numbers import Real
from pathlib import Path
from typing import Any

from lm_eval._cli.utils import key_val_to_dict, split_top_level

from icl_tasks.errors import IclError
from icl_tasks.protocol.artifact import Artifact, ModelArtifact, artifacts
from icl_tasks.protocol.intervention import interventions
from icl_tasks.results.redaction import scrub_unparsed

Word = str | int | os.PathLike[str]
Words = Word | Iterable[Word] | None
"""One value, several in a list, or several joined by commas."""

Pairs = str | Mapping[str, Any] | Iterable[str | Mapping[str, Any]] | None
"""A dict, `key=value,key=value`, a JSON object, or a list of these."""

CHAT_ONLY = frozenset(
    {
        *("local-chat-completions", "openai-chat-completions", "azure-openai-chat-completions"),
        *("anthropic-chat", "anthropic-chat-completions"),
        *("litellm", "litellm-chat", "litellm-chat-completions"),
    }
)
"""The harness's back ends that send messages to an API, and get only text back."""


def our_arguments() -> set[str]:
    """The model arguments of our back ends alone. An API back end would silently ignore them."""
    folders = artifacts(Artifact).keys() - artifacts(ModelArtifact).keys()
    return folders.union(*(kind.arguments for kind in interventions()))


def parse_words(flag: str, values: Words) -> list[str]:
    """Lists the words of a flag. A comma parts two, unless it is in the name of a file."""
    given = [] if values is None else list(map(str, _several(values)))
    parts = ([text] if os.path.isfile(text) else text.split(",") for text in given)  # noqa: PTH113
    words = [word.strip() for part in parts for word in part if word.strip()]
    if values is not None and not words:
        raise IclError(f"{flag} is empty. Give it a value, or leave it out.")
    return words


def parse_counts(flag: str, values: Words) -> list[int]:
    """Lists the whole numbers of a flag."""
    words = parse_words(flag, values)
    if bad := [word for word in words if not word.isdecimal()]:
        raise IclError(f"{flag} takes whole numbers from 0 up, not {bad[0]!r}.")
    return list(map(int, words))


def parse_limit(flag: str, limit: Any) -> float | None:
    """Refuses what is no count or fraction. The harness would read 2.5 as 2."""
    number = float(limit) if isinstance(limit, Real) and not isinstance(limit, bool) else 0.0
    if limit is not None and not (number > 0 and (number < 1 or number.is_integer())):
        raise IclError(
            f"{flag} must be a whole number of examples from 1 up, or a fraction below 1, not "
            f"{limit!r}."
        )
    return number or None


def parse_pairs(flag: str, values: Pairs, **flags: object) -> dict[str, Any]:
    """Merges the values of a repeated flag as `lm_eval` does, but drops none of them.

    `flags` are the keys that also have a flag of their own, with None if it was not given.
    """
    pairs = [pair for value in _several(values or []) for pair in _pairs(flag, value)]
    return _merged(flag, [*pairs, *((key, value) for key, value in flags.items() if value)])


def _several(values: Any) -> Iterable[Any]:
    is_one = isinstance(values, str | Mapping) or not isinstance(values, Iterable)
    return [values] if is_one else values


def _pairs(flag: str, value: object) -> Iterator[tuple[str, Any]]:
    if isinstance(value, Mapping):
        value = json.dumps(dict(value), default=partial(_plain, flag))
    if not isinstance(value, str):
        raise IclError(f"{flag} takes a dict or a string, not a {type(value).__name__}.")
    from_json = partial(json.loads, object_pairs_hook=partial(_merged, flag))
    try:
        for item in [value] if value.lstrip().startswith("{") else split_top_level(value):
            key, _, text = item.partition("=")
            if "{" in key:
                yield from from_json(item).items()
            elif "{" in text:
                yield key, from_json(text)
            else:
                yield from key_val_to_dict(item).items()
    except IclError:
        raise
    except (ValueError, AttributeError):  # the second is for JSON that is no object
        raise IclError(
            f"Cannot read {flag} {scrub_unparsed(value)!r}. Write key=value,key=[1,2] or a JSON "
            "object with double quotes."
        ) from None


def _plain(flag: str, value: Any) -> object:
    """Spells a Python value as the command line would, so that both find the same results."""
    if isinstance(value, Path | range):
        return str(value) if isinstance(value, Path) else list(value)
    if type(value).__module__ == "numpy":
        return value.tolist()
    raise IclError(
        f"{flag} takes text, numbers, paths and lists, not a {type(value).__name__}. Name a model "
        "by its folder and a dtype as text, or give a loaded model to icl_tasks.evaluate."
    )


def _merged(flag: str, pairs: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    merged: dict[str, Any] = {}
    for key, value in pairs:
        first = merged.setdefault(key, value)
        if first != value and str(first) != str(value):  # the values may be secret
            raise IclError(
                f"{key} is given twice for {flag}, with different values. Keep one, or run the "
                "command once for each."
            )
    return merged
