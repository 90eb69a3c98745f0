"""A tiny model of each family that interventions are tested on, with its modules named by hand."""

import copy
from functools import partial
from typing import NamedTuple

import peft
import torch
from transformers import AutoConfig, AutoModelForImageTextToText

from helpers.made_up_family import tower
from helpers.support import VOCABULARY, tiny_model


class Names(NamedTuple):
    blocks: str = "model.layers"
    attention: str = "self_attn"
    output: str = "o_proj"


_NAMES = dict.fromkeys(
    ["gemma3", "gemma4", "mistral3", "qwen3_5"], Names("model.language_model.layers")
)
_NAMES |= {
    "gpt2": Names("transformer.h", "attn", "c_proj"),
    "gptj": Names("transformer.h", "attn", "out_proj"),
    "gpt_bigcode": Names("transformer.h", "attn", "c_proj"),
    "gpt_neox": Names("gpt_neox.layers", "attention", "dense"),
    "lfm2": Names(output="out_proj"),
    "opt": Names("model.decoder.layers", output="out_proj"),
    "tower": Names("floors", "look", "gather"),
    "xglm": Names(output="out_proj"),
}


def _names(model):
    return _NAMES.get(getattr(model, "listed_as", model.config.model_type), Names())


def blocks(model):
    return model.get_submodule(_names(model).blocks)


def attentions(model):
    """By the number of the block."""
    name = _names(model).attention
    return {
        n: getattr(block, name) for n, block in enumerate(blocks(model)) if hasattr(block, name)
    }


def output_projection(model, layer):
    return attentions(model)[layer].get_submodule(_names(model).output)


def head_count(model, layer):
    config = model.config.get_text_config()
    by_layer = getattr(config, "num_attention_heads_per_layer", None)
    return by_layer[layer] if by_layer else config.num_attention_heads


# The window is shorter than a prompt with demonstrations, and longer than an induction head looks.
_SLIDING = {"sliding_window": 60, "layer_types": ["sliding_attention", "full_attention"]}
_GEMMA_4 = {
    "num_hidden_layers": 4,
    "sliding_window": 60,
    "layer_types": _SLIDING["layer_types"] * 2,
    "global_head_dim": 16,
    "vocab_size_per_layer_input": VOCABULARY,
    "hidden_size_per_layer_input": 8,
    "final_logit_softcapping": 5.0,
    "num_kv_shared_layers": 2,
}
_LINEAR = {
    "num_hidden_layers": 4,
    "layer_types": ["linear_attention", "full_attention"] * 2,
    "linear_key_head_dim": 8,
    "linear_value_head_dim": 8,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 2,
}
_SETTINGS = {
    "cohere": {"logit_scale": 2.0},
    "deepseek_v3": {
        "num_key_value_heads": 4,
        "q_lora_rank": 8,
        "kv_lora_rank": 8,
        "qk_nope_head_dim": 4,
        "qk_rope_head_dim": 8,
        "v_head_dim": 6,
    },
    "gemma2": _SLIDING | {"final_logit_softcapping": 5.0, "attn_logit_softcapping": 0.5},
    "gemma3_text": _SLIDING,
    "gemma4_text": _GEMMA_4,
    "gpt_oss": _SLIDING | {"num_local_experts": 4},
    "laguna": {"num_attention_heads_per_layer": [4, 6], "shared_expert_intermediate_size": 16},
    "lfm2": {
        "block_auto_adjust_ff_dim": False,
        "num_hidden_layers": 4,
        "layer_types": ["conv", "full_attention"] * 2,
    },
    "olmo": {"clip_qkv": 0.5},
    "olmo3": _SLIDING,
    "qwen3_5_text": _LINEAR,
    "qwen3_next": _LINEAR | {"shared_expert_intermediate_size": 16},
}


def _stock(model_type, **settings):
    model = tiny_model(model_type, attention="eager", **_SETTINGS.get(model_type, {}) | settings)
    for name, weight in model.named_parameters():
        if name.endswith("sinks"):  # large enough to take much of the attention
            weight.data = torch.linspace(0, 6, len(weight))
        elif name.endswith("conv.out_proj.weight"):  # or LFM2's attention would hardly count
            weight.data /= 20
    return model


def _wrapped(model_type, text_type, **vision):
    sizes = {"hidden_size": 16, "intermediate_size": 16}
    vision = sizes | (vision or {"num_hidden_layers": 1, "num_attention_heads": 2})
    text = _stock(text_type, pad_token_id=0).config
    config = AutoConfig.for_model(model_type, text_config=text, vision_config=vision)
    model = AutoModelForImageTextToText.from_config(config, attn_implementation="eager")
    for weight in (weight for weight in model.parameters() if weight.ndim > 1):
        torch.nn.init.normal_(weight, std=0.3)
    return model.eval()


def with_lora(model, **settings):
    targets = ["q_proj", "k_proj", "v_proj", "o_proj", "down_proj"]
    config = peft.LoraConfig(target_modules=targets, init_lora_weights=False, **settings)
    return peft.get_peft_model(model, config).eval()


_OF_ONE_KIND = (
    *("gemma", "gpt2", "gpt_neox", "gptj", "llama", "mistral", "olmo2", "opt", "phi3", "qwen2"),
    *("qwen3", "smollm3", "xglm", "gemma2", "gemma3_text", "gemma4_text", "olmo", "olmo3", "olmoe"),
    *("gpt_oss", "qwen3_moe", "cohere", "deepseek_v3", "gpt_bigcode", "laguna"),
)
HYBRIDS = ("lfm2", "qwen3_next", "qwen3_5")
FAMILIES = {name: partial(_stock, name) for name in (*_OF_ONE_KIND, "lfm2", "qwen3_next")} | {
    "keys as values": partial(
        _stock, "gemma4_text", attention_k_eq_v=True, num_global_key_value_heads=1
    ),
    "gemma3": partial(_wrapped, "gemma3", "gemma3_text"),
    "gemma4": partial(_wrapped, "gemma4", "gemma4_text"),
    "mistral3": partial(_wrapped, "mistral3", "mistral"),
    "qwen3_5": partial(
        _wrapped, "qwen3_5", "qwen3_5_text", depth=1, num_heads=2, out_hidden_size=32
    ),
    "lora": lambda: with_lora(_stock("llama")),
    "tower": tower,
}
WITH_SEPARATE_KEYS = [name for name in FAMILIES if name != "deepseek_v3"]


def merged(model):
    """The model for the plain side: itself, or a copy with its adapter merged."""
    return copy.deepcopy(model).merge_and_unload() if isinstance(model, peft.PeftModel) else model
