"""Studies of several files, models and conditions, run from Python."""

import re
import shutil
import weakref
from pathlib import Path

import numpy as np
import pytest
import yaml

from helpers.support import save, tiny_model, write_csv
from icl_tasks.errors import IclError
from icl_tasks.results.store import read_file
from icl_tasks.study.model import ModelSpec
from icl_tasks.study.run import run_study
from model_adapters.hf_icl import SharedPrefixLM

ONE = {"datasets": "sample", "variants": "gold_labels"}


@pytest.fixture
def study(tiny, tmp_path, monkeypatch):
    """Runs a small study and gives its results. `study.loaded` has that call's models."""
    load, weights = ModelSpec.load, []

    def loading(model):
        assert not any(alive() is not None for alive in weights), "a model is still in memory"
        study.loaded.append(model.arguments)
        lm = load(model)
        weights.append(weakref.ref(next(lm.model.parameters())))
        return lm

    def study(preset=None, **flags):
        study.loaded = []
        Path("study.yaml").write_text(yaml.safe_dump(preset))
        small = {"limit": 3, "num_fewshot": 2, "model_args": {"pretrained": tiny}}
        small |= {"metadata": {"icl_seeds": [1]}, "output_path": Path("runs")}
        files = run_study(preset and Path("study.yaml"), **small | flags)
        return [read_file(file) for file in files]

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(ModelSpec, "load", loading)
    return study


@pytest.fixture
def checkpoints(tmp_path, tokenizer):
    for step in (1000, 20, 500):
        save(tmp_path / f"out/checkpoint-{step}", tiny_model(seed=step), tokenizer)
    (tmp_path / "out/checkpoint-log.txt").touch()
    return "pretrained=out/checkpoint-*"


def own_file(name, word="note"):
    return write_csv(
        Path(name), [("text", "label"), *((f"{word} {n}", "ab"[n % 2]) for n in range(30))]
    )


def stored():
    return [read_file(path) for path in sorted(Path("runs").glob("*/*.json"))]


def folders(study):
    return [Path(arguments["pretrained"]).name for arguments in study.loaded]


def test_python_values_find_the_results_of_the_commands_text(study, tiny):
    text = {"model_args": f"pretrained={tiny}", "metadata": "icl_seeds=[1,2]", "num_fewshot": "1,2"}
    first = study(**ONE, **text)
    values = {"model_args": {"pretrained": Path(tiny)}, "metadata": {"icl_seeds": np.arange(1, 3)}}
    again = study(datasets=["sample"], variants=("gold_labels",), num_fewshot=range(1, 3), **values)
    assert [result.k for result in first] == [1, 2]
    assert ([r.source for r in again], study.loaded) == ([r.source for r in first], [])


def test_several_files_go_by_their_names(study, capsys):
    files = [own_file("tickets.csv"), own_file("reviews.csv", "film"), "sample"]
    results = study(datasets=",".join(files), variants="gold_labels")
    assert [result.record.dataset_name for result in results] == ["tickets", "reviews", None]
    assert len({result.record.pool_sha256 for result in results}) == 3
    study(datasets=files, variants="no_demos", dry_run=True)
    said = capsys.readouterr().out
    assert "[2/3] icl_gold_labels_reviews, k = 2: acc" in said
    assert "\nicl_no_demos_tickets " in said
    assert "custom" not in said
    with pytest.raises(IclError, match=r"failed:\n  icl_gold_labels_tickets: "):
        study(datasets=files[0], variants="gold_labels", num_fewshot=500)


def test_a_file_added_to_a_named_study_takes_the_models_name(study):
    study(**ONE, name="mine")
    study(datasets=own_file("tickets.csv"), variants="gold_labels")
    assert [result.model for result in stored()] == ["mine", "mine"]


def test_a_renamed_dataset_keeps_all_its_results(study):
    study(datasets=own_file("tickets.csv"), variants="no_demos,gold_labels")
    study({"datasets": [{"file": "tickets.csv", "name": "support"}], "variants": "gold_labels"})
    assert study.loaded == []
    assert [result.record.dataset_name for result in stored()] == ["support", "support"]


def test_checkpoints_run_in_order_one_at_a_time_and_resume(study, checkpoints, capsys):
    assert study(**ONE, model_args=checkpoints, dry_run=True) == []
    assert capsys.readouterr().out.count("To run: 1.") == 3
    results = study(**ONE, model_args=checkpoints, name="mine")
    assert folders(study) == ["checkpoint-20", "checkpoint-500", "checkpoint-1000"]
    assert [result.model for result in results] == ["mine"] * 3
    assert len({result.scores["log_loss"] for result in results}) == 3
    results[1].source.unlink()
    assert len(study(**ONE, model_args=checkpoints)) == 3
    assert folders(study) == ["checkpoint-500"]


