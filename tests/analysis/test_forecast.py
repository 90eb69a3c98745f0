"""Growing a study to a width, in simulation. Run this file for docs/reference/intervals.md."""

from itertools import product

import numpy as np
import pytest
from scipy import stats

from icl_tasks.analysis.forecast import LEAST_SEEDS, Goal, Size, Supply, final_size, next_size
from icl_tasks.analysis.intervals import DIFFERENCE, interval_of, score_table, uncertainty
from icl_tasks.results.result import Predictions

CLASSES, SKILLS = np.array([0.6, 0.3, 0.1]), (0.8, 0.2)
START, EXAMPLES = Size(LEAST_SEEDS, 30), 2000


def price(size):
    return size.seeds * (16 + size.examples)


class Simulated:
    """Two variants of unequal skill on three unbalanced classes. Growth keeps the old trials."""

    def __init__(self, rng, by_seed, by_example=0.5):
        self.rng, self.answers = rng, rng.choice(3, EXAMPLES, p=CLASSES)
        self.ease = rng.normal(size=EXAMPLES) + rng.normal(0, by_example, (2, 1, EXAMPLES))
        self.luck = np.array(SKILLS)[:, None, None] + rng.normal(0, by_seed, (2, 1000, 1))
        self.predicted = np.zeros((2, 0, 0), int)

    def noise(self, size, metric):
        seeds, count = size
        answers, old = np.tile(self.answers[:count], (seeds, 1)), self.predicted
        right = self.luck[:, :seeds] + self.ease[..., :count] + self.rng.normal(size=(2, *size)) > 0
        self.predicted = np.where(right, answers, (answers + self.rng.integers(1, 3, size)) % 3)
        self.predicted[:, : old.shape[1], : old.shape[2]] = old
        one, other = (score_table(Predictions((), answers, p), metric) for p in self.predicted)
        return uncertainty(one - other, DIFFERENCE)

    def grown(self, within, metric="acc", available=EXAMPLES):
        size = START
        while True:
            goal = Goal(self.noise(size, metric), [Supply(size.examples, available)], within)
            if (final := final_size([goal], size, price)) == size:
                return goal, size
            size = next_size(size, final)


def true_effect(by_seed, metric):
    luck = by_seed * stats.norm.ppf((np.arange(1000) + 0.5) / 1000)
    right = stats.norm.cdf((np.array(SKILLS)[:, None, None] + luck[:, None]) / 1.5)
    predicted = CLASSES * right + (1 - CLASSES) * (1 - right) / 2
    scores = right if metric == "acc" else 2 * CLASSES * right / (CLASSES + predicted)
    return scores[0].mean() - scores[1].mean()


def coverage(studies, by_seed, within, metric):
    """The share of final intervals that hold the truth, their largest reach, and their size."""
    rng, truth = np.random.default_rng(0), true_effect(by_seed, metric)
    goals, sizes = zip(
        *(Simulated(rng, by_seed).grown(within, metric) for _ in range(studies)), strict=True
    )
    covered = [i.low <= truth <= i.high for i in (interval_of(goal.noise) for goal in goals)]
    return np.mean(covered), max(goal.reach for goal in goals), np.median(sizes, axis=0)


@pytest.mark.parametrize(
    ("by_seed", "within", "metric"), [(0.4, 0.08, "acc"), (0, 0.1, "macro_f1")]
)
def test_intervals_are_as_narrow_as_asked_and_still_cover(by_seed, within, metric):
    covered, reach, _ = coverage(500, by_seed, within, metric)
    assert 0.92 <= covered <= 0.98
    assert reach <= within


def test_the_larger_source_of_noise_gets_the_trials():
    rng = np.random.default_rng(0)
    _, noisy_seeds = Simulated(rng, by_seed=0.8, by_example=0).grown(0.06)
    _, noisy_examples = Simulated(rng, by_seed=0, by_example=2).grown(0.06)
    assert noisy_seeds.seeds > 4 * noisy_examples.seeds
    assert noisy_examples.examples > 4 * noisy_seeds.examples


def test_whether_an_interval_excludes_zero_has_no_say():
    noise = Simulated(np.random.default_rng(0), 0.4).noise(START, "acc")
    goals = [
        Goal(noise.plus(shift), [Supply(30, 500)], 0.05) for shift in (-noise.by_seed.mean(), 0.5)
    ]
    assert [interval_of(goal.noise).excludes_zero for goal in goals] == [False, True]
    one, other = (final_size([goal], START, price) for goal in goals)
    assert one == other != START


def test_a_width_that_the_examples_rule_out_is_given_up_early():
    goal, size = Simulated(np.random.default_rng(0), 0.4, 1).grown(0.005)
    assert size == (LEAST_SEEDS, 200)
    assert goal.reach > goal.least_reach > 0.005


def test_the_classes_of_balanced_datasets_stay_equal():
    noise = Simulated(np.random.default_rng(0), 0, 2).noise(Size(8, 36), "acc")
    supplies = [Supply(36, 2000, 4), Supply(36, 2000, 3)]
    sizes = {final_size([Goal(noise, supplies, w / 100)], Size(8, 36), price) for w in range(4, 12)}
    assert len(sizes) > 5
    assert not any(size.examples % 12 for size in sizes)


if __name__ == "__main__":
    for case in product((0, 0.4), (0.15, 0.1, 0.05), ("acc", "macro_f1")):
        print(*case, *coverage(2000, *case), flush=True)
