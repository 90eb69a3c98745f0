"""Writes one example as text: order of the halves, separators, and the paper's cap on length."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Literal

from numpy.random import RandomState

from icl_tasks.data.example import Example
from icl_tasks.protocol.demo_spans import INPUT, LABEL, Mark
from icl_tasks.protocol.tokens import Tokenizer, count_tokens

Direction = Literal["direct", "channel"]
Separator = Literal["newline", "space"]

_MIN_INPUT_TOKENS = 32
_SEPARATORS = {"newline": ("\n", "\n\n\n"), "space": (" ", " ")}
_INPUT_PREFIXES = ("input: ", "text: ", "sentence: ", "")
_LABEL_PREFIXES = ("output: ", "target: ", "label: ", "")
_JOINTS = (" ", "\n")
_LEADS = ("\n", "\n\n", " ")


@dataclass(frozen=True)
class Style:
    """The format of a prompt, apart from the order of input and label."""

    joint: str
    """Between the halves of an example."""
    lead: str
    """Between examples."""
    input_prefix: str = ""
    label_prefix: str = ""

    def __str__(self) -> str:
        return f"{self.input_prefix}{{input}}{self.joint}{self.label_prefix}{{label}}{self.lead}"


def paper_style(separator: Separator, *, free_answers: bool = False) -> Style:
    """Gives Min et al.'s separators, with Todd et al.'s prefixes for free answers."""
    return Style(*_SEPARATORS[separator], *(("Q: ", "A: ") if free_answers else ()))


def drawn_style(rng: RandomState, *, ends_lines: bool = False) -> Style:
    """Draws each part uniformly, as Voronov et al. do. `ends_lines` rules out a space as lead."""
    parts = (_JOINTS, _LEADS[:2] if ends_lines else _LEADS, _INPUT_PREFIXES, _LABEL_PREFIXES)
    return Style(*(part[rng.randint(len(part))] for part in parts))


@dataclass(frozen=True, slots=True)
class Block:
    """An example's two halves in the order shown, and the separator before each."""

    lead: str
    front: str
    joint: str
    back: str
    input_cut: bool
    margins: tuple[int, int]
    """The characters at each end of `front` that are an instruction or a prefix."""

    @property
    def text(self) -> str:
        return self.lead + self.front + self.joint + self.back


@dataclass(frozen=True)
class Layout:
    """Lays examples out. Direct shows input then label; channel shows label then input."""

    direction: Direction
    style: Style
    max_input_tokens: int | None
    tokenizer: Tokenizer
    instruction: str = ""
    """Opens the first example."""
    lists_options: bool = False
    """Whether an input is followed by its options, for a model that has to write one of them."""

    @lru_cache(maxsize=1024)  # noqa: B019 (one row is in many prompts)
    def demonstration(self, demo: Example, *, first: bool) -> Block:
        joint = self._joint(bool(demo.input), bool(demo.answer), first)
        (block,) = self._blocks(demo, joint, [demo.answer], first)
        return block

    def lead(self, *, first: bool) -> str:
        """What comes before an example."""
        return "" if first else self.style.lead

    @lru_cache(maxsize=8)  # noqa: B019 (all seeds ask for a query in turn)
    def query(self, query: Example, *, first: bool) -> list[Block]:
        """Lays the query out once for each candidate. The back half is what is scored."""
        labels = candidates(query)
        # A content-free query has no answer, and is spaced like a real one even if it is empty.
        joint = self._joint(bool(query.input) or not query.answer, any(labels), first)
        return self._blocks(query, joint, labels, first)

    def marked(self, block: Block, mark: Mark) -> Block:
        """The block with `mark` applied to its input and its label."""
        first, second = (INPUT, LABEL) if self.direction == "direct" else (LABEL, INPUT)
        start, end = block.margins[0], len(block.front) - block.margins[1]
        front = block.front[:start] + mark(block.front[start:end], first) + block.front[end:]
        return replace(block, front=front, back=mark(block.back, second))

    def _blocks(
        self, example: Example, joint: str, labels: Sequence[str], first: bool
    ) -> list[Block]:
        lead, text, is_direct = self.lead(first=first), example.input, self.direction == "direct"
        # An empty half takes its prefix along.
        of_input = self.style.input_prefix if text or not example.answer else ""
        of_label = self.style.label_prefix if any(labels) else ""
        before_input, before_label = (lead, joint) if is_direct else (joint, lead)
        spelt = [before_label + of_label + label for label in labels]
        shown = self._capped(before_input + of_input, text, spelt)
        is_cut = shown != text
        if self.lists_options and text:
            shown += "\nOptions: " + " | ".join(example.options)

        opening = self.instruction + "\n\n" if first and self.instruction else ""
        closing = ""
        if of_back := of_label if is_direct else of_input:  # all of it but its space is context
            closing, joint = joint + of_back.rstrip(), of_back[len(of_back.rstrip()) :]
        opening += of_input if is_direct else of_label
        margins = len(opening), len(closing)
        if is_direct:
            front = opening + shown + closing
            return [Block(lead, front, joint, label, is_cut, margins) for label in labels]
        fronts = (opening + label + closing for label in labels)
        return [Block(lead, front, joint, shown, is_cut, margins) for front in fronts]

    def _joint(self, has_input: bool, has_label: bool, first: bool) -> str:
        """What joins the halves. As in the paper, an empty half mostly takes its newline along."""
        opens_the_prompt = first and self.direction == "direct" and not has_input
        if self.style.joint == "\n" and not (has_input and has_label) and not opens_the_prompt:
            return ""
        return self.style.joint

    def _capped(self, separator: str, text: str, labels: Sequence[str]) -> str:
        cap, whole = self.max_input_tokens, separator + text
        if cap is None:
            return text
        # An ASCII character is at most one token, and a tokenizer may open a text with one more.
        if all(map(str.isascii, (whole, *labels))) and len(whole) + max(map(len, labels)) + 1 < cap:
            return text
        longest = max(count_tokens(label, self.tokenizer) for label in labels)
        room = max(cap - longest, min(_MIN_INPUT_TOKENS, cap))
        if count_tokens(whole, self.tokenizer) <= room:
            return text
        return whole[len(separator) : self.tokenizer.offset(whole, room)]


def candidates(query: Example) -> Sequence[str]:
    """The texts that are scored: the options, or the right answers if they are free."""
    return query.options or query.answers
