"""An intervention that is defined here alone works wherever ablation does."""

import json
import sys
from contextlib import nullcontext
from typing import ClassVar

import pytest
from lm_eval.__main__ import cli_evaluate
from lm_eval.api.model import CachingLM
from lm_eval.models.huggingface import HFLM
from typer.testing import CliRunner

from helpers import plain_heads
from helpers.support import DEVICE, as_requests, save, tiny_model
from icl_tasks.cli.main import app
from icl_tasks.errors import IclError
from icl_tasks.protocol.intervention import INTERVENTIONS, Intervention, intervention_arguments
from icl_tasks.results.reading import read_results
from model_adapters.hf_icl import SharedPrefixLM
from model_adapters.parts import find_blocks

TASKS = ["icl_gold_labels_sample", "icl_gold_labels_sample_generate"]
STUDY = "--datasets sample --variants gold_labels --methods direct,generate"
SMALL = "--num_fewshot 2 --limit 3 --metadata icl_seeds=1"


class Gain(Intervention):
    """Multiplies the feed-forward output of the layer `gain_layer` by `gain`."""

    arguments: ClassVar = {"gain": None, "gain_layer": 0}

    @classmethod
    def normalised(cls, name, value):
        return float(str(value).removesuffix("x")) if name == "gain" else value

    def applied(self, lm, group):
        module = find_blocks(lm.model)[self.values["gain_layer"]].mlp
        return module.register_forward_hook(lambda _, __, output: self.values["gain"] * output)


@pytest.fixture(autouse=True)
def _registered(monkeypatch, tmp_path):
    monkeypatch.setitem(INTERVENTIONS, "gain", Gain)
    monkeypatch.chdir(tmp_path)


def with_gain_in_the_weights(gain, layer=0):
    model = tiny_model()
    for weight in model.transformer.h[layer].mlp.c_proj.parameters():
        weight.data *= gain
    return model


def run(words):
    command = f"run {words} {SMALL} --output_path runs"
    return CliRunner().invoke(app, command.split(), catch_exceptions=False).stdout


def replies(folder):
    """Each model's option scores and texts, by its interventions' arguments."""
    by_model = {}
    for result in read_results([folder], option_scores=True):
        arguments = json.dumps(intervention_arguments(result.model_identity))
        scores, texts = by_model.setdefault(arguments, ([], []))
        if result.task.endswith("_generate"):
            texts += result.predictions.written[0]
        else:
            scores += result.predictions.option_scores.ravel().tolist()
    return by_model


def test_lm_eval_and_run_score_and_generate_under_it(tiny, tokenizer, tmp_path, monkeypatch):
    def lm_eval(back_end, arguments, folder):
        command = f"lm_eval --model {back_end} --model_args {arguments} --device {DEVICE} {SMALL}"
        command += f" --tasks {','.join(TASKS)} --log_samples --output_path {folder}"
        monkeypatch.setattr(sys, "argv", command.split())
        cli_evaluate()
        return replies(folder)

    changed = save(tmp_path / "changed", with_gain_in_the_weights(-3), tokenizer)
    scores, texts = lm_eval("hf", f"pretrained={changed}", "stock")["{}"]
    run(f"{STUDY} --model_args pretrained={tiny}")
    run(f"{STUDY} --model_args pretrained={tiny},gain=-3")
    for ours in (lm_eval("hf-icl", f"pretrained={tiny},gain=-3", "ours"), replies("runs")):
        assert ours['{"gain": -3}'] == (pytest.approx(scores, abs=1e-3), texts)
    intact_scores, intact_texts = replies("runs")["{}"]
    assert intact_scores != pytest.approx(scores, abs=0.02)
    assert intact_texts != texts


def test_it_is_part_of_the_identity_in_one_spelling(tiny):
    def stored(arguments):
        return "Stored: 2. To run: 0." in run(f"{STUDY} --model_args pretrained={tiny},{arguments}")

    assert not stored("gain=2")
    assert stored("gain=2.0x,gain_layer=0")
    assert not stored("gain=2,gain_layer=1")
    assert replies("runs").keys() == {'{"gain": 2}', '{"gain": 2, "gain_layer": 1}'}


def test_a_condition_turns_it_on_and_its_other_argument_leaves_the_intact_model_alone(
    tiny, tmp_path
):
    preset = "{datasets: sample, variants: gold_labels, conditions: [{}, {model_args: {gain: 2}}]}"
    (tmp_path / "gains.yaml").write_text(preset)
    run(f"gains.yaml --model_args pretrained={tiny},gain_layer=1 --name mine")
    named = {r.model: intervention_arguments(r.model_identity) for r in read_results(["runs"])}
    assert named == {"mine": {}, "mine (gain=2)": {"gain": 2, "gain_layer": 1}}


@pytest.mark.parametrize("back_end", ["hf", "vllm", "local-completions"])
def test_other_back_ends_are_refused(tiny, back_end):
    with pytest.raises(IclError, match=f"{back_end} does not know gain=. Use --model hf-icl"):
        run(f"{STUDY} --model {back_end} --model_args pretrained={tiny},gain=2")


@pytest.mark.parametrize("ablate", [None, "L0H1"])
def test_it_stacks_with_ablation_and_leaves_no_hook(tokenizer, ablate):
    model, changed = tiny_model().to(DEVICE), with_gain_in_the_weights(-3, layer=1).to(DEVICE)
    lm = SharedPrefixLM(model, tokenizer=tokenizer, gain=-3, gain_layer=1, ablate=ablate)
    requests = as_requests([("the film was", " good"), ("the film was", " bad")])
    with plain_heads.ablated(changed, [(0, 1)]) if ablate else nullcontext():
        expected = [
            score for score, _ in HFLM(changed, tokenizer=tokenizer).loglikelihood(requests)
        ]
    assert [score for score, _ in lm.loglikelihood(requests)] == pytest.approx(expected, abs=1e-3)
    plain_heads.assert_no_hooks(model)


def test_it_is_recorded_and_owns_its_cache(tiny):
    lm = SharedPrefixLM(tiny, device=DEVICE, gain=2)
    assert lm.get_model_info()["gain"] == "2.0"
    CachingLM(lm, "cache")
    with pytest.raises(IclError, match="other weights or arguments"):
        CachingLM(SharedPrefixLM(tiny, device=DEVICE, gain=3), "cache")
