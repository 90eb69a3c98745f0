"""Finds the final answer in a worked solution that a model wrote."""

from collections.abc import Collection, Iterator
from decimal import Decimal
from fractions import Fraction

import regex

from icl_tasks.data.worked import ANSWER_FIELD
from icl_tasks.protocol.answers import is_only_markup, predict

_DIGITS = r"(?:(?:\d{1,3}(?:,\d{3})+(?!\d)|\d+)(?:\.\d+)?|(?<![\w.])\.\d+)"
# A minus after a term is a subtraction, and what follows ^ is the power of a unit.
_NUMBER = regex.compile(
    r"(?:(?<![\p{Latin}\d)%-])(?P<minus>-)\p{Sc}?)?(?<!\^\{?-?|\d)"
    rf"(?:(?P<whole>\d+) (?=\d+/\d))?(?P<top>{_DIGITS})(?:/(?P<bottom>{_DIGITS}))?"
)
_PLAINLY = (
    (r"\u2212|\u2013(?=\p{Sc}?\d)", "-"),
    (r"(?<=\d)(?:\{,\}|,\\!|\\,|[\u2009\u202f])(?=\d{3})", ","),
    (r"(?<=\d)(?=\\[dt]?frac)", " "),
    (r"\\[dt]?frac\{(-?[\d.,]+)\}\{([\d.,]+)\}", r"\1/\2"),
    (r"\\(?:text|textbf|mathrm|mathbf)\{([^{}]*)\}", r"\1"),
    (r"\\(?=[$%])|\*\*|__|`", ""),
)
_BOX = regex.compile(r"\\boxed\s*(\{((?:[^{}]++|(?1))*+)\})")
_ANY_CLOSING = regex.compile(r"(?i)\banswer\b(?: is\b:?|:)\s*(.+)")
_SENTENCE_END = regex.compile(r"[.!](?:\s|$)")


def final_answer(reply: str, answer: str, closings: Collection[str]) -> str:
    """What a reply ends on, whatever its form: `answer` if it is right, and empty for nothing.

    That is its last box, or else its last number. Where `answer` is no number, it is the last box,
    or else the last closing sentence of any kind, or else the last line.
    """
    if boxes := _BOX.findall(reply):
        return _as_answer(boxes[-1][1], answer)
    text = _plain(reply)
    if _is_number(answer):
        numbers = [number[0] for number in _NUMBER.finditer(text)]
        return _as_answer(numbers[-1], answer) if numbers else ""
    lines = [line for line in text.splitlines() if not is_only_markup(line)]
    said = [said for _, said in _closed(text, closings)] or _ANY_CLOSING.findall(text) or lines
    return _as_answer(said[-1], answer) if said else ""


def closing_answer(reply: str, answer: str, closings: Collection[str]) -> str:
    """The same, but only from the reply's last sentence in the form of one of `closings`."""
    said = [said for _, said in _closed(_plain(reply), closings)]
    return _as_answer(said[-1], answer) if said else ""


def until_answered(reply: str, closings: Collection[str]) -> str:
    """A reply up to the first whole line with a closing sentence or a box. Empty if it has none."""
    text = reply[: reply.rfind("\n") + 1]
    ends = [end for end, _ in _closed(text, closings)] + [b.end() for b in _BOX.finditer(text)]
    return text[: text.index("\n", min(ends))] if ends else ""


def _closed(text: str, closings: Collection[str]) -> Iterator[tuple[int, str]]:
    """Where each closing sentence ends, and what it has in the answer's place."""
    forms = []
    for closing in sorted(closings):
        before, _, after = _plain(closing).partition(ANSWER_FIELD)
        before, after = regex.escape(before.strip()), regex.escape(after.strip().rstrip(".!"))
        forms.append(rf"{before}:? *(\S.*{'?' * bool(after)}){after}")
    for sentence in regex.finditer(f"(?|{'|'.join(forms)})", text):
        yield sentence.end(), sentence[1]


def _as_answer(said: str, answer: str) -> str:
    """`answer` if what was said in its place means that, and else what was said."""
    said = _plain(boxes[-1][1] if (boxes := _BOX.findall(said)) else said).strip()
    sentence = _SENTENCE_END.split(said)[0]
    if _is_number(answer):
        result = sentence.rpartition("=")[2]
        numbers = [_value(number) for number in _NUMBER.finditer(result)]
        is_formula = regex.search(r"\\(?:sqrt|pi)|[√π]|\d\^(?!\{?\\circ)", result)
        is_right = not is_formula and numbers == [_value(_NUMBER.search(_plain(answer)))]
    else:
        wanted = _plain(answer)
        is_right = "".join(said.split()) == "".join(wanted.split())
        is_right |= any(predict([text], [wanted]) == wanted for text in (said, sentence))
    return answer if is_right else predict([sentence], [])


def _plain(text: str) -> str:
    """Takes Markdown's emphasis out, and LaTeX's spelling of numbers."""
    for pattern, plainly in _PLAINLY:
        text = regex.sub(pattern, plainly, text)
    return text


def _is_number(answer: str) -> bool:
    return bool(_NUMBER.fullmatch(regex.sub(r"^\+|\s*[\p{Sc}%]\s*|\.$", "", _plain(answer))))


def _value(number: regex.Match) -> Fraction | None:
    whole, top, bottom = (
        Fraction(Decimal((number[part] or default).replace(",", "")))
        for part, default in (("whole", "0"), ("top", ""), ("bottom", "1"))
    )
    return (whole + top / bottom) * (-1 if number["minus"] else 1) if bottom else None
