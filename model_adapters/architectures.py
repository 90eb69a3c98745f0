"""All that is known of each architecture: how it can share a prefix, and what can be left out.

The tests hold each architecture that is listed here to stock `hf`.
"""

import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any, NamedTuple

from torch import Tensor, nn
from transformers import GenerationMixin

from icl_tasks.attributes import replaced

CACHE_NAMES = ("cache", "past_key_values", "cache_params")
"""What a model may call its cache."""

BEYOND_SDPA = ("softcap", "s_aux", "position_bias")
"""Arguments of attention that only a model's eager kernel knows. `s_aux` holds attention sinks."""

_SCALED_LOGITS = ("cohere", "granite")

TREE = frozenset(
    {
        "cohere",
        "gemma",
        "gemma2",
        "gemma3_text",
        "gemma4_text",
        "gpt2",
        "gpt_neox",
        "gptj",
        "granite",
        "llama",
        "mistral",
        "mixtral",
        "olmo",
        "olmo2",
        "opt",
        "phi",
        "phi3",
        "qwen2",
        "qwen3",
        "qwen3_moe",
        "smollm3",
        "stablelm",
        "starcoder2",
        "xglm",
    }
)
"""Those that run a prefix tree: tokens meet only in attention, at their `position_ids`."""

PREFIX_ONLY = {
    "bloom": "ALiBi takes positions from the order of the tokens",
    "mpt": "ALiBi takes positions from the order of the tokens",
    "falcon": "some of its models use ALiBi, which takes positions from the order of the tokens",
    "gpt_neo": "it does not use transformers' attention interface",
}
"""Those that can only reuse a prefix through their own cache, and why."""


class LengthLimit(NamedTuple):
    """The most input tokens for which sharing is exact, and the reason."""

    tokens: int = sys.maxsize
    reason: str = ""


def without_adapter(model: Any) -> Any:
    """The model inside PEFT's wrapper, if it has one."""
    return model.get_base_model() if hasattr(model, "get_base_model") else model


def listed_type(model: Any) -> str | None:
    """The name under which the model is listed in `TREE` or `PREFIX_ONLY`.

    None for any other architecture, a subclass, remote code or a PEFT adapter. A class of our own
    that follows the tree by itself, as a momentum model does, names its family in `listed_as`.
    """
    if family := vars(type(model)).get("listed_as"):
        return str(family)
    name = str(model.config.model_type)
    stock = type(model).__module__.startswith("transformers.models.")
    return name if stock and (name in TREE or name in PREFIX_ONLY) else None


def why_never_shared(model: Any) -> str | None:
    """Why no prefix of this model can be computed apart from what follows it, if so."""
    config = model.config.get_text_config(decoder=True)
    causal = getattr(config, "is_causal", True)
    if getattr(config, "use_bidirectional_attention", False) is True or not causal:
        return "its attention is not causal"
    if getattr(config, "add_cross_attention", False):
        return "it has cross-attention layers"
    for adapter in getattr(model, "peft_config", {}).values():
        if adapter.is_prompt_learning or getattr(adapter, "alora_invocation_tokens", None):
            return "its PEFT adapter adds tokens or depends on them"
    return None


def why_no_tree(model: Any) -> str | None:
    """Why the model cannot run a tree, where that would show only in a pass of many tokens."""
    if getattr(model.config.get_text_config(decoder=True), "attn_temperature_tuning", False):
        return "it scales queries by their place in the pass"
    return None


def key_shapes(model: Any) -> list[tuple[int, int]]:
    """Each layer's number of key heads and their size, or a guess. Gemma 4's differ by layer."""
    config = model.config.get_text_config(decoder=True)
    if config.is_heterogeneous:
        return list(map(_key_shape, config.per_layer_config))
    return [_key_shape(config)] * getattr(config, "num_hidden_layers", 32)


