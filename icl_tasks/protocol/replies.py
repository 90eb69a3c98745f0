"""Finds the answer in a chat model's reply, after any reasoning."""

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from icl_tasks.errors import IclError

THOUGHT_MARKS = {
    **{f"<{n}>": f"</{n}>" for n in ("think", "thinking", "thought", "reasoning", "seed:think")},
    "[THINK]": "[/THINK]",
    "◁think▷": "◁/think▷",
    "<|channel>thought": "<channel|>",
    "<|channel|>analysis": "<|channel|>final<|message|>",
    "<|START_THINKING|>": "<|END_THINKING|>",
    "<|begin_of_thought|>": "<|end_of_thought|>",
}
"""The marks that open and close a model's reasoning."""

MOST_UNANSWERED = 0.2
CUT_OFF = "cut off"

# What is left of gpt-oss's marks once a server has taken the special tokens out.
_BARE_OPENING, _BARE_CLOSING = re.compile("analysis[A-Z]"), "assistantfinal"


class UnansweredError(IclError):
    """Too many of some calls gave no finished reply."""


class Reply(str):
    """All that a model wrote, and what was made of it."""

    answer: str = ""
    """The part after any reasoning."""
    unanswered: str = ""
    """Why there is no answer, if there is none."""
    sampled: bool = False
    tokens: int | None = None
    """How many the model wrote, reasoning included, if that is known."""
    loops: bool = False
    """Whether it ran out of room while repeating itself, so that more room would not help."""

    @property
    def opens_thought(self) -> bool:
        return self.lstrip().startswith(tuple(THOUGHT_MARKS))

    @classmethod
    def of(cls, text: str, answer: str | None, why: str = CUT_OFF) -> "Reply":
        reply = cls(text)
        reply.answer, reply.unanswered = ("", why) if answer is None else (answer, "")
        return reply


@dataclass(frozen=True)
class Conventions:
    """How one chat model lays out a reply, as its template and its tokenizer tell."""

    starts_in_thought: bool = False
    """Whether the template's generation prompt opens the reasoning."""
    header: str = ""
    """What the model has to write before its answer, as gpt-oss does its final channel."""
    frame: str = ""
    """A plain exchange in the template. The special tokens that it has are no marks of thought."""
    special_tokens: frozenset[str] = frozenset()
    thought_end: str = ""
    """The back end's `think_end_token`."""

    def with_tokens_of(self, lm: Any) -> "Conventions":
        """Adds the special tokens of a back end's tokenizer, and its `think_end_token`."""
        tokenizer, end = getattr(lm, "tokenizer", None), getattr(lm, "think_end_token", None)
        added = getattr(tokenizer, "added_tokens_decoder", {}).values()
        special = frozenset(token.content for token in added if token.special)
        no_marks = (getattr(tokenizer, f"{name}_token", None) for name in ("bos", "pad", "unk"))
        return replace(
            self,
            frame=self.frame + "".join(filter(None, no_marks)),
            special_tokens=special,
            thought_end=lm.tokenizer.decode([end]) if isinstance(end, int) else end or "",
        )

    def answer(self, reply: str) -> str | None:
        """What follows the reasoning, or else precedes it. None if the reply ends inside it."""
        *thoughts, rest = self._closing.split(reply)
        rest = rest.lstrip()
        if rest.startswith(tuple(THOUGHT_MARKS)) or _BARE_OPENING.match(rest):
            return None
        parts = self._special.split(rest)
        texts, marks = [text for text in parts[::2] if text.strip()], parts[1::2]
        if not thoughts:
            if self.starts_in_thought or (marks and self.header):
                return None
            # A special token that opens a reply opens a thought, whatever it is called.
            if marks and not parts[0] and marks[0] not in self.frame and texts:
                return texts[-1].lstrip() if len(marks) > 1 else None
        elif not (texts or self.starts_in_thought):
            before, *opened = _any_of(THOUGHT_MARKS).split(thoughts[0])
            return self.answer(before) if opened else ""
        return texts[0].lstrip() if texts else ""

    @cached_property
    def _closing(self) -> re.Pattern[str]:
        return _any_of([*THOUGHT_MARKS.values(), _BARE_CLOSING, self.header, self.thought_end])

    @cached_property
    def _special(self) -> re.Pattern[str]:
        return re.compile(f"({_any_of(self.special_tokens).pattern})")


def open_thought(text: str) -> str | None:
    """The mark of the thought that `text` leaves open, if any."""
    unclosed = (mark for mark, end in THOUGHT_MARKS.items() if text.rfind(mark) > text.rfind(end))
    return next(unclosed, None)


def has_closed_thought(text: str) -> bool:
    return any(end in text for end in THOUGHT_MARKS.values()) and not open_thought(text)


def too_many_unanswered(
    task: str, causes: Iterable[str], share: str, room_is_fixed: bool
) -> UnansweredError:
    """The error of a task whose score would be of too few replies."""
    cause, _ = Counter(causes).most_common(1)[0]
    fix = "Check the server's log. If a filter objects to the data, use a server without one."
    if cause == CUT_OFF:
        more = "Give it a larger window or a lower --num_fewshot"
        more = "Raise the limit on its tokens" if room_is_fixed else more
        fix = (
            f"{more} (icl_max_gen_toks sets the room for a reply). If it is a reasoning model, you "
            'can have it reason less: with icl_request={"reasoning_effort": "low"} on a server, or '
            "with enable_thinking=False in --model_args for a local model."
        )
    return UnansweredError(
        f"{task} has no score, since {share} were unanswered. The commonest cause: {cause}. {fix} "
        f"At most {MOST_UNANSWERED:.0%} of a task's calls may be unanswered."
    )


def _any_of(texts: Iterable[str]) -> re.Pattern[str]:
    longest_first = sorted(filter(None, texts), key=len, reverse=True)
    return re.compile("|".join(map(re.escape, longest_first)) or "(?!)")
