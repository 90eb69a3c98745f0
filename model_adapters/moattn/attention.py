"""Each family's attention layer, with the sum added before the output projection.

The attention itself is still the kernel that the model was loaded with.
"""

from typing import Any

from torch import Tensor
from transformers import Cache
from transformers.modeling_utils import ALL_ATTENTION_FUNCTIONS
from transformers.models.gpt2 import modeling_gpt2 as gpt2
from transformers.models.llama import modeling_llama as llama

from model_adapters.moattn.decay import Momentum


class MoAttnGPT2Attention(gpt2.GPT2Attention):
    def forward(
        self,
        hidden_states: Tensor,
        cache: Cache | None = None,
        attention_mask: Any = None,
        *,
        momentum: Momentum,
        **more: Any,
    ) -> tuple[Tensor, Any]:
        more.pop("output_attentions", None)
        fused = self.c_attn(hidden_states).split(self.split_size, dim=2)
        query, key, new = (_heads(self, states) for states in fused)
        key, values = _remember(self, cache, key, new, more)
        if self.reorder_and_upcast_attn and self.config._attn_implementation == "eager":
            upcast: Any = self._upcast_and_reordered_attn
            output, weights = upcast(query, key, values, attention_mask)
        else:
            more |= {"dropout": self.attn_dropout.p if self.training else 0.0}
            kernel = _kernel(self, gpt2.eager_attention_forward)
            output, weights = kernel(
                self, query, key, values, attention_mask, scaling=self.scaling, **more
            )
        output = _plus(output, momentum(new.transpose(1, 2), values, self))
        return self.resid_dropout(self.c_proj(output)), weights


class MoAttnLlamaAttention(llama.LlamaAttention):
    def forward(
        self,
        hidden_states: Tensor,
        position_embeddings: tuple[Tensor, Tensor],
        attention_mask: Any = None,
        cache: Cache | None = None,
        *,
        momentum: Momentum,
        **more: Any,
    ) -> tuple[Tensor, Any]:
        projections = (self.q_proj, self.k_proj, self.v_proj)
        query, key, new = (_heads(self, project(hidden_states)) for project in projections)
        query, key = llama.apply_rotary_pos_emb(query, key, *position_embeddings)
        key, values = _remember(self, cache, key, new, more)
        more |= {"dropout": self.attention_dropout if self.training else 0.0}
        kernel = _kernel(self, llama.eager_attention_forward)
        output, weights = kernel(
            self, query, key, values, attention_mask, scaling=self.scaling, **more
        )
        output = _plus(output, momentum(new.transpose(1, 2), values, self))
        return self.o_proj(output), weights


def _heads(layer: Any, states: Tensor) -> Tensor:
    return states.view(*states.shape[:-1], -1, layer.head_dim).transpose(1, 2)


def _remember(
    layer: Any, cache: Cache | None, key: Tensor, value: Tensor, more: dict[str, Any]
) -> tuple[Tensor, Tensor]:
    return (key, value) if cache is None else cache.update(key, value, layer.layer_idx, kwargs=more)


def _kernel(layer: Any, eager: Any) -> Any:
    return ALL_ATTENTION_FUNCTIONS.get_interface(layer.config._attn_implementation, eager)


def _plus(output: Tensor, sums: Tensor) -> Tensor:
    """Adds the sums to attention's output. The heads of a group share values, and so a sum."""
    groups = output.view(*sums.shape[:3], -1, sums.shape[3])
    return (groups + sums.to(output.dtype).unsqueeze(3)).flatten(2).contiguous()
