"""Each kind of model takes the path that the manual gives it, and gets `hf`'s scores there."""

import random
import re

import peft
import pytest
import torch
from lm_eval.api.model import CachingLM
from lm_eval.models.huggingface import HFLM
from transformers import (
    AttentionInterface,
    AutoConfig,
    GPT2LMHeadModel,
    T5Config,
    T5ForConditionalGeneration,
)
from transformers.integrations.sdpa_attention import sdpa_attention_forward

from helpers import ROOT
from helpers.against_hf import (
    assert_same_as_hf,
    assert_same_texts,
    notices,
    random_pairs,
    random_prompts,
)
from helpers.support import VOCABULARY, DeafToPositions, as_requests, recast, tiny_model
from icl_tasks.errors import IclError
from model_adapters.architectures import PREFIX_ONLY, TREE
from model_adapters.engine.kernels import product_precision
from model_adapters.hf_icl import SharedPrefixLM

PAIRS = random_pairs(random.Random(0))
REQUESTS = as_requests(PAIRS)
AFTER_A_TRUNK = as_requests(("the film was good. " * 30 + a, b) for a, b in PAIRS[:30])
PROMPTS = random_prompts(random.Random(0), count=5)

CAPPED = {"final_logit_softcapping": 1.5, "attn_logit_softcapping": 0.5}
GEMMA_4 = {
    "num_hidden_layers": 4,
    "layer_types": ["sliding_attention", "full_attention"] * 2,
    "global_head_dim": 16,
    "vocab_size_per_layer_input": VOCABULARY,
    "hidden_size_per_layer_input": 8,
    "final_logit_softcapping": 5.0,
}
SPECIAL = {
    "gemma4_text": GEMMA_4,
    "gemma2": CAPPED,
    "gemma3_text": {"layer_types": ["sliding_attention", "full_attention"]},
    "gpt_neo": {"attention_types": [[["global", "local"], 1]], "window_size": 7},
    "granite": {"logits_scaling": 2.0, "attention_multiplier": 0.2},
    "qwen2": {"use_sliding_window": True, "max_window_layers": 1},
    "llama4_text": {"attention_chunk_size": 7, "intermediate_size_mlp": 32, "floor_scale": 20},
}


def awkward(model_type, **arguments):
    """With a sliding window shorter than the prompts, and whatever else makes sharing hard."""
    slides = "sliding_window" in AutoConfig.for_model(model_type).to_dict()
    overrides = SPECIAL.get(model_type, {}) | ({"sliding_window": 7} if slides else {})
    return tiny_model(model_type, **overrides | arguments)


def path_of(model, tokenizer):
    lm = SharedPrefixLM(model, tokenizer=tokenizer)
    lm.loglikelihood(REQUESTS[:10])
    return lm.route.path


@pytest.mark.parametrize("attention", [None, "eager"])
@pytest.mark.parametrize("model_type", sorted(TREE))
def test_tree(tokenizer, model_type, attention, caplog):
    # A pass is longer than the model's window.
    model = awkward(model_type, attention=attention, window=128)
    shared, plain = assert_same_as_hf(model, tokenizer, REQUESTS, pack_size=50, batch_size=3)
    assert shared < plain / 2
    # With tied embeddings, a random Gemma repeats its last token whatever came before.
    untied = awkward(model_type, attention=attention, window=128, tie_word_embeddings=False)
    assert_same_texts(untied, tokenizer, PROMPTS, pack_size=5, batch_size=3)
    assert not notices(caplog)


@pytest.mark.parametrize(
    "settings",
    [
        {"attention_k_eq_v": True, "num_global_key_value_heads": 1},
        {"num_kv_shared_layers": 2, "use_double_wide_mlp": True},
        {"enable_moe_block": True, "num_experts": 4, "top_k_experts": 2},
    ],
    ids=["keys as values", "shared keys", "experts"],
)
@pytest.mark.parametrize("is_listed", [True, False])
def test_the_kinds_of_gemma_4(tokenizer, settings, is_listed, caplog):
    model = awkward("gemma4_text", tie_word_embeddings=False, **settings)
    if not is_listed:  # so that it has a trial, which also calls it plainly
        model = peft.get_peft_model(model, peft.LoraConfig(target_modules=["q_proj"])).eval()
    assert_same_as_hf(model, tokenizer, REQUESTS[:30] + AFTER_A_TRUNK[:5], pack_size=20)
    assert_same_texts(model, tokenizer, PROMPTS, pack_size=5, batch_size=3)
    assert not notices(caplog)


