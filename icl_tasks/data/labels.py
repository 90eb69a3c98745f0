"""Finds the classes that the labels of a user's tables stand for."""

import logging
import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from itertools import chain
from statistics import median

from icl_tasks.data.cells import composed
from icl_tasks.data.table import Table
from icl_tasks.errors import IclError, some

MAX_OPTIONS = 1000

_log = logging.getLogger(__name__)

_BLANK = re.compile(r"[\s\x00\u200b\u2060\ufeff]")  # spaces, and what has no width at all
_WHOLE_NUMBER = re.compile(r"^(-?\d+)\.0+$")
_NUMBER = re.compile(r"[-+]?\d*[.,]?\d+(?:[eE][-+]?\d+)? ?%?")
_FRACTION = re.compile(r"[.,]0*[1-9]")
_DATE = re.compile(r"\d{4}-\d\d-\d\d")
_WORDS = """'icl_label_words={"0": "negative", "1": "positive"}'"""

_LIST_SEPARATOR = re.compile(r"""[,;|\n\t、，；]|['"] ['"]""")  # noqa: RUF001
_NOT_PROSE = re.compile(r"^\[.*\]$|[^\W\d][,;|]\w")
_WORD_SEPARATOR = re.compile(r" and |[/+&\s]")
_AROUND_A_TAG = " '\"[](){}"
_NUMBER_OR_RANGE = re.compile(r"-?\d+(?:,(?:5|50|25|75|0+))?|[\[(][-\d.]+, ?[-\d.]+[\])]")


def in_words(
    tables: Sequence[Table], labels: Sequence[Sequence[str]], words: Mapping[str, str]
) -> list[list[str]]:
    """Each table's labels, replaced by the user's words. Labels that share a word become one."""
    words = {composed(label.strip()): composed(word.strip()) for label, word in words.items()}
    for table, column in zip(tables, labels, strict=True):
        if lacking := {label for label in column if not words.get(label)}:
            raise IclError(
                f"icl_label_words has no word for {some(lacking)}, in {table.source}. Give one for "
                "every label, and spell the label as it is here."
            )
    if spare := set(words).difference(*labels):
        _log.warning("%s: icl_label_words has %s, which no row has.", tables[0].source, some(spare))
    return [[words[label] for label in column] for column in labels]


def find_classes(tables: Sequence[Table], labels: Sequence[Sequence[str]]) -> tuple[str, ...]:
    """The labels of all tables, in alphabetical order as in the paper."""

    def first_row(label: str) -> str:
        table, column = next(pair for pair in zip(tables, labels, strict=True) if label in pair[1])
        return table.where(column.index(label))

    counts = Counter(chain(*labels))
    combined = _combinations_of_tags(counts)
    if label := next(filter(combined.__contains__, counts), None):
        raise IclError(
            f"{first_row(label)}, has the label {label[:60]!r}, whose parts also occur in other "
            "labels. The column looks multi-label, and a task needs one class a row. Make a "
            "yes-or-no column for one tag, and name it with icl_label_column. If each combination "
            "is meant as a class, rename them with icl_label_words."
        )
    _warn_of_numbers(tables[0].source, counts)
    if len(counts) > MAX_OPTIONS:
        raise IclError(
            f"{tables[0].source} has more than {MAX_OPTIONS:,} classes. Name the right column with "
            "icl_label_column, merge classes, or set icl_answers=free."
        )
    spellings: dict[str, str] = {}
    for label in counts:
        if (twin := spellings.setdefault(_folded(label), label)) != label:
            raise IclError(
                f"{first_row(label)}, has the label {label!r}, and {first_row(twin)}, has "
                f"{twin!r}. They differ only by case, spaces, a final .0 or a full stop. Spell "
                "them alike, or rename one."
            )
    if single := [label for label, count in counts.items() if count == 1]:
        lone = f"{first_row(single[0])}, has the label {single[0][:40]!r}, which no other row has."
        if len(counts) > 20 and 2 * len(single) > counts.total():
            raise IclError(
                f"{lone} That holds for {len(single)} of {counts.total()} rows, so these are free "
                "answers, not classes. Set icl_answers=free (or worked, for steps that end in "
                "'#### answer'), or name the right columns with icl_label_column and "
                "icl_options_column."
            )
        if median(counts.values()) >= 10:  # a stray label, such as n/a
            _log.warning(
                f"{lone} It becomes an option of every example. If it is no class, mend it."
            )
    return tuple(sorted(counts))


