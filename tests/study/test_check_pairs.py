"""What `icl-eval check` sets against what: releases of one name, users' files, kinds of task."""

import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from typer.testing import CliRunner

from helpers.releases import store_release
from helpers.stored import made_up
from icl_tasks.cli.main import app
from icl_tasks.study.gate.checks import against_baseline
from icl_tasks.study.gate.verdicts import Allowance, judge

DRAWS = np.random.default_rng(0).random((5, 400))
NEW, OLD = Path("new"), Path("old")


@pytest.fixture(autouse=True)
def _in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def check(words="new --baseline old"):
    """Returns the exit code, and the cells of each row of the summary."""
    ended = CliRunner().invoke(app, ["check", *words.split()], catch_exceptions=False)
    lines = [line for line in ended.stdout.splitlines() if line.startswith("| ")][1:]
    return ended.exit_code, [[cell.strip(" `*") for cell in x.split("|")[1:]] for x in lines]


def verdicts(*words):
    return {row[2]: row[0] for row in check(*words)[1]}


def compared(*words):
    """Returns the exit code, and each row's two accuracies, to one digit."""
    code, rows = check(*words)
    return code, [(round(float(r[5]), 1), round(float(r[6].split()[1]), 1)) for r in rows]


def release(folder, level, day, model="mine"):
    store_release(folder, [made_up(level > DRAWS, model=model)], f"weights{level}", day)


def own(name, level=0.8, rows=None):
    return made_up(level > DRAWS, "custom", dataset_name=name, evaluation_sha256=rows or name)


def test_the_baseline_is_the_latest_earlier_release():
    for level, day in ((0.5, 1), (0.9, 3), (0.6, 2), (0.4, 9)):
        release(OLD, level, day)
    release(NEW, 0.7, 5)
    assert compared() == compared("new --baseline old --name mine") == (1, [(0.7, 0.9)])
    assert compared("new --baseline old --baseline_name mine@1970-01-02") == (0, [(0.7, 0.6)])


def test_a_release_that_is_already_kept_is_not_its_own_baseline():
    release(OLD, 0.6, 1)
    release(OLD, 0.9, 2)
    release(NEW, 0.7, 3)
    shutil.copytree(NEW, OLD / "copy")
    assert compared() == compared("old --baseline old") == (1, [(0.7, 0.9)])
    assert compared("old --baseline old --name mine@1970-01-02") == (0, [(0.9, 0.6)])
    assert check("old --baseline old --name mine@1970-01-01")[1][0][0] == "not comparable"


def test_each_name_has_its_own_releases():
    for model, level, day in (("a", 0.5, 1), ("a", 0.6, 2), ("b", 0.9, 3), ("b", 0.7, 4)):
        release(OLD, level, day, model)
    assert compared("old --baseline old") == (1, [(0.7, 0.9), (0.6, 0.5)])


def test_a_return_to_older_weights_is_set_against_the_previous_release():
    release(OLD, 0.6, 1)
    release(OLD, 0.9, 2)
    release(NEW, 0.6, 3)
    assert compared() == (1, [(0.6, 0.9)])


def test_a_rerun_of_all_releases_sets_each_against_itself():
    for folder, level, day in ((OLD, 0.6, 1), (OLD, 0.9, 2), (NEW, 0.9, 3), (NEW, 0.6, 4)):
        release(folder, level, day)
    code, pairs = compared()
    assert (code, sorted(pairs)) == (0, [(0.6, 0.6), (0.9, 0.9)])


def test_users_files_go_by_their_names():
    store_release(OLD, [own("tickets"), own("reviews"), own("gone"), own("edited")], "a", 1)
    new = [own("reviews", 0.5), own("tickets"), own("added"), own("edited", rows="other")]
    store_release(NEW, new, "b", 2)
    assert verdicts() == {
        "icl_gold_labels_tickets": "ok",
        "icl_gold_labels_reviews": "dropped",
        "icl_gold_labels_gone": "missing",
        "icl_gold_labels_added": "new",
        "icl_gold_labels_edited": "not comparable",
        "all tasks": "dropped",
    }


