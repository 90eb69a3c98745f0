"""A task of the harness is reported, loaded and checked by its own metrics."""

import csv
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from scipy import stats
from typer.testing import CliRunner

import icl_tasks
from helpers import made_up
from helpers.harness_tasks import CHOICE, write_group, write_task
from helpers.reports import report_of
from icl_tasks.cli.main import app
from icl_tasks.results.result import Array, scores_of

N, SEEDS = 40, 3
LOWER_IS_BETTER = ("ter", "perplexity")


@pytest.fixture(autouse=True)
def _in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def right(share):
    """Every seed is right on the first `share` of the examples."""
    return 1.0 * (np.arange(N) < share * N)


def task(variant, means, corpus=None, name="quiz", subtask=None, **record):
    """A result whose examples have the values in `means`, under every seed."""
    corpus, shares = corpus or {}, (m for m in means if np.nanmax(means[m]) <= 1)
    record = {
        **{"protocol": "harness", "dataset_name": f"harness:{name}", "evaluation_sha256": name},
        **{"headline": next(shares, None), "default_k": 16, "chance": {}, "template_sha256": "c3"},
        "mean_metrics": {metric: metric not in LOWER_IS_BETTER for metric in means},
        "corpus_metrics": {metric: metric not in LOWER_IS_BETTER for metric in corpus},
    } | record
    result = made_up.result(variant, dataset="custom", n=N, icl_seeds=[*range(SEEDS)], **record)
    tables, values = result.predictions, means | ({} if subtask is None else {"subtask": subtask})
    rows = len(tables.answers), 1
    arrays = {key: Array(tables.axes, np.tile(row, rows)) for key, row in values.items()}
    result = replace(result, predictions=replace(tables, arrays=arrays), scores={})
    return replace(result, scores=scores_of(result) | corpus)


def pair(gold, random, **others):
    return [task("gold_labels", gold, **others), task("random_labels", random, **others)]


def loaded(results, **flags):
    return icl_tasks.load(made_up.stored(Path("runs"), results), **flags)


def command(words):
    return CliRunner().invoke(app, words.split(), catch_exceptions=False)


def verdicts(new, old=(), flags=""):
    """Gives each row of the gate's summary: its verdict, metric, reference and change."""
    made_up.stored(Path("new"), new), made_up.stored(Path("old"), old)
    lines = command(f"check new {'--baseline old' * bool(old)} {flags}").stdout.splitlines()
    rows = ([cell.strip(" `*") for cell in x.split("|")[1:]] for x in lines if x.startswith("| "))
    return sorted((row[0], row[4], row[6], row[7]) for row in [*rows][1:])


def test_tasks_with_other_headlines_are_neither_averaged_nor_ranked_together():
    results = []
    for model in "ab":
        results += pair({"acc": right(0.8)}, {"acc": right(0.6)}, model=model)
        results += pair({"em": right(0.5)}, {"em": right(0.1)}, name="other", model=model)
    report = report_of(results)
    effects = report.frames.effects.query("model == 'a'")
    assert dict(zip(effects.metric, effects.estimate.round(9), strict=True)) == {
        "acc": 0.2,
        "em": 0.4,
    }
    assert report.rows("summary", "Multiple choice (em)")[0][:4] == ["a", "50.0", "10.0", "+40.0"]
    assert [(b.metric, len(b.places)) for b in report.leaderboard.boards] == [("acc", 2), ("em", 2)]
    assert [(c.metric, c.obstacle) for c in report.comparisons] == [("acc", None), ("em", None)]
    assert [axes.get_ylabel() for axes in report.axes("main")] == ["Accuracy (%)", "em (%)"]


def test_a_classification_goes_by_its_headline_unless_asked():
    results = pair({"acc": right(0.8)}, {"acc": right(0.6)}, classes=2)
    assert {*loaded(results).effects.metric} == {"acc"}
    assert {*loaded(results, metric="macro_f1").effects.metric} == {"macro_f1"}


