"""Chooses a learning rate on pool rows that are neither demonstrations nor queries."""

import logging
from collections.abc import Sequence
from statistics import fmean

from icl_tasks.errors import IclError
from icl_tasks.harness.instance import DualRun
from icl_tasks.progress import progress
from icl_tasks.protocol.experiment import Trial
from icl_tasks.protocol.outcome import Outcome, log_loss
from model_adapters.engine_lm import EngineLM
from model_adapters.interventions.finetuning import DivergedError, finetuned
from model_adapters.workload import Workload

_log = logging.getLogger(__name__)


def best_rate(lm: EngineLM, run: DualRun) -> float:
    """Finds the rate that is most accurate over all seeds. The lower log-loss wins a tie."""
    experiment = run.experiment
    merits: dict[float, tuple[float, float]] = {}
    held_out = {
        seed: [experiment.trial(example, seed) for example in experiment.held_out(seed)]
        for seed in experiment.seeds
    }
    for rate in progress(lm.title("Searching for the learning rate"), run.rates):
        by_seed = progress(lm.title(f"Seeds at the rate {rate:g}"), held_out.values())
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


def _outcomes(lm: EngineLM, run: DualRun, rate: float, trials: Sequence[Trial]) -> list[Outcome]:
    """Finetunes at `rate` on the demonstrations of the trials' seed, and judges the trials."""
    requests = [request for trial in trials for request in trial.requests]
    work = Workload(lm, [run.instance(request, {}, 0) for request in requests])
    drawn = run.experiment.demonstrations[trials[0].seed]
    with finetuned(lm.model, drawn, rate, run.descent, title=lm.title("Finetuning")):
        answers = work.answers(lm.score(work, f"Trying the rate {rate:g}"))
    replies = dict(zip(requests, answers, strict=True))
    return [trial.judge(replies) for trial in trials]
