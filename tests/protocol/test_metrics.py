"""The metrics against scikit-learn, a plain jackknife, and simulation."""

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from scipy.stats import sem
from sklearn.metrics import f1_score

from icl_tasks.protocol.metrics import UNANSWERED, correctness, macro_f1, mean_of, standard_error


def plain_f1(answers, predictions):
    return f1_score(answers, predictions, labels=np.unique(answers), average="macro")


def accuracy(answers, predictions):
    return mean_of(correctness(answers, predictions))


@settings(max_examples=50)
@given(st.lists(st.tuples(*[st.sampled_from("abcd")] * 2), min_size=2, max_size=12))
def test_macro_f1_and_its_jackknife(outcomes):
    answers, predictions = np.array(outcomes).T
    n, whole = len(outcomes), plain_f1(answers, predictions)
    left_out = [plain_f1(np.delete(answers, i), np.delete(predictions, i)) for i in range(n)]
    found = macro_f1(answers[None], predictions[None])
    assert found.mean == pytest.approx(whole)
    assert found.stderr == pytest.approx(sem(n * whole - (n - 1) * np.array(left_out)), abs=1e-9)


@settings(max_examples=50)
@given(st.lists(st.tuples(st.integers(0, 3), st.integers(UNANSWERED, 3)), min_size=1, max_size=12))
def test_one_seed_scores_as_if_its_unanswered_trials_were_not_there(outcomes):
    assume(answered := [pair for pair in outcomes if pair[1] != UNANSWERED])
    for metric in (accuracy, macro_f1):
        found, expected = (metric(*np.array(own).T[:, None]) for own in (outcomes, answered))
        assert found == pytest.approx(expected)


def test_a_table_worked_by_hand():
    # Seed means 1/2 and 1/4 give a = 1/64. Example means 1, 1/2, 0, 0 have variance 11/48 and
    # the residuals have 1/8, so b = 11/192 - 1/64.
    table = np.array([[1.0, 1, 0, 0], [1, 0, 0, 0]])
    assert standard_error(table) == pytest.approx((11 / 192) ** 0.5)


def test_the_share_of_examples_is_never_negative():
    table = np.array([[1.0, 1, 1, 0], [0, 0, 0, 1]])
    assert standard_error(table) == pytest.approx(0.25)


@pytest.mark.parametrize(("seed_spread", "unanswered"), [(0, 0), (0.7, 0), (0, 0.2), (0.7, 0.2)])
def test_the_standard_error_is_the_spread_of_repeated_studies(seed_spread, unanswered):
    rng = np.random.default_rng(0)

    def study():
        skill = rng.normal(0, seed_spread, (5, 1)) + rng.normal(size=100)
        return (skill + rng.normal(size=(5, 100)) > 0).astype(float)

    tables = [study() for _ in range(2000)]
    tables = [np.where(rng.random(table.shape) < unanswered, np.nan, table) for table in tables]
    claimed = np.mean([standard_error(table) ** 2 for table in tables]) ** 0.5
    assert claimed == pytest.approx(
        np.std([np.nanmean(table, axis=1).mean() for table in tables]), rel=0.05
    )


@pytest.mark.parametrize("metric", [accuracy, macro_f1])
def test_one_seed_and_one_example_have_no_spread(metric):
    found = metric(np.array([["a"]]), np.array([["a"]]))
    assert (found.mean, found.stderr, found.sd) == (1, None, None)
