"""What a task needs to have a model behind an API write: no tokenizer, and chats as messages."""

import json
import sys
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple
from urllib.parse import urlsplit

import numpy as np

from icl_tasks.errors import IclError, warn_once
from icl_tasks.harness.tokenizer import HarnessTokenizer, ModelView, runs_here, view_model
from icl_tasks.protocol.frames import Messages, Render
from icl_tasks.protocol.tokens import NO_PREFIX, Span, Tokens

NO_WINDOW = sys.maxsize

_PROBE = [{"role": "user", "content": "text"}]


class NoTokenizer(HarnessTokenizer):
    """Stands in for an unknown tokenizer. Its tokens, of four bytes, only estimate sizes."""

    def __init__(self) -> None:
        self.name, self.encoder_decoder = "no tokenizer", False

    def encode(self, text: str, *, special: bool) -> Tokens:
        raw = text.encode()
        return tuple(np.frombuffer(raw + bytes(-len(raw) % 4), "<u4").tolist())

    def prefix_of(self, text: str) -> Span:
        return NO_PREFIX

    def render_chat(self, messages: Messages, add_generation_prompt: bool, **variables: Any) -> Any:
        return as_messages(messages)


def view_writer(metadata: Mapping[str, Any]) -> ModelView:
    """Finds the tokenizer and the window of a model that only has to write, if it has them."""
    if runs_here(metadata) or metadata.get("tokenizer") or metadata.get("tokenizer_path"):
        return view_model(metadata)
    path = urlsplit(str(metadata.get("base_url", ""))).path
    takes_tokens = path.rstrip("/").endswith("/completions") and "/chat/" not in path
    if takes_tokens and metadata.get("tokenizer_backend", "auto") in ("auto", "huggingface"):
        try:
            return view_model(metadata)
        except IclError:  # `model` is only the server's name for it
            pass
    warn_once(
        "No tokenizer is known for this model, so its tasks fit nothing to a window and "
        "cut no input. To have that, add --metadata tokenizer=NAME_OR_FOLDER."
    )
    return ModelView(NoTokenizer(), NO_WINDOW, window_is_certain=False, config=None)


def as_messages(messages: Messages, **_unused: Any) -> Any:
    """Renders a chat as the harness's API back ends do, which leave the template to the server."""
    from lm_eval.models.api_models import JsonChatStr

    return JsonChatStr(json.dumps(messages, ensure_ascii=False))


class ServedChat(NamedTuple):
    """A chat that travels as messages: how to get it as text, and how to wrap that text again."""

    render: Render
    wrap: Callable[[str], Any]


def served_chat(template: Render) -> ServedChat | None:
    """Tells by its template whether a back end sends messages."""
    try:
        rendered: Any = template(_PROBE, add_generation_prompt=True)
    except Exception:  # the frame tries again, and says what is wrong
        return None
    if not hasattr(rendered, "prompt"):
        return None
    return ServedChat(lambda messages, **_: as_messages(messages).prompt, type(rendered))
