"""Unanswered calls are left out on both sides of each difference, and are always shown."""

import csv
import json
from dataclasses import replace

import numpy as np
import pytest
from sklearn.metrics import f1_score
from typer.testing import CliRunner

import icl_tasks
from helpers.made_up import result, stored, unlogged, versions
from helpers.reports import report_of
from helpers.stored import accuracy
from icl_tasks.cli.main import app
from icl_tasks.protocol import metrics
from icl_tasks.results.result import Predictions

N = 200
WORDS = ["no", "yes"]
ANSWERS = np.tile(np.arange(N) % 3 // 2, (5, 1))
EASE = np.linspace(0, 1, N)
RIGHT = EASE + np.random.default_rng(0).normal(0, 0.15, (5, N)) > 0.25
NONE = np.zeros((5, N), bool)
AT_RANDOM = np.random.default_rng(1).random((5, N)) < 0.09
ON_HARD = (EASE < 0.12) & (np.random.default_rng(2).random((5, N)) < 0.75)
A_SEED = np.arange(5)[:, None] == np.full(N, 2)


def written(variant, lost=NONE, right=RIGHT, replies=(), **record):
    """A model that labels do not affect, without the `lost` trials. `replies` are off-label."""
    seeds = 1 if variant == "no_demos" else 5
    answers, lost = ANSWERS[:seeds], lost[:seeds]
    predicted = np.where(lost, -1, np.where(right[:seeds], answers, 1 - answers))
    predicted[0, N - len(replies) :] = 2
    texts = np.array([*WORDS, "", ""], object)[predicted]
    texts[0, N - len(replies) :] = replies
    scores = {"off_label": len(replies) / (~lost).sum()}
    scores |= {"unanswered": lost.mean()} if lost.any() else {}
    for name, metric in (("acc", accuracy), ("macro_f1", metrics.macro_f1)):
        estimate = metric(answers, predicted)
        scores |= {name: estimate.mean, f"{name}_stderr": estimate.stderr}
    tables = (answers, predicted, None, [WORDS] * seeds, None, texts.tolist())
    plain = result(variant, n=N, method="generate", classes=2, **record)
    return replace(plain, scores=scores, predictions=Predictions(tuple(range(N)), *tables))


def unaffected(lost, **record):
    return [written("gold_labels", **record), written("random_labels", lost, **record)]


def plain_f1(right, lost):
    predicted = np.where(right, ANSWERS, 1 - ANSWERS)
    rows = zip(ANSWERS, predicted, ~lost, strict=True)
    return np.mean([f1_score(a[kept], p[kept], average="macro") for a, p, kept in rows])


def reported(results, metric="macro_f1"):
    return vars(report_of(results, metric))


def command(*words):
    return CliRunner().invoke(app, [*map(str, words)], catch_exceptions=False)


def is_zero(interval):
    return interval["low"] < interval["mean"] == 0 < interval["high"]


@pytest.mark.parametrize("metric", ["acc", "macro_f1"])
@pytest.mark.parametrize("lost", [AT_RANDOM, ON_HARD, A_SEED], ids=["random", "hard", "seed"])
def test_a_model_that_labels_do_not_affect_shows_no_effect(lost, metric):
    gold, random = results = unaffected(lost)
    assert gold.scores[metric] != pytest.approx(random.scores[metric])
    labels = reported(results, metric)["models"][0]["effects"]["labels"]
    assert is_zero(labels["effect"]["average"])
    scores = labels["basis"]["scores"]
    assert scores["gold_labels"] == scores["random_labels"] == pytest.approx(random.scores[metric])
    assert labels["basis"]["marks"] == {"unanswered": ["sst2"]}


def test_the_one_row_without_demonstrations_pairs_with_every_seed():
    alone, alone_lost = np.tile(EASE > 0.5, (5, 1)), np.tile(AT_RANDOM[0], (5, 1))
    results = [written("gold_labels", ON_HARD), written("no_demos", alone_lost, alone)]
    found = reported(results)["models"][0]["effects"]["demonstrations"]["effect"]["average"]
    lost = ON_HARD | alone_lost
    assert found["mean"] == pytest.approx(plain_f1(RIGHT, lost) - plain_f1(alone, lost))
    assert 0 < found["low"] < found["mean"] < found["high"]


def test_a_comparison_of_models_is_on_the_calls_that_all_four_runs_answered():
    worse = RIGHT & (EASE > 0.3)
    results = [
        written(variant, lost, right, model=model)
        for model, lost in (("a", NONE), ("b", ON_HARD))
        for variant, right in (("gold_labels", RIGHT), ("random_labels", worse))
    ]
    gap = reported(results)["comparisons"][0]["effects"]["labels"]
    assert is_zero(gap["difference"]["average"])
    expected = plain_f1(RIGHT, ON_HARD) - plain_f1(worse, ON_HARD)
    assert gap["model"] == gap["reference"] == pytest.approx(expected)


def test_no_model_tops_the_leaderboard_by_leaving_hard_examples_unanswered():
    worse = RIGHT & (np.arange(N) != 150)
    results = [written("gold_labels", model="a"), written("gold_labels", ON_HARD, worse, model="b")]
    assert results[1].scores["macro_f1"] > results[0].scores["macro_f1"]
    first, second = reported(results)["leaderboard"]["boards"][0]["places"]
    assert (first["model"], second["model"]) == ("a", "b")
    assert first["score"]["mean"] == pytest.approx(plain_f1(RIGHT, ON_HARD))
    assert second["gap"]["mean"] == pytest.approx(second["score"]["mean"] - first["score"]["mean"])


@pytest.mark.parametrize("lost", [ON_HARD, A_SEED], ids=["hard", "seed"])
def test_selections_spreads_histories_and_ablations_show_no_effect_either(lost):
    plain, lossy = unaffected(NONE), [written(v, lost) for v in ("gold_labels", "random_labels")]
    selected = [
        replace(r, record=r.record.model_copy(update={"icl_select": "bm25"})) for r in lossy
    ]
    (selection,) = reported([*plain, *selected])["selections"]
    assert all(is_zero(gap["difference"]["average"]) for gap in selection["gaps"].values())

    (spreads,) = reported(unaffected(lost, icl_vary="order"))["spreads"]
    (source,) = spreads["datasets"][0]["sources"]
    assert is_zero(source["label_effect"])
    assert len(source["scores"]["random_labels"]["by_seed"]) == (~lost).any(axis=1).sum()

    (history,) = reported(versions([plain, unaffected(lost)], ["m/step1", "m/step2"]))["history"]
    assert [is_zero(stage["value"]) for stage in history["effects"]["labels"]["stages"]] == [1, 1]

    identity = {**plain[0].model_identity, "arguments": {"pretrained": "m", "ablate": "L0H1"}}
    ablated = [replace(r, model="m (ablate=L0H1)", model_identity=identity) for r in lossy]
    (study,) = reported([*plain, *ablated])["mechanisms"]["ablations"]
    assert is_zero(study["score"]["rows"][1]["minus_whole"])


def test_without_predictions_an_effect_is_marked_as_not_paired(tmp_path):
    for name, lost in (("whole", NONE), ("lossy", ON_HARD)):
        stored(tmp_path, unlogged(unaffected(lost, model=name)))
    effects = icl_tasks.load(tmp_path).effects.query("effect == 'labels'").set_index("model")
    assert effects.marks.to_dict() == {
        "whole": "no_predictions",
        "lossy": "no_predictions unanswered unpaired",
    }
    assert effects.low.isna().all()
    assert "not paired: The unanswered calls" in command("report", tmp_path, *out(tmp_path)).output


def test_runs_with_no_answered_call_in_common_get_no_interval():
    variants = ["gold_labels", "correct75", "correct50", "correct25", "correct0"]
    results = [written(v, np.tile(np.arange(N) % 5 == n, (5, 1))) for n, v in enumerate(variants)]
    slope = reported(results)["models"][0]["effects"]["sensitivity"]
    assert slope["effect"]["average"]["low"] is None
    assert "unpaired" in slope["basis"]["marks"]


def test_a_frame_has_a_missing_value_and_no_wrong_answer(tmp_path):
    results = icl_tasks.load(stored(tmp_path, unaffected(ON_HARD)))
    rows = results.predictions.query("variant == 'random_labels'")
    for column in ("correct", "prediction", "written"):
        assert np.array_equal(rows[column].isna(), ON_HARD.ravel()), column
    assert rows.answer.notna().all()
    accuracies = rows.groupby("seed").correct.mean()
    assert accuracies.mean() == pytest.approx(results.scores.acc[1])


def test_a_model_that_answers_one_class_is_marked_whatever_it_leaves_unanswered(tmp_path):
    scores = icl_tasks.load(stored(tmp_path, [written("gold_labels", A_SEED, ANSWERS == 0)])).scores
    assert (scores.top_class_share[0], scores.marks[0]) == (1, "one_class unanswered")


def out(folder):
    return "--output_path", folder / "site"


def test_every_form_of_the_report_shows_one_unanswered_call_and_the_replies(tmp_path, monkeypatch):
    one, markup = NONE.copy(), "<b>*x*|\\end{y};=1+1\x1b"
    one[3, 7] = True
    replies = ["Sure!"] * 3 + [markup] * 2 + [f"rare {n}" for n in range(9)]
    results = [written("gold_labels", sampled=True), written("random_labels", one, replies=replies)]
    monkeypatch.setenv("COLUMNS", "250")
    printed = command("report", stored(tmp_path, results), *out(tmp_path)).output
    site = tmp_path / "site"
    forms = {
        '"<b>*x*|\\end{y};=1+1\\x1b" (2)': printed,
        "&lt;b&gt;*x*|\\end{y};=1+1\\x1b": (site / "index.html").read_text("utf-8"),
        r"\<b\>\*x\*\|\\end{y};=1+1\\x1b": (site / "report.md").read_text("utf-8"),
        r"\textless{}b\textgreater{}{*}x{*}\textbar{}\textbackslash{}end\{y\}": (
            site / "tables/replies-m.tex"
        ).read_text("utf-8"),
    }
    for escaped, text in forms.items():
        assert all(said in text for said in (escaped, "Sure!", "Unanswered", "no finished reply"))
        assert "rare 3" not in text
    assert "sampled: The server wrote at a temperature" in printed
    gold, random = csv.DictReader((site / "scores.csv").read_text("utf-8").splitlines())
    assert (gold["marks"], gold["unanswered"], gold["off_label_replies"]) == ("sampled", "", "")
    assert (random["marks"], random["unanswered"]) == ("unanswered", "0.001")
    assert ";'=1+1" in random["off_label_replies"]
    row = json.loads((site / "report.json").read_text("utf-8"))["scores"][1]
    assert (row["unanswered"], row["off_label_replies"][0]) == (0.001, ["Sure!", 3])


@pytest.mark.parametrize("lost", [ON_HARD, A_SEED], ids=["hard", "seed"])
def test_the_gate_sees_no_drop_from_a_baseline_that_left_calls_unanswered(tmp_path, lost):
    new, old = (
        stored(tmp_path / "new", unaffected(NONE)),
        stored(tmp_path / "old", unaffected(lost)),
    )
    ended = command("check", new, "--baseline", old)
    rows = [line.split(" | ") for line in ended.output.splitlines() if line.startswith("| ok")]
    assert (ended.exit_code, [row[7] for row in rows]) == (0, ["+0.000"] * 3)
    (row,) = (row for row in rows if "random_labels" in row[2])
    score = f"{unaffected(lost)[1].scores['macro_f1']:.3f}"
    assert row[5:7] == [score, f"baseline {score}"]
    assert f"unanswered is 0 against {lost.mean():.3g}" in row[-1]
    assert f"In 1 of 3 rows, up to {100 * lost.mean():.3g}% of the calls" in ended.output


def test_the_gate_still_sees_a_real_drop_and_says_what_it_cannot_pair(tmp_path):
    old = stored(tmp_path / "old", [written("gold_labels")])
    worse = [written("gold_labels", ON_HARD, RIGHT & (EASE < 0.95), sampled=True)]
    assert worse[0].scores["acc"] > RIGHT.mean()
    flags = ("--baseline", old, "--metric", "acc")
    paired = command("check", stored(tmp_path / "new", worse), *flags)
    assert (paired.exit_code, "**dropped**" in paired.output) == (1, True)
    assert "`sampled`" in paired.output
    warning = "the unanswered calls alone may explain the change"
    assert warning not in paired.output
    assert warning in command("check", stored(tmp_path / "bare", unlogged(worse)), *flags).output


def test_a_threshold_is_held_to_the_answered_calls(tmp_path):
    (least := tmp_path / "least.yaml").write_text("thresholds: [{task: '*', at_least: 0.1}]")
    ended = command(
        "check", stored(tmp_path, [written("gold_labels", A_SEED)]), "--thresholds", least
    )
    assert (ended.exit_code, "`unanswered is 0.2`" in ended.output) == (0, True)
