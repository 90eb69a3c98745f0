"""What a report pairs, averages, ranks, marks and leaves out."""

import random
import re
from dataclasses import replace

import pytest

from helpers.made_up import BASELINES, result, study, unlogged
from helpers.reports import report_of

GOLD = {"gold_labels": 0.8}
IN_PART = "answers one class (on 1 of 2 datasets; elsewhere {})"
ALL = BASELINES | {
    **{"ood_inputs": 0.56, "random_words": 0.44, "no_inputs": 0.54, "no_labels": 0.34},
    **{"abstract_labels": 0.74, "correct50": 0.6, "correct0": 0.4},
    **{"manual_gold_labels": 0.9, "manual_random_labels": 0.72},
}


def text_of(results):
    return report_of(results).markdown


def means(profile):
    return {name: round(100 * m.effect.average.mean) for name, m in profile.effects.items()}


def heights(panel):
    return {c.model: [round(100 * bar.score.mean) for bar in c.bars] for c in panel.clusters}


def rows_of(results):
    return report_of(results).score_rows


def test_each_effect_is_its_difference():
    (profile,) = report_of(study(ALL)).models
    assert means(profile) == {
        **{"demonstrations": 30, "labels": 20, "manual_labels": 18, "sensitivity": 40},
        **{"inputs": 4, "label_space": 16, "format_inputs": 2, "format_labels": 10},
        **{"task_recognition": 10, "task_learning": 24, "recognition_over_learning": -14},
    }
    assert profile.gler.value == pytest.approx(2 / 3)


def test_figures_follow_the_results_that_are_present():
    assert list(report_of(study()).experiments) == ["main"]
    assert list(report_of(study(ALL) + study(GOLD, k=4)).experiments) == [
        *("main", "correct_share", "k", "templates", "inputs", "label_space", "format"),
        "label_mappings",
    ]


def test_kinds_are_apart_and_each_has_its_metric_and_chance():
    chances = {"sst2": 0.4, "rte": 0.3, "copa": 0.1}
    results = [
        result(right=None, dataset=name, chance={"acc": 0.25, "macro_f1": chance})
        for name, chance in chances.items()
    ]
    classes, choices = report_of(results).experiments["main"]
    assert (list(classes.datasets), heights(classes)) == (["rte", "sst2"], {"m": [33]})
    assert (list(choices.datasets), heights(choices)) == (["copa"], {"m": [50]})
    assert (classes.chance, choices.chance) == pytest.approx((0.35, 0.25))


def test_all_bars_average_over_the_same_datasets():
    extra = study(dict.fromkeys(BASELINES, 0.1), ["mr"], model="a")
    results = [*study(model="a"), *extra, *study(model="b")]
    report = report_of(results)
    (panel,) = report.experiments["main"]
    assert heights(panel) == {"a": [50, 80, 60], "b": [50, 80, 60]}
    assert "On sst2 (100 examples). Left out: mr." in text_of(results)
    assert [means(profile)["labels"] for profile in report.models] == [10, 20]


def test_a_model_with_other_datasets_gets_its_own_panel():
    results = [*study(model="a"), *study(model="b"), *study(datasets=["mr"], model="c")]
    panels = report_of(results).experiments["main"]
    assert [list(heights(panel)) for panel in panels] == [["a", "b"], ["c"]]


def test_a_bar_that_lacks_the_examples_is_named():
    results = [*study(GOLD | {"random_labels": 0.6}), result("no_demos", n=50)]
    assert heights(report_of(results).experiments["main"][0]) == {"m": [80, 60]}
    assert "which ran them on other examples: No demonstrations." in text_of(results)


@pytest.mark.parametrize(
    ("change", "name"),
    [
        ({"icl_separator": "space"}, "m (icl_separator=space)"),
        ({"icl_seeds": [1, 2]}, "m (icl_seeds=[1,2])"),
        ({"icl_max_length": 256}, "m (icl_max_length=256)"),
    ],
)
def test_other_settings_are_another_series(change, name):
    results = [*study(datasets=["sst2", "mr"]), *study({**GOLD, "random_labels": 0.2}, **change)]
    found = {profile.model: means(profile)["labels"] for profile in report_of(results).models}
    assert found.pop(name) == 60
    assert list(found.values()) == [20]


@pytest.mark.parametrize(
    "change",
    [{"n": 50}, {"k": 8}, {"icl_seeds": [1]}, {"pool_sha256": "x"}, {"samples_sha256": "x"}],
)
def test_unlike_runs_are_never_paired(change):
    profiles = report_of([result(), result("random_labels", **change)]).models
    assert {name for profile in profiles for name in profile.effects} == {"task_recognition"}


def test_no_demos_goes_with_any_seeds_and_any_k():
    profiles = report_of([*study(), result(right=0.9, k=4, icl_seeds=[7, 8])]).models
    assert sorted(means(profile)["demonstrations"] for profile in profiles) == [30, 40]


