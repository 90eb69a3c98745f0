"""The profile's two intervals, in simulation. Run this file for docs/reference/intervals.md."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

from helpers.stored import made_up
from icl_tasks.analysis.intervals import SCORE, interval_of, seed_deviation, uncertainty
from icl_tasks.analysis.pairing import paired_sum, score_of

TEMPLATE = made_up(np.ones((1, 2), bool))


def bounds(right, balanced=True, answered=True):
    answers = np.tile(np.arange(right.shape[1]) % 2, (len(right), 1))
    predicted = np.where(answered, np.where(right, answers, 1 - answers), -1)
    tables = replace(TEMPLATE.predictions, answers=answers, predicted=predicted)
    result = replace(TEMPLATE, predictions=tables).with_record(balanced=balanced)
    return interval_of(paired_sum([1], [score_of(result, "acc")]).uncertainty)


def score_coverage(studies, lean, seeds=20, count=48):
    """A model that leans to one class, and under each seed by another amount."""
    rng, sign = np.random.default_rng(0), 1 - 2 * (np.arange(count) % 2)
    truth, covered = stats.norm.cdf(np.array([0.6 + lean, 0.6 - lean]) / 3.16**0.5).mean(), 0
    for _ in range(studies):
        by_seed = rng.normal(0, 0.4, (seeds, 1)) + sign * rng.normal(lean, 1, (seeds, 1))
        value = bounds(0.6 + by_seed + rng.normal(size=count) + rng.normal(size=(seeds, count)) > 0)
        covered += value.low <= truth <= value.high
    return covered / studies


def spread_coverage(studies, spread, draw, formats=20, count=144):
    """`draw` gives formats' effects on the accuracy, with a standard deviation of 1."""
    rng, covered = np.random.default_rng(0), 0
    for _ in range(studies):
        chances = 0.5 + spread * draw(rng, (formats, 1)) + rng.uniform(-0.2, 0.2, count)
        value = seed_deviation(uncertainty(1.0 * (rng.random(chances.shape) < chances), SCORE))
        covered += value.low <= spread <= value.high
    return covered / studies


def normal(rng, shape):
    return rng.normal(size=shape)


def skewed(rng, shape):
    return rng.exponential(size=shape) - 1


@pytest.mark.parametrize("lean", [0, 2])
def test_an_accuracy_on_equal_classes_covers(lean):
    assert 0.92 <= score_coverage(500, lean) <= 0.98


def test_answering_one_class_is_known_to_be_chance():
    right = np.tile(np.arange(200) % 2 == 0, (5, 1))
    narrow, wide = bounds(right), bounds(right, balanced=False)
    assert narrow.mean == wide.mean == 0.5
    assert narrow.high < 0.51 < 0.56 < wide.high


@pytest.mark.parametrize(("count", "lost"), [(25, []), (48, [1, 3, 5, 7])])
def test_unequal_classes_do_not_lift_one_class_above_chance(count, lost):
    right = np.tile(np.arange(count) % 2 == 0, (20, 1))
    value = bounds(right, answered=~np.isin(np.arange(count), lost))
    assert value.low < 0.45 < 0.5 < value.mean


@pytest.mark.parametrize("spread", [0.02, 0.08])
def test_the_spread_over_formats_covers(spread):
    assert 0.92 <= spread_coverage(500, spread, normal) <= 0.98


def test_the_noise_of_few_examples_is_no_spread():
    right = np.random.default_rng(0).random((200, 20)) < 0.5
    assert right.mean(axis=1).std() > 0.1
    assert seed_deviation(uncertainty(1.0 * right, SCORE)).low == 0


def test_the_spread_of_a_share_is_at_most_a_half():
    assert seed_deviation(uncertainty(np.tri(2, 4), SCORE)).high == 0.5


def test_one_format_has_no_spread():
    assert seed_deviation(uncertainty(np.eye(1, 10), SCORE)) is None


if __name__ == "__main__":
    print("score", [score_coverage(2000, lean) for lean in (0, 2)])
    for draw in (normal, skewed):
        print(draw.__name__, [spread_coverage(2000, spread, draw) for spread in (0.02, 0.08)])
