"""From a back end's replies to stored predictions, and options that a sum can never choose."""

import json
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from lm_eval.evaluator import evaluate

from helpers.stored import store_result
from helpers.support import StandIn, load_task, write_csv
from icl_tasks.errors import IclError
from icl_tasks.protocol.variants import VARIANTS, Variant
from icl_tasks.results.result import check_whole
from icl_tasks.results.samples import task_result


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


@pytest.mark.parametrize(
    ("task", "settings"),
    [
        ("icl_random_labels_custom", {}),
        ("icl_gold_labels_custom", {"icl_order": "by_label", "icl_vary": "order"}),
        ("icl_gold_labels_custom", {"icl_max_length": 50}),
        ("icl_gold_labels_custom", {"icl_select": "bm25"}),
        ("icl_every_other_custom", {"icl_max_length": 50}),
        ("icl_curve_gold_labels_custom", {}),
        ("icl_dual_icl_custom", {}),
    ],
)
def test_pool_rows_are_the_rows_that_the_prompt_shows(run, tmp_path, monkeypatch, task, settings):
    def every_other(demos, draw):
        return [*demos[::-2], replace(demos[0], input="an added text")]

    monkeypatch.setitem(VARIANTS, "every_other", Variant("Some, backwards", every_other))
    rows = [(f"item {n % 12}", "ab"[n % 2]) for n in range(24)]  # a draw often shows its query
    data = write_csv(tmp_path / "pool.csv", [("text", "label"), *rows])
    queries = write_csv(tmp_path / "queries.csv", [("text", "label"), *rows[:4]])
    settings = {"icl_data": data, "icl_eval_data": queries, "icl_seeds": [1, 2]} | settings
    output, _ = run(task, settings, num_fewshot=8)
    for sample in output["samples"][task]:
        contexts = [context for context, _ in sample["arguments"][::2]]
        for context, outcome in zip(contexts, sample["doc"]["outcomes"], strict=True):
            shown = re.findall(r"item \d+", context)[:-1]
            assert [rows[place][0] for place in outcome["pool_rows"]] == shown
    assert shown


def test_an_example_has_one_fingerprint_in_every_order_and_wording(run):
    tasks = ["icl_no_demos_sample", "icl_manual_gold_labels_sample", "icl_dual_zsl_sample"]
    output, _ = run(tasks, {"icl_seeds": 1}, limit=None)
    plain, *others = (
        {sample["doc"]["fingerprint"]: sample["doc"]["input"] for sample in output["samples"][task]}
        for task in tasks
    )
    assert len(plain) == output["n-samples"][tasks[0]]["effective"]
    assert all(text in other[key] for other in others for key, text in plain.items())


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
