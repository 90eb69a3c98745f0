"""Reads `--model_args` and `--metadata` as `lm_eval` does."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from lm_eval._cli.utils import key_val_to_dict, try_parse_json

from icl_tasks.errors import IclError


def parse_pairs(flag: str, values: Iterable[str]) -> dict[str, Any]:
    """Each value is a JSON object or `key=value,key=value`. A later key wins."""
    pairs: dict[str, Any] = {}
    for value in values:
        try:
            parsed = try_parse_json(value)
            pairs |= parsed if isinstance(parsed, dict) else key_val_to_dict(value)
        except ValueError:
            raise IclError(
                f"Cannot read {flag} {value!r}. Write key=value,key=[1,2] or a JSON object with "
                "double quotes."
            ) from None
    return pairs


def refuse_extras(words: Sequence[str]) -> None:
    """`lm_eval` takes several words after some flags. We take one."""
    if words:
        raise IclError(
            f"Cannot place {words[0]!r}. Join the values of --model_args or --metadata with "
            "commas, or repeat the flag. --apply_chat_template takes no template name here."
        )


def template_variables(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """What the `hf` back end passes to its chat template."""
    variables = arguments.get("chat_template_args") or {}
    if not isinstance(variables, dict):
        raise IclError(f"chat_template_args must be a JSON object, not {variables!r}.")
    thinking = arguments.get("enable_thinking")
    return variables | ({} if thinking is None else {"enable_thinking": thinking})
