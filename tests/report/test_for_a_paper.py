"""The page as a paper's reviewer reads it: verdicts, caveats, labels and single panels."""

import copy
import json
import pickle
import re
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from typer.testing import CliRunner

import icl_tasks
from helpers import golden_inputs
from helpers.made_up import BASELINES, result, stored, study, versions
from helpers.reports import report_of
from icl_tasks.cli.main import app
from icl_tasks.report.folder import figures_of
from icl_tasks.report.plotter import draw

GOLDEN = Path(__file__).parents[1] / "golden"
SETTINGS = {"icl_separator": "space", "icl_overflow": "tokens", "icl_score": "sum"}


def report(runs, *flags):
    words = ["report", str(runs), "--output_path", str(runs / "site"), *flags]
    return CliRunner().invoke(app, words, catch_exceptions=False, env={"COLUMNS": "300"}).output


def svg_texts(path):
    return [text.strip() for text in ElementTree.parse(path).getroot().itertext() if text.strip()]


def test_one_seed_gives_no_verdict_and_says_why():
    results = study(datasets=["sst2", "mr"], icl_seeds=[1])
    results += study({"gold_labels": 1, "random_labels": 0}, ["odd"], icl_seeds=[1])
    results += study({"gold_labels": 0.2, "random_labels": 0.9}, model="other", icl_seeds=[1])
    made = report_of(results)
    labels = made.models[0].effects["labels"]
    assert labels.effect.average.low > 0
    assert ([*labels.basis.marks], labels.effect.departures) == (["one_seed"], {})
    for anchor in ("summary", "effects", "comparisons"):
        readings = {row[-1] for row in made.rows(anchor) if not re.match(r"[-+\d]|$", row[-1])}
        assert readings == {"no verdict"}, anchor
    assert [row[-1] for row in made.rows("leaderboard")] == ["", "no verdict"]
    assert "Run three seeds or more" in made.markdown
    assert set(made.frames.effects.marks) == {"one_seed"}


def test_one_seed_is_enough_where_seeds_choose_no_demonstrations():
    made = report_of(study(icl_seeds=[1], icl_select="bm25"))
    assert made.rows("summary")[0][-1] == "gold is higher"
    assert {row.marks for row in made.scores} == {""}


@pytest.mark.parametrize(
    ("constant", "said"),
    [("b", "on b"), ("bd", "on b and d"), ("abde", "on all but c"), ("abcde", "on all 5 datasets")],
)
def test_a_caveat_on_a_mean_names_its_datasets(constant, said):
    results = [result(right=None if name in constant else 0.8, dataset=name) for name in "abcde"]
    made = report_of([*results, *study({"random_labels": 0.6}, "abcde")])
    assert f"`one class {said}`" in made.markdown
    assert f">one class {said}</span>" in made.files["index.html"]
    assert f"That is so {said}." in made.files["tables/summary-classification-macro-f1.tex"]
    assert f"◊ one class {said}".encode() in made.files["figures/main.svg"]


def test_many_arguments_make_a_short_label_that_the_notes_spell_out():
    results = [*study(datasets=["sst2", "mr"]), *study(**SETTINGS)]
    made = report_of([*results, *study(**SETTINGS | {"icl_score": "mean"})])
    labels = [f"m (icl_score={score} and 2 more)" for score in ("mean", "sum")]
    assert [model.model for model in made.models] == ["m", *labels]
    spelt = "m (icl_overflow=tokens, icl_score=sum, icl_separator=space)."
    assert f"**{labels[1]}**: {spelt}" in made.markdown


def test_a_history_names_its_releases_and_their_dates():
    made = report_of(versions([study()] * 3, ["o/alpha", "o/beta", "o/rc"], [9, 0, 40], "mine"))
    texts = [text.get_text() for text in made.axes("date_1")[0].texts]
    assert texts == ["beta\n2026-01-01", "alpha\n2026-01-10", "rc\n2026-02-10"]


