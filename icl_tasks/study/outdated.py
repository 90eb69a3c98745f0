"""Finds the stored results that a fault of an earlier release made wrong, to compute them again.

Most corrections change a task's prompts, and so its key. Those that do not have a test here.
"""

from collections.abc import Callable
from pathlib import Path

from icl_tasks.errors import IclError
from icl_tasks.harness.setup import Setup
from icl_tasks.results.result import TaskResult
from icl_tasks.results.store import read_file
from icl_tasks.study.model import ModelSpec

CORRECTED_IN = 3
"""The version of the result format that the first release without these faults writes."""

FAULTS: tuple[Callable[[TaskResult, ModelSpec, Setup], bool], ...] = ()
"""Each tells whether one fault may have changed a result of this model on this task."""


def is_outdated(path: Path, model: ModelSpec, setup: Setup) -> bool:
    """Whether the result at `path` is from an earlier release, and one of its faults applies."""
    try:
        stored = read_file(path)
    except IclError:  # missing or damaged
        return False
    return stored.version < CORRECTED_IN and any(f(stored.result, model, setup) for f in FAULTS)
