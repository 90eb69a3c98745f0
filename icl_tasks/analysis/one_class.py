"""Tells a model that answers one class, whatever the input."""

import numpy as np

from icl_tasks.analysis.intervals import interval
from icl_tasks.protocol.metrics import UNANSWERED, Labels, Values, correctness, row_means
from icl_tasks.results.result import Predictions

ONE_CLASS_SHARE = 0.95

_HOVERING_SHARE = 0.85
_BEYOND_DOUBT = 0.9999  # hundreds of hovering tasks then raise an alarm in 1% of reruns


def answers_one_class(tables: Predictions, classes: int | None = None) -> bool:
    """Says whether nearly all of a seed's predictions are one class, while the answers are not."""
    both = tables.predicted, np.where(tables.predicted == UNANSWERED, UNANSWERED, tables.answers)
    predicted, actual = (top_class_share(table, classes) for table in both)
    return actual < ONE_CLASS_SHARE <= predicted or actual < predicted == 1


def became_one_class(new: Predictions, old: Predictions, classes: int | None = None) -> bool:
    """Says whether `new` answers one class and `old`, on the same seeds and examples, did not.

    A model that hovers about the threshold crosses it by chance, so its rise must be beyond noise.
    """
    if not answers_one_class(new, classes) or answers_one_class(old, classes):
        return False
    if top_class_share(old.predicted, classes) < _HOVERING_SHARE:
        return True
    rise = _in_top_class(new.predicted, classes) - _in_top_class(old.predicted, classes)
    return interval(row_means(rise.T)[None], _BEYOND_DOUBT).excludes_zero


def f1_beyond_one_class(accuracy: float, macro_f1: float, classes: int) -> float:
    """Sums the classes' F1, less what one class would get. It tells without any predictions.

    Always answering one class, and being right for a share a, gives that class 2a / (1 + a) and
    the others 0. No predictions with that accuracy get less.
    """
    return classes * macro_f1 - 2 * accuracy / (1 + accuracy)


def top_class_share(table: Labels, classes: int | None = None) -> float:
    """Gives the share of the answered trials that hold their seed's most frequent class."""
    return float(_counts(table, classes).max(axis=1).sum() / np.count_nonzero(table != UNANSWERED))


def _in_top_class(table: Labels, classes: int | None) -> Values:
    """Marks with 1 the cells that hold their seed's most frequent class."""
    return correctness(_counts(table, classes).argmax(axis=1, keepdims=True), table)


def _counts(table: Labels, classes: int | None) -> Labels:
    """Counts each seed's classes. A reply that is no option comes after the last, and is none."""
    width = max(table.max(), 0) + 1 - UNANSWERED
    return np.array([np.bincount(row, minlength=width)[1:][:classes] for row in table - UNANSWERED])
