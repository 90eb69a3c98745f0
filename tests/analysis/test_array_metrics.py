"""A metric that is stored for each trial is paired and bounded as accuracy is."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

from helpers import made_up
from icl_tasks.analysis.estimator import Estimate
from icl_tasks.analysis.runs import runs_of
from icl_tasks.protocol.metrics import UNANSWERED
from icl_tasks.results.result import Array


def run_with(name, values, unanswered=(), subtask=None, **record):
    """One seed, whose trials have these values of a metric."""
    result = made_up.result(n=len(values), icl_seeds=[1], **record)
    tables, predicted = result.predictions, result.predictions.predicted.copy()
    predicted[0, list(unanswered)] = UNANSWERED
    arrays = {name: values} | ({"subtask": subtask} if subtask else {})
    arrays = {key: Array(tables.axes, np.array([row])) for key, row in arrays.items()}
    tables = replace(tables, predicted=predicted, arrays=arrays)
    scores = {name: float(np.delete(values, unanswered or []).mean())}
    return runs_of([replace(result, predictions=tables, scores=result.scores | scores)])[0]


def test_an_array_of_right_answers_has_the_interval_of_accuracy():
    plain = runs_of([made_up.result(n=40, icl_seeds=[1])], "acc")[0]
    run = run_with("acc_strict", plain.score().table[0].astype(int).tolist())
    assert Estimate.of(run, metric="acc_strict").interval == Estimate.of(plain).interval


def test_a_metric_that_is_no_share_has_students_interval():
    values = [12.0, 55.0, 31.5, 80.0, 4.0, 47.0]
    one, other = run_with("rouge1", values), run_with("rouge1", [10.0] * 6)
    value = Estimate.between(one.subset, one, other, "rouge1").interval
    expected = stats.ttest_1samp(np.subtract(values, 10), 0).confidence_interval()
    assert (value.low, value.high) == pytest.approx(tuple(expected))


def test_subtasks_weigh_alike_on_the_trials_that_both_sides_answered():
    group = {"subtask": [0, 0, 0, 0, 1, 1], "weight_by_size": False, "mean_metrics": {"em": True}}
    one = run_with("em", [1, 1, 0, 0, 1, 0], **group)
    other = run_with("em", [0, 0, 0, 0, 0, 0], unanswered=[5], **group)
    difference = Estimate.between(one.subset, one, other, "em")
    assert difference.interval.mean == pytest.approx((2 / 4 + 1 / 1) / 2)
