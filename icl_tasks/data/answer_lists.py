"""Reads rows that list several right answers, and tells them from lists of class labels."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any

from icl_tasks.data.cells import composed, parse_list, read_cell, several_labels
from icl_tasks.data.columns import Columns
from icl_tasks.data.example import Example
from icl_tasks.data.table import SURROGATE, check_lengths, column_key
from icl_tasks.errors import IclError

_OF_ANSWERS = ("answer", "answers", "aliases")
_OF_THE_RIGHT_ONE = re.compile("correct|gold|label|answer|solution|truth")
_WRITTEN_LIST = re.compile(r"""\[\s*['"].*['"]\s*\]""", re.DOTALL)
_FEWEST_ANSWERS = 20  # different ones; no more than this may as well be classes


@dataclass(frozen=True, slots=True)
class AnyOf(Example):
    """A free answer that can be written in several ways. `answer` is the first of `listed`."""

    listed: tuple[str, ...]

    @property
    def answers(self) -> tuple[str, ...]:
        """A variant that replaces the answer leaves none of the others."""
        return self.listed if self.answer == self.listed[0] else (self.answer,)

    @property
    def details(self) -> Sequence[Any]:
        return self.answers[1:]


def any_of(text: str, answers: tuple[str, ...]) -> Example:
    return AnyOf(text, (), answers[0], answers) if answers[1:] else Example(text, (), answers[0])


def read_answer_lists(chosen: Sequence[Columns], *, free: bool) -> list[list[tuple[str, ...]]]:
    """Each table's answers by row, or nothing if no row has a list.

    Unless they are known to be `free`, the columns' names and the variety have to say so.
    """
    cells = list(map(_cells, chosen))
    if not any(list in map(type, column) for column in cells):
        return []
    answers = list(map(_answers, chosen, cells))
    counts = Counter(chain.from_iterable(chain(*answers)))
    are_varied = len(counts) > _FEWEST_ANSWERS and 2 * [*counts.values()].count(1) > len(counts)
    for (table, text, label, *_), column in zip(chosen, cells, strict=True):
        keys = list(map(column_key, table.names))
        others = " ".join(key for place, key in enumerate(keys) if place not in (*text, label))
        is_named = keys[label].endswith(_OF_ANSWERS) and not _OF_THE_RIGHT_ONE.search(others)
        if not (free or (are_varied and is_named)) and list in (types := list(map(type, column))):
            raise IclError(
                f"{several_labels(table, label, types.index(list))} If any one of a list is right, "
                "set icl_answers=free. If it has the options, and another column the right one, "
                f"set icl_options_column={table.names[label]}. If all of it is the answer, write "
                "it as one text."
            )
    return answers


def _cells(columns: Columns) -> Sequence[Any]:
    """The label column. CSV has a list as text, which may also be what a model has to write."""
    table, name = columns.table, columns.table.names[columns.label]
    cells, key = table.columns[columns.label], column_key(name)
    are_lists = (isinstance(cell, str) and _WRITTEN_LIST.fullmatch(cell.strip()) for cell in cells)
    if not (key.endswith(_OF_ANSWERS) and all(are_lists)):
        return cells
    if key.endswith("answer"):
        raise IclError(
            f"{table.where(0)}, has the text {cells[0][:60]!r} as its answer. If any one of such a "
            f"list is right, rename the column {name!r} to 'answers'. If the model has to write "
            "the whole list, rename it to 'output' and set icl_answers=free."
        )
    lists = [parse_list(cell.strip()) for cell in cells]
    for index, (items, cell) in enumerate(zip(lists, cells, strict=True)):
        if items in (None, cell.strip().split("|")) or SURROGATE.search("".join(map(str, items))):
            raise IclError(
                f"{table.where(index)}, has {cell[:60]!r} as its answers, which is no "
                'whole list. Write it as ["a", "b"].'
            )
    return lists


def _answers(columns: Columns, cells: Sequence[Any]) -> list[tuple[str, ...]]:
    table, place, rows = columns.table, columns.label, []
    for index, cell in enumerate(cells):
        items = (cell or [None]) if isinstance(cell, list) else [cell]
        texts = (composed(read_cell(table, place, index, item, "answer")) for item in items)
        rows.append(tuple(dict.fromkeys(texts)))
    check_lengths(list(map("".join, rows)), table.where)
    return rows
