"""The rows of predictions, and their texts, are those that the harness logged."""

import json
import re
from pathlib import Path

import numpy as np
import pytest
from lm_eval.loggers import EvaluationTracker
from scipy.special import softmax

import icl_tasks
from helpers.support import write_csv

DOCS = Path(__file__).parents[2] / "docs/python.md"
TICKETS = [("note", "words", "team"), *((f"n{n}", f"text {n}", "ab"[n % 2]) for n in range(40))]


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def logged(run, tiny):
    """Runs tasks, and writes what `lm_eval --output_path runs --log_samples` does."""

    def logged(tasks, **settings):
        tracker = EvaluationTracker(output_path="runs")
        tracker.general_config_tracker.log_experiment_args("hf", "", None, None, False)
        output, _ = run(tasks, {"icl_seeds": [13, 21], **settings}, limit=6, num_fewshot=2)
        samples = output.pop("samples")
        tracker.save_results_aggregated(output, samples)
        for task, own in json.loads(json.dumps(samples)).items():
            tracker.save_results_samples(task, own)
        return samples

    return logged


def assert_as_logged(rows, samples):
    for task, own in samples.items():
        for doc in (sample["doc"] for sample in own):
            found = rows[(rows.task == task) & (rows.example == doc["index"])]
            for row, outcome in zip(found.itertuples(), doc["outcomes"], strict=True):
                assert row.text in doc["input"]
                assert (row.answer, row.prediction) == (outcome["answer"], outcome["prediction"])
                assert row.options == tuple(outcome["options"])
                assert row.probabilities == pytest.approx(softmax(outcome["scores"]), abs=1e-5)


def test_classification_also_relabelled_and_in_the_dual_order(logged):
    variants = ("no_demos", "permuted_labels", "abstract_labels", "manual_gold_labels", "dual_icl")
    samples = logged([f"icl_{variant}_sample" for variant in variants])
    results = icl_tasks.load("runs")
    assert_as_logged(rows := results.with_texts(), samples)
    assert results.predictions.equals(rows.drop(columns="text"))
    scores = results.scores.set_index("task")
    assert dict(rows.groupby("task").correct.mean()) == pytest.approx(dict(scores.acc))
    assert scores[["calibration_error", "entropy"]].notna().all(axis=None)


def test_multiple_choice_gets_its_options_with_the_texts(logged):
    options = [[f"{n}{letter}" for letter in "abc"[: 2 + (n > 19)]] for n in range(40)]
    rows = [{"input": f"q {n}", "options": own, "output": own[1]} for n, own in enumerate(options)]
    Path("quiz.json").write_text(json.dumps(rows))
    samples = logged("icl_gold_labels_custom", icl_data="quiz.json")
    results = icl_tasks.load("runs")
    assert set(results.predictions.answer) == {1}
    assert set(results.predictions.probabilities.map(len)) == {2, 3}
    assert_as_logged(results.with_texts(), samples)


def test_an_own_file_is_read_as_in_the_run_and_refused_once_changed(logged):
    write_csv(Path("tickets.csv"), TICKETS)
    columns = {"icl_text_column": "words", "icl_label_column": "team"}
    samples = logged("icl_random_labels_custom", icl_data="tickets.csv", **columns)
    results = icl_tasks.load("runs")
    assert_as_logged(results.with_texts(), samples)
    Path("tickets.csv").rename("moved.csv")
    with pytest.raises(icl_tasks.IclError, match=r"cannot be read.*with_texts\(icl_data="):
        results.with_texts()
    assert_as_logged(results.with_texts(icl_data="moved.csv"), samples)
    write_csv(Path("tickets.csv"), [TICKETS[0], *TICKETS[:0:-1]])
    with pytest.raises(icl_tasks.IclError, match="not those that tickets had in the run"):
        results.with_texts()


def test_batch_calibration_shows_no_probabilities_beside_its_predictions(logged):
    logged("icl_gold_labels_sample", icl_calibration="batch")
    results = icl_tasks.load("runs")
    assert results.predictions.probabilities.isna().all()
    assert results.scores.calibration_error.isna().all()
    for _, rows in results.predictions.groupby("seed"):
        table = np.array(list(rows.uncalibrated_probabilities))
        chosen = np.array(rows.options.iloc[0])[(table - table.mean(axis=0)).argmax(axis=1)]
        assert list(rows.prediction) == list(chosen)


def test_a_curve_has_a_row_for_each_point_and_repeat(logged):
    (samples,) = logged("icl_curve_gold_labels_sample", icl_seeds=13).values()
    rows = icl_tasks.load("runs").with_texts().set_index(["example", "k"])
    assert rows[["seed", "text"]].isna().all(axis=None)
    assert dict(rows.prediction) == {
        (sample["doc_id"], point): outcome["prediction"]
        for sample in samples
        for point, outcome in enumerate(sample["doc"]["outcomes"])
    }


def test_the_three_lines_of_the_docs(logged):
    samples = logged([f"icl_{v}_sample" for v in ("gold_labels", "random_labels", "no_demos")])
    gold, random = (samples[f"icl_{v}_labels_sample"] for v in ("gold", "random"))
    expected = {
        (seed, one["doc"]["input"]): softmax(second["scores"])
        for one, other in zip(gold, random, strict=True)
        for seed, first, second in zip(
            (13, 21), one["doc"]["outcomes"], other["doc"]["outcomes"], strict=True
        )
        if first["prediction"] != second["prediction"]
    }
    (code,) = re.findall(r"```python\n(rows = .*?)```", DOCS.read_text(), re.S)
    first, second, third = code.splitlines()
    exec(f"{first}\n{second}\nfound = {third}", scope := {"icl_tasks": icl_tasks})
    found = scope["found"].probabilities.random_labels
    assert len(found) == len(expected) > 0
    for (*_, seed, _, text), probabilities in found.items():
        assert probabilities == pytest.approx(expected[seed, text], abs=1e-5)


def test_run_gives_the_results_of_its_own_study(tiny):
    flags = {"model_args": {"pretrained": tiny}, "limit": 2, "output_path": "runs"}
    assert icl_tasks.run("quick", dry_run=True, **flags).predictions.empty
    first = icl_tasks.run("quick", num_fewshot=1, **flags)
    assert first.scores.equals(icl_tasks.load("runs").scores)
    assert set(icl_tasks.run("quick", num_fewshot=[2], **flags).scores.k) == {0, 2}
    assert set(icl_tasks.load("runs").scores.k) == {0, 1, 2}


def test_free_answers_and_written_replies(tiny):
    write_csv(Path("pairs.csv"), [("text", "label"), *((f"in {n}", f"out {n}") for n in range(40))])
    flags = {"model_args": {"pretrained": tiny}, "limit": 2, "num_fewshot": 2, "output_path": "r"}
    flags |= {"variants": "gold_labels", "methods": "direct,generate"}
    free = icl_tasks.run(datasets="pairs.csv", metadata={"icl_answers": "free"}, **flags)
    rows = free.with_texts()
    assert list(rows.answer) == [text.replace("in", "out") for text in rows.text]
    assert rows[["probabilities", "options"]].isna().all(axis=None)
    assert rows[rows.method == "direct"].prediction.isna().all()  # an untrained model misses all
    written = rows[rows.method == "generate"]
    assert list(written.prediction) == list(written.written)
    assert free.scores.entropy.isna().all()
    rows = icl_tasks.run(datasets="sample", **flags).only(method="generate").predictions
    assert all(row.answer in row.options for row in rows.itertuples())
    assert rows.prediction.isna().all()
    assert rows.written.notna().all()
