"""What models, conditions, own datasets and own variants are called, and what the flags choose."""

import csv
import json
import re
from dataclasses import replace

import pytest
from typer.testing import CliRunner

from helpers.made_up import BASELINES, result, stored, study, versions
from helpers.reports import legend, report_of
from icl_tasks.analysis.names import chosen_models
from icl_tasks.cli.main import app
from icl_tasks.errors import IclError

HASH = re.compile(r"#[0-9a-f]{6}|[0-9a-f]{12}|sha256")
CHAT = {"chat_template_sha256": "8235ab" * 10, "fewshot_as_multiturn": True}
PREAMBLE = "You are a careful assistant who labels texts. Always answer in "
OWN = {"variant_label": "Shuffled", "variant_baseline": "random_labels"}
OWN |= {"variant_summary": "The words in random order."}


def effects(report):
    return {
        (model.model, name): round(100 * measured.effect.average.mean)
        for model in report.models
        for name, measured in model.effects.items()
    }


@pytest.mark.parametrize(
    ("conditions", "labels"),
    [
        ([CHAT | {"adds_special_tokens": False}], ["chat"]),
        ([CHAT, CHAT | {"fewshot_as_multiturn": False}], ["chat", "chat, one turn"]),
        (
            [CHAT, CHAT | {"chat_template_sha256": "f0" * 32}],
            ["chat, template 1", "chat, template 2"],
        ),
        (
            [{"system_instruction": PREAMBLE + language} for language in ("French.", "Greek.")],
            ["system_instruction=…French.", "system_instruction=…Greek."],
        ),
        (
            [{"system_instruction": "x" * 60 + end} for end in "ab"],
            [f"system_instruction={'x' * 31}… ({number})" for number in (1, 2)],
        ),
    ],
)
def test_conditions_get_short_labels_that_differ(conditions, labels):
    report = report_of([*study(), *(found for own in conditions for found in study(**own))])
    assert [model.model for model in report.models if model.model != "m"] == sorted(
        (f"m ({label})" for label in labels), key=lambda name: name.replace(")", "!")
    )
    assert not HASH.search(report.markdown)


def test_a_chat_run_with_another_window_says_both():
    report = report_of([*study(), *study(**CHAT, icl_max_length=256)])
    assert "m (chat, icl_max_length=256)" in {model.model for model in report.models}


@pytest.mark.parametrize(
    ("paths", "days", "names"),
    [
        (["run/checkpoint-5", "run/checkpoint-10"], [0, 0], ["m@step5", "m@step10"]),
        (["out/v1/final", "out/v2/final"], [0, 0], ["m@v1", "m@v2"]),
        (["out", "out"], [0, 31], ["m@2026-01-01", "m@2026-02-01"]),
        (["out", "out"], [0.2, 0.1], ["m@2026-01-01.2", "m@2026-01-01.1"]),
        (["ab12" * 10, "cd34" * 10], [0, 1], ["m@2026-01-01", "m@2026-01-02"]),
    ],
)
def test_models_of_one_name_are_told_apart_in_words(paths, days, names):
    assert [found.model for found in versions([[result()]] * 2, paths, days, "m")] == names


def test_a_commit_is_no_label():
    results = [result(model=f"gpt2@{digits * 20}") for digits in ("a1", "b2")]
    names = {found.model for found in chosen_models(results)}
    assert len(names) == 2
    assert not HASH.search(str(names))


def own_file(path, rows, variant="gold_labels", **record):
    return result(variant, dataset="custom", icl_data=path, evaluation_sha256=rows, **record)


@pytest.mark.parametrize(
    ("results", "names"),
    [
        ([own_file("/d/tickets.csv.gz", "1")], ["tickets"]),
        ([own_file("/d/a.csv", "1", dataset_name="Support")], ["Support"]),
        ([own_file("/x/t.csv", "1"), own_file("/y/t.csv", "2")], ["x/t", "y/t"]),
        ([own_file("t.csv", "1"), own_file("t.csv", "2")], ["t (1)", "t (2)"]),
        ([own_file("sst2.csv", "1"), result()], ["sst2", "sst2 (own)"]),
        ([own_file("a.csv", "1"), own_file("b.csv", "1")], ["a", "b"]),
        ([own_file("a.csv", "1"), replace(own_file("b.csv", "1", "no_demos"), finished=9)], ["b"]),
    ],
)
def test_own_datasets_go_by_their_names(results, names):
    assert sorted({row["dataset"] for row in report_of(results).scores}) == names


