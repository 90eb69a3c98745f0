"""Chooses a learning rate on pool rows that are neither demonstrations nor queries."""

import logging
from collections.abc import Iterator, Sequence
from statistics import fmean

import numpy as np

from icl_tasks.errors import IclError
from icl_tasks.harness.instance import DualRun, dual_requests
from icl_tasks.protocol.dual import Demonstrations, Question
from icl_tasks.protocol.prediction import Verdict, divisors
from model_adapters.engine_lm import EngineLM
from model_adapters.interventions.finetuning import DivergedError, finetuned
from model_adapters.workload import Workload

_log = logging.getLogger(__name__)


def best_rate(lm: EngineLM, run: DualRun) -> float:
    """Finds the rate that is most accurate over all seeds. The lower log-loss wins a tie."""
    held_out = {seed: run.experiment.held_out(seed) for seed in run.demonstrations}
    merits = {}
    for rate in run.rates:
        try:
            verdicts = [
                verdict
                for seed, drawn in run.demonstrations.items()
                for verdict in _verdicts(lm, run, drawn, rate, held_out[seed])
            ]
        except DivergedError:
            _log.warning("The search leaves out the learning rate %g, which diverged.", rate)
            continue
        accuracy = fmean(verdict.prediction == verdict.query.answer for verdict in verdicts)
        merits[rate] = (accuracy, -fmean(verdict.log_loss for verdict in verdicts))
    if not merits:
        raise IclError(
            f"Finetuning diverged at each rate of {list(run.rates)}. Give icl_ft_lr lower ones."
        )
    return max(merits, key=merits.__getitem__)


def _verdicts(
    lm: EngineLM,
    run: DualRun,
    drawn: Demonstrations,
    rate: float,
    questions: Sequence[Question],
) -> Iterator[Verdict]:
    asked = [dual_requests(question, drawn.bos, drawn.seed) for question in questions]
    work = Workload(lm, [run.instance(request, {}, 0) for own in asked for request in own])
    with finetuned(lm.model, drawn, rate, run.descent):
        answers = iter(work.answers(lm.score(work, f"Trying the rate {rate:g}")))
    for question, own in zip(questions, asked, strict=True):
        totals = np.array([next(answers)[0] for _ in own])
        yield Verdict(question.example, totals / divisors(own, run.score))
