"""Induction scores, against the model's own attention weights and GPT-2's published heads."""

import json
import weakref

import numpy as np
import pytest

from helpers import families, plain_dual, plain_heads
from helpers.support import DEVICE, VOCABULARY, tiny_model
from icl_tasks.errors import IclError
from icl_tasks.experiments.induction import read_heads
from icl_tasks.protocol.intervention import intervention_arguments
from icl_tasks.study.run import run_study
from model_adapters.hf_icl import SharedPrefixLM
from model_adapters.interventions.heads import repeated_sequences
from model_adapters.tracing import watch_attention


def plain_scores(model, vocabulary):
    """For each layer that has attention."""
    layers = plain_dual.attention_of(model, repeated_sequences(vocabulary))
    return [
        np.mean([weights[..., t, t - 49].mean(0).cpu().numpy() for t in range(50, 100)], axis=0)
        for _, weights in layers
    ]


@pytest.mark.parametrize("family", families.FAMILIES)
def test_scores_are_the_model_s_own_attention_under_its_own_layer_numbers(family, tokenizer):
    model = families.FAMILIES[family]().to(DEVICE)
    found = SharedPrefixLM(model, tokenizer=tokenizer).induction_scores()
    plain = families.merged(model)
    scores = plain_scores(plain, min(len(tokenizer), VOCABULARY))
    expected = dict(zip(families.attentions(plain), scores, strict=True))
    assert len(found) == len(families.blocks(plain))
    for layer, heads in enumerate(found):
        assert heads == pytest.approx(expected.get(layer, []), abs=1e-5)


@pytest.mark.parametrize(
    ("architecture", "settings"),
    [
        ("mistral", {"sliding_window": 50}),
        ("mistral", {"sliding_window": 49}),
        ("gpt2", {"scale_attn_by_inverse_layer_idx": True, "vocab_size": 20}),
    ],
)
def test_scores_follow_the_window_and_the_scaling(architecture, settings, tokenizer):
    model = tiny_model(architecture, attention="eager", **settings).to(DEVICE)
    found = SharedPrefixLM(model, tokenizer=tokenizer).induction_scores()
    vocabulary = min(len(tokenizer), model.config.vocab_size)
    assert np.allclose(found, plain_scores(model, vocabulary), atol=1e-5)


def test_scores_under_ablation(tokenizer):
    model, vocabulary = tiny_model(attention="eager"), min(len(tokenizer), VOCABULARY)
    found = SharedPrefixLM(model, tokenizer=tokenizer, ablate="L0H2").induction_scores()
    assert not np.allclose(found, plain_scores(model, vocabulary), atol=1e-4)
    with plain_heads.ablated(model, [(0, 2)]):
        assert np.allclose(found, plain_scores(model, vocabulary), atol=1e-5)


def test_one_layer_s_attention_is_held_at_a_time(tokenizer, monkeypatch):
    model, earlier, held = tiny_model(attention="eager"), [], []

    def watch(model, tokens, watcher):
        def count(layer):
            held.append(sum(weights() is not None for weights in earlier))
            earlier.append(weakref.ref(layer.weights))
            watcher(layer)

        watch_attention(model, tokens, count)

    monkeypatch.setattr("model_adapters.interventions.heads.watch_attention", watch)
    lm, returned = SharedPrefixLM(model, tokenizer=tokenizer), []
    model.transformer.register_forward_hook(lambda *call: returned.append(call[2].attentions))
    lm.induction_scores()
    assert held == [0] * 10 * 2
    assert set(returned) == {None}


def test_a_short_window_is_refused(tokenizer):
    with pytest.raises(IclError, match="window of 100 tokens"):
        SharedPrefixLM(tiny_model(window=64), tokenizer=tokenizer).induction_scores()


def test_gpt2_has_the_five_published_heads(reference_dir):
    found = np.array(SharedPrefixLM("gpt2", device="cpu", dtype="float32").induction_scores())
    for least in (0.6, 0.8):
        assert np.argwhere(found > least).tolist() == [[5, 1], [5, 5], [6, 9], [7, 2], [7, 10]]
    expected = json.loads((reference_dir / "gpt2_induction.json").read_text())
    assert np.abs(found - expected).max() < 0.1


@pytest.mark.parametrize(
    ("conditions", "arguments"),
    [
        ("[{model_args: {ablate: L0H0}}, {model_args: {ablate: L0H1, ablation: mean}}]", {}),
        ("[{}]", {"ablate": "L0H0"}),
    ],
)
def test_a_study_of_ablations_alone_stores_the_intact_models_scores(
    tiny, tmp_path, monkeypatch, conditions, arguments
):
    preset = tmp_path / "ablations.yaml"
    keys = "datasets: sample, variants: no_demos, limit: 1, heads: true"
    preset.write_text(f"{{{keys}, conditions: {conditions}}}")
    flags = {"model_args": {"pretrained": tiny} | arguments, "name": "mine"}
    run_study(preset, output_path=tmp_path, **flags)
    (stored,) = read_heads([tmp_path])
    assert (stored.model, intervention_arguments(stored.model_identity)) == ("mine", {})
    intact = SharedPrefixLM(tiny, device=DEVICE).induction_scores()
    assert np.allclose(stored.induction, intact, atol=1e-5)
    monkeypatch.setattr(SharedPrefixLM, "__init__", lambda *_, **__: pytest.fail("Loaded again."))
    run_study(preset, output_path=tmp_path, **flags)
