"""Sets each momentum twin's scores against those of the plain model with its seed."""

from collections.abc import Mapping, Sequence
from statistics import fmean

import numpy as np

from icl_tasks.analysis.intervals import interval
from icl_tasks.analysis.momentum import Comparison
from icl_tasks.protocol.metrics import Values
from model_adapters.moattn.training.recipe import TASK_PREFIX
from model_adapters.moattn.training.scoring import Scores

Twins = Mapping[float, Sequence[Scores]]
"""For each eta, one model a training seed."""


def compare_perplexity(plain: Sequence[Scores], twins: Twins) -> tuple[Comparison, ...]:
    return tuple(
        Comparison(
            measure=text,
            eta=eta,
            plain=tuple(scores.perplexity[text] for scores in plain),
            momentum=tuple(scores.perplexity[text] for scores in momentum),
        )
        for eta, momentum in twins.items()
        for text in plain[0].perplexity
    )


def compare_accuracy(plain: Sequence[Scores], twins: Twins) -> tuple[Comparison, ...]:
    rows: list[Comparison] = []
    for eta, momentum in twins.items():
        tasks = [_on_task(task, eta, plain, momentum) for task in plain[0].correct]
        rows += [*tasks, _average(tasks)] if len(tasks) > 1 else tasks
    return tuple(rows)


def _on_task(
    task: str, eta: float, plain: Sequence[Scores], momentum: Sequence[Scores]
) -> Comparison:
    without, with_it = (np.array([s.correct[task] for s in side]) for side in (plain, momentum))
    return Comparison(
        measure=task.removeprefix(TASK_PREFIX),
        eta=eta,
        plain=without.mean(axis=(1, 2)).tolist(),
        momentum=with_it.mean(axis=(1, 2)).tolist(),
        interval=_bounds((with_it - without).mean(axis=0)),
    )


def _bounds(differences: Values) -> tuple[float, float] | None:
    """Twins that never disagree give no measure of the noise, and so no interval."""
    found = interval(differences)
    if found.low is None or found.high is None or found.low == found.high:
        return None
    return max(found.low, -1), min(found.high, 1)


def _average(tasks: Sequence[Comparison]) -> Comparison:
    return Comparison(
        measure="average",
        eta=tasks[0].eta,
        plain=tuple(map(fmean, zip(*(task.plain for task in tasks), strict=True))),
        momentum=tuple(map(fmean, zip(*(task.momentum for task in tasks), strict=True))),
    )
