"""What the generate method needs for a model behind an API: no tokenizer, and chats as messages."""

import json
import sys
from collections.abc import Callable, Mapping
from functools import partial
from operator import itemgetter
from typing import Any, NamedTuple
from urllib.parse import urlsplit

import numpy as np

from icl_tasks.errors import IclError, warn_once
from icl_tasks.harness.tokenizer import HarnessTokenizer, ModelView, runs_here, view_model
from icl_tasks.protocol.frames import Messages, Render
from icl_tasks.protocol.generation import FailedCall
from icl_tasks.protocol.tokens import NO_PREFIX, Span, Tokens

NO_WINDOW = sys.maxsize

_STOPS = ("stop", "stop_sequences")
_FAILED = ("content_filter", "error", "refusal")
_PROBE = [{"role": "user", "content": "text"}]

_Replies = list[tuple[object, object]]
"""What a server sent as each text, and why that ended."""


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
        "No tokenizer is known for this model, so the generate tasks fit nothing to a window and "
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
    """Tells by its template whether a back end sends messages. If so, it adapts the back end."""
    try:
        rendered: Any = template(_PROBE, add_generation_prompt=True)
    except Exception:  # the frame tries again, and says what is wrong
        return None
    if not hasattr(rendered, "prompt"):
        return None
    adapt_api(getattr(template, "__self__", None))
    return ServedChat(lambda messages, **_: as_messages(messages).prompt, type(rendered))


def adapt_api(lm: Any) -> None:
    """Mends what an API back end of the harness sends and reads, on this one object.

    They turn a null text, and some an error that comes with status 200, into an empty text. That
    becomes a `FailedCall`, which is still an empty text to any other task.
    """
    from lm_eval.models.anthropic_llms import AnthropicChat
    from lm_eval.models.openai_completions import LocalChatCompletion, LocalCompletionsAPI

    if not isinstance(lm, LocalCompletionsAPI) or "parse_generations" in vars(lm):
        return
    in_chat = isinstance(lm, LocalChatCompletion | AnthropicChat)
    read: Callable[[Any], _Replies] = partial(_read_choices, lm.parse_generations, in_chat)
    if in_chat:
        vars(lm)["_create_payload"] = partial(_payload, lm._create_payload)
    if isinstance(lm, AnthropicChat):
        read = _read_blocks
    vars(lm)["parse_generations"] = partial(_parsed, read)


def _payload(create: Callable[..., dict[str, Any]], *args: Any, **kwargs: Any) -> dict[str, Any]:
    """Makes a call's body. With no stop text, the harness would send `[]` or `[null]` as one."""
    wanted = (kwargs.get("gen_kwargs") or {}).get("temperature")
    payload = create(*args, **kwargs)
    if wanted == 0 and payload.get("temperature"):
        warn_once(
            f"The harness asks {payload['model']} for temperature {payload['temperature']}, going "
            "by its name, so its answers are sampled and may differ between runs."
        )
    return {key: value for key, value in payload.items() if key not in _STOPS or any(value)}


def _parsed(read: Callable[[Any], _Replies], outputs: Any, **_unused: Any) -> list[str]:
    """Gives each text of a server's answer, or a `FailedCall` in its place."""
    try:
        replies = read(outputs)
    except (LookupError, TypeError, AttributeError):
        replies = []
    if not replies:
        return [_failed(f"the server answered {str(outputs)[:200]}")]
    return [_text(text, reason) for text, reason in replies]


def _text(text: object, reason: object) -> str:
    if isinstance(text, str) and reason not in _FAILED:
        return text
    hint = ". If it ran out of tokens while it reasoned, raise icl_max_gen_toks"
    return _failed(f"its reply {text!r:.80} ended with {reason}" + hint * (reason == "length"))


def _failed(cause: str) -> FailedCall:
    failed = FailedCall()
    failed.cause = cause
    return failed


def _read_choices(parse: Callable[[Any], list[str]], in_chat: bool, outputs: Any) -> _Replies:
    """Reads an answer in OpenAI's form, for a chat or for a batch of prompts."""
    choices = sorted(outputs["choices"], key=itemgetter("index"))
    # The harness would make an empty text of a message that has no content, or of a wrong type.
    sent = [own["message"]["content"] if in_chat else own["text"] for own in choices]
    texts = parse(outputs) if all(isinstance(text, str) for text in sent) else sent
    return [(text, own.get("finish_reason")) for text, own in zip(texts, choices, strict=True)]


def _read_blocks(outputs: Any) -> _Replies:
    """Reads an answer in Anthropic's form, each block of which the harness takes for a reply."""
    texts = (block["text"] for block in outputs["content"] if block["type"] == "text")
    return [("".join(texts), outputs.get("stop_reason"))]
