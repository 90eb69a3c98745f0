"""Calibration error and entropy, against values worked out by hand and by a plain loop."""

import math
from dataclasses import replace

import numpy as np
import pytest
from scipy.special import softmax
from scipy.stats import entropy

from helpers.made_up import result
from icl_tasks.analysis.confidence import calibration_error, with_confidence


def measured(scores, answers, **record):
    base, scores = result(**record), np.array(scores, np.float32)
    tables = {"answers": np.array(answers), "predicted": np.nanargmax(scores, axis=2)}
    found = replace(base.predictions, option_scores=scores, **tables)
    return with_confidence(replace(base, predictions=found)).scores


def test_by_hand():
    # The bin up to 0.8 has accuracy 1/2 for 0.75, and that up to 1 has 1 for 0.95.
    confidence, correct = np.array([[0.72, 0.78, 0.95]]), np.array([[True, False, True]])
    assert calibration_error(confidence, correct) == pytest.approx((2 * 0.25 + 0.05) / 3)


def test_the_errors_of_seeds_do_not_cancel():
    correct = np.array([[True], [False]])
    assert calibration_error(np.full((2, 1), 0.5), correct) == 0.5


def test_against_a_plain_loop():
    rng = np.random.default_rng(0)
    scores, answers = rng.normal(-50, 2, (3, 200, 4)), rng.integers(4, size=(3, 200))
    table, error = softmax(scores, axis=2), 0
    for own, right in zip(table, answers, strict=True):
        top, hit = own.max(axis=1), own.argmax(axis=1) == right
        for low in range(10):
            if (inside := (low / 10 < top) & (top <= (low + 1) / 10)).any():
                error += inside.mean() * abs(hit[inside].mean() - top[inside].mean()) / 3
    found = measured(scores, answers)
    assert found["calibration_error"] == pytest.approx(error, abs=1e-5)
    assert found["entropy"] == pytest.approx(entropy(table, axis=2).mean(), abs=1e-5)


def test_fewer_options_and_certainty():
    found = measured([[[0, 0, math.nan], [0, -1e4, -1e4]]], [[0, 0]])
    assert found["entropy"] == pytest.approx(math.log(2) / 2)
    assert found["calibration_error"] == pytest.approx(0.25)


def test_they_are_absent_where_undefined():
    for scores in (
        with_confidence(result()).scores,
        measured([[[0, 1]]], [[0]], icl_calibration="batch"),
        measured([[[-3]]], [[0]], free_answers=True),
    ):
        assert not {"calibration_error", "entropy"} & scores.keys()
