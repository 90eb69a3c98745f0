"""`--within`: grows a study in rounds, until the intervals of its effects are narrow enough.

All its models and tasks grow to the same seeds and examples, so that they stay paired.
"""

import itertools
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from icl_tasks.analysis.contrasts import effects_of
from icl_tasks.analysis.forecast import (
    LEAST_SEEDS,
    MOST_SEEDS,
    Goal,
    Size,
    Supply,
    examples_for,
    final_size,
    next_size,
)
from icl_tasks.analysis.runs import SEEDS, runs_of
from icl_tasks.analysis.table import Runs
from icl_tasks.errors import IclError
from icl_tasks.harness.catalogue import find_task
from icl_tasks.protocol.experiment import PAPER_SEEDS
from icl_tasks.protocol.settings import parse_settings
from icl_tasks.protocol.variants import VARIANTS
from icl_tasks.report.wording import heading_at
from icl_tasks.results.growth import seeds_of
from icl_tasks.results.reading import read_results
from icl_tasks.study.growth import plan_growth
from icl_tasks.study.jobs import Job
from icl_tasks.study.planning import Step, Study
from icl_tasks.study.running import Work, run_in_turn

_LEAST_EXAMPLES, _FOR_EACH_CLASS = 20, 10  # macro-F1 is biased on fewer
_NO_EFFECT = (
    "--within narrows effects, and this study has none. Run two variants by a method that scores "
    "each example, such as gold_labels and random_labels, or leave the flag out."
)


def run_within(work: Work, output: Path, points: float, *, dry_run: bool) -> list[Path]:
    """Runs and grows the study, or predicts its size. Returns the results' files."""
    processes = Study(work[0][0], output).processes
    say, plan = processes.say, processes.in_first(_Plan, work, output, points)
    if not plan.steps:
        run_in_turn(work, output, dry_run=True)  # which says why, if its tasks cannot run
        raise IclError(_NO_EFFECT)
    size = plan.start
    if dry_run:
        goals = processes.in_first(plan.goals, plan.stored) if plan.can_forecast else {}
        size = final_size([*goals.values()], size, plan.price) if goals else size
        known = f"This study should take about {_words(size)}. A run checks that as it grows."
        unknown = f"A forecast needs stored results. This is the first round, of {_words(size)}."
        for line in (known if goals else unknown, *_shortfalls(goals)):
            say(line)
        return run_in_turn(plan.sized(work, size), output, dry_run=True)
    while True:
        try:
            files = run_in_turn(plan.sized(work, size), output, dry_run=False)
        except IclError as error:
            raise IclError(f"{error}\nSo the study stopped growing.") from None
        goals = processes.in_first(plan.goals, files)
        if (final := final_size([*goals.values()], size, plan.price)) == size:
            break
        name, widest = max(goals.items(), key=lambda item: item[1].reach)
        size = next_size(size, final)
        onward = f", on the way to about {_words(final)}" * (size != final)
        say(f"\nThe widest interval reaches {100 * widest.reach:.1f} points: {name}.")
        say(f"Growing to {_words(size)}{onward}.")
    met = sum(goal.reach <= goal.within for goal in goals.values())
    say(f"\n{met} of {len(goals)} effects are within {points:g} points, with {_words(size)}.")
    for line in _shortfalls({name: g for name, g in goals.items() if g.reach > g.within}):
        say(line)
    return files


class _Plan:
    """The tasks that grow, where they start, and what a size costs. It loads no weights."""

    def __init__(self, work: Work, output: Path, points: float) -> None:
        self.within, self.steps, stored = points / 100, list[Step](), []
        for model, jobs in work:
            study = Study(model, output)
            small = [replace(j, limit=j.limit or _LEAST_EXAMPLES) for j in jobs if _grows(j)]
            with suppress(IclError):  # the first round reports it, and goes on to other models
                steps, _ = study.plan(small)
                self.steps += steps
                stored += [plan_growth(study, step).stored for step in steps]
        results = [*itertools.chain(*stored)]
        self.stored = [result.source for result in results]
        self.can_forecast = all(stored) and any(len(r.record.icl_seeds) > 1 for r in results)
        asked = [s.result for s in self.steps if not results or SEEDS in s.job.metadata]
        seeds = [seed for result in (*results, *asked) for seed in seeds_of(result.record)]
        seeds += [s.seeds[0] for s in self.steps if s.result.record.icl_vary != "demos"]
        self.seeds = list(dict.fromkeys(seeds))
        self._counts = [r.example_count for r in (*results, *(s.result for s in self.steps))]

    @property
    def start(self) -> Size:
        classes = max(step.result.record.classes or 0 for step in self.steps)
        count = max(_LEAST_EXAMPLES, _FOR_EACH_CLASS * classes, *self._counts)
        supplies = [Supply.of(step.result) for step in self.steps]
        return Size(max(len(self.seeds), LEAST_SEEDS), examples_for(supplies, count))

    def sized(self, work: Work, size: Size) -> Work:
        """Gives the study at a size. New seeds count up from 1."""
        new = (seed for seed in itertools.count(1) if seed not in self.seeds)
        seeds = [*itertools.islice(itertools.chain(self.seeds, new), size.seeds)]

        def grown(job: Job) -> Job:
            settings, own = parse_settings(job.metadata), seeds
            if settings.vary != "demos":  # its first seed draws the demonstrations
                own = [*dict.fromkeys([(settings.seeds or PAPER_SEEDS)[0], *seeds])]
            return replace(job, limit=size.examples, metadata={**job.metadata, SEEDS: own})

        return [(model, [grown(j) if _grows(j) else j for j in jobs]) for model, jobs in work]

    def price(self, size: Size) -> float:
        """The tokens that the back ends would compute, which stand for the time."""
        return sum(step.tokens_at(*size) for step in self.steps)

    def goals(self, files: Iterable[Path]) -> dict[str, Goal]:
        """Gives each effect of the results, under its name in a message."""
        supplies = {s.result.record.evaluation_sha256: Supply.of(s.result) for s in self.steps}
        goals = {
            f"{contrast.title}, for {series.name} in {heading_at(series.key, k)}": Goal(
                effect.uncertainty,
                [supplies[s.hashes[1]]._replace(used=s.examples) for s in effect.subsets],
                self.within,
            )
            for series in Runs(runs_of(read_results(files))).ranked
            for k in series.ks
            for contrast, effect in effects_of(series, k).values()
            if not any(run.whole for run in effect.runs)
        }
        if not goals:
            raise IclError(_NO_EFFECT)
        return goals


def _grows(job: Job) -> bool:
    """Whether it may be paired with a variant's result, by seed and example."""
    return (task := find_task(job.task)).scorer.over_seeds and task.variant in VARIANTS


def _shortfalls(goals: Mapping[str, Goal]) -> Sequence[str]:
    return [
        f"The data cannot get there for {name}. It reaches {100 * goal.reach:.1f} points, and "
        f"all examples under {MOST_SEEDS:,} seeds would give about {100 * goal.least_reach:.1f}. "
        "Give --within more points than that."
        for name, goal in goals.items()
        if goal.least_reach > goal.within or len(goal.noise.scored_seeds) >= MOST_SEEDS
    ]


def _words(size: Size) -> str:
    return f"{size.seeds:,} seeds by {size.examples:,} examples"
