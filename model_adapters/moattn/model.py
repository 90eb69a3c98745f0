"""The models: a family's own, with the same weights under the same names and other attention.

An attention layer adds the sum before its output projection. The attention itself is still the
kernel that the model was loaded with.
"""

import copy
import inspect
from functools import partial
from typing import Any

import torch
from torch import Tensor
from transformers import (
    TOKENIZER_MAPPING,
    AutoConfig,
    AutoModelForCausalLM,
    AutoTokenizer,
    Cache,
    PreTrainedModel,
    TokenizersBackend,
)
from transformers.modeling_utils import ALL_ATTENTION_FUNCTIONS
from transformers.models.gpt2 import modeling_gpt2 as gpt2
from transformers.models.llama import modeling_llama as llama

from icl_tasks.attributes import replaced
from icl_tasks.errors import IclError
from icl_tasks.experiments.momentum import LEARNED, Eta
from model_adapters.moattn.config import (
    MARK,
    MoAttnGPT2Config,
    MoAttnLlamaConfig,
    checked_eta,
    config_with_eta,
)
from model_adapters.moattn.fixed import Momentum
from model_adapters.moattn.learned import DECAYS, PARAMETERS, draw_parameters
from model_adapters.moattn.momentum import plan_momentum

_DEFAULT_SEED = 0


class MoAttnGPT2Attention(gpt2.GPT2Attention):
    def forward(
        self,
        hidden_states: Tensor,
        cache: Cache | None = None,
        attention_mask: Any = None,
        **more: Any,
    ) -> tuple[Tensor, Any]:
        more.pop("output_attentions", None)
        more["dropout"] = self.attn_dropout.p if self.training else 0.0
        fused = self.c_attn(hidden_states).split(self.split_size, dim=2)
        heads = [_heads(self, states) for states in fused]
        eager = _upcast_attention if self.reorder_and_upcast_attn else gpt2.eager_attention_forward
        output, weights = _attend(self, eager, heads, attention_mask, cache, **more)
        return self.resid_dropout(self.c_proj(output)), weights


class MoAttnLlamaAttention(llama.LlamaAttention):
    def forward(
        self,
        hidden_states: Tensor,
        position_embeddings: tuple[Tensor, Tensor],
        attention_mask: Any = None,
        cache: Cache | None = None,
        **more: Any,
    ) -> tuple[Tensor, Any]:
        more["dropout"] = self.attention_dropout if self.training else 0.0
        projections = (self.q_proj, self.k_proj, self.v_proj)
        query, key, value = (_heads(self, project(hidden_states)) for project in projections)
        heads = [*llama.apply_rotary_pos_emb(query, key, *position_embeddings), value]
        eager = llama.eager_attention_forward
        output, weights = _attend(self, eager, heads, attention_mask, cache, **more)
        return self.o_proj(output), weights


def _heads(layer: Any, states: Tensor) -> Tensor:
    return states.view(*states.shape[:-1], -1, layer.head_dim).transpose(1, 2)


def _upcast_attention(layer: Any, *inputs: Tensor, **_: Any) -> Any:
    return layer._upcast_and_reordered_attn(*inputs)


def _attend(
    layer: Any, eager: Any, heads: list[Tensor], mask: Any, cache: Cache | None, **more: Any
) -> tuple[Tensor, Any]:
    """Runs attention on the queries, keys and values in `heads`, and adds the sums."""
    momentum: Momentum = more.pop("momentum")
    query, keys, new = heads
    values = new
    if cache is not None:
        keys, values = cache.update(keys, new, layer.layer_idx, kwargs=more)
    kernel = ALL_ATTENTION_FUNCTIONS.get_interface(layer.config._attn_implementation, eager)
    output, weights = kernel(layer, query, keys, values, mask, scaling=layer.scaling, **more)
    sums = momentum(new.transpose(1, 2), values, layer)
    groups = output.view(*sums.shape[:3], -1, sums.shape[3])  # a group of heads shares a sum
    return (groups + sums.to(output.dtype).unsqueeze(3)).flatten(2).contiguous(), weights


class MomentumModel(PreTrainedModel):
    """Makes a family's model one with momentum attention, as its first base class."""

    def __init__(self, config: Any) -> None:
        checked_eta(getattr(config, "eta", None))
        key = config.activation_key  # its name has no mark while the layers are built
        with replaced(config, key, getattr(config, key).removesuffix(MARK)):
            super().__init__(config)
        _switch_attention(self)
        _fit_parameters(self, _DEFAULT_SEED)

    def initialize_weights(self) -> None:
        """Also draws the learned form's parameters, unless a checkpoint gave them."""
        super().initialize_weights()  # type: ignore[no-untyped-call]
        for layer in filter(_has_parameters, _momentum_layers(self)):
            draw_parameters(layer, _DEFAULT_SEED)

    @classmethod
    def is_custom_code(cls) -> bool:
        """Passes for stock code, or `initialize_weights` would skip GPT-2's scaling by depth."""
        return cls.is_remote_code()