def test_failing_checkpoints_stop_no_other(study, checkpoints):
    for file in Path("out/checkpoint-20").glob("tokenizer*"):
        file.unlink()
    Path("out/checkpoint-500/model.safetensors").write_bytes(b"half written")
    message = (
        r"2 of 3 models failed:\n  out/checkpoint-20: .* no tokenizer.*tokenizer=.* --model_args.\n"
        r"  out/checkpoint-500: hf-icl could not load"
    )
    with pytest.raises(IclError, match=message):
        study(**ONE, model_args=checkpoints)
    assert [result.model for result in stored()] == ["out/checkpoint-1000"]
    assert study(**ONE, model_args="pretrained=out/checkpoint-20,tokenizer=out/checkpoint-1000")


def test_a_full_disk_stops_the_later_models_too(study, checkpoints, monkeypatch):
    def no_room(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(SharedPrefixLM, "loglikelihood", no_room)
    with pytest.raises(IclError, match="The disk is full"):
        study(**ONE, model_args=checkpoints)
    assert folders(study) == ["checkpoint-20"]


def test_revisions_are_read_from_the_hubs_cache(study, checkpoints, monkeypatch):
    for step in (1000, 20):
        commit = f"{step:040}"
        shutil.copytree(f"out/checkpoint-{step}", f"cache/models--me--tiny/snapshots/{commit}")
        Path("cache/models--me--tiny/refs").mkdir(exist_ok=True)
        Path(f"cache/models--me--tiny/refs/step{step}").write_text(commit)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(Path("cache").resolve()))
    results = study(**ONE, model_args="pretrained=me/tiny", revisions="step1000,step20")
    assert [result.model for result in results] == ["me/tiny@step20", "me/tiny@step1000"]
    (local,) = study(**ONE, model_args="pretrained=out/checkpoint-20")
    assert results[0].scores == pytest.approx(local.scores)
    assert results[1].scores != pytest.approx(local.scores)


def test_a_step_goes_to_stored_and_later_results(study):
    study(**ONE)
    study(**ONE, step=0)
    assert (study.loaded, [result.step for result in stored()]) == ([], [0])
    study(**ONE, num_fewshot=1)
    assert [result.step for result in stored()] == [0, 0]


def test_a_new_step_of_a_served_model_is_a_new_model(study, tiny, monkeypatch):
    monkeypatch.setattr(ModelSpec, "load", lambda _: SharedPrefixLM(tiny, device="cpu"))
    served = {"model": "local-completions", "model_args": f"pretrained={tiny},base_url=unused"}
    for step in (1, 2, 1):
        study(**ONE, **served, name="mine", step=step)
    assert sorted(result.step for result in stored()) == [1, 2]


def test_a_presets_models_are_crossed_with_its_conditions(study, checkpoints):
    models = [
        {"pretrained": "out/checkpoint-20", "name": "late", "step": 900},
        "out/checkpoint-500",
    ]
    conditions = [{}, {"icl_score": "mean"}, {"icl_score": "sum"}]
    conditions += [{"model_args": {"dtype": "float64"}, "variants": "gold_labels"}]
    preset = {"datasets": "sample", "variants": "no_demos,gold_labels", "conditions": conditions}
    results = study(preset | {"models": models}, model_args=None)
    assert [(Path(own["pretrained"]).name, own.get("dtype")) for own in study.loaded] == [
        (folder, dtype)
        for folder in ("checkpoint-500", "checkpoint-20")
        for dtype in (None, "float64")
    ]
    assert [(r.model, r.k, r.record.icl_score) for r in results if r.step == 900] == [
        *(("late", k, score) for score in ("mean", "sum") for k in (0, 2)),
        ("late (dtype=float64)", 2, "mean"),
    ]


def test_a_key_in_a_preset_is_not_shown(study, tiny, monkeypatch):
    def refuse(*_, **__):
        raise RuntimeError("401 for hf_SECRET")

    monkeypatch.setattr("icl_tasks.study.running.Runner.run", refuse)
    models = [{"pretrained": tiny, "model_args": "token=hf_SECRET"}]
    with pytest.raises(IclError, match=r"401 for \*\*\*"):
        study(ONE | {"models": models}, model_args=None)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"model_args": "pretrained=out/step-*"}, "No folder matches pretrained=out/step-*"),
        ({"model_args": "pretrained=out/checkpoint-*", "step": 1}, "One step cannot be"),
        ({"revisions": "step1"}, "--revisions needs a model on the Hub"),
        ({"model_args": "pretrained=a/b,revision=c", "revisions": "d"}, "Keep one"),
        ({"model": "hf", "model_args": "pretrained=a,ablate=L1H1"}, "hf does not know ablate="),
        ({"step": -1}, "--step must be a whole number"),
        ({"limit": "3"}, "--limit must be"),
        ({"variants": []}, "--variants is empty"),
        ({"model_args": {"pretrained": object()}}, "give a loaded model to icl_tasks.evaluate"),
    ],
)
def test_bad_arguments_are_refused(study, checkpoints, flags, message):
    with pytest.raises(IclError, match=re.escape(message)):
        study(**ONE | flags)
