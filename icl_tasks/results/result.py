"""One model's result on one task, wherever it was stored, and the test of whether it is whole."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from icl_tasks.protocol import metrics
from icl_tasks.protocol.metrics import Labels
from icl_tasks.results.identity import HALF_PRECISION
from icl_tasks.results.record import Record

_ROUNDING = 1e-6


@dataclass(frozen=True)
class Predictions:
    """Tables of seeds by examples, in which a class is its place among the example's options."""

    examples: tuple[int, ...]
    """Each column's place in the shuffled evaluation set, ascending."""
    answers: Labels
    predicted: Labels
    option_scores: NDArray[np.float32] | None = None
    """Seeds by examples by options. NaN fills the row of an example that has fewer options."""
    label_words: list[list[str]] | None = None
    """For classification, the word that each seed showed for each class."""


@dataclass(frozen=True)
class TaskResult:
    """The scores of one model on one task, with all that says how they were measured."""

    model: str
    """The name that tables show."""
    model_identity: Mapping[str, Any]
    """All about the model that decides a score. One name may not stand for two of these."""
    task: str
    k: int
    record: Record
    example_count: int
    scores: Mapping[str, float]
    """The harness's metrics, such as `acc` and `acc_stderr`. An undefined one has no entry."""
    predictions: Predictions | None
    """None for a run of `lm_eval` without `--log_samples`."""
    source: Path
    dtype: str | None = None
    """The precision that the model ran in, where that is known."""
    float32_logits: bool = False
    """Whether it ran in half precision on a back end that takes the output layer in float32."""

    @property
    def in_half_precision(self) -> bool:
        return self.dtype in HALF_PRECISION


def check_whole(result: TaskResult) -> None:
    """Raises a `ValueError` if the result is damaged. Every reader and writer applies this test."""
    if fault := next(_faults(result), None):
        raise ValueError(fault)


def _faults(result: TaskResult) -> Iterator[str]:
    """What is wrong with a result. Each test relies on those before it."""
    record, count, found = result.record, result.example_count, result.predictions
    # Without macro-F1, a classification task would be averaged with the multiple-choice ones.
    for metric in ("acc", "macro_f1") if record.classes else ("acc",):
        if metric not in result.scores:
            yield f"it has no {metric}"
        if not 0 <= result.scores[metric] <= 1:
            yield f"its {metric} is {result.scores[metric]}"
    if not (record.variant or record.setting):
        yield "its record names no variant"
    if result.k < 0 or count < 1:
        yield f"its k is {result.k}, with {count} examples"
    if found is None:
        return
    if len(found.examples) != count or np.any(np.diff(found.examples) <= 0):
        lines, distinct = len(found.examples), len(set(found.examples))
        yield f"it has {lines} examples, {distinct} of them distinct, and not {count}"
    if not found.answers.shape == found.predicted.shape == (len(found.answers), count):
        yield f"its predictions are not a table of seeds by {count} examples"
    if len(found.answers) != max(len(record.icl_seeds), 1):
        yield "its predictions do not have one row for each of its seeds"
    for name, value in _recomputed(found, result.scores):
        if value is not None and abs(value - result.scores.get(name, value)) > _ROUNDING:
            yield f"its predictions give {name} {value:.4f}, not {result.scores[name]:.4f}"
    if found.option_scores is not None:
        yield from _score_faults(found.option_scores, found, result)


def _recomputed(
    found: Predictions, stated: Mapping[str, float]
) -> Iterator[tuple[str, float | None]]:
    for name, estimator in (("acc", metrics.accuracy), ("macro_f1", metrics.macro_f1)):
        if name in stated:
            estimate = estimator(found.answers, found.predicted)
            yield from ((name + end, getattr(estimate, f)) for end, f in metrics.SUFFIXES.items())


def _score_faults(
    scores: NDArray[np.float32], found: Predictions, result: TaskResult
) -> Iterator[str]:
    width, words = scores.shape[2], found.label_words
    if max(found.answers.max(), found.predicted.max()) >= width:
        yield "it has a class with no option score"
    if words is not None and [len(own) for own in words] != [width] * len(scores):
        yield "its label words do not fit its option scores"
    of_answer, of_predicted = (
        np.take_along_axis(scores, table[..., None], axis=2)[..., 0]
        for table in (found.answers, found.predicted)
    )
    if not np.isfinite([of_answer, of_predicted]).all():
        yield "an option score is not a number"
    slack = 1e-4 * (1 + float(np.nanmax(np.abs(scores))))
    batch = result.record.icl_calibration == "batch"  # then the other examples have a say
    if not batch and np.any(np.nanmax(scores, axis=2) - of_predicted > slack):
        yield "a prediction is not the option with the highest score"
    if words is not None and "log_loss" in result.scores:
        loss = float(np.mean(np.logaddexp.reduce(scores, axis=2) - of_answer, dtype=float))
        if not abs(loss - result.scores["log_loss"]) <= slack:
            yield f"its option scores give log_loss {loss:.4f}, not {result.scores['log_loss']:.4f}"
