"""Hendel et al.'s task vectors: scores requests with one patched in at each block in turn."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import torch
from safetensors.torch import save
from torch import Tensor

from icl_tasks.files import write_atomically
from icl_tasks.harness.instance import PatchedInstance
from icl_tasks.protocol.task_vector import Marked
from model_adapters.architectures import find_parts
from model_adapters.engine_lm import EngineLM
from model_adapters.interventions.patching import OutputPatch, OutputReader, once_below_patches
from model_adapters.workload import Workload


def score_by_block(
    lm: EngineLM, requests: Sequence[PatchedInstance], folder: Path | None
) -> list[list[tuple[float, bool]]]:
    """Answers each request once for each block, and saves the vectors in `folder`, if given."""
    parts = find_parts(lm.model)
    vectors, count = _task_vectors(lm, requests), len(parts.blocks)
    if folder:
        _save(lm, requests, vectors, folder)
    patches = {
        source: list(map(OutputPatch, parts.blocks, range(count), own))
        for source, own in vectors.items()
    }
    work = Workload(
        lm,
        [request for request in requests for _ in range(count)],
        [patch for request in requests for patch in patches[request.source]],
    )
    answers = work.answers(lm.score(work, "Patching", [partial(once_below_patches, parts)]))
    return [answers[start : start + count] for start in range(0, len(answers), count)]


def _task_vectors(lm: EngineLM, requests: Sequence[PatchedInstance]) -> dict[Marked, list[Tensor]]:
    """Runs each distinct source, and gives each block's output before its answer."""
    blocks = find_parts(lm.model).blocks
    users = {request.source: request for request in requests}
    readers = {source: OutputReader(blocks) for source in users}
    instances = [
        replace(user, arguments=source.arguments, request=source) for source, user in users.items()
    ]
    list(lm.score(Workload(lm, instances, list(readers.values())), "Reading task vectors"))
    return {source: list(reader.outputs.values()) for source, reader in readers.items()}


def _save(
    lm: EngineLM,
    requests: Sequence[PatchedInstance],
    vectors: Mapping[Marked, Sequence[Tensor]],
    folder: Path,
) -> None:
    sources = {request.vector_name: request.source for request in requests}
    about = {"model": str(lm.model.name_or_path)} | (lm.ablation.describe() if lm.ablation else {})
    for name, source in sources.items():
        tensors = {"vectors": torch.stack([vector.float().cpu() for vector in vectors[source]])}
        content = save(tensors, about | {"prompt": source.context + source.gap})
        write_atomically(folder / f"{name}.safetensors", content)
