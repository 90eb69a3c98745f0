"""Scores and effects against the training step, the date and k."""

from dataclasses import replace
from xml.etree import ElementTree

import pytest

from helpers.made_up import BASELINES, result, study, unlogged, versions
from helpers.reports import report_of
from icl_tasks.results.naming import step_of


def rising(count, **others):
    scores = (BASELINES | {"gold_labels": 0.6 + 0.02 * index} for index in range(count))
    return [study(own, **others) for own in scores]


def checkpoints(count, name=None, folder="run"):
    return versions(
        rising(count), [f"{folder}/checkpoint-{500 * n}" for n in range(count)], name=name
    )


def course(trend):
    return [(stage.at, round(100 * stage.value.mean)) for stage in trend.stages]


@pytest.mark.parametrize(
    ("arguments", "step"),
    [
        ({"pretrained": "out/checkpoint-500"}, 500),
        ({"pretrained": "EleutherAI/pythia-70m", "revision": "step0"}, 0),
        ({"pretrained": "olmo", "revision": "stage1-step1000-tokens5B"}, 1000),
        ({"pretrained": "base/checkpoint-9", "peft": "lora/global_step_20"}, 20),
        ({"pretrained": "out/checkpoint-10_000"}, 10_000),
        ({"pretrained": "out/checkpoint-500.pt"}, 500),
        ({"pretrained": "footstep5/step-3b"}, None),
        ({"pretrained": "out/step1.5k"}, None),
        ({"pretrained": "out/checkpoint_3_12000"}, None),
        ({"pretrained": "out/checkpoint-2026-01-05"}, None),
    ],
)
def test_the_step_is_read_from_the_model(arguments, step):
    assert step_of({"arguments": arguments}) == step


@pytest.mark.parametrize("name", [None, "mine"])
def test_checkpoints_of_a_run_are_one_series(name):
    (history,) = report_of(checkpoints(3, name)).history
    assert (history.name, history.axis) == (name or "run", "step")
    assert course(history.scores["gold_labels"]) == [(0, 60), (500, 62), (1000, 64)]
    assert course(history.effects["labels"]) == [(0, 0), (500, 2), (1000, 4)]


@pytest.mark.parametrize("name", [None, "mine"])
def test_a_step_can_be_given(name):
    results = versions(rising(2), ["out/late", "out/early"], name=name)
    steps = {"out/late": 90, "out/early": 7}
    told = [replace(r, step=steps[r.model_identity["arguments"]["pretrained"]]) for r in results]
    (history,) = report_of(told).history
    assert course(history.effects["labels"]) == [(7, 2), (90, 0)]


def test_two_runs_and_two_conditions_are_never_joined():
    spaced = versions(rising(2, icl_separator="space"), ["a/checkpoint-0", "a/checkpoint-500"])
    results = [*checkpoints(3, folder="a"), *checkpoints(2, folder="b"), *spaced]
    found = {h.name: len(h.effects["labels"].stages) for h in report_of(results).history}
    assert found == {"a": 3, "a (icl_separator=space)": 2, "b": 2}


def test_runs_that_start_from_two_checkpoints_are_never_joined():
    results = [*checkpoints(3, folder="from-step500"), *checkpoints(2, folder="from-step900")]
    found = {h.name: len(h.effects["labels"].stages) for h in report_of(results).history}
    assert found == {"from-step500": 3, "from-step900": 2}


def test_paths_that_only_end_alike_are_no_releases():
    paths = [f"seed{n}/out/final" for n in range(5)]
    report = report_of(versions(rising(5), paths, range(5), name="out/final"))
    assert not report.history
    assert len(report.experiments["main"][0].clusters) == 5
    overwritten = report_of(versions(rising(2), paths[:1] * 2, range(2), name="out/final"))
    assert [history.axis for history in overwritten.history] == ["date"]


def test_releases_of_a_name_go_by_date_and_share_their_datasets():
    studies = rising(3)
    studies[2] += study(dict.fromkeys(BASELINES, 0.1), ["mr"])
    (history,) = report_of(versions(studies, ["out"] * 3, [40, 0, 9], "mine")).history
    found = [(at[5:10], value) for at, value in course(history.scores["gold_labels"])]
    assert found == [("01-01", 62), ("01-10", 64), ("02-10", 60)]
    assert history.scores["gold_labels"].left_out == ["mr"]


def test_a_checkpoint_on_other_examples_is_named_and_not_drawn():
    studies = [*rising(2), study(n=50)]
    (history,) = report_of(versions(studies, [f"r/step{n}" for n in range(3)])).history
    assert course(history.effects["labels"]) == [(0, 0), (1, 2)]
    assert history.effects["labels"].left_out == ["r/step2"]


def test_twenty_checkpoints_have_a_band_and_crowd_no_other_figure():
    report = report_of([*checkpoints(20), *study(model="other")])
    (panel,) = report.experiments["main"]
    ends = ["run/checkpoint-0", "run/checkpoint-9500"]
    assert [cluster.model for cluster in panel.clusters] == ["other", *ends]
    assert [comparison.model for comparison in report.comparisons] == ends
    plots = {axes.get_title("left")[4:].replace("\n", " "): axes for axes in report.axes("step_1")}
    line, (band,) = plots["Effect: Labels"].lines[0], plots["Effect: Labels"].collections
    assert list(line.get_xdata()) == list(range(0, 10_000, 500))
    assert line.get_ydata() == pytest.approx(range(0, 40, 2))
    last = report.history[0].effects["labels"].stages[-1].value
    assert band.get_paths()[0].vertices[:, 1].max() == pytest.approx(100 * last.high)


def test_a_history_is_written_without_predictions_and_removed_when_stale(tmp_path):
    report_of(unlogged(versions(rising(2), ["a", "a"], [0, 9], "m"))).write(tmp_path)
    assert "2026-01-10" in "".join(
        ElementTree.parse(tmp_path / "figures/date_1.svg").getroot().itertext()
    )
    report_of([result()]).write(tmp_path)
    assert not list(tmp_path.glob("figures/date_*"))


def test_the_figure_over_k_has_k_as_its_axis():
    report = report_of([*study(), result(right=0.7, k=4), result(right=0.9, k=32)])
    (axes,) = report.axes("k")
    assert (axes.get_xlabel(), list(axes.get_xticks())) == ("Demonstrations (k)", [0, 4, 16, 32])
    assert axes.lines[1].get_xydata().round().tolist() == [[4, 70], [16, 80], [32, 90]]
