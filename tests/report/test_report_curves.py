"""Learning curves in reports: by hand, and from what a tiny model's run stores."""

import csv
import json
from dataclasses import replace
from math import log

import numpy as np
import pytest
from scipy.stats import sem, t

import icl_tasks
from helpers.made_up import result, stored, study, unlogged
from helpers.reports import read_report, report_of
from helpers.support import evaluate
from helpers.words import free_answers
from icl_tasks.results.result import Predictions
from icl_tasks.results.samples import task_result
from model_adapters.hf_icl import SharedPrefixLM

GAP = "gold_minus"
GOLD = [[0.2, 0.4, 0.6, 0.8], [0.6, 0.6, 0.2, 0.8], [0.9, 0.8, 0.7, 0.6]]
RANDOM = [[0.2, 0.4, 0.6, 0.8], [0.6, 0.4, 0.2, 0.8], [0.1, 0.8, 0.3, 0.4]]


def curve(chances, variant="gold_labels", **record):
    """A curve from the probability of the answer, in a table of points by repeats."""
    chances = np.array(chances)
    k, n = chances.shape
    found = result(variant, k=k, method="curve", icl_seeds=[1], classes=2, **record)
    scores = np.log(np.stack([chances, 1 - chances], axis=2)).astype(np.float32)
    predictions = Predictions(tuple(range(n)), np.zeros((k, n), int), scores.argmax(2), scores)
    stated = {"acc": (chances > 0.5).mean(), "log_loss": -np.log(chances).mean()}
    stated |= {f"acc_at_{i}": (chances[i] > 0.5).mean() for i in (0, k - 1)}
    return replace(
        found,
        task=f"icl_curve_{variant}_sst2",
        record=found.record.model_copy(update={"icl_seeds": ()}),
        example_count=n,
        scores=stated,
        predictions=replace(predictions, axes=("point", "repeat")),
    )


def means(points):
    return {int(point): found.mean for point, found in points.items()}


def test_each_point_is_a_mean_over_repeats_with_students_interval():
    (found,) = report_of([curve(RANDOM, "random_labels"), curve(GOLD)]).curves
    gold, random = (own.measures for own in found.curves)
    assert (found.model, found.k, found.repeats, found.chance) == ("m", 3, 4, 0.5)
    assert means(gold["acc"]) == {0: 0.5, 1: 0.75, 2: 1}
    assert means(random[GAP]) == {0: 0, 1: 0.25, 2: 0.75}
    assert GAP not in gold
    losses = [-log(p) for p in GOLD[2]]
    half, last = t.ppf(0.975, 3) * sem(losses), gold["log_loss"]["2"]
    assert (last.low, last.high) == pytest.approx(np.mean(losses) + np.array([-1, 1]) * half, 1e-4)
    entropies = [-p * log(p) - (1 - p) * log(1 - p) for p in GOLD[1]]
    assert gold["entropy"]["1"].mean == pytest.approx(np.mean(entropies))


def test_curves_change_no_effect_figure_or_leaderboard():
    prompts = study() + study(model="other")
    curves = [curve(GOLD, model=model) for model in ("m", "other")]
    curves += [curve(RANDOM, "random_labels", model=model) for model in ("m", "other")]
    alone, beside = report_of(prompts), report_of(prompts + curves)
    assert [found.model for found in beside.curves] == ["m", "other"]
    for part in ("models", "experiments", "leaderboard", "comparisons", "settings"):
        assert getattr(alone, part) == getattr(beside, part)


def test_a_report_of_curves_alone_names_no_seeds():
    files = report_of([curve(GOLD, icl_separator="space")]).files
    assert "icl_separator" in json.loads(files["report.json"])["settings"]
    assert not [name for name in ("report.json", "report.md") if "icl_seeds" in files[name]]


