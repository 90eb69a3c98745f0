"""Refuses a column that lists several tags in a row, since each combination would become a class.

A class's own name may have a comma too. Tags are told from it by how they recombine.
"""

import re
from collections import Counter
from collections.abc import Collection, Sequence

from icl_tasks.data.table import Table
from icl_tasks.errors import IclError

_LIST_SEPARATOR = re.compile(r"""[,;|\n\t、，；]|['"] ['"]""")  # noqa: RUF001
_NOT_PROSE = re.compile(r"^\[.*\]$|[^\W\d][,;|]\w")
_WORD_SEPARATOR = re.compile(r" and |[/+&\s]")
_AROUND_A_TAG = " '\"[](){}"
_NUMBER_OR_RANGE = re.compile(r"-?\d+(?:,(?:5|50|25|75|0+))?|[\[(][-\d.]+, ?[-\d.]+[\])]")


def refuse_multi_label(labelled: Sequence[tuple[Table, Sequence[str]]]) -> None:
    distinct = set().union(*(labels for _, labels in labelled))
    if all(map(_NUMBER_OR_RANGE.fullmatch, distinct)):  # such as 1,5 or (0, 10]
        return
    combined = _lists_of_tags(distinct) or _words_as_tags(distinct)
    for table, labels in labelled if combined else ():
        for index, label in enumerate(labels):
            if label in combined:
                raise IclError(
                    f"{table.where(index)}, has the label {label[:60]!r}, whose parts also occur "
                    "in other labels. The column looks multi-label, and a task needs one class a "
                    "row. Make a yes-or-no column for one tag, and name it with icl_label_column. "
                    "If each combination is meant as a class, rename them with icl_label_words."
                )


def _lists_of_tags(labels: Collection[str]) -> set[str]:
    """The lists of tags, if most labels with a separator are such.

    Either their tags all recur, one of them both first and later. Or they are not punctuated as
    prose is, and one of their tags is a label by itself.
    """
    tags = {label: _split(label, _LIST_SEPARATOR) for label in labels}
    counts = Counter(tag for own in tags.values() for tag in set(own))
    moving = _in_two_places(tags.values())
    alone = {own[0] for own in tags.values() if len(own) == 1}
    lists = {label: own for label, own in tags.items() if len(own) > 1}
    combined = {
        label
        for label, own in lists.items()
        if (all(counts[tag] > 1 for tag in own) and moving.intersection(own))
        or (_NOT_PROSE.search(label) and alone.intersection(own))
    }
    return combined if 2 * len(combined) > len(lists) else set()


def _words_as_tags(labels: Collection[str]) -> set[str]:
    """Names often have a space or a slash, so here each tag also has to be a label by itself."""
    alone = {label.casefold() for label in labels}
    phrases = {label: own for label in labels if len(own := _split(label, _WORD_SEPARATOR)) > 1}
    combined = {label: own for label, own in phrases.items() if alone.issuperset(own)}
    is_most = 2 * len(combined) > len(phrases)
    return set(combined) if is_most and _in_two_places(combined.values()) else set()


def _split(label: str, separator: re.Pattern[str]) -> list[str]:
    parts = (part.strip(_AROUND_A_TAG) for part in separator.split(label.casefold()))
    return list(filter(None, parts))


def _in_two_places(lists: Collection[Sequence[str]]) -> set[str]:
    """The tags that come first in some list, and later in another."""
    return {tag for own in lists for tag in own[:1]} & {tag for own in lists for tag in own[1:]}
