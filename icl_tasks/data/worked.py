"""Worked solutions: a question, the steps that solve it, and the final answer."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from icl_tasks.data.example import Example

ANSWER_FIELD = "{answer}"
CLOSING = f"The answer is {ANSWER_FIELD}."

_FINAL = re.compile(r"(.*?)(?<!#)####(?!#)[ \t]*([^\n#][^\n]*)", re.DOTALL)
_FINAL_NUMBER = re.compile(r"\n[ \t]*####[ \t]*[-+]?\$?\d[\d,]*(?:[./]\d+)?[%.]?\Z")
_CALCULATION = re.compile(r"<<[^<>\n]*=[^<>\n]*>>")


@dataclass(frozen=True, slots=True)
class Solution(Example):
    """An example whose `answer` is the final one, which its `steps` lead to."""

    steps: tuple[str, ...] = ()
    closing: str = CLOSING
    """The last line of a demonstration."""

    @property
    def text(self) -> str:
        """What a demonstration shows after its question."""
        closing = self.answer and self.closing.replace(ANSWER_FIELD, self.answer)
        return "\n".join(filter(None, (*self.steps, closing)))

    @property
    def details(self) -> Sequence[Any]:
        return self.steps, self.closing


def are_worked(texts: Sequence[str]) -> bool:
    """Whether most texts have steps and then the line `#### number`, as GSM8K's do.

    Anything less could be a Markdown heading, or masked digits.
    """
    return 2 * sum(bool(_FINAL_NUMBER.search(text.strip())) for text in texts) > len(texts)


def solution(input: str, text: str, answer: str | None = None) -> Solution:
    """Reads a text that ends in `#### answer`, or a rationale that has its `answer` apart.

    Each line is a step. Raises ValueError, with the cause, for a text that does not fit.
    """
    if parts := _FINAL.fullmatch(text.strip()):
        text, answer = parts[1], parts[2] if answer is None else answer
    elif answer is None:
        raise ValueError("the solution does not end in '#### ' and the final answer")
    if not (answer := answer.strip()):
        raise ValueError("the final answer is empty")
    if len(answer.splitlines()) > 1:
        raise ValueError("the final answer has more than one line")
    steps = tuple(filter(None, map(str.strip, _CALCULATION.sub("", text).splitlines())))
    if not steps:
        raise ValueError("the solution has no steps before its final answer")
    return Solution(input, (), answer, steps)
