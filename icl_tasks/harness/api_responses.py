"""Reads what a server answered to a call for text, in OpenAI's form or in Anthropic's."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from icl_tasks.protocol.replies import CUT_OFF

ABORTED = "aborted by the server"
FILTERED = "refused or filtered"

_CAUSES = {
    **dict.fromkeys(("", "stop", "end_turn", "stop_sequence", "eos", "eos_token", "complete"), ""),
    **dict.fromkeys(("length", "max_tokens", "model_length"), CUT_OFF),
    "model_context_window_exceeded": CUT_OFF,
    **dict.fromkeys(("abort", "error", "insufficient_system_resource"), ABORTED),
    **dict.fromkeys(("content_filter", "refusal"), FILTERED),
}
"""Why a reply with each finish reason is no answer. That of a finished reply is empty."""

_ANTHROPIC_COUNTS = ("input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")


class Response(NamedTuple):
    """The outcome of one call."""

    text: str
    unfinished: str
    """Why the text is no finished reply. Empty if it is one."""
    prompt_tokens: int = 0
    """How many the server says that it read, or 0."""
    sampled: bool = False


def read_response(body: Mapping[str, Any]) -> Response:
    """Raises a `LookupError`, `TypeError` or `AttributeError` if the body holds no reply."""
    if "choices" in body:
        choice = body["choices"][0]
        message = choice.get("message") or {"content": choice.get("text")}
        content = message.get("content")
        reason = "refusal" if message.get("refusal") else choice.get("finish_reason")
    else:
        content, reason = body["content"], body.get("stop_reason")
    cause = _CAUSES.get(str(reason or "").lower(), f"finish reason {reason}")
    if isinstance(content, list):
        cause = cause or FILTERED * any(block["type"] == "refusal" for block in content)
        content = "".join(block["text"] for block in content if block["type"] == "text")
    if not isinstance(content, str):
        content, cause = "", cause or "null in place of a text"
    usage = body.get("usage") or {}
    read = usage.get("prompt_tokens") or sum(usage.get(key) or 0 for key in _ANTHROPIC_COUNTS)
    text = content.encode(errors="replace").decode()  # JSON can hold half a character
    return Response(text, cause, int(read))
