"""One model's result on one task, wherever it was stored, and the test of whether it is whole."""

import math
import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import lru_cache
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, Field, FiniteFloat
from scipy.special import log_softmax

from icl_tasks.errors import IclError, did_you_mean
from icl_tasks.protocol.intervention import any_drawn
from icl_tasks.protocol.method import Method
from icl_tasks.protocol.metrics import UNANSWERED, Labels
from icl_tasks.protocol.scores import task_scores
from icl_tasks.results.identity import HALF_PRECISION
from icl_tasks.results.record import Record

SEED_BY_EXAMPLE = ("seed", "example")

POOL_ROWS = "pool_rows"
"""The array of the places in the pool that a trial's demonstrations came from. -1 pads it."""
PROBABILITIES = "probabilities"
"""The array that batch calibration starts from."""
LOG_LOSS = "log_loss"
"""The array that a file leaves out if the option scores give it."""
SUBTASK = "subtask"
"""The array of each example's place among the subtasks of a group."""

_ROUNDING = 1e-6
_SHARE = re.compile(r"(?:^|[\W_])(?:acc|accuracy|exact|em|f1|mc\d|pass)(?:$|[\W_])", re.IGNORECASE)


class Array(NamedTuple):
    """Values of each trial. The first two axes are the rows and columns of the predictions."""

    axes: tuple[str, ...]
    values: NDArray[Any]


@dataclass(frozen=True)
class Predictions:
    """Tables of seeds by examples, in which a class is its place among the example's options.

    A reply that is no option has the place after the last. A free answer is the only option of its
    example, so 0 is right and 1 is wrong. A trial with no finished reply predicts `UNANSWERED`.
    A method may have other `axes` than these two.
    """

    examples: tuple[int, ...]
    """Each column's place in the shuffled evaluation set, ascending."""
    answers: Labels
    predicted: Labels
    option_scores: NDArray[np.float32] | None = None
    """Seeds by examples by options. NaN fills the row of an example that has fewer options."""
    label_words: list[list[str]] | None = None
    """For classification, the word that each seed showed for each class."""
    answer_words: list[str] | None = None
    """Each example's free answer."""
    written: list[list[str]] | None = None
    """The answers that the model wrote, if it was asked to write."""
    option_counts: list[int] | None = None
    """For written multiple choice, each example's number of options."""
    axes: tuple[str, ...] = SEED_BY_EXAMPLE
    """What the rows and the columns of the tables are."""
    arrays: Mapping[str, Array] = field(default_factory=dict)
    """What else is known of each trial, by name."""
    fingerprints: NDArray[np.uint64] | None = None
    """For each example, a hash of its row in the data."""

    def log_losses(self) -> NDArray[np.float64]:
        """Each trial's log-loss by its option scores, as if no option repeated the answer."""
        if self.option_scores is None:
            return np.full(self.answers.shape, np.nan)
        scores = np.fmax(self.option_scores.astype(float), -np.inf)
        if scores.shape[2] > 1:  # else it is a free answer's log-probability
            scores = log_softmax(scores, axis=2)
        return -np.take_along_axis(scores, self.answers[..., None], axis=2)[..., 0]


