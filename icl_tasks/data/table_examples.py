"""Turns the columns of a user's tables into examples: with classes, options or free answers."""

from collections.abc import Mapping, Sequence

from icl_tasks.data.classes import find_classes, in_words
from icl_tasks.data.columns import Columns
from icl_tasks.data.example import Example
from icl_tasks.data.false_rows import refuse_false_rows
from icl_tasks.data.labels import read_cells, read_labels, read_options, resolve_answers
from icl_tasks.data.summary import refuse_summary
from icl_tasks.data.table import MAX_CELL, Table, column_key, too_long
from icl_tasks.errors import IclError


def table_examples(
    tables: Sequence[Table], found: Sequence[Columns], words: Mapping[str, str], *, free: bool
) -> list[list[Example]]:
    """The examples of each table. `words` replace the labels, and `free` answers are no classes."""
    pairs = list(zip(tables, found, strict=True))
    names = [tables[0].names[place] for place in found[0].text]
    texts = [_read_texts(table, columns.text, names) for table, columns in pairs]
    labels = [read_labels(table, columns.label) for table, columns in pairs]
    listed = [None if c.options is None else read_options(table, c.options) for table, c in pairs]
    if free + bool(words) + any(listed) > 1:
        given = {"icl_answers=free": free, "icl_label_words": words, "its options": any(listed)}
        raise IclError(
            f"{tables[0].source} cannot be read with {' and '.join(filter(given.get, given))} at "
            "once, since each says what the answers are. Keep one of them."
        )
    if not any(listed):
        for table, own_texts, own_labels in zip(tables, texts, labels, strict=True):
            refuse_summary(table, own_texts, own_labels)
        classes: tuple[str, ...] = ()
        if not free:
            for table, columns in pairs:
                refuse_false_rows(table, columns.label)
            if words:
                labels = in_words(tables, labels, words)
            classes = find_classes(list(zip(tables, labels, strict=True)))
        return [
            [Example(text, classes, label) for text, label in zip(*split, strict=True)]
            for split in zip(texts, labels, strict=True)
        ]
    splits = []
    for table, own_texts, own_labels, options in zip(tables, texts, labels, listed, strict=True):
        if options is None:
            raise IclError(f"{table.source} has no options, and the other table has. Add them.")
        rows = zip(own_texts, options, resolve_answers(table, own_labels, options), strict=True)
        splits.append([Example(text, own.texts, answer) for text, own, answer in rows])
    return splits


def _read_texts(table: Table, places: Sequence[int], names: Sequence[str]) -> list[str]:
    """Each row's input. Several columns make a line each, led by the name that the pool has."""
    columns = [read_cells(table, place, "text") for place in places]
    if len(columns) == 1:
        return columns[0]
    keys = [column_key(name).replace("_", " ") for name in names]
    leads = [f"{key}: " if key and not key.isdigit() else "" for key in keys]
    texts = ["\n".join(map(str.__add__, leads, row)) for row in zip(*columns, strict=True)]
    for index, text in enumerate(texts):
        if len(text) > MAX_CELL:
            raise too_long(table.where(index), text)
    return texts
