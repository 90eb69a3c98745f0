"""`icl_tasks.evaluate`."""

import numpy as np
import pytest
import torch
from lm_eval.loggers.utils import get_git_commit_hash
from lm_eval.models.huggingface import HFLM
from transformers import AutoModelForCausalLM

import icl_tasks
from helpers.support import save, tiny_model, train_tokenizer

TASK = "icl_gold_labels_sample"


def test_a_loaded_model_a_name_and_a_back_end_agree(tiny):
    models = (AutoModelForCausalLM.from_pretrained(tiny), tiny, HFLM(tiny, device="cpu"))
    loaded, *others = (icl_tasks.evaluate(m, TASK, limit=4, icl_seeds=[13, 21]) for m in models)
    assert {"acc", "acc_stderr", "acc_sd", "macro_f1", "log_loss"} <= loaded.scores[TASK].keys()
    assert len(loaded.raw["samples"][TASK]) == 4
    for other in others:
        assert other.scores[TASK] == pytest.approx(loaded.scores[TASK], abs=1e-4)


def test_the_window_is_the_models_own(tiny, tokenizer):
    for model in (tiny_model(window=100), HFLM(tiny, device="cpu", max_length=100)):
        result = icl_tasks.evaluate(model, TASK, tokenizer=tokenizer, limit=1)
        assert result.raw["configs"][TASK]["metadata"]["icl_max_length"] == 100
        assert 0 < result.scores[TASK]["k_used"] < 16


def test_it_can_be_called_in_the_middle_of_training():
    model, tokenizer = tiny_model().train(), train_tokenizer()
    model.transformer.drop.eval()
    before = torch.get_rng_state(), np.random.get_state()[1].copy()
    first, second = (icl_tasks.evaluate(model, TASK, tokenizer=tokenizer, limit=2) for _ in "12")
    assert first.scores == second.scores  # so dropout was off
    assert (model.training, model.transformer.drop.training) == (True, False)
    assert torch.equal(before[0], torch.get_rng_state())
    assert (before[1] == np.random.get_state()[1]).all()
    assert tokenizer.pad_token is None


def test_a_checkpoint_that_is_overwritten_is_read_again(tmp_path):
    def evaluated(folder, window, **kind):
        save(folder, tiny_model(window=window), train_tokenizer(**kind))
        return icl_tasks.evaluate(folder, TASK, limit=4, icl_seeds=13).scores

    evaluated(tmp_path / "used", 200)
    used, new = (evaluated(tmp_path / name, 300, merges_newline=True) for name in ("used", "new"))
    assert used == new


def test_a_vllm_object_keeps_one_token_for_generation(tiny):
    lm = type("VLLM", (HFLM,), {})(tiny, device="cpu", max_length=100)
    record = icl_tasks.evaluate(lm, TASK, limit=1).raw["configs"][TASK]["metadata"]
    assert record["icl_max_length"] == 99


def test_patterns_and_undefined_statistics(tiny):
    scores = icl_tasks.evaluate(
        tiny, ["icl_no_demos_sampl?", "icl_no_demos_sample_ch*"], limit=1
    ).scores
    assert list(scores) == ["icl_no_demos_sample", "icl_no_demos_sample_channel"]
    assert scores["icl_no_demos_sample"].keys() == {
        "acc",
        "macro_f1",
        "log_loss",
        "k_used",
        "inputs_cut",
    }


@pytest.mark.parametrize(
    ("model", "task", "settings", "message"),
    [
        (tiny_model, TASK, {}, "Pass tokenizer="),
        (tiny_model, [], {}, "tasks is empty"),
        *((tiny_model, TASK, {"limit": n}, "limit must be") for n in (0, -1, "3", True, np.nan)),
        (dict, TASK, {}, "not dict"),
        (tiny_model, "icl_gold_label_sample", {}, f"Did you mean {TASK}"),
        (tiny_model, TASK, {"seeds": 1}, "Did you mean icl_seeds"),
    ],
)
def test_bad_input(model, task, settings, message):
    with pytest.raises(icl_tasks.IclError, match=message):
        icl_tasks.evaluate(model(), task, **settings)


def test_dir_lists_the_public_names():
    assert set(dir(icl_tasks)) >= set(icl_tasks.__all__)


def test_git_is_silent_outside_a_repository(tiny, tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("GIT_CEILING_DIRECTORIES", str(tmp_path.parent))
    # The harness's own function, where the other tests have one that remembers its answer.
    monkeypatch.setattr("lm_eval.evaluator.get_git_commit_hash", get_git_commit_hash)
    assert icl_tasks.evaluate(tiny, "icl_no_demos_sample", limit=1).raw["git_hash"] is None
    assert "not a git repository" not in capfd.readouterr().err
