"""Hendel et al.'s task vectors: scores requests with one patched in at each block in turn.

The vector is a block's output at the last token before a request's answer.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
from safetensors.torch import save
from torch import Tensor, nn

from icl_tasks.attributes import replaced
from icl_tasks.files import write_atomically
from model_adapters.engine.attention import TreeWalk
from model_adapters.engine.prefix_tree import Pass
from model_adapters.interventions import hidden_states, hooked
from model_adapters.parts import residual_blocks, tokenwise_modules
from model_adapters.scoring import score
from model_adapters.workload import Answer, Workload


def score_by_block(lm: Any, requests: Sequence[Any]) -> list[list[Answer]]:
    """Answers each request once for each block, and saves the vectors if `lm` has a folder."""
    blocks, tokenwise = residual_blocks(lm.model), tokenwise_modules(lm.model)
    count, users = len(blocks), {r.request.source: r for r in requests}
    vectors: dict[Any, dict[int, Tensor]] = {source: {} for source in users}
    sources = [replace(user, arguments=s.arguments, request=s) for s, user in users.items()]
    readers = [partial(_read_outputs, blocks, by_layer) for by_layer in vectors.values()]
    list(score(lm, Workload(lm, sources, readers), "Reading task vectors"))
    if lm.task_vectors:
        about = {"model": str(lm.model.name_or_path)} | lm.describe_interventions()
        named = {f"{r.run}-seed{r.request.seed}": r.request.source for r in requests}
        for name, source in named.items():
            tensors = {"vectors": torch.stack([v.float().cpu() for v in vectors[source].values()])}
            content = save(tensors, about | {"prompt": source.context + source.gap})
            write_atomically(lm.task_vectors / f"{name}.safetensors", content)
    patches = {
        source: [OutputPatch(blocks[layer], layer, vector) for layer, vector in read.items()]
        for source, read in vectors.items()
    }
    work = Workload(
        lm,
        [request for request in requests for _ in range(count)],
        [patch for r in requests for patch in patches[r.request.source]],
    )
    answers = work.answers(score(lm, work, "Patching", [partial(once_below_patches, tokenwise)]))
    return [answers[start : start + count] for start in range(0, len(answers), count)]


def _read_outputs(
    blocks: Sequence[nn.Module], outputs: dict[int, Tensor], rows: list[int]
) -> AbstractContextManager[Any]:
    """Keeps each block's output at a token. A `Patch`, given `blocks` and `outputs`."""

    def keep(layer: int, _block: nn.Module, _inputs: Any, output: Any) -> None:
        outputs[layer] = hidden_states(output)[0, rows[0]].clone()

    return hooked(block.register_forward_hook(partial(keep, n)) for n, block in enumerate(blocks))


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
def once_below_patches(tokenwise: Sequence[Sequence[nn.Module]], walk: TreeWalk) -> Iterator[None]:
    """Computes duplicated tokens once in the layers below their patch.

    A `PassHook`, given `tokenwise`. The tree has a copy of the patched token, and of those after
    it, for each `OutputPatch`. The last block is left to the engine's own shortcut.
    """
    texts, patches = _texts_and_patches(walk.current)
    patched_at = torch.tensor([patch.layer if patch else len(tokenwise) for patch in patches])
    rows = torch.arange(len(texts))
    with ExitStack() as stack:
        for layer, modules in enumerate(tokenwise[:-1]):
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
