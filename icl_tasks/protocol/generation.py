"""Asks a model to write its answer, and reads the answer out of what it wrote."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from icl_tasks.data.example import Example
from icl_tasks.errors import IclError
from icl_tasks.protocol.answers import predict, same_answer
from icl_tasks.protocol.layout import candidates
from icl_tasks.protocol.outcome import Outcome, Unanswered
from icl_tasks.protocol.replies import Conventions, Reply
from icl_tasks.protocol.tokens import NO_PREFIX, Request, Span, Tokenizer, count_tokens

MOST_ROOM = 32768
"""The most that a reply gets after it was cut off."""

ROOM_FIELDS = ("max_tokens", "max_completion_tokens")
"""What APIs call the room."""

_LEAST_ROOM, _SLACK = 16, 4


@dataclass(frozen=True)
class Writing:
    """How a model is asked for text."""

    window: int
    """The model's own, which a prompt and its reply share."""
    chat: Conventions | None = None
    least_room: int = 0
    fixed_room: int | None = None
    """`icl_max_gen_toks`."""
    wrap: Callable[[str], Any] = str
    """Makes of a context what the back end takes."""
    is_local: bool = False
    """A local model's own repetition penalty is turned off. An API may refuse that setting."""
    api_request: Mapping[str, Any] = field(default_factory=dict)
    """`icl_request`."""
    stops: tuple[str, ...] = ()
    """Where a back end stops an answer of several lines, outside a chat."""

    @property
    def in_chat(self) -> bool:
        """A chat model ends its own turn. Any other is stopped, by default at a newline."""
        return self.chat is not None

    @property
    def room_is_fixed(self) -> bool:
        return bool(self.fixed_room or self.api_request.keys() & ROOM_FIELDS)

    def for_back_end(self, lm: Any) -> "Writing":
        """Adds what only the loaded back end knows of its model's replies."""
        return replace(self, chat=self.chat and self.chat.with_tokens_of(lm))

    def reply(self, text: object) -> Reply:
        """Finds the answer in what a back end returned."""
        if not isinstance(text, str):
            raise IclError(
                f"The back end gave no text, but {text!r:.80}. Check the model, delete any "
                "--use_cache file, and run again."
            )
        return Reply.of(text, self.chat.answer(text) if self.chat else text)

    def cut_reply(self, text: str) -> Reply:
        """The same for a text that ran out of room. Outside a chat, that may end a line."""
        return self.reply(text) if text.strip() and not self.in_chat else Reply.of(text, None)

    def local_reply(self, text: object, room: int, had_chance: bool) -> Reply:
        """Either of the two, for a back end that does not say why a text ended.

        It `had_chance` if it was given more room than at first, or if there is no more.
        """
        return self.reply(text)

    def settle(self, reply: Reply, room: int, is_last: bool) -> None:
        """May give a cut-off reply its answer, if more room would not help or there is none."""

    def room(self, query: Example, tokenizer: Tokenizer) -> int:
        """The most tokens to write. It is a power of two, so that requests batch well."""
        longest = max(count_tokens(text, tokenizer) for text in candidates(query))
        limits = {name: self.api_request.get(name) for name in ROOM_FIELDS}
        for name, limit in (limits | {"icl_max_gen_toks": self.fixed_room}).items():
            if isinstance(limit, int) and 0 <= limit < longest:
                raise IclError(
                    f"{name}={limit} is too few for an answer to {query.input[:60]!r}, which "
                    f"needs {longest} tokens. Raise it, or leave it unset."
                )
        enough = 1 << (longest + _SLACK).bit_length()
        return self.fixed_room or max(enough, self.least_room, _LEAST_ROOM)

    def request(self, text: str, room: int, tokenizer: Tokenizer, prefix: Span) -> "Generation":
        """Asks for what follows a prefix and `text`. The room counts towards its length."""
        text = text.rstrip(" ")  # a space is the start of the answer's first token
        if (tokens := tokenizer.encode_after(prefix, text)) is None:
            return self.request(prefix.text + text, room, tokenizer, NO_PREFIX)
        length = len(prefix.tokens) + len(tokens) + room
        return Generation(prefix, text, "", room, length, tokens, self)


@dataclass(slots=True, unsafe_hash=True)
class Generation(Request):
    """A context to continue greedily, by at most `continuation_tokens`."""

    writing: Writing = field(default=Writing(window=0), compare=False)

    @property
    def most_room(self) -> int:
        """The tokens that the window has left for the reply, unless the user fixed them."""
        spare = 0 if self.writing.room_is_fixed else self.writing.window - self.length
        return self.continuation_tokens + spare

    @property
    def api_settings(self) -> Mapping[str, Any]:
        """What a call to an API has besides its stop strings, its room and its temperature."""
        return {}

    @property
    def arguments(self) -> tuple[Any, ...]:
        until = [] if self.writing.in_chat else list(self.writing.stops or "\n")
        greedy = {"do_sample": False, "temperature": 0.0}
        if self.writing.is_local:  # a penalty would count against the labels that were shown
            greedy["repetition_penalty"] = 1.0
        limits = {"until": until, "max_gen_toks": self.continuation_tokens}
        return self.writing.wrap(self.context), limits | greedy

    def reply(self, text: object) -> Reply:
        """What the back end gave for it, read now unless it has been already."""
        return text if isinstance(text, Reply) else self.writing.reply(text)


def more_room(room: int) -> int:
    """The room for the next try at a reply that was cut off."""
    return min(4 * room, MOST_ROOM)


def only_samples(model: object) -> bool:
    """Whether it is the name of one of OpenAI's reasoning models, which take no temperature 0."""
    return bool(re.match(r"o\d|gpt-5", str(model)))


def read_reply(query: Example, request: Request, text: object) -> Outcome:
    """Predicts the candidate that the answer's first line names. Any other line is kept as is."""
    assert isinstance(request, Generation)
    reply = request.reply(text)
    if reply.unanswered:
        return Unanswered(query.options, query.answer, "", unanswered=reply.unanswered)
    lines = reply.answer.split("\n")[: None if request.writing.in_chat else 1]
    said = predict(lines, candidates(query))
    # A reply that fits two candidates names neither, unless both are right.
    is_right = said in query.answers or any(same_answer(said, text) for text in query.answers[1:])
    return Outcome(query.options, query.answer, query.answer if is_right else said)