def test_own_and_shipped_data_at_their_own_caps_are_one_series():
    own = study(datasets=["custom"], dataset_name="tickets", icl_max_input_tokens=None)
    report = report_of([*own, *study(icl_max_input_tokens=254)])
    (model,) = report.models
    assert (model.model, [*model.effects["labels"].basis.datasets]) == ("m", ["sst2", "tickets"])
    capped = {row["dataset"] for row in report.scores if "=254" in row["settings"]}
    assert capped == {"sst2"}


def test_a_released_result_on_an_own_file_pairs_with_a_new_one():
    file = {"dataset": "custom", "icl_data": "tickets.csv", "icl_max_input_tokens": None}
    released = result("gold_labels", 0.8, **file)  # which records no dataset_name
    new = result("random_labels", 0.6, dataset_name="tickets", **file)
    (model,) = report_of([released, new, *study(icl_max_input_tokens=254)]).models
    assert (model.model, [*model.effects["labels"].basis.datasets]) == ("m", ["sst2", "tickets"])


def test_an_own_variant_is_described_by_its_record():
    report = report_of([*study(), result("mine", 0.7, variant_sha256="a", **OWN)])
    assert "## Shuffled\n\nThe words in random order." in report.markdown
    assert "Shuffled" in legend(report.axes("variant_mine"))
    assert report.rows("variant_mine")[0] == ["m, direct", "+10.0", "gain"]
    assert effects(report)["m", "mine_vs_random_labels"] == 10


def test_two_versions_of_a_variant_are_never_averaged():
    old = study({"mine": 0.9}, ["sst2", "mr"], variant_sha256="f", **OWN)
    new = replace(result("mine", 0.7, variant_sha256="a", **OWN), finished=5)
    report = report_of([*study(BASELINES, ["sst2", "mr"]), *old, new])
    found = {name: value for (_, name), value in effects(report).items() if "mine" in name}
    assert found == {"mine_vs_random_labels": 10, "mine-v1_vs_random_labels": 30}
    assert report.experiments["variant_mine"][0].labels["mine"] == "Shuffled, version 2"
    assert {"mine", "mine-v1"} < {row["variant"] for row in report.scores}


@pytest.mark.parametrize(
    ("models", "renames", "names"),
    [
        (["a,b2"], [], ["a", "b2"]),
        (["b*", "c (x=1, y=2)"], [], ["b1", "b2", "c (x=1, y=2)"]),
        (["c*"], ["c (x=1, y=2)=k=4"], ["k=4"]),
        (["b*"], ["b*=B"], ["B@b1", "B@b2"]),
    ],
)
def test_models_are_chosen_and_renamed(models, renames, names):
    results = [result(model=name) for name in ("a", "b1", "b2", "c (x=1, y=2)")]
    assert [found.model for found in chosen_models(results, models, renames)] == names


@pytest.mark.parametrize(
    ("models", "renames", "message"),
    [(["gtp2"], [], "--models.*gpt2"), ([], ["x=y"], "--rename names 'x'"), ([], ["gpt2="], "OLD")],
)
def test_a_wrong_choice_is_refused(models, renames, message):
    with pytest.raises(IclError, match=message):
        chosen_models([result(model="gpt2")], models, renames)


def test_the_flags_reach_every_file(tmp_path):
    scores = {"gold_labels": 0.8, "random_labels": None}
    runs = stored(tmp_path / "runs", [r for name in "abc" for r in study(scores, model=name)])
    flags = "--models a,b --rename b=Base --reference Base --metric acc --output_path"
    printed = CliRunner().invoke(app, ["report", str(runs), *flags.split(), str(tmp_path)]).output
    assert "Effects of a against Base" in printed
    models = json.loads((tmp_path / "report.json").read_text())["models"]
    assert [(m["model"], m["effects"]["labels"]["effect"]["average"]["mean"]) for m in models] == [
        ("a", 0.3),  # in macro-F1, one class scores a third and not a half
        ("Base", 0.3),
    ]
    assert "Accuracy (%)" in (tmp_path / "figures/main.svg").read_text()
    assert "(macro-F1)" not in (tmp_path / "index.html").read_text()
    rows = list(csv.DictReader((tmp_path / "scores.csv").read_text().splitlines()))
    assert {row["model"] for row in rows} == {"a", "Base"}
    assert all(row["macro_f1_low"] for row in rows)


def test_the_leaderboard_says_in_words_that_only_one_model_has_a_chat_template():
    results = [result(model="base"), result(model="tuned", chat_template_sha256="ab")]
    assert [found.reason for found in report_of(results).leaderboard.unranked] == [
        "it has no chat template, and tuned (chat) has one",
        "it has a chat template, and base has none",
    ]
