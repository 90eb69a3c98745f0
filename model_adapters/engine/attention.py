"""Attention over a prefix tree, put in the place of a model's own for the length of a pass.

The model keeps no cache and builds no mask. It hands each layer's queries, keys and values to
`attend`, with its own rule for which positions see which, such as a sliding window.

Attention takes a pass in short *packs*, since the tokens of other branches in a pack are wasted
work. Only the keys and values of the current path outlive a pack. A *slot* is a place in a pack's
keys and values: first the path that leads to it, then its own nodes.
"""

import sys
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from transformers import AttentionInterface, AttentionMaskInterface
from transformers.masking_utils import causal_mask_function

from icl_tasks.attributes import replaced
from model_adapters.architectures import BEYOND_SDPA
from model_adapters.engine.prefix_tree import Pass

MaskRule = Callable[[Any, Any, Tensor, Tensor], Tensor]
"""From batch, head, query positions and key positions to whether the query sees the key."""

Observer = Callable[[Tensor, Tensor, Mapping[str, Any]], None]
"""Is shown each layer's queries and keys (1, head, row, size), and attention's other arguments."""

_NAME = "icl_tree"
_CAUSAL: object = causal_mask_function  # the rule that lets a node see all its ancestors
_KERNELS = [SDPBackend.FLASH_ATTENTION, SDPBackend.MATH, SDPBackend.OVERRIDEABLE]

_ACTIVE: ContextVar["TreeWalk"] = ContextVar(_NAME)


class _Step(NamedTuple):
    """A pack, as tensors on one layer's device."""

    rows: slice
    """Its tokens among those of the pass."""
    slots: slice
    """Their slots, which follow those that it keeps."""
    mask: Tensor
    moved: tuple[slice, Tensor] | None
    """If it branches, where the path to its last token belongs afterwards, and where that is."""


