"""Writes one example as text: order of the halves, separators, and the paper's cap on length."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Literal

from icl_tasks.data.example import Example
from icl_tasks.protocol.tokens import Tokenizer, count_tokens

Direction = Literal["direct", "channel"]
Separator = Literal["newline", "space"]

BETWEEN_EXAMPLES = {"newline": "\n\n\n", "space": " "}
_BETWEEN_HALVES = {"newline": "\n", "space": " "}
_MIN_INPUT_TOKENS = 32


@dataclass(frozen=True, slots=True)
class Block:
    """An example's two halves in the order shown, and the separator before each."""

    lead: str
    front: str
    joint: str
    back: str
    input_cut: bool

    @property
    def text(self) -> str:
        return self.lead + self.front + self.joint + self.back


@dataclass(frozen=True)
class Layout:
    """Lays examples out. Direct shows input then label; channel shows label then input."""

    direction: Direction
    separator: Separator
    max_input_tokens: int | None
    tokenizer: Tokenizer

    def demonstration(self, demo: Example, *, first: bool) -> Block:
        joint = self._joint(bool(demo.input), bool(demo.answer), first)
        (block,) = self._blocks(demo.input, joint, [demo.answer], first)
        return block

    def lead(self, *, first: bool) -> str:
        """What comes before an example."""
        return "" if first else BETWEEN_EXAMPLES[self.separator]

    @lru_cache(maxsize=8)  # noqa: B019 (all seeds ask for a query in turn)
    def query(self, query: Example, *, first: bool) -> list[Block]:
        """Lays the query out once for each option. The back half is what is scored."""
        # A content-free query has no answer, and is spaced like a real one even if it is empty.
        joint = self._joint(bool(query.input) or not query.answer, any(query.options), first)
        return self._blocks(query.input, joint, query.options, first)

    def _blocks(self, text: str, joint: str, labels: Sequence[str], first: bool) -> list[Block]:
        lead = self.lead(first=first)
        if self.direction == "direct":
            shown = self._capped(lead, text, [joint + label for label in labels])
            return [Block(lead, shown, joint, label, shown != text) for label in labels]
        shown = self._capped(joint, text, [lead + label for label in labels])
        return [Block(lead, label, joint, shown, shown != text) for label in labels]

    def _joint(self, has_input: bool, has_label: bool, first: bool) -> str:
        """What joins the halves. As in the paper, an empty half mostly takes its newline along."""
        opens_the_prompt = first and self.direction == "direct" and not has_input
        if self.separator == "newline" and not (has_input and has_label) and not opens_the_prompt:
            return ""
        return _BETWEEN_HALVES[self.separator]

    def _capped(self, separator: str, text: str, labels: Sequence[str]) -> str:
        if self.max_input_tokens is None:
            return text
        longest = max(count_tokens(label, self.tokenizer) for label in labels)
        room = max(self.max_input_tokens - longest, min(_MIN_INPUT_TOKENS, self.max_input_tokens))
        whole = separator + text
        short = whole.isascii() and len(whole) < room  # such a character is at most one token
        if short or count_tokens(whole, self.tokenizer) <= room:
            return text
        return whole[len(separator) : self.tokenizer.offset(whole, room)]
