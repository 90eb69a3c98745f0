"""The model against the formula applied token by token, on a GPU where there is one."""

import copy
import math
from functools import partial
from types import SimpleNamespace

import pytest
import torch
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode
from transformers import DynamicCache, StaticCache

from helpers.momentum import twin_of
from helpers.support import DEVICE, VOCABULARY, tiny_model
from icl_tasks.errors import IclError
from model_adapters.moattn import with_momentum
from model_adapters.moattn.fixed import FixedForm
from model_adapters.moattn.learned import LearnedForm

ETA = 0.9
CLOSE = {"atol": 2e-4, "rtol": 1e-4}


def token_by_token(values, eta):
    sums = [torch.zeros_like(values[:, 0])]
    for value in values[:, :-1].unbind(1):
        sums.append(eta * (sums[-1] + value))
    return torch.stack(sums, 1)


def learned_token_by_token(values, layer):
    decays, state, sums = layer.decay_logits.sigmoid(), 0, []
    for value in values.unbind(1):
        state = decays * state + value[..., None]
        sums.append((layer.gains * state).sum(-1) / math.sqrt(values.shape[-1]))
    return torch.stack(sums, 1)


def by_the_formula(plain, eta):
    """A stock model, with hooks that add the sum to what enters each output projection."""
    model, held = copy.deepcopy(plain), []
    for name, weight in twin_of(plain, eta).named_parameters():
        if name.endswith(("decay_logits", "gains")):
            layer, _, own = name.rpartition(".")
            model.get_submodule(layer).register_parameter(own, weight)

    def add(layer, _, inputs):
        values = held.pop()
        learned = eta == "learned"
        sums = learned_token_by_token(values, layer) if learned else token_by_token(values, eta)
        heads = sums.unflatten(-1, (-1, 8))
        groups = inputs[0].shape[-1] // heads.shape[2] // 8
        return inputs[0] + heads.repeat_interleave(groups, dim=2).flatten(2)

    for name, module in model.named_modules():
        if name.endswith(("c_attn", "v_proj")):  # GPT-2's values are the last third
            module.register_forward_hook(lambda _, __, output: held.append(output[..., -32:]))
        elif name.endswith(("attn.c_proj", "o_proj")):
            layer = model.get_submodule(name.rpartition(".")[0])
            module.register_forward_pre_hook(partial(add, layer))
    return model


def plain_model(family, **overrides):
    no_dropout = {"resid_pdrop": 0, "embd_pdrop": 0, "attn_pdrop": 0} if family == "gpt2" else {}
    return tiny_model(family, **no_dropout | overrides).to(DEVICE)


def random(*shape, dtype=torch.float32):
    return torch.randn(shape, generator=torch.Generator().manual_seed(0)).to(DEVICE, dtype)


def tokens(*shape):
    generator = torch.Generator().manual_seed(0)
    return torch.randint(1, VOCABULARY, shape, generator=generator).to(DEVICE)


def fixed_sums(values, eta):
    real = torch.ones(1, values.shape[1], dtype=torch.bool, device=DEVICE)
    return FixedForm(eta, torch.float32, values.device).over_texts(real, ~real)(values, None, None)


def learned_sums(values, layer):
    real = torch.ones(values.shape[:2], dtype=torch.bool, device=DEVICE)
    sums = LearnedForm(len(values), values.device).over_texts(real, ~real)
    return sums(values[:, :, None], None, layer).flatten(2)


def layer_with(logits, dtype):
    """A channel for each logit, whose eight decays lie around it."""
    around = torch.tensor(logits)[:, None] + torch.linspace(-1, 1, 8)
    gains = torch.linspace(0.5, 2, around.numel()).view_as(around)
    return SimpleNamespace(decay_logits=around.to(DEVICE, dtype), gains=gains.to(DEVICE, dtype))


def in_float64(layer):
    return SimpleNamespace(**{name: w.double().cpu() for name, w in vars(layer).items()})


def gradients(model, ids, **arguments):
    loss = model(ids, labels=ids, **arguments).loss
    return torch.autograd.grad(loss, list(model.parameters()))


def positions_of(mask):
    return (mask.cumsum(1) - 1).clamp(min=0)


@pytest.fixture(scope="module", params=["gpt2", "llama"])
def plain(request):
    """The Llama has two key heads for four query heads."""
    return plain_model(request.param)


@pytest.fixture(scope="module", params=[ETA, "learned"])
def model(plain, request):
    return twin_of(plain, request.param)


def test_the_worked_example():
    values = torch.tensor([[[1.0], [2.0], [4.0]]], device=DEVICE)
    sums = fixed_sums(values, 0.5)
    assert sums.flatten().tolist() == pytest.approx([0, 0.5, 1.25], abs=1e-7)


