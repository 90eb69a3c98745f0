"""The kernels that a device is given, and the calls that only CUDA has, played by the CPU."""

import random
from collections import Counter

import pytest
import torch
from lm_eval.models.huggingface import HFLM
from torch.utils._python_dispatch import TorchDispatchMode

from helpers.against_hf import assert_same_as_hf, random_pairs
from helpers.support import as_requests, tiny_model
from model_adapters.engine import kernels, logits
from model_adapters.engine.fused import fused_forwards
from model_adapters.hf_icl import SharedPrefixLM

aten = torch.ops.aten
ON_CPU = aten._scaled_dot_product_flash_attention_for_cpu.default
REQUESTS = as_requests(
    ("the film was good. " * 10 + a, b) for a, b in random_pairs(random.Random(0), count=30)
)


class PlaysCuda(TorchDispatchMode):
    """Computes CUDA's operations on the CPU, in the shapes that torch declares for them."""

    def __init__(self, lse_unit=1.0):
        super().__init__()
        self.calls, self.lse_unit = Counter(), lse_unit

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        self.calls[function] += 1
        kwargs = kwargs or {}
        if function is aten.mm.dtype:
            return args[0].to(args[2]) @ args[1].to(args[2])
        if function is aten._scaled_dot_product_efficient_attention.default:
            query, key, _, mask, wants_lse = args
            assert wants_lse
            assert mask.shape == (*query.shape[:3], key.shape[2])
            assert query.shape[1] == key.shape[1]
            assert not any(stride % 8 for stride in mask.stride()[:3])
            kwargs = kwargs | {"attn_mask": mask}
        elif function is not aten._scaled_dot_product_flash_attention.default:
            return function(*args, **kwargs)
        output, lse = ON_CPU(*args[:3], **kwargs)
        declared = function(*(a.to("meta") if torch.is_tensor(a) else a for a in args))
        padding = (0, declared[1].shape[2] - lse.shape[2])
        return output, torch.nn.functional.pad(lse * self.lse_unit, padding), *declared[2:]


@pytest.fixture(autouse=True)
def fresh_trials():
    for trial in (trials := (kernels._passes_trial, logits._sums_in_float32)):
        trial.cache_clear()
    yield
    for trial in trials:
        trial.cache_clear()


@pytest.fixture
def prefix_calls(monkeypatch):
    """The rows and keys of each unmasked call of attention in a walk."""
    seen, split = [], kernels.split_attention

    def watched(query, key, value, mask, prefix, scale):
        seen.extend([(query.shape[2], prefix[0].shape[2])] if prefix else [])
        return split(query, key, value, mask, prefix, scale)

    monkeypatch.setattr("model_adapters.engine.attention.split_attention", watched)
    return seen


@pytest.mark.parametrize(("window", "splits"), [(None, True), (4096, True), (12, False)])
def test_a_prefix_that_all_rows_see_is_attended_to_apart(tokenizer, prefix_calls, window, splits):
    model = tiny_model("mistral", sliding_window=window)
    assert_same_as_hf(model, tokenizer, REQUESTS, 16, batch_size=4)
    assert any(rows == 64 and keys >= 40 for rows, keys in prefix_calls) == splits


def test_the_packs_under_one_prefix_take_two_calls_a_layer(tokenizer):
    model = tiny_model("llama", num_hidden_layers=1)
    lm = SharedPrefixLM(model, tokenizer=tokenizer, pack_size=8, batch_size=16)
    requests = as_requests((f"{'the film was good. ' * 10}{n}", " bad") for n in range(10**3))
    tokens = []
    model.model.embed_tokens.register_forward_pre_hook(lambda _, x: tokens.append(x[0].numel()))
    with PlaysCuda() as device:
        lm.loglikelihood(requests)
    assert 2 * len(tokens) < device.calls[ON_CPU] < sum(tokens) / 8 / 3


