"""Sets each momentum twin's scores against those of the plain model with its seed."""

from collections.abc import Mapping, Sequence
from statistics import fmean

import numpy as np

from icl_tasks.analysis.intervals import (
    DIFFERENCE,
    Interval,
    interval,
    interval_of,
    mean_over_tasks,
)
from icl_tasks.experiments.momentum import Eta, TwinComparison
from icl_tasks.protocol.metrics import Values
from model_adapters.moattn.training.recipe import TASK_PREFIX
from model_adapters.moattn.training.scoring import Scores

Twins = Mapping[Eta, Sequence[Scores]]
"""For each eta, one model a training seed."""


def compare_perplexity(plain: Sequence[Scores], twins: Twins) -> tuple[TwinComparison, ...]:
    return tuple(
        TwinComparison(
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
) -> tuple[TwinComparison, ...]:
    """Compares each task, and their average. `datasets` names the dataset of each task."""
    rows: list[TwinComparison] = []
    for eta, momentum in twins.items():
        gains = {t: (_tables(momentum, t) - _tables(plain, t)).mean(axis=0) for t in datasets}
        tasks = [
            TwinComparison(
                measure=task.removeprefix(TASK_PREFIX),
                eta=eta,
                plain=_tables(plain, task).mean(axis=(1, 2)).tolist(),
                momentum=_tables(momentum, task).mean(axis=(1, 2)).tolist(),
                interval=_bounds(interval(gain, scale=DIFFERENCE)),
            )
            for task, gain in gains.items()
        ]
        rows += tasks
        if len(tasks) > 1:
            mean = mean_over_tasks((datasets[task], gain) for task, gain in gains.items())
            rows.append(_average(tasks, interval_of(mean)))
    return tuple(rows)


def _tables(models: Sequence[Scores], task: str) -> Values:
    """Stacks which answers were right, by training seed, demonstration seed and example."""
    return np.array([scores.correct[task] for scores in models])


def _bounds(found: Interval) -> tuple[float, float] | None:
    return None if found.low is None or found.high is None else (found.low, found.high)


def _average(tasks: Sequence[TwinComparison], difference: Interval) -> TwinComparison:
    return TwinComparison(
        measure="average",
        eta=tasks[0].eta,
        plain=tuple(map(fmean, zip(*(task.plain for task in tasks), strict=True))),
        momentum=tuple(map(fmean, zip(*(task.momentum for task in tasks), strict=True))),
        interval=_bounds(difference),
    )