class Effort(BaseModel, frozen=True, strict=True):
    """How a result was computed. Later runs estimate their time from it."""

    back_end: str
    device: str
    seconds: FiniteFloat
    tokens: int
    host_seconds: FiniteFloat = 0
    """The part of `seconds` outside the back end."""
    server: dict[str, str | float] = Field(default={}, exclude_if=lambda told: not told)
    """A server's `engine`, `version` and `cached_share`, as far as it has told them."""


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
    step: int | None = None
    """The training step of a checkpoint, if the run was told it."""
    finished: float | None = field(default=None, compare=False)
    """When it was computed, in seconds since 1970. Readers fill it in."""
    asked: float | None = field(default=None, compare=False)
    """When a command last asked for it, to compute it or to reuse it. Readers fill it in."""
    effort: Effort | None = field(default=None, compare=False)
    predates_corrections: bool = field(default=False, compare=False)
    """Whether its file is from a release that had the faults which format 3 came without."""
    shared_name: str | None = None
    """The name that its model was given, if others were too and `model` tells them apart."""
    superseded: bool = False
    """Whether a later command asked for another version of its data file or its variant."""
    parts: tuple["TaskResult", ...] = field(default=(), compare=False)
    """The results on some of its seeds or examples that commands have asked for."""

    def with_record(self, **fields: Any) -> Self:
        return replace(self, record=self.record.model_copy(update=fields))

    @property
    def method(self) -> Method:
        return self.record.scorer

    @property
    def last_asked(self) -> float:
        return self.asked or self.finished or 0

    @property
    def in_half_precision(self) -> bool:
        return self.dtype in HALF_PRECISION

    @property
    def has_one_draw(self) -> bool:
        """Whether it has one seed, and another would draw other demonstrations or controls."""
        if not self.k or len(self.record.icl_seeds) != 1:
            return False
        # A report moves an intervention's arguments into the record.
        arguments = self.record.written() | self.model_identity.get("arguments", {})
        return self.record.seeds_draw_demos or any_drawn(arguments)

    @property
    def unanswered(self) -> float:
        """The share of its trials that gave no finished reply."""
        return self.scores.get("unanswered", 0)

    @property
    def metrics(self) -> list[str]:
        """The scores that say how well the task was done, the headline first."""
        method, own = self.method, self.record.mean_metrics | self.record.corpus_metrics
        usual = ["acc"] if self.record.free_answers else ["acc", "macro_f1"]
        names = (method.headline, *own, *usual, *filter(self.is_share, method.measures))
        return [name for name in dict.fromkeys(names) if name and name in self.scores]

    @property
    def default_metric(self) -> str | None:
        """The share that it is ranked by. A task that brings its own metrics may have none."""
        if "macro_f1" in self.metrics and not (self.record.protocol or self.record.balanced):
            return "macro_f1"
        return name if (name := self.method.headline) and self.is_share(name) else None

    def higher_is_better(self, metric: str) -> bool:
        return (self.record.mean_metrics | self.record.corpus_metrics).get(metric, True)

    def is_share(self, metric: str) -> bool:
        """Whether it has the metric as a share from 0 to 1, in which higher is better.

        The name must say so too, since a ROUGE that runs to 100 may happen to be below 1.
        """
        if not (_SHARE.search(metric.partition(":")[0]) or metric == self.method.headline):
            return False
        array = self.predictions and self.predictions.arrays.get(metric)
        is_within = 0 <= self.scores.get(metric, -1) <= 1 and not (
            array and (array.values > 1).any()
        )
        return is_within and self.higher_is_better(metric)

    @property
    def reports_arrays(self) -> bool:
        """Whether reports need its arrays, which take much memory."""
        return bool(self.record.protocol) or not self.method.ranked


def check_metric(metric: str | None, results: Collection[TaskResult]) -> None:
    """Refuses a value of `--metric` that no result has."""
    if metric in (None, "acc", "macro_f1") or not results:
        return
    if metric not in (names := sorted({name for result in results for name in result.metrics})):
        raise IclError(
            f"No result has the metric {metric!r}. {did_you_mean(metric, names)} They have {names}."
        )


def check_whole(result: TaskResult) -> None:
    """Raises a `ValueError` if the result is damaged. Every reader and writer applies this test."""
    if fault := next(_faults(result), None):
        raise ValueError(fault)


def scores_of(result: TaskResult) -> dict[str, float]:
    """Computes the scores that follow from a result's predictions and the arrays beside them."""
    if not (tables := result.predictions) or tables.axes[0] != result.method.axes[0]:
        return {}  # only a method that is installed knows what its rows mean
    values = {n: a.values.astype(float) for n, a in tables.arrays.items() if n != POOL_ROWS}
    has_f1 = bool(result.record.classes) or "macro_f1" in result.scores
    return task_scores(
        result.method, tables.answers, tables.predicted, values, classification=has_f1
    )


