"""Fits transformers' reference kernels of recurrent layers to short rows on a CPU."""

import sys
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import torch
from torch import Tensor, nn

from icl_tasks.attributes import replaced

_CHUNK = 16  # a row is padded to whole chunks, which are otherwise of 64 tokens or more
_DELTA_CHUNK = 32
_DELTA_RULES = ("torch_chunk_gated_delta_rule", "torch_recurrent_gated_delta_rule")
_LEAST_LOG_DECAY = -30


def call_mixer(module: nn.Module, forward: Callable[..., Tensor], x: Tensor, **more: Any) -> Tensor:
    """Calls a mixer's `forward`. On any other device, it keeps its own kernels."""
    if not x.is_cpu:
        return forward(x, **more)
    with ExitStack() as stack:
        code = sys.modules[type(module).__module__]
        for name in _DELTA_RULES:
            if hasattr(code, name) and not torch.is_autocast_enabled("cpu"):  # ours is float32
                stack.enter_context(replaced(code, name, gated_delta_rule))
        if not hasattr(module, "chunk_size"):
            return forward(x, chunk_size=_CHUNK, **more)
        stack.enter_context(replaced(module, "chunk_size", _CHUNK))
        return forward(x, **more)


def gated_delta_rule(
    query: Tensor, key: Tensor, value: Tensor, g: Tensor, beta: Tensor, **more: Any
) -> tuple[Tensor, Tensor]:
    """Yang et al.'s rule in chunks, with no padding. It overwrites the `initial_state`.

    The reference copies a state four times a chunk, and its strong decays give subnormal numbers,
    which many CPUs multiply slowly. So the decay goes in after the inverse, and a tiny one is 0.
    """
    given = (query, key, value, g[..., None], beta[..., None])
    q, k, v, g, beta = (x.transpose(1, 2).float() for x in given)  # batch, head, token, size
    if more.get("use_qk_l2norm_in_kernel"):
        q, k = (x * (x.square().sum(-1, keepdim=True) + 1e-6).rsqrt() for x in (q, k))
    q, k = (x.repeat_interleave(v.shape[1] // x.shape[1], dim=1) for x in (q, k))
    shape, state = (*v.shape[:2], k.shape[3], v.shape[3]), more.get("initial_state")
    state = v.new_zeros(shape) if state is None else state.float().contiguous()
    states, outputs = state.flatten(0, 1), []
    chunks = (torch.split(x.flatten(0, 1), _DELTA_CHUNK, 1) for x in (q, k, v, g, beta))
    for q, k, v, g, beta in zip(*chunks, strict=True):
        total, both = g.cumsum(1), torch.cat([k, q], dim=1)
        since_start, between = _decay(total), _decay(total - total.mT).tril_()
        recalled, read = (both @ states).chunk(2, dim=1)
        overlap, attention = (both @ k.mT).chunk(2, dim=1)
        inverse = torch.linalg.solve_triangular(
            overlap * beta, torch.eye(k.shape[1]).to(k), upper=False, unitriangular=True
        )
        delta = (inverse * between) @ (v.addcmul(recalled, since_start, value=-1) * beta)
        outputs.append(torch.baddbmm(read * since_start, attention * between, delta))
        states.mul_(since_start[:, -1:]).baddbmm_(k.mT, delta * between[:, -1:].mT)
    output = torch.cat(outputs, dim=1).mul_(shape[2] ** -0.5).view(*shape[:2], -1, shape[3])
    return output.transpose(1, 2).to(query.dtype).contiguous(), state


def _decay(logarithm: Tensor) -> Tensor:
    return logarithm.clamp(_LEAST_LOG_DECAY, 0).exp_().mul_(logarithm > _LEAST_LOG_DECAY)
