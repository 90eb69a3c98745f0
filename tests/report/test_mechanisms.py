"""The section on mechanisms: on made-up results, and on those of a tiny model."""

import json
from dataclasses import replace
from unittest.mock import ANY

import numpy as np
import pytest
from typer.testing import CliRunner

import icl_tasks
from helpers.made_up import result, stored, study, unlogged
from helpers.reports import lines, read_report, report_of
from icl_tasks.analysis.intervals import DIFFERENCE, Scale, interval
from icl_tasks.cli.main import app
from icl_tasks.experiments.induction import HeadScores, heads_path
from icl_tasks.results.identity import default_name, model_identity
from icl_tasks.results.reading import read_results
from icl_tasks.results.result import Array


def ablated(ablate, gold, random=None, ablation=None, datasets=("sst2",), **others):
    arguments = {"pretrained": "m", "ablate": ablate} | ({"ablation": ablation} if ablation else {})
    identity = {"back_end": "hf", "arguments": arguments, "weights": {}}
    variants = {"gold_labels": gold} | ({"random_labels": random} if random else {})
    found = study(variants, datasets, model=default_name(identity), **others)
    return [replace(own, model_identity=identity) for own in found]


def knocked_out(knockout, layers, gold, random, **others):
    arguments = {"pretrained": "m", "knockout": knockout, "knockout_layers": layers}
    identity = model_identity("hf-icl", arguments, {})
    variants = {"gold_labels": gold, "random_labels": random}
    found = study(variants, model=default_name(identity), **others)
    return [replace(own, model_identity=identity) for own in found]


def vector(by_block, blocks, variant="gold_labels", dataset="sst2", **others):
    found = result(variant, by_block[blocks[0]], dataset, method="task_vector", **others)
    scores = found.scores | {f"acc_layer_{block}": own for block, own in enumerate(by_block)}
    chosen = np.array(blocks)[:, None].repeat(found.example_count, axis=1)
    predictions = replace(found.predictions, arrays={"block": Array(("seed", "example"), chosen)})
    return replace(found, task=f"icl_task_vector_{dataset}", scores=scores, predictions=predictions)


def right(found):
    return (found.predictions.answers == found.predictions.predicted).astype(float)


def in_points(*intervals):
    return tuple(own and round(100 * own.mean, 6) for own in intervals)


def rows(sweep):
    return {r.ablate: in_points(r.value, r.minus_whole, r.minus_control) for r in sweep.rows}


def cells(report, title):
    return report.rows("mechanisms", title)


def test_ablations_stand_against_the_whole_model_and_their_control():
    whole, top = study(), ablated("induction:3", 0.56, 0.54)
    others = [*ablated("control:3", 0.78, 0.6), *ablated("induction:10", 0.5, 0.5)]
    found = report_of([*whole, *top, *others, *ablated("L0H1", 0.7, 0.6)], "acc")
    (own,) = found.mechanisms.ablations
    assert list(rows(own.score).items()) == [
        ("none", (80, None, None)),
        ("induction:3", (56, -24, -22)),
        ("control:3", (78, -2, None)),
        ("induction:10", (50, -30, None)),
        ("L0H1", (70, -10, None)),
    ]
    assert rows(own.labels)["induction:3"] == (2, -18, -16)
    _, gold, random = map(right, whole)
    paired = right(top[0]) - right(top[1]) - (gold - random)
    expected = interval(paired, scale=Scale("contrast", -2, 2))
    assert own.labels.rows[1].minus_whole == pytest.approx(vars(expected))
    assert cells(found, "Gold minus random labels")[1] == [
        *("induction:3", "+2.0", "-18.0", "-16.0", "below control")
    ]
    score, labels = map(lines, found.axes("ablation_1"))
    assert score == {"Induction heads": [(0, 80), (3, 56), (10, 50)], "Control": [(0, 80), (3, 78)]}
    assert labels["Control"] == [(0, 20), (3, 18)]