def _folded(label: str) -> str:
    """A label without case, spaces, a full stop, or the .0 that a data frame adds to a number.

    1.1 and 1.10 stay apart, since they may be codes.
    """
    folded = _BLANK.sub("", unicodedata.normalize("NFKC", label).casefold())
    return _WHOLE_NUMBER.sub(r"\1", folded.removesuffix("."))


def _warn_of_numbers(source: str, labels: Collection[str]) -> None:
    """Tells of labels that are scores, bare numbers or dates, which a model is shown as such."""
    numbers = set(filter(_NUMBER.fullmatch, labels))
    fractions = sum(bool(_FRACTION.search(number)) for number in numbers)
    if fractions > 2 or len(numbers) > 20:
        _log.warning(
            f"{source}: the label column looks continuous, with the values {some(numbers)}. Each "
            "is taken for a class of its own, and a near miss is as wrong as any. Group scores "
            "into a few classes, or if these are classes, name them with icl_label_words."
        )
    elif len(numbers) == len(labels):
        _log.warning(
            f"{source}: the model is shown the labels {some(numbers)}, which tell it nothing about "
            f"the classes. To show words, add a setting such as {_WORDS} after icl_data."
        )
    if dates := set(filter(_DATE.fullmatch, labels)):
        _log.warning(
            f"{source}: the labels {some(dates)} are dates. If a spreadsheet made them of labels "
            "such as 1-2, format the column as text and type them again."
        )


def _combinations_of_tags(labels: Collection[str]) -> set[str]:
    """The labels that list several tags. A class may have a comma too, but tags recombine."""
    if all(map(_NUMBER_OR_RANGE.fullmatch, labels)):  # such as 1,5 or (0, 10]
        return set()
    return _lists_of_tags(labels) or _words_as_tags(labels)


def _lists_of_tags(labels: Collection[str]) -> set[str]:
    """The lists of tags, if most labels with a separator are such.

    Either their tags all recur, one of them both first and later. Or they are not punctuated as
    prose is, and one of their tags is a label by itself.
    """
    tags = {label: _split(label, _LIST_SEPARATOR) for label in labels}
    counts = Counter(tag for parts in tags.values() for tag in set(parts))
    moving = _in_two_places(tags.values())
    alone = {parts[0] for parts in tags.values() if len(parts) == 1}
    lists = {label: parts for label, parts in tags.items() if len(parts) > 1}
    combined = {
        label
        for label, parts in lists.items()
        if (all(counts[tag] > 1 for tag in parts) and moving.intersection(parts))
        or (_NOT_PROSE.search(label) and alone.intersection(parts))
    }
    return combined if 2 * len(combined) > len(lists) else set()


def _words_as_tags(labels: Collection[str]) -> set[str]:
    """Names often have a space or a slash, so here each tag also has to be a label by itself."""
    alone = {label.casefold() for label in labels}
    phrases = {label: parts for label in labels if len(parts := _split(label, _WORD_SEPARATOR)) > 1}
    combined = {label: parts for label, parts in phrases.items() if alone.issuperset(parts)}
    is_most = 2 * len(combined) > len(phrases)
    return set(combined) if is_most and _in_two_places(combined.values()) else set()


def _split(label: str, separator: re.Pattern[str]) -> list[str]:
    parts = (part.strip(_AROUND_A_TAG) for part in separator.split(label.casefold()))
    return list(filter(None, parts))


def _in_two_places(lists: Collection[Sequence[str]]) -> set[str]:
    """The tags that come first in some list, and later in another."""
    return {tag for parts in lists for tag in parts[:1]} & {
        tag for parts in lists for tag in parts[1:]
    }
