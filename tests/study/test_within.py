"""`icl-eval run --within`, on a model whose scores are a hash of each request."""

import re
from pathlib import Path

import pytest

import icl_tasks
from helpers.support import StandIn
from icl_tasks.errors import IclError
from icl_tasks.study.model import ModelSpec


@pytest.fixture
def study(tiny, tmp_path, monkeypatch, capsys):
    """Gives the results, what was printed, and the requests that the model got."""
    monkeypatch.chdir(tmp_path)

    def study(*presets, **flags):
        lm = StandIn(tiny)
        monkeypatch.setattr(ModelSpec, "load", lambda _: lm)
        usual = {"datasets": "sample", "variants": "gold_labels,random_labels", "num_fewshot": 8}
        flags = flags if presets else usual | {"model_args": {"pretrained": tiny}} | flags
        results = icl_tasks.run(*presets, output_path="runs", **flags)
        return results, capsys.readouterr().out, lm.pairs

    return study


def reaches(effects):
    return [*(effects.high - effects.estimate), *(effects.estimate - effects.low)]


def test_a_study_grows_until_its_effects_are_narrow_and_computes_no_trial_twice(study):
    results, printed, asked = study(within=8)
    assert 0.05 < max(reaches(results.effects)) <= 0.08
    assert "Growing to" in printed
    assert "2 of 2 effects are within 8 points" in printed
    (seeds,), (count,) = (set(results.scores[column]) for column in ("seeds", "examples"))
    assert len(asked) == 2 * 2 * len(seeds.split()) * count
    assert study(within=8)[2] == []


def test_it_starts_from_what_is_stored_and_a_dry_run_predicts_the_rest(study):
    study(limit=30, metadata="icl_seeds=[7,8,9]")
    files = set(Path("runs").rglob("*"))
    _, printed, asked = study(within=6, dry_run=True)
    assert (asked, set(Path("runs").rglob("*"))) == ([], files)
    seeds, count = map(int, re.search(r"about (\d+) seeds by (\d+) examples", printed).groups())
    assert re.search(r"To run .* \d+ (s|min)\n", printed)
    scores = study(within=6)[0].scores
    assert scores.seeds[0].startswith("7 8 9 1 2")
    assert 0.4 < len(scores.seeds[0].split()) * scores.examples[0] / (seeds * count) < 2.5


def test_a_dry_run_with_nothing_stored_gives_the_first_round(study):
    assert "This is the first round, of 8 seeds by 20 examples" in study(within=3, dry_run=True)[1]


def test_it_says_when_the_data_cannot_get_there(study):
    results, printed, _ = study(within=0.5, variants="no_demos,gold_labels")
    assert "0 of 1 effects are within 0.5 points" in printed
    assert "The data cannot get there for Demonstrations" in printed
    assert set(results.scores.examples) == {100}


def test_models_and_conditions_grow_together(study, tiny):
    Path("study.yaml").write_text(
        f"models: [{{pretrained: {tiny}, name: a}}, {{pretrained: {tiny}, name: b, model_args: "
        "{max_length: 512}}]\ndatasets: sample\nvariants: [gold_labels, random_labels]\n"
        "num_fewshot: 8\nconditions: [{}, {icl_vary: order, icl_seeds: [5, 6]}]"
    )
    scores = study("study.yaml", within=12)[0].scores
    assert (len(scores), scores.examples.nunique()) == (8, 1)
    assert len({frozenset(seeds.split()) for seeds in scores.seeds}) == 1
    assert all(scores[scores.settings.str.contains("order")].seeds.str.startswith("5 "))


def test_task_vectors_grow_with_their_baselines_and_curves_do_not(study):
    printed = study(within=5, dry_run=True, limit=10, methods="direct,task_vector,curve")[1]
    sizes = dict(re.findall(r"(?m)^icl_(\w+)_sample.* 8 +(\d+) ", printed))
    assert (sizes["gold_labels"], sizes["task_vector"], sizes["curve_gold_labels"]) == (
        "20",
        "20",
        "10",
    )


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ({"within": 0}, "above 0"),
        ({"within": float("nan")}, "above 0"),
        ({"within": 5, "variants": "gold_labels"}, "this study has none"),
        ({"within": 5, "methods": "curve"}, "this study has none"),
        ({"within": 5, "num_fewshot": 500}, "cannot be drawn"),
        ({"within": 5, "num_fewshot": "2,500"}, "stopped growing"),
    ],
)
def test_what_cannot_be_narrowed_is_refused(study, flags, cause):
    with pytest.raises(IclError, match=cause):
        study(**flags)
