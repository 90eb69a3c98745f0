"""Decides which checks fail, which are too noisy to show a drop, and what study would show it."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from scipy.special import chdtri

from icl_tasks.analysis.intervals import CONFIDENCE, Interval, Uncertainty, interval_of
from icl_tasks.study.gate.checks import Check, Status
from icl_tasks.study.gate.score_changes import seed_means

FAILING: tuple[Status, ...] = ("dropped", "one class", "missing", "not comparable")

_ROUNDING = 1e-9
_SEEDS = (3, 5, 8, 10, 15, 20, 30, 50, 100, 200)
_EXAMPLES = (50, 100, 200, 500, 1000, 2000, 5000, 10_000, 20_000, 50_000, 100_000)

_FOUR_IN_FIVE = 1.96 / (1.96 + 0.84)
"""An interval that reaches this share of a drop excludes zero in at least four runs of five."""

StudySize = tuple[int, int]
"""The least seeds and examples of a task. 0 leaves them as they are."""


@dataclass(frozen=True)
class Allowance:
    """How far a score may fall. Between the two, it may fall as far as noise explains."""

    tolerance: float
    """A drop up to this always passes."""
    max_drop: float
    """A drop beyond this always fails."""


def judge(checks: Sequence[Check], allowance: Allowance) -> list[Check]:
    """Gives each check a status. By Bonferroni's correction, more tasks raise no more alarms.

    Only an upper bound can fail a check, so intervals at 95% raise 2.5% of alarms. The means over
    tasks are counted apart: with few seeds, bounds widened for every task would hide a general
    drop. Beside a mean, the tasks' share is halved, which keeps the sum clear of 5%.
    """
    tests = Counter(c.task is None for c in checks if c.noise is not None and not c.exact)
    tests[False] *= 2 if tests[True] else 1
    return [
        _judged(c, allowance, 1 - (1 - CONFIDENCE) / max(tests[c.task is None], 1)) for c in checks
    ]


def passed(checks: Sequence[Check]) -> bool:
    """Says whether something was checked and nothing failed."""
    return bool(checks) and not any(check.status in FAILING for check in checks)


def _judged(check: Check, allowance: Allowance, confidence: float) -> Check:
    if check.noise is None:
        return check
    change = interval_of(check.noise, confidence)
    if check.exact:
        change, allowance = Interval(change.mean, None, None), Allowance(0, 0)
    status = _status_of(change, allowance)
    if check.newly_one_class and status != "dropped":
        status = "one class"
    return replace(check, status=status, change=change, confidence=confidence)


def _status_of(change: Interval, allowance: Allowance) -> Status:
    drop = -change.mean - _ROUNDING
    if drop <= allowance.tolerance:
        return "ok"
    # Where the noise is unknown, as with one example, it excuses nothing.
    may_be_noise = change.high is not None and change.high >= 0
    return "within noise" if may_be_noise and drop <= allowance.max_drop else "dropped"


def too_weak(checks: Iterable[Check], drop: float) -> list[Check]:
    """Picks the tasks whose interval would still reach zero after a fall by `drop`."""
    return [
        check for check in checks if check.task and check.change and _reach(check.change) > drop > 0
    ]


def sizes_that_would_do(weak: Sequence[Check], drop: float) -> list[StudySize]:
    """Gives the seeds that would do and the examples that would do, or else enough of both."""

    def first(sizes: Iterable[StudySize]) -> list[StudySize]:
        enough = (s for s in sizes if all(_shows(c, drop, s) for c in weak))
        return [size] if (size := next(enough, None)) else []

    both = sorted(((s, n) for s in _SEEDS for n in _EXAMPLES), key=lambda size: size[0] * size[1])
    return first((s, 0) for s in _SEEDS) + first((0, n) for n in _EXAMPLES) or first(both)


def _shows(check: Check, drop: float, size: StudySize) -> bool:
    assert check.noise is not None
    predicted = interval_of(_grown(check.noise, *size), check.confidence)
    return _reach(predicted) <= _FOUR_IN_FIVE * drop


def _reach(change: Interval) -> float:
    return 0 if change.high is None else change.high - change.mean


def _grown(noise: Uncertainty, seeds: int, examples: int) -> Uncertainty:
    """Predicts the uncertainty of a larger study. One seed says nothing of what more would do."""
    had, parts = len(noise.scored_seeds), noise.variance_parts() or (0, 0)
    seeds = max(seeds, had) if had > 1 else 1
    times = max(examples / (noise.example_freedom + 1), 1)
    residual = max(noise.with_seeds_fixed - parts[1], 0)
    # A few seeds mostly understate their spread. So it is raised to be as often over as under, and
    # more examples are not trusted to lessen it.
    caution = (had - 1) / float(chdtri(had - 1, 0.5)) if had > 1 else 0
    of_seeds = max(caution * parts[0], residual) * had / seeds
    return replace(
        noise,
        by_seed=seed_means(float(noise.scored_seeds.mean()), of_seeds * seeds, seeds),
        from_examples=parts[1] / times,
        example_freedom=(noise.example_freedom + 1) * times - 1,
        with_seeds_fixed=(parts[1] + residual * had / seeds) / times,
        trials=noise.trials * times,
    )