def test_kinds_ways_of_ablating_and_ks_are_kept_apart():
    both = ("sst2", "copa")
    results = [
        *study(datasets=both),
        *study({"gold_labels": 0.7}, ["antonym"], free_answers=True),
        *study({"gold_labels": 0.66}, k=4),
        *ablated("induction:3", 0.6, datasets=both),
        *ablated("induction:3", 0.1, datasets=["antonym"], free_answers=True),
        *ablated("induction:3", 0.64, k=4),
        *ablated("control:3", 0.76, ablation="mean"),
    ]
    found = report_of(results).mechanisms.ablations
    assert {(s.kind, s.metric, s.k, s.ablation): rows(s.score).popitem()[1] for s in found} == {
        ("classification", "macro_f1", 16, "zero"): (60, -20, None),
        ("classification", "macro_f1", 4, "zero"): (64, -2, None),
        ("classification", "macro_f1", 16, "mean"): (76, -4, None),
        ("multiple_choice", "acc", 16, "zero"): (60, -20, None),
        ("free_answer", "acc", 16, "zero"): (10, -60, None),
    }
    assert not any(own.labels for own in found)


def test_all_rows_are_on_the_same_examples_and_the_rest_is_named():
    results = [
        *study({"gold_labels": 0.8}, ["sst2", "mr"]),
        *study({"gold_labels": 0.2}, ["rte"]),
        *ablated("induction:3", 0.6),
        *ablated("induction:3", 0.5, datasets=["mr"]),
        *ablated("control:3", 0.7, n=20),
    ]
    found = report_of(results)
    (own,) = found.mechanisms.ablations
    assert rows(own.score) == {"none": (80, None, None), "induction:3": (55, -25, None)}
    assert own.score.left_out == ["rte", "ablate=control:3"]
    by_dataset = cells(found, "Score with gold labels, by dataset")
    assert by_dataset == [["mr", "80.0", "50.0"], ["sst2", "80.0", "60.0"]]


@pytest.mark.parametrize("other", [{"icl_seeds": [1, 2]}, {"icl_separator": "space"}, {"k": 4}])
def test_an_ablation_under_other_settings_is_not_paired(other):
    assert not report_of([*study(), *ablated("induction:3", 0.5, **other)]).mechanisms.ablations


def test_knockouts_stand_by_depth_and_labels_against_the_control_of_their_layers(tmp_path):
    results = [
        *study(),
        *knocked_out("labels", "all", 0.5, 0.5),
        *knocked_out("labels", "10-11", 0.56, 0.52),
        *knocked_out("control", "10-11", 0.78, 0.58),
        *knocked_out("inputs", "10-11", 0.7, 0.6),
        *knocked_out("labels", "2-9", 0.8, 0.62),
    ]
    found = report_of(results, "acc")
    assert cells(found, "Score with random labels") == [
        ["none", "60.0", "", "", ""],
        ["labels, 2-9", "62.0", "+2.0", "", ""],
        ["labels, 10-11", "52.0", "-8.0", "-6.0", ANY],
        ["control, 10-11", "58.0", "-2.0", "", ""],
        ["inputs, 10-11", "60.0", "+0.0", "", ""],
        ["labels, all", "50.0", "-10.0", "", ""],
    ]
    assert cells(found, "Gold minus random labels")[2][1:4] == ["+4.0", "-16.0", "-16.0"]
    gold = lines(found.axes("knockout_1")[0])
    assert {name: [(round(x), y) for x, y in line] for name, line in gold.items()} == {
        "Whole model": [(0, 80)],
        "Labels knocked out": [(1, 80), (2, 56), (3, 50)],
        "Control for labels": [(2, 78)],
        "Inputs knocked out": [(2, 70)],
    }
    loaded = icl_tasks.load(stored(tmp_path, results))
    frame = loaded.knockouts.query("statistic == 'gold' and knockout == 'labels'")
    assert frame.knockout_layers.tolist() == ["2-9", "10-11", "all"]
    assert frame.estimate.tolist() == pytest.approx([0.8, 0.56, 0.5], abs=1e-3)
    assert "knockout" not in loaded.leaderboard.to_string()


@pytest.mark.parametrize(("seeds", "verdict"), [([1], "no verdict"), ([1, 2, 3], "below control")])
def test_one_draw_of_a_control_gets_no_verdict_though_retrieval_needs_no_seeds(seeds, verdict):
    settings = {"icl_select": "bm25", "icl_seeds": seeds}
    of_heads = [*ablated("induction:3", 0.3, **settings), *ablated("control:3", 0.8, **settings)]
    of_tokens = [
        *knocked_out("labels", "all", 0.3, 0.3, **settings),
        *knocked_out("control", "all", 0.8, 0.6, **settings),
    ]
    for results in (of_heads, of_tokens):
        found = report_of([*study(**settings), *results])
        assert cells(found, "Score with gold labels")[1][-1] == verdict
    assert [result.has_one_draw for result in of_heads] == [False, seeds == [1]]


