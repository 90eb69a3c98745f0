"""Scores `icl_dual_*` requests: after finetuning if they ask, and into a log if the user does."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from icl_tasks.analysis.dual.log import LogWriter
from icl_tasks.errors import IclError
from icl_tasks.harness.instance import DualInstance, DualRun
from icl_tasks.protocol.dual import Demonstrations, Tokens
from model_adapters.architectures import length_limit, why_never_shared
from model_adapters.dual.anatomy import dissect
from model_adapters.dual.finetuning import finetuned
from model_adapters.dual.logged import manifests_for, score_into_log
from model_adapters.dual.recorder import query_vectors
from model_adapters.dual.search import best_rate
from model_adapters.workload import Workload

if TYPE_CHECKING:
    from model_adapters.hf_icl import SharedPrefixLM

Answer = tuple[float, bool]
"""The log-likelihood, and whether the continuation is the greedy one."""


def score_dual(lm: "SharedPrefixLM", requests: Sequence[DualInstance]) -> list[Answer]:
    """Each task and seed has a walk of its own, so that `zsl` and `ft` round alike."""
    runs: dict[DualRun, defaultdict[int, list[DualInstance]]] = {}
    for request in requests:
        runs.setdefault(request.run, defaultdict(list))[request.request.seed].append(request)
    _check_model(lm, max(request.request.length for request in requests))
    root = lm.activations
    manifests = manifests_for(lm, list(runs), root) if root else {}
    answers: dict[int, Answer] = {}
    for run, by_seed in runs.items():
        rate = next(iter(run.rates), None)
        if len(run.rates) > 1:
            rate = run.searched_rate = best_rate(lm, run)
        for seed, own in by_seed.items():
            work = Workload(lm, own)
            with _trained(lm, run, run.demonstrations[seed], rate) as vectors:
                if root:
                    manifest = manifests[run].model_copy(update={"learning_rate": rate})
                    results = score_into_log(lm, work, vectors, LogWriter(root, manifest, seed))
                else:
                    results = list(lm.score(work, own[0].task_name))
            answers |= zip(map(id, own), work.answers(results), strict=True)
    return [answers[id(request)] for request in requests]


@contextmanager
def _trained(
    lm: "SharedPrefixLM", run: DualRun, drawn: Demonstrations, rate: float | None
) -> Iterator[list[Tensor]]:
    """Gives, for a log, each layer's query vectors of the tokens that were trained on."""
    steps: list[list[Tensor]] = []

    def keep_vectors(tokens: Tokens) -> None:
        if lm.activations:
            steps.append([own[len(drawn.bos.tokens) :] for own in query_vectors(lm.model, tokens)])

    if rate is None:
        yield []
        return
    with finetuned(lm.model, drawn, rate, run.descent, keep_vectors):
        vectors = [torch.cat(layer) for layer in zip(*steps, strict=True)]
        steps.clear()
        yield vectors


def _check_model(lm: "SharedPrefixLM", longest: int) -> None:
    dissect(lm.model)
    if reason := why_never_shared(lm.model):
        raise IclError(f"This model cannot be finetuned or logged: {reason}. Choose another.")
    if lm.model.training:
        raise IclError("The model is in training mode, so dropout is on. Call its eval() first.")
    limit = length_limit(lm.model)
    if lm.activations and limit and longest > limit.tokens + 1:
        raise IclError(
            f"Activations of prompts of {longest} tokens cannot be logged, because {limit.reason}. "
            f"Set icl_max_length={limit.tokens}."
        )