def test_of_two_limits_the_larger_is_used_and_the_other_named():
    results = [*study(), *study(dict.fromkeys(BASELINES, 0.2), n=50)]
    (profile,) = report_of(results).models
    assert means(profile)["labels"] == 20
    assert profile.effects["labels"].basis.left_out == ["sst2 on 50 examples"]
    assert sorted(row["examples"] for row in rows_of(results)) == ["100"] * 3 + ["50"] * 3


def test_corpora_are_not_mixed():
    results = [
        *study(model="a"),
        *study(model="b"),
        result("ood_inputs", model="a", corpus_sha256="wiki"),
        result("ood_inputs", model="b", corpus_sha256="news"),
    ]
    experiments = report_of(results).experiments
    assert [len(panel.clusters) for panel in experiments["inputs"]] == [1, 1]
    assert [(len(p.clusters), p.left_out) for p in experiments["main"]] == [(2, [])]


def test_other_templates_of_the_user_share_no_panel():
    results = [*study(model="a"), *study(model="b")]
    results += [result("manual_gold_labels", model=m, template_sha256=m) for m in "ab"]
    results += [result("ood_inputs", model=m, corpus_sha256="wiki") for m in "ab"]
    experiments = report_of(results).experiments
    assert [len(panel.clusters) for panel in experiments["templates"]] == [1, 1]
    for name in ("main", "inputs"):
        assert [(len(p.clusters), p.left_out) for p in experiments[name]] == [(2, [])]


def test_two_files_of_the_user_are_two_datasets():
    results = [*study(GOLD, ["custom"]), *study(GOLD, ["custom"], evaluation_sha256="other")]
    assert len(report_of(results).experiments["main"][0].datasets) == 2


def test_the_leaderboard_ranks_like_runs_and_says_what_it_left_out():
    results = [
        result(right=0.6, model="weak", k_used=9, icl_max_length=512, tokenizer="other"),
        result(right=0.8, model="best"),
        result(right=0.8, model="best", dataset="mr"),
        result(right=0.78, model="close", metaicl_training_overlap=True),
        result(right=1, model="spaced", icl_separator="space"),
        result(right=1, model="short", n=50),
        result("random_labels", model="other"),
    ]
    leaderboard = report_of(results).leaderboard
    (board,) = leaderboard.boards
    assert [(p.rank, p.model, list(p.marks)) for p in board.places] == [
        (1, "best", []),
        (2, "close", ["trained_on"]),
        (3, "weak", ["unequal_k_used"]),
    ]
    assert [place.gap.high < 0 for place in board.places[1:]] == [False, True]
    assert board.left_out == ["mr"]
    assert {found.model: found.reason for found in leaderboard.unranked} == {
        "other": "it has no gold_labels result",
        "short": "examples is 50 against 100 for best",
        "spaced (icl_separator=space)": "icl_separator is space against newline for best",
    }


def test_equal_scores_share_a_rank():
    (board,) = report_of([result(model="a"), result(model="b")]).leaderboard.boards
    assert [place.rank for place in board.places] == [1, 1]


@pytest.mark.parametrize(
    ("change", "marks"),
    [
        ({}, []),
        ({"right": None}, ["one_class"]),
        ({"k_used": 12}, ["unequal_k_used"]),
        ({"metaicl_training_overlap": True}, ["trained_on"]),
        ({"metaicl_training_overlap": None}, ["training_unknown"]),
        ({"metaicl_scoring_matches": False}, ["other_method"]),
        ({"data_as_published": False}, ["not_as_published"]),
        ({"right": None, "dataset": "copa"}, []),
    ],
)
def test_marks_on_an_effect(change, marks):
    other = result("random_labels", dataset=change.get("dataset", "sst2"))
    (profile,) = report_of([result(**change), other]).models
    assert list(profile.effects["labels"].basis.marks) == marks


def test_an_effect_says_when_both_sides_lost_demonstrations():
    (profile,) = report_of(study(k=32, k_used=12)).models
    for name in ("labels", "demonstrations"):
        assert list(profile.effects[name].basis.marks) == ["fewer_demos"]


def test_a_mark_stands_by_the_bar_that_has_it():
    results = study(BASELINES | {"gold_labels": None}, data_as_published=False)
    texts = report_of(results).axes("main")[0].texts
    assert [text.get_text() for text in texts] == ["m", "≠", "◊\n≠", "≠"]
    assert texts[2].get_position()[0] == 0
    assert re.search(r"\| 33.3 \([^|]*\) `one class` \| 60.0", text_of(results))


@pytest.mark.parametrize(
    ("scores", "reading"),
    [
        ((0.4, 0.9, 0.6), "0.60 (a ratio) | 60% of the gain"),
        ((0.4, 0.8, 0.78), "0.05 (a ratio) | not distinguishable"),
        ((0.2, 0.6, 0.9), "-0.75 (a ratio) | random labels gain more"),
        ((0.6, 0.62, 0.3), "16.00 (a ratio) | unreliable"),
    ],
)
def test_gler_is_read_with_its_noise(scores, reading):
    assert reading in text_of(study(dict(zip(BASELINES, scores, strict=True))))


def test_a_summary_of_unlike_rows_says_so():
    warning = "do not compare one row with another"
    assert warning in text_of([*study(model="a"), *study(model="b", n=50)])
    assert warning not in text_of([*study(model="a"), *study(model="b")])