def test_each_kind_of_head_has_its_own_control():
    shares = {"induction": 0.6, "control": 0.78, "function": 0.5, "function_control": 0.74}
    results = [own for kind, gold in shares.items() for own in ablated(f"{kind}:3", gold)]
    (own,) = report_of([*study(), *results], "acc").mechanisms.ablations
    assert list(rows(own.score).items())[1:] == [
        ("induction:3", (60, -20, -18)),
        ("control:3", (78, -2, None)),
        ("function:3", (50, -30, -24)),
        ("function_control:3", (74, -6, None)),
    ]


def test_a_vector_stands_between_no_demonstrations_and_the_full_prompt():
    prompts, gold = study(), vector([0.5, 0.72, 0.7, 0.4], [1, 1, 2, 1, 1])
    random = vector([0.5, 0.52, 0.56, 0.4], [2] * 5, "random_labels")
    found = report_of([*prompts, random, gold])
    ((own,),) = (study.datasets for study in found.mechanisms.task_vectors)
    assert cells(found, "Accuracy at the chosen block") == [
        ["sst2", "Gold labels", "1, 1, 2, 1, 1", "50.0", "72.0", "80.0"],
        ["sst2", "Random labels", "2, 2, 2, 2, 2", "50.0", "56.0", "60.0"],
    ]
    differences = [row[2:] for row in cells(found, "Differences in accuracy")]
    assert differences == [["+22.0", "-8.0", ""], ["+6.0", "-4.0", "-16.0"]]
    expected = interval(right(gold) - right(prompts[0]), scale=DIFFERENCE)
    assert own.vectors[0].minus_no_demos == pytest.approx(vars(expected))
    (axes,) = found.axes("task_vector_1")
    assert {name: [value for _, value in line] for name, line in lines(axes).items()} == {
        "No demonstrations": [50] * 4,
        "Full prompt, gold labels": [80] * 4,
        "Vector: Gold labels": [50, 72, 70, 40],
        "Vector: Random labels": [50, 52, 56, 40],
    }
    rings = [line.get_xydata()[0] for line in axes.lines if line.get_fillstyle() == "none"]
    assert np.allclose(rings, [(1, 72), (2, 70), (2, 56)])


def test_a_vector_s_baselines_are_accuracies_on_its_own_examples_and_seeds():
    results = [
        result("no_demos", None),  # one class: an accuracy of 50 and a macro-F1 of 33
        result(icl_seeds=[1, 2]),
        result(n=20),
        vector([0.6, 0.7], [1] * 5),
    ]
    found = report_of(results)
    assert cells(found, "Accuracy at the chosen block")[0][3:] == ["50.0", "70.0", ""]


def test_without_predictions_there_are_no_intervals_and_no_blocks():
    results = unlogged([*study(), *ablated("induction:3", 0.5), vector([0.6, 0.7], [1] * 5)])
    files = report_of(results).files
    found = json.loads(files["report.json"])["mechanisms"]
    change = found["ablations"][0]["score"]["rows"][1]["minus_whole"]
    assert change == {"mean": -0.3, "low": None, "high": None}
    assert found["task_vectors"][0]["datasets"][0]["vectors"][0]["blocks"] == []


def store_scores(folder, found, induction):
    scores = HeadScores(model=found.model, model_identity=found.model_identity, induction=induction)
    (path := heads_path(folder, found.model_identity)).parent.mkdir(exist_ok=True)
    path.write_text(scores.model_dump_json())


def test_heat_maps_follow_the_choice_of_models_and_their_names(tmp_path):
    first, second, no_results = (result(model=name) for name in ("a", "b", "<c>$^$"))
    store_scores(tmp_path, no_results, [[0.3]])
    assert "figures/induction.svg" in read_report([tmp_path]).write(tmp_path / "report")
    assert "<c>" not in (tmp_path / "report/index.html").read_text()
    stored(tmp_path, [first, second])
    store_scores(tmp_path, first, [[0.1, 0.9]])
    store_scores(tmp_path, second, [[0.2]])
    assert len(read_report([tmp_path]).mechanisms.heads) == 3
    found = read_report([tmp_path], ["a"], ["a=Mine"])
    assert [own.model for own in found.mechanisms.heads] == ["Mine"]
    assert cells(found, "Top heads of Mine") == [["L0H1", "0.900"], ["L0H0", "0.100"]]
    report_of([first]).write(tmp_path / "report")
    assert not (tmp_path / "report/figures/induction.svg").exists()


