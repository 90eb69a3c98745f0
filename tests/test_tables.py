"""A new variant, selector or way to judge is one row, in `run`, `show` and `report`."""

import csv
import json
from dataclasses import replace

import pytest
from typer.testing import CliRunner

from icl_tasks.cli.main import app
from icl_tasks.protocol.method import METHODS, Method
from icl_tasks.protocol.outcome import highest
from icl_tasks.protocol.scorers import loglikelihoods
from icl_tasks.protocol.selectors import SELECTORS, Selector
from icl_tasks.protocol.variants import VARIANTS, Variant
from icl_tasks.results.reading import read_results


def shouting(demos, draw):
    return [replace(demo, input=demo.input.upper()) for demo in demos]


def nearest_in_length(pool, query, k, seed):
    return sorted(range(len(pool)), key=lambda i: abs(len(pool[i].input) - len(query.input)))[:k]


class Contrary(Method):
    summary = "The least likely option"
    ranked = True

    @staticmethod
    def judge(query, prompt, reduction, replies):
        return highest(query, [-total for total in loglikelihoods(query, prompt, replies)])


@pytest.fixture(autouse=True)
def _rows(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(VARIANTS, "shouting", Variant("In capitals", shouting, label="Capitals"))
    monkeypatch.setitem(SELECTORS, "length", Selector("Of like length", nearest_in_length))
    monkeypatch.setitem(METHODS, "contrary", Contrary())


def output(command):
    result = CliRunner().invoke(app, command.split(), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


@pytest.fixture
def study(tiny, tmp_path):
    """Runs and reports. Gives the results, the rows of scores.csv and report.json."""

    def study(*runs):
        for flags in runs:
            output(
                f"run --model_args pretrained={tiny} --device cpu --datasets sample --limit 6 "
                f"--num_fewshot 3 --metadata icl_seeds=[1,2] --output_path runs {flags}"
            )
        output("report runs")
        rows = csv.DictReader((tmp_path / "report/scores.csv").read_text().splitlines())
        report = json.loads((tmp_path / "report/report.json").read_text())
        return read_results(["runs"], option_scores=True), list(rows), report

    return study


@pytest.fixture
def show(tiny):
    return lambda words: output(f"show {words} --model_args pretrained={tiny} --num_fewshot 3")


def test_a_variant(study, show, tmp_path):
    assert show("icl_shouting_sample").partition("---\n")[2].partition("\n")[0].isupper()
    _, rows, report = study("--variants gold_labels,shouting")
    assert [row["variant"] for row in rows] == ["gold_labels", "shouting"]
    gold, shouted = (float(row["macro_f1"]) for row in rows)
    (effect,) = report["models"][0]["effects"].values()
    assert abs(effect["effect"]["average"]["mean"]) == pytest.approx(abs(shouted - gold), abs=1e-5)
    assert any("Capitals" in file.read_text() for file in tmp_path.glob("report/figures/*.svg"))


def test_a_new_version_of_a_variant_reuses_nothing(study, monkeypatch):
    study("--variants shouting")
    monkeypatch.setitem(VARIANTS, "shouting", replace(VARIANTS["shouting"], version=2))
    results, _, _ = study("--variants shouting")
    assert [result.record.variant_version for result in results] == [1, 2]


def test_a_selector(study, show):
    chosen = "--metadata icl_select=length"
    shown = [show(f"icl_gold_labels_sample --example {n} {chosen}") for n in (0, 1)]
    assert len({text.partition("---\n")[2].partition("\n")[0] for text in shown}) == 2
    _, rows, report = study(
        "--variants gold_labels", f"--variants gold_labels,random_labels {chosen}"
    )
    assert ["icl_select=length" in row["settings"] for row in rows].count(True) == 2
    assert len(rows) == 3
    assert ["labels" in model["effects"] for model in report["models"]] == [True]


def test_demonstrations_chosen_for_a_query_get_random_labels_of_their_own(run):
    settings = {"icl_select": "length", "icl_seeds": 1}
    _, lm = run("icl_no_inputs_sample", settings, limit=10)
    assert len({context.rpartition("\n\n\n")[0] for context, _ in lm.pairs}) == 10
    assert run("icl_no_inputs_sample", settings, limit=10)[1].pairs == lm.pairs


def test_a_method_with_another_judge(study, show):
    assert "(correct)" in show("icl_gold_labels_sample_contrary")
    flags = (
        "--variants gold_labels,random_labels --methods direct,contrary --metadata icl_score=sum"
    )
    (direct, contrary, *_), _, report = study(flags)
    assert (contrary.predictions.predicted == 1 - direct.predictions.predicted).all()
    assert [model["method"] for model in report["models"]] == ["direct", "contrary"]
