"""Attention over a prefix tree, put in the place of a model's own for the length of a pass.

The model keeps no cache and builds no mask. It hands each layer's queries, keys and values to
`attend`, with its own rule for which positions see which, such as a sliding window. A sequence's
`Mask` may hide more in some layers.

Attention takes a pass in short *packs*, since the tokens of other branches in a pack are wasted
work. Packs that follow each other under one prefix are a *stretch*, and go into a kernel together.
A *slot* is a place in a pass's keys and values: first the path that leads to the pass, then its
rows. Only the path to the last row outlives the pass.
"""

import sys
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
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
from model_adapters.engine.kernels import (
    KEY_MULTIPLE,
    can_split,
    grouped_attention,
    split_attention,
)
from model_adapters.engine.prefix_tree import Pass

MaskRule = Callable[[Any, Any, Tensor, Tensor], Tensor]
"""From batch, head, query positions and key positions to whether the query sees the key."""

Observer = Callable[[Tensor, Tensor, Mapping[str, Any]], None]
"""Is shown each layer's queries and keys (1, head, row, size), and attention's other arguments."""

_NAME = "icl_tree"
_CAUSAL: object = causal_mask_function  # the rule that lets a node see all its ancestors
_KERNELS = [SDPBackend.FLASH_ATTENTION, SDPBackend.MATH, SDPBackend.OVERRIDEABLE]

_ACTIVE: ContextVar["TreeWalk"] = ContextVar(_NAME)


class _Stretch(NamedTuple):
    """Packs of one size, as tensors on one layer's device."""

    rows: slice
    prefix: Tensor
    """The slots that all its rows see whole, if they are attended to apart."""
    slots: Tensor
    """The other slots of each pack."""
    mask: Tensor


class TreeWalk:
    """One walk of a prefix tree: the pass that it is in, and what it carries from pass to pass."""

    def __init__(self, model: Any, pack_size: int) -> None:
        self._pack_size = pack_size
        self._config = model.config.get_text_config(decoder=True)
        self._eager = self._config._attn_implementation == "eager"
        self._paths: dict[int, list[Tensor]] = {}  # each layer's keys and values, by slot
        self.carried: defaultdict[object, dict[int, Tensor]] = defaultdict(dict)
        """What else outlives a pass: by its owner, such as momentum or a recorder, and by layer."""

    @contextmanager
    def over(self, current: Pass) -> Iterator[None]:
        """Routes attention to this walk for one call of the model, on the tokens of `current`."""
        self.current = current
        self.observers: list[Observer] = []
        self._plan = cache(partial(_plan, current, self._pack_size))
        self._blocks: tuple[int, ...] = ()  # which of the pass's `masked` apply to this layer
        self._hides = cache(partial(_hides_ancestors, current))
        self._grouped = cache(lambda mask, groups: mask.repeat(1, 1, groups, 1))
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
        """The next layer's attention."""
        for observe in self.observers:
            observe(query, key, more)
        self._blocks = tuple(n for n, (of, _) in enumerate(self.current.masked) if module in of)
        scale, groups = more.get("scaling"), query.shape[1] // key.shape[1]
        packs, eager = self._packs(query, key, value, rule), None
        if self._eager or any(more.get(name) is not None for name in BEYOND_SDPA):
            eager = getattr(sys.modules[type(module).__module__], "eager_attention_forward", None)
        if eager:
            outputs = [eager(module, *pack, **more)[0] for pack in packs]
        elif self._splits(query, key, value, rule):
            stretches = self._stretches(query, key, value, _CAUSAL, split=True)
            outputs = [split_attention(*stretch, scale) for stretch in stretches]
        else:
            outputs = [
                grouped_attention(q, k, v, self._grouped(mask, groups), scale)
                for q, k, v, mask in packs
            ]
        self._layer += 1
        return torch.cat(outputs, dim=1) if len(outputs) > 1 else outputs[0].contiguous()

    def _splits(self, query: Tensor, key: Tensor, value: Tensor, rule: MaskRule) -> bool:
        """Whether the layer can attend to a prefix apart."""
        sees_all = not (self._blocks or self._hides(rule, query.device))
        return sees_all and can_split(query, key, value)

    def _packs(
        self, query: Tensor, key: Tensor, value: Tensor, rule: MaskRule
    ) -> Iterator[tuple[Tensor, Tensor, Tensor, Tensor]]:
        """Stores a layer's keys and values. Yields each pack's queries, keys, values and mask."""
        return (stretch[:4] for stretch in self._stretches(query, key, value, rule, split=False))

    def _stretches(
        self, query: Tensor, key: Tensor, value: Tensor, rule: Any, *, split: bool
    ) -> Iterator[tuple[Tensor, Tensor, Tensor, Tensor, Any]]:
        """Does the same for stretches, and adds the keys and values of each one's prefix."""
        stretches, path = self._plan(rule, self._blocks, query.device, query.dtype, split)
        states, kept = [s[0].transpose(0, 1) for s in (key, value)], self.current.positions[0]
        held = self._paths.get(self._layer) or [each.new_empty(0) for each in states]
        if kept:
            states = [torch.cat([old[:kept], new]) for old, new in zip(held, states, strict=True)]
        # The path takes its old memory again. New blocks between a layer's would scatter the heap.
        self._paths[self._layer] = [
            torch.index_select(each, 0, path, out=old.resize_(0))
            for old, each in zip(held, states, strict=True)
        ]
        for rows, prefix, slots, mask in stretches:
            keys, values = (_gathered(each, slots) for each in states)
            shared = [_gathered(each, prefix) for each in states] if prefix.numel() else None
            yield query[:, :, rows], keys, values, mask, shared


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