class _Stack:
    """One layer's keys or values along the current path. The shared prefix is never copied."""

    def __init__(self) -> None:
        self._slots, self._room = torch.empty(0), 0
        self._moved: tuple[slice, Tensor] | None = None

    def push(self, step: _Step, states: Tensor) -> Tensor:
        """All that the pack attends to: its kept path, then its own part of `states`."""
        if self._moved:  # attention is done with the pack before
            places, sources = self._moved
            self._slots[:, :, places] = self._slots.index_select(2, sources)
        self._moved, size = step.moved, step.slots.stop
        if self._room < size:
            larger = states.new_empty(1, states.shape[1], size + size // 4, states.shape[3])
            if self._room:
                larger[:, :, : self._room] = self._slots
            self._slots, self._room = larger, larger.shape[2]
        self._slots[:, :, step.slots] = states[:, :, step.rows]
        return self._slots[:, :, :size]


class TreeWalk:
    """One walk of a prefix tree: the pass that it is in, and what it carries from pass to pass."""

    def __init__(self, model: Any, pack_size: int) -> None:
        self._pack_size = pack_size
        self._config = model.config.get_text_config(decoder=True)
        self._eager = self._config._attn_implementation == "eager"
        self._stacks: defaultdict[object, _Stack] = defaultdict(_Stack)
        self.carried: defaultdict[object, dict[int, Tensor]] = defaultdict(dict)
        """What else outlives a pass: by its owner, such as momentum or a recorder, and by layer."""

    @contextmanager
    def over(self, current: Pass) -> Iterator[None]:
        """Routes attention to this walk for one call of the model, on the tokens of `current`."""
        self.current = current
        self.observers: list[Observer] = []
        self._steps = cache(partial(_steps, current, self._pack_size))
        self._layer = 0
        token = _ACTIVE.set(self)
        try:
            with replaced(self._config, "_attn_implementation_internal", _NAME), safe_kernels():
                yield
        finally:
            _ACTIVE.reset(token)
        if not self._layer:
            raise NotImplementedError("the model does not use transformers' attention interface")

    def layer(
        self,
        module: nn.Module,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        rule: MaskRule,
        **more: Any,
    ) -> Tensor:
        """The next layer's attention, pack by pack."""
        for observe in self.observers:
            observe(query, key, more)
        kernel = _sdpa
        if self._eager or any(more.get(name) is not None for name in BEYOND_SDPA):
            kernel = getattr(sys.modules[type(module).__module__], "eager_attention_forward", _sdpa)
        packs = self._packs(query, key, value, rule)
        outputs = [kernel(module, *pack, **more)[0] for pack in packs]
        self._layer += 1
        return torch.cat(outputs, dim=1)

    def _packs(
        self, query: Tensor, key: Tensor, value: Tensor, rule: MaskRule
    ) -> Iterator[tuple[Tensor, Tensor, Tensor, Tensor]]:
        """Stores a layer's keys and values. Yields each pack's queries, keys, values and mask."""
        keys, values = self._stacks[self._layer, "keys"], self._stacks[self._layer, "values"]
        for step in self._steps(rule, query.device, query.dtype):
            yield query[:, :, step.rows], keys.push(step, key), values.push(step, value), step.mask


def safe_kernels(*, expanded_keys: bool = False) -> AbstractContextManager[object]:
    """Makes a `with` block without cuDNN's kernel, which plans anew for each length of input.

    `expanded_keys` says that heads may share keys through a stride of 0. That also rules out the
    memory-efficient kernel: under a mask, that of torch 2.13 then gets a query wrong on CUDA
    (https://github.com/pytorch/pytorch/issues/191937).
    """
    return sdpa_kernel(_KERNELS if expanded_keys else [*_KERNELS, SDPBackend.EFFICIENT_ATTENTION])


def walk_of(config: Any) -> TreeWalk | None:
    """The walk that the model with this config is in, if any."""
    return _ACTIVE.get() if config._attn_implementation == _NAME else None


def attend(module: nn.Module, *arguments: Any, **more: Any) -> tuple[Tensor, None]:
    """The attention function that transformers calls in a walk. Its mask is a `MaskRule`."""
    if "attention_mask" in more:
        arguments += (more.pop("attention_mask"),)
    return _ACTIVE.get().layer(module, *arguments, **more), None


AttentionInterface.register(_NAME, attend)
AttentionMaskInterface.register(_NAME, lambda *, mask_function, **_: mask_function)


def _steps(
    current: Pass, pack_size: int, rule: MaskRule, device: torch.device, dtype: torch.dtype
) -> list[_Step]:
    """Cuts a pass into packs and makes their masks, after one copy to the device."""
    positions, count, open_until = current.positions, len(current.tokens), np.array(current.ends)
    packs = [slice(start, min(start + pack_size, count)) for start in range(0, count, pack_size)]
    paths = [positions[p.start] + np.flatnonzero(open_until[p] >= p.stop) for p in packs]
    lists = [np.array(positions), open_until, *paths]
    joined = torch.from_numpy(np.concatenate(lists)).to(device, non_blocking=True)
    depths, ends, *on_last_path = torch.split(joined, list(map(len, lists)))
    numbers, steps = torch.arange(positions[0] + count, device=device), []
    for rows, path in zip(packs, on_last_path, strict=True):
        kept, new, end = positions[rows.start], depths[rows, None], positions[rows.stop - 1] + 1
        # A kept node's slot is its depth. It stays an ancestor until a row is no deeper than it.
        of_kept = numbers[:kept] < new.cummin(0).values
        visible = torch.cat([of_kept, (numbers[rows, None] < ends[rows]).tril_()], dim=1)
        mask = masked(visible, rule, new, torch.cat([numbers[:kept], depths[rows]]), dtype)
        moved = (slice(end - len(path), end), path) if len(path) < len(new) else None
        steps.append(_Step(rows, slice(kept, kept + len(new)), mask, moved))
    return steps


def masked(
    ancestors: Tensor, rule: MaskRule, queries: Tensor, keys: Tensor, dtype: torch.dtype
) -> Tensor:
    """The additive mask of the `ancestors` that `rule` lets a query see, given their positions."""
    if rule is not _CAUSAL:
        ancestors = ancestors & rule(keys.new_zeros(1), keys.new_zeros(1), queries, keys)
    return torch.where(ancestors, keys.new_zeros(1, 1, 1, 1, dtype=dtype), -torch.inf)


def _sdpa(
    _: nn.Module, query: Tensor, key: Tensor, value: Tensor, mask: Tensor, **more: Any
) -> tuple[Tensor, None]:
    """PyTorch's attention, with the queries of a group of heads as rows of their one key head.

    So no key is repeated, nor expanded with a stride of 0, which `safe_kernels` warns of.
    """
    _batch, heads, rows, size = query.shape
    groups = heads // key.shape[1]
    if groups > 1:
        query, mask = query.reshape(1, -1, groups * rows, size), torch.cat([mask] * groups, dim=2)
    output = nn.functional.scaled_dot_product_attention(
        query, key, value, mask, scale=more.get("scaling")
    )
    return (output.reshape(1, heads, rows, -1) if groups > 1 else output).transpose(1, 2), None
