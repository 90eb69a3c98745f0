"""Splits a prompt into context and continuation, at a place where the harness keeps it whole."""

from dataclasses import dataclass
from typing import Any, Protocol


class Tokenizer(Protocol):
    """What the protocol needs to know about a model's tokens."""

    @property
    def encoder_decoder(self) -> bool:
        """Whether context and continuation are tokenised apart from each other."""

    def encode(self, text: str, *, special: bool) -> tuple[int, ...]:
        """The text's tokens. With `special`, also those that the model adds, such as BOS."""

    def offset(self, text: str, count: int) -> int:
        """The number of characters that lie wholly within the first `count` tokens."""


@dataclass(frozen=True, slots=True)
class Request:
    """Two strings for a back end to score, and their sizes in tokens."""

    context: str
    continuation: str
    continuation_tokens: int
    length: int

    @property
    def arguments(self) -> tuple[Any, ...]:
        """What the back end is sent."""
        return self.context, self.continuation


def count_tokens(text: str, tokenizer: Tokenizer) -> int:
    return len(tokenizer.encode(text, special=False))


def make_request(context: str, continuation: str, tokenizer: Tokenizer) -> Request:
    """The pair, with its boundary moved left until no token straddles it.

    The harness scores the whole's tokens after as many as the context has. A token such as ".\\n"
    across the boundary would be lost. It also moves trailing whitespace into the continuation,
    which we do first, so that our token count is its count.
    """
    text = context + continuation
    end = len(context.rstrip())
    if tokenizer.encoder_decoder:
        return _encoded_apart(text[:end], text[end:], tokenizer)
    whole = tokenizer.encode(text, special=True)
    while end:
        head = tokenizer.encode(context[:end], special=True)
        if 0 < len(head) < len(whole) and whole[: len(head)] == head:
            return Request(context[:end], text[end:], len(whole) - len(head), len(whole))
        end = len(text[: end - 1].rstrip())
    return _encoded_apart("", text, tokenizer)


def _encoded_apart(context: str, continuation: str, tokenizer: Tokenizer) -> Request:
    before = len(tokenizer.encode(context, special=True)) if context else 1  # BOS stands in
    scored = count_tokens(continuation, tokenizer)
    return Request(context, continuation, scored, before + scored)
