"""Keeps users' names harmless, ordered and readable, wherever they are shown."""

import itertools
import re
import textwrap
from collections import Counter
from collections.abc import Sequence
from typing import Any

_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")
_HASH = re.compile(r"[@/#]?\b[0-9a-f]{32,}\b")


def printable(text: str) -> str:
    """Spells out control characters, which could steer a terminal or spoil an SVG file."""
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text)


def without_hashes(name: str) -> str:
    """Takes a commit's hash out of a name, such as a revision or a folder of the Hub's cache."""
    return _HASH.sub("", name) or "unnamed" if name else name


def numbered(names: Sequence[str], form: str = "{} ({})") -> list[str]:
    """Numbers the names that occur more than once, in their order."""
    counts, taken, apart = Counter(names), set(names), []
    for name in names:
        if counts[name] > 1:
            candidates = (form.format(name, number) for number in itertools.count(1))
            taken.add(name := next(found for found in candidates if found not in taken))
        apart.append(name)
    return apart


def natural_key(name: str) -> tuple[list[Any], str]:
    """Sorts step900 before step1000, whatever the case."""
    pieces = re.split(r"([0-9]{1,18})", name.casefold())
    return [int(piece) if index % 2 else piece for index, piece in enumerate(pieces)], name


def name_pieces(name: str, longest: int = 0) -> list[str]:
    """Splits a name where a line may break. A word over `longest` also breaks before a capital."""
    words = re.split(r"(?<=[/ =_-])|(?=[@+#])", name)
    humps = r"(?<=[a-z]{4})(?=[A-Z][a-z])"
    return [piece for w in words for piece in (re.split(humps, w) if len(w) > longest else [w])]


def wrapped(text: str, width: int) -> str:
    """Breaks a label into lines, between the pieces of a name if it can. A seventh line is cut."""
    lines = []
    for name in text.split("\n"):
        lines.append("")
        for piece in name_pieces(name, width + 1):
            fits = len(lines[-1] + piece.rstrip()) <= width
            lines[-1:] = [lines[-1] + piece] if fits else [lines[-1], piece]
    lines = [part for line in lines for part in textwrap.wrap(line, width + 1)]
    return "\n".join(lines if len(lines) <= 6 else [*lines[:3], "…", *lines[-2:]])
