"""Measures how sure a model was, and how rightly, from its stored option scores."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray
from scipy.special import entr

from icl_tasks.results.result import TaskResult

Floats = NDArray[np.floating]

BINS = 10


def with_confidence(result: TaskResult) -> TaskResult:
    """Adds `calibration_error` and `entropy` to a result's scores, where they are defined.

    They are not for free answers, which have no options, nor under batch calibration, whose
    predictions do not follow the probabilities.
    """
    tables, record = result.predictions, result.record
    if tables is None or tables.option_scores is None:
        return result
    if record.free_answers or record.icl_calibration == "batch":
        return result
    chances = probabilities(tables.option_scores)
    scores = {**result.scores, "entropy": float(entr(chances).sum(axis=0).mean())}
    correct, own = tables.answers == tables.predicted, tables.arrays.get("acc")
    if own is None or np.array_equal(own.values, correct):  # a task may have several right answers
        scores["calibration_error"] = calibration_error(chances.max(axis=0), correct)
    return replace(result, scores=scores)


def probabilities(option_scores: Floats) -> Floats:
    """Takes the softmax of each example's scores. An option that an example lacks gets 0.

    The table is of options by seeds by examples, in which NumPy sums many times as fast.
    It is in float64, since the last digits of a float32 exponential differ between CPUs.
    """
    scores = option_scores.transpose(2, 0, 1).astype(np.float64, order="C")
    weights = np.fmax(np.exp(scores - np.fmax.reduce(scores)), 0)
    return np.asarray(weights / weights.sum(axis=0))


def calibration_error(confidence: Floats, correct: NDArray[np.bool_]) -> float:
    """Gives the expected calibration error of tables of seeds by examples, as a mean over seeds.

    Predictions are sorted by their probability into bins of equal width. The error is the gap
    between a bin's accuracy and its mean probability, weighted by the bin's size.
    """
    bins = np.ceil(confidence * BINS).astype(int) - 1 + BINS * np.arange(len(correct))[:, None]
    gaps = np.bincount(bins.ravel(), (correct - confidence).ravel())
    return float(np.abs(gaps).sum() / correct.size)
