"""All that is known of each architecture: how it can share a prefix, and where its parts are.

The tests hold each architecture that is listed here to stock `hf`.
"""

import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from transformers import GenerationMixin
from transformers.activations import NewGELUActivation
from transformers.pytorch_utils import Conv1D

from icl_tasks.attributes import replaced
from icl_tasks.errors import IclError

CACHE_NAMES = ("cache", "past_key_values", "cache_params")
"""What a model may call its cache."""

BEYOND_SDPA = ("softcap", "s_aux", "position_bias")
"""Arguments of attention that only a model's eager kernel knows. `s_aux` holds attention sinks."""

_SCALED_LOGITS = ("cohere", "granite")

Outputs = Callable[[Tensor, Any], Tensor]
"""From the indices of a projection's outputs, and its attention module, to those that may move."""


def _all(index: Tensor, _: Any) -> Tensor:
    return index >= 0


def _after_queries(index: Tensor, attention: Any) -> Tensor:
    return index >= int(attention.config.num_attention_heads * attention.head_dim)


def _interleaved(index: Tensor, attention: Any) -> Tensor:
    """Each head has its query, key and value side by side."""
    return index // int(attention.head_size) % 3 > 0


class Anatomy(NamedTuple):
    """Where an architecture keeps the parts that interventions act on.

    `attention` names a child of a block, `projections` and `output` children of that, and
    `before_head` modules of the whole model.
    """

    attention: str = "self_attn"
    projections: tuple[str, ...] = ("k_proj", "v_proj")
    keys_and_values: Outputs = _all
    before_head: tuple[str, ...] = ("model.norm",)
    """What comes between the last block and the output layer. A model may lack some."""
    output: str = "o_proj"
    """The projection that takes the heads' outputs, side by side."""


_LIKE_LLAMA = ("llama", "gemma", "mistral", "olmo2", "qwen2", "qwen3", "smollm3")

ANATOMIES = dict.fromkeys(_LIKE_LLAMA, Anatomy()) | {
    "gpt2": Anatomy("attn", ("c_attn",), _after_queries, ("transformer.ln_f",), "c_proj"),
    "gpt_neox": Anatomy(
        "attention", ("query_key_value",), _interleaved, ("gpt_neox.final_layer_norm",), "dense"
    ),
    "gptj": Anatomy("attn", before_head=("transformer.ln_f",), output="out_proj"),
    "opt": Anatomy(
        before_head=("model.decoder.final_layer_norm", "model.decoder.project_out"),
        output="out_proj",
    ),
    "phi3": Anatomy(projections=("qkv_proj",), keys_and_values=_after_queries),
    "xglm": Anatomy(before_head=("model.layer_norm",), output="out_proj"),
}


TREE = frozenset(
    {
        *ANATOMIES,
        "cohere",
        "gemma2",
        "gemma3_text",
        "gemma4_text",
        "granite",
        "mixtral",
        "olmo",
        "phi",
        "qwen3_moe",
        "stablelm",
        "starcoder2",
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
    return _feed_forward(_blocks(model)[-1])


def _feed_forward(block: nn.Module) -> list[nn.Module]:
    return [part for name, part in block.named_children() if name in ("mlp", "fc1", "fc2")]


def slow_gelus(model: Any) -> list[nn.Module]:
    """The modules of GPT-2's activation, which transformers spells out in eight operations."""
    return [module for module in model.modules() if type(module) is NewGELUActivation]


class ModelParts:
    """One model's modules, first layer first."""

    def __init__(self, model: Any, anatomy: Anatomy) -> None:
        self.blocks = _blocks(model)
        self.attentions = [block.get_submodule(anatomy.attention) for block in self.blocks]
        self.heads: int = model.config.num_attention_heads
        """The number of query heads in a layer."""
        self.projections = {
            layer: anatomy.keys_and_values(torch.arange(_width(layer)), attention)
            for attention in self.attentions
            for layer in map(attention.get_submodule, anatomy.projections)
        }
        """Those that make keys or values, and for each of their outputs whether it is one."""
        self.output_projections = [each.get_submodule(anatomy.output) for each in self.attentions]
        self.tokenwise = [
            [part for part in attention.children() if isinstance(part, nn.Linear | Conv1D)]
            + _feed_forward(block)
            for block, attention in zip(self.blocks, self.attentions, strict=True)
        ]
        """Each block's projections and feed-forward modules, which take each token alone."""
        modules = dict(model.named_modules())
        last = [modules[name] for name in anatomy.before_head if name in modules]
        self.read_out = nn.Sequential(*last, model.get_output_embeddings())
        """From a block's output to logits."""


def find_parts(model: Any) -> ModelParts:
    """Finds the modules that interventions act on, or refuses an unknown architecture."""
    anatomy = ANATOMIES.get(listed_type(model) or "")
    if anatomy is None:
        raise IclError(
            "Finetuning, activation logs, induction scores, ablation and task vectors do not know "
            f"the architecture {model.config.model_type!r} ({type(model).__name__}). They know the "
            f"stock classes of {', '.join(sorted(ANATOMIES))}. Merge a PEFT adapter into its model "
            "first."
        )
    return ModelParts(model, anatomy)


def _width(layer: Any) -> int:
    return int(getattr(layer, "out_features", None) or layer.nf)  # nf is that of GPT-2's Conv1D


def _blocks(model: Any) -> list[nn.Module]:
    return list(next(module for module in model.modules() if isinstance(module, nn.ModuleList)))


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