def test_a_flip_shares_the_figure_and_is_marked_while_other_settings_stand_apart():
    results = [curve(GOLD), curve(RANDOM, icl_flip_at=1), curve(GOLD, icl_separator="space")]
    report = report_of(study() + results)
    assert {own.model: [c.label for c in own.curves] for own in report.curves} == {
        "m": ["Gold labels", "Gold labels, flipped at 1"],
        "m (icl_separator=space)": ["Gold labels"],
    }
    for axes in report.axes("curve_1"):
        assert [line.get_xdata() for line in axes.lines if line.get_linestyle() == ":"] == [[1, 1]]


def test_a_figure_has_bands_and_draws_nats_as_they_are():
    accuracy, loss, _ = report_of([curve(GOLD * 4)]).axes("curve_1")
    assert accuracy.lines[0].get_ydata()[:3] == pytest.approx([50, 75, 100])
    assert loss.lines[0].get_ydata()[0] == pytest.approx(-np.log(GOLD[0]).mean())
    assert [type(drawn).__name__ for drawn in loss.collections] == ["FillBetweenPolyCollection"]


def test_without_samples_a_curve_has_the_harnesss_points_and_no_bands():
    report = report_of(unlogged([curve(GOLD), curve(RANDOM, "random_labels")]))
    random = report.curves[0].curves[1].measures
    assert {name: means(points) for name, points in random.items()} == {
        "acc": {0: 0.5, 2: 0.25},
        GAP: {0: 0, 2: 0.75},
    }
    assert random[GAP]["2"].low is None
    assert "needs --log" in report.files["report.md"]


def test_a_log_loss_that_the_scores_do_not_give_is_not_made_up():
    """As when an option of multiple choice repeats the answer's text."""
    found = curve(GOLD)
    record = found.record.model_copy(update={"classes": None})
    found = replace(found, record=record, scores={"acc": 0.75, "log_loss": 0.4})
    assert set(report_of([found]).curves[0].curves[0].measures) == {"acc", "entropy"}


@pytest.mark.parametrize("is_free", [False, True])
def test_stored_curves_have_the_harnesss_numbers_in_every_file(tiny, tmp_path, is_free):
    dataset, own = ("custom", free_answers(tmp_path)) if is_free else ("sample", {})
    variants = ["gold_labels"] + ["random_labels"] * (not is_free)
    tasks = [f"icl_curve_{variant}_{dataset}" for variant in variants]
    lm = SharedPrefixLM(tiny, device="cpu")
    output = evaluate(lm, tasks, {"pretrained": tiny, **own}, limit=4, num_fewshot=5)
    model = "m", {"back_end": "hf", "arguments": {}, "weights": {}}
    results = {task: task_result(output, task, model, tmp_path) for task in tasks}
    runs, site = stored(tmp_path / "runs", results.values()), tmp_path / "site"
    files = read_report([runs]).write(site)

    rows = list(csv.DictReader((site / "curves.csv").read_text().splitlines()))
    assert [row["demonstrations"] for row in rows] == list("01234") * len(tasks)
    for row in (row for row in rows if row["demonstrations"] != "3"):
        for measure in ("acc", "log_loss") if is_free else ("acc", "log_loss", "entropy"):
            stated = results[row["task"]].scores[f"{measure}_at_{row['demonstrations']}"]
            assert float(row[measure]) == pytest.approx(stated, abs=1e-4)
            assert float(row[f"{measure}_low"]) <= float(row[measure])
    assert {row["entropy"] == "" for row in rows} == {is_free}
    losses = [float(row["log_loss"]) for row in rows]
    assert list(icl_tasks.load(runs).curves.log_loss) == pytest.approx(losses, abs=1e-6)
    data = json.loads((site / "report.json").read_text())
    first = data["curves"][0]["curves"][0]["measures"]["log_loss"]["3"]["mean"]
    assert (first, data["models"]) == (pytest.approx(losses[3], abs=1e-6), [])
    assert any(name.endswith("k5-log-loss.tex") for name in files)

    assert {"curves.csv", "figures/curve_1.pdf"} <= {*files}
    report_of(study()).write(site)
    assert not list(site.rglob("curve*"))
