"""Tells from a server's count of a prompt's tokens that it dropped some, as Ollama does."""

import copy
from typing import Any

import regex

from icl_tasks.errors import IclError

# No tokenizer in use makes much less than one token of each of these.
_PIECE = regex.compile(r"[\p{Han}\p{Hiragana}\p{Katakana}]{1,3}|[^\s\p{Han}]{1,16}")
_MARGIN = 0.8
_PADDING = "one two three four "


def fewest_tokens(body: dict[str, Any]) -> float:
    """A lower bound on the tokens of a call's prompt, whatever the tokenizer."""
    if "messages" not in body:
        prompt = body["prompt"] if isinstance(body["prompt"], str) else body["prompt"][0]
        return _MARGIN * len(_PIECE.findall(prompt) if isinstance(prompt, str) else prompt)
    contents = (message["content"] for message in body["messages"])
    texts = (own if isinstance(own, str) else own[0]["text"] for own in contents)
    return _MARGIN * sum(len(_PIECE.findall(text)) for text in texts)


def probe(body: dict[str, Any]) -> dict[str, Any] | None:
    """The call with a longer first turn, which finds a window that cut the prompt by a little.

    A server that then counts no more tokens than before has not read that turn.
    """
    if "messages" not in body:
        return None
    longer = copy.deepcopy(body)
    first = next(message for message in longer["messages"] if message["role"] == "user")
    if not isinstance(first["content"], str):  # Anthropic's API rejects what does not fit
        return None
    first["content"] = _PADDING + first["content"]
    return longer


def too_small(tokens_read: int) -> IclError:
    return IclError(
        f"The server read only {tokens_read} tokens of a longer prompt, so its context window is "
        "about that size, and it drops demonstrations without an error. Give the server a larger "
        "window (OLLAMA_CONTEXT_LENGTH for Ollama), or lower --num_fewshot."
    )