@pytest.mark.parametrize("before", ["draft", None])
def test_a_renamed_file_is_known_by_its_rows(before):
    store_release(OLD, [own(before, rows="same")], "a", 1)
    store_release(NEW, [own("tickets", rows="same")], "b", 2)
    assert verdicts() == {"icl_gold_labels_tickets": "ok"}


@pytest.mark.parametrize(("task", "count"), [("*_tickets", 1), ("icl_gold_labels_custom", 2)])
def test_a_threshold_names_one_file_or_all(task, count):
    store_release(NEW, [own("tickets"), own("reviews", 0.5)], "a", 1)
    Path("least.yaml").write_text(f"thresholds: [{{task: '{task}', at_least: 0.7}}]")
    code, rows = check("new --thresholds least.yaml")
    assert (code, len(rows), rows[-1][2]) == (count - 1, count, "icl_gold_labels_tickets")


def test_free_answers_go_by_accuracy_and_each_method_by_itself():
    def free(level, method="direct"):
        found = made_up(level > DRAWS, "antonym", free_answers=True, method=method)
        task = found.task + "_generate" * (method == "generate")
        return replace(found, task=task, scores={"acc": found.scores["acc"]})

    store_release(OLD, [free(0.8), free(0.6, "generate")], "a", 1)
    store_release(NEW, [free(0.8), free(0.5, "generate")], "b", 2)
    rows = {row[2]: (row[0], row[4]) for row in check()[1]}
    assert rows["icl_gold_labels_antonym"] == ("ok", "acc")
    assert rows["icl_gold_labels_antonym_generate"] == ("dropped", "acc")


def test_the_points_of_a_curve_are_not_taken_for_seeds():
    """The change is the same in every repeat, so it is certain however much the points differ."""

    def results(model, wrong_points):
        right = np.tile(np.arange(8)[:, None] >= wrong_points, 400)
        curve = made_up(right, model=model, method="curve")
        points = replace(curve.predictions, axes=("point", "repeat"))
        curve = replace(curve, task="icl_curve", scores={"acc": right.mean()}, predictions=points)
        curve = replace(curve, record=curve.record.model_copy(update={"icl_seeds": (0,)}))
        return [curve, made_up(DRAWS < 0.8, model=model)]

    checks = against_baseline(results("new", 2), results("old", 1), "acc")
    curve, _, mean = judge(list(checks), Allowance(tolerance=0.01, max_drop=1))
    assert (curve.status, curve.change.mean, mean.change.mean) == ("dropped", -0.125, -0.0625)


def test_a_folder_against_itself_pairs_no_result_with_one_of_other_settings():
    windows = [made_up(level > DRAWS, icl_max_length=n) for level, n in ((0.5, 300), (0.8, 1024))]
    store_release(OLD, windows, "a", 1)
    code, rows = check("old --baseline old")
    assert (code, [row[9] for row in rows]) == (1, ["the result and its baseline are one file"] * 2)


def test_only_the_current_version_of_a_file_is_checked():
    def edited(level, rows):
        return made_up(level > DRAWS, "custom", icl_data="tickets.csv", evaluation_sha256=rows)

    store_release(OLD, [edited(0.9, "draft"), edited(0.7, "final")], "a", 1)
    store_release(NEW, [edited(0.7, "final")], "b", 2)
    assert compared() == (0, [(0.7, 0.7)])
    store_release(Path("draft"), [edited(0.9, "draft")], "c", 1)
    assert "an earlier version of the file" in check("old --baseline draft")[1][0][9]
    Path("least.yaml").write_text("thresholds: [{task: '*', at_least: 0.85}]")
    assert [row[0] for row in check("old --thresholds least.yaml")[1]] == ["dropped"]
