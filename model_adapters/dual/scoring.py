"""Scores `icl_dual_*` requests: after finetuning if they ask, and into a log if the user does."""

import logging
from collections import defaultdict
from collections.abc import Sequence
from contextlib import ExitStack
from statistics import fmean
from typing import Any

import torch
from torch import Tensor

from icl_tasks.errors import IclError
from icl_tasks.experiments.dual.log import LogWriter, Manifest
from icl_tasks.experiments.dual.method import FINETUNED, DualRun
from icl_tasks.harness.instance import IclInstance
from icl_tasks.progress import progress
from icl_tasks.protocol.experiment import Trial
from icl_tasks.protocol.outcome import Outcome, log_loss
from icl_tasks.protocol.tokens import Tokens
from model_adapters.architectures import find_parts, length_limit, why_never_shared
from model_adapters.dual.logged import manifests_for, score_into_log
from model_adapters.interventions.finetuning import DivergedError, finetuned
from model_adapters.interventions.recording import query_vectors
from model_adapters.scoring import score
from model_adapters.workload import Answer, Workload

_log = logging.getLogger(__name__)


def score_dual(lm: Any, requests: Sequence[Any]) -> list[Answer]:
    """Answers the requests, and logs their activations if `lm` has a folder for them."""
    _check_model(lm, max(request.request.length for request in requests))
    runs: dict[DualRun, defaultdict[int, list[Any]]] = {}
    for request in requests:
        runs.setdefault(request.run, defaultdict(list))[request.request.seed].append(request)
    manifests = manifests_for(lm, list(runs)) if lm.activations else {}
    answers: dict[int, Answer] = {}
    for run, by_seed in runs.items():
        rate = next(iter(run.rates), None)
        if len(run.rates) > 1:
            rate = run.searched_rate = _best_rate(lm, run)
        for group in progress(lm.title(f"Seeds of {run.dataset}"), by_seed.values()):
            replies = _score_seed(lm, group, rate, manifests.get(run))
            answers |= zip(map(id, group), replies, strict=True)
    return [answers[id(request)] for request in requests]


def _score_seed(
    lm: Any, requests: Sequence[Any], rate: float | None, manifest: Manifest | None
) -> list[Answer]:
    """Each task and seed has a walk of its own, so that `zsl` and `ft` round alike."""
    run, seed, work = requests[0].run, requests[0].request.seed, Workload(lm, requests)
    drawn = run.experiment.demonstrations[seed]
    steps: list[list[Tensor]] = []

    def keep_vectors(tokens: Tokens) -> None:
        if manifest:
            steps.append([q[len(drawn.bos.tokens) :] for q in query_vectors(lm.model, tokens)])

    with ExitStack() as stack:
        if rate is not None:
            title = lm.title("Finetuning")
            stack.enter_context(finetuned(lm.model, drawn, rate, run.descent, keep_vectors, title))
        if not manifest:
            return work.answers(score(lm, work, requests[0].task_name))
        trained = [torch.cat(layer) for layer in zip(*steps, strict=True)]
        steps.clear()
        manifest = manifest.model_copy(update={"learning_rate": rate})
        return score_into_log(lm, work, trained, LogWriter(lm.activations, manifest, seed))


def _best_rate(lm: Any, run: DualRun) -> float:
    """Finds the rate that is most accurate on held-out pool rows. The lower log-loss wins a tie."""
    experiment = run.experiment
    merits: dict[float, tuple[float, float]] = {}
    held_out = [
        [experiment.trial(example, seed) for example in experiment.held_out(seed)]
        for seed in experiment.seeds
    ]
    for rate in progress(lm.title("Searching for the learning rate"), run.rates):
        by_seed = progress(lm.title(f"Seeds at the rate {rate:g}"), held_out)
        try:
            outcomes = [o for trials in by_seed for o in _outcomes(lm, run, rate, trials)]
        except DivergedError:
            _log.warning("The search leaves out the learning rate %g, which diverged.", rate)
            continue
        merits[rate] = (fmean(o.correct for o in outcomes), -fmean(map(log_loss, outcomes)))
    if not merits:
        raise IclError(
            f"Finetuning diverged at each rate of {list(run.rates)}. Give icl_ft_lr lower ones."
        )
    return max(merits, key=merits.__getitem__)


def _outcomes(lm: Any, run: DualRun, rate: float, trials: Sequence[Trial]) -> list[Outcome]:
    """Finetunes at `rate` on the demonstrations of the trials' seed, and judges the trials."""
    requests = [request for trial in trials for request in trial.requests]
    work = Workload(lm, [IclInstance.of(FINETUNED, request, run) for request in requests])
    drawn = run.experiment.demonstrations[trials[0].seed]
    with finetuned(lm.model, drawn, rate, run.descent, title=lm.title("Finetuning")):
        answers = work.answers(score(lm, work, f"Trying the rate {rate:g}"))
    replies = dict(zip(requests, answers, strict=True))
    return [trial.judge(replies) for trial in trials]


def _check_model(lm: Any, longest: int) -> None:
    find_parts(lm.model)
    if reason := why_never_shared(lm.model):
        raise IclError(f"This model cannot be finetuned or logged: {reason}. Choose another.")
    if lm.model.training:
        raise IclError("The model is in training mode, so dropout is on. Call its eval() first.")
    limit = length_limit(lm.model)
    if lm.activations and longest > limit.tokens + 1:
        raise IclError(
            f"Activations of prompts of {longest} tokens cannot be logged, because {limit.reason}. "
            f"Set icl_max_length={limit.tokens}."
        )
