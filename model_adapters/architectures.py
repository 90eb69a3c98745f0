"""What is known of each architecture. The tests hold each one listed here to stock `hf`.

A tree is exact if tokens meet only in attention and positions come from `position_ids`.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

from torch import Tensor, nn

from model_adapters.moattn.model import MODELS as MOMENTUM_MODELS
from model_adapters.patching import replaced
from model_adapters.tree_attention import Rule, attend

TREE = frozenset(
    {
        "cohere",
        "gemma",
        "gemma2",
        "gemma3_text",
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

PREFIX_ONLY = {
    "bloom": "ALiBi takes positions from the order of the tokens",
    "mpt": "ALiBi takes positions from the order of the tokens",
    "falcon": "it does not use transformers' attention interface",
    "gpt_neo": "it does not use transformers' attention interface",
}

_SCALED_LOGITS = ("cohere", "granite")


@dataclass(frozen=True)
class Limit:
    """Sharing is exact for sequences of up to `tokens` input tokens, and `reason` says why."""

    tokens: int
    reason: str


def listed_type(model: Any) -> str | None:
    """None for an architecture that is not listed, a subclass, remote code or a PEFT adapter.

    A momentum model has its family's type: its layers follow the tree by themselves.
    """
    for plain, with_momentum in MOMENTUM_MODELS.items():
        if type(model) is with_momentum:
            return str(plain.config_class.model_type)
    name = str(model.config.model_type)
    stock = type(model).__module__.startswith("transformers.models.")
    return name if stock and (name in TREE or name in PREFIX_ONLY) else None


def why_never_shared(model: Any) -> str | None:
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
    """What a trial would miss, since it shows only in a pass of thousands of tokens."""
    if getattr(model.config.get_text_config(decoder=True), "attn_temperature_tuning", False):
        return "it scales queries by their place in the pass"
    return None


def length_limit(model: Any) -> Limit | None:
    """None if sharing is as exact at any length."""
    config, limits = model.config.get_text_config(decoder=True), []
    for rope in _rope_settings(config):
        # These two choose their frequencies from the longest position in the pass.
        if rope.get("rope_type") == "dynamic":
            length = config.max_position_embeddings
        elif rope.get("rope_type") == "longrope":
            length = rope["original_max_position_embeddings"]
        else:
            continue
        limits.append(Limit(length, f"its rotary frequencies change beyond {length} tokens"))
    if config.model_type == "xglm":
        length = config.max_position_embeddings
        limits.append(Limit(length, f"its table of positions ends at {length} tokens"))
    return min(limits, key=lambda limit: limit.tokens, default=None)


def _rope_settings(config: Any) -> list[dict[str, Any]]:
    """One set for the model, or one for each kind of layer."""
    settings = getattr(config, "rope_parameters", None) or {}
    return [settings, *(value for value in settings.values() if isinstance(value, dict))]


def bare_output_layer(model: Any) -> nn.Linear | None:
    """The output layer, if the logits are just its product with its weights."""
    name, head = listed_type(model), model.get_output_embeddings()
    changed = name in _SCALED_LOGITS or getattr(model.config, "final_logit_softcapping", None)
    if not name or changed or type(head) is not nn.Linear or type(head.weight) is not nn.Parameter:
        return None
    return None if head._forward_hooks or "forward" in vars(head) else head


def last_feed_forward(model: Any) -> list[nn.Module]:
    """Modules of the last block that take each token alone, after its attention."""
    if not listed_type(model) or getattr(model.config, "output_router_logits", False):
        return []
    blocks = next(module for module in model.modules() if isinstance(module, nn.ModuleList))
    return [part for name, part in blocks[-1].named_children() if name in ("mlp", "fc1", "fc2")]


@contextmanager
def attention_routed(model: Any) -> Iterator[None]:
    """XGLM computes attention in place. This sends it to `attend`, as the others do themselves."""
    with ExitStack() as stack:
        if listed_type(model) == "xglm":
            for module in (block.self_attn for block in model.model.layers):
                # accelerate's hooks, which move tensors between devices, call _old_forward.
                name = "_old_forward" if hasattr(module, "_old_forward") else "forward"
                stack.enter_context(replaced(module, name, partial(_xglm_attention, module)))
        yield


def _xglm_attention(
    module: Any, states: Tensor, attention_mask: Rule, **_: Any
) -> tuple[Tensor, None]:
    heads = (
        projection(states).unflatten(-1, (module.num_heads, -1)).transpose(1, 2)
        for projection in (module.q_proj, module.k_proj, module.v_proj)
    )
    output, _weights = attend(module, *heads, attention_mask, scaling=module.scaling)
    return module.out_proj(output.flatten(2)), None