def _faults(result: TaskResult) -> Iterator[str]:
    """What is wrong with a result. Each test relies on those before it."""
    record, method, tables = result.record, result.method, result.predictions
    may_write = method.writes or not method.ranked  # one that is not installed is not ranked
    # Without macro-F1, a classification task would be averaged with the multiple-choice ones.
    has_f1 = bool(record.classes) and method.ranked
    for metric in filter(None, [method.headline, *["macro_f1"] * has_f1]):
        if metric not in result.scores:
            yield f"it has no {metric}"
        if not (0 <= result.scores[metric] <= 1 or metric in record.mean_metrics):
            yield f"its {metric} is {result.scores[metric]}"
    if not result.metrics:
        yield "it has no score"
    if not 0 <= result.unanswered < 1 or (result.unanswered and not may_write):
        yield f"its unanswered is {result.unanswered}, under the method {record.method}"
    if not (record.variant or record.setting):
        yield "its record names no variant"
    if result.k < 0 or result.example_count < 1:
        yield f"its k is {result.k}, with {result.example_count} examples"
    if tables is None:
        return
    yield from _shape_faults(tables, result)
    if tables.answers.min() < 0 or tables.predicted.min() < UNANSWERED * bool(result.unanswered):
        yield "it has a negative class"
    share = np.count_nonzero(tables.predicted == UNANSWERED) / tables.predicted.size
    if abs(share - result.unanswered) > _ROUNDING:
        yield f"its predictions give unanswered {share:.4f}, not {result.unanswered:.4f}"
    for name, value in scores_of(result).items():
        if abs(value - result.scores.get(name, value)) > _ROUNDING:
            yield f"its predictions give {name} {value:.4f}, not {result.scores[name]:.4f}"
    if tables.option_scores is not None and record.free_answers:
        loss = -float(np.mean(tables.option_scores, dtype=float))
        if not math.isclose(loss, result.scores.get("log_loss", loss), rel_tol=1e-4, abs_tol=1e-4):
            yield f"its answers' scores give log_loss {loss:.4f}"
    elif tables.option_scores is not None:
        yield from _score_faults(tables.option_scores, tables, result)


def _shape_faults(tables: Predictions, result: TaskResult) -> Iterator[str]:
    count, method, shape = result.example_count, result.method, tables.answers.shape
    if len(tables.examples) != count or not _is_ascending(tables.examples):
        lines, distinct = len(tables.examples), len(set(tables.examples))
        yield f"it has {lines} examples, {distinct} of them distinct, and not {count}"
    if not shape == tables.predicted.shape == (shape[0], count):
        yield f"its predictions are not a table of seeds by {count} examples"
    rows = method.rows(result.k, result.record.icl_seeds)
    if tables.axes[0] == method.axes[0] and shape[0] != max(len(rows), 1):
        yield "its predictions do not have one row for each of its seeds or points"
    if tables.written is not None and np.shape(tables.written) != shape:
        yield "its written answers do not fit its predictions"
    for name in ("answer_words", "option_counts", "fingerprints"):
        if (values := getattr(tables, name)) is not None and len(values) != count:
            yield f"its {name} do not fit its predictions"
    for name, (axes, values) in tables.arrays.items():
        if values.shape[:2] != shape or values.ndim != len(axes):
            yield f"its array {name} does not fit its predictions"
    means = (name for name in result.record.mean_metrics if name in result.scores)
    for name in (*means, *[SUBTASK] * bool(result.record.subtasks)):
        if name not in tables.arrays:
            yield f"its predictions lack the array {name}"


@lru_cache(maxsize=16)
def _is_ascending(examples: tuple[int, ...]) -> bool:
    return all(first < second for first, second in pairwise(examples))


def _score_faults(
    scores: NDArray[np.float32], tables: Predictions, result: TaskResult
) -> Iterator[str]:
    width, words = scores.shape[2], tables.label_words
    if max(tables.answers.max(), tables.predicted.max()) >= width:
        yield "it has a class with no option score"
    if words is not None and [len(row) for row in words] != [width] * len(scores):
        yield "its label words do not fit its option scores"
    starts = np.arange(0, scores.size, width).reshape(tables.answers.shape)
    of_answer, of_predicted = (scores.take(starts + t) for t in (tables.answers, tables.predicted))
    by_option = scores.transpose(2, 0, 1).copy()  # NumPy is slow along a short last axis
    top = np.fmax.reduce(by_option)
    if not (np.isfinite(of_answer) & np.isfinite(of_predicted)).all():
        yield "an option score is not a number"
    slack = 1e-4 * (1 + float(np.fmax.reduce(np.abs(scores), axis=None)))
    batch = result.record.icl_calibration == "batch"  # then the other examples have a say
    if not batch and (top - of_predicted > slack).any():
        yield "a prediction is not the option with the highest score"
    if words is not None and "log_loss" in result.scores:
        log_total = top + np.log(np.exp(by_option - top).sum(axis=0))
        loss = float((log_total - of_answer).sum(dtype=float)) / top.size
        if not abs(loss - result.scores["log_loss"]) <= slack:
            yield f"its option scores give log_loss {loss:.4f}, not {result.scores['log_loss']:.4f}"
