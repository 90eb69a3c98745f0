"""Reads the labels and options of a user's table, and refuses what could be misread."""

import ast
import json
import re
import string
import unicodedata
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from icl_tasks.data.table import MAX_CELL, Table, Unreadable, as_text, has_surrogate, too_long
from icl_tasks.errors import IclError

MAX_OPTIONS = 1000

_NO_COMMA = re.compile(r"""['"]\s+['"]""")


@dataclass(frozen=True, slots=True)
class Options:
    """The options of one row."""

    texts: tuple[str, ...]
    keys: tuple[str, ...] = ()
    """The row's own names for them, as in `{"text": [...], "label": ["A", "B"]}`."""


def read_cells(table: Table, place: int, role: str) -> list[str]:
    """A column as stripped text, with its class names where it has some. No cell may be empty."""
    name = table.names[place]
    classes = dict(enumerate(table.class_names.get(name, ())))
    texts = []
    for index, cell in enumerate(table.columns[place]):
        if isinstance(cell, list | dict | bytes):
            why = ": multi-label data cannot be scored" * (role == "label" and type(cell) is list)
            raise IclError(
                f"{table.where(index)}, has {str(cell)[:60]} as its {role}. "
                f"Column {name!r} needs one plain value a row{why}."
            )
        if isinstance(cell, Unreadable):
            raise IclError(f"{table.where(index)}, has no {role} in column {name!r}, but {cell}.")
        text = as_text(classes.get(cell) if classes else cell)
        if len(text) > MAX_CELL:
            raise too_long(table.where(index), text)
        texts.append(text.strip())
        if not texts[-1]:
            raise IclError(
                f"{table.where(index)}, has no {role} in column {name!r}. "
                "Fill it in, or remove the row."
            )
    return texts


def read_labels(table: Table, place: int) -> list[str]:
    return [composed(label) for label in read_cells(table, place, "label")]


def read_options(table: Table, place: int) -> list[Options] | None:
    """Each row's options, or None if the column is empty throughout, as in MetaICL's files."""
    cells = table.columns[place]
    if all(cell in (None, "", []) for cell in cells):
        return None
    rows: list[Options] = []
    for index, cell in enumerate(cells):
        if index and cell == cells[index - 1]:
            rows.append(rows[-1])
            continue
        if len(written := str(cell)) > MAX_CELL:
            raise too_long(table.where(index), written)
        options = _options(cell)
        readable = all(options.texts) and not has_surrogate("".join(options.texts))
        if not readable or not 2 <= len(set(options.texts)) <= MAX_OPTIONS:
            raise IclError(
                f"{table.where(index)}, has {written[:60]!r} as its options. Write 2 to "
                f'{MAX_OPTIONS:,} different texts, none empty or cut, as ["a", "b"] or a|b.'
            )
        rows.append(options)
    return rows


def resolve_answers(table: Table, labels: Sequence[str], options: Sequence[Options]) -> list[str]:
    """Each row's correct option. One way of naming it must hold for the whole table."""
    rows = list(zip(labels, options, strict=True))
    readings = {name: [_named(names, *row) for row in rows] for name, names in _NAMINGS.items()}
    whole = {name: answers for name, answers in readings.items() if None not in answers}
    if not whole:
        nearest = min(readings.values(), key=lambda answers: answers.count(None))
        label, own = rows[index := nearest.index(None)]
        raise IclError(
            f"{table.where(index)}, has the label {label!r}, which is none of its options "
            f"{list(own.texts)}. Give every row's label as the correct option's text."
        )
    (name, answers), *others = whole.items()
    for other, rival in others:
        if rival != answers and name != "the row's own key":
            raise IclError(
                f"The labels of {table.source} could each be {name} or {other}. "
                "Give them as letters: A for the first option."
            )
    return [str(answer) for answer in answers]


_NAMINGS: Mapping[str, Callable[[Options], Sequence[str]]] = {
    "the row's own key": lambda options: options.keys,
    "the option's text": lambda options: options.texts,
    "a letter": lambda options: tuple(string.ascii_uppercase[: len(options.texts)]),
    "a number from 0": lambda options: [str(n) for n in range(len(options.texts))],
    "a number from 1": lambda options: [str(n + 1) for n in range(len(options.texts))],
}


def _named(
    names_of: Callable[[Options], Sequence[str]], label: str, options: Options
) -> str | None:
    names = names_of(options)
    return options.texts[names.index(label)] if label in names else None


def _options(cell: Any) -> Options:
    if isinstance(cell, str):
        cell = _parse_list(cell.strip())
    if isinstance(cell, dict):
        listed = isinstance(cell.get("text"), list)
        keys, texts = (cell.get("label"), cell["text"]) if listed else (cell, cell.values())
        own = _options(list(texts))
        names = tuple(map(as_text, keys or ()))
        return Options(own.texts, names if len(names) == len(own.texts) else ())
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