def _key_shape(config: Any) -> tuple[int, int]:
    queries = getattr(config, "num_attention_heads", None) or 32
    size = getattr(config, "head_dim", None) or getattr(config, "hidden_size", 4096) // queries
    heads = getattr(config, "num_key_value_heads", None) or queries
    return 1 if getattr(config, "multi_query", False) else heads, size


def has_one_key_head(model: Any) -> bool:
    """Whether a layer's heads share their keys, which transformers expands and does not copy."""
    return any(heads == 1 for heads, _ in key_shapes(model))


def why_own_generation(model: Any) -> str | None:
    """Why the model's `generate` may be more than a loop over its forward pass, if so."""
    inner = without_adapter(model)
    stock = getattr(inner.generate, "__func__", None) is GenerationMixin.generate
    if stock and inner.prepare_inputs_for_generation.__module__.startswith("transformers."):
        return None
    return "it has generation code of its own"


def length_limit(model: Any) -> LengthLimit:
    """The length beyond which sharing would change a score. Most models have none."""
    config, limits = model.config.get_text_config(decoder=True), [LengthLimit()]
    # There is one set of rotary settings for the model, or one for each kind of layer.
    settings = getattr(config, "rope_parameters", None) or {}
    for rope in (settings, *(each for each in settings.values() if isinstance(each, dict))):
        # These two choose their frequencies from the longest position in the pass.
        if rope.get("rope_type") == "dynamic":
            length = config.max_position_embeddings
        elif rope.get("rope_type") == "longrope":
            length = rope["original_max_position_embeddings"]
        else:
            continue
        limits.append(LengthLimit(length, f"its rotary frequencies change beyond {length} tokens"))
    if config.model_type == "xglm":
        length = config.max_position_embeddings
        limits.append(LengthLimit(length, f"its table of positions ends at {length} tokens"))
    return min(limits)


def forward_name(module: nn.Module) -> str:
    """The method to replace. accelerate's hooks, which move tensors, call `_old_forward`."""
    return "_old_forward" if hasattr(module, "_old_forward") else "forward"


def is_plain_linear(layer: Any) -> bool:
    """Whether it is a linear layer that is neither quantised nor sharded nor patched by a user."""
    is_stock = forward_name(layer) != "forward" or "forward" not in vars(layer)
    return is_stock and type(layer) is nn.Linear and type(layer.weight) is nn.Parameter


def bare_output_layer(model: Any) -> nn.Linear | None:
    """The output layer, if the logits are just its product with its weights."""
    name, head = listed_type(model), model.get_output_embeddings()
    changed = name in _SCALED_LOGITS or getattr(model.config, "final_logit_softcapping", None)
    if not name or changed or not is_plain_linear(head):
        return None
    return None if head._forward_hooks or "forward" in vars(head) else head


def last_feed_forward(model: Any) -> list[nn.Module]:
    """Modules of the last block that take each token alone, after its attention."""
    if not listed_type(model) or getattr(model.config, "output_router_logits", False):
        return []
    blocks = next(module for module in model.modules() if isinstance(module, nn.ModuleList))
    return [part for name, part in blocks[-1].named_children() if name in ("mlp", "fc1", "fc2")]


@contextmanager
def attention_routed(model: Any, attend: Callable[..., Any]) -> Iterator[None]:
    """Sends XGLM's attention to `attend`. The others get there by transformers' interface."""
    with ExitStack() as stack:
        if listed_type(model) == "xglm":
            for module in (block.self_attn for block in model.model.layers):
                forward = partial(_xglm_forward, attend, module)
                stack.enter_context(replaced(module, forward_name(module), forward))
        yield


def _xglm_forward(
    attend: Callable[..., Any], module: Any, states: Tensor, attention_mask: Any, **_: Any
) -> tuple[Tensor, None]:
    heads = (
        projection(states).unflatten(-1, (module.num_heads, -1)).transpose(1, 2)
        for projection in (module.q_proj, module.k_proj, module.v_proj)
    )
    output, _weights = attend(module, *heads, attention_mask, scaling=module.scaling)
    return module.out_proj(output.flatten(2)), None
