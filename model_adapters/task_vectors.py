"""Hendel et al.'s task vectors: scores requests with one patched in at each block in turn."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from safetensors.torch import save

from icl_tasks.files import write_atomically
from model_adapters.architectures import find_parts
from model_adapters.interventions.patching import OutputPatch, OutputReader, once_below_patches
from model_adapters.scoring import score
from model_adapters.workload import Answer, Workload


def score_by_block(lm: Any, requests: Sequence[Any]) -> list[list[Answer]]:
    """Answers each request once for each block, and saves the vectors if `lm` has a folder."""
    parts = find_parts(lm.model)
    count, users = len(parts.blocks), {r.request.source: r for r in requests}
    readers = {source: OutputReader(parts.blocks) for source in users}
    sources = [
        replace(user, arguments=source.arguments, request=source) for source, user in users.items()
    ]
    list(score(lm, Workload(lm, sources, list(readers.values())), "Reading task vectors"))
    vectors = {source: list(reader.outputs.values()) for source, reader in readers.items()}
    if lm.task_vectors:
        about = {"model": str(lm.model.name_or_path)} | lm.describe_interventions()
        named = {f"{r.run}-seed{r.request.seed}": r.request.source for r in requests}
        for name, source in named.items():
            tensors = {"vectors": torch.stack([vector.float().cpu() for vector in vectors[source]])}
            content = save(tensors, about | {"prompt": source.context + source.gap})
            write_atomically(lm.task_vectors / f"{name}.safetensors", content)
    patches = {s: list(map(OutputPatch, parts.blocks, range(count), vectors[s])) for s in vectors}
    work = Workload(
        lm,
        [request for request in requests for _ in range(count)],
        [patch for r in requests for patch in patches[r.request.source]],
    )
    answers = work.answers(score(lm, work, "Patching", [partial(once_below_patches, parts)]))
    return [answers[start : start + count] for start in range(0, len(answers), count)]
