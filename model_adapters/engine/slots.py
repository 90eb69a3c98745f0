"""Keeps the keys and values of many sequences that grow together, each shared token once.

A token's keys and values lie in a *slot*. Sequences are numbered as they come, and one shares only
with the one before it. So those that hold a slot are a range of numbers, and that range and the
token's position are all that attention needs to know of the tree.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from model_adapters.engine.attention import MaskRule, TreeWalk, masked, unblocked
from model_adapters.engine.prefix_tree import Pass

_STILL_OPEN = 2**62
_SPARE_PACKS = 8


class SlotPack(NamedTuple):
    """Rows of a pass that go through attention together, as tensors on one device."""

    rows: slice
    slots: Tensor
    """All that any of the rows attends to."""
    row_positions: Tensor
    """A column, so that it broadcasts against `slot_positions`."""
    slot_positions: Tensor
    ancestors: Tensor
    """For each row and slot, whether the slot is the row's own token or comes before it."""


class SlotTable:
    """Says which sequences hold each slot, and which slots the rows of the current pass fill."""

    def __init__(self) -> None:
        self._columns = np.zeros((3, 0), dtype=np.int64)
        """A slot's position, its first sequence, and the one after its last: 0 if it is free."""
        self._free: list[int] = []
        self._path: list[int] = []  # the latest prompt's slots, which the next may share
        self.filled: list[int] = []

    def __len__(self) -> int:
        return int(self._columns.shape[1])

    @property
    def used(self) -> int:
        return len(self) - len(self._free)

    def start_pass(self, running: Sequence[int]) -> None:
        """Frees what neither the `running` sequences, which are in order, nor the next can use."""
        _, first, end = self._columns
        holders = np.array([*running, _STILL_OPEN - 1])
        end[holders[holders.searchsorted(first)] >= end] = 0
        self._free, self.filled = np.flatnonzero(end == 0)[::-1].tolist(), []

    def branch(self, number: int, shared: int) -> None:
        """Starts a sequence on the first `shared` tokens of the latest prompt."""
        self._columns[2, self._path[shared:]] = number
        del self._path[shared:]

    def add(self, number: int, positions: range, *, of_prompt: bool) -> None:
        """Gives slots to the next rows of the pass. Only a prompt's can be shared."""
        if len(self._free) < len(positions):
            size, more = len(self), len(positions) + len(self) // 4
            self._columns = np.pad(self._columns, ((0, 0), (0, more)))
            self._free[:0] = reversed(range(size, size + more))
        slots = [self._free.pop() for _ in positions]
        position, first, end = self._columns
        position[slots], first[slots] = positions, number
        end[slots] = _STILL_OPEN if of_prompt else number + 1
        self.filled += slots
        self._path += slots if of_prompt else ()

    def packs(self, size: int, device: torch.device) -> Iterator[SlotPack]:
        """Cuts the pass into packs of at most `size` rows."""
        position, first, end = self._columns
        columns = torch.tensor(self._columns).to(device, non_blocking=True)
        for rows in self._cuts(size):
            filled = np.array(self.filled[rows])
            held = (first <= first[filled[-1]]) & (first[filled[0]] < end)
            needed = np.flatnonzero(held & (position <= position[filled].max()))
            row_slots, slots = (
                torch.tensor(x).to(device, non_blocking=True) for x in (filled, needed)
            )
            depths, numbers, _ = columns[:, row_slots, None]
            positions, firsts, ends = columns[:, slots]
            ancestors = (firsts <= numbers) & (numbers < ends) & (positions <= depths)
            yield SlotPack(rows, slots, depths, positions, ancestors)

    def _cuts(self, size: int) -> Iterator[slice]:
        """Ends a pack before other branches, which are wasted work, much outweigh its first row."""
        position, first, end = self._columns
        earlier = end > 0
        earlier[self.filled] = False
        first_holders = first[self.filled].searchsorted(first[earlier])
        slots_so_far = np.cumsum(1 + np.bincount(first_holders, minlength=len(self.filled)))
        start = 0
        while start < len(self.filled):
            most = slots_so_far[start] + position[self.filled[start]] + _SPARE_PACKS * size
            stop = min(start + size, len(self.filled), int(slots_so_far.searchsorted(most)))
            yield slice(start, stop)
            start = stop


class SlotWalk(TreeWalk):
    """A walk whose passes fill the slots of `table`, and attend to any that are still held."""

    def __init__(self, model: Any, table: SlotTable, pack_size: int) -> None:
        super().__init__(model, pack_size)
        self._table = table
        self.keys: defaultdict[int, Store] = defaultdict(Store)
        self.values: defaultdict[int, Store] = defaultdict(Store)

    @contextmanager
    def over(self, current: Pass) -> Iterator[None]:
        self.packs_on = cache(lambda device: list(self._table.packs(self._pack_size, device)))
        self._filled_on = cache(lambda device: torch.tensor(self._table.filled, device=device))
        self._masks = cache(self._make_masks)
        with super().over(current):
            yield

    def _splits(self, *_: object) -> bool:
        return False

    def _packs(
        self, query: Tensor, key: Tensor, value: Tensor, rule: MaskRule
    ) -> Iterator[tuple[Tensor, Tensor, Tensor, Tensor]]:
        keys, values, device = self.keys[self._layer], self.values[self._layer], query.device
        keys.write(self._filled_on(device), key, len(self._table))
        values.write(self._filled_on(device), value, len(self._table))
        masks = self._masks(rule, self._blocks, device, query.dtype)
        for pack, mask in zip(self.packs_on(device), masks, strict=True):
            yield query[:, :, pack.rows], keys.read(pack.slots), values.read(pack.slots), mask

    def _make_masks(
        self, rule: MaskRule, blocks: Sequence[int], device: torch.device, dtype: torch.dtype
    ) -> list[Tensor]:
        allowed, masks = unblocked(self.current, blocks, device), []
        for rows, _, queries, keys, ancestors in self.packs_on(device):
            seen = ancestors if allowed is None else ancestors & allowed[rows, keys]
            masks.append(masked(seen, rule, queries, keys, dtype))
        return masks


class Store:
    """One layer's keys or values by slot. They come and go as (1, head, token, size)."""

    def __init__(self) -> None:
        self._slots = torch.empty(0)

    def write(self, slots: Tensor, states: Tensor, size: int) -> None:
        """Puts `states` into `slots`, of which there are `size` in all."""
        new = states[0].transpose(0, 1)
        if len(self._slots) < size:
            larger = new.new_empty(size, *new.shape[1:])
            if len(self._slots):
                larger[: len(self._slots)] = self._slots
            self._slots = larger
        self._slots.index_copy_(0, slots, new)

    def read(self, slots: Tensor) -> Tensor:
        return self._slots.index_select(0, slots).transpose(0, 1)[None]
