"""Thresholds on effects in `icl-eval check`."""

from pathlib import Path

import pytest
from typer.testing import CliRunner

import icl_tasks
from helpers.made_up import result, stored, study
from icl_tasks.cli.main import app
from icl_tasks.errors import IclError

FLAT = {"no_demos": 0.5, "gold_labels": 0.6, "random_labels": 0.6}


@pytest.fixture
def check(tmp_path, monkeypatch):
    """The label effect is 20 points by the direct method, and 0 by the channel method."""
    monkeypatch.chdir(tmp_path)
    stored(Path("runs"), study(datasets=("sst2", "rte")) + study(FLAT, method="channel"))

    def check(threshold):
        Path("least.yaml").write_text(f"thresholds: [{{{threshold}}}]")
        words = ["check", "runs", "--thresholds", "least.yaml"]
        outcome = CliRunner().invoke(app, words, catch_exceptions=False)
        return outcome.exit_code, [line for line in outcome.stdout.split("\n") if "`m`" in line]

    return check


def test_an_effect_is_held_to_its_threshold_by_every_method(check):
    code, (channel, direct) = check("effect: labels, at_least: 0.15")
    assert code == 1
    assert channel.startswith("| **dropped** | `m` | `labels effect` (`channel`) | 16 | macro_f1")
    assert direct.startswith("| ok | `m` | `labels effect` (`direct`) | 16 | macro_f1 | 0.200 |")


def test_it_has_the_interval_of_the_report(check):
    _, (row,) = check("effect: labels, at_least: 0, task: 'icl_*_channel'")
    effects = icl_tasks.load("runs").effects.set_index(["effect", "method"])
    low, high = effects.loc[("labels", "channel"), ["low", "high"]]
    assert f"| {low:+.3f} to {high:+.3f} |" in row


@pytest.mark.parametrize(
    ("threshold", "code", "verdict"),
    [
        ("effect: labels, at_least: 0.05, task: 'icl_*_rte'", 0, "ok"),
        ("effect: labels, at_least: 0.22, task: 'icl_*_rte'", 0, "within noise"),
        ("effect: labels, at_least: 0.22, task: 'icl_*_rte', exact: true", 1, "dropped"),
        ("effect: demonstrations, at_least: 0.2, task: '*_rte', num_fewshot: 16", 0, "ok"),
        ("effect: labels, at_least: 0.05, num_fewshot: 4", 1, "missing"),
        ("effect: task_learning, at_least: -0.05", 1, "missing"),
        ("effect: labels, at_least: 0, task: '*_rte', metric: bleu", 1, "not comparable"),
    ],
)
def test_verdicts(check, threshold, code, verdict):
    ended, (row,) = check(threshold)
    assert (ended, row.split("|")[1].strip(" *")) == (code, verdict)


def test_an_effect_is_found_when_only_one_of_its_variants_has_grown(check):
    stored(Path("runs"), [result(right=0.6, method="channel", n=200, grown_from=[])])
    code, (channel, _) = check("effect: labels, at_least: 0.15")
    assert (code, "**dropped**" in channel) == (1, True)


def test_only_the_k_that_is_named_is_checked(check):
    stored(Path("runs"), study({"gold_labels": 0.6, "random_labels": 0.6}, ["rte"], k=0))
    assert check("effect: labels, at_least: 0.15, task: '*_rte', num_fewshot: 16")[0] == 0


@pytest.mark.parametrize(
    ("threshold", "cause"),
    [
        ("effect: labels, at_least: 5", "a fraction"),
        ("effect: label, at_least: 0.05", "no effect 'label', only demonstrations, labels"),
        ("at_least: 0.05", "name a task or an effect"),
    ],
)
def test_a_bad_threshold_is_refused(check, threshold, cause):
    with pytest.raises(IclError, match=cause):
        check(threshold)
