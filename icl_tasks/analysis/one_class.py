"""Tells a model that answers one class, whatever the input."""

import numpy as np

from icl_tasks.analysis.intervals import Outcomes
from icl_tasks.protocol.metrics import Labels, Values

ONE_CLASS_SHARE = 0.95


def answers_one_class(outcomes: Outcomes) -> bool:
    """Says whether nearly all of a seed's predictions are one class, while the answers are not."""
    predicted, actual = (
        float(in_top_class(t).mean()) for t in (outcomes.predicted, outcomes.answers)
    )
    return actual < ONE_CLASS_SHARE <= predicted or actual < predicted == 1


def in_top_class(table: Labels) -> Values:
    """Marks with 1 the cells that hold their seed's most frequent class."""
    counted = (np.unique(row, return_counts=True) for row in table)
    tops = np.array([classes[counts.argmax()] for classes, counts in counted])
    return np.asarray(table == tops[:, None], dtype=np.float64)