@pytest.mark.parametrize("model_type", PREFIX_ONLY)
def test_prefix(tokenizer, model_type, caplog):
    model = awkward(model_type, **{"falcon": {"alibi": True}}.get(model_type, {}))
    shared, plain = assert_same_as_hf(model, tokenizer, AFTER_A_TRUNK)
    assert shared < plain / 2
    (line,) = notices(caplog)
    assert "reuses prefixes" in line


def t5():
    config = T5Config(
        vocab_size=VOCABULARY, d_model=16, d_kv=4, d_ff=16, num_layers=1, decoder_start_token_id=0
    )
    return T5ForConditionalGeneration(config)


def mamba_2():
    return tiny_model("mamba2", num_heads=8, state_size=8, chunk_size=16)


def adapted(config):
    return peft.get_peft_model(tiny_model("llama"), config).eval()


def lora():
    targets = ["q_proj", "down_proj", "lm_head"]
    return adapted(
        peft.LoraConfig(task_type="CAUSAL_LM", target_modules=targets, init_lora_weights=False)
    )


def prompt_tuned():
    return adapted(peft.PromptTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=3))


def with_flash_attention():
    """Like FlashAttention, this kernel is causal by itself and takes no mask."""

    def flash(module, query, key, value, mask, **more):
        assert mask is None
        return sdpa_attention_forward(module, query, key, value, None, **more)

    AttentionInterface.register("maskless", flash)
    model = tiny_model("llama")
    model.config._attn_implementation = "maskless"
    return model


class Subclassed(GPT2LMHeadModel):
    pass


class Forgetful(GPT2LMHeadModel):
    def forward(self, input_ids, **_):
        return super().forward(input_ids)


class ChangesWhenLong(GPT2LMHeadModel):
    def forward(self, input_ids, **arguments):
        output = super().forward(input_ids, **arguments)
        output.logits *= 2 if input_ids.shape[1] > 150 else 1
        return output


LONGROPE = {
    "rope_type": "longrope",
    "rope_theta": 100.0,
    "short_factor": [1.0] * 4,
    "long_factor": [5.0] * 4,
    "original_max_position_embeddings": 20,
    "factor": 4.0,
}

OTHERS = {
    "LoRA": (lora, "tree", None),
    "FlashAttention": (with_flash_attention, "tree", None),
    "subclass": (lambda: recast(Subclassed), "tree", None),
    "sinks": (lambda: awkward("gpt_oss"), "tree", None),
    "chunks": (lambda: awkward("llama4_text", attn_temperature_tuning=False), "tree", None),
    "Llama 4": (lambda: awkward("llama4_text", num_hidden_layers=4), "prefix", "scales queries"),
    "router logits": (lambda: tiny_model("mixtral", output_router_logits=True), "tree", None),
    "longrope": (lambda: tiny_model("llama", rope_parameters=LONGROPE), "tree", "beyond 20 tokens"),
    "Mamba": (lambda: tiny_model("mamba"), "plain", "ignore their cache"),
    "Mamba 2": (mamba_2, "prefix", "in a trial, the tree path failed"),
    "no positions": (lambda: recast(DeafToPositions), "prefix", "tree path changed a log-lik"),
    "no cache": (lambda: recast(Forgetful), "plain", "in a trial, the prefix path"),
    "T5": (t5, "plain", "it is an encoder-decoder"),
    "prompt tuning": (prompt_tuned, "plain", "its PEFT adapter adds tokens"),
    "bidirectional": (
        lambda: tiny_model("gemma3_text", use_bidirectional_attention=True),
        "plain",
        "not causal",
    ),
}


@pytest.mark.parametrize(("make", "path", "reason"), OTHERS.values(), ids=OTHERS)
def test_other_models_and_the_one_line_that_says_why(tokenizer, make, path, reason, caplog):
    model = make()
    assert_same_as_hf(model, tokenizer, REQUESTS[:30] + AFTER_A_TRUNK)
    assert [reason in line for line in notices(caplog)] == ([True] if reason else [])
    assert path_of(model, tokenizer) == path


@pytest.mark.parametrize(("make", "path", "reason"), OTHERS.values(), ids=OTHERS)
def test_other_models_generate_on_the_tree_or_say_why_not(tokenizer, make, path, reason, caplog):
    assert_same_texts(make().eval(), tokenizer, PROMPTS)
    said = ["generates on hf's unshared path" in line for line in notices(caplog)]
    assert said == ([True] if reason else [])