class MoAttnGPT2ForCausalLM(MomentumModel, gpt2.GPT2LMHeadModel):
    config: MoAttnGPT2Config
    listed_as = "gpt2"


class MoAttnLlamaForCausalLM(MomentumModel, llama.LlamaForCausalLM):
    config: MoAttnLlamaConfig
    listed_as = "llama"


MODELS: dict[Any, Any] = {
    gpt2.GPT2LMHeadModel: MoAttnGPT2ForCausalLM,
    llama.LlamaForCausalLM: MoAttnLlamaForCausalLM,
}
_LAYERS: dict[Any, Any] = {
    gpt2.GPT2Attention: MoAttnGPT2Attention,
    llama.LlamaAttention: MoAttnLlamaAttention,
}


def with_momentum(
    model: PreTrainedModel, eta: Eta, *, seed: int = _DEFAULT_SEED
) -> PreTrainedModel:
    """A copy of `model` with momentum attention. It shares no weight.

    The copy keeps the dtype, device, mode and attention kernel. With `eta="learned"`, a model that
    has no decays and gains yet gets those of `seed`. No global generator is used.
    """
    is_plain = type(model) in MODELS
    if not is_plain and type(model) not in MODELS.values():
        raise IclError(
            "Momentum attention is built for the GPT-2 and Llama families. Give it a "
            f"GPT2LMHeadModel or a LlamaForCausalLM, not a {type(model).__name__}."
        )
    if any("forward" in vars(module) for module in model.modules()):
        raise IclError(
            "This model's layers were patched, as by device_map or accelerate, and a copy would "
            "run without momentum. Add momentum first, or use --model moattn with eta=."
        )
    config = config_with_eta(model.config, eta)
    twin = copy.deepcopy(model, memo={id(model.config): config})
    if is_plain:
        twin.__class__ = MODELS[type(model)]
        _switch_attention(twin)
    _fit_parameters(twin, seed)
    return twin


def _switch_attention(model: Any) -> None:
    """Gives each attention layer its momentum class. It keeps the weights that a seed drew."""
    layers = [module for module in model.modules() if type(module) in _LAYERS]
    if len(layers) < model.config.num_hidden_layers:
        raise IclError("Momentum needs the family's own attention layers, and some were replaced.")
    for layer in layers:
        layer.__class__ = _LAYERS[type(layer)]
    names = tuple(inspect.signature(model.base_model.forward).parameters)
    model.base_model.register_forward_pre_hook(partial(_hand_down, names), with_kwargs=True)


def _fit_parameters(model: Any, seed: int) -> None:
    """Gives each layer the learned form's parameters, or takes them away, as the config asks."""
    config, learned = model.config, model.config.eta == LEARNED
    heads = getattr(config, "num_key_value_heads", config.num_attention_heads)
    for layer in _momentum_layers(model):
        if learned and not _has_parameters(layer):
            like = {"dtype": model.dtype, "device": next(layer.parameters()).device}
            for name in PARAMETERS:
                empty = torch.empty(heads * layer.head_dim, DECAYS, **like)
                layer.register_parameter(name, torch.nn.Parameter(empty))
            draw_parameters(layer, seed)
        elif not learned and _has_parameters(layer):
            for name in PARAMETERS:
                delattr(layer, name)


def _momentum_layers(model: Any) -> list[Any]:
    return [module for module in model.modules() if type(module) in _LAYERS.values()]


def _has_parameters(layer: Any) -> bool:
    return all(hasattr(layer, name) for name in PARAMETERS)


def _hand_down(
    names: tuple[str, ...], body: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """Adds the keyword `momentum` to a call, and transformers hands it to each attention layer."""
    given = dict(zip(names, args, strict=False)) | kwargs
    if given.get("input_ids") is None and given.get("inputs_embeds") is None:
        return args, kwargs  # the model refuses this in its own words
    return args, kwargs | {"momentum": plan_momentum(body, given)}


for _plain, _model in MODELS.items():
    _tokenizer = TOKENIZER_MAPPING.get(_plain.config_class, TokenizersBackend)
    AutoConfig.register(_model.config_class.model_type, _model.config_class)
    AutoModelForCausalLM.register(_model.config_class, _model)
    AutoTokenizer.register(_model.config_class, _tokenizer)
