"""Influences, on tables that a made-up additive model fills."""

import numpy as np
import pytest

from icl_tasks.experiments.search.influence import influences


def simulate(rng, effects, prompts, k=4, examples=24):
    """Prompts have luck of their own, and a row's effect differs from example to example."""
    rows = len(effects)
    holds = rng.random((prompts, rows)).argsort(axis=1) < k
    by_example = effects[:, None] + rng.normal(0, 0.03, (rows, examples))
    chances = 0.5 + holds @ by_example + rng.normal(0, 0.03, (prompts, 1))
    return holds, 1.0 * (rng.random((prompts, examples)) < chances + rng.normal(0, 0.1, examples))


@pytest.mark.parametrize("prompts", [20, 100])
def test_intervals_cover_the_true_influences(prompts):
    rng, covered = np.random.default_rng(0), []
    for _ in range(60):
        effects = rng.normal(0, 0.03, 16)
        truth = (effects - effects.mean()) * 16 / 15
        found = influences(*simulate(rng, effects, prompts)).by_row
        covered += [i.low <= t <= i.high for i, t in zip(found, truth, strict=True) if i]
    assert 0.92 <= np.mean(covered) <= 0.98


def test_halves_agree_where_rows_matter_and_seldom_by_chance():
    rng = np.random.default_rng(0)
    assert influences(*simulate(rng, np.linspace(-0.1, 0.1, 20), 150)).halves_agree
    holds = [rng.random((120, 20)).argsort(axis=1) < 4 for _ in range(100)]
    by_luck = (
        each @ rng.normal(0, 0.1, (20, 24)) + rng.normal(0, 0.1, (120, 24)) for each in holds
    )
    assert sum(influences(*pair).halves_agree for pair in zip(holds, by_luck, strict=True)) <= 10


def test_what_is_undefined_is_absent():
    holds, table = simulate(np.random.default_rng(0), np.zeros(8), 30)
    holds[:, 0], holds[:, 1] = True, False
    first, second, *others = influences(holds, table).by_row
    assert first is second is None
    assert all(np.isfinite([i.mean, i.low, i.high]).all() for i in others)
    assert influences(holds, np.ones(table.shape)).agreement is None
