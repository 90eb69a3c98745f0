"""Momentum attention (Dai et al. 2023, section 5) as transformers models.

Importing this registers them with `AutoConfig`, `AutoModelForCausalLM` and `AutoTokenizer`.
"""

from model_adapters.moattn.config import MoAttnGPT2Config, MoAttnLlamaConfig
from model_adapters.moattn.model import (
    MoAttnGPT2ForCausalLM,
    MoAttnLlamaForCausalLM,
    with_momentum,
)

__all__ = [
    "MoAttnGPT2Config",
    "MoAttnGPT2ForCausalLM",
    "MoAttnLlamaConfig",
    "MoAttnLlamaForCausalLM",
    "with_momentum",
]
