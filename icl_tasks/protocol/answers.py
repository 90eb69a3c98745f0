"""Matches a written answer with the options, whatever markup and punctuation surround it."""

import unicodedata
from collections.abc import Iterator, Sequence
from decimal import Decimal
from functools import cache, lru_cache

import regex

_LONGEST_KEPT = 200  # characters of a reply that is no answer
_MOST_WRAPPERS = 12

# The group of each pattern is what its wrapper holds.
_PUNCTUATION = (r"(.*)[\p{Terminal_Punctuation}…]", r"\p{Quotation_Mark}(.*)\p{Quotation_Mark}")
_MARKUP = (
    r"(?:final )?(?:answer|label)[*_]*\s*(?:[:\uff1a]|$)(.*)",
    r"(?:#+|[*•]|[->](?! \d)) (.*)",
    r"```\w*()",
    r"(?|[*_`]+(.*)|(.*?)(?<![*_`])[*_`]++|\$(.*)\$)",
    r"\\?\p{Ps}(.*?)\\?\p{Pe}",
    r"\\(?:boxed|text|textbf|mathrm)\{(.*)\}",
    r"(?|<([^<>|/]*)>|<[^<>\s]+>(.*)|(.*)<[/|][^<>\s]+>)",
)
DIGITS = r"(?:\d{1,3}(?:,\d{3})+|\d+)(?:\.\d+)?"
"""A number without a sign, with any commas between its thousands, and any decimals."""
_NUMBER = regex.compile(rf"[-+\u2212]?(?:{DIGITS}|\.\d+)(?:e[-+]?\d\d?)?")


def predict(lines: Sequence[str], candidates: Sequence[str]) -> str:
    """The candidate that the first line with any content names, or else that line as it is."""
    for line in map(str.strip, lines):
        if (candidate := match(line, candidates)) is not None:
            return candidate
        if not is_only_markup(line):
            return line[:_LONGEST_KEPT]
    return lines[0].strip()[:_LONGEST_KEPT]


def match(line: str, candidates: Sequence[str]) -> str | None:
    """The one candidate that `line` names, if there is just one.

    Wrappers come off one at a time, so candidates that differ only in them can still be told apart.
    """
    if line in candidates:
        return line
    texts = list(filter(None, _unwrapped(line, _PUNCTUATION + _MARKUP)))
    for value_of in (_value, _bare_value):
        for text in texts:
            if text in candidates:
                return text
            if len(equal := {c for c in candidates if value_of(c) == _value(text)}) == 1:
                return equal.pop()
    return None


def same_answer(first: str, second: str) -> bool:
    return first == second or match(first, [second]) is not None


def is_only_markup(line: str) -> bool:
    """Whether a line says nothing, as a code fence or a bare `Answer:` does."""
    return not all(_unwrapped(line, _PUNCTUATION + _MARKUP))


def _unwrapped(text: str, wrappers: Sequence[str]) -> Iterator[str]:
    """Yields `text`, and then what is left as each wrapper comes off."""
    yield (text := text.strip())
    for _ in range(_MOST_WRAPPERS):
        matches = (_compiled(wrapper).fullmatch(text) for wrapper in wrappers)
        if not (inside := next(filter(None, matches), None)):
            return
        yield (text := inside[1].strip())


@cache
def _compiled(pattern: str) -> regex.Pattern:
    return regex.compile(pattern, regex.IGNORECASE)


@lru_cache(maxsize=4096)
def _bare_value(candidate: str) -> str | Decimal:
    """A candidate need not be written with its quotes and its final punctuation."""
    *_, bare = _unwrapped(candidate, _PUNCTUATION)
    return _value(bare)


@lru_cache(maxsize=4096)
def _value(text: str) -> str | Decimal:
    """A number's value, or any other text without its case and extra spaces."""
    text = " ".join(unicodedata.normalize("NFC", text).split()).casefold()
    if _NUMBER.fullmatch(text):
        return Decimal(text.replace(",", "").replace("\u2212", "-"))
    return text
