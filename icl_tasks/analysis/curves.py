"""Measures each point of a learning curve. The points are fixed, and only the repeats vary."""

import math
from collections.abc import Mapping

import numpy as np
from scipy.special import entr, log_softmax

from icl_tasks.analysis.intervals import SCORE, Interval, Scale, interval, score_table
from icl_tasks.protocol.metrics import Values
from icl_tasks.results.result import TaskResult

_NATS = Scale("measurement", 0, math.inf)

CURVE_MEASURES: Mapping[str, Scale] = {"acc": SCORE, "log_loss": _NATS, "entropy": _NATS}


def point_tables(result: TaskResult) -> dict[str, Values]:
    """Gives a table of points by repeats for each measure that the stored predictions allow."""
    if (found := result.predictions) is None:
        return {}
    tables = {"acc": score_table(found, "acc")}
    if found.option_scores is None:
        return tables
    scores = np.nan_to_num(found.option_scores.astype(np.float64), nan=-np.inf)
    if result.record.free_answers:  # its one score is the answer's log-probability
        return tables | {"log_loss": -scores[..., 0]}
    logs = log_softmax(scores, axis=2)
    tables["entropy"] = entr(np.exp(logs)).sum(axis=2)
    loss = -np.take_along_axis(logs, found.answers[..., None], axis=2)[..., 0]
    # An option that repeats the answer's text adds to its probability, and results keep no texts.
    stated = result.scores.get("log_loss", math.nan)
    if result.record.classes or math.isclose(loss.mean(), stated, abs_tol=1e-5):
        tables["log_loss"] = loss
    return tables


def point_intervals(table: Values, scale: Scale) -> dict[int, Interval]:
    """Bounds the mean over repeats after each number of demonstrations."""
    return {point: interval(row[None], scale=scale) for point, row in enumerate(table)}
