"""Renders a chat as the model should get it: with a fixed date and true tokens, or as messages."""

import json
from collections.abc import Callable
from datetime import datetime
from typing import Any

from icl_tasks.attributes import replaced
from icl_tasks.protocol.frames import Messages, Render

DATE = datetime(2026, 1, 1)


class FixedDate:
    """A chat template whose clock stands at `DATE`, so that a prompt does not depend on the day."""

    def __init__(self, render: Render) -> None:
        self._render = render
        self.shows_date = False
        """Whether the template has asked for it."""

    def __call__(self, messages: Messages, **arguments: Any) -> str:
        from transformers.utils import chat_template_utils

        # No back end passes a task's variables to a template, so `strftime_now` gets this clock.
        with replaced(chat_template_utils, "datetime", self):
            return self._render(messages, **arguments)

    def now(self) -> datetime:
        self.shows_date = True
        return DATE


def as_messages(messages: Messages, **_unused: Any) -> Any:
    """Renders a chat as the harness's API back ends do, which leave the template to the server."""
    from lm_eval.models.api_models import JsonChatStr

    return JsonChatStr(json.dumps(messages, ensure_ascii=False))


def served_chat(template: Render) -> tuple[Render, Callable[[str], Any]] | None:
    """If a back end sends messages: how to get a chat as text, and how to wrap that text again."""
    try:
        rendered: Any = template([{"role": "user", "content": "text"}], add_generation_prompt=True)
    except Exception:  # the frame tries again, and says what is wrong
        return None
    if not hasattr(rendered, "prompt"):
        return None
    return (lambda messages, **_: as_messages(messages).prompt, type(rendered))


def spells_out_control_tokens(tokenizer: Any) -> bool:
    """Whether it is the class that transformers makes of `tekken.json`, given mistral-common.

    That spells `[INST]` and BOS out as text. The harness renders a chat as text first, so the model
    would see neither.
    """
    return type(tokenizer).__name__ == "MistralCommonBackend"  # it may not be importable


def with_control_tokens(tokenizer: Any) -> Any:
    """Converts such a tokenizer to an ordinary one, with the same ids and chat format."""
    if not spells_out_control_tokens(tokenizer):
        return tokenizer
    from mistral_common.integrations.chat_templates.chat_templates import (
        convert_tokenizer_to_chat_template,
    )
    from transformers.integrations.mistral.tokenizer import convert_tekken_tokenizer

    # The folder's own template and tokenizer.json may be missing, or differ from this file.
    file = str(tokenizer.tokenizer.instruct_tokenizer.tokenizer.file_path)
    converted: Any = convert_tekken_tokenizer(file, convert_tokenizer_to_chat_template(file))
    converted.add_bos_token = True
    converted.name_or_path = tokenizer.name_or_path
    return converted
