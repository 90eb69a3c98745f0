"""A stored result is computed again if a fault in loading or ablating its model changed it."""

import json

import pytest
import torch
from typer.testing import CliRunner

from helpers.support import save, tiny_model
from helpers.untied import untied, untied_t5
from icl_tasks.cli.main import app
from icl_tasks.results.reading import read_results
from icl_tasks.study.model import ModelSpec


def run(runs, arguments, *more):
    words = "run --datasets sample --variants no_demos --methods direct --limit 2 --device cpu"
    words = [*words.split(), "--output_path", str(runs), "--model_args", arguments, *more]
    return CliRunner().invoke(app, words, catch_exceptions=False).output


def store_as_released(runs, arguments, **fields):
    run(runs, arguments)
    (path,) = runs.rglob("*.icl.json")
    path.write_text(json.dumps(json.loads(path.read_text()) | {"version": 2} | fields))


def is_reused(runs, arguments):
    return "To run: 0." in run(runs, arguments, "--dry-run")


def with_an_equal_copy():
    model = tiny_model()
    model.lm_head.weight = torch.nn.Parameter(model.lm_head.weight.clone())
    return model


@pytest.mark.parametrize("file", ["model.safetensors", "pytorch_model.bin"])
@pytest.mark.parametrize(
    ("make", "is_apart"),
    [
        (untied, True),
        (untied_t5, True),
        (tiny_model, False),
        (with_an_equal_copy, False),
        (lambda: untied(tie_word_embeddings=False), False),
    ],
)
def test_a_checkpoint_tells_whether_tying_would_change_it(tmp_path, make, is_apart, file):
    (model := make()).save_pretrained(tmp_path)
    if file == "pytorch_model.bin":
        (tmp_path / "model.safetensors").unlink()
        torch.save(model.state_dict(), tmp_path / file)
    found = [ModelSpec(name, {"pretrained": str(tmp_path)}) for name in ("hf-icl", "hf", "vllm")]
    assert [spec.is_changed_by_tying for spec in found] == [is_apart, is_apart, False]


def test_a_result_with_an_overwritten_layer_is_computed_once_more(tmp_path, tokenizer):
    runs, arguments = tmp_path / "runs", f"pretrained={save(tmp_path / 'm', untied(), tokenizer)}"
    store_as_released(runs, arguments)
    assert "To run: 1." in run(runs, arguments)
    assert is_reused(runs, arguments)


@pytest.mark.parametrize("stored", [torch.bfloat16, torch.float32])
def test_a_result_of_unknown_type_is_reused_only_for_a_float32_checkpoint(
    tmp_path, tokenizer, stored
):
    folder = save(tmp_path / "model", tiny_model().to(stored), tokenizer)
    store_as_released(tmp_path / "runs", f"pretrained={folder}", version=1, dtype=None)
    assert is_reused(tmp_path / "runs", f"pretrained={folder}") == (stored == torch.float32)


def test_the_report_has_the_float32_result_in_place_of_the_checkpoints_own(tmp_path, tokenizer):
    runs, folder = tmp_path / "runs", save(tmp_path / "m", tiny_model().bfloat16(), tokenizer)
    store_as_released(runs, f"pretrained={folder},dtype=auto")
    assert "To run: 1." in run(runs, f"pretrained={folder}")
    assert [result.dtype for result in read_results([runs])] == ["float32"]


@pytest.mark.parametrize("kind", ["induction", "control"])
def test_a_control_that_was_one_draw_for_all_seeds_is_computed_again(tmp_path, tiny, kind):
    store_as_released(tmp_path, arguments := f"pretrained={tiny},ablate={kind}:1,ablation=mean")
    assert is_reused(tmp_path, arguments) == (kind == "induction")


@pytest.mark.parametrize("stored", [torch.bfloat16, torch.float32])
def test_induction_scores_in_half_precision_are_measured_once_more(tmp_path, tokenizer, stored):
    runs, folder = tmp_path / "runs", save(tmp_path / "m", tiny_model().to(stored), tokenizer)
    (preset := tmp_path / "heads.yaml").write_text(
        "{datasets: sample, variants: no_demos, heads: true}"
    )

    def is_measured():
        return "induction scores are to be measured" in run(
            runs, f"pretrained={folder}", str(preset)
        )

    assert is_measured()
    (path,) = runs.rglob("induction.heads.json")
    released = {key: value for key, value in json.loads(path.read_text()).items() if key != "dtype"}
    path.write_text(json.dumps(released))
    assert [is_measured(), is_measured()] == [stored == torch.bfloat16, False]
