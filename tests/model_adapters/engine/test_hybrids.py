"""Models with recurrent layers: their scores and texts, and what those cost."""

import random
from contextlib import contextmanager

import peft
import pytest
import torch
from accelerate import dispatch_model
from hypothesis import given, settings
from hypothesis import strategies as st
from transformers.models.qwen3_5.modeling_qwen3_5 import torch_recurrent_gated_delta_rule

from helpers.against_hf import (
    assert_same_as_hf,
    assert_same_texts,
    notices,
    random_pairs,
    random_prompts,
)
from helpers.support import as_requests, tiny_model
from model_adapters.engine import recurrent
from model_adapters.engine.cpu_kernels import gated_delta_rule
from model_adapters.engine.generation import TokenPrompt, generate
from model_adapters.engine.recurrent import find_mixers, score_hybrid
from model_adapters.engine.sequences import TokenSequence
from model_adapters.engine.sizing import PassSize
from model_adapters.hf_icl import SharedPrefixLM
from model_adapters.scoring import score
from model_adapters.workload import Workload

REQUESTS = as_requests(random_pairs(random.Random(0), count=8))
PROMPTS = random_prompts(random.Random(0), count=5)
SHARES = (
    "hf-icl reuses prefixes but not every shared token for this model: it has recurrent layers."
)

LAYERS = {"layer_types": ["linear_attention", "full_attention"]}
DELTA = LAYERS | {
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
    "linear_key_head_dim": 8,
    "linear_value_head_dim": 8,
}
MAMBA_2 = {"mamba_n_heads": 8, "mamba_d_head": 8, "mamba_d_state": 8, "mamba_chunk_size": 32}
HYBRIDS = {
    "qwen3_5_text": DELTA,
    "qwen3_5_moe_text": DELTA | {"shared_expert_intermediate_size": 16},
    "qwen3_next": DELTA | {"shared_expert_intermediate_size": 16},
    "olmo_hybrid": DELTA,
    "lfm2": {"layer_types": ["conv", "full_attention"]},
    "bamba": MAMBA_2 | {"attn_layer_indices": [1]},
    "granitemoehybrid": MAMBA_2 | LAYERS | {"num_local_experts": 4, "shared_intermediate_size": 16},
    "falcon_h1": MAMBA_2 | {"mamba_d_ssm": 64},
    "nemotron_h": {
        "layers_block_type": ["linear_attention", "full_attention"],
        "mamba_num_heads": 8,
        "mamba_head_dim": 8,
        "ssm_state_size": 8,
        "chunk_size": 32,
    },
}


def hybrid(model_type="qwen3_5_text"):
    """Its states fade slowly, so that a wrong one changes the scores long afterwards."""
    model = tiny_model(model_type, tie_word_embeddings=False, **HYBRIDS[model_type])
    for name, weight in model.named_parameters():
        if name.endswith("A_log"):
            weight.data.fill_(-4)
    return model


@contextmanager
def mixer_inputs(model):
    """The rows and length of each batch that the first mixer convolves."""
    shapes, mixer = [], next(iter(find_mixers(model)))
    with mixer.in_proj_qkv.register_forward_pre_hook(lambda _, x: shapes.append(x[0].shape[:2])):
        yield shapes


@torch.no_grad()
def logprobs(model, tokens):
    return model(torch.tensor([tokens]), use_cache=False).logits[0].log_softmax(-1)


def plain_score(model, sequence):
    tokens, count = list(sequence.tokens), sequence.count
    return float(logprobs(model, tokens[:-1])[range(-count, 0), tokens[-count:]].sum())


def never(_):
    return False


@pytest.mark.parametrize("model_type", HYBRIDS)
def test_scores_and_texts_are_those_of_hf(tokenizer, model_type, caplog):
    model = hybrid(model_type)
    assert_same_as_hf(model, tokenizer, REQUESTS, pack_size=8, batch_size=4)
    assert_same_texts(model, tokenizer, PROMPTS, pack_size=8, batch_size=4)
    assert notices(caplog) == [SHARES]


def test_an_adapter_inside_a_mixer(tokenizer, caplog):
    config = peft.LoraConfig(target_modules=["in_proj_qkv"], init_lora_weights=False)
    assert_same_as_hf(peft.get_peft_model(hybrid(), config).eval(), tokenizer, REQUESTS)
    assert notices(caplog) == [SHARES]


def test_a_mixer_whose_weights_are_offloaded(tokenizer, tmp_path, caplog):
    places = {"": "cpu", "model.layers.0.linear_attn": "disk"}
    model = dispatch_model(hybrid(), places, offload_dir=tmp_path)
    found, expected = (
        SharedPrefixLM(each, tokenizer=tokenizer).loglikelihood(REQUESTS)
        for each in (model, hybrid())
    )
    assert [s for s, _ in found] == pytest.approx([s for s, _ in expected], abs=1e-3)
    assert notices(caplog) == [SHARES] * 2


