"""One model's result on one task, wherever it was stored."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from icl_tasks.protocol.metrics import Labels


@dataclass(frozen=True)
class Predictions:
    """Tables of seeds by examples. Cells are equal where the prediction is right."""

    examples: tuple[int, ...]
    """Each column's place in the shuffled evaluation set, ascending."""
    answers: Labels
    predicted: Labels


@dataclass(frozen=True)
class TaskResult:
    model: str
    """The name that tables show."""
    model_identity: Mapping[str, Any]
    """All about the model that decides a score. One name may not stand for two of these."""
    task: str
    k: int
    record: Mapping[str, Any]
    """The task's own account of its settings and data: `metadata` in the harness's `configs`."""
    example_count: int
    scores: Mapping[str, float]
    """The harness's metrics, such as `acc` and `acc_stderr`. An undefined one has no entry."""
    predictions: Predictions | None
    """None for a run of `lm_eval` without `--log_samples`."""
    source: Path