def _gathered(states: Tensor, slots: Tensor) -> Tensor:
    """From (slot, head, size) to (pack, head, slot, size)."""
    return (
        states.index_select(0, slots.flatten())
        .view(*slots.shape, *states.shape[1:])
        .transpose(1, 2)
    )


def _hides_ancestors(current: Pass, rule: MaskRule, device: torch.device) -> bool:
    """Whether the rule hides anything from a row of this pass, as a window that is full does."""
    if rule is _CAUSAL:
        return False
    keys = torch.arange(max(current.positions) + 1, device=device)
    queries, zero = keys[min(current.positions) :, None], keys.new_zeros(1)
    return not (rule(zero, zero, queries, keys) | (keys > queries)).all()


def unblocked(current: Pass, blocks: Sequence[int], device: torch.device) -> Tensor | None:
    """For each row and position, whether these of the pass's `masked` let the one see the other."""
    if not blocks:
        return None
    allowed = np.ones((len(current.positions), max(current.positions) + 1), bool)
    for _, (rows, keys) in map(current.masked.__getitem__, blocks):
        allowed[rows.start : rows.stop, keys] = False
    return torch.from_numpy(allowed).to(device, non_blocking=True)


def _plan(
    current: Pass,
    size: int,
    rule: MaskRule,
    blocks: Sequence[int],
    device: torch.device,
    dtype: torch.dtype,
    split: bool,
) -> tuple[list[_Stretch], Tensor]:
    """A pass's stretches, and the slots of its last row's path, after one copy to the device."""
    positions, kept = np.array(current.positions), current.positions[0]
    # A slot is seen from the rows between its own and its end. The last one is padding.
    shallowest = np.minimum.accumulate(positions)
    ends = np.concatenate([(-shallowest).searchsorted(-np.arange(kept)), current.ends, [0]])
    depths, rows = np.concatenate([np.arange(kept), positions, [0]]), np.arange(len(ends)) - kept
    lists = [ends, depths, np.flatnonzero(ends >= len(positions))]
    cuts = list(_cuts(current.positions, size, split))
    for packs, shared in cuts:
        ever = np.flatnonzero((rows < packs.stop) & (ends > packs.start))
        starts, prefix, others = np.array(packs)[:, None], ever[:shared], ever[shared:]
        needed = (rows[others] < starts + size) & (ends[others] > starts)
        counts = needed.sum(1, keepdims=True)
        slots = np.full((len(packs), counts.max() + -counts.max() % KEY_MULTIPLE), len(ends) - 1)
        slots[np.arange(slots.shape[1]) < counts] = others[needed.nonzero()[1]]
        lists += [prefix, slots.ravel()]
    joined = torch.from_numpy(np.concatenate(lists)).to(device, non_blocking=True)
    end_of, depth_of, path, *rest = torch.split(joined, list(map(len, lists)))
    stretches, allowed = [], unblocked(current, blocks, device)
    for (packs, _), of_prefix, flat in zip(cuts, rest[::2], rest[1::2], strict=True):
        own = torch.arange(packs.start, packs.stop, device=device).view(len(packs), 1, -1, 1)
        seen = flat.view(len(packs), 1, 1, -1)
        ancestors = (seen - kept <= own) & (own < end_of[seen])
        if allowed is not None:
            ancestors &= allowed[own, depth_of[seen]]
        mask = masked(ancestors, rule, depth_of[own + kept], depth_of[seen], dtype)
        filled = flat.clamp(max=len(ends) - 2).view(len(packs), -1)
        stretches.append(_Stretch(slice(packs.start, packs.stop), of_prefix[None], filled, mask))
    return stretches, path


def _cuts(positions: list[int], size: int, split: bool) -> Iterator[tuple[range, int]]:
    """The first rows of each stretch's packs, and the length of its prefix.

    A stretch ends before a pack would need more than two packs' worth of ancestors of its own.
    """
    first = shared = deepest = 0
    for start in range(0, len(positions), size):
        pack = positions[start : start + size]
        joined, reach = min(shared, *pack), max(deepest, pack[0])
        if start and split and len(pack) == size and reach - joined <= 2 * size:
            shared, deepest = joined, reach
            continue
        if start:
            yield range(first, start, size), shared
        first, shared, deepest = start, min(pack) if split else 0, pack[0]
    yield range(first, len(positions), size), shared


def masked(
    ancestors: Tensor, rule: MaskRule, queries: Tensor, keys: Tensor, dtype: torch.dtype
) -> Tensor:
    """The additive mask of the `ancestors` that `rule` lets a query see, given their positions."""
    if rule is not _CAUSAL:
        ancestors = ancestors & rule(keys.new_zeros(1), keys.new_zeros(1), queries, keys)
    return torch.where(ancestors, keys.new_zeros(1, 1, 1, 1, dtype=dtype), -torch.inf)
