"""Decides which checks fail, which are too noisy to show a drop, and what study would show it."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from statistics import fmean

from icl_tasks.analysis.forecast import Goal, Size, cheapest
from icl_tasks.analysis.intervals import CONFIDENCE, Interval, interval_of
from icl_tasks.study.gate.checks import Check, Status

FAILING: tuple[Status, ...] = ("dropped", "one class", "missing", "not comparable")

_ROUNDING = 1e-9

_FOUR_IN_FIVE = 1.96 / (1.96 + 1.28)
"""An interval that reaches this share of a drop excludes zero in nine runs of ten. That leaves
four of five, since a real drop brings noise of its own."""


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


def size_that_would_do(weak: Sequence[Check], drop: float) -> tuple[Size | None, int]:
    """Gives the cheapest study that would show the drop, and the rows whose data allow none."""
    goals = [Goal(c.noise, c.supplies, _FOUR_IN_FIVE * drop, c.confidence) for c in weak if c.noise]
    seeds = max(len(goal.noise.scored_seeds) for goal in goals)
    least = Size(seeds, min(supply.used for goal in goals for supply in goal.supplies))
    k = fmean(check.k or 0 for check in weak)  # a demonstration costs about as much as a query
    feasible = [goal for goal in goals if goal.least_reach <= goal.within]
    size = cheapest(feasible, least, lambda s: s.seeds * (k + s.examples)) if feasible else None
    return size, len(goals) - len(feasible)


def _reach(change: Interval) -> float:
    return 0 if change.high is None else change.high - change.mean
