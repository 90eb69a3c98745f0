"""The intervals against SciPy, a table worked by hand, and simulation."""

from collections import Counter
from functools import partial
from itertools import product
from statistics import fmean

import numpy as np
import pytest
from scipy import stats

from helpers.score_tables import average, effect
from icl_tasks.analysis.intervals import (
    CORRELATION,
    DIFFERENCE,
    SCORE,
    UNBOUNDED,
    Interval,
    combined,
    interval,
    interval_of,
    score_table,
    uncertainty,
)
from icl_tasks.analysis.pairing import Examples, ScoreTable
from icl_tasks.protocol.metrics import UNANSWERED, macro_f1, standard_error, table_mean
from icl_tasks.results.result import Predictions

CLASSES = np.array([0.6, 0.3, 0.1])
GAP = {"first": 1, "second": -1}


def paired(first, second, metric):
    def score(side):
        table = score_table(side, metric)
        return ScoreTable(table_mean(table), table, partial(score_table, side, metric))

    return {"first": score(first), "second": score(second)}


def difference(first, second, metric):
    return effect(GAP, {"one": paired(first, second, metric)}).average


def null_pair(rng, seed_effects, examples=100, skill=0.4):
    """Two variants that are equally good, on three unbalanced classes.

    Examples differ in ease, and in which variant they suit.
    """
    seeds = seed_effects.shape[1]
    answers = np.tile(rng.choice(3, examples, p=CLASSES), (seeds, 1))
    suits, noise = rng.normal(0, 0.5, (2, 1, examples)), rng.normal(size=(2, seeds, examples))
    right = skill + rng.normal(size=examples) + suits + seed_effects + noise > 0
    wrong = (answers + rng.integers(1, 3, right.shape)) % 3
    return [Predictions((), answers, side) for side in np.where(right, answers, wrong)]


def true_scores(seed_spread, skill):
    """What `null_pair` scores on endless examples, averaged over all seeds."""
    seed_effects = seed_spread * stats.norm.ppf((np.arange(1000) + 0.5) / 1000)
    right = stats.norm.cdf((skill + seed_effects[:, None]) / 1.5)
    predicted = CLASSES * right + (1 - CLASSES) * (1 - right) / 2
    return {"acc": right.mean(), "macro_f1": (2 * CLASSES * right / (CLASSES + predicted)).mean()}


def coverage(seed_spread, studies, seeds=5, skill=0.4):
    """The share of intervals that hold the truth. Half of a seed's variance is common to all."""
    rng, covered, truth = np.random.default_rng(0), Counter(), true_scores(seed_spread, skill)
    for _ in range(studies):
        effects = (rng.normal(size=(2, seeds, 1)) + rng.normal(size=(3, 2, seeds, 1))) / 2**0.5
        pairs = [null_pair(rng, seed_spread * own, skill=skill) for own in effects]
        for metric, true in truth.items():
            datasets = {name: paired(*pair, metric) for name, pair in enumerate(pairs)}
            gaps, scores = effect(GAP, datasets), [own["first"] for own in datasets.values()]
            for case, target, intervals in (
                ("score", true, [average([score]) for score in scores]),
                ("mean score", true, [average(scores)]),
                ("difference", 0, gaps.by_dataset.values()),
                ("mean difference", 0, [gaps.average]),
            ):
                covered[case, metric] += fmean(i.low <= target <= i.high for i in intervals)
    return {case: round(count / studies, 3) for case, count in sorted(covered.items())}


@pytest.mark.parametrize(
    ("seeds", "spread", "studies"), [(5, 0, 600), (5, 0.4, 600), (3, 0.4, 1000)]
)
def test_intervals_cover_the_true_score_and_an_effect_of_zero(seeds, spread, studies):
    shares = coverage(spread, studies, seeds)
    assert all(0.92 <= share <= 0.98 for share in shares.values()), shares


def coverage_with_unanswered(share, on_hard, studies, seeds=5, seed_spread=0.4):
    """The share of intervals that hold the truth, when one of two equal variants loses trials.

    It loses them at random, or on the examples that are hard for both. In the second case its own
    score is too high, so the true score is looked for only in the first.
    """
    rng, covered, truth = np.random.default_rng(0), Counter(), true_scores(seed_spread, 0.4)
    for _ in range(studies):
        ease = rng.normal(size=100)
        luck = seed_spread * rng.normal(size=(2, seeds, 1)) + rng.normal(0, 0.5, (2, 1, 100))
        right = 0.4 + ease + luck + rng.normal(size=(2, seeds, 100)) > 0
        answers = np.tile(rng.choice(3, 100, p=CLASSES), (seeds, 1))
        predicted = np.where(right, answers, (answers + rng.integers(1, 3, right.shape)) % 3)
        finishing = (3 * on_hard * ease + rng.normal(size=(seeds, 100))) / np.hypot(3 * on_hard, 1)
        predicted[1, finishing < stats.norm.ppf(share)] = UNANSWERED
        for metric, true in truth.items():
            scores = paired(*(Predictions((), answers, side) for side in predicted), metric)
            covered["difference", metric] += not effect(GAP, {"": scores}).average.excludes_zero
            if not on_hard:
                score = average([scores["second"]])
                covered["score", metric] += score.low <= true <= score.high
    return {case: round(count / studies, 3) for case, count in sorted(covered.items())}


