"""The profile's rows, boards, sentences and files, from made-up results."""

import csv
from dataclasses import replace

import numpy as np
import pytest

import icl_tasks
from helpers.made_up import result, stored
from helpers.profiles import ABLE, BLIND, profile
from helpers.reports import read_report, report_of
from icl_tasks.errors import IclError
from icl_tasks.protocol.metrics import UNANSWERED


def test_a_row_has_every_column_and_the_effects_of_the_report():
    frames = report_of(profile("m")).frames
    (row,) = frames.profile.to_dict("records")
    expected = {"score": 0.875, "demonstrations": 0.375, "labels": 0.25, "task_recognition": 0.125}
    expected |= {"task_learning": 0.25, "prior_override": -0.25}
    expected |= {"format_spread": 0, "made_up": 0.25}
    assert {name: row[name] for name in expected} == pytest.approx(expected)
    assert all(row[f"{n}_low"] <= row[n] < row[f"{n}_high"] for n in expected)
    assert (row["version"], row["seeds"], row["examples"], row["condition"]) == (1, 20, 48, "")
    labels = frames.effects.set_index("effect").loc["labels"]
    assert (labels.low, labels.high) == (row["labels_low"], row["labels_high"])


def test_a_sentence_says_only_what_the_intervals_support():
    results = profile("able") + profile("blind", BLIND) + profile("lone", seeds=[1])
    assert [*report_of(results).frames.profile.summary] == [
        "able gains from demonstrations, does better with correct labels, beats chance with random "
        "labels, learns meaningless labels and is below chance with flipped labels.",
        "For blind, the gain, label effect, task recognition, task learning and following of flips "
        "cannot be told from zero.",
        "lone has no interval to judge by.",
    ]


@pytest.mark.parametrize(
    ("other", "version"),
    [
        ({"method": "generate"}, 1),
        ({"chat_template_sha256": "abc"}, 1),
        ({"icl_calibration": "contextual"}, 1),
        ({"seeds": range(21, 41)}, None),
        ({"n": 24}, None),
        ({"k": 8}, None),
        ({"data_as_published": False, "pool_sha256": "other"}, None),
    ],
)
def test_rows_that_were_measured_differently_are_never_ranked_together(other, version):
    rows = report_of(profile("a", BLIND) + profile("b") + profile("c", **other)).profile
    places = [(row.model, row.board, row.rank, row.version) for row in rows]
    assert places == [("b", 1, 1, 1), ("a", 1, 2, 1), ("c", 2, 1, version)]


def test_a_column_that_lacks_a_result_is_absent_and_its_row_stands_apart():
    results = [r for r in profile("b") if r.task != "icl_abstract_labels_trec_balanced"]
    whole, partial = (report := report_of(profile("c") + results)).profile
    assert (whole.version, partial.version) == (1, None)
    assert "Some results are missing for Task learning." in report.markdown
    assert (partial.task_learning, partial.labels, partial.board) == (None, whole.labels, 2)
    assert "meaningless" not in partial.summary
    assert "learning" not in partial.summary


def test_lost_demonstrations_are_marked_and_the_data_folder_is_no_condition(monkeypatch, tmp_path):
    monkeypatch.setenv("ICL_DATA_DIR", str(tmp_path))
    cut = [replace(r, scores=r.scores | {"k_used": 9 + n % 2}) for n, r in enumerate(profile("m"))]
    (row,) = report_of(cut).profile
    assert (row.marks, row.condition) == ("fewer_demos", "")


def test_seeds_in_another_order_cost_no_other_model_a_column(tmp_path):
    stored(tmp_path, profile("a", seeds=range(20, 0, -1)) + profile("b"))
    first = read_report([tmp_path]).profile[0]
    assert (first.model, first.version, first.format_spread) == ("b", 1, 0)


def test_no_model_wins_by_leaving_its_wrong_answers_unanswered():
    def evasive(result):
        tables = result.predictions
        predicted = np.where(tables.predicted == tables.answers, tables.predicted, UNANSWERED)
        scores = result.scores | {"acc": 1.0, "unanswered": 0.125}
        return replace(result, predictions=replace(tables, predicted=predicted), scores=scores)

    honest = [replace(r, model="a", model_identity={"arguments": {}}) for r in profile("b")]
    rows = report_of([*honest, *map(evasive, profile("b"))]).profile
    assert [(row.rank, row.score, row.marks) for row in rows] == [(1, 1, ""), (1, 1, "unanswered")]


def test_only_two_classes_count_as_flipped():
    others = [r for r in profile("m", ABLE | {"permuted_labels": 1}) if "sst2" not in r.task]
    (row,) = report_of([r for r in profile("m") if "sst2" in r.task] + others).profile
    assert (row.prior_override, row.version) == (-0.25, 1)


def test_a_grown_profile_keeps_its_standard_row():
    parts, wholes = profile("a"), profile("a", seeds=range(1, 31), n=96)
    grown = [replace(whole, parts=(part,)) for whole, part in zip(wholes, parts, strict=True)]
    rows = report_of(grown + profile("b", BLIND)).profile
    sizes = [(row.model, row.board, row.seeds, row.examples) for row in rows]
    assert sizes == [("a", 1, 20, 48), ("b", 1, 20, 48), ("a", 2, 30, 96)]


def test_the_metric_of_a_report_does_not_change_the_profile():
    results = profile("blind", BLIND)
    assert report_of(results, "macro_f1").profile == report_of(results).profile


def test_several_peoples_folders_join_into_one_board_in_every_format(tmp_path):
    name = "=cmd|*x*"
    folders = [
        stored(tmp_path / "ann", profile("m", BLIND)),
        stored(tmp_path / "bo", profile(name)),
    ]
    site, report = tmp_path / "site", read_report(folders)
    written = report.write(site)
    assert {"figures/profile.pdf", "tables/profile-profile-1-direct.tex"} <= {*written}
    rows = list(csv.DictReader((site / "profile.csv").read_text().splitlines()))
    assert [(row["model"], row["rank"]) for row in rows] == [(f"'{name}", "1"), ("m", "2")]
    assert [*icl_tasks.load(*folders).profile.model] == [name, "m"]
    card = (site / "profile.md").read_text()
    assert r"| =cmd\|\*x\* | 87.5 (" in card
    assert "figures/" not in card
    assert report.markdown.split("## ")[1].startswith("Leaderboard: the in-context learning prof")
    report.write(site)
    report_of([result()]).write(site)
    assert not [*site.rglob("profile*")]


def test_a_file_of_the_users_is_not_replaced(tmp_path):
    (tmp_path / "profile.md").write_text("My notes")
    with pytest.raises(IclError, match="was not written by icl-eval report"):
        report_of(profile("m")).write(tmp_path)
