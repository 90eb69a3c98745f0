"""Finds the final answer in a worked solution that a model wrote."""

from collections.abc import Collection, Iterator
from decimal import Decimal
from fractions import Fraction

import regex

from icl_tasks.data.worked import ANSWER_FIELD
from icl_tasks.protocol.answers import DIGITS, is_only_markup, predict

_DIGITS = rf"(?:{DIGITS}(?!\d)|(?<![\w.])\.\d+)"
# A minus after a term is a subtraction, and what follows ^ is the power of a unit.
_NUMBER = regex.compile(
    r"(?:(?<![\p{Latin}\d)%-])(?P<minus>-)\p{Sc}?)?(?<!\^\{?-?|\d)"
    rf"(?:(?P<whole>\d+) (?=\d+/\d))?(?P<top>{_DIGITS})(?:/(?P<bottom>{_DIGITS}))?"
)
_PLAINLY = (
    (r"\u2212|\u2013(?=\p{Sc}?\d)", "-"),
    (r"(?<=\d)(?:\{,\}|,\\!|\\[, ]|[\u00a0\u2009\u202f])(?=\d{3})", ","),
    (r"\\[,;! ]|[\u00a0\u2009\u202f]|(?<=\d)(?=\\[dt]?frac)", " "),
    (r"\\[dt]frac", r"\\frac"),
    (r"\\frac *(?|(\d)|\{(-?[\d.,]+)\}) *(?|(\d)|\{([\d.,]+)\})", r"\1/\2"),
    (r"\\(?:text|textbf|mathrm|mathbf)\{([^{}]*)\}", r"\1"),
    (r"\\(?=[$%])|\*\*|__|`", ""),
)
_BOX = regex.compile(r"\\boxed\s*(?!\{\s*\})(\{((?:[^{}]++|(?1))*+)\})")
_TEXT = regex.compile(r"\\(?:text|textbf|mathrm)\{([^{}]*)\}(?:\^\{?\d\}?)?")
_UNIT = regex.compile(r"[\p{Sc}%~]|(?:\^\{?\\circ\}?|°) *[CF]?|\.$")
# What shows that a number, with any unit, is only a term of a sum or one of two guesses.
_GOES_ON = regex.compile(
    r"[:,e]\d|\^(?!\{?\\circ)| *(?:\\sqrt|\\pi|[√π])|%?(?: \p{L}+)?[ )]*"
    r"(?:=|(?:[-+*/x\u00d7÷]|\\times|\\cdot|\\div|,? ?\bor\b)[ (\p{Sc}]*-?\d)"
)
_NOT_IT = regex.compile(r"\bnot\b|\\sqrt|√")
_ANY_CLOSING = regex.compile(r"(?i)\banswer\b(?: is\b:?|:)\s*(.+)")
_SENTENCE_END = regex.compile(r"[.!](?:\s|$)")


def final_answer(reply: str, answer: str, closings: Collection[str]) -> str:
    """What a reply ends on, whatever its form: `answer` if it is right, and empty for nothing.

    That is its last box, or else its last number. Where `answer` is no number, it is the last box,
    or else the last closing sentence of any kind, or else the last line.
    """
    if boxes := _BOX.findall(reply):
        return _boxed(boxes[-1][1], answer)
    text = _plain(reply)
    if _is_number(answer):
        numbers = [number[0] for number in _NUMBER.finditer(text)]
        return _as_answer(numbers[-1], answer) if numbers else ""
    lines = [line for line in text.splitlines() if not is_only_markup(line)]
    said = [said for _, said in _closed(text, closings)] or _ANY_CLOSING.findall(text) or lines
    return _as_answer(said[-1], answer) if said else ""


def closing_answer(reply: str, answer: str, closings: Collection[str]) -> str:
    """The same, but only from the reply's last sentence in the form of one of `closings`."""
    is_number = _is_number(answer)
    if is_number:  # a plain text no longer tells a box's words from its formula
        reply = _BOX.sub(lambda box: rf"\boxed{{{_without_units(box[2])}}}", reply)
    closed = _closed(_plain(reply), closings)
    said = [said for _, said in closed if not is_number or _NUMBER.search(said)]
    return _as_answer(said[-1], answer) if said else ""


def first_answer(reply: str, closings: Collection[str]) -> int:
    """Where a reply's first closing sentence or box begins. Its length, if it has none."""
    starts = [start for start, _ in _closed(reply, closings)]
    return min([*starts, *(box.start() for box in _BOX.finditer(reply)), len(reply)])


def _closed(text: str, closings: Collection[str]) -> Iterator[tuple[int, str]]:
    """Where each closing sentence begins, and what it has in the answer's place."""
    forms = []
    for closing in sorted(closings):
        before, _, after = _plain(closing).partition(ANSWER_FIELD)
        before, after = regex.escape(before.strip()), regex.escape(after.strip().rstrip(".!"))
        end = after or rf"(?=$|{before or '$'})"
        forms.append(rf"{before}(?!(?<=\p{{Latin}})\p{{Latin}}):?+(?:\s|\\\[|\$\$)*+(\S.*?){end}")
    for sentence in regex.finditer(f"(?im)(?|{'|'.join(forms)})", text):
        yield sentence.start(), sentence[1]


def _boxed(box: str, answer: str) -> str:
    """`answer` if a box holds that and nothing else but a unit, and else what it holds."""
    if not _is_number(answer):
        return _as_answer(box, answer)
    number = _NUMBER.fullmatch(_without_units(box).rpartition("=")[2].strip())
    return answer if _equals(number, answer) else predict([_plain(box)], [])


def _without_units(box: str) -> str:
    if not regex.search(r"\d", bare := _TEXT.sub("", box)):  # the number is among the words
        bare = _TEXT.sub(lambda text: regex.sub(r"\p{L}", "", text[1]), box)
    return str(_UNIT.sub("", _plain(bare))).strip()


def _as_answer(said: str, answer: str) -> str:
    """`answer` if what was said in its place means that, and else what was said."""
    if boxes := _BOX.findall(said):
        return _boxed(boxes[-1][1], answer)
    said = _plain(said).strip()
    sentence = _SENTENCE_END.split(said)[0]
    if _is_number(answer):
        is_right = _equals(_stated(sentence), answer)
    else:
        wanted = _plain(answer)
        is_right = "".join(said.split()) == "".join(wanted.split())
        is_right |= any(predict([text], [wanted]) == wanted for text in (said, sentence))
    return answer if is_right else predict([sentence], [])


def _stated(sentence: str) -> regex.Match | None:
    """A sentence's first number, or the result of the sum which that begins."""
    for part in regex.split("(?<==)", sentence):
        if (number := _NUMBER.search(part)) and not _GOES_ON.match(part, number.end()):
            return None if _NOT_IT.search(part, endpos=number.start()) else number
    return None


def _equals(number: regex.Match | None, answer: str) -> bool:
    return number is not None and _value(number) == _value(_NUMBER.search(_plain(answer)))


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
