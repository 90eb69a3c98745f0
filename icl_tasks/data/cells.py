"""Turns the cells of a user's table into the texts of a prompt, and names the row that has none."""

import ast
import json
import re
import unicodedata
from typing import Any

from icl_tasks.data.table import Table, Unreadable, as_text, check_lengths
from icl_tasks.errors import IclError

_NO_COMMA = re.compile(r"""['"]\s+['"]""")
_SCORE = re.compile(r"[\d.]+|true|false")
_FLATTEN = (
    'Write each row flat, as {"text": "...", "options": ["a", "b"], "label": "a"}, where the '
    "options are for multiple choice alone. Or leave the file as it is, and pass a dataset YAML "
    'file that reaches into it: "Nested fields" in docs/reference/data-files.md has some to copy.'
)


def read_cells(table: Table, place: int, role: str) -> list[str]:
    """A column as stripped text, with its class names where it has some."""
    classes, cells = table.class_names.get(table.names[place]), table.columns[place]
    texts = [
        read_cell(table, place, index, classes.get(cell) if classes else cell, role)
        for index, cell in enumerate(cells)
    ]
    check_lengths(texts, table.where)
    return texts


def read_cell(table: Table, place: int, index: int, cell: Any, role: str) -> str:
    """A cell, or an item of its list, as stripped text. Only an option may be empty."""
    if isinstance(cell, list | dict | bytes):
        raise not_plain(table, place, index, role)
    text = as_text(cell).strip()
    if isinstance(cell, Unreadable) or not (text or role == "option"):
        name = table.names[place]
        fix = f", but {cell}" if text else ". Fill it in, or remove the row"
        raise IclError(f"{table.where(index)}, has no {role} in column {name!r}{fix}.")
    return text


def not_plain(table: Table, place: int, index: int, role: str) -> IclError:
    """The error for a cell that holds further fields, or a list."""
    name, cell = table.names[place], table.columns[place][index]
    cause, fix = f"Column {name!r} needs one plain value a row", _FLATTEN
    if role == "rationale":  # a YAML file's templates reach into neither this nor an answer
        fix = "Write the steps as one text, with a line for each."
    elif role in ("label", "answer"):
        fix = 'Write one label, or a list of right answers, as {"text": "...", "answers": ["a"]}.'
    if role == "label" and isinstance(cell, list):
        return IclError(several_labels(table, place, index))
    if isinstance(cell, dict):
        cause = f"Column {name!r} holds the nested fields {[str(key)[:40] for key in cell][:8]}"
        if role == "label" and all(_SCORE.fullmatch(as_text(value)) for value in cell.values()):
            cause = f"Column {name!r} holds a score for each option, and not the right option"
            fix = _FLATTEN
    elif role == "options":
        cause = f"Column {name!r} holds nested fields for each option"
    return IclError(f"{table.where(index)}, has {str(cell)[:60]} as its {role}. {cause}. {fix}")


def several_labels(table: Table, place: int, index: int) -> str:
    return (
        f"{table.where(index)}, has {str(table.columns[place][index])[:60]} as its label. Column "
        f"{table.names[place]!r} needs one plain value a row: multi-label data cannot be scored."
    )


def composed(text: str) -> str:
    """An accented letter in one spelling, since nobody can see the difference."""
    return unicodedata.normalize("NFC", text)


def parse_list(text: str) -> Any:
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
