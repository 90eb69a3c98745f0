"""A family's config with `eta`, which the family's plain classes cannot build a model from.

They only warn of a foreign `model_type`, and the weights have the plain names. So the name of the
activation function carries a mark, and they stop with a `KeyError` that quotes it.
"""

from numbers import Real
from typing import Any, ClassVar

from transformers import GPT2Config, LlamaConfig

from icl_tasks.errors import IclError
from icl_tasks.experiments.momentum import LEARNED, Eta

_VERSION = 1
MARK = " (momentum attention: use --model moattn, or import model_adapters.moattn)"


def checked_eta(eta: Any) -> Eta:
    if isinstance(eta, str) and eta == LEARNED:
        return LEARNED
    is_number = isinstance(eta, Real) and not isinstance(eta, bool)
    if not (is_number and 0 <= eta < 1 and float(eta) < 1):
        raise IclError(
            f"eta must be {LEARNED!r} or a number from 0 up to but not including 1, not {eta!r}."
        )
    return float(eta)


class MomentumConfig:
    """Adds `eta` to a family's config, and checks values whenever they are set."""

    activation_key: ClassVar[str]
    eta: Eta | None

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "eta" and value is not None:
            value = checked_eta(value)
        elif name == self.activation_key:
            value = value.removesuffix(MARK) + MARK
        elif name == "moattn_version" and value != _VERSION:
            raise IclError(
                f"This momentum checkpoint has format {value!r}, and this icl-tasks reads format "
                f"{_VERSION}. Upgrade icl-tasks."
            )
        elif name == "add_cross_attention" and value:
            raise IclError("Momentum attention needs a model without cross-attention layers.")
        super().__setattr__(name, value)


class MoAttnGPT2Config(MomentumConfig, GPT2Config):
    model_type = "moattn_gpt2"
    activation_key = "activation_function"

    eta: Eta | None = None
    moattn_version: int = _VERSION


class MoAttnLlamaConfig(MomentumConfig, LlamaConfig):
    model_type = "moattn_llama"
    activation_key = "hidden_act"

    eta: Eta | None = None
    moattn_version: int = _VERSION


CONFIGS: dict[Any, Any] = {GPT2Config: MoAttnGPT2Config, LlamaConfig: MoAttnLlamaConfig}


def config_with_eta(config: Any, eta: Any) -> Any:
    """Copies a plain or momentum config into a momentum config with `eta`."""
    kind: Any = type(config) if isinstance(config, MomentumConfig) else CONFIGS.get(type(config))
    if kind is None:
        raise IclError(
            f"Momentum attention is built for the GPT-2 and Llama families, not for "
            f"{config.model_type}. Choose a model whose model_type is gpt2 or llama."
        )
    settings = config.to_dict() | {"eta": checked_eta(eta)}
    del settings["model_type"]
    return kind(**settings, attn_implementation=config._attn_implementation)
