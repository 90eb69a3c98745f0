"""Keeps users' names harmless, ordered and readable, wherever they are shown."""

import re
from typing import Any

_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")


def printable(text: str) -> str:
    """Spells out control characters, which could steer a terminal or spoil an SVG file."""
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text)


def natural_key(name: str) -> tuple[list[Any], str]:
    """Sorts step900 before step1000, whatever the case."""
    pieces = re.split(r"([0-9]{1,18})", name.casefold())
    return [int(piece) if index % 2 else piece for index, piece in enumerate(pieces)], name


def name_pieces(name: str, longest: int = 0) -> list[str]:
    """Splits a name where a line may break. A word over `longest` also breaks before a capital."""
    words = re.split(r"(?<=[/ =_-])|(?=[@+#])", name)
    humps = r"(?<=[a-z]{4})(?=[A-Z][a-z])"
    return [piece for w in words for piece in (re.split(humps, w) if len(w) > longest else [w])]
