"""What surrounds the examples: nothing as in the paper, an instruction, or a chat template."""

import os
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from icl_tasks.errors import IclError, brief
from icl_tasks.protocol.layout import Block
from icl_tasks.protocol.replies import (
    THOUGHT_MARKS,
    Conventions,
    has_closed_thought,
    open_thought,
)

Messages = list[dict[str, str]]
Render = Callable[..., str]
"""A model's chat template: `render(messages, add_generation_prompt=True)`."""

_PROBE, _INPUT, _LABEL, _QUERY = "a-system-message", "an-input", "a-label", "a-query"
_ENDS_IN_OPENING_TAG = re.compile(r"<[^</>]+>\s*$")

Joined = tuple[str, list[tuple[str, str]]]
"""The text that all options begin with, then each one's further context and continuation."""


@dataclass(frozen=True)
class PlainFrame:
    """One running text."""

    preamble: str = ""

    def opening(self, demos: Sequence[Block], lead: str) -> str:
        """The text before any query. `lead` is what parts a query from the demonstrations."""
        return self.preamble + "".join(block.text for block in demos) + lead

    def join(self, opening: str, demos: Sequence[Block], options: Sequence[Block]) -> Joined:
        """Puts a query after the demonstrations, given their opening."""
        return opening, [(option.front, option.joint + option.back) for option in options]


@dataclass(frozen=True)
class ChatFrame:
    """A conversation whose last reply is the option. For direct scoring only."""

    render: Render
    instruction: str | None
    multiturn: bool
    """Each demonstration is an exchange. Otherwise they are all in the query's message."""
    writes: bool = False
    """Whether the model writes its whole reply, and so any header and any reasoning too."""
    wrap: Callable[[str], Any] = str
    """Makes of a chat's text what the back end takes, which for a server is messages."""

    def __post_init__(self) -> None:
        # The harness drops the system message if the template rejects it.
        probe = [{"role": "system", "content": _PROBE}, _user("text")]
        if self.instruction and _PROBE not in self._render(probe, asking=True):
            raise IclError(
                "This model's chat template does not show a system message. "
                "Leave out --system_instruction."
            )
        earlier = [_user(_INPUT), _reply(_LABEL)] if self.multiturn else []
        turns = [*earlier, _user(_QUERY)]
        shown = self._rendered(turns, asking=True)
        if not all(turn["content"] in shown for turn in turns):
            raise IclError(
                "This model's chat template leaves out the text of some messages, so the model "
                "would not see the examples. Give the tokenizer a template for plain text, or "
                "leave out the chat flags."
            )

    def opening(self, demos: Sequence[Block], lead: str) -> str:
        return os.path.commonprefix([self._asking(demos, lead, text) for text in "ab"])  # noqa: RUF071

    def join(self, opening: str, demos: Sequence[Block], options: Sequence[Block]) -> Joined:
        # A template is a program, so only running it says what it makes of this query.
        context = self._asking(demos, options[0].lead, options[0].front)
        opening = opening if context.startswith(opening) else ""
        rest = context[len(opening) :]
        return opening, [(rest, option.back) for option in options]

    def _asking(self, demos: Sequence[Block], lead: str, query: str) -> str:
        if not self.multiturn:
            return self._context([_user(PlainFrame().opening(demos, lead) + query)])
        turns = [turn for demo in demos for turn in (_user(demo.front), _reply(demo.back))]
        return self._context([*turns, _user(query)])

    def probe(self) -> str:
        """A whole exchange and the start of the next, which shows all that the template adds."""
        return self._context([_user("text"), _reply("label"), _user("text")])

    def conventions(self) -> Conventions:
        """What the template tells of a reply that the model writes."""
        asked, answered = self._reply_openings
        header = answered.removeprefix(asked) if answered.startswith(asked) else ""
        is_mark = "<" in header and not has_closed_thought(header)
        return Conventions(self.opens_thought, header.strip() * is_mark, self.probe())

    @property
    def opens_thought(self) -> bool:
        """Whether the generation prompt ends inside the model's reasoning."""
        return bool(open_thought(self._reply_openings[0]))

    def _context(self, turns: Messages) -> str:
        text = self._rendered(turns, asking=True)
        return text if self.writes else self.up_to_label(text)

    def up_to_label(self, text: str) -> str:
        """Makes a chat that ends in the generation prompt end where a label is scored."""
        asked, opening = self._reply_openings[0], self._label_opening
        shared = len(os.path.commonprefix([asked, opening]))  # noqa: RUF071
        if not text.endswith(asked[shared:]):
            raise IclError(
                "This model's chat template opens a reply in more than one way, so the place of a "
                "label is unknown. Use a task that ends in _generate."
            )
        return text.removesuffix(asked[shared:]) + opening[shared:]

    @cached_property
    def _label_opening(self) -> str:
        """What goes between a query and the label that is scored.

        The generation prompt can stop short of a reply's text: Llama 2 has a space there, gpt-oss
        the name of a channel, and Qwen 3 an empty thought. Or it can go past it, into a thought.
        """
        asked, answered = self._reply_openings
        if not answered.startswith(asked):
            if open_thought(asked):
                keeps_prompt = not has_closed_thought(answered)
            else:
                opens = _ENDS_IN_OPENING_TAG.search(asked) or asked.rstrip() == answered
                keeps_prompt = has_closed_thought(asked) or not (opens and answered)
            answered = asked if keeps_prompt else answered
        if mark := open_thought(answered):
            space = answered[len(answered.rstrip()) :]
            return answered + space + THOUGHT_MARKS[mark] + 2 * space
        return answered

    @cached_property
    def _reply_openings(self) -> tuple[str, str]:
        """What follows a query: in the generation prompt, and up to the text of a reply."""
        asked = self._rendered([_user(_QUERY)], asking=True)
        try:
            answered = self._rendered([_user(_QUERY), _reply(_LABEL)], asking=False)
        except IclError:
            if not self.writes:
                raise
            answered = ""
        return asked.rpartition(_QUERY)[2], answered.rpartition(_LABEL)[0].rpartition(_QUERY)[2]

    def _rendered(self, turns: Messages, *, asking: bool) -> str:
        system = [{"role": "system", "content": self.instruction}] if self.instruction else []
        return self._render([*system, *turns], asking=asking)

    def _render(self, messages: Messages, *, asking: bool) -> str:
        try:
            text: object = self.render(messages, add_generation_prompt=asking)
        except Exception as error:  # a template is a program, and may raise anything
            raise IclError(
                f"The model's chat template cannot be applied ({brief(error)}). Name a chat model "
                "in --model_args, or leave out the chat flags."
            ) from None
        if not isinstance(text, str):
            raise IclError(
                "This back end leaves the chat template to its server, so the prompt is unknown. "
                "Use local-completions with tokenizer_backend=huggingface,tokenized_requests=True, "
                "or a task that ends in _generate."
            )
        return text


Frame = PlainFrame | ChatFrame


def _user(text: str) -> dict[str, str]:
    return {"role": "user", "content": text}


def _reply(text: str) -> dict[str, str]:
    return {"role": "assistant", "content": text}
