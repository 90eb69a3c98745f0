"""Selection, order, the three spreads, task learning and written answers in reports."""

from dataclasses import replace
from statistics import stdev

import numpy as np
import pytest

from helpers.made_up import SEEDS, result, stored, study, unlogged
from helpers.reports import lines, read_report, report_of
from helpers.support import evaluate
from helpers.words import WORDS, Writer, free_answers
from icl_tasks.results.samples import task_result

BOTH = {"gold_labels": 0.9, "random_labels": 0.4}


def by_seed(shares, variant="gold_labels", **record):
    """A result whose seeds each get their own share of 100 examples right."""
    found = result(variant, icl_seeds=list(range(len(shares))), **record)
    answers = found.predictions.answers
    hits = np.arange(100) < 100 * np.array(shares)[:, None] - 0.5
    predictions = replace(found.predictions, predicted=np.where(hits, answers, 1 - answers))
    stated = {**found.scores, "acc": hits.mean(), "acc_sd": stdev(shares)}
    return replace(found, scores=stated, predictions=predictions)


def copying(results, rate):
    return [replace(found, scores={**found.scores, "copy_rate": rate}) for found in results]


def test_retrieval_is_paired_with_the_plain_draw_and_shares_its_no_demos():
    report = report_of(copying(study(), 0.5) + copying(study(BOTH, icl_select="bm25"), 0.75))
    assert report.rows("selection") == [
        ["Gold labels", "90.0", "80.0", "75.0", "+10.0", "higher"],
        ["Random labels", "40.0", "60.0", "75.0", "-20.0", "lower"],
        ["Label effect", "+50.0", "+20.0", "", "+30.0", "higher"],
    ]
    gains = {m.model: m.effects["demonstrations"].effect.average.mean for m in report.models}
    assert gains == pytest.approx({"m": 0.3, "m (icl_select=bm25)": 0.4})
    assert not report.rows("leaderboard")


def test_the_difference_is_paired_by_seed_and_example():
    """Seeds move both scores far, and the gap not at all."""
    results = [by_seed([0.1, 0.5, 0.8]), by_seed([0.3, 0.7, 1], icl_order="reversed")]
    gap = report_of(results, "acc").selections[0].gaps["gold_labels"].difference.average
    assert 0.1 < gap.low < gap.mean == pytest.approx(0.2)


def test_each_choice_meets_those_with_one_setting_less_and_the_same_model_and_seeds():
    bm25, backwards = {"icl_select": "bm25"}, {"icl_order": "reversed"}
    encoded = {"icl_select": "embedding", "encoder_sha256": "ab" * 32}
    conditions = [{}, bm25, backwards, bm25 | backwards, encoded]
    conditions += [bm25 | {"model": "other"}, bm25 | {"icl_seeds": SEEDS[:2]}]
    report = report_of(result(**own) for own in conditions)
    assert {(found.model, found.choice, found.reference) for found in report.selections} == {
        ("m", "icl_select=bm25", "the plain draw"),
        ("m", "icl_select=embedding", "the plain draw"),
        ("m", "icl_order=reversed", "the plain draw"),
        ("m", "icl_order=reversed, icl_select=bm25", "icl_select=bm25"),
        ("m", "icl_order=reversed, icl_select=bm25", "icl_order=reversed"),
    }


def test_results_on_other_examples_are_not_paired():
    assert not report_of([result(), result(n=50, icl_select="bm25")]).selections


SPREADS = [
    by_seed([0.5, 0.6, 0.7]),
    by_seed([0.4, 0.4, 0.4], "random_labels"),
    by_seed([0.59, 0.6, 0.61], icl_vary="order"),
    by_seed([0.5, 0.5, 0.5], "random_labels", icl_vary="order"),
    by_seed([0.2, 0.2, 0.8, 0.8], icl_vary="format", formats=["a", "a", "b", "c"]),
]


