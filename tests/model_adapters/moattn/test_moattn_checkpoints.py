"""Making, saving and loading a momentum model, and never loading it as a plain one."""

import copy
import json
import math
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from transformers import CONFIG_MAPPING, AutoConfig, AutoModelForCausalLM, AutoTokenizer

from helpers.momentum import twin_of
from helpers.support import save, tiny_model
from icl_tasks.errors import IclError
from model_adapters.loading import reinitialise
from model_adapters.moattn import with_momentum

IDS = torch.arange(40)[None]


def learned_parameters(model):
    return {n: w for n, w in model.named_parameters() if n.endswith(("decay_logits", "gains"))}


def assert_same_weights(first, second):
    torch.testing.assert_close(first.state_dict(), second.state_dict(), atol=0, rtol=0)


@pytest.fixture(scope="module", params=["gpt2", "llama"])
def plain(request):
    return tiny_model(request.param)


@pytest.fixture
def folder(tmp_path, plain, tokenizer):
    return save(tmp_path, with_momentum(plain, 0.75), tokenizer)


def test_a_checkpoint_comes_back_with_its_eta(folder, plain, tokenizer):
    loaded = AutoModelForCausalLM.from_pretrained(folder)
    assert (loaded.config.model_type, loaded.config.eta) == (
        f"moattn_{plain.config.model_type}",
        0.75,
    )
    assert torch.equal(loaded(IDS).logits, with_momentum(plain, 0.75)(IDS).logits)
    assert AutoTokenizer.from_pretrained(folder).encode("a film") == tokenizer.encode("a film")
    loaded.save_pretrained(folder)
    changed = AutoModelForCausalLM.from_pretrained(folder, eta=0)
    assert torch.equal(changed(IDS).logits, plain(IDS).logits)


def test_the_plain_classes_refuse_a_checkpoint(folder, plain):
    for kind in (type(plain), type(plain.base_model)):
        with pytest.raises(KeyError, match="use --model moattn"):
            kind.from_pretrained(folder)
        with pytest.raises(KeyError, match="use --model moattn"):
            kind.from_pretrained(folder, config=AutoConfig.from_pretrained(folder))


def test_the_auto_classes_refuse_a_checkpoint_of_a_type_not_registered(folder, plain, monkeypatch):
    name = f"moattn_{plain.config.model_type}"
    monkeypatch.delitem(CONFIG_MAPPING._extra_content, name)
    with pytest.raises(ValueError, match=name):
        AutoModelForCausalLM.from_pretrained(folder)


@pytest.mark.full
def test_what_each_import_makes_known(tmp_path, tokenizer):
    script = """
import sys, pytest
from transformers import AutoConfig, AutoModelForCausalLM
with pytest.raises(ValueError, match="moattn_gpt2"):
    AutoModelForCausalLM.from_pretrained(sys.argv[1])
import model_adapters.moattn
assert AutoModelForCausalLM.from_pretrained(sys.argv[1]).config.eta == 0.5
assert "lm_eval" not in sys.modules
"""
    folder = save(tmp_path, with_momentum(tiny_model(), 0.5), tokenizer)
    subprocess.run([sys.executable, "-c", script, folder], check=True)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"eta": 1.5}, "eta must be"),
        ({"eta": "0.5"}, "eta must be"),
        ({"eta": None}, "eta must be"),
        ({"moattn_version": 2}, "has format 2"),
    ],
)
def test_a_spoilt_config_is_refused(folder, change, message):
    path = Path(folder, "config.json")
    stored = json.loads(path.read_text()) | change
    path.write_text(json.dumps({key: value for key, value in stored.items() if value is not None}))
    with pytest.raises(IclError, match=message):
        AutoModelForCausalLM.from_pretrained(folder)


@pytest.mark.parametrize(
    "eta", [1, -0.1, math.nan, math.inf, True, False, "0.5", "Learned", None, 10**400]
)
def test_a_bad_eta_is_refused(plain, eta):
    with pytest.raises(IclError, match="eta must be"):
        with_momentum(plain, eta)


