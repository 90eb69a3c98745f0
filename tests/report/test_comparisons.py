"""Whether an effect differs between two models or conditions."""

from dataclasses import replace

import pytest
from scipy import stats

from helpers.made_up import BASELINES, result, study
from helpers.reports import report_of
from icl_tasks.errors import IclError

TUNED = {"no_demos": 0.7, "gold_labels": 0.9, "random_labels": 0.4}
CHAT = {"chat_template_sha256": "8235", "fewshot_as_multiturn": True}


def pairs(results, **flags):
    return [(found.model, found.reference) for found in report_of(results, **flags).comparisons]


def test_effects_are_compared_on_the_datasets_that_both_have():
    extra = study(dict.fromkeys(BASELINES, 0.1), ["mr"], model="base")
    report = report_of([*study(model="base"), *extra, *study(TUNED, model="tuned")])
    (comparison,) = report.comparisons
    gaps = {name: round(100 * g.difference.average.mean) for name, g in comparison.effects.items()}
    assert gaps == {"demonstrations": -10, "labels": 30, "task_recognition": -20}
    assert comparison.effects["labels"].left_out == ["mr"]
    text = report.markdown
    assert "| Labels (gold_labels - random_labels; sst2) | +50.0 | +20.0 | +30.0 (" in text


def test_with_one_seed_it_is_the_paired_t_interval_of_the_two_effects():
    variants, same = ("gold_labels", "random_labels"), {"dataset": "copa", "icl_seeds": [1]}
    results = [result(v, 0.6, model=model, **same) for model in "ba" for v in variants]
    right = [(r.predictions.answers == r.predictions.predicted)[0].astype(int) for r in results]
    expected = stats.ttest_rel(right[0] - right[1], right[2] - right[3]).confidence_interval()
    found = report_of(results).comparisons[0].effects["labels"].difference.average
    assert (found.low, found.high) == pytest.approx(expected)


def test_noise_that_both_models_share_cancels():
    twin = [replace(found, model="twin") for found in study(n=400)]
    results = [*study(n=400), *twin, *study(model="other", n=400)]
    other, same = (c.effects["labels"].difference.average for c in report_of(results).comparisons)
    assert same.mean == pytest.approx(other.mean)
    unseen = stats.binomtest(0, 400).proportion_ci().high  # all that is left for twins
    assert same.high == pytest.approx(2 * unseen)
    assert other.high > same.high


def test_each_has_one_reference_and_a_condition_also_its_own_model():
    results = [*study(model="a"), *study(model="b"), *study(model="c"), *study(model="c", **CHAT)]
    assert pairs(results) == [("b", "a"), ("c", "a"), ("c (chat)", "a"), ("c (chat)", "c")]
    assert pairs(results, reference="c") == [("a", "c"), ("b", "c"), ("c (chat)", "c")]
    assert pairs(results, reference="c (chat)") == [(name, "c (chat)") for name in "abc"]
    with pytest.raises(IclError, match="--reference names 'd'"):
        pairs(results, reference="d")


@pytest.mark.parametrize(
    ("change", "obstacle"),
    [({"icl_seeds": [1, 2, 3, 4, 5]}, "seeds"), ({"k": 4}, "k differs"), ({"n": 50}, "examples")],
)
def test_what_cannot_be_paired_is_named(change, obstacle):
    (found,) = report_of([*study(model="a"), *study(model="b", **change)]).comparisons
    assert not found.effects
    assert obstacle in found.obstacle


def test_flipped_labels_are_set_against_gold_labels_and_chance():
    (model,) = report_of(study({"gold_labels": 0.8, "permuted_labels": 0.3})).models
    means = {name: measured.effect.average.mean for name, measured in model.effects.items()}
    assert means == pytest.approx({"flipped_labels": 0.5, "prior_override": -0.2})
