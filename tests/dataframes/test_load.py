"""`icl_tasks.load` gives the numbers of the report."""

import json
from pathlib import Path

import pandas as pd
import pytest

import icl_tasks
from helpers.made_up import stored, study, unlogged
from helpers.reports import read_report

RELEASED = Path(__file__).parents[1] / "release/v1"


@pytest.fixture
def folders(tmp_path):
    return [stored(tmp_path / m, study(datasets=("sst2", "mr", "copa"), model=m)) for m in "ab"]


def test_scores_are_those_of_the_csv(folders, tmp_path):
    (path := tmp_path / "scores.csv").write_text(read_report(folders).scores_csv)
    written, scores = pd.read_csv(path), icl_tasks.load(*folders).scores
    assert list(scores) == list(written)
    same = [name for name in scores if not name.endswith(("sha256", "marks", "settings"))]
    pd.testing.assert_frame_equal(scores[same], written[same], atol=1e-6)
    assert scores.macro_f1[scores.dataset == "copa"].isna().all()


def test_effects_are_those_of_the_report(folders):
    results, reported = icl_tasks.load(folders), vars(read_report(folders))
    effects = results.effects.set_index(["model", "kind", "effect"])
    by_dataset = results.effects_by_dataset.set_index(["model", "dataset", "effect"])
    numbers = ["estimate", "low", "high"]
    assert len(effects) == sum(len(model["effects"]) for model in reported["models"])
    for model in reported["models"]:
        for name, found in model["effects"].items():
            row = effects.loc[(model["model"], model["kind"], name), numbers]
            assert list(row) == pytest.approx(list(found["effect"]["average"].values()), abs=1e-8)
            for dataset, interval in found["effect"]["by_dataset"].items():
                row = by_dataset.loc[(model["model"], dataset, name), numbers]
                assert list(row) == pytest.approx(list(interval.values()), abs=1e-8)
    assert effects.estimate["a", "multiple_choice", "labels"] == pytest.approx(0.2)


def test_comparisons(folders, tmp_path):
    weaker = study({"gold_labels": 0.7, "random_labels": 0.6}, model="c")
    (row,) = (
        icl_tasks.load(folders[0], stored(tmp_path / "c", weaker))
        .comparisons.query("effect == 'labels'")
        .itertuples()
    )
    assert (row.model, row.reference, row.datasets) == ("c", "a", 1)
    assert row.low < row.estimate == pytest.approx(-0.1)


def test_only_the_predictions_that_are_asked_for_are_read(folders):
    results = icl_tasks.load(folders)
    for path in folders[1].rglob("*.icl.json"):
        path.unlink()
    assert set(results.scores.model) == set(results.effects.model) == {"a", "b"}
    chosen = results.only(model="a", dataset=["sst2", "mr"], variant="gold_labels").predictions
    assert (len(chosen), chosen.correct.mean()) == (2 * 5 * 100, 0.8)
    with pytest.raises(icl_tasks.IclError, match="No such file"):
        _ = results.predictions


@pytest.mark.parametrize("folder", ["runs", "lm_eval"])
def test_format_1_has_no_probabilities_and_gets_its_words_with_the_texts(folder):
    results = icl_tasks.load(RELEASED / folder).only(dataset="sample")
    assert results.scores[["calibration_error", "entropy"]].isna().all(axis=None)
    assert results.predictions.probabilities.isna().all()
    assert set(results.predictions.answer) <= {0, 1}
    rows = results.with_texts()
    assert rows.correct.equals(rows.answer == rows.prediction)
    (logged,) = RELEASED.glob("lm_eval/*/samples_icl_abstract_labels_*")
    for sample in map(json.loads, logged.read_text().splitlines()):
        own = rows[(rows.task == "icl_abstract_labels_sample") & (rows.example == sample["doc_id"])]
        assert set(own.text) == {sample["doc"]["input"]}
        assert list(own.answer) == [answer for answer, _ in sample["acc_stderr"]]


def test_results_without_predictions(tmp_path, caplog):
    results = icl_tasks.load(stored(tmp_path, unlogged(study())))
    assert results.effects.low.isna().all()
    with pytest.raises(icl_tasks.IclError, match=r"3 of 3 results .* --log_samples"):
        _ = results.predictions
    assert set(icl_tasks.load(stored(tmp_path, study(model="n"))).predictions.model) == {"n"}
    assert "3 of 6 results have no predictions" in caplog.text


def test_bad_input(tmp_path, folders):
    (tmp_path / "empty").mkdir()
    results = icl_tasks.load(folders)
    for call, message in (
        (lambda: icl_tasks.load(tmp_path / "empty"), "no results"),
        (lambda: icl_tasks.load(tmp_path / "absent"), "Cannot read the folder"),
        (lambda: results.only(modle="a"), "Did you mean model"),
        (lambda: results.only(model=["a", "c"]), "No result has model='c'"),
        (lambda: results.with_texts(data="x"), "Did you mean icl_data"),
    ):
        with pytest.raises(icl_tasks.IclError, match=message):
            call()