def test_three_spreads_stand_beside_their_label_effects():
    report = report_of(SPREADS, "acc")
    assert report.rows("spreads") == [
        ["sst2", "Choice", "3", "60.0", "10.0", "20.0", "+20.0"],
        ["sst2", "Order", "3", "60.0", "1.0", "2.0", "+10.0"],
        ["sst2", "Format", "4", "50.0", "34.6", "60.0", "n/a"],
    ]
    assert report.spreads[0].model == "m"
    dots = [(round(x), y / 100) for x, y in lines(report.axes("spread_1")[0])["Gold labels"]]
    assert dots[2:7] == [(0, 0.7), (1, 0.59), (1, 0.6), (1, 0.61), (2, 0.2)]
    files = report.files
    assert "worst 20.0, best 80.0" in files["report.md"]  # it must not read as an interval
    assert (
        "3 distinct"
        in files["tables/spreads-m-classification-accuracy-direct-k16-spread-over-draws.tex"]
    )


def test_without_samples_a_spread_has_its_deviation_and_no_range_or_figure():
    report = report_of(unlogged(SPREADS), "acc")
    assert report.rows("spreads")[0][3:] == ["60.0", "10.0", "n/a", "+20.0"]
    assert "figures/spread_1.svg" not in report.files


def test_retrieval_has_no_spread_from_choice_and_a_plain_study_no_spreads():
    results = [by_seed([0.5, 0.6], icl_select="bm25", icl_vary=v) for v in ("demos", "order")]
    assert [row[1] for row in report_of(results).rows("spreads")] == ["Order"]
    assert not report_of(study()).spreads


def test_recognition_and_learning_are_drawn_and_tabulated_over_k():
    results = study({"random_labels": 0.7, "abstract_labels": 0.5}, k=8)
    results += study({"random_labels": 0.7, "abstract_labels": 0.9}, k=32)
    report = report_of(results)
    assert report.rows("recognition_learning")[:6] == [
        ["Task recognition, k = 8", "+20.0", "above chance"],
        ["Task recognition, k = 32", "+20.0", "above chance"],
        ["Task learning, k = 8", "+0.0", "not distinguishable"],
        ["Task learning, k = 32", "+40.0", "above chance"],
        ["Recognition over learning, k = 8", "+20.0", "recognition is higher"],
        ["Recognition over learning, k = 32", "-20.0", "learning is higher"],
    ]
    assert "figures/recognition_learning.pdf" in report.files


def written(tiny, folder, dataset, write, **metadata):
    tasks = [f"icl_{variant}_{dataset}_generate" for variant in BOTH]
    settings = {"pretrained": tiny, "icl_seeds": [1, 2], **metadata}
    output = evaluate(Writer(tiny, write), tasks, settings, limit=8, num_fewshot=2)
    model = "m", {"back_end": "hf", "arguments": {}, "weights": {}}
    return stored(folder, [task_result(output, task, model, folder) for task in tasks])


def test_free_and_written_answers_are_averaged_with_nothing_else(tiny, tmp_path):
    def look_up(request):
        return WORDS[request.args[0].rpartition("Q: ")[2].split()[0]]

    runs = written(tiny, tmp_path / "runs", "custom", look_up, **free_answers(tmp_path))
    written(tiny, runs, "sample", lambda request: "")
    report = read_report([runs, stored(tmp_path / "more", study())])
    found = {(m.kind, m.method, m.metric): m.effects for m in report.models}
    assert {
        key: effects["labels"].basis.scores["gold_labels"] for key, effects in found.items()
    } == {
        ("classification", "direct", "macro_f1"): pytest.approx(0.8),
        ("classification", "generate", "macro_f1"): 0,
        ("free_answer", "generate", "acc"): 1,
    }
    assert list(found["free_answer", "generate", "acc"]) == ["labels"]  # it has no chance level
    assert [p.chance for p in report.experiments["main"] if p.kind == "free_answer"] == [None]
    silent = found["classification", "generate", "macro_f1"]
    assert list(silent["labels"].basis.marks) == ["off_label", "empty"]
    shares = {row[0].split()[0]: row[-3:] for row in report.rows("scores")}
    assert shares["icl_gold_labels_sample_generate"] == ["100.0", "100.0", "0.0"]
    assert shares["icl_gold_labels_custom_generate"] == ["", "0.0", "0.0"]