@pytest.mark.parametrize("eta", [0, 1e-30, 0.01, 0.5, 0.99, 0.9999, 1 - 1e-12])
def test_the_sum_is_stable_at_8192_tokens(eta):
    values = random(1, 8192, 2) + 1
    expected = token_by_token(values.double().cpu(), eta)
    assert_close(fixed_sums(values, eta).double().cpu(), expected, atol=1e-5, rtol=1e-5)
    # A token passes through three weights, and their product must not be a denormal number.
    weights = FixedForm(eta, torch.float32, DEVICE).decay(torch.arange(8192), True)
    least = float(weights[weights > 0].min())
    assert least**3 > 1e9 * torch.finfo(torch.float32).tiny


def test_half_precision_sums_in_float32():
    values = torch.ones(1, 4096, 1, dtype=torch.bfloat16, device=DEVICE)
    with torch.autocast(DEVICE, torch.bfloat16):
        sums = fixed_sums(values, 0.999)
    exact = token_by_token(values.double().cpu(), 0.999)
    assert sums.dtype == torch.bfloat16
    assert_close(sums.double().cpu(), exact, atol=0, rtol=2**-8)  # one rounding


def test_the_learned_worked_example():
    """One channel, one decay of 0.5 and a gain of 1. The current token counts."""
    layer = SimpleNamespace(decay_logits=torch.zeros(1, 8), gains=torch.eye(1, 8))
    layer = SimpleNamespace(**{name: weight.to(DEVICE) for name, weight in vars(layer).items()})
    sums = learned_sums(torch.tensor([[[1.0], [2.0], [4.0]]], device=DEVICE), layer)
    assert sums.flatten().tolist() == pytest.approx([1, 2.5, 5.25], abs=1e-6)


def test_the_learned_sum_is_stable_at_8192_tokens():
    layer = layer_with([-1e4, -70, -4, 0, 4, 9, 30, 1e4], torch.float32)
    values = random(1, 8192, 8) + 1
    expected = learned_token_by_token(values.double().cpu(), in_float64(layer))
    weights = [weight.requires_grad_() for weight in (values, layer.decay_logits, layer.gains)]
    sums = learned_sums(values, layer)
    assert_close(sums.double().cpu(), expected, atol=1e-5, rtol=1e-5)
    assert all(found.isfinite().all() for found in torch.autograd.grad(sums.sum(), weights))


@pytest.mark.parametrize("weights", [torch.float32, torch.bfloat16])
def test_half_precision_takes_the_learned_sum_in_float32(weights):
    layer = layer_with([0, 7], weights)
    values = torch.ones(1, 4096, 2, dtype=torch.bfloat16, device=DEVICE)
    with torch.autocast(DEVICE, torch.bfloat16):
        sums = learned_sums(values, layer)
    exact = learned_token_by_token(values.double().cpu(), in_float64(layer))
    assert sums.dtype == torch.bfloat16
    assert_close(sums.double().cpu(), exact, atol=0, rtol=2**-8)  # one rounding


@pytest.mark.parametrize("seed", range(8))
def test_the_learned_sum_follows_any_mask(seed):
    """Also one that is no tree, such as a window, and one with queries that see nothing."""
    generator = torch.Generator().manual_seed(seed)
    chance = torch.rand(2, 50, 70, generator=generator)
    visible = (chance < [0, 0.5, 0.99, 1][seed % 4]).tril(20).triu(-40 if seed < 4 else 10)
    values, layer = random(2, 70, 3, dtype=torch.float64), layer_with([-1, 2, 5], torch.float64)
    sums = LearnedForm(2, values.device).over_rows(visible)(None, values[:, None], layer)
    for row, query in torch.ones(2, 50).nonzero().tolist():
        seen = torch.cat([0 * values[row, :1], values[row, visible[row, query]]])
        assert_close(sums[row, query, 0], learned_token_by_token(seen[None], layer)[0, -1])


@pytest.mark.parametrize(
    ("eta", "length"),
    [(0.5, 1), (0.5, 64), (0.99, 101), ("learned", 1), ("learned", 64), ("learned", 171)],
)
def test_logits_and_gradients_equal_the_formula(plain, eta, length):
    plain, ids = copy.deepcopy(plain).double(), tokens(2, length)
    ours, formula = twin_of(plain, eta), by_the_formula(plain, eta)
    assert_close(ours(ids).logits, formula(ids).logits, atol=1e-6, rtol=0)
    if length > 1:
        assert_close(gradients(ours, ids), gradients(formula, ids), atol=1e-6, rtol=0)
        assert not torch.allclose(ours(ids).logits, plain(ids).logits, atol=0.1)


