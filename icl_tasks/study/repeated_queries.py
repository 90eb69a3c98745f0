"""Finds the stored results in which a user's data showed a query among its own demonstrations."""

from icl_tasks.harness.setup import Setup
from icl_tasks.results.result import TaskResult
from icl_tasks.study.model import ModelSpec


def showed_a_query(result: TaskResult, model: ModelSpec, setup: Setup) -> bool:
    """Whether leaving out a query's repeats changes a draw for one of the result's examples."""
    return setup.experiment.redraws(result.example_count)
