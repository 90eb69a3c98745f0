"""Where each architecture keeps the parts that are recorded or finetuned."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from icl_tasks.errors import IclError
from model_adapters.architectures import listed_type

Outputs = Callable[[Tensor, Any], Tensor]
"""From the indices of a projection's outputs, and its attention module, to those that may move."""


def _all(index: Tensor, _: Any) -> Tensor:
    return index >= 0


def _after_queries(index: Tensor, attention: Any) -> Tensor:
    return index >= int(attention.config.num_attention_heads * attention.head_dim)


def _interleaved(index: Tensor, attention: Any) -> Tensor:
    """Each head has its query, key and value side by side."""
    return index // int(attention.head_size) % 3 > 0


@dataclass(frozen=True)
class Anatomy:
    """Names of modules: of a block's attention, of that module's children, and of the model's."""

    attention: str = "self_attn"
    projections: tuple[str, ...] = ("k_proj", "v_proj")
    keys_and_values: Outputs = _all
    before_head: tuple[str, ...] = ("model.norm",)
    """What comes between the last block and the output layer. A model may lack some."""


_LIKE_LLAMA = ("llama", "gemma", "mistral", "olmo2", "qwen2", "qwen3", "smollm3")

ANATOMIES = dict.fromkeys(_LIKE_LLAMA, Anatomy()) | {
    "gpt2": Anatomy("attn", ("c_attn",), _after_queries, ("transformer.ln_f",)),
    "gpt_neox": Anatomy(
        "attention", ("query_key_value",), _interleaved, ("gpt_neox.final_layer_norm",)
    ),
    "gptj": Anatomy("attn", before_head=("transformer.ln_f",)),
    "opt": Anatomy(before_head=("model.decoder.final_layer_norm", "model.decoder.project_out")),
    "phi3": Anatomy(projections=("qkv_proj",), keys_and_values=_after_queries),
    "xglm": Anatomy(before_head=("model.layer_norm",)),
}


@dataclass(frozen=True)
class Parts:
    """One model's modules, first layer first."""

    blocks: list[nn.Module]
    attentions: list[nn.Module]
    projections: dict[Any, Tensor]
    """Those that make keys or values, and for each of their outputs whether it is one."""
    read_out: nn.Sequential
    """From a block's output to logits."""


def dissect(model: Any) -> Parts:
    anatomy = ANATOMIES.get(listed_type(model) or "")
    if anatomy is None:
        raise IclError(
            f"Finetuning and activation logs do not know the architecture "
            f"{model.config.model_type!r} ({type(model).__name__}). They know the stock classes "
            f"of {', '.join(sorted(ANATOMIES))}. Merge a PEFT adapter into its model first."
        )
    blocks = list(next(module for module in model.modules() if isinstance(module, nn.ModuleList)))
    attentions = [block.get_submodule(anatomy.attention) for block in blocks]
    projections = {
        layer: anatomy.keys_and_values(torch.arange(_width(layer)), attention)
        for attention in attentions
        for layer in map(attention.get_submodule, anatomy.projections)
    }
    modules = dict(model.named_modules())
    last = [modules[name] for name in anatomy.before_head if name in modules]
    return Parts(
        blocks, attentions, projections, nn.Sequential(*last, model.get_output_embeddings())
    )


def _width(layer: Any) -> int:
    return int(getattr(layer, "out_features", None) or layer.nf)  # nf is that of GPT-2's Conv1D
