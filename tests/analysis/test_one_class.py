"""Which predictions count as one class."""

import numpy as np
import pytest

from icl_tasks.analysis.one_class import answers_one_class
from icl_tasks.results.result import Predictions


@pytest.mark.parametrize(
    ("answered", "predicted", "expected"),
    [
        (50, [95, 95], True),
        (50, [94, 95], False),
        (50, [100, 0], True),  # each seed has a class of its own
        (97, [98, 98], False),
        (97, [100, 100], True),
        (100, [100, 100], False),
    ],
)
def test_one_class(answered, predicted, expected):
    """The numbers say how many of 100 examples are of the first class."""
    tables = (np.arange(100) >= np.array(n)[:, None] for n in ([answered] * 2, predicted))
    assert answers_one_class(Predictions((), *tables)) is expected
