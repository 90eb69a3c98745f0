"""Refuses rows that would pass for examples: a title, a shifted row, a summary below the table."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain

from icl_tasks.data.table import Table
from icl_tasks.errors import IclError

_FIGURE = re.compile(r"(?:[nN] ?= ?)?[-+]?\d[-\d.,:/ ]*%?(?: ?\([\d.,]+ ?%\))?")
_SUMMARY_WORD = re.compile(
    r"(?:(?:\w+ |sub-?)?totals?(?: \w+)?|summary|sum|count|average|mean|median) ?:?", re.IGNORECASE
)
_SPARE_ROWS = 20  # a summary has a row for each class, and at most this many more
_FEWEST_COUNTED = 10  # a smaller number may equal the count of rows by chance


def refuse_summary(table: Table, texts: Sequence[str], labels: Sequence[str]) -> None:
    """Looks in the last rows for a figure that is about the table, as a label or as a text."""
    start = max(len(table) // 2, len(table) - len(set(labels)) - _SPARE_ROWS)
    numbers = table.row_numbers
    gaps = [i for i in range(1, len(table)) if numbers[i] > numbers[i - 1] + 1]
    suspects = [*_totals(labels, texts, labels, start), *_totals(texts, labels, labels, start)]
    if gaps and gaps[0] >= start:
        suspects += chain(_figures_apart(labels, gaps[0]), _figures_apart(texts, gaps[0]))
    if suspects:
        index = min(suspects)
        heading = index - 1 if index - 1 in gaps else index
        raise IclError(
            f"{table.where(heading)}, starts what looks like a summary of the rows above: row "
            f"{numbers[index]} has the text {texts[index][:40]!r} and the label "
            f"{labels[index][:40]!r}. Remove the summary with its heading. If these rows are "
            "examples, move them to the top of the table."
        )


def _totals(
    figures: Sequence[str], names: Sequence[str], labels: Sequence[str], start: int
) -> Iterator[int]:
    """The rows from `start` whose figure is new to its column, and is a total or a class's size."""
    if not _figures_in(figures[start:]):
        return
    classes, seen = Counter(labels[:start]), _figures_in(figures[:start])
    # Where the examples are themselves about numbers, one may equal a count by chance.
    are_rare = 4 * max(len(seen), len(_figures_in(names[:start]))) <= start
    for index in range(start, len(labels)):
        figure, name = figures[index], names[index]
        if figure not in seen and _FIGURE.fullmatch(figure):
            seen.add(figure)
            if name in classes:
                is_named = are_rare and (figures is labels or figure == str(classes[name]))
            else:
                is_named = (are_rare or figures is labels) and bool(_SUMMARY_WORD.fullmatch(name))
            if is_named or (are_rare and figure == str(index) and index >= _FEWEST_COUNTED):
                yield index
        classes[labels[index]] += 1


def _figures_apart(cells: Sequence[str], gap: int) -> list[int]:
    """The figures below an empty row, if they fill half of those rows and there is none above."""
    below = [index for index in range(gap, len(cells)) if _FIGURE.fullmatch(cells[index])]
    return below if 2 * len(below) >= len(cells) - gap and not _figures_in(cells[:gap]) else []


def _figures_in(cells: Iterable[str]) -> set[str]:
    return set(filter(_FIGURE.fullmatch, set(cells)))


def refuse_titles(table: Table, labels: Sequence[str]) -> None:
    """Refuses the title of a joined file, which passes for an example if it has the delimiter."""
    joins = set(table.joins)
    elsewhere = {label for index, label in enumerate(labels) if index not in joins}
    for index in table.joins:
        if labels[index] not in elsewhere:
            raise IclError(
                f"{table.where(index)}, may be a title: the header is repeated below it, and only "
                f"such rows have the label {labels[index][:40]!r}. Remove the title, or if the "
                "row is an example, the repeated header."
            )


def refuse_shifted_rows(table: Table, label_place: int) -> None:
    """Refuses a row in which an unquoted delimiter has pushed the label into a later column.

    A column that holds classes beside sound labels too, such as a second opinion, is no sign of it.
    """
    if not table.delimiter or label_place + 1 == len(table.columns):
        return
    labels, *later = ([(c or "").strip() for c in cells] for cells in table.columns[label_place:])
    classes = set(labels)
    for number, cells in enumerate(later, start=label_place + 2):
        pushed = [index for index, cell in enumerate(cells) if cell in classes]
        sound = {label for label, cell in zip(labels, cells, strict=True) if cell not in classes}
        if pushed and all(labels[index] not in sound and cells[index] in sound for index in pushed):
            raise IclError(
                f"{table.where(pushed[0])}, has the label {labels[pushed[0]][:40]!r}, and the "
                f"class {cells[pushed[0]][:40]!r} in column {number}, where other rows have none. "
                f"Put quotation marks around a text that contains {table.delimiter!r}. If the row "
                "is right, remove that column."
            )
