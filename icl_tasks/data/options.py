"""Reads a column of options, and finds the one that each row's label names."""

import ast
import json
import re
import string
import unicodedata
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from icl_tasks.data.table import Table, as_text, check_lengths, has_surrogate
from icl_tasks.errors import IclError

MAX_OPTIONS = 1000

_NO_COMMA = re.compile(r"""['"]\s+['"]""")


class Options(NamedTuple):
    """The options of one row."""

    texts: tuple[str, ...]
    keys: tuple[str, ...] = ()
    """The row's own names for them, as in `{"text": [...], "label": ["A", "B"]}`."""


_NAMINGS: Mapping[str, Callable[[Options], Sequence[str]]] = {
    "the row's own key": lambda options: options.keys,
    "the option's text": lambda options: options.texts,
    "a letter": lambda options: tuple(string.ascii_uppercase[: len(options.texts)]),
    "a number from 0": lambda options: [str(n) for n in range(len(options.texts))],
    "a number from 1": lambda options: [str(n + 1) for n in range(len(options.texts))],
}


def read_options(
    table: Table, place: int, labels: Sequence[str]
) -> tuple[list[tuple[str, ...]], list[str]]:
    """Each row's options, and the correct one."""
    written = list(map(str, table.columns[place]))
    check_lengths(written, table.where)
    parsed: dict[str, Options] = {}
    for index, (text, cell) in enumerate(zip(written, table.columns[place], strict=True)):
        if text not in parsed:
            texts, _ = parsed[text] = _options(cell)
            readable = all(texts) and not has_surrogate("".join(texts))
            if not readable or not 2 <= len(set(texts)) <= MAX_OPTIONS:
                raise IclError(
                    f"{table.where(index)}, has {text[:60]!r} as its options. Write 2 to "
                    f'{MAX_OPTIONS:,} different texts, none empty or cut, as ["a", "b"] or a|b.'
                )
    rows = [parsed[text] for text in written]
    return [row.texts for row in rows], _answers(table, labels, rows)


def _answers(table: Table, labels: Sequence[str], options: Sequence[Options]) -> list[str]:
    """One way of naming the correct option must hold for the whole table."""
    readings = {
        naming: [
            row.texts[names.index(label)] if label in (names := names_of(row)) else ""
            for label, row in zip(labels, options, strict=True)
        ]
        for naming, names_of in _NAMINGS.items()
    }
    best = min(readings, key=lambda naming: readings[naming].count(""))
    if "" in readings[best]:
        index = readings[best].index("")
        raise IclError(
            f"{table.where(index)}, has the label {labels[index]!r}, which is none of its options "
            f"{list(options[index].texts)}. Give every row's label as the correct option's text."
        )
    for other, answers in readings.items():
        if all(answers) and answers != readings[best] and best != "the row's own key":
            raise IclError(
                f"The labels of {table.source} could each be {best} or {other}. "
                "Give them as letters: A for the first option."
            )
    return readings[best]


def _options(cell: Any) -> Options:
    if isinstance(cell, str):
        cell = _parse_list(cell.strip())
    if isinstance(cell, dict):
        listed = isinstance(cell.get("text"), list)
        keys, texts = (cell.get("label"), cell["text"]) if listed else (cell, cell.values())
        texts, names = _options(list(texts)).texts, tuple(map(as_text, keys or ()))
        return Options(texts, names if len(names) == len(texts) else ())
    if not isinstance(cell, list) or any(isinstance(item, list | dict) for item in cell):
        return Options(())
    return Options(tuple(composed(as_text(item).strip()) for item in cell))


def composed(text: str) -> str:
    """An accented letter in one spelling, since nobody can see the difference."""
    return unicodedata.normalize("NFC", text)


def _parse_list(text: str) -> Any:
    """Reads a cell's list: JSON, a list as Python prints it, or texts between bars."""
    if not text.startswith(("[", "{")):
        return text.split("|")
    try:
        return json.loads(text, parse_int=str, parse_float=str)
    except (ValueError, RecursionError):
        pass
    if _NO_COMMA.search(text):  # as NumPy prints an array: Python would join the texts
        return None
    try:
        return ast.literal_eval(text)
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return text.split("|")
