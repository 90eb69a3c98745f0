"""The intervals against SciPy, a table worked by hand, and simulation."""

from collections import Counter

import numpy as np
import pytest
from scipy import stats

from icl_tasks.analysis.effects import Score, average, effect
from icl_tasks.analysis.intervals import (
    Interval,
    combined,
    interval,
    interval_of,
    score_table,
)
from icl_tasks.protocol.metrics import macro_f1, spread
from icl_tasks.results.result import Predictions

STUDIES = 600
GAP = {"first": 1, "second": -1}


def paired(first, second, metric):
    tables = {"first": score_table(first, metric), "second": score_table(second, metric)}
    return {name: Score(table.mean(), table) for name, table in tables.items()}


def difference(first, second, metric):
    return effect(GAP, {"one": paired(first, second, metric)}).average


def null_pair(rng, seed_effects, examples=100):
    """Two variants that are equally good, on three unbalanced classes.

    Examples differ in ease, and in which variant they suit.
    """
    seeds = seed_effects.shape[1]
    answers = np.tile(rng.choice(3, examples, p=[0.6, 0.3, 0.1]), (seeds, 1))
    suits, noise = rng.normal(0, 0.5, (2, 1, examples)), rng.normal(size=(2, seeds, examples))
    right = 0.4 + rng.normal(size=examples) + suits + seed_effects + noise > 0
    wrong = (answers + rng.integers(1, 3, right.shape)) % 3
    return [Predictions((), answers, side) for side in np.where(right, answers, wrong)]


def coverage(seed_spread, studies, seeds=5):
    """Half of a seed's variance is common to the three datasets."""
    rng, covered = np.random.default_rng(0), Counter()
    for _ in range(studies):
        effects = (rng.normal(size=(2, seeds, 1)) + rng.normal(size=(3, 2, seeds, 1))) / 2**0.5
        pairs = [null_pair(rng, seed_spread * own) for own in effects]
        for metric in ("acc", "macro_f1"):
            found = effect(GAP, {name: paired(*pair, metric) for name, pair in enumerate(pairs)})
            for alone in found.by_dataset.values():
                covered[metric, "one dataset"] += (not alone.excludes_zero) / 3
            covered[metric, "mean of three"] += not found.average.excludes_zero
    return {case: round(count / studies, 3) for case, count in covered.items()}


@pytest.mark.parametrize("seed_spread", [0, 0.4])
def test_intervals_cover_an_effect_of_zero(seed_spread):
    shares = coverage(seed_spread, STUDIES)
    print(seed_spread, shares)
    assert all(0.92 <= share <= 0.98 for share in shares.values()), shares


@pytest.mark.parametrize("seed_spread", [0, 0.1])
@pytest.mark.parametrize("seeds", [3, 5])
def test_coverage_holds_for_one_seed_against_several(seeds, seed_spread):
    rng = np.random.default_rng(0)

    def covers():
        ease = rng.uniform(-0.2, 0.2, 100)
        skill = 0.5 + ease + rng.uniform(-2, 2, (seeds, 1)) * seed_spread * 0.75
        several, one = rng.random((seeds, 100)) < skill, rng.random((1, 100)) < 0.5 + ease
        sides = (Predictions((), np.ones_like(side), side) for side in (several, one))
        return not difference(*sides, "acc").excludes_zero

    assert 0.92 <= np.mean([covers() for _ in range(1000)]) <= 0.98


@pytest.mark.parametrize("confidence", [0.95, 0.8])
def test_with_one_seed_it_is_the_paired_t_interval(confidence):
    first, second = np.random.default_rng(0).integers(2, size=(2, 1, 30))
    found = interval(first - second, confidence)
    expected = stats.ttest_rel(first[0], second[0]).confidence_interval(confidence)
    assert (found.low, found.high) == pytest.approx(expected)


def test_a_table_worked_by_hand():
    a, b = 1 / 64, 11 / 192 - 1 / 64  # as in test_metrics.py
    half = stats.t.ppf(0.975, (a + b) ** 2 / (a**2 / 1 + b**2 / 3)) * (a + b) ** 0.5
    found = interval(np.array([[1.0, 1, 0, 0], [1, 0, 0, 0]]))
    assert (found.low, found.mean, found.high) == pytest.approx((0.375 - half, 0.375, 0.375 + half))


def test_a_difference_in_macro_f1_is_that_of_the_reported_scores():
    first, second = null_pair(np.random.default_rng(1), np.zeros((2, 5, 1)), examples=20)
    reported = [macro_f1(side.answers, side.predicted).mean for side in (first, second)]
    found = difference(first, second, "macro_f1")
    assert found.mean == pytest.approx(reported[0] - reported[1])


def test_a_seed_that_is_lucky_everywhere_does_not_average_out():
    table = np.repeat([[0.2], [0.4], [0.9]], 10, axis=1)
    alone, mean = interval(table), interval_of(combined([spread(table)] * 8))
    assert (mean.low, mean.high) == pytest.approx((alone.low, alone.high))


def test_seeds_that_agree_by_chance_leave_the_noise_of_the_examples():
    table = np.zeros((3, 90))
    table[:, :45] = np.tile(np.eye(3) - np.roll(np.eye(3), 1, axis=0), 15)
    table[:, 45] = 1  # every seed gains one example, among many that flip either way
    assert interval_of(spread(table)).high == pytest.approx(1 / 90)
    bound = stats.ttest_1samp(table.mean(axis=0), 0, alternative="less").confidence_interval().high
    assert interval(table).high == pytest.approx(bound)
    scores = {"first": Score(table.mean(), table), "second": Score(0, 0 * table)}
    mean_of_four = effect(GAP, dict.fromkeys("abcd", scores)).average
    half = stats.t.ppf(0.95, 4 * 89) * stats.sem(table.mean(axis=0)) / 2
    assert mean_of_four.high == pytest.approx(1 / 90 + half)


def test_the_interval_of_a_score_ends_at_zero_and_one():
    table = np.repeat([[0.0], [1.0]], 5, axis=1)
    assert average([Score(0.5, table)]) == Interval(0.5, 0, 1)


def test_tables_too_small_or_too_even():
    assert interval(np.array([[1.0], [0]])) == Interval(0.5, None, None)
    assert interval(np.zeros((5, 9))) == Interval(0, 0, 0)
    assert interval_of(combined([spread(np.eye(2)), spread(np.ones((2, 1)))])).low is None
    assert not Interval(0.5, None, None).excludes_zero
    assert not Interval(0, 0, 0).excludes_zero
