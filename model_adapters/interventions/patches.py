"""Patches of one token's hidden states, and the shortcut for many patches of the same token."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from icl_tasks.attributes import replaced
from model_adapters.engine.attention import TreeWalk
from model_adapters.engine.prefix_tree import Pass
from model_adapters.interventions import hidden_states


@dataclass(frozen=True, eq=False)
class OutputPatch:
    """A `Patch` that puts `vector` in the place of the output of `block`, or adds it to that."""

    block: nn.Module
    unchanged: int
    """How many of the first layers compute what they would without it."""
    vector: Tensor
    adds: bool = False

    def __call__(self, rows: list[int]) -> AbstractContextManager[Any]:
        def put(_block: nn.Module, _inputs: Any, output: Any) -> None:
            states = hidden_states(output)
            vector = self.vector.to(states)
            states[0, rows] = states[0, rows] + vector if self.adds else vector

        return self.block.register_forward_hook(put)


@dataclass(frozen=True, eq=False)
class HeadPatch:
    """A `Patch` that puts `vector` in the place of one head's input to the output projection."""

    projection: nn.Module
    unchanged: int
    head: int
    vector: Tensor

    def __call__(self, rows: list[int]) -> AbstractContextManager[Any]:
        def put(_projection: nn.Module, inputs: tuple[Tensor]) -> None:
            by_head = torch.unflatten(inputs[0], -1, (-1, len(self.vector)))
            by_head[0, rows, self.head] = self.vector.to(by_head)

        return self.projection.register_forward_pre_hook(put)


@contextmanager
def once_below_patches(tokenwise: Sequence[Sequence[nn.Module]], walk: TreeWalk) -> Iterator[None]:
    """Computes duplicated tokens once in the layers below their patch.

    A `PassHook`, given `tokenwise`. The tree has a copy of the patched token, and of those after
    it, for each patch. The last block is left to the engine's own shortcut.
    """
    texts, patches = _texts_and_patches(walk.current)
    unchanged = torch.tensor([patch.unchanged if patch else len(tokenwise) for patch in patches])
    rows = torch.arange(len(texts))
    with ExitStack() as stack:
        for layer, modules in enumerate(tokenwise[:-1]):
            kinds = torch.where(unchanged <= layer, len(rows) + rows, torch.tensor(texts))
            distinct, copies = torch.unique(kinds, return_inverse=True)
            chosen = torch.full_like(distinct, len(rows)).scatter_reduce(0, copies, rows, "amin")
            for module in modules:
                forward = partial(_on_distinct, module.forward, chosen, copies)
                stack.enter_context(replaced(module, "forward", forward))
        yield


def _texts_and_patches(current: Pass) -> tuple[list[int], list[Any]]:
    """For each row, a number for the text that it ends, and the patch that it is at or after."""
    at: dict[int, Any] = {row: patch for patch, rows in current.patched.items() for row in rows}
    masks = {row: id(keys) for _, (rows, keys) in current.masked for row in rows}
    numbers: dict[tuple[int, int, int | None], int] = {}
    # The ancestors in earlier passes are one path, so their depths tell them apart.
    path = [(-depth - 1, None) for depth in range(current.positions[0] + 1)]
    states = []
    for row, (token, position) in enumerate(zip(current.tokens, current.positions, strict=True)):
        before, patch = path[position]
        text = numbers.setdefault((before, token, masks.get(row)), len(numbers))
        states.append((text, at.get(row, patch)))
        path[position + 1 :] = states[-1:]
    return [text for text, _ in states], [patch for _, patch in states]


def _on_distinct(
    forward: Callable[[Tensor], Tensor], chosen: Tensor, copies: Tensor, states: Tensor
) -> Tensor:
    output = forward(states.index_select(-2, chosen.to(states.device)))
    return output.index_select(-2, copies.to(output.device))
