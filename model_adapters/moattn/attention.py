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
