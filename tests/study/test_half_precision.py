"""How results in half precision are reused, read, reported and compared."""

import csv
import json
from dataclasses import replace

import pytest
import torch
from typer.testing import CliRunner

from helpers.reports import read_report
from helpers.stored import made_up, store_result, write_lm_eval
from helpers.support import save, tiny_model
from icl_tasks.cli.main import app
from icl_tasks.results.comparable import caveats
from icl_tasks.results.reading import read_results
from icl_tasks.study.model import ModelSpec
from model_adapters.hf_icl import SharedPrefixLM

RESULT = made_up([[True, False, True, True]])


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32"])
@pytest.mark.parametrize("source", ["dtype", "torch_dtype", "safetensors", "bin", "adapter"])
def test_the_checkpoints_own_type_is_found_without_loading_it(tmp_path, source, dtype):
    model, folder = tiny_model().to(getattr(torch, dtype)), tmp_path
    model.save_pretrained(tmp_path)
    config = json.loads((tmp_path / "config.json").read_text())
    del config["dtype"]
    (tmp_path / "config.json").write_text(json.dumps(config | {source: dtype}))
    if source != "safetensors":
        (tmp_path / "model.safetensors").unlink()
    if source in ("bin", "adapter"):
        torch.save(model.state_dict(), tmp_path / "pytorch_model.bin")
    if source == "adapter":
        (folder := tmp_path / "adapter").mkdir()
        base = {"base_model_name_or_path": str(tmp_path)}
        (folder / "adapter_config.json").write_text(json.dumps(base))
    assert ModelSpec("hf-icl", {"pretrained": str(folder), "dtype": "auto"}).dtype == dtype


@pytest.mark.parametrize(
    ("back_end", "given", "is_reused"),
    [
        ("hf-icl", "dtype=auto", False),
        ("hf-icl", "dtype=float32,mixed_precision_dtype=bfloat16", False),
        ("hf-icl", "dtype=float32", True),
        ("hf", "dtype=auto", True),
    ],
)
def test_only_our_own_rounded_results_are_computed_again(
    tmp_path, tokenizer, monkeypatch, back_end, given, is_reused
):
    model, runs = save(tmp_path / "model", tiny_model().bfloat16(), tokenizer), tmp_path / "runs"
    command = f"run --model {back_end} --datasets sample --variants no_demos --methods direct"
    words = [*command.split(), "--limit", "2", "--output_path", str(runs)]
    words += ["--model_args", f"pretrained={model},{given}"]

    def run():
        return CliRunner().invoke(app, words, catch_exceptions=False).output

    with monkeypatch.context() as release:  # whose keys and files knew nothing of precision
        release.setattr(ModelSpec, "has_float32_logits", False)
        release.setattr(SharedPrefixLM, "in_half_precision", False)
        run()
    (old,) = runs.rglob("*.icl.json")
    assert ("To run: 0." in run()) == is_reused
    assert "To run: 0." in run()
    (found,) = read_results([runs])
    assert (found.source == old, found.float32_logits) == (is_reused, not is_reused)
    assert found.dtype == ("float32" if given == "dtype=float32" else "bfloat16")
    assert read_results([old])[0].source == old


def test_float32_logits_win_over_rounded_ones_of_any_age_or_source(tmp_path):
    config = {"model": "hf-icl", "model_dtype": "torch.float16"}
    new, _ = write_lm_eval(tmp_path, RESULT, day=1, icl_float32_logits=True, **config)
    write_lm_eval(tmp_path, RESULT, day=2, **config)
    store_result(tmp_path, RESULT)
    assert [(r.source, r.dtype) for r in read_results([tmp_path])] == [(new, "float16")]


def test_float32_wins_over_half_precision_of_any_age(tmp_path):
    exact, _ = write_lm_eval(tmp_path, RESULT, day=1, model_dtype="torch.float32")
    store_result(tmp_path, replace(RESULT, dtype="bfloat16", float32_logits=True))
    assert [result.source for result in read_results([tmp_path])] == [exact]


def test_a_result_with_no_dtype_has_that_of_its_arguments(tmp_path):
    identity = RESULT.model_identity | {"arguments": {"pretrained": "mine", "dtype": "half"}}
    store_result(tmp_path, replace(RESULT, model_identity=identity))
    assert read_results([tmp_path])[0].dtype == "float16"


@pytest.mark.parametrize(
    ("dtype", "scores", "expected"),
    [
        ("float32", {}, ["one_seed", "float32", ""]),
        ("bfloat16", {}, ["half_precision one_seed", "bfloat16", ""]),
        ("float16", {"ties": 0.25}, ["half_precision ties one_seed", "float16", "0.25"]),
    ],
)
def test_reports_mark_half_precision_and_ties(tmp_path, dtype, scores, expected):
    result = replace(RESULT, scores=RESULT.scores | scores)
    write_lm_eval(tmp_path, result, model_dtype=f"torch.{dtype}")
    (row,) = csv.DictReader(read_report([tmp_path]).scores_csv.splitlines())
    assert [row["marks"], row["dtype"], row["ties"]] == expected


@pytest.mark.parametrize(
    ("new", "old", "note"),
    [
        (("float32", False), (None, False), None),
        (("float16", True), ("float16", True), None),
        (("float32", False), ("bfloat16", False), "float32 against bfloat16"),
        (("float16", True), (None, False), "float16 (float32 logits) against unknown"),
        (("float16", True), ("float16", False), "float16 (float32 logits) against float16"),
    ],
)
def test_a_check_notes_another_precision(new, old, note):
    sides = (replace(RESULT, dtype=dtype, float32_logits=exact) for dtype, exact in (new, old))
    assert caveats(*sides) == ([f"dtype is {note}"] if note else [])
