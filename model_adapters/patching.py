"""Scores requests with a task vector or a function vector patched in at each block in turn.

Both act on a block's output at the last token before a request's answer.
"""

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from functools import partial
from typing import Any, NamedTuple

import torch
from safetensors.torch import save
from torch import Tensor, nn

from icl_tasks.experiments.function_vectors import HeadPrompts
from icl_tasks.experiments.induction import spelled
from icl_tasks.experiments.vectors import Marked
from icl_tasks.files import write_atomically
from model_adapters.function_vectors import function_vector, head_effects
from model_adapters.interventions import hidden_states, hooked
from model_adapters.interventions.patches import OutputPatch, once_below_patches
from model_adapters.parts import residual_blocks, tokenwise_modules
from model_adapters.scoring import score
from model_adapters.workload import Workload


class _Vectors(NamedTuple):
    """What a source gives."""

    by_block: Sequence[Tensor]
    adds: bool
    about: Mapping[str, str]
    """For its file."""
    replies: Mapping[Any, Any] = {}
    """To the source's own requests."""


def score_by_block(lm: Any, requests: Sequence[Any]) -> list[Any]:
    """Answers each request once for each block, and saves the vectors if `lm` has a folder."""
    blocks, tokenwise = residual_blocks(lm.model), tokenwise_modules(lm.model)
    users = {r.request.source: r for r in requests}
    vectors = _task_vectors(lm, {s: user for s, user in users.items() if isinstance(s, Marked)})
    vectors |= {s: _function_vector(lm, s, user) for s, user in users.items() if s not in vectors}
    named = {f"{r.run}-seed{r.request.seed}": vectors[r.request.source] for r in requests}
    for name, each in named.items() if lm.task_vectors else ():
        about = {"model": str(lm.model.name_or_path), **lm.describe_interventions(), **each.about}
        tensors = {"vectors": torch.stack([vector.float().cpu() for vector in each.by_block])}
        write_atomically(lm.task_vectors / f"{name}.safetensors", save(tensors, about))
    patches = {
        source: [OutputPatch(blocks[n], n + 1, v, each.adds) for n, v in enumerate(each.by_block)]
        for source, each in vectors.items()
    }
    replies = [vectors[r.request.source].replies.get(r.request) for r in requests]
    queries = [r for r, reply in zip(requests, replies, strict=True) if reply is None]
    work = Workload(
        lm,
        [query for query in queries for _ in blocks],
        [patch for query in queries for patch in patches[query.request.source]],
    )
    hook = partial(once_below_patches, tokenwise)
    answers = iter(work.answers(score(lm, work, "Patching", [hook])))
    return [[next(answers) for _ in blocks] if reply is None else reply for reply in replies]


def _task_vectors(lm: Any, users: Mapping[Marked, Any]) -> dict[Any, _Vectors]:
    blocks, outputs = residual_blocks(lm.model), [dict[int, Tensor]() for _ in users]
    sources = [user.with_request(source) for source, user in users.items()]
    readers = [partial(_read_outputs, blocks, by_layer) for by_layer in outputs]
    list(score(lm, Workload(lm, sources, readers), "Reading task vectors"))
    return {
        source: _Vectors([*by_layer.values()], False, {"prompt": source.context + source.gap})
        for source, by_layer in zip(users, outputs, strict=True)
    }


def _function_vector(lm: Any, source: HeadPrompts, user: Any) -> _Vectors:
    means, effects = head_effects(lm, source, user)
    heads, vector = function_vector(lm.model, means, source.mean_of(effects))
    by_block = [vector for _ in residual_blocks(lm.model)]
    replies: dict[Marked, Any] = {**dict.fromkeys(source.clean, ()), **effects}
    return _Vectors(by_block, True, {"heads": spelled(heads)}, replies)


def _read_outputs(
    blocks: Sequence[nn.Module], outputs: dict[int, Tensor], rows: list[int]
) -> AbstractContextManager[Any]:
    """Keeps each block's output at a token. A `Patch`, given `blocks` and `outputs`."""

    def keep(layer: int, _block: nn.Module, _inputs: Any, output: Any) -> None:
        outputs[layer] = hidden_states(output)[0, rows[0]].clone()

    return hooked(block.register_forward_hook(partial(keep, n)) for n, block in enumerate(blocks))
