"""Reads and replaces a block's output at the last token before a request's answer."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from icl_tasks.attributes import replaced
from model_adapters.architectures import ModelParts
from model_adapters.engine.attention import TreeWalk
from model_adapters.engine.prefix_tree import Pass
from model_adapters.interventions import hidden_states, hooked


class OutputReader:
    """A `Patch` that changes nothing, and keeps each block's output at its token in `outputs`."""

    def __init__(self, blocks: Sequence[nn.Module]) -> None:
        self._blocks = blocks
        self.outputs: dict[nn.Module, Tensor] = {}

    def __call__(self, rows: list[int]) -> AbstractContextManager[Any]:
        def keep(block: nn.Module, _inputs: Any, output: Any) -> None:
            self.outputs[block] = hidden_states(output)[0, rows[0]].clone()

        return hooked(block.register_forward_hook(keep) for block in self._blocks)


@dataclass(frozen=True, eq=False)
class OutputPatch:
    """A `Patch` that puts `vector` in the place of the output of `block`, which is in `layer`."""

    block: nn.Module
    layer: int
    vector: Tensor

    def __call__(self, rows: list[int]) -> AbstractContextManager[Any]:
        def put(_block: nn.Module, _inputs: Any, output: Any) -> None:
            hidden_states(output)[0, rows] = self.vector

        return self.block.register_forward_hook(put)


@contextmanager
def once_below_patches(parts: ModelParts, walk: TreeWalk) -> Iterator[None]:
    """Computes duplicated tokens once in the layers below their patch. A `PassHook`, given `parts`.

    The tree has a copy of the patched token, and of those after it, for each `OutputPatch`. The
    last block is left to the engine's own shortcut.
    """
    texts, patches = _texts_and_patches(walk.current)
    patched_at = torch.tensor([patch.layer if patch else len(parts.blocks) for patch in patches])
    rows = torch.arange(len(texts))
    with ExitStack() as stack:
        for layer, modules in enumerate(parts.tokenwise[:-1]):
            kinds = torch.where(patched_at < layer, len(rows) + rows, torch.tensor(texts))
            distinct, copies = torch.unique(kinds, return_inverse=True)
            chosen = torch.full_like(distinct, len(rows)).scatter_reduce(0, copies, rows, "amin")
            for module in modules:
                forward = partial(_on_distinct, module.forward, chosen, copies)
                stack.enter_context(replaced(module, "forward", forward))
        yield


def _texts_and_patches(current: Pass) -> tuple[list[int], list[OutputPatch | None]]:
    """For each row, a number for the text that it ends, and the patch that it is at or after."""
    at: dict[int, Any] = {row: patch for patch, rows in current.patched.items() for row in rows}
    numbers: dict[tuple[int, int], int] = {}
    # The ancestors in earlier passes are one path, so their depths tell them apart.
    path = [(-depth - 1, None) for depth in range(current.positions[0] + 1)]
    states = []
    for row, (token, position) in enumerate(zip(current.tokens, current.positions, strict=True)):
        before, patch = path[position]
        states.append((numbers.setdefault((before, token), len(numbers)), at.get(row, patch)))
        path[position + 1 :] = states[-1:]
    return [text for text, _ in states], [patch for _, patch in states]


def _on_distinct(
    forward: Callable[[Tensor], Tensor], chosen: Tensor, copies: Tensor, states: Tensor
) -> Tensor:
    output = forward(states.index_select(-2, chosen.to(states.device)))
    return output.index_select(-2, copies.to(output.device))