@pytest.mark.parametrize("mixed", [False, True])
def test_a_hybrid_passes_its_trial_in_bfloat16(tokenizer, mixed, caplog):
    model, precision = hybrid().to(torch.float32 if mixed else torch.bfloat16), "bfloat16"
    lm = SharedPrefixLM(
        model, tokenizer=tokenizer, mixed_precision_dtype=precision if mixed else None
    )
    lm.loglikelihood(REQUESTS)
    lm.generate_until(PROMPTS)
    assert notices(caplog) == [SHARES]


@pytest.mark.parametrize("length", [1, 2, 32, 75])
@pytest.mark.parametrize("decay", [0.01, 1, 20])
@pytest.mark.parametrize("resumes", [False, True])
def test_our_delta_rule_is_that_of_transformers_token_by_token(length, decay, resumes):
    torch.manual_seed(0)
    query, key, value = (torch.randn(3, length, *heads) for heads in [(2, 8), (2, 8), (4, 6)])
    g, beta = -decay * torch.rand(3, length, 4), 2 * torch.rand(3, length, 4)
    more = {
        "initial_state": torch.randn(3, 4, 8, 6) if resumes else None,
        "output_final_state": True,
        "use_qk_l2norm_in_kernel": True,
    }
    expected = torch_recurrent_gated_delta_rule(query, key, value, g, beta, **more)
    found = gated_delta_rule(query, key, value, g, beta, **more)
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=0)


TREES = st.lists(st.lists(st.integers(1, 2), min_size=2, max_size=14), min_size=1, max_size=8)
SIZES = st.builds(PassSize, st.integers(1, 6), st.sampled_from([1, 2, 3, 40]))


@settings(max_examples=25)
@given(texts=TREES, size=SIZES)
def test_any_tree_in_any_passes_gives_the_plain_scores(texts, size):
    model = hybrid()
    sequences = [TokenSequence(k, t, min(1 + k % 3, len(t) - 1)) for k, t in enumerate(texts)]
    for key, found, _ in score_hybrid(model, sequences, size):
        assert found == pytest.approx(plain_score(model, sequences[key]), abs=1e-3)


@settings(max_examples=25)
@given(texts=TREES, size=SIZES)
def test_any_prompts_in_any_order_continue_as_they_do_alone(texts, size):
    model = hybrid()
    prompts = [TokenPrompt(key, text, 1 + key % 4, never) for key, text in enumerate(texts)]
    completions = dict(generate(model, prompts, size))
    for key, text in enumerate(texts):
        likeliest = logprobs(model, text + completions[key][:-1]).argmax(-1)
        assert completions[key] == likeliest[len(text) - 1 :].tolist()


def after_trunks(trunks, length, branches):
    rng = random.Random(0)
    starts = [rng.choices(range(1000), k=length) for _ in range(trunks)]
    return [[*s, b, *rng.choices(range(1000), k=5)] for s in starts for b in range(branches)]


def curve():
    """Branches that leave a trunk ever higher up, each long after the trunk was computed."""
    (trunk,) = after_trunks(1, 600, 1)
    return [[*trunk[:end], *[end] * 20] for end in range(600, 0, -20)]


@pytest.mark.parametrize(
    ("texts", "most"),
    [(after_trunks(1, 300, 200), 1.1), (after_trunks(8, 40, 10), 1.2), (curve(), 2)],
    ids=["one trunk", "several in a pass", "curve"],
)
def test_a_mixer_repeats_few_tokens(texts, most):
    model, passes = hybrid(), []
    model.model.embed_tokens.register_forward_pre_hook(lambda _, x: passes.append(x[0].shape))
    with mixer_inputs(model) as shapes:
        list(
            score_hybrid(model, [TokenSequence(*x, 1) for x in enumerate(texts)], PassSize(16, 12))
        )
    nodes = {tuple(text[:end]) for text in texts for end in range(1, len(text))}
    assert set(passes[:-1]) == {(1, 192)}
    assert sum(length for _, length in passes) == len(nodes)
    assert len(nodes) <= sum(shape.numel() for shape in shapes) < most * len(nodes)


def test_in_generation_a_prefix_runs_once_and_sequences_step_together():
    model = hybrid()
    prompts = [TokenPrompt(*x, 4, never) for x in enumerate(after_trunks(1, 300, 30))]
    with mixer_inputs(model) as shapes:
        list(generate(model, prompts, PassSize(64, 12)))
    # The first sequence goes ahead to show the size of a state, so the fork is found later.
    assert sum(shape.numel() for shape in shapes) == 2 * 300 + 30 * (6 + 3)
    assert (24, 1) in shapes


