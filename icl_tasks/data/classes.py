"""Finds the classes among the labels of a user's tables, and tells of labels that are none."""

import logging
import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from statistics import median

from icl_tasks.data.checks import some
from icl_tasks.data.labels import MAX_OPTIONS, composed
from icl_tasks.data.multi_label import refuse_multi_label
from icl_tasks.data.table import Table
from icl_tasks.errors import IclError

_log = logging.getLogger(__name__)

_BLANK = re.compile(r"[\s\x00\u200b\u2060\ufeff]")  # spaces, and what has no width at all
_WHOLE_NUMBER = re.compile(r"^(-?\d+)\.0+$")
_NUMBER = re.compile(r"[-+]?\d*[.,]?\d+(?:[eE][-+]?\d+)? ?%?")
_FRACTION = re.compile(r"[.,]0*[1-9]")
_DATE = re.compile(r"\d{4}-\d\d-\d\d")
_WORDS = """'icl_label_words={"0": "negative", "1": "positive"}'"""


def in_words(
    tables: Sequence[Table], labels: Sequence[Sequence[str]], words: Mapping[str, str]
) -> list[list[str]]:
    """Each table's labels, replaced by the user's words. Labels that share a word become one."""
    words = {composed(label.strip()): composed(word.strip()) for label, word in words.items()}
    for table, own in zip(tables, labels, strict=True):
        if lacking := {label for label in own if not words.get(label)}:
            raise IclError(
                f"icl_label_words has no word for {some(lacking)}, in {table.source}. Give one for "
                "every label, and spell the label as it is here."
            )
    if spare := set(words).difference(*labels):
        _log.warning("%s: icl_label_words has %s, which no row has.", tables[0].source, some(spare))
    return [[words[label] for label in own] for own in labels]


def find_classes(labelled: Sequence[tuple[Table, Sequence[str]]]) -> tuple[str, ...]:
    """The labels of all tables, in alphabetical order as in the paper."""
    refuse_multi_label(labelled)
    _warn_of_numbers(labelled[0][0].source, set().union(*(labels for _, labels in labelled)))
    first: dict[str, tuple[str, str]] = {}
    for table, labels in labelled:
        first_rows = {label: index for index, label in reversed(list(enumerate(labels)))}
        for label in dict.fromkeys(labels):
            where = table.where(first_rows[label])
            twin, twin_where = first.setdefault(_folded(label), (label, where))
            if twin != label:
                raise IclError(
                    f"{where}, has the label {label!r}, and {twin_where}, has {twin!r}. They "
                    "differ only by case, spaces, a final .0 or a full stop. Spell them alike, or "
                    "rename one."
                )
            if len(first) > MAX_OPTIONS:
                raise IclError(
                    f"{table.source} has more than {MAX_OPTIONS:,} classes. Name the right column "
                    "with icl_label_column, merge classes, or set icl_answers=free."
                )
    _check_lone_labels(labelled)
    return tuple(sorted(label for label, _ in first.values()))


def _folded(label: str) -> str:
    """A label without case, spaces, a full stop, or the .0 that a data frame adds to a number.

    1.1 and 1.10 stay apart, since they may be codes.
    """
    folded = _BLANK.sub("", unicodedata.normalize("NFKC", label).casefold())
    return _WHOLE_NUMBER.sub(r"\1", folded.removesuffix("."))


def _check_lone_labels(labelled: Sequence[tuple[Table, Sequence[str]]]) -> None:
    """Refuses free answers, and tells of a stray label, such as a total or `n/a`."""
    counts = Counter(label for _, labels in labelled for label in labels)
    single = [label for label, count in counts.items() if count == 1]
    if not single:
        return
    table, labels = next(pair for pair in labelled if single[0] in pair[1])
    where = table.where(labels.index(single[0]))
    lone = f"{where}, has the label {single[0][:40]!r}, which no other row has."
    if len(counts) > 20 and 2 * len(single) > counts.total():
        raise IclError(
            f"{lone} That holds for {len(single)} of {counts.total()} rows, so these are free "
            "answers, not classes. Set icl_answers=free, name the right column with "
            "icl_label_column, or add a column of options."
        )
    if median(counts.values()) >= 10:
        _log.warning("%s It becomes an option of every example. If it is no class, mend it.", lone)


def _warn_of_numbers(source: str, labels: Collection[str]) -> None:
    """Tells of labels that are scores, bare numbers or dates, which a model is shown as such."""
    numbers = set(filter(_NUMBER.fullmatch, labels))
    fractions = sum(bool(_FRACTION.search(number)) for number in numbers)
    if fractions > 2 or len(numbers) > 20:
        _log.warning(
            "%s: the label column looks continuous, with the values %s. Each is taken for a class "
            "of its own, and a near miss is as wrong as any. Group scores into a few classes, or "
            "if these are classes, name them with icl_label_words.",
            *(source, some(numbers)),
        )
    elif len(numbers) == len(labels):
        _log.warning(
            "%s: the model is shown the labels %s, which tell it nothing about the classes. To "
            "show words, add a setting such as %s after icl_data.",
            *(source, some(numbers), _WORDS),
        )
    if dates := set(filter(_DATE.fullmatch, labels)):
        _log.warning(
            "%s: the labels %s are dates. If a spreadsheet made them of labels such as 1-2, format "
            "the column as text and type them again.",
            *(source, some(dates)),
        )
