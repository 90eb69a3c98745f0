"""A task's scores, from its logged outcomes. The harness and the store both get theirs here."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from scipy.special import softmax

from icl_tasks.protocol.method import MEAN, WITH_SPREAD, Method, Metric
from icl_tasks.protocol.metrics import UNANSWERED, Labels, Values, correctness, macro_f1, mean_of

Logged = Mapping[str, Any]
"""One trial's outcome, as an item of `doc["outcomes"]`."""

RARE = ("ties", "unanswered")
"""The metrics that are absent where they would be 0."""


def tables_of(
    columns: Sequence[Sequence[Logged]], *, batch: bool = False
) -> tuple[Labels, Labels, dict[str, Values]]:
    """Makes tables of the documents' answers, predictions and values, each document a column."""
    rows = list(zip(*columns, strict=True))
    answers = [[place(outcome, outcome["answer"]) for outcome in row] for row in rows]
    if batch:
        predicted = [batch_calibrated(softmax([o["scores"] for o in row], 1)) for row in rows]
    else:
        predicted = [
            [UNANSWERED if "unanswered" in o else place(o, o["prediction"]) for o in row]
            for row in rows
        ]
    values = {
        name: np.array([[outcome["values"][name] for outcome in row] for row in rows], float)
        for name in rows[0][0].get("values", ())
    }
    return np.array(answers, np.int32), np.array(predicted, np.int32), values


def batch_calibrated(probabilities: Sequence[Sequence[float]] | Values) -> list[int]:
    """Zhou et al. 2023: subtract each option's mean probability, and choose each example's best."""
    table = np.array(probabilities)
    return list((table - table.mean(axis=0)).argmax(axis=1).tolist())


def place(outcome: Logged, text: str) -> int:
    """The text's place among the options. Any other text comes after the last of them."""
    texts = outcome["options"] or (outcome["answer"],)
    return int(texts.index(text)) if text in texts else len(texts)


def metrics_of(
    method: Method, answers: Labels, predicted: Labels, values: Mapping[str, Values]
) -> dict[str, Metric]:
    """All of a task's metrics but macro-F1, which is no mean of a table."""
    metrics = method.metrics({"acc": correctness(answers, predicted), **values})
    if method.writes:
        metrics["unanswered"] = Metric(1.0 * (predicted == UNANSWERED), higher_is_better=False)
    return metrics


def task_scores(
    method: Method,
    answers: Labels,
    predicted: Labels,
    values: Mapping[str, Values],
    *,
    classification: bool,
) -> dict[str, float]:
    """Computes each score that is defined, and whose values are given."""
    scores: dict[str, float | None] = {}
    metrics = metrics_of(method, answers, predicted, values)
    for name, (table, statistics, _, out_of) in metrics.items():
        # One division, so that 3 of 10 is exactly 0.3.
        mean = float(table.sum() / (table.size if out_of is None else out_of.sum()))
        if statistics != MEAN or math.isnan(mean):
            scores |= {name + end: x for end, x in zip(statistics, mean_of(table), strict=False)}
        elif out_of is None and table.min() == table.max():  # a sum would round it
            mean = float(table.min())
        if not math.isnan(mean):
            scores[name] = None if name in RARE and not mean else mean
    if classification and method.over_seeds:
        estimate = macro_f1(answers, predicted)
        scores |= {"macro_f1" + end: x for end, x in zip(WITH_SPREAD, estimate, strict=True)}
    return {name: x for name, x in scores.items() if x is not None and not math.isnan(x)}
