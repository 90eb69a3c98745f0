"""A family of experiments that is defined in this one file works everywhere, with no other edit."""

import json
from dataclasses import dataclass, replace
from pathlib import Path
from typing import ClassVar

import numpy as np
import pytest
from pydantic import Field, PositiveInt
from typer.testing import CliRunner

import icl_tasks
from icl_tasks.analysis.estimator import COLUMNS, estimates
from icl_tasks.analysis.intervals import SCORE, interval
from icl_tasks.cli.main import app
from icl_tasks.errors import IclError
from icl_tasks.protocol.experiment import Experiment
from icl_tasks.protocol.intervention import INTERVENTIONS, Intervention
from icl_tasks.protocol.method import METHODS, WITH_ERROR, Method, Metric
from icl_tasks.protocol.outcome import Outcome
from icl_tasks.protocol.prompts import Prompter
from icl_tasks.protocol.settings import Settings
from icl_tasks.report import document, wording
from icl_tasks.report.document import Cell, Section, Table, section
from icl_tasks.report.figure import Figure, Line, Look, Plot, Point
from icl_tasks.results.reading import read_results
from model_adapters.parts import find_blocks

TASK = "icl_gold_labels_sample_recency"


class RecencySettings(Settings):
    depths: PositiveInt = Field(2, description="a positive whole number")


@dataclass(frozen=True, kw_only=True)
class RecencyOutcome(Outcome):
    correct_by_depth: list[bool]


class Recency(Experiment):
    """Also asks each query after only the last 1, 2, ... `icl_depths` demonstrations."""

    def trial(self, query, seed):
        trial = super().trial(query, seed)
        prompter = Prompter(trial.demos, self.format)
        prompts = [prompter.prompt(trial.query, 1 + n) for n in range(self.settings.depths)]

        def judge(replies):
            outcomes = (self.method.judge(trial.query, p, "mean", replies) for p in prompts)
            correct = [outcome.correct for outcome in outcomes]
            return RecencyOutcome(**vars(trial.judge(replies)), correct_by_depth=correct)

        return replace(trial, judge=judge, shared=[r for p in prompts for r in p.requests])


class RecencyMethod(Method):
    summary = "The direct method, and again with only the last demonstrations"
    settings = RecencySettings
    default_k = 4
    arrays: ClassVar = {"correct_by_depth": ("depth",)}

    def check(self, task, settings, flags):
        if settings.depths > (k := flags.k or self.default_k):
            raise IclError(f"{task.label} has only {k} demonstrations. Lower icl_depths.")

    def experiment(self, setup):
        return setup.build(Recency)

    def shown(self, trial, sections):
        return sections | {"At depth 1": trial.shared[0].context}

    def metrics(self, values):
        by_depth = np.moveaxis(values.get("correct_by_depth", np.empty((0, 0, 0))), 2, 0)
        metrics = {f"acc_depth_{n}": Metric(t, WITH_ERROR, True) for n, t in enumerate(by_depth, 1)}
        return super().metrics(values) | metrics


class Gain(Intervention):
    """Multiplies the feed-forward output of the first layer."""

    arguments: ClassVar = {"gain": None}

    def applied(self, lm, group):
        module = find_blocks(lm.model)[0].mlp
        return module.register_forward_hook(lambda _, __, output: self.values["gain"] * output)


def recency_section(runs):
    """Draws the accuracy by depth, and pairs each gain with the intact model."""
    all_series = [series for series in runs.series if series.key.method == "recency"]
    lines, rows, frame = [], [], []
    for series in all_series:
        correct = series.runs[0].result.predictions.arrays["correct_by_depth"]
        by_depth = np.moveaxis(correct.values, correct.axes.index("depth"), 0)
        points = [Point(n, interval(t, scale=SCORE)) for n, t in enumerate(by_depth, start=1)]
        lines.append(Line(Look(series.name), points))
        if "gain" in series.settings:
            (intact,) = (s for s in all_series if s.key == series.key.without({"gain"}))
            scores = estimates([series, intact], 4, {"gold_labels": 1})
            change = scores[series].minus(scores[intact])
            rows.append([Cell(series.name), wording.difference_cell(change.interval)])
            frame.append({"model": series.name} | change.row())
    figure = Figure("recency", "By depth", [Plot("Accuracy", "Depth", "Accuracy (%)", lines)])
    table = Table("Gains", ("Model", "Minus intact"), rows)
    data = {"recency": {line.look.name: [p.value for p in line.points] for line in lines}}
    return Section("recency", "Recency", "", [figure, table], [table], data, {"gains": frame})


