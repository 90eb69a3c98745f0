"""What a GPU needs of the engine, as far as a CPU can show it."""

import random
from types import SimpleNamespace

import pytest
import torch
from accelerate import dispatch_model
from lm_eval.models.huggingface import HFLM

from helpers.against_hf import assert_same_as_hf, random_pairs
from helpers.support import as_requests, evaluate, tiny_model
from model_adapters.hf_icl import SharedPrefixLM
from model_adapters.moattn import with_momentum

REQUESTS = as_requests(
    ("the film was good. " * 10 + a, b) for a, b in random_pairs(random.Random(0), count=10)
)


@pytest.fixture
def calls(monkeypatch):
    """Each call of PyTorch's attention, with the kernels that CUDA could have chosen for it."""
    seen, attention = [], torch.nn.functional.scaled_dot_product_attention

    def watched(query, key, value, attn_mask=None, **more):
        seen.append(
            SimpleNamespace(
                masked_and_expanded=attn_mask is not None and 0 in key.stride() + value.stride(),
                cudnn=torch.backends.cuda.cudnn_sdp_enabled(),
                efficient=torch.backends.cuda.mem_efficient_sdp_enabled(),
            )
        )
        return attention(query, key, value, attn_mask, **more)

    monkeypatch.setattr(torch.nn.functional, "scaled_dot_product_attention", watched)
    return seen


@pytest.mark.parametrize("pack_size", [1, 33, 65])
@pytest.mark.parametrize("key_heads", [1, 2, 4])
def test_grouped_queries(tokenizer, key_heads, pack_size):
    model = tiny_model("llama", num_key_value_heads=key_heads)
    assert_same_as_hf(model, tokenizer, REQUESTS, pack_size, batch_size=3)


@pytest.mark.parametrize("momentum", [False, True])
@pytest.mark.parametrize("key_heads", [1, 2])
def test_the_tree_expands_no_keys_and_leaves_out_cudnn(
    tokenizer, calls, monkeypatch, key_heads, momentum
):
    monkeypatch.setattr("model_adapters.engine.attention.can_split", lambda *_: False)
    model = tiny_model("llama", num_key_value_heads=key_heads)
    model = with_momentum(model, 0.5) if momentum else model
    SharedPrefixLM(model, tokenizer=tokenizer, pack_size=33).loglikelihood(REQUESTS)
    assert {(c.masked_and_expanded, c.cudnn, c.efficient) for c in calls} == {(False, False, True)}
    assert torch.backends.cuda.cudnn_sdp_enabled()


@pytest.mark.parametrize(("multi_query", "efficient"), [(True, False), (False, True)])
def test_a_reused_prefix_of_expanded_keys_avoids_the_efficient_kernel(
    tokenizer, calls, multi_query, efficient
):
    lm = SharedPrefixLM(tiny_model("falcon", multi_query=multi_query), tokenizer=tokenizer)
    lm.loglikelihood(REQUESTS)
    assert lm.route.path == "prefix"
    assert {(call.cudnn, call.efficient) for call in calls} == {(False, efficient)}


def test_finetuning_leaves_out_cudnn(tiny, calls):
    settings = {"pretrained": tiny, "icl_seeds": [1], "icl_ft_lr": 0.001}
    lm = SharedPrefixLM(tiny, device="cpu")
    evaluate(lm, "icl_dual_ft_sample", settings, num_fewshot=2, limit=1)
    assert {call.cudnn for call in calls} == {False}


def test_a_model_on_several_devices_is_given_rows_that_belong_to_none(tokenizer, tmp_path):
    """accelerate moves a tensor to the first device, and transformers uses it on the last."""
    expected = HFLM(tiny_model("llama"), tokenizer=tokenizer).loglikelihood(REQUESTS)
    first = ("model.embed_tokens", "model.rotary_emb", "model.layers.0")
    last = ("model.layers.1", "model.norm", "lm_head")
    places = dict.fromkeys(first, "cpu") | dict.fromkeys(last, "disk")
    model, kinds = dispatch_model(tiny_model("llama"), places, offload_dir=tmp_path), set()
    model.register_forward_pre_hook(
        lambda _, __, given: kinds.add(type(given["logits_to_keep"])), with_kwargs=True
    )
    # Some of these passes have no scored row.
    lm = SharedPrefixLM(model, tokenizer=tokenizer, pack_size=8, batch_size=2)
    found = lm.loglikelihood(REQUESTS)
    assert [score for score, _ in found] == pytest.approx([s for s, _ in expected], abs=1e-3)
    assert kinds == {list}