def test_the_report_of_the_preset_has_the_numbers_that_were_stored(tiny, tmp_path):
    runs, report = tmp_path / "runs", tmp_path / "report"
    flags = ["--datasets", "sample", "--limit", "6", "--metadata", "icl_seeds=[1,2]"]
    for arguments in (
        ["run", "mechanisms", "--model_args", f"pretrained={tiny}", *flags, "--output_path", runs],
        ["report", runs, "--metric", "acc", "--output_path", report],
    ):
        printed = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False).stdout
    assert "Gold minus random labels" in printed
    results = {
        (*(list(r.model_identity["arguments"].values())[:-1] or ["none"]), *what): r
        for r in read_results([runs])
        for what in [(r.record.method, r.record.variant)]
    }
    found = json.loads((report / "report.json").read_text())["mechanisms"]
    (heads,), (ablation,), (knockout,), (vectors,), (function,), (effects, _) = found.values()
    assert len(knockout["random"]["rows"]) == 13
    for row in knockout["random"]["rows"]:
        named = [x for x in (row["knockout"], row["knockout_layers"]) if x not in (None, "all")]
        stated = results[*named, "direct", "random_labels"].scores["acc"]
        assert row["value"]["mean"] == pytest.approx(stated)
    of_function = results["none", "function_vector", "gold_labels"]
    by_seed = [of_function.record.by_seed[seed]["indirect_effects"] for seed in "12"]
    assert np.allclose(effects["by_dataset"]["sample"], np.mean(by_seed, 0), rtol=0, atol=1e-9)
    frame = icl_tasks.load(runs).indirect_effects.query("variant == 'gold_labels'")
    assert frame.estimate.tolist() == pytest.approx(np.mean(by_seed, 0).ravel())
    assert (frame.low < frame.estimate).all()
    own, _ = function["datasets"][0]["vectors"]
    assert own["chosen"]["value"]["mean"] == pytest.approx(of_function.scores["acc"])
    assert np.shape(heads["induction"]) == (2, 4)
    assert len(ablation["labels"]["rows"]) == 9
    for score, gap in zip(ablation["score"]["rows"], ablation["labels"]["rows"], strict=True):
        gold, random = (
            results[score["ablate"], "direct", f"{own}_labels"].scores["acc"]
            for own in ("gold", "random")
        )
        assert [score["value"]["mean"], gap["value"]["mean"]] == pytest.approx(
            [gold, gold - random]
        )
    (dataset,) = vectors["datasets"]
    assert dataset["no_demos"]
    assert [own["variant"] for own in dataset["vectors"]] == ["gold_labels", "random_labels"]
    for own in dataset["vectors"]:
        patched, full = (results["none", m, own["variant"]] for m in ("task_vector", "direct"))
        assert own["by_block"] == pytest.approx([patched.scores[f"acc_layer_{n}"] for n in (0, 1)])
        assert own["blocks"] == patched.predictions.arrays["block"].values[:, 0].tolist()
        assert own["full_prompt"]["value"]["mean"] == pytest.approx(full.scores["acc"])
    figures = {path.stem for path in report.glob("figures/*.pdf")}
    assert figures >= {"induction", "ablation_1", "knockout_1", "task_vector_1", "function_heads_1"}
    assert len([*report.glob("tables/mechanisms-*.tex")]) == 14


def test_a_study_that_grows_keeps_each_seed_s_indirect_effects(tiny, tmp_path):
    def effects(folder, seeds, limit):
        flags = {"datasets": "sample", "variants": "gold_labels", "methods": "function_vector"}
        flags |= {"num_fewshot": 2, "limit": limit, "metadata": {"icl_seeds": seeds}}
        icl_tasks.run(model_args={"pretrained": tiny}, output_path=tmp_path / folder, **flags)
        (found,) = read_results([tmp_path / folder])
        return {seed: of["indirect_effects"] for seed, of in found.record.by_seed.items()}

    assert list(effects("grown", [1], 4)) == ["1"]
    grown, at_once = effects("grown", [2], 6), effects("at once", [1, 2], 6)
    assert list(grown) == ["1", "2"]
    assert np.allclose([*grown.values()], [*at_once.values()], rtol=1e-3, atol=1e-9)
    assert not np.allclose(*grown.values(), rtol=0.1, atol=1e-9)