def test_the_metric_is_chosen_for_the_results_that_have_it():
    gold, random = ({"acc": right(0.8), "acc_norm": right(share)} for share in (0.7, 0.4))
    results = pair(gold, random, corpus={"bleu": 30.0}) + made_up.study()
    effects = loaded(results, metric="acc_norm").effects.query("effect == 'labels'")
    assert [*effects.metric] == ["macro_f1", "acc_norm"]
    assert [*effects.estimate] == pytest.approx([0.2, 0.3])
    with pytest.raises(icl_tasks.IclError, match=r"mean acc_norm\? They have \['acc', 'acc_norm'"):
        loaded(results, metric="acc_nrom")
    with pytest.raises(icl_tasks.IclError, match="need a share that is a mean"):
        loaded(results, metric="bleu")


def test_a_metric_that_is_no_share_keeps_its_units_and_is_not_ranked():
    errors = np.random.default_rng(0).uniform(10, 90, N)
    results = pair({"ter": errors}, {"ter": errors * 1.5}, corpus={"bleu": 0.5})
    report = report_of(results)
    _, random, bleu, _ = report.frames.task_metrics.itertuples()
    expected = stats.ttest_1samp(errors / 2, 0).confidence_interval()
    assert (random.effect_low, random.effect_high) == pytest.approx(tuple(expected))
    assert np.isnan([bleu.low, bleu.effect]).all()
    score, effect = f"{1.5 * errors.mean():.3f}", f"{errors.mean() / 2:+.3f}"
    assert report.rows("task_metrics")[1:3] == [
        ["ter", "Random labels", score, "Gold labels", effect, "worse"],
        ["bleu", "Gold labels", "0.500", "", "", ""],
    ]
    assert report.rows("scores")[0][5:7] == ["ter", f"{errors.mean():.3f}"]
    assert not report.models


def test_a_headline_that_turns_out_to_be_no_share_is_not_shown_in_points():
    results = pair({"bleu_max": right(0.5) * 60}, {"bleu_max": right(0.1)}, headline="bleu_max")
    assert loaded(results).effects.empty
    assert [row[2] for row in report_of(results).rows("task_metrics")] == ["30.000", "0.100"]


def test_a_corpus_metric_is_not_computed_from_the_predictions_whatever_its_name():
    (row,) = loaded([task("gold_labels", {}, {"acc": 0.125})]).scores.itertuples()
    assert (row.acc, np.isnan(row.acc_low)) == (0.125, True)


@pytest.mark.parametrize(("by_size", "whole"), [(True, 0.25), (False, (1 + 6 / 35 + 0) / 3)])
def test_a_group_has_its_subtasks_below_it(by_size, whole):
    group = {"subtasks": ["a", "none", "b", "one"], "weight_by_size": by_size}
    group["subtask"] = np.repeat([0, 2, 3], [4, 35, 1])
    rows = loaded(pair({"acc": right(0.5)}, {"acc": right(0.25)}, **group)).task_metrics
    rows = rows[rows.variant == "random_labels"].fillna({"subtask": ""}).set_index("subtask")
    assert dict(rows.estimate) == pytest.approx({"": whole, "a": 1, "b": 6 / 35, "one": 0})
    assert [*rows.examples] == [40, 4, 35, 1]
    assert [*rows.effect[1:]] == pytest.approx([0, -10 / 35, 0])
    assert [*rows.low.isna()] == [False, False, False, True]
    printed = command("report runs").stdout
    assert "harness:quiz, direct" in printed
    assert "Subtask" not in printed
    assert "Random labels - Gold labels" in Path("report/index.html").read_text()


def test_a_name_stays_text_in_a_spreadsheet():
    made_up.stored(Path("runs"), [task("gold_labels", {"=1+1": right(0.5)})])
    for _ in range(2):  # the second report knows the files of the first
        assert command("report runs").exit_code == 0
    (scores,), (metrics,) = (
        csv.DictReader(Path(f"report/{name}.csv").read_text().splitlines())
        for name in ("scores", "task_metrics")
    )
    assert (scores["'=1+1"], metrics["metric"]) == ("0.5", "'=1+1")


def test_correct_follows_the_headline_or_is_missing():
    some = np.where(np.arange(N) < 30, right(0.25), np.nan)
    results = [task("gold_labels", {"em": some}), task("no_demos", {"f1": some / 2}, name="other")]
    rows = loaded(results).predictions.groupby("dataset")
    assert [*rows.correct.count()] == [0, 30 * SEEDS]
    assert rows.correct.mean()["harness:quiz"] == pytest.approx(1 / 3)
    assert rows.f1.mean()["harness:other"] == pytest.approx(1 / 6)