@pytest.mark.parametrize(
    ("family", "overrides"),
    [
        ("gpt2", {"reorder_and_upcast_attn": True, "scale_attn_by_inverse_layer_idx": True}),
        ("gpt2", {}),
        ("llama", {"attention_bias": True, "num_key_value_heads": 1}),
    ],
)
@pytest.mark.parametrize("eta", [ETA, "learned"])
def test_eager_attention_equals_the_formula(family, overrides, eta):
    plain, ids = plain_model(family, attention="eager", **overrides), tokens(2, 40)
    found = twin_of(plain, eta)(ids, output_attentions=True)
    expected = by_the_formula(plain, eta)(ids, output_attentions=True)
    assert len(found.attentions) == 2
    assert_close((found.logits, found.attentions), (expected.logits, expected.attentions), **CLOSE)


@pytest.mark.parametrize("family", ["gpt2", "llama"])
def test_eta_0_is_the_plain_model_even_with_dropout(family):
    plain = tiny_model(family, attention_dropout=0.1).to(DEVICE).train()
    logits = []
    for twin in (plain, with_momentum(plain, 0)):
        torch.manual_seed(0)
        logits.append(twin(tokens(2, 70)).logits)
    assert torch.equal(*logits)


@pytest.mark.parametrize("cut", [1, 32, 33, 69])
def test_no_position_sees_a_later_one(model, cut):
    ids = tokens(1, 70)
    other = torch.cat([ids[:, :cut], ids[:, cut:] - 1], 1)
    first, second = model(ids).logits, model(other).logits
    assert torch.equal(first[:, :cut], second[:, :cut])
    assert not torch.equal(first[:, cut], second[:, cut])


def test_padding_adds_nothing_and_takes_no_step(model):
    ids, mask = tokens(3, 110), torch.ones(3, 110, dtype=torch.long, device=DEVICE)
    mask[0, :37] = mask[1, 50:] = mask[2, 20:75] = 0
    padded = model(ids, attention_mask=mask, position_ids=positions_of(mask)).logits
    for row, real in enumerate(mask.bool()):
        assert_close(padded[row, real], model(ids[None, row, real]).logits[0], **CLOSE)


def test_packed_texts_are_separate(model):
    lengths = [5, 27, 1, 70, 9]
    ids, positions = tokens(2, sum(lengths)), torch.cat([torch.arange(n) for n in lengths])
    packed = model(ids, position_ids=positions[None].to(DEVICE), use_cache=False).logits
    alone = torch.cat([model(text).logits for text in ids.split(lengths, 1)], 1)
    assert_close(packed, alone, **CLOSE)


def test_packed_texts_run_together_where_attention_lets_them(plain, model):
    ids, positions = tokens(1, 40), torch.arange(40, device=DEVICE)[None] % 25
    formula = by_the_formula(plain, model.config.eta)
    expected = formula(ids, position_ids=positions, use_cache=True).logits
    assert_close(model(ids, position_ids=positions).logits, expected, **CLOSE)


@pytest.mark.parametrize("hidden", [None, -1e4, -math.inf])
def test_a_tree_in_a_4d_mask(model, hidden):
    ids, branches = tokens(1, 8), ([0, 1, 2, 3, 4], [0, 1, 2, 5, 6, 7])
    mask = torch.ones(8, 8, dtype=torch.bool, device=DEVICE).tril()
    mask[5:, 3:5] = False
    mask = mask if hidden is None else torch.where(mask, 0.0, hidden)
    positions = torch.tensor([[0, 1, 2, 3, 4, 3, 4, 5]], device=DEVICE)
    logits = model(ids, attention_mask=mask[None, None], position_ids=positions).logits
    for rows in branches:
        assert_close(logits[:, rows], model(ids[:, rows]).logits, **CLOSE)


@pytest.mark.parametrize("static", [False, True])
@torch.no_grad()
def test_cached_equals_uncached_under_padding_and_cropping(model, static):
    ids, mask = tokens(2, 60), torch.ones(2, 60, dtype=torch.long, device=DEVICE)
    mask[0, :7] = mask[1, 38:43] = 0
    positions = positions_of(mask)
    whole = model(ids, attention_mask=mask, position_ids=positions, use_cache=False).logits
    cache = StaticCache(model.config, max_cache_len=80) if static else DynamicCache()
    for start, stop in [(0, 35), (35, 36), (36, 55), (45, 46), (46, 60)]:
        if extra := int(cache.get_seq_length()) - start:
            cache.crop(-extra)
        given = {"attention_mask": mask[:, :stop], "position_ids": positions[:, start:stop]}
        part = model(ids[:, start:stop], cache=cache, **given).logits
        real = mask[:, start:stop].bool()
        assert_close(part[real], whole[:, start:stop][real], **CLOSE)


