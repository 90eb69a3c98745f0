import copy
import random
from collections import UserDict

import pytest
import torch
from accelerate import cpu_offload
from lm_eval.models.huggingface import HFLM
from peft import LoraConfig, get_peft_model
from torch.overrides import TorchFunctionMode

from helpers.against_hf import notices, random_pairs
from helpers.support import as_requests, tiny_model
from icl_tasks.errors import IclError
from model_adapters.cache_guard import claim_cache
from model_adapters.engine.logits import float32_logits
from model_adapters.engine.routing import Route
from model_adapters.hf_icl import SharedPrefixLM

TOKENS = torch.arange(9)[None]


def with_offset(model, offset):
    """Adds the same to all logits, which changes no score unless they are rounded."""
    head = model.get_output_embeddings()
    head.bias = torch.nn.Parameter(head.weight.new_full([head.out_features], offset))
    return model


@pytest.mark.parametrize("path", ["tree", "prefix", "plain"])
@pytest.mark.parametrize("precision", ["float16", "bfloat16", "mixed"])
@pytest.mark.parametrize("model_type", ["gpt_neox", "granite"])  # the second scales its logits
def test_large_logits_are_not_rounded_on_any_path(
    tokenizer, monkeypatch, path, precision, model_type
):
    monkeypatch.setattr("model_adapters.scoring.listed_route", lambda _: Route(path))
    requests = as_requests(random_pairs(random.Random(3), 5))
    mixed = {"mixed_precision_dtype": "bfloat16"} if precision == "mixed" else {}
    model = tiny_model(model_type, logits_scaling=2).to(getattr(torch, precision, torch.float32))

    def gap(kind):
        lm = kind(model, tokenizer=tokenizer, **mixed)
        small, large = (
            torch.tensor(with_offset(model, offset) and lm.loglikelihood(requests))[:, 0]
            for offset in (0, 1024)
        )
        return (small - large).abs().max()

    assert gap(SharedPrefixLM) < 1e-3 < 0.1 < gap(HFLM)
    assert "forward" not in vars(model.get_output_embeddings())


@torch.no_grad()
def test_logits_are_capped_after_a_product_in_float32():
    model = tiny_model("gemma2", final_logit_softcapping=2.0).bfloat16()
    hidden = model.model(TOKENS).last_hidden_state.float()
    with float32_logits(model):
        found = model(TOKENS).logits
    torch.testing.assert_close(found, 2 * (hidden @ model.lm_head.weight.float().T / 2).tanh())


@pytest.mark.parametrize(
    "adapter",
    [
        {"target_modules": ["lm_head"]},
        {"target_modules": ["lm_head"], "use_dora": True},
        {"target_modules": ["q_proj"], "modules_to_save": ["lm_head"]},
    ],
)
@torch.no_grad()
def test_an_adapter_on_the_output_layer_still_counts(adapter):
    base = tiny_model("llama").bfloat16()
    model = get_peft_model(base, LoraConfig(init_lora_weights=False, **adapter)).eval()
    for weight in base.lm_head.parameters():
        weight.mul_(2 if weight.requires_grad else 1)
    expected = copy.deepcopy(base.lm_head).float()(base.model(TOKENS).last_hidden_state.float())
    with float32_logits(model):
        torch.testing.assert_close(model(TOKENS).logits, expected, atol=1e-3, rtol=0)


@torch.no_grad()
def test_an_offloaded_output_layer_is_fetched():
    model = tiny_model("llama").bfloat16()
    expected = model.model(TOKENS).last_hidden_state.float() @ model.lm_head.weight.float().T
    with float32_logits(cpu_offload(model, torch.device("cpu"))):
        torch.testing.assert_close(model(TOKENS).logits, expected)


@torch.no_grad()
def test_a_quantised_output_layer_keeps_its_own_arithmetic():
    class Quantised(torch.nn.Linear):
        def forward(self, hidden):
            return hidden @ (self.weight / 8).T

    model = tiny_model("llama").bfloat16()
    model.lm_head.__class__ = Quantised
    expected = model(TOKENS).logits
    with float32_logits(model):
        assert torch.equal(model(TOKENS).logits, expected)


@torch.no_grad()
def test_the_whole_layer_is_never_copied():
    sizes = []

    class Watch(TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            result = function(*args, **kwargs or {})
            if isinstance(result, torch.Tensor) and result.dtype == torch.float32:
                sizes.append(result.numel())
            return result

    model = tiny_model("llama", vocab_size=20_000).bfloat16()
    with float32_logits(model), Watch():
        model(TOKENS[:, :1])
    assert 20_000 <= max(sizes) < model.lm_head.weight.numel() / 10


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32"])
def test_float16_on_a_cpu_gets_a_warning(tiny, caplog, dtype):
    SharedPrefixLM(tiny, device="cpu", dtype=dtype)
    assert any("float16 on a CPU" in text for text in notices(caplog)) == (dtype == "float16")


@pytest.mark.parametrize("given", [{"dtype": "bfloat16"}, {"mixed_precision_dtype": "bfloat16"}])
def test_a_cache_of_rounded_logits_is_refused(tiny, monkeypatch, given):
    class Database(UserDict):
        filename = "scores.db"

        def commit(self):
            pass

    lm, database = SharedPrefixLM(tiny, device="cpu", **given), Database()
    with monkeypatch.context() as release:  # which hashed half precision as it did float32
        release.setattr(SharedPrefixLM, "in_half_precision", False)
        claim_cache(database, lm)
    with pytest.raises(IclError, match="logits in half precision"):
        claim_cache(database, lm)


def test_the_plain_path_shows_progress_before_its_results(tokenizer, monkeypatch, clock, capsys):
    monkeypatch.setattr("model_adapters.scoring.listed_route", lambda _: Route("plain"))
    model = tiny_model()
    model.register_forward_hook(lambda *_: setattr(clock, "now", clock.now + 20))
    requests = as_requests((f"Text {number}", " good") for number in range(4))
    SharedPrefixLM(model, tokenizer=tokenizer).loglikelihood(requests)
    assert "Scoring: 50% (2 of 4) in 00:40, about 00:40 left\n" in capsys.readouterr().err
