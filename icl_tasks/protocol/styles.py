"""The words and separators around an example's two halves: the paper's, or drawn by a seed."""

from dataclasses import dataclass
from typing import Literal

from numpy.random import RandomState

Separator = Literal["newline", "space"]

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


_SEPARATORS = {"newline": ("\n", "\n\n\n"), "space": (" ", " ")}


def paper_style(separator: Separator, *, free_answers: bool = False) -> Style:
    """Gives Min et al.'s separators, with Todd et al.'s prefixes for free answers."""
    return Style(*_SEPARATORS[separator], *(("Q: ", "A: ") if free_answers else ()))


def drawn_style(rng: RandomState, *, ends_lines: bool = False) -> Style:
    """Draws each part uniformly, as Voronov et al. do. `ends_lines` rules out a space as lead."""
    parts = (_JOINTS, _LEADS[:2] if ends_lines else _LEADS, _INPUT_PREFIXES, _LABEL_PREFIXES)
    return Style(*(part[rng.randint(len(part))] for part in parts))
