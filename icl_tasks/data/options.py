"""Reads each row's options, from a list in one column or from a column each, and the right one."""

import re
import string
from collections.abc import Callable, Mapping, Sequence
from itertools import takewhile
from typing import Any, NamedTuple

from icl_tasks.data.cells import composed, not_plain, parse_list, read_cells
from icl_tasks.data.labels import MAX_OPTIONS
from icl_tasks.data.table import SURROGATE, Table, as_text, check_lengths, column_key
from icl_tasks.errors import IclError

_WORDS = ("option", "choice", "alternative", "opt", "op", "answer", "response", "")
"""What may stand before the letter in the name of an option's column, the surest first."""
_LETTER = re.compile(r"(?:option|choice|answer)?[\W_]*([a-z])\W*", re.IGNORECASE)
_NO_OPTION = re.compile(r"[a-f]?|[01](?:\.0)?|0\.\d+|true|false", re.IGNORECASE)
"""Columns A, B and C may also hold each rater's grade, or each class's flag or probability."""
_NUMBERED = re.compile(r"(?:(?:option|choice)[ _]?)?\d+", re.IGNORECASE)
_IF_CLASSES = "If the labels are classes, and there are no options, set 'icl_options_column=[]'."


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


def lettered_columns(table: Table, free: Sequence[int], labels: Sequence[int]) -> list[int]:
    """The `free` columns A, B, C and so on, if a column of `labels` mostly has their letters."""
    places = {_bare(table.names[place]): place for place in free}
    for word in _WORDS:
        names = takewhile(places.__contains__, (word + letter for letter in string.ascii_lowercase))
        series = [places[name] for name in names]
        cells = (cell for place in series for cell in _texts(table, place))
        fit = (_are_letters(_texts(table, p), len(series)) for p in labels if p not in series)
        if len(series) > 1 and any(fit) and not all(map(_NO_OPTION.fullmatch, cells)):
            return series
    return []


def refuse_unnamed_options(table: Table, text: Sequence[int], label: int) -> None:
    """Numbered columns after the text may be what its letter chooses from, or have no bearing."""
    for run in (table.names[max(text) + 1 : label], table.names[max(*text, label) + 1 :]):
        names = list(filter(_NUMBERED.fullmatch, run))
        if len(names) > 1 and _are_letters(_texts(table, label), len(names)):
            raise IclError(
                f"The labels of {table.source} are letters, and no option would be shown. Name the "
                f"columns that hold them, as in 'icl_options_column=[{','.join(names)}]'. "
                + _IF_CLASSES
            )


def read_options(
    table: Table, places: Sequence[int], labels: Sequence[str]
) -> tuple[list[tuple[str, ...]], list[str]]:
    """Each row's options, and the correct one."""
    if len(places) == 1:
        rows = _from_lists(table, places[0])
    else:
        rows = _from_columns(table, places)
        if _are_letters(labels, len(places)):
            labels = [_letter(label) or label for label in labels]
    return [tuple(filter(None, row.texts)) for row in rows], _answers(table, labels, rows)


def _texts(table: Table, place: int) -> list[str]:
    return [as_text(cell).strip() for cell in table.columns[place]]


def _bare(name: str) -> str:
    """A column's name without case and punctuation: `Option (A)` is `optiona`."""
    return re.sub(r"[\W_]", "", column_key(name))


def _letter(label: str) -> str:
    """The capital that a label such as `b`, `(B)` or `Option B` stands for, if any."""
    return match[1].upper() if (match := _LETTER.fullmatch(label)) else ""


def _are_letters(labels: Sequence[str], count: int) -> bool:
    """Whether most labels are among the first `count` letters."""
    letters = set(string.ascii_uppercase[:count])
    fitting = {label for label in set(labels) if _letter(label) in letters}
    return 2 * sum(label in fitting for label in labels) > len(labels)


def _from_columns(table: Table, places: Sequence[int]) -> list[Options]:
    """An empty cell keeps its place, so that the later options keep their letters and numbers."""
    names = [_bare(table.names[place]) for place in places]
    has_letters = len({name[:-1] for name in names}) == 1 and names[0][-1:].isalpha()
    keys = tuple(name[-1:].upper() for name in names) if has_letters else ()
    columns = (map(composed, read_cells(table, place, "option")) for place in places)
    rows = [Options(texts, keys) for texts in zip(*columns, strict=True)]
    for index, row in enumerate(rows):
        if len(set(row.texts) - {""}) < 2:
            raise IclError(
                f"{table.where(index)}, has fewer than two different options in the columns "
                f"{[table.names[place] for place in places]}. Fill them in, or remove the row. "
                + _IF_CLASSES
            )
    return rows


def _from_lists(table: Table, place: int) -> list[Options]:
    written = list(map(str, table.columns[place]))
    check_lengths(written, table.where)
    parsed: dict[str, Options] = {}
    for index, (text, cell) in enumerate(zip(written, table.columns[place], strict=True)):
        if text not in parsed:
            if isinstance(cell, list) and any(isinstance(item, dict) for item in cell):
                raise not_plain(table, place, index, "options")
            texts, _ = parsed[text] = _options(cell)
            readable = all(texts) and not SURROGATE.search("".join(texts))
            if not readable or not 2 <= len(set(texts)) <= MAX_OPTIONS:
                raise IclError(
                    f"{table.where(index)}, has {text[:60]!r} as its options. Write 2 to "
                    f'{MAX_OPTIONS:,} different texts, none empty or cut, as ["a", "b"] or a|b.'
                )
    return [parsed[text] for text in written]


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
            f"{list(options[index].texts)}. Give every row's label in one way: as the correct "
            f"option's text, its letter or its number. {_IF_CLASSES}"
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
        cell = parse_list(cell.strip())
    if isinstance(cell, dict):
        listed = isinstance(cell.get("text"), list)
        keys, texts = (cell.get("label"), cell["text"]) if listed else (cell, cell.values())
        texts, names = _options(list(texts)).texts, tuple(map(as_text, keys or ()))
        return Options(texts, names if len(names) == len(texts) else ())
    if not isinstance(cell, list) or any(isinstance(item, list | dict) for item in cell):
        return Options(())
    return Options(tuple(composed(as_text(item).strip()) for item in cell))