@pytest.mark.parametrize(("share", "on_hard"), [(0.2, False), (0.2, True)])
def test_coverage_holds_when_one_side_has_unanswered_trials(share, on_hard):
    shares = coverage_with_unanswered(share, on_hard, 600)
    assert all(0.92 <= share <= 0.98 for share in shares.values()), shares


@pytest.mark.parametrize("seeds", [1, 4])
def test_a_seed_or_an_example_with_no_answer_is_as_if_it_was_not_run(seeds):
    table = (np.random.default_rng(0).random((seeds, 20)) < 0.9).astype(float)
    padded = np.pad(table, ((1, 0), (2, 3)), constant_values=np.nan)
    assert vars(interval(padded, scale=SCORE)) == pytest.approx(vars(interval(table, scale=SCORE)))


def test_a_seed_that_one_dataset_lacks_leaves_the_datasets_their_weights():
    whole = np.repeat([[0.2], [0.4], [0.9]], 10, axis=1)
    lacking = np.repeat([[np.nan], [0.1], [0.3]], 10, axis=1)
    for datasets in ("aa", "ab"):
        tables = zip(datasets, (whole, lacking), strict=True)
        mean = average([ScoreTable(0, table, examples=Examples(d, 10)) for d, table in tables])
        assert mean.low < mean.mean == pytest.approx((0.5 + 0.2) / 2)


def coverage_between_models(seed_spread, studies, seeds=5):
    """The share of intervals that hold zero, for two models with the same effect of 10 points.

    One model is better throughout. Both find the same examples easy, and half of a seed's luck with
    a variant is common to both.
    """
    rng, covered = np.random.default_rng(0), Counter()
    skills = 1.5 * stats.norm.ppf([[0.6, 0.5], [0.75, 0.65]])[..., None, None]
    skills *= (1 + seed_spread**2 / 1.5**2) ** 0.5  # so that these are the true accuracies
    for _ in range(studies):
        luck = (rng.normal(size=(2, seeds, 1)) + rng.normal(size=(3, 2, 2, seeds, 1))) / 2**0.5
        ease = rng.normal(size=(3, 1, 1, 1, 100)) + rng.normal(0, 0.5, (3, 2, 2, 1, 100))
        right = skills + seed_spread * luck + ease + rng.normal(size=(3, 2, 2, seeds, 100)) > 0
        answers = np.broadcast_to(rng.integers(2, size=(3, 1, 1, 1, 100)), right.shape)
        predicted = np.where(right, answers, 1 - answers)
        for metric in ("acc", "macro_f1"):
            datasets = {
                name: [
                    paired(*(Predictions((), answers[name, 0, 0], side) for side in model), metric)
                    for model in models
                ]
                for name, models in enumerate(predicted)
            }
            four = {
                name: dict(enumerate([*a.values(), *b.values()]))
                for name, (a, b) in datasets.items()
            }
            gaps = effect(dict(enumerate([1, -1, -1, 1])), four)
            covered["one", metric] += fmean(not i.excludes_zero for i in gaps.by_dataset.values())
            covered["three", metric] += not gaps.average.excludes_zero
    return {case: round(count / studies, 3) for case, count in sorted(covered.items())}


@pytest.mark.parametrize(("seeds", "spread"), [(5, 0), (3, 0.4)])
def test_intervals_cover_zero_where_two_models_have_the_same_effect(seeds, spread):
    shares = coverage_between_models(spread, 500, seeds)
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
    found = interval(first - second, confidence, DIFFERENCE)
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
    alone, mean = interval(table), interval_of(combined([uncertainty(table, UNBOUNDED)] * 8))
    assert (mean.low, mean.high) == pytest.approx((alone.low, alone.high))


def test_seeds_that_agree_by_chance_leave_the_noise_of_the_examples():
    table = np.zeros((3, 90))
    table[:, :45] = np.tile(np.eye(3) - np.roll(np.eye(3), 1, axis=0), 15)
    table[:, 45] = 1  # every seed gains one example, among many that flip either way
    assert standard_error(table) == pytest.approx(0)
    bound = stats.ttest_1samp(table.mean(axis=0), 0, alternative="less").confidence_interval().high
    assert interval(table).high == pytest.approx(bound)
    scores = {"first": ScoreTable(table.mean(), table), "second": ScoreTable(0, 0 * table)}
    mean_of_four = effect(GAP, dict.fromkeys("abcd", scores)).average
    half = stats.t.ppf(0.95, 4 * 89) * stats.sem(table.mean(axis=0)) / 2
    assert mean_of_four.high == pytest.approx(1 / 90 + half)


def test_the_interval_of_a_score_ends_at_zero_and_one():
    table = np.repeat([[0.0], [1.0]], 5, axis=1)
    assert average([ScoreTable(0.5, table)]) == Interval(0.5, 0, 1)


