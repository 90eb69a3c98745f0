"""Turns the columns of a user's tables into examples: with classes, options or free answers."""

from collections.abc import Mapping, Sequence
from itertools import repeat

from icl_tasks.data.classes import find_classes, in_words
from icl_tasks.data.columns import Columns
from icl_tasks.data.example import Example
from icl_tasks.data.false_rows import refuse_shifted_rows, refuse_summary, refuse_titles
from icl_tasks.data.options import composed, read_options
from icl_tasks.data.splits import Split
from icl_tasks.data.table import Table, Unreadable, as_text, check_lengths, column_key
from icl_tasks.errors import IclError


def table_examples(
    chosen: Sequence[Columns], words: Mapping[str, str], *, free: bool
) -> list[Split]:
    """The examples of each table. `words` replace the labels, and `free` answers are no classes."""
    tables, has_options = [c.table for c in chosen], any(c.options is not None for c in chosen)
    names = [tables[0].names[place] for place in chosen[0].text]
    texts = [_read_texts(columns, names) for columns in chosen]
    labels = [list(map(composed, _read_cells(c.table, c.label, "label"))) for c in chosen]
    given = {"icl_answers=free": free, "icl_label_words": words, "its options": has_options}
    if len(rivals := list(filter(given.get, given))) > 1:
        raise IclError(
            f"{tables[0].source} cannot be read with {' and '.join(rivals)} at once, since each "
            "says what the answers are. Keep one of them."
        )
    if has_options:
        return list(map(_with_options, chosen, texts, labels))
    for columns, table, inputs, answers in zip(chosen, tables, texts, labels, strict=True):
        refuse_summary(table, inputs, answers)
        if not free:
            refuse_titles(table, answers)
            refuse_shifted_rows(table, columns.label)
    labels = in_words(tables, labels, words) if words else labels
    classes = () if free else find_classes(tables, labels)
    return [
        Split(table, range(len(table)), list(map(Example, inputs, repeat(classes), answers)))
        for table, inputs, answers in zip(tables, texts, labels, strict=True)
    ]


def _with_options(columns: Columns, texts: Sequence[str], labels: Sequence[str]) -> Split:
    table = columns.table
    if columns.options is None:
        raise IclError(f"{table.source} has no options, and the other table has. Add them.")
    options, answers = read_options(table, columns.options, labels)
    return Split(table, range(len(table)), list(map(Example, texts, options, answers)))


def _read_texts(columns: Columns, names: Sequence[str]) -> list[str]:
    """Each row's input. Several columns make a line each, led by the name that the pool has."""
    parts = [_read_cells(columns.table, place, "text") for place in columns.text]
    if len(parts) == 1:
        return parts[0]
    keys = [column_key(name).replace("_", " ") for name in names]
    leads = [f"{key}: " if key and not key.isdigit() else "" for key in keys]
    texts = ["\n".join(map(str.__add__, leads, row)) for row in zip(*parts, strict=True)]
    check_lengths(texts, columns.table.where)
    return texts


def _read_cells(table: Table, place: int, role: str) -> list[str]:
    """A column as stripped text, with its class names where it has some. No cell may be empty."""
    name = table.names[place]
    classes, texts = table.class_names.get(name), []
    for index, cell in enumerate(table.columns[place]):
        if isinstance(cell, list | dict | bytes):
            why = ": multi-label data cannot be scored" * (role == "label" and type(cell) is list)
            raise IclError(
                f"{table.where(index)}, has {str(cell)[:60]} as its {role}. "
                f"Column {name!r} needs one plain value a row{why}."
            )
        texts.append(as_text(classes.get(cell) if classes else cell).strip())
        if isinstance(cell, Unreadable) or not texts[-1]:
            fix = f", but {cell}" if texts[-1] else ". Fill it in, or remove the row"
            raise IclError(f"{table.where(index)}, has no {role} in column {name!r}{fix}.")
    check_lengths(texts, table.where)
    return texts