def test_less_free_memory_holds_fewer_states(monkeypatch):
    model = hybrid()
    prompts = [TokenPrompt(*x, 4, never) for x in enumerate(after_trunks(1, 3, 12))]

    def most(free):
        monkeypatch.setattr(recurrent, "free_memory", lambda _: free)
        with mixer_inputs(model) as shapes:
            assert len(list(generate(model, prompts, PassSize(64, 12)))) == len(prompts)
        return max(rows for rows, _ in shapes)

    assert most(10**9) > most(10**5) > most(0) == 1


@pytest.mark.parametrize("method", ["loglikelihood", "generate_until"])
def test_running_out_of_memory_loses_nothing_and_one_trial_serves(tokenizer, method, caplog):
    model, calls = hybrid(), []
    answer = getattr(SharedPrefixLM(model, tokenizer=tokenizer, pack_size=8, batch_size=4), method)
    requests = REQUESTS if method == "loglikelihood" else PROMPTS
    expected = answer(requests)

    def run_out(_, inputs):  # after the mixer has saved its states
        calls.append(inputs[0].shape[1])
        if len(calls) == 3:
            raise torch.OutOfMemoryError("CUDA out of memory")

    model.model.layers[-1].register_forward_pre_hook(run_out)
    for found, before in zip(answer(requests), expected, strict=True):
        assert found == pytest.approx(before, abs=1e-3)
    assert notices(caplog)[-1] == "hf-icl ran out of memory, and goes on with 16 tokens a pass."


def test_hooks_and_patches_act_on_a_hybrid(tokenizer):
    model, rows = hybrid(), []
    lm = SharedPrefixLM(model, tokenizer=tokenizer)

    def patch(places):
        def silence(_, __, output):
            output[0, places] = 0

        return model.model.embed_tokens.register_forward_hook(silence)

    @contextmanager
    def hook(walk):
        rows.append(len(walk.current.tokens))
        yield

    work = Workload(lm, as_requests([("the film was", " good")]), [patch])
    ((key, found, _),) = score(lm, work, None, [hook])
    sequence = work.sequence(key)
    with patch([sequence.patched]):
        assert found == pytest.approx(plain_score(model, sequence), abs=1e-3)
    assert rows == [sequence.length]


def test_a_mixer_that_steps_wrongly_does_not_generate_on_shared_states(tokenizer, caplog):
    model = hybrid()
    mixer = next(iter(find_mixers(model)))
    mixer.in_proj_qkv.register_forward_hook(lambda _, __, out: -out if out.shape[1] == 1 else out)
    assert_same_texts(model, tokenizer, PROMPTS)
    (line,) = notices(caplog)
    assert "generates on hf's unshared path: in a trial" in line


def limited(model_type, least):
    """In transformers, Mamba 2 forgets to limit its time step when it is given a single token."""
    if model_type == "zamba2":
        layers = {"layers_block_type": ["linear_attention", "hybrid"], "mamba_d_state": 8}
        return tiny_model(model_type, time_step_min=least, chunk_size=8, **layers)
    settings = HYBRIDS.get(model_type) or {"num_heads": 8, "n_groups": 1, "chunk_size": 8}
    return tiny_model(model_type, time_step_limit=(least, 100.0), **settings)


@pytest.mark.parametrize("pack_size", [1, 3, 64])
@pytest.mark.parametrize("model_type", ["zamba2", "mamba2", "falcon_h1"])
def test_a_limit_on_the_time_step_holds_for_every_token(tokenizer, model_type, pack_size, caplog):
    requests = as_requests([("the film was the film was the film was", " the")])
    model = limited(model_type, 0.9)
    assert_same_as_hf(model, tokenizer, requests, pack_size=pack_size, max_batch_size=1)
    (line,) = notices(caplog)
    assert "reuses prefixes" in line


def test_a_limit_that_no_token_of_the_trial_reaches_is_found(tokenizer, caplog):
    assert_same_texts(limited("zamba2", 1e-9), tokenizer, PROMPTS)
    (line,) = notices(caplog)
    assert "ignore the limit on their time step" in line


def test_a_state_that_is_ignored_is_found_however_fast_it_fades(tokenizer, caplog):
    layers = {"attn_layer_period": 2, "attn_layer_offset": 1, "use_mamba_kernels": False}
    model = tiny_model("jamba", **layers)
    next(iter(find_mixers(model))).A_log.data.fill_(20)
    assert_same_as_hf(model, tokenizer, REQUESTS)
    (line,) = notices(caplog)
    assert "its recurrent layers ignore their cache" in line
