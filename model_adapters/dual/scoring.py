"""Scores `icl_dual_*` requests: after finetuning if they ask, and into a log if the user does."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import torch
from torch import Tensor

from icl_tasks.errors import IclError
from icl_tasks.experiments.dual.log import LogWriter
from icl_tasks.harness.instance import DualInstance, DualRun
from icl_tasks.progress import progress
from icl_tasks.protocol.dual import Demonstrations
from icl_tasks.protocol.tokens import Tokens
from model_adapters.architectures import find_parts, length_limit, why_never_shared
from model_adapters.dual.logged import manifests_for, score_into_log
from model_adapters.dual.search import best_rate
from model_adapters.engine_lm import EngineLM
from model_adapters.interventions.finetuning import finetuned
from model_adapters.interventions.recording import query_vectors
from model_adapters.workload import Workload

Answer = tuple[float, bool]
"""The log-likelihood, and whether the continuation is the greedy one."""


def score_dual(
    lm: EngineLM, requests: Sequence[DualInstance], root: Path | None, *, untrained: bool
) -> list[Answer]:
    """Answers the requests, and logs their activations in the folder `root` if there is one.

    Each task and seed has a walk of its own, so that `zsl` and `ft` round alike.
    """
    runs: dict[DualRun, defaultdict[int, list[DualInstance]]] = {}
    for request in requests:
        runs.setdefault(request.run, defaultdict(list))[request.request.seed].append(request)
    _check_model(lm, max(request.request.length for request in requests), logs=bool(root))
    manifests = manifests_for(lm, list(runs), root, untrained) if root else {}
    answers: dict[int, Answer] = {}
    for run, by_seed in runs.items():
        rate = next(iter(run.rates), None)
        if len(run.rates) > 1:
            rate = run.searched_rate = best_rate(lm, run)
        for seed, own in progress(lm.title(f"Seeds of {run.dataset}"), by_seed.items()):
            work = Workload(lm, own)
            with _trained(
                lm, run, run.experiment.demonstrations[seed], rate, logs=bool(root)
            ) as vectors:
                if root:
                    manifest = manifests[run].model_copy(update={"learning_rate": rate})
                    results = score_into_log(lm, work, vectors, LogWriter(root, manifest, seed))
                else:
                    results = list(lm.score(work, own[0].task_name))
            answers |= zip(map(id, own), work.answers(results), strict=True)
    return [answers[id(request)] for request in requests]


@contextmanager
def _trained(
    lm: EngineLM, run: DualRun, drawn: Demonstrations, rate: float | None, *, logs: bool
) -> Iterator[list[Tensor]]:
    """Finetunes if there is a rate. For a log, gives the trained tokens' query vectors."""
    steps: list[list[Tensor]] = []

    def keep_vectors(tokens: Tokens) -> None:
        if logs:
            steps.append([own[len(drawn.bos.tokens) :] for own in query_vectors(lm.model, tokens)])

    if rate is None:
        yield []
        return
    with finetuned(lm.model, drawn, rate, run.descent, keep_vectors, lm.title("Finetuning")):
        vectors = [torch.cat(layer) for layer in zip(*steps, strict=True)]
        steps.clear()
        yield vectors


def _check_model(lm: EngineLM, longest: int, *, logs: bool) -> None:
    find_parts(lm.model)
    if reason := why_never_shared(lm.model):
        raise IclError(f"This model cannot be finetuned or logged: {reason}. Choose another.")
    if lm.model.training:
        raise IclError("The model is in training mode, so dropout is on. Call its eval() first.")
    limit = length_limit(lm.model)
    if logs and limit and longest > limit.tokens + 1:
        raise IclError(
            f"Activations of prompts of {longest} tokens cannot be logged, because {limit.reason}. "
            f"Set icl_max_length={limit.tokens}."
        )
