"""Finds the stored results in which a user's data showed a query among its own demonstrations."""

from dataclasses import replace

from icl_tasks.harness.setup import Setup
from icl_tasks.protocol.dual import DualExperiment
from icl_tasks.results.result import TaskResult
from icl_tasks.study.model import ModelSpec


def showed_a_query(result: TaskResult, model: ModelSpec, setup: Setup) -> bool:
    """Whether leaving out a query's repeats changes a draw for one of the result's examples."""
    now = setup.experiment
    if not isinstance(now, DualExperiment):
        return any(map(now.redraws, now.queries[: result.example_count]))
    before = replace(now, dataset=replace(now.dataset, allows_repeats=True))
    searches = now.setting == "ft" and len(setup.settings.ft_lr) > 1
    return before.demonstrations != now.demonstrations or (
        searches and any(before.held_out(seed) != now.held_out(seed) for seed in now.seeds)
    )
