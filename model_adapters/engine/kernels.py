"""Attention kernels. They take (batch, head, row, size), and give (batch, row, head, size).

`split_attention` is Hydragen's (Juravsky et al. 2024). All rows attend to their shared prefix in
one call with no mask, and to the rest in another. The two are merged by log-sum-exp.
"""

from functools import cache
from typing import Any

import torch
from torch import Tensor, nn

KEY_MULTIPLE = 8
"""CUDA wants the rows of a mask aligned, so a pack's keys are padded to a multiple of this."""

_aten = torch.ops.aten


def grouped_attention(
    query: Tensor, key: Tensor, value: Tensor, mask: Tensor, scale: float | None
) -> Tensor:
    """PyTorch's attention, with the queries of a group of heads as rows of their one key head.

    So no key is repeated, nor expanded with a stride of 0, which `safe_kernels` warns of. The mask
    has its rows once for each head of a group.
    """
    batch, heads, rows, size = query.shape
    query = query.reshape(batch, key.shape[1], -1, size)
    output = nn.functional.scaled_dot_product_attention(query, key, value, mask, scale=scale)
    return output.reshape(batch, heads, rows, -1).transpose(1, 2)


def split_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor,
    prefix: tuple[Tensor, Tensor] | None,
    scale: float | None,
) -> Tensor:
    """Attends to a `prefix` of keys and values whole, and to the others as a batch of packs."""
    kernel = _WITH_LOG_SUM_EXP[query.device.type]
    by_pack = torch.unflatten(query[0], 1, (len(key), -1)).transpose(0, 1)
    output, lse = (part.transpose(1, 2) for part in kernel(by_pack, key, value, mask, scale))
    merged: Tensor = output.flatten(0, 1)[None]
    if prefix:
        shared, total = (part.transpose(1, 2) for part in kernel(query, *prefix, None, scale))
        weight = torch.sigmoid(total - lse.flatten(0, 1))[..., None]
        merged.lerp_(shared, weight.to(merged.dtype))
    return merged


def product_precision(device: torch.device, dtype: torch.dtype) -> float:
    """The machine epsilon of matrix products there. TF32 and autocast make it coarser."""
    exact = 1 + 0.5 ** (torch.arange(64, device="cpu") % 23 + 1)
    rows = exact.repeat(64, 1).to(device, dtype)
    product = rows @ torch.eye(64, device=device, dtype=dtype)
    return 0.5 ** int((product[0].cpu().float() == exact)[:23].sum())


def can_split(query: Tensor, key: Tensor, value: Tensor) -> bool:
    """Whether `split_attention` takes such states."""
    kinds = {(part.dtype, part.shape[3], part.stride(3)) for part in (query, key, value)}
    if kinds != {(query.dtype, query.shape[3], 1)} or query.device.type not in _WITH_LOG_SUM_EXP:
        return False
    return _passes_trial(query.device, query.dtype, query.shape[1], key.shape[1], query.shape[3])


@cache
def _passes_trial(
    device: torch.device, dtype: torch.dtype, heads: int, key_heads: int, size: int
) -> bool:
    """The kernels are private to torch, and not every GPU has them, so they must prove right."""
    random, rows, scale = torch.Generator().manual_seed(0), 3 * KEY_MULTIPLE, 2 / size**0.5
    states = [
        torch.randn(2, count, rows, size, generator=random, device="cpu").to(device, dtype)
        for count in (heads, key_heads, key_heads)
    ]
    query, key, value = (s.double().repeat_interleave(heads // s.shape[1], dim=1) for s in states)
    for mask in (None, states[0].new_full((2, 1, rows, rows), -torch.inf).triu(1)):
        try:
            found = _WITH_LOG_SUM_EXP[device.type](states[0], states[1], states[2], mask, scale)
        except RuntimeError:
            return False
        scores = scale * query @ key.mT + (0 if mask is None else mask)
        expected = scores.softmax(-1) @ value, scores.logsumexp(-1)
        limit = max(8 * torch.finfo(dtype).eps, 1e-4)
        if not all((a - b).abs().max() < limit for a, b in zip(found, expected, strict=True)):
            return False
    return True


def _on_cpu(query: Tensor, key: Tensor, value: Tensor, mask: Any, scale: float | None) -> Any:
    kernel = _aten._scaled_dot_product_flash_attention_for_cpu
    return kernel(query, key, value, attn_mask=mask, scale=scale)


def _on_cuda(query: Tensor, key: Tensor, value: Tensor, mask: Any, scale: float | None) -> Any:
    if mask is None:
        return _aten._scaled_dot_product_flash_attention(query, key, value, scale=scale)[:2]
    _, heads, rows, _ = query.shape
    key, value = (s.repeat_interleave(heads // s.shape[1], dim=1) for s in (key, value))
    output, lse, *_ = _aten._scaled_dot_product_efficient_attention(
        query, key, value, mask.expand(-1, heads, -1, -1), True, scale=scale
    )
    return output, lse[..., :rows]


_WITH_LOG_SUM_EXP = {"cpu": _on_cpu, "cuda": _on_cuda}
