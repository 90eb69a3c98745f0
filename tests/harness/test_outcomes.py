"""From a back end's replies to stored predictions, and options that a sum can never choose."""

import json
from pathlib import Path

import numpy as np
import pytest
from lm_eval.evaluator import evaluate

from helpers.support import StandIn, load_task, write_csv
from icl_tasks.errors import IclError
from icl_tasks.results.result import check_whole
from icl_tasks.results.samples import task_result
from icl_tasks.results.store import store_result


def result_of(output):
    (task,) = output["results"]
    result = task_result(output, task, ("model", {"arguments": {}}), Path())
    check_whole(result)
    return result


def sums(tmp_path, options):
    """A multiple-choice file, in which each question has the options that `options` gives it."""
    rows = [{"input": f"Sum {n}?", "options": options(n), "output": f"{n}"} for n in range(40)]
    (tmp_path / "sums.jsonl").write_text("\n".join(map(json.dumps, rows)))
    return str(tmp_path / "sums.jsonl")


@pytest.mark.parametrize("calibration", ["none", "batch"])
@pytest.mark.parametrize("variant", ["random_labels", "permuted_labels", "abstract_labels"])
def test_a_result_keeps_each_options_score_and_word(run, variant, calibration):
    settings = {"icl_seeds": [1, 2], "icl_calibration": calibration}
    output, lm = run(f"icl_{variant}_sample", settings, limit=5, num_fewshot=2)
    found = result_of(output).predictions
    means = np.reshape([lm.rule(pair, own) / len(own) for pair, _, own in lm.seen], (5, 2, 2))
    assert found.option_scores == pytest.approx(means.swapaxes(0, 1))
    words = [continuation.strip() for _, continuation in lm.pairs[:4]]
    assert found.label_words == [words[:2], words[2:]]


def test_multiple_choice_pads_its_scores_and_stores_no_text(run, tmp_path):
    data = sums(tmp_path, lambda n: [f"{n}", "nought", "nil"][: 2 + n % 2])
    output, _ = run("icl_gold_labels_custom", {"icl_data": data}, limit=8, num_fewshot=2)
    result = result_of(output)
    counts = [len(sample["doc"]["options"]) for sample in output["samples"][result.task]]
    assert np.isfinite(result.predictions.option_scores[0]).sum(axis=1).tolist() == counts
    assert set(counts) == {2, 3}
    stored = store_result(tmp_path, result).read_text()
    assert "nought" not in stored
    assert "Sum " not in stored


def test_a_second_model_on_one_task_leaves_the_first_ones_samples(tiny):
    tasks = {"tasks": {"icl_no_demos_sample": load_task("icl_no_demos_sample", pretrained=tiny)}}
    first, second = (
        evaluate(StandIn(tiny, lambda pair, _, word=word: -9.0 * (word not in pair[1])), tasks, 4)
        for word in ("negative", "positive")
    )
    assert [result_of(o).predictions.predicted.tolist() for o in (first, second)] == [
        [[0] * 4],
        [[1] * 4],
    ]
    hashes = [[s["doc_hash"] for s in o["samples"]["icl_no_demos_sample"]] for o in (first, second)]
    assert hashes[0] == hashes[1]


@pytest.fixture
def tickets(tmp_path):
    labels = ["refund", "refund of the fee", "login"]
    rows = [(f"Ticket {n}", labels[n % 3]) for n in range(60)]
    return write_csv(tmp_path / "tickets.csv", [("text", "label"), *rows])


@pytest.mark.parametrize("task", ["gold_labels", "no_demos", "manual_gold_labels", "dual_icl"])
def test_a_class_that_a_sum_can_never_choose_is_refused(run, tickets, task):
    with pytest.raises(IclError, match=r"could never predict .*refund of the fee.*icl_score=mean"):
        run(f"icl_{task}_custom", {"icl_data": tickets, "icl_score": "sum"}, num_fewshot=2)


@pytest.mark.parametrize(
    ("task", "score"),
    [
        ("icl_gold_labels_custom", "mean"),
        ("icl_gold_labels_custom_channel", "sum"),
        ("icl_abstract_labels_custom", "sum"),
    ],
)
def test_the_same_classes_run_where_each_can_be_chosen(run, tickets, task, score):
    output, _ = run(task, {"icl_data": tickets, "icl_score": score}, num_fewshot=2)
    assert result_of(output).record.classes == 3


def test_in_multiple_choice_such_an_option_gets_one_warning(run, tmp_path, caplog):
    data = sums(tmp_path, lambda n: [f"{n}", f"{n} or so"])
    run("icl_gold_labels_custom", {"icl_data": data, "icl_score": "sum"}, num_fewshot=2)
    assert caplog.text.count("can never choose the longer one") == 1