@pytest.mark.parametrize("key_heads", [1, 2, 4])
@pytest.mark.parametrize(("lse_unit", "splits"), [(1, True), (1.4427, False)])
def test_cudas_kernels_are_used_only_if_they_prove_right(
    tokenizer, monkeypatch, prefix_calls, key_heads, lse_unit, splits
):
    """Some builds for AMD's GPUs give the logarithm to base 2."""
    monkeypatch.setitem(kernels._WITH_LOG_SUM_EXP, "cpu", kernels._on_cuda)
    model = tiny_model("llama", num_key_value_heads=key_heads)
    expected = HFLM(model, tokenizer=tokenizer, batch_size=8).loglikelihood(REQUESTS)
    with PlaysCuda(lse_unit):
        found = SharedPrefixLM(model, tokenizer=tokenizer, pack_size=33).loglikelihood(REQUESTS)
    assert [score for score, _ in found] == pytest.approx([s for s, _ in expected], abs=1e-3)
    assert bool(prefix_calls) == splits


def test_a_device_without_the_kernels_attends_in_one_call(tokenizer, monkeypatch, prefix_calls):
    monkeypatch.setitem(kernels._WITH_LOG_SUM_EXP, "cpu", kernels._on_cuda)
    assert_same_as_hf(tiny_model("llama"), tokenizer, REQUESTS, 16)
    assert not prefix_calls


@pytest.mark.parametrize("model_type", ["llama", "phi", "granite"])  # bare, with a bias, scaled
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_a_product_with_float32_sums_gives_the_same_scores(tokenizer, model_type, dtype):
    model = tiny_model(model_type).to(dtype)
    if (bias := model.lm_head.bias) is not None:
        torch.nn.init.normal_(bias)
    lm = SharedPrefixLM(model, tokenizer=tokenizer)
    expected = lm.loglikelihood(REQUESTS)
    logits._sums_in_float32.cache_clear()
    with PlaysCuda() as device:
        found = lm.loglikelihood(REQUESTS)
    assert device.calls[aten.mm.dtype] > 1
    assert [score for score, _ in found] == pytest.approx([s for s, _ in expected], abs=1e-4)


@pytest.mark.parametrize(
    ("given", "weights", "factors"),
    [
        (torch.bfloat16, torch.bfloat16, "bf16"),
        (torch.float32, torch.bfloat16, "none"),
        (torch.float16, torch.float16, "none"),
        (torch.float32, torch.float32, "none"),
    ],
)
@torch.no_grad()
def test_matrix_units_may_round_only_factors_that_lose_nothing(
    monkeypatch, given, weights, factors
):
    seen, mm = set(), torch.mm

    def watched(*arguments, **more):
        product = mm(*arguments, **more)  # a CPU refuses the trial of out_dtype
        seen.add(torch.backends.mkldnn.matmul.fp32_precision)
        return product

    monkeypatch.setattr(torch, "mm", watched)
    list(logits.OutputLayer(torch.nn.Linear(8, 9, dtype=weights))(torch.ones(2, 8, dtype=given)))
    assert seen == {factors}
    assert torch.backends.mkldnn.matmul.fp32_precision == "none"


@pytest.mark.parametrize("model_type", ["llama", "qwen3", "olmo2", "gemma"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
@pytest.mark.parametrize("on_cpu", [True, False])
@torch.no_grad()
def test_a_fused_norm_is_the_models_own(monkeypatch, model_type, dtype, on_cpu):
    monkeypatch.setattr(torch.Tensor, "is_cpu", on_cpu, raising=False)
    fused = fused_forwards(tiny_model(model_type).to(dtype))
    assert bool(fused) == (model_type != "gemma")  # whose weights are added to 1
    for norm, forward in fused.items():
        norm.weight.normal_()
        sizes = torch.tensor([0, 1e-3, 1, 1e4])[:, None]  # the last one's square overflows float16
        states = (sizes * torch.randn(3, 4, len(norm.weight))).to(dtype).transpose(0, 1)
        torch.testing.assert_close(forward(states), norm(states), atol=1e-5, rtol=2 * eps(dtype))


def eps(dtype):
    return max(torch.finfo(dtype).eps, 1e-6)
