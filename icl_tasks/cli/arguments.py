"""Reads `--model_args`, `--metadata` and `--set` as `lm_eval` does, but drops no value."""

import json
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import Any

from lm_eval._cli.utils import key_val_to_dict, split_top_level

from icl_tasks.errors import IclError
from icl_tasks.results.redaction import scrub_unparsed


def parse_pairs(flag: str, values: Iterable[str], **flags: object) -> dict[str, Any]:
    """Merges the values of a repeated flag, each a JSON object or `key=value,key=value`.

    `flags` are the keys that also have a flag of their own, with None if it was not given.
    """
    pairs = [pair for value in values for pair in _pairs(flag, value)]
    return _merged(flag, [*pairs, *((key, value) for key, value in flags.items() if value)])


def refuse_extras(words: Sequence[str]) -> None:
    """Refuses a second word after a flag, which `lm_eval` would take."""
    if words:
        raise IclError(
            f"Cannot place {words[0]!r}. Join the values of --model_args or --metadata with "
            "commas, or repeat the flag. --apply_chat_template takes no template name here."
        )


def _pairs(flag: str, value: str) -> Iterator[tuple[str, Any]]:
    try:
        if "{" in value:
            yield from json.loads(value, object_pairs_hook=partial(_merged, flag)).items()
        else:
            for item in split_top_level(value):
                yield from key_val_to_dict(item).items()
    except IclError:
        raise
    except (ValueError, AttributeError):  # the second is for JSON that is no object
        raise IclError(
            f"Cannot read {flag} {scrub_unparsed(value)!r}. Write key=value,key=[1,2] or a JSON "
            "object with double quotes."
        ) from None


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
