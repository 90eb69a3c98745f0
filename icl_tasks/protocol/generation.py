"""Asks a model to write its answer, and reads the answer out of what it wrote."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from icl_tasks.data.example import Example, Kind
from icl_tasks.errors import IclError, warn_once
from icl_tasks.protocol.layout import candidates
from icl_tasks.protocol.outcome import Outcome
from icl_tasks.protocol.tokens import NO_PREFIX, Request, Span, Tokenizer, count_tokens

CHAT_INSTRUCTIONS: Mapping[Kind, str] = {
    "classification": "Label each text. Reply with one of these and nothing else: {options}",
    "multiple_choice": "Reply with one of the options, word for word, and nothing else.",
    "free_answer": "Reply with the answer and nothing else.",
}
CHAT_ROOM = 512
"""The tokens that a chat model may write, since it may reason before it answers."""

_LEAST_ROOM, _SLACK = 16, 4
_THOUGHT_OPENS = re.compile(r"\s*(<think(ing)?>|\[THINK\]|<\|channel\|>analysis|analysis[A-Z])")
# The last is how gpt-oss ends a thought once its special tokens are taken out.
_THOUGHT_ENDS = re.compile(
    r"</think(?:ing)?>|\[/THINK\]|<\|channel\|>final<\|message\|>|assistantfinal"
)
_LONGEST_KEPT = 200  # characters of a reply that is no answer


class FailedCall(str):
    """Stands for the text of a call that a server answered with no completion."""

    cause = ""


@dataclass(frozen=True)
class Writing:
    """How a model is asked for text."""

    in_chat: bool
    """A chat model ends its own turn. Any other is stopped at the first newline."""
    least_room: int
    fixed_room: int | None = None
    """`icl_max_gen_toks`."""
    wrap: Callable[[str], Any] = str
    """Makes of a context what the back end takes."""
    is_local: bool = False
    """A local model's own repetition penalty is turned off. An API may refuse that setting."""

    def room(self, query: Example, tokenizer: Tokenizer) -> int:
        """The most tokens to write. It is a power of two, so that requests batch well."""
        longest = max(count_tokens(text, tokenizer) for text in candidates(query))
        if self.fixed_room is not None and self.fixed_room < longest:
            raise IclError(
                f"icl_max_gen_toks={self.fixed_room} is too few for an answer to "
                f"{query.input[:60]!r}, which needs {longest} tokens. Raise it, or leave it unset."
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

    writing: Writing = field(default=Writing(in_chat=False, least_room=0), compare=False)

    @property
    def arguments(self) -> tuple[Any, ...]:
        until = [] if self.writing.in_chat else ["\n"]
        greedy = {"do_sample": False, "temperature": 0.0}
        if self.writing.is_local:  # a penalty would count against the labels that were shown
            greedy["repetition_penalty"] = 1.0
        limits = {"until": until, "max_gen_toks": self.continuation_tokens}
        return self.writing.wrap(self.context), limits | greedy


def read_reply(query: Example, request: Request, reply: object) -> Outcome:
    """Predicts the candidate that the reply's first line is. Any other line is kept as it is."""
    if isinstance(reply, FailedCall) or not isinstance(reply, str):
        raise IclError(
            f"The back end gave no text for {query.input[:60]!r}: "
            f"{getattr(reply, 'cause', reply)}. Check the server, delete any --use_cache file, "
            "and run again."
        )
    if isinstance(request, Generation) and request.writing.in_chat:
        reply = _after_reasoning(request.context, reply).lstrip()
    line = reply.partition("\n")[0].strip()
    prediction = _named(line, candidates(query))
    return Outcome(query.options, query.answer, prediction or line[:_LONGEST_KEPT])


def same_answer(first: str, second: str) -> bool:
    """Whether two texts are equal but for spaces, case and a final full stop."""
    return _plain(first) == _plain(second)


def _after_reasoning(context: str, reply: str) -> str:
    *thoughts, answer = _THOUGHT_ENDS.split(reply)
    # Some templates open the thought themselves.
    if not thoughts and (_THOUGHT_OPENS.match(reply) or context.rstrip().endswith("<think>")):
        answer = ""
    if not answer.strip():
        warn_once(
            "Some replies have no answer. They count as wrong, and in the metric `empty`. If the "
            "model reasons first, it may have run out of tokens: raise icl_max_gen_toks."
        )
    return answer


def _named(line: str, texts: Sequence[str]) -> str | None:
    """The one text that `line` stands for, if there is just one."""
    if line in texts:
        return line
    alike = {text for text in texts if same_answer(text, line)}
    return alike.pop() if len(alike) == 1 and line else None


def _plain(text: str) -> str:
    return " ".join(text.split()).removesuffix(".").rstrip().casefold()
