"""Greedy generation over a prefix tree: a shared prefix is computed once.

A pass takes the next token of each running sequence, and is filled up with new prompts. A sequence
that ends leaves at once, and its slots go to others.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from icl_tasks.errors import IclError
from model_adapters.architectures import key_shapes
from model_adapters.engine.prefix_tree import Pass
from model_adapters.engine.recurrent import Recurrence
from model_adapters.engine.sequences import NO_MASK, Mask, Read, common_length
from model_adapters.engine.sizing import PassSize, free_memory
from model_adapters.engine.slots import SlotTable, SlotWalk
from model_adapters.engine.tree_scorer import PassHook, PassRunner

_PASSES_KEPT = 24
_SHARE_OF_FREE_MEMORY = 0.25  # `choose_size` gives half to the pass itself
_NO_TARGET = -1


@dataclass(frozen=True)
class TokenPrompt:
    """Tokens to be continued by 1 to `limit` more, until `stops` is true of those."""

    key: int
    tokens: Sequence[int]
    limit: int
    stops: Callable[[list[int]], bool]
    mask: Mask = NO_MASK


Completion = tuple[int, list[int]]
"""A prompt's key, and what the model wrote after it, with the token that stopped it."""


def generate(
    model: Any, prompts: Iterable[TokenPrompt], size: PassSize, hooks: Sequence[PassHook] = ()
) -> Iterator[Completion]:
    """Yields each completion as it ends. Any order gives the same ones; sorting makes it fast."""
    batch = _Batch(prompts, size.tokens, _slots_allowed(model, size))
    recurrence = Recurrence(model, size, generating=True)
    hooks = [recurrence, *hooks] if recurrence.mixers else hooks
    runner = PassRunner(model, SlotWalk(model, batch.table, size.pack), hooks)
    while (current := batch.next_pass(recurrence.most_sequences())).tokens:
        with torch.no_grad():
            chosen = _likeliest(runner.logits(current))
        yield from batch.extend(chosen)


@dataclass
class _Running:
    """A sequence in the batch. `unread` are its tokens from `position` on, which have no slots."""

    number: int
    prompt: TokenPrompt
    position: int
    unread: Sequence[int]
    written: list[int] = field(default_factory=list)


class _Batch:
    """The running sequences. At their longest they hold `slots` slots, and one prompt's more."""

    def __init__(self, prompts: Iterable[TokenPrompt], pass_tokens: int, slots: int) -> None:
        self.table = SlotTable()
        self._pass_tokens, self._slots = pass_tokens, slots
        self._waiting = enumerate(prompts)
        self._running: list[_Running] = []
        self._next = self._after((), NO_MASK)

    def next_pass(self, most: int) -> Pass:
        """The next call of the model, on at most `most` sequences. At the end it has no tokens."""
        current = Pass()
        self.table.start_pass([sequence.number for sequence in self._running])
        for sequence in self._running:
            self._feed(sequence, current)
        promised = sum(each.prompt.limit - len(each.written) for each in self._running)
        while (new := self._next) and len(current.tokens) < self._pass_tokens:
            promised += new.prompt.limit
            is_full = self.table.used - new.position + promised > self._slots
            if self._running and (is_full or len(self._running) >= most):
                break
            self.table.branch(new.number, shared=new.position)
            self._running.append(new)
            self._feed(new, current)
            self._next = self._after(new.prompt.tokens, new.prompt.mask)
        return current

    def extend(self, chosen: list[int]) -> Iterator[Completion]:
        """Gives each sequence its next token. Only the last can still be within its prompt."""
        going_on = []
        for sequence, token in zip(self._running, chosen, strict=False):
            sequence.written.append(token)
            sequence.unread = [token]
            prompt, written = sequence.prompt, sequence.written
            if len(written) == prompt.limit or prompt.stops(written):
                yield prompt.key, written
            else:
                going_on.append(sequence)
        self._running[: len(chosen)] = going_on

    def _after(self, latest: Sequence[int], mask: Mask) -> _Running | None:
        """The next prompt. Its last token runs even if it is shared, since logits are not kept."""
        for number, prompt in self._waiting:
            common = common_length(latest, prompt.tokens), mask.common_length(prompt.mask)
            shared = min(*common, len(prompt.tokens) - 1)
            return _Running(number, prompt, shared, prompt.tokens[shared:])
        return None

    def _feed(self, sequence: _Running, current: Pass) -> None:
        """Adds as many of its unread tokens as fit in the pass."""
        new = sequence.unread[: self._pass_tokens - len(current.tokens)]
        positions = range(sequence.position, sequence.position + len(new))
        self.table.add(sequence.number, positions, of_prompt=not sequence.written)
        current.extend(new, positions, sequence.prompt.mask)
        sequence.position, sequence.unread = positions.stop, sequence.unread[len(new) :]
        if not sequence.unread:
            current.reads.append(Read(sequence.prompt.key, len(current.tokens) - 1, _NO_TARGET))


def _likeliest(parts: Iterable[Tensor]) -> list[int]:
    """Each row's likeliest token, and of several the first, as in transformers."""
    best = (logits.max(dim=1) for logits in parts)
    chosen = [torch.where(part.values.isnan(), -1, part.indices) for part in best]
    tokens: list[int] = torch.cat(chosen).tolist() if chosen else []
    if -1 in tokens:
        raise IclError(
            "The model gave NaN logits while generating. Half precision can overflow: add "
            "dtype=float32 to --model_args, and check the weights."
        )
    return tokens


def _slots_allowed(model: Any, size: PassSize) -> int:
    """The tokens of `_PASSES_KEPT` passes, halved until their keys and values should fit."""
    per_token = 2 * sum(heads * width for heads, width in key_shapes(model))
    fit = _SHARE_OF_FREE_MEMORY * free_memory(model.device) / per_token
    slots = _PASSES_KEPT * size.tokens
    while slots * model.dtype.itemsize > fit:
        slots //= 2
    return slots