def test_a_gap_to_a_first_without_predictions_gets_the_hint():
    text = text_of([*unlogged([result(model="a")]), result(right=0.6, model="b")])
    assert "| -20.0 | no interval (needs --log_samples) |" in text


def test_uneven_coverage_fills_each_figure_with_what_ran_it():
    results = [
        *study(ALL, ["sst2", "mr"], model="a"),
        *study(datasets=["sst2"], model="a", k=4)[1:],
        *study(datasets=["sst2", "mr"], model="b"),
    ]
    drawn = {
        name: [(list(heights(panel)), list(panel.datasets), panel.left_out) for panel in panels]
        for name, panels in report_of(results).experiments.items()
    }
    assert drawn.pop("main") == [(["a", "b"], ["mr", "sst2"], [])]
    assert drawn.pop("k") == [(["a"], ["sst2"], ["mr"])]
    assert list(drawn.values()) == [[(["a"], ["mr", "sst2"], [])]] * 6


def test_the_words_follow_the_interval():
    assert "gold is higher" in text_of(study())
    level = text_of(study({"no_demos": 0.7, "gold_labels": 0.62, "random_labels": 0.6}))
    assert "| not distinguishable |" in level
    assert "gold is higher" not in level
    assert "| n/a (a ratio) | undefined" in level


def recognition(**right):
    """The reading of random labels against chance, with a dataset for each share of `right`."""
    text = text_of([result("random_labels", share, name) for name, share in right.items()])
    return re.search(r"\| Task recognition \(.*\| (.*) \|", text)[1]


@pytest.mark.parametrize(
    ("right", "reading"),
    [
        ({"a": 0.3}, "below chance"),
        ({"a": None}, "answers one class"),
        ({"a": None, "b": None}, "answers one class"),
        ({"a": None, "b": 0.5}, IN_PART.format("not distinguishable")),
        ({"a": None, "b": 0.66}, IN_PART.format("above chance")),
        ({"a": None, "b": 0.3}, "below chance"),
        ({"a": None, "b": 0.9}, "above chance"),
    ],
)
def test_a_constant_predictor_decides_no_reading_against_chance(right, reading):
    assert recognition(**right) == reading


def test_a_constant_predictor_is_not_above_a_low_chance_either():
    text = text_of([result("abstract_labels", None, chance={"macro_f1": 0.1})])
    assert re.search(r"Task learning .*\+23.3 .*\| answers one class \|", text)


def test_no_interval_is_empty_or_beyond_what_a_score_can_be():
    same = [replace(result(variant), predictions=result().predictions) for variant in BASELINES]
    extreme = study(dict(zip(BASELINES, (0, 1, 0.1), strict=True)), ["mr"], model="far", n=20)
    text = text_of(
        [
            *(
                replace(r, record=result().record.model_copy(update={"variant": r.record.variant}))
                for r in same
            ),
            *extreme,
        ]
    )
    ends = [(float(a), float(b)) for a, b in re.findall(r"([-+]?[\d.]+) to ([-+]?[\d.]+)\)", text)]
    assert len(ends) > 10
    assert all(-100 <= low < high <= 100 for low, high in ends)


def test_a_departing_dataset_is_named():
    odd = study({"gold_labels": 0.9, "random_labels": 0.2}, ["odd"])
    results = [*study(datasets=[f"d{index}" for index in range(9)]), *odd]
    assert "Labels: departing from the mean of +25.0: odd (+70.0)." in text_of(results)


def test_without_predictions_there_are_scores_and_a_hint():
    results = unlogged(study())
    assert "| 80.0 | 60.0 | +20.0 | no interval (needs --log_samples) |" in text_of(results)
    first = rows_of(results)[0]
    assert (first["acc"], first["acc_low"]) == ("0.8", "")


def test_scores_csv_is_sorted_unambiguous_and_free_of_paths():
    results = [
        *study(),
        *study(icl_separator="space"),
        *study(GOLD, k=4),
        *study(GOLD, n=50),
        *study({"gold_labels": 0.3}),
    ]
    rows = rows_of(results)
    assert rows == rows_of(random.Random(0).sample(results, len(results)))
    keys = [(r["model"], r["task"], int(r["k"]), int(r["examples"]), r["settings"]) for r in rows]
    assert len(set(keys)) == len(results)
    assert [key[:4] for key in keys] == sorted(key[:4] for key in keys)
    assert "/home" not in str(rows)


@pytest.mark.parametrize("name", ["=1+1", "+1", "-1", "@SUM(A1)", " =1", "\t=1", '=",\n=1'])
def test_a_name_is_no_formula(name):
    (row,) = rows_of([result(model=name)])
    assert row["model"][0] in "'\\"
    assert row["task"] == "icl_gold_labels_sst2"


def test_no_formula_starts_where_a_spreadsheet_splits_at_semicolons():
    text = report_of([result(model="a;=1+1", tokenizer="a; @b")]).scores_csv
    assert [piece[0] for piece in text.split(";")[1:]] == ["'", "'"]
