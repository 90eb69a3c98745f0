"""Effects, slopes and departures from tables of scores."""

import numpy as np
import pytest

from helpers.made_up import BASELINES, study
from helpers.reports import report_of
from helpers.score_tables import average, effect
from icl_tasks.analysis.contrasts import CONTRASTS, slope_weights
from icl_tasks.analysis.intervals import Interval
from icl_tasks.analysis.names import CHANCE
from icl_tasks.analysis.pairing import ScoreTable
from icl_tasks.protocol.variants import VARIANTS

GAP = {"a": 1, "b": -1}


def score(table):
    return ScoreTable(float(table.mean()), table)


def datasets(rng, gaps):
    def pair(gap):
        shifts = {"a": gap + rng.normal(0, 0.02, (5, 1)) + rng.normal(0, 0.2, 50), "b": 0}
        return {name: score(rng.normal(shift, 0.3, (5, 50))) for name, shift in shifts.items()}

    return {f"d{index}": pair(gap) for index, gap in enumerate(gaps)}


def test_contrasts_name_real_variants():
    assert {name for c in CONTRASTS.values() for name in c.weights} <= {*VARIANTS, CHANCE}


def test_datasets_weigh_the_same_whatever_their_size():
    small = {"a": score(np.ones((5, 4))), "b": score(np.zeros((1, 4)))}
    large = {"a": score(np.ones((5, 400))), "b": score(np.ones((1, 400)))}
    assert effect(GAP, {"small": small, "large": large}).average.mean == 0.5


def test_only_the_dataset_that_departs_is_named():
    found = effect(GAP, datasets(np.random.default_rng(0), [0.1] * 9 + [0.45]))
    assert list(found.departures()) == ["d9"]
    gap = found.by_dataset["d9"].mean - found.average.mean
    assert found.departures()["d9"].mean == pytest.approx(gap)


def test_two_datasets_depart_together():
    rng = np.random.default_rng(0)
    assert list(effect(GAP, datasets(rng, [0, 0.4])).departures()) == ["d0", "d1"]
    assert not effect(GAP, datasets(rng, [0.4, 0.4])).departures()


def test_departures_allow_for_the_number_of_datasets():
    rng = np.random.default_rng(0)
    alarms = [bool(effect(GAP, datasets(rng, [0.1] * 8)).departures()) for _ in range(150)]
    assert np.mean(alarms) <= 0.08  # a third would be, without the correction


def test_without_predictions_there_is_a_mean_and_no_interval():
    found = effect(GAP, {"d": {"a": score(np.ones((5, 9))), "b": ScoreTable(0.25)}})
    assert found.average == Interval(0.75, None, None)


def test_chance_needs_no_predictions():
    scores = {"random_labels": score(np.eye(4))}
    found = effect({"random_labels": 1}, {"d": scores}, -0.2).average
    assert found.mean == pytest.approx(0.05)
    assert found.low is not None


def test_sensitivity_is_the_slope_on_the_shares_that_k_allows():
    scores = {"gold_labels": 0.9, "correct75": 0.7, "correct25": 0.65, "correct0": 0.3}
    weights = slope_weights(list(scores), k=6)
    expected = np.polyfit([1, 4 / 6, 1 / 6, 0], list(scores.values()), 1)[0]
    assert sum(weights[name] * scores[name] for name in scores) == pytest.approx(expected)
    assert slope_weights(["correct75", "correct0"], k=1) is None


def test_rounding_is_no_effect():
    weights = slope_weights(["gold_labels", "correct75", "correct0"], k=7)
    same = dict.fromkeys(weights, score(np.full((5, 20), 0.7)))
    found = effect(weights, {"d": same}).average
    assert found.low < found.mean == 0 < found.high


def test_a_slope_may_pass_one_and_a_gain_over_chance_ends_where_the_score_does():
    right, wrong = score(np.ones((5, 20))), score(np.zeros((5, 20)))
    scores = {"gold_labels": right, "correct50": wrong}
    slope = effect(slope_weights(["gold_labels", "correct50"], k=16), {"d": scores}).average
    assert 1 < slope.low < slope.mean == slope.high == 2
    gain = effect({"gold_labels": 1}, {"d": scores}, -0.25).average
    assert (gain.low, gain.high) == pytest.approx((average([right]).low - 0.25, 0.75))


def test_gler_is_undefined_unless_gold_beats_no_demonstrations():
    def gler(*scores):
        return report_of(study(dict(zip(BASELINES, scores, strict=True)))).models[0].gler.value

    assert gler(0.4, 0.8, 0.7) == pytest.approx(0.25)
    assert gler(0.5, 0.4, 0.3) is None
    assert gler(0.3, 0.3, 0.1) is None
