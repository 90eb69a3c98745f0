"""How often the gate fails, on simulated models. Run it for docs/reference/studies.md."""

from dataclasses import replace
from functools import cache
from itertools import product
from pathlib import Path

import numpy as np
import pytest
from scipy.special import ndtri

from helpers.score_tables import effect
from helpers.stored import made_up
from icl_tasks.analysis.forecast import Supply
from icl_tasks.analysis.intervals import score_table
from icl_tasks.analysis.pairing import ScoreTable
from icl_tasks.study.gate.checks import against_baseline
from icl_tasks.study.gate.verdicts import Allowance, judge, passed, size_that_would_do, too_weak

USUAL = Allowance(tolerance=0.01, max_drop=0.1)


@cache
def template(task):
    return made_up(np.ones((1, 2), bool), str(task))


def results(model, predicted):
    """One result for each table of seeds by examples. The answers alternate between 0 and 1."""
    _, seeds, count = predicted.shape
    answers = np.tile(np.arange(count) % 2, (seeds, 1))
    return [
        replace(
            template(task),
            predictions=replace(template(task).predictions, answers=answers, predicted=table),
            scores=dict.fromkeys(("acc", "macro_f1"), (table == answers).mean()),
            source=Path(model),
        )
        for task, table in enumerate(predicted)
    ]


def two_runs(rng, shape, noise, drop=0, by_seed=0, lean=0):
    """Runs of a model that is right on 75% of (tasks, seeds, examples), the first less `drop`.

    Examples and seeds differ in ease. `noise` is the share of the variance that each run draws
    anew, half of it for all seeds of an example. `by_seed` moves each run's seeds on their own, and
    `lean` moves the predictions towards one class.
    """
    tasks, seeds, count = shape

    def draw():
        return (rng.normal(size=(tasks, 1, count)) + rng.normal(size=shape)) / 2**0.5

    answers = np.arange(count) % 2
    shared = (1 - noise) ** 0.5 * draw() + rng.normal(0, 0.2, (tasks, seeds, 1))
    shared += lean * (1 - 2 * answers)
    runs = []
    for model, share in (("new", 0.75 - drop), ("old", 0.75)):
        own = noise**0.5 * draw() + rng.normal(0, by_seed, (tasks, seeds, 1))
        right = shared + own + ndtri(share) * (1.04 + by_seed**2) ** 0.5 > 0
        runs.append(results(model, np.where(right, answers, 1 - answers)))
    return runs


def judged(new, old, metric="acc", allowance=USUAL):
    return judge(list(against_baseline(new, old, metric)), allowance)


def alarm_rate(reruns, tasks, seeds, noise, metric="acc", **others):
    rng = np.random.default_rng(0)
    runs = (two_runs(rng, (tasks, seeds, 500), noise, **others) for _ in range(reruns))
    return np.mean([not passed(judged(*pair, metric)) for pair in runs])


def power_after_advice(studies, seeds, count, noise, by_seed):
    """The share of weak checks, and of drops of 0.1 that a study of the advised size shows."""
    rng, shown, weak_checks = np.random.default_rng(0), [], 0
    for _ in range(studies):
        weak = too_weak(judged(*two_runs(rng, (1, seeds, count), noise, 0, by_seed)), 0.1)
        weak_checks += bool(weak)
        weak = [replace(check, supplies=[Supply(count, 5000)]) for check in weak]
        if weak and (size := size_that_would_do(weak, 0.1)[0]):
            shown.append(judged(*two_runs(rng, (1, *size), noise, 0.1, by_seed))[0].change.high < 0)
    return weak_checks / studies, np.mean(shown)


@pytest.mark.parametrize(("tasks", "seeds", "noise"), [(1, 1, 1), (3, 2, 0.3), (3, 5, 0.05)])
def test_an_unchanged_but_noisy_model_rarely_fails(tasks, seeds, noise):
    assert alarm_rate(400, tasks, seeds, noise) < 0.05


def test_a_model_that_hovers_about_one_class_rarely_fails():
    assert alarm_rate(200, 3, 2, 1, lean=2) < 0.05  # one class gets about 95%


@pytest.mark.parametrize(("seeds", "count", "by_seed"), [(1, 50, 0), (3, 200, 0.2)])
def test_a_study_of_the_advised_size_shows_the_drop(seeds, count, by_seed):
    weak, shown = power_after_advice(200, seeds, count, 0.5, by_seed)
    assert weak > 0.5
    assert shown >= 0.8


@pytest.mark.parametrize("metric", ["acc", "macro_f1"])
def test_the_gate_and_the_report_give_a_pair_one_interval(metric):
    rng, significant = np.random.default_rng(0), []
    for seeds, noise, _ in product((1, 2, 3, 5), (0.01, 0.5), range(10)):
        new, old = two_runs(rng, (3, seeds, 100), noise, drop=0.04, by_seed=0.05)
        tables = [
            [score_table(r.predictions, metric) for r in p] for p in zip(new, old, strict=True)
        ]
        scores = [{"new": ScoreTable(0, a), "old": ScoreTable(0, b)} for a, b in tables]
        report = effect({"new": 1, "old": -1}, dict(enumerate(scores)))
        (task,), (*_, mean) = judged(new[:1], old[:1], metric), judged(new, old, metric)
        for row, reported in ((task, report.by_dataset[0]), (mean, report.average)):
            assert vars(row.change) == pytest.approx(vars(reported), abs=1e-9)
            significant.append(reported.excludes_zero)
    assert 0.1 < np.mean(significant) < 0.9


if __name__ == "__main__":
    for tasks, seeds in product((1, 3, 156), (1, 2, 3, 5)):
        reruns, metric = {1: (2000, "macro_f1"), 3: (500, "acc"), 156: (100, "acc")}[tasks]
        rates = [alarm_rate(reruns, tasks, seeds, noise, metric) for noise in (0.02, 0.3, 1)]
        rates.append(alarm_rate(reruns // 4, tasks, seeds, 0.3, metric, by_seed=0.05))
        print("alarms", tasks, seeds, *(f"{rate:.1%}" for rate in rates), flush=True)
    for case in [
        (1, 50, 0.5, 0),
        *product((2, 3, 5), (50,), (0.5,), (0, 0.2)),
        *product((2, 3, 5), (200,), (0.5,), (0.2,)),
    ]:
        print("advice", case, *np.round(power_after_advice(200, *case), 2), flush=True)