@pytest.mark.parametrize(
    ("make", "path"), [(lora, "tree"), (lambda: recast(DeafToPositions), "prefix")]
)
def test_a_trial_tells_rounding_from_a_fault_in_bfloat16(tokenizer, make, path):
    assert path_of(make().to(torch.bfloat16), tokenizer) == path


class Tf32(torch.overrides.TorchFunctionMode):
    """Rounds the factors of float32 products to ten bits, as a GPU may."""

    def __torch_function__(self, function, _types, args=(), kwargs=None):
        if function.__name__ in ("matmul", "__matmul__", "linear", "addmm"):
            args = [x.half().float() if torch.is_tensor(x) else x for x in args]
        return function(*args, **kwargs or {})


def test_a_trial_allows_for_the_rounding_that_products_really_have():
    cpu = torch.device("cpu")
    for dtype in (torch.float32, torch.float16, torch.bfloat16):
        assert product_precision(cpu, dtype) == torch.finfo(dtype).eps
    with torch.autocast("cpu", torch.bfloat16):
        assert product_precision(cpu, torch.float32) == torch.finfo(torch.bfloat16).eps
    with Tf32():
        assert product_precision(cpu, torch.float32) == 2**-10


def test_a_trial_is_repeated_only_for_a_longer_request(tokenizer):
    model, calls = recast(ChangesWhenLong), []
    model.register_forward_hook(lambda *_: calls.append(1))
    lm = SharedPrefixLM(model, tokenizer=tokenizer)
    lm.loglikelihood(REQUESTS[:5])
    calls.clear()
    lm.loglikelihood(REQUESTS[:1])
    assert (lm.route.path, len(calls)) == ("tree", 1)
    lm.loglikelihood(as_requests([("the film was " * 60 + "very", " good")]))
    assert lm.route.path == "plain"


@pytest.mark.parametrize("model_type", ["gpt2", "bloom", "mamba"])
def test_one_text_split_in_two_ways(tokenizer, model_type):
    """Stock hf gets the shorter continuation wrong unless its logits_cache is off."""
    requests = as_requests([("the film", " was good"), ("the film was", " good")])
    model = tiny_model(model_type)
    ours = SharedPrefixLM(model, tokenizer=tokenizer).loglikelihood(requests)
    alone = [HFLM(model, tokenizer=tokenizer).loglikelihood([each])[0] for each in requests]
    assert [score for score, _ in ours] == pytest.approx([score for score, _ in alone], abs=1e-3)


def test_beyond_its_limit_dynamic_rope_gives_each_request_its_score_alone(tokenizer):
    def lm(kind):
        rope = {"rope_type": "dynamic", "rope_theta": 100.0, "factor": 4.0}
        model = tiny_model("llama", window=16, rope_parameters=rope)
        return kind(model, tokenizer=tokenizer, max_length=512, batch_size=4)

    requests = as_requests(("the film " * n + "was", " good") for n in (40, 2, 12, 25))
    alone = [lm(HFLM).loglikelihood([request])[0][0] for request in requests]
    ours = lm(SharedPrefixLM)
    ours.loglikelihood(requests[:1])
    assert [s for s, _ in ours.loglikelihood(requests[2:])] == pytest.approx(alone[2:], abs=1e-3)
    assert [s for s, _ in ours.loglikelihood(requests)] == pytest.approx(alone, abs=1e-3)


def test_a_cache_belongs_to_one_choice_of_adapter(tokenizer, tmp_path):
    model = lora()
    model.add_adapter("other", model.peft_config["default"])

    def claim():
        CachingLM(SharedPrefixLM(model, tokenizer=tokenizer), str(tmp_path / "cache.db"))

    claim()
    claim()
    with model.disable_adapter(), pytest.raises(IclError, match="new path"):
        claim()
    model.set_adapter("other")
    with pytest.raises(IclError, match="new path"):
        claim()


def test_the_manual_lists_each_architecture_under_its_path():
    page = (ROOT / "docs/reference/models.md").read_text()
    for path, names in (("tree", TREE), ("prefix", PREFIX_ONLY)):
        rows = re.findall(rf"^\|(.*)\| `{path}` \|", page, re.MULTILINE)
        assert set(names) <= set(re.findall(r"`(\w+)`", " ".join(rows)))


@pytest.mark.parametrize("label", [VOCABULARY - 1, VOCABULARY + 1])
def test_the_output_layer_is_as_large_as_its_weights(tokenizer, label):
    model = tiny_model()
    model.lm_head.out_features = label  # as when the weights have been replaced
    assert_same_as_hf(model, tokenizer, REQUESTS[:30])