def test_other_models_are_refused():
    with pytest.raises(IclError, match="not a MistralForCausalLM"):
        with_momentum(tiny_model("mistral"), 0.5)
    with pytest.raises(IclError, match="cross-attention"):
        with_momentum(tiny_model(add_cross_attention=True), 0.5)
    patched = tiny_model()
    attention = patched.transformer.h[0].attn
    attention.forward = attention.forward  # as accelerate's hooks leave it
    with pytest.raises(IclError, match="would run without momentum"):
        with_momentum(patched, 0.5)


def test_the_twin_is_a_copy(plain):
    original = copy.deepcopy(plain).to(torch.bfloat16)
    before, random_state = original(IDS).logits, torch.get_rng_state()
    twin = with_momentum(original, 0.5)
    assert torch.equal(torch.get_rng_state(), random_state)
    torch.testing.assert_close(twin.state_dict(), original.state_dict(), atol=0, rtol=0)
    assert twin.num_parameters() == original.num_parameters()  # tied weights stay tied
    assert torch.equal(with_momentum(twin, 0)(IDS).logits, before)
    assert twin.config.eta == 0.5
    for weight in twin.parameters():
        weight.detach().zero_()
    assert torch.equal(original(IDS).logits, before)


def test_one_seed_gives_both_twins_the_same_weights(plain):
    weights = []
    for config in (plain.config, with_momentum(plain, 0.5).config):
        torch.manual_seed(0)
        model = AutoModelForCausalLM.from_config(config)
        first = copy.deepcopy(model.state_dict())
        for part in (*model.modules(), *model.parameters()):
            part._is_hf_initialized = False
        model.initialize_weights()
        weights.append([first, model.state_dict()])
    torch.testing.assert_close(*weights, atol=0, rtol=0)


def test_learned_parameters_have_their_shape_and_spread():
    plain = tiny_model("llama", head_dim=128).to(torch.bfloat16)
    found = learned_parameters(with_momentum(plain, "learned"))
    assert len(found) == 4
    for name, weight in found.items():
        assert (weight.shape, weight.dtype) == ((2 * 128, 8), torch.bfloat16)  # two value heads
        deviation = 1 if name.endswith("gains") else 0.2
        assert weight.std().item() == pytest.approx(deviation, rel=0.05)
        assert abs(weight.mean()) < 0.1 * deviation


def test_learned_parameters_follow_from_the_seed_alone(plain):
    random_state = torch.get_rng_state()
    twins = [with_momentum(plain, "learned", seed=seed) for seed in (0, 1)]
    assert torch.equal(torch.get_rng_state(), random_state)
    assert_same_weights(twins[0], with_momentum(plain, "learned"))
    firsts = [weight[0, 0].item() for twin in twins for weight in learned_parameters(twin).values()]
    assert len(set(firsts)) == 8


def test_a_copy_keeps_learned_parameters_or_drops_them(plain):
    trained = twin_of(plain, "learned")
    assert_same_weights(with_momentum(trained, "learned", seed=5), trained)
    assert_same_weights(with_momentum(trained, 0.5), plain)
    assert learned_parameters(trained)


def test_a_learned_checkpoint_comes_back_with_its_parameters(tmp_path, plain, tokenizer):
    trained = twin_of(plain, "learned")
    loaded = AutoModelForCausalLM.from_pretrained(save(tmp_path, trained, tokenizer))
    assert_same_weights(loaded, trained)
    assert torch.equal(loaded(IDS).logits, trained(IDS).logits)
    with pytest.raises(KeyError, match="use --model moattn"):
        type(plain).from_pretrained(tmp_path)


def test_parameters_that_a_checkpoint_lacks_are_those_of_seed_0(folder, plain):
    loaded = AutoModelForCausalLM.from_pretrained(folder, eta="learned")
    assert_same_weights(loaded, with_momentum(plain, "learned"))


def test_a_new_or_untrained_learned_model_is_the_plain_ones_twin(plain):
    models = []
    for config in (plain.config, with_momentum(plain, "learned").config):
        torch.manual_seed(0)
        models.append(AutoModelForCausalLM.from_config(config))
    assert_same_weights(models[1], with_momentum(models[0], "learned"))
    for model in models:
        reinitialise(model)
    assert_same_weights(models[1], with_momentum(models[0], "learned"))
