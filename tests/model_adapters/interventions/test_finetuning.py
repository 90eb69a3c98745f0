"""Finetuning, against a plain loop on tiny models."""

import copy
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from helpers import families, plain_dual
from helpers.dual_runs import RATE, assert_untouched, demonstrations_of, run, scores, weights
from helpers.support import tiny_model
from icl_tasks.errors import IclError
from model_adapters.interventions.finetuning import finetuned


@pytest.mark.parametrize("architecture", ["gpt2", "gpt_neox", "llama", "phi3"])
def test_only_keys_and_values_move(architecture, tokenizer):
    model = tiny_model(architecture)
    drawn, _, _ = demonstrations_of(run(model, tokenizer, tasks="icl_dual_ft_sample")[1])
    before, masks = weights(model), plain_dual.key_value_masks(model)
    with finetuned(model, drawn, RATE, "plain"):
        moved = {name: weight != before[name] for name, weight in weights(model).items()}
    for name, where in moved.items():
        allowed = masks.get(name, torch.zeros(where.shape)).bool()
        assert not (where & ~allowed).any()
        assert name not in masks or where[allowed].float().mean() > 0.45  # a key's bias is idle


@pytest.mark.parametrize("architecture", ["gpt2", "gptj", "gpt_neox", "opt", "llama", "xglm"])
def test_layer_causal_descent_trains_each_block_as_if_it_were_the_last(architecture, tokenizer):
    model = tiny_model(architecture)
    results, tasks = run(model, tokenizer, tasks="icl_dual_ft_sample", icl_ft_method="layer_causal")
    _, sequences, questions = demonstrations_of(tasks)

    def loss(model, tokens):
        blocks = next(m for m in model.modules() if isinstance(m, torch.nn.ModuleList))
        last = blocks.pop(1)
        first = plain_dual.next_token_loss(model, tokens)
        blocks.append(last)
        blocks[0].requires_grad_(False)
        second = plain_dual.next_token_loss(model, tokens)
        blocks[0].requires_grad_(True)
        return first + second

    tuned = plain_dual.finetune(model, sequences, RATE, loss)
    expected = [
        [plain_dual.loglikelihood(tuned, (0, *question.input), own) for own in question.options]
        for question in questions
    ]
    assert scores(results, "ft") == pytest.approx(np.array(expected), abs=2e-3)


@pytest.mark.parametrize("family", families.WITH_SEPARATE_KEYS)
def test_layer_causal_descent_equals_a_plain_loop(family, tokenizer):
    model = families.FAMILIES[family]()
    sequences = [tokenizer.encode(text) for text in ("the film was good", "a dull and bad plot")]
    demos = [SimpleNamespace(answered=tuple(tokens)) for tokens in sequences]
    drawn = SimpleNamespace(bos=SimpleNamespace(tokens=()), demos=demos)
    plain, query = families.merged(model), torch.tensor([tokenizer.encode("the plot was good")])
    with finetuned(model, drawn, RATE, "layer_causal"):
        found = model(query).logits
    tuned = plain_dual.finetune(plain, sequences, RATE, plain_dual.layer_causal_loss)
    assert torch.allclose(found, tuned(query).logits, atol=1e-3)
    assert not torch.allclose(found, plain(query).logits, atol=1e-2)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_updates_that_half_precision_would_round_away_survive(dtype, tokenizer):
    half = tiny_model("llama").to(dtype)
    whole = copy.deepcopy(half).float()
    drawn, _, _ = demonstrations_of(run(whole, tokenizer, tasks="icl_dual_ft_sample")[1])
    updates = []
    for model in (half, whole):
        layer = model.model.layers[0].self_attn.v_proj
        before, original = weights(model), layer.weight
        with finetuned(model, drawn, 1e-5, "plain"):
            updates.append((layer.weight - original).detach().flatten())
            assert (layer.weight.to(dtype) == original).float().mean() > 0.8
        assert_untouched(model, before)
    assert torch.cosine_similarity(*updates, dim=0) > 0.95
    assert updates[0].norm() / updates[1].norm() == pytest.approx(1, abs=0.1)


def test_without_demonstrations_ft_is_the_model_itself_in_half_precision_too(tokenizer):
    model = tiny_model().half()
    drawn, _, _ = demonstrations_of(run(model, tokenizer, tasks="icl_dual_ft_sample")[1])
    with finetuned(model, replace(drawn, demos=[]), RATE, "plain"):
        assert {weight.dtype for weight in model.parameters()} == {torch.float16}


def test_finetuning_works_inside_a_caller_s_inference_mode(tokenizer, tmp_path):
    model, task = tiny_model("llama"), "icl_dual_ft_sample"
    expected = scores(run(model, tokenizer, tasks=task)[0], "ft")
    with torch.inference_mode():
        found = scores(run(model, tokenizer, tmp_path, task)[0], "ft")
    assert found == pytest.approx(expected, abs=1e-4)


def test_a_loss_that_is_nan_from_the_start_is_not_blamed_on_the_rate(tokenizer):
    model = tiny_model()
    model.transformer.ln_f.weight.data[0] = torch.nan
    with pytest.raises(IclError, match=r"nan before any finetuning.*dtype=float32"):
        run(model, tokenizer)


def test_a_loss_that_diverges_is_an_error_and_leaves_the_weights(tokenizer):
    model = tiny_model()
    before = weights(model)
    with pytest.raises(IclError, match=r"diverged at the learning rate 1e\+30.*Lower icl_ft_lr"):
        run(model, tokenizer, icl_ft_lr=1e30)
    assert_untouched(model, before)


def test_a_loss_that_only_rises_has_diverged_too(tokenizer):
    model = tiny_model()
    drawn, sequences, _ = demonstrations_of(run(model, tokenizer, tasks="icl_dual_ft_sample")[1])
    optimiser = torch.optim.Adam(model.parameters(), 0.01)
    for tokens in sequences * 15:
        optimiser.zero_grad()
        plain_dual.next_token_loss(model, torch.tensor([tokens])).backward()
        optimiser.step()
    with (
        pytest.raises(IclError, match="its loss rose from"),
        finetuned(model, drawn, 100, "plain"),
    ):
        pass
