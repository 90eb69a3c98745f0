"""Splits a prompt into context and continuation, at a place where the harness keeps it whole."""

import hashlib
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Protocol

from icl_tasks.protocol.demo_spans import SpanFinder

Tokens = tuple[int, ...]


@dataclass(frozen=True)
class Span:
    """Some text and its tokens. As the prefix of many requests, it is handled once for them all."""

    text: str
    """It is empty for a BOS that the back end adds by itself."""
    tokens: Tokens = field(hash=False)
    tokenizer: "Tokenizer | None" = field(default=None, compare=False, repr=False)
    """The one that split it off a longer text, if any."""
    _joined: dict[str, str] = field(default_factory=dict, init=False, compare=False, repr=False)

    def followed_by(self, rest: str) -> str:
        """Its text and then `rest`: the same string each time, so equal contexts take no memory."""
        if rest not in self._joined:
            self._joined[rest] = self.text + rest
        return self._joined[rest]

    def sha256(self, rest: str) -> str:
        """The hash of its text and then `rest`."""
        digest = self._hashed.copy()
        digest.update(rest.encode())
        return digest.hexdigest()

    def __reduce__(self) -> tuple[Any, ...]:
        """Copies only the text and the tokens, so that a back end can pickle its requests."""
        return type(self), (self.text, self.tokens)

    @cached_property
    def _hashed(self) -> "hashlib._Hash":
        return hashlib.sha256(self.text.encode())


class _NoPrefix(Span):
    def followed_by(self, rest: str) -> str:
        return rest


NO_PREFIX: Span = _NoPrefix("", ())


class Tokenizer(Protocol):
    """What the protocol needs to know about a model's tokens."""

    @property
    def encoder_decoder(self) -> bool:
        """Whether context and continuation are tokenised apart from each other."""

    def encode(self, text: str, *, special: bool) -> Tokens:
        """The text's tokens. With `special`, also those that the model adds, such as BOS."""

    def prefix_of(self, text: str) -> Span:
        """As much of a prompt's beginning as should keep its tokens, whatever follows."""

    def encode_after(self, prefix: Span, text: str) -> Tokens | None:
        """The tokens that `text` adds to a prefix. None if it changes those of the prefix."""

    def offset(self, text: str, count: int) -> int:
        """The number of characters that lie wholly within the first `count` tokens."""


@dataclass(slots=True)  # not frozen, which would double the cost of making one
class Request:
    """A context and a continuation for a back end to score."""

    prefix: Span
    rest: str
    """The context after its prefix."""
    continuation: str
    continuation_tokens: int
    length: int
    """In tokens, with the prefix."""
    tail: Tokens = field(default=(), compare=False)
    """The tokens after the prefix, if there is one."""
    draw: int = field(default=0, kw_only=True)
    """The seed of what an intervention draws for it, such as a control."""
    demos: SpanFinder | None = field(default=None, kw_only=True, compare=False, repr=False)
    """None if it is not known where its demonstrations' parts are."""

    def __hash__(self) -> int:
        return hash((self.prefix.text, self.rest, self.continuation))

    @property
    def context(self) -> str:
        return self.prefix.followed_by(self.rest)

    @property
    def arguments(self) -> tuple[Any, ...]:
        """What the back end is sent."""
        return self.context, self.continuation


def count_tokens(text: str, tokenizer: Tokenizer) -> int:
    return len(tokenizer.encode(text, special=False))


def make_request(
    context: str, continuation: str, tokenizer: Tokenizer, prefix: Span = NO_PREFIX
) -> Request:
    """Makes a request of three texts, with no token across the start of the continuation.

    The harness scores the whole's tokens after as many as the context has. A token such as ".\\n"
    across the boundary would be lost, so the boundary moves left. The harness also moves trailing
    whitespace into the continuation, which we do first, so that our token count is its count.
    """
    text = context + continuation
    end = len(context.rstrip())
    if tokenizer.encoder_decoder:
        return _encoded_apart(text[:end], text[end:], tokenizer)
    known = len(prefix.tokens)
    whole = tokenizer.encode_after(prefix, text)
    while whole is not None and (head := tokenizer.encode_after(prefix, text[:end])) is not None:
        if (known or (end and head)) and len(head) < len(whole) and whole[: len(head)] == head:
            scored, length = len(whole) - len(head), known + len(whole)
            return Request(
                prefix, context[:end], text[end:], scored, length, whole if known else ()
            )
        if not end:
            break
        end = len(text[: end - 1].rstrip())
    if known:
        return make_request(prefix.text + context, continuation, tokenizer)
    return _encoded_apart("", text, tokenizer)


def _encoded_apart(context: str, continuation: str, tokenizer: Tokenizer) -> Request:
    before = len(tokenizer.encode(context, special=True)) if context else 1  # BOS stands in
    scored = count_tokens(continuation, tokenizer)
    return Request(NO_PREFIX, context, continuation, scored, before + scored)