@pytest.fixture(autouse=True)
def _the_family(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(METHODS, "recency", RecencyMethod())
    monkeypatch.setitem(INTERVENTIONS, "gain", Gain)
    section("recency", gains=("model", *COLUMNS))(recency_section)
    yield
    del document.SECTIONS["recency"]


def output(command):
    result = CliRunner().invoke(app, command.split(), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def test_lm_eval_gives_its_metrics_and_logs_its_axis(run):
    def rule(pair, tokens):
        """Prefers `positive` after exactly two demonstrations, and else `negative`."""
        is_disliked = ("positive" in pair[1]) != (pair[0].count("\n\n\n") == 2)
        return -(1.0 + is_disliked) * len(tokens)

    found, _ = run(TASK, {"icl_depths": 3, "icl_seeds": [1, 2]}, rule, limit=7)
    samples, scores = found["samples"][TASK], found["results"][TASK]
    positive = [sample["target"] == "positive" for sample in samples]
    assert [scores[f"acc_depth_{n},none"] for n in (1, 2, 3)] == pytest.approx(
        [1 - np.mean(positive), np.mean(positive), 1 - np.mean(positive)]
    )
    assert [sample["doc"]["outcomes"][1]["values"]["correct_by_depth"] for sample in samples] == [
        [not is_positive, is_positive, not is_positive] for is_positive in positive
    ]
    assert found["n-shot"][TASK] == 4
    assert found["configs"][TASK]["metadata"]["icl_depths"] == 3


def test_its_setting_is_checked_and_no_other_method_records_it(run, caplog):
    with pytest.raises(IclError, match="icl_depths must be a positive whole number, not 0"):
        run(TASK, {"icl_depths": 0})
    with pytest.raises(IclError, match="has only 4 demonstrations"):
        run(TASK, {"icl_depths": 5})
    found, _ = run("icl_gold_labels_sample", {"icl_depths": 3})
    assert "icl_depths" not in found["configs"]["icl_gold_labels_sample"]["metadata"]
    assert "the method recency read icl_depths" in caplog.text


def test_list_and_show(tiny):
    assert "icl_<variant>_<dataset>_recency" in output("list")
    shown = output(f"show {TASK} --model_args pretrained={tiny}")
    assert "4 of 4 demonstrations" in shown
    assert shown.partition("--- At depth 1 ---")[2].count("\n\n\n") == 1


def test_run_stores_it_by_its_setting_and_reuses_it(tiny):
    command = (
        f"run --model_args pretrained={tiny} --device cpu --datasets sample --limit 6 "
        "--variants gold_labels --output_path runs --metadata icl_seeds=[1,2]"
    )
    output(f"{command} --methods direct --num_fewshot 2")
    output(f"{command} --methods recency")
    output(f"{command},icl_depths=3 --methods recency")
    assert "To run: 0." in output(f"{command} --methods recency")
    results = read_results(["runs"])
    (direct,) = (result for result in results if result.record.method == "direct")
    by_depths = {getattr(r.record, "icl_depths", 2): r for r in results if r.task == TASK}
    assert ["acc_depth_3" in by_depths[n].scores for n in (2, 3)] == [False, True]
    assert by_depths[2].scores["acc_depth_2"] == by_depths[3].scores["acc_depth_2"]
    assert "acc_depth_1" not in direct.scores


def test_it_grows_and_works_in_report_load_and_check(tiny):
    def study(folder, seeds):
        for arguments in ("", ",gain=-3"):
            output(
                f"run --model_args pretrained={tiny}{arguments} --device cpu --datasets sample "
                "--limit 11 --variants gold_labels --methods direct,recency --num_fewshot 4 "
                f"--output_path {folder} --metadata icl_seeds={seeds}"
            )

    study("runs", "[1,2]")
    study("runs", "[3]")
    study("baseline", "[1,2,3]")
    results = icl_tasks.load("runs")
    scores = results.only(method="recency").scores.set_index("settings").macro_f1
    assert (len(scores), set(results.scores.seeds)) == (2, {"1 2 3"})
    changed, intact = (scores[scores.index.str.contains("gain=-3") == b].item() for b in (1, 0))
    (gain,) = results.gains.itertuples()
    assert gain.model.endswith(" (gain=-3)")
    assert gain.low < gain.estimate == pytest.approx(changed - intact)
    assert gain.estimate != 0

    assert "Minus intact" in output("report runs")
    reported = json.loads(Path("report/report.json").read_text())
    at_once = [result.scores for result in read_results(["baseline"]) if result.task == TASK]
    at_once = [[r["acc_depth_1"], r["acc_depth_2"]] for r in at_once]
    drawn = [[point["mean"] for point in line] for line in reported["recency"].values()]
    assert np.allclose(sorted(drawn), sorted(at_once))
    assert reported["leaderboard"] == {"boards": [], "unranked": []}  # no model against itself
    assert set(results.means.method) == {"direct"}
    assert "tables/recency-gains.tex" in Path("report/index.html").read_text("utf-8")
    assert "Depth" in Path("report/figures/recency.svg").read_text("utf-8")

    summary = output("check runs --baseline baseline")
    rows = [line.split(" | ") for line in summary.splitlines() if TASK in line]
    assert [(row[0], row[7]) for row in rows] == [("| ok", "+0.000")] * 2
