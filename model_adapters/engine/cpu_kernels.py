"""Fits transformers' reference kernels of recurrent layers to short rows on a CPU."""

import sys
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import torch
from torch import Tensor, nn

from icl_tasks.attributes import replaced

_CHUNK = 16  # a row is padded to whole chunks, which are otherwise of 64 tokens or more
_DELTA_STEP = "torch_recurrent_gated_delta_rule"


def call_mixer(module: nn.Module, forward: Callable[..., Tensor], x: Tensor, **more: Any) -> Tensor:
    """Calls a mixer's `forward`. On any other device, it keeps its own kernels."""
    if not x.is_cpu:
        return forward(x, **more)
    with ExitStack() as stack:
        if hasattr(code := sys.modules[type(module).__module__], _DELTA_STEP):
            stack.enter_context(replaced(code, _DELTA_STEP, _delta_step))
        if not hasattr(module, "chunk_size"):
            return forward(x, chunk_size=_CHUNK, **more)
        stack.enter_context(replaced(module, "chunk_size", _CHUNK))
        return forward(x, **more)


def _delta_step(
    query: Tensor, key: Tensor, value: Tensor, g: Tensor, beta: Tensor, **more: Any
) -> tuple[Tensor, Tensor]:
    """The gated delta rule for one token, in place. The reference makes four copies of a state."""
    q, k, v = (x.transpose(1, 2).float() for x in (query, key, value))  # batch, head, 1, size
    if more.get("use_qk_l2norm_in_kernel"):
        q, k = (x * (x.square().sum(-1, keepdim=True) + 1e-6).rsqrt() for x in (q, k))
    q, k = (x.repeat_interleave(v.shape[1] // x.shape[1], dim=1) for x in (q, k))
    state = more["initial_state"].float().mul_(g.float().exp().mT[..., None])
    with torch.autocast("cpu", enabled=False):
        recalled, read = (torch.cat([k, q], dim=2) @ state).chunk(2, dim=2)
    delta = (v - recalled) * beta.mT[..., None]
    output = (read + (q * k).sum(-1, keepdim=True) * delta) * q.shape[-1] ** -0.5
    return output.transpose(1, 2).to(query.dtype), state.addcmul_(k.mT, delta)