@pytest.mark.parametrize(("right", "of"), [(1, 3), (1, 20), (20, 60), (98, 100)])
def test_one_seed_s_accuracy_gets_wilson_s_interval(right, of):
    found = interval((np.arange(of) < right)[None], scale=SCORE)
    wilson = stats.binomtest(right, of).proportion_ci(method="wilson")
    assert (found.low, found.high) == pytest.approx(wilson, abs=0.02 if of == 3 else 1e-9)


@pytest.mark.parametrize("seeds", [1, 5])
def test_examples_that_all_agree_leave_room_for_one_that_does_not(seeds):
    unseen = stats.binomtest(0, 20).proportion_ci().high  # Clopper and Pearson's
    ones = np.ones((seeds, 20))
    for table, scale, bounds in (
        (ones, SCORE, (1 - unseen, 1)),
        (0 * ones, SCORE, (0, unseen)),
        (0 * ones, DIFFERENCE, (-unseen, unseen)),
        (ones, DIFFERENCE, (1 - 2 * unseen, 1)),
        (ones / 2, CORRELATION, (0.5, 0.5)),
    ):
        found = interval(table, scale=scale)
        assert (found.low, found.high) == pytest.approx(bounds)


def test_one_stray_cell_does_not_shrink_the_interval_of_runs_that_never_differ():
    table = np.zeros((5, 50))
    never = interval(table, scale=DIFFERENCE)
    table[0, 0] = 1
    assert interval(table, scale=DIFFERENCE).high > 0.85 * never.high


def test_no_bound_leaves_its_scale():
    rng = np.random.default_rng(0)
    for _ in range(300):
        shape = (2, rng.integers(1, 4), rng.integers(2, 9))
        first, second = (rng.random(shape) < rng.random((*shape[:2], 1))).astype(float)
        score, gap = interval(first, scale=SCORE), interval(first - second, scale=DIFFERENCE)
        assert 0 <= score.low <= score.mean <= score.high <= 1
        assert -1 <= gap.low <= gap.mean <= gap.high <= 1
        assert score.low < score.high
        assert gap.low < gap.high


def test_a_mean_over_tasks_gains_precision_from_other_examples_only():
    table = (np.arange(400) % 4 == 0)[None].astype(float)

    def mean(*tables):
        scores = [
            [ScoreTable(0, t, examples=Examples(d, 400)) for t in (of, 0 * of)] for d, of in tables
        ]
        return effect({0: 1, 1: -1}, dict(enumerate(scores))).average

    alone = interval(table, scale=DIFFERENCE)
    same, others = (mean(*((d, table) for d in datasets)) for datasets in ("aa", "ab"))
    assert same == alone
    assert (alone.high - 0.25) / (others.high - 0.25) == pytest.approx(2**0.5, 0.01)
    assert mean(("a", table), ("a", table), ("b", -table)).mean == pytest.approx(1 / 12)


@pytest.mark.parametrize("shared", [0, 50, 99, 100])
def test_coverage_holds_when_two_datasets_share_some_examples(shared):
    rng, covered = np.random.default_rng(0), []
    rows = [np.arange(100), rng.permutation(100) + 100 - shared]
    examples = [Examples(n, 100, ids.astype(np.uint64).tobytes()) for n, ids in enumerate(rows)]
    for _ in range(600):
        ease = rng.normal(0, 3, 200)
        tables = [1.0 * (ease[ids] + rng.normal(size=(5, 100)) > 0) for ids in rows]
        mean = average(
            [ScoreTable(0, t, examples=e) for t, e in zip(tables, examples, strict=True)]
        )
        assert mean.mean == pytest.approx(np.mean(tables))
        covered.append(mean.low <= 0.5 <= mean.high)
    assert 0.92 <= np.mean(covered) <= 0.98


def test_one_example_gives_no_bounds():
    assert interval(np.array([[1.0], [0]])) == Interval(0.5, None, None)
    terms = [uncertainty(table, SCORE) for table in (np.eye(2), np.ones((2, 1)))]
    assert interval_of(combined(terms)) == Interval(0.75, None, None)
    assert not Interval(0.5, None, None).excludes_zero


if __name__ == "__main__":  # prints the tables of docs/reference/intervals.md
    for seeds in (5, 3, 2, 1):
        for skill, seed_spread in ((0.4, 0), (0.4, 0.4), (2.5, 0))[: 3 if seeds > 2 else 2]:
            print(seeds, skill, seed_spread, coverage(seed_spread, 2000, seeds, skill), flush=True)
    for seeds, seed_spread in ((5, 0), (5, 0.4), (3, 0), (3, 0.4)):
        print(seeds, seed_spread, coverage_between_models(seed_spread, 2000, seeds), flush=True)
    for seeds, share, on_hard in product((5, 3), (0.09, 0.2), (False, True)):
        shares = coverage_with_unanswered(share, on_hard, 2000, seeds)
        print(seeds, share, on_hard, shares, flush=True)
