"""A new variant, selector or scorer is one function and one row, in `run`, `show` and `report`."""

import csv
import json
from dataclasses import replace

import pytest
from typer.testing import CliRunner

from icl_tasks.cli.main import app
from icl_tasks.protocol.outcome import Outcome, highest
from icl_tasks.protocol.scorers import SCORERS, Measure, Scorer, loglikelihoods
from icl_tasks.protocol.selectors import SELECTORS, Selector
from icl_tasks.protocol.tokens import Request
from icl_tasks.protocol.variants import VARIANTS, Variant
from icl_tasks.results.reading import read_results


def shouting(demos, draw):
    return [replace(demo, input=demo.input.upper()) for demo in demos]


def nearest_in_length(pool, query, k, seed):
    return sorted(range(len(pool)), key=lambda i: abs(len(pool[i].input) - len(query.input)))[:k]


def least_likely(query, prompt, reduction, replies):
    return highest(query, [-total for total in loglikelihoods(query, prompt, replies)])


class Generation(Request):
    @property
    def arguments(self):
        return self.context, {"until": ["\n"], "max_gen_toks": 2}


def generations(prompt):
    first = prompt.requests[0]
    return [Generation(first.prefix, first.rest, "", 0, prompt.length)]


def written(query, prompt, reduction, replies):
    return Outcome(query.options, query.answer, replies[generations(prompt)[0]].strip())


@pytest.fixture(autouse=True)
def _rows(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(VARIANTS, "shouting", Variant("In capitals", shouting, label="Capitals"))
    monkeypatch.setitem(SELECTORS, "length", Selector("Of like length", nearest_in_length))
    monkeypatch.setitem(SCORERS, "contrary", Scorer("The least likely option", least_likely))
    astray = {"astray": Measure(lambda o: o.prediction not in o.options, higher_is_better=False)}
    writing = Scorer("What it writes", written, generations, "generate_until", measures=astray)
    monkeypatch.setitem(SCORERS, "writing", writing)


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


def test_a_scorer(study, show):
    assert "(correct)" in show("icl_gold_labels_sample_contrary")
    flags = (
        "--variants gold_labels,random_labels --methods direct,contrary --metadata icl_score=sum"
    )
    (direct, contrary, *_), _, report = study(flags)
    assert (contrary.predictions.predicted == 1 - direct.predictions.predicted).all()
    assert [model["method"] for model in report["models"]] == ["direct", "contrary"]


def test_a_scorer_that_generates(study, show):
    assert "'until'" in show("icl_gold_labels_sample_writing")
    (result,), (row,), _ = study("--variants gold_labels --methods writing")
    # Two tokens of a random model are never a label.
    assert (result.scores["astray"], result.scores["acc"], row["method"]) == (1, 0, "writing")
    assert result.predictions.option_scores is None
    assert (result.predictions.predicted == 2).all()
