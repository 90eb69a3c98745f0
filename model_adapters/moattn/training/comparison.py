"""Sets each momentum twin's scores against those of the plain model with its seed."""

import math
from collections.abc import Mapping, Sequence
from statistics import fmean

import numpy as np

from icl_tasks.analysis.intervals import Interval, combined, floored_spread, interval, interval_of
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


def compare_accuracy(
    plain: Sequence[Scores], twins: Twins, datasets: Mapping[str, str]
) -> tuple[Comparison, ...]:
    """`datasets` names the dataset of each task."""
    rows: list[Comparison] = []
    for eta, momentum in twins.items():
        gains = {t: (_tables(momentum, t) - _tables(plain, t)).mean(axis=0) for t in datasets}
        tasks = [
            Comparison(
                measure=task.removeprefix(TASK_PREFIX),
                eta=eta,
                plain=_tables(plain, task).mean(axis=(1, 2)).tolist(),
                momentum=_tables(momentum, task).mean(axis=(1, 2)).tolist(),
                interval=_bounds(interval(gain)),
            )
            for task, gain in gains.items()
        ]
        rows += [*tasks, _average(tasks, _of_mean(gains, datasets))] if len(tasks) > 1 else tasks
    return tuple(rows)


def _tables(models: Sequence[Scores], task: str) -> Values:
    """(training seed, demonstration seed, example)"""
    return np.array([scores.correct[task] for scores in models])


def _of_mean(gains: Mapping[str, Values], datasets: Mapping[str, str]) -> Interval:
    """Tasks on one dataset share their examples, so they make one term of the sum."""
    terms: dict[str, Values] = {}
    for task, gain in gains.items():
        terms[datasets[task]] = terms.get(datasets[task], 0) + gain
    weights = [1 / len(gains)] * len(terms)
    return interval_of(combined([floored_spread(term) for term in terms.values()], weights))


def _bounds(found: Interval) -> tuple[float, float] | None:
    """Twins that never disagree give no measure of the noise, and so no interval."""
    if found.low is None or found.high is None or math.isclose(found.low, found.high):
        return None
    return max(found.low, -1), min(found.high, 1)


def _average(tasks: Sequence[Comparison], difference: Interval) -> Comparison:
    return Comparison(
        measure="average",
        eta=tasks[0].eta,
        plain=tuple(map(fmean, zip(*(task.plain for task in tasks), strict=True))),
        momentum=tuple(map(fmean, zip(*(task.momentum for task in tasks), strict=True))),
        interval=_bounds(difference),
    )