@pytest.mark.parametrize("beams", [1, 3])
@pytest.mark.parametrize("kind", ["dynamic", "static"])
def test_generation_is_the_same_with_a_cache(model, kind, beams):
    ids, mask = tokens(2, 9), torch.ones(2, 9, dtype=torch.long, device=DEVICE)
    mask[0, :4] = 0
    options = {"max_new_tokens": 6, "num_beams": beams, "pad_token_id": 0, "disable_compile": True}
    cached = model.generate(ids, attention_mask=mask, cache_implementation=kind, **options)
    assert torch.equal(cached, model.generate(ids, attention_mask=mask, use_cache=False, **options))
    assert torch.equal(cached[0, 4:], model.generate(ids[:1, 4:], **options)[0])


def test_a_cache_or_mask_that_cannot_give_the_sum_is_refused(model):
    config = copy.deepcopy(model.config)
    config.sliding_window = 4
    with pytest.raises(IclError, match="keeps every value"):
        model(tokens(1, 8), cache=DynamicCache(config=config))
    with pytest.raises(IclError, match="one tensor for all heads"):
        model(tokens(1, 8), attention_mask=torch.zeros(1, 4, 8, 8, device=DEVICE))


@pytest.mark.parametrize("reentrant", [False, True])
def test_gradient_checkpointing_changes_no_gradient(model, reentrant):
    ids, positions = tokens(2, 50), torch.arange(50, device=DEVICE)[None] % 35
    expected = gradients(model, ids, position_ids=positions, use_cache=False)
    trained = copy.deepcopy(model).train()
    trained.activation_checkpointing_enable({"use_reentrant": reentrant})
    trained(ids, position_ids=positions, labels=ids).loss.backward()
    assert_close([weight.grad for weight in trained.parameters()], expected, **CLOSE)
    with torch.no_grad():  # nothing is recomputed, so there is a cache, and the texts run together
        logits = [twin(ids, position_ids=positions).logits for twin in (trained, model)]
    assert_close(*logits, **CLOSE)


@pytest.mark.parametrize("weights", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("eta", [0.999, "learned"])
def test_bfloat16_costs_no_more_than_it_costs_the_plain_model(plain, weights, eta):
    def error(exact):
        rounded = copy.deepcopy(exact).to(weights)
        with torch.autocast(DEVICE, torch.bfloat16, enabled=weights == torch.float32):
            output = rounded(ids, labels=ids)
        output.loss.backward()
        assert output.logits.dtype == torch.bfloat16
        assert all(weight.grad.isfinite().all() for weight in rounded.parameters())
        return (output.logits - exact(ids).logits).abs().mean()

    ids = tokens(1, 300)
    assert error(with_momentum(plain, eta)) < 2 * error(plain)


def test_embeddings_and_positional_arguments(model):
    ids, mask = tokens(1, 12), torch.arange(12, device=DEVICE)[None] > 2
    expected = model.base_model(ids, attention_mask=mask).last_hidden_state
    by_place = (None, mask) if model.config.model_type == "moattn_gpt2" else (mask,)
    assert_close(model.base_model(ids, *by_place).last_hidden_state, expected)
    embedded = model.get_input_embeddings()(ids)
    assert_close(model.base_model(inputs_embeds=embedded, attention_mask=mask)[0], expected)


class Operations(TorchDispatchMode):
    def __enter__(self):
        self.names, self.largest = [], 0
        return super().__enter__()

    def __torch_dispatch__(self, operation, _types, args=(), kwargs=None):
        result = operation(*args, **kwargs or {})
        self.names.append(operation.name())
        if isinstance(result, torch.Tensor):
            self.largest = max(self.largest, result.numel())
        return result


def test_training_has_a_fused_kernel_and_no_loop_square_or_wait(plain, model):
    def step(twin, length):
        ids = tokens(1, length) % 8
        with Operations() as seen, torch.autocast(DEVICE, enabled=DEVICE == "cuda"):
            twin.base_model(ids).last_hidden_state.sum().backward()
        twin.zero_grad()
        return seen

    def waits(seen):
        return sum(name in ("aten::_local_scalar_dense", "aten::nonzero") for name in seen.names)

    short, middle, long = (step(model, length) for length in (256, 512, 1024))
    stock = step(plain, 1024)
    # The learned form takes one more round across its chunks when the length doubles.
    one_round = len(middle.names) - len(short.names) if model.config.eta == "learned" else 0
    assert len(long.names) == len(middle.names) + one_round
    assert long.largest <= 1024 * 1024 / 8
    assert any("scaled_dot_product" in name for name in long.names)
    assert waits(long) == waits(stock)
