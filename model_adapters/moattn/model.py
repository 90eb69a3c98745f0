"""The models: a family's own, with the same weights under the same names and other attention."""

import copy
import inspect
from functools import partial
from typing import Any

import torch
from transformers import (
    TOKENIZER_MAPPING,
    AutoConfig,
    AutoModelForCausalLM,
    AutoTokenizer,
    GPT2LMHeadModel,
    LlamaForCausalLM,
    PreTrainedModel,
    TokenizersBackend,
)
from transformers.models.gpt2.modeling_gpt2 import GPT2Attention
from transformers.models.llama.modeling_llama import LlamaAttention

from icl_tasks.errors import IclError
from icl_tasks.experiments.momentum import LEARNED, Eta
from model_adapters.moattn.attention import MoAttnGPT2Attention, MoAttnLlamaAttention
from model_adapters.moattn.config import (
    MoAttnGPT2Config,
    MoAttnLlamaConfig,
    checked_eta,
    config_with_eta,
)
from model_adapters.moattn.learned import DECAYS, PARAMETERS, draw_parameters
from model_adapters.moattn.momentum import plan_momentum

_DEFAULT_SEED = 0


class MomentumModel(PreTrainedModel):
    """Makes a family's model one with momentum attention, as its first base class."""

    def __init__(self, config: Any) -> None:
        checked_eta(getattr(config, "eta", None))
        with config.unmarked():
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


class MoAttnGPT2ForCausalLM(MomentumModel, GPT2LMHeadModel):
    config: MoAttnGPT2Config
    listed_as = "gpt2"


class MoAttnLlamaForCausalLM(MomentumModel, LlamaForCausalLM):
    config: MoAttnLlamaConfig
    listed_as = "llama"


MODELS: dict[Any, Any] = {
    GPT2LMHeadModel: MoAttnGPT2ForCausalLM,
    LlamaForCausalLM: MoAttnLlamaForCausalLM,
}
_LAYERS: dict[Any, Any] = {GPT2Attention: MoAttnGPT2Attention, LlamaAttention: MoAttnLlamaAttention}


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
