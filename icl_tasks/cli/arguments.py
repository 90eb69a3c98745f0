"""Reads the words of a command that follow `--model_args`, `--metadata` and `--set`."""

from collections.abc import Sequence

from icl_tasks.errors import IclError
from icl_tasks.study.arguments import parse_pairs

__all__ = ["parse_pairs", "refuse_extras"]


def refuse_extras(words: Sequence[str]) -> None:
    """Refuses a second word after a flag, which `lm_eval` would take."""
    if words:
        raise IclError(
            f"Cannot place {words[0]!r}. Join the values of --model_args or --metadata with "
            "commas, or repeat the flag. --apply_chat_template takes no template name here."
        )