def test_one_panel_has_a_columns_width_and_its_footnote_is_printed(tmp_path):
    results = study(BASELINES, ["sst2", "copa"], data_as_published=False)
    printed, figures = (
        report(stored(tmp_path, results), "--panel", "main:b"),
        tmp_path / "site/figures",
    )
    whole, alone = (svg_texts(figures / name) for name in ("main.svg", "main.b.svg"))
    assert ElementTree.parse(figures / "main.b.svg").getroot().get("width") == f"{3.25 * 72:g}pt"
    assert any(text.startswith("(b) Multiple choice") for text in whole)
    assert {"Accuracy (%)", "Gold labels", "Chance"} <= {*alone}
    assert ["95%" in "".join(texts) for texts in (whole, alone)] == [True, False]
    assert "Classification" not in "".join(alone)
    caption = re.search("figures/main.b.pdf: (.*)", printed)[1]
    assert caption.startswith("Vertical lines are 95% intervals. ≠ not as published.")
    assert "sst2" not in caption
    for wrong, message in (("mian", "Did you mean main"), ("main:c", "It has a, b")):
        with pytest.raises(icl_tasks.IclError, match=message):
            report(tmp_path, "--panel", wrong)
    report(tmp_path)
    assert not list(figures.glob("main.b.*"))


def test_long_names_stay_distinct_and_inside_a_single_panel():
    name = "deepseek-ai/DeepSeek-R1-Distill-Qwen-32B-Instruct-GPTQ-Int{}"
    made = report_of([r for bits in range(10) for r in study(model=name.format(bits))])
    drawn = draw(figures_of(made._sections)["main"], as_panel=True)
    labels = drawn.axes[0].texts
    assert {label.get_text()[-4:] for label in labels} == {f"Int{bits}" for bits in range(10)}
    boxes = [label.get_window_extent() for label in labels]
    assert min(box.y0 for box in boxes) >= 0
    assert not any(one.overlaps(other) for one, other in pairwise(boxes))


def test_empty_frames_have_their_columns_and_can_be_queried(tmp_path):
    results = icl_tasks.load(stored(tmp_path, study()))
    for frame in (results.comparisons, results.only(variant="gold_labels").effects):
        assert frame[frame.marks.str.contains("one_class")].estimate.round(2).empty


def test_results_can_be_pickled_and_copied(tmp_path):
    results = icl_tasks.load(stored(tmp_path, study()))
    expected = results.effects
    for again in (pickle.loads(pickle.dumps(results)), copy.deepcopy(results)):
        assert again.only(model="m").effects.equals(expected)


def test_two_wordings_of_a_file_count_their_examples_once():
    def worded(name, wording):
        rows = {"fingerprints": np.arange(100, dtype=np.uint64)}
        named = {"dataset_name": name, "evaluation_sha256": wording}
        results = study(BASELINES, ["custom"], **named)
        return [replace(r, predictions=replace(r.predictions, **rows)) for r in results]

    reports = report_of(worded("a", "1")), report_of(worded("a", "1") + worded("b", "2"))
    one, both = (made.frames.effects.set_index("effect").loc["labels"] for made in reports)
    assert ["**shared examples**: " in made.markdown for made in reports] == [False, True]
    assert (both.datasets, both.examples, both.marks) == (2, 100, "shared_examples")
    assert (both.low, both.high) == pytest.approx((one.low, one.high))


@pytest.mark.parametrize(
    ("case", "frame", "query", "path"),
    [
        ("variants", "leaderboard", "rank == 1", "leaderboard/boards/0/places/0/score"),
        ("variants", "means", "figure == 'inputs'", "experiments/inputs/0/clusters/0/bars/0/score"),
        ("history", "history", "step == 500", "history/0/scores/gold_labels/stages/1/value"),
        ("choices", "selections", "k == 16", "selections/0/gaps/gold_labels/difference/average"),
        ("choices", "published", "k == 16", "published/0/score"),
        (
            "mechanisms",
            "ablations",
            "ablate == 'L0H1'",
            "mechanisms/ablations/0/score/rows/3/value",
        ),
    ],
)
def test_load_has_the_frames_of_the_report(case, frame, query, path, tmp_path):
    rows = getattr(
        icl_tasks.load(golden_inputs.write(tmp_path / "r", getattr(golden_inputs, case)())), frame
    )
    reported = json.loads((GOLDEN / case / "report.json").read_text())
    for key in path.split("/"):
        reported = reported[int(key) if key.isdecimal() else key]
    first = rows.query(query).iloc[0]
    assert {"mean": first.estimate, "low": first.low, "high": first.high} == pytest.approx(reported)