def test_a_result_that_lacks_the_array_of_a_metric_is_damaged():
    whole = task("gold_labels", {"em": right(0.5)})
    with pytest.raises(icl_tasks.IclError, match="lack the array em"):
        loaded([replace(whole, predictions=replace(whole.predictions, arrays={}))])


@pytest.mark.parametrize(
    ("flags", "verdict", "metric", "change"),
    [("", "ok", "acc", "+0.000"), ("--metric acc_norm", "dropped", "acc_norm", "-0.500")],
)
def test_the_gate_judges_by_the_headline_or_the_chosen_metric(flags, verdict, metric, change):
    new, old = ({"acc": right(0.8), "acc_norm": right(share)} for share in (0.3, 0.8))
    rows = verdicts([task("gold_labels", new)], [task("gold_labels", old)], flags)
    assert rows == [(verdict, metric, "baseline 0.800", change)]


def test_the_gate_takes_a_mean_for_each_headline():
    def study(share):
        others = pair({"em": right(share)}, {"em": right(share)}, name="other")
        return pair({"acc": right(0.5)}, {"acc": right(0.5)}) + others

    means = [row for row in verdicts(study(0.2), study(0.7)) if "mean" in row[1]]
    assert [(row[1], row[3]) for row in means] == [("mean em", "-0.500"), ("mean", "+0.000")]


@pytest.mark.parametrize(
    ("metric", "score", "verdict"),
    [
        *(("bleu", 29.8, "ok"), ("bleu", 29.0, "dropped")),
        *(("perplexity", 20.0, "ok"), ("perplexity", 31.0, "dropped")),
    ],
)
def test_the_gate_counts_a_drop_in_no_share_from_the_baseline(metric, score, verdict):
    new, old = ([task("gold_labels", {}, {metric: value})] for value in (score, 30.0))
    assert verdicts(new, old) == [(verdict, metric, "baseline 30.000", f"{score - 30:+.3f}")]


@pytest.mark.parametrize(("noise", "verdict"), [(0.1, "dropped"), (20, "within noise")])
def test_noise_excuses_a_rise_where_lower_is_better(noise, verdict):
    values = 52 + noise * (-1) ** np.arange(N), np.full(N, 50.0)
    new, old = ([task("gold_labels", {"ter": row})] for row in values)
    assert verdicts(new, old) == [(verdict, "ter", "baseline 50.000", "+2.000")]


@pytest.mark.parametrize(
    ("threshold", "verdict"),
    [
        *(("at_least: 25, metric: bleu", "ok"), ("at_least: 35, metric: bleu", "dropped")),
        *(("at_least: 0.5", "not comparable"), ("at_least: 5, metric: ter", "not comparable")),
    ],
)
def test_a_threshold_is_in_its_metrics_units(threshold, verdict):
    Path("least.yaml").write_text(f"thresholds: [{{task: 'icl_*', {threshold}}}]")
    result = task("gold_labels", {}, {"bleu": 30.0, "ter": 60.0})
    assert [row[0] for row in verdicts([result], flags="--thresholds least.yaml")] == [verdict]


def test_real_runs_give_the_scores_that_their_trials_do(tiny, tmp_path, capsys):
    only_norm = write_task(tmp_path, CHOICE | {"metric_list": [{"metric": "acc_norm"}]})
    results = icl_tasks.run(
        variants=["no_demos", "gold_labels"],
        datasets=[only_norm, write_group(tmp_path, weight_by_size=False)],
        model_args=f"pretrained={tiny}",
        device="cpu",
        num_fewshot=2,
        metadata={"icl_seeds": [1, 2]},
        output_path="runs",
    )
    assert "harness:colours, k = 2: acc_norm 0." in "".join(capsys.readouterr())
    gold = results.only(variant="gold_labels")
    trials, scores = gold.predictions, gold.scores.set_index("dataset").acc_norm
    by_subtask = trials.groupby("subtask").acc_norm.mean()
    rows = gold.task_metrics.query("metric == 'acc_norm'").dropna(subset="subtask")
    assert dict(rows.set_index("subtask").estimate) == pytest.approx(dict(by_subtask))
    assert scores["harness:parts"] == pytest.approx(by_subtask.mean())
    assert scores["harness:colours"] == pytest.approx(trials[trials.subtask.isna()].correct.mean())
