"""Finds the checks that are too noisy to show a drop, and the size of study that would show it."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from scipy.special import chdtri

from icl_tasks.analysis.intervals import Interval, Uncertainty, interval_of
from icl_tasks.study.gate.score_changes import seed_means
from icl_tasks.study.gate.status import CheckResult

_SEEDS = (3, 5, 8, 10, 15, 20, 30, 50, 100, 200)
_EXAMPLES = (50, 100, 200, 500, 1000, 2000, 5000, 10_000, 20_000, 50_000, 100_000)

_FOUR_IN_FIVE = 1.96 / (1.96 + 0.84)
"""An interval that reaches this share of a drop excludes zero in at least four runs of five."""

StudySize = tuple[int, int]
"""The least seeds and examples of a task. 0 leaves them as they are."""


def too_weak(results: Iterable[CheckResult], drop: float) -> list[CheckResult]:
    """Picks the tasks whose interval would still reach zero after a fall by `drop`."""
    return [
        result
        for result in results
        if result.check.task and result.change and _reach(result.change) > drop > 0
    ]


def sizes_that_would_do(weak: Sequence[CheckResult], drop: float) -> list[StudySize]:
    """Gives the seeds that would do and the examples that would do, or else enough of both."""

    def first(sizes: Iterable[StudySize]) -> list[StudySize]:
        enough = (s for s in sizes if all(_shows(r, drop, s) for r in weak))
        return [size] if (size := next(enough, None)) else []

    both = sorted(((s, n) for s in _SEEDS for n in _EXAMPLES), key=lambda size: size[0] * size[1])
    return first((s, 0) for s in _SEEDS) + first((0, n) for n in _EXAMPLES) or first(both)


def _shows(result: CheckResult, drop: float, size: StudySize) -> bool:
    assert result.check.change is not None
    predicted = interval_of(_grown(result.check.change, *size), result.confidence)
    return _reach(predicted) <= _FOUR_IN_FIVE * drop


def _reach(change: Interval) -> float:
    return 0 if change.high is None else change.high - change.mean


def _grown(found: Uncertainty, seeds: int, examples: int) -> Uncertainty:
    """Predicts the uncertainty of a larger study. One seed says nothing of what more would do."""
    had, parts = len(found.scored_seeds), found.variance_parts() or (0, 0)
    seeds = max(seeds, had) if had > 1 else 1
    times = max(examples / (found.example_freedom + 1), 1)
    residual = max(found.with_seeds_fixed - parts[1], 0)
    # A few seeds mostly understate their spread. So it is raised to be as often over as under, and
    # more examples are not trusted to lessen it.
    caution = (had - 1) / float(chdtri(had - 1, 0.5)) if had > 1 else 0
    of_seeds = max(caution * parts[0], residual) * had / seeds
    return replace(
        found,
        by_seed=seed_means(float(found.scored_seeds.mean()), of_seeds * seeds, seeds),
        from_examples=parts[1] / times,
        example_freedom=(found.example_freedom + 1) * times - 1,
        with_seeds_fixed=(parts[1] + residual * had / seeds) / times,
        trials=found.trials * times,
    )
