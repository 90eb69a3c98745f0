"""Our metrics in the harness's terms: a value per document, then a function per metric.

The harness gives a custom metric no standard error, but fills its ± column from a metric named
`x_stderr` that comes after `x`. No function depends on the order of documents, which several
processes change.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from operator import attrgetter
from statistics import fmean
from typing import Any, TypeVar

import numpy as np

from icl_tasks.errors import IclError
from icl_tasks.harness.setup import Setup
from icl_tasks.protocol import calibration, metrics
from icl_tasks.protocol.answers import same_answer
from icl_tasks.protocol.curve import shown_points
from icl_tasks.protocol.experiment import Trial
from icl_tasks.protocol.metrics import UNANSWERED, Estimate, Labels
from icl_tasks.protocol.outcome import Outcome, Unanswered
from icl_tasks.protocol.scorers import Measure
from icl_tasks.protocol.task_vector import PatchedOutcome

T = TypeVar("T")

_ABSENT = "N/A"  # the harness's word for a standard error that does not exist

Documents = Sequence[Any]
"""One metric's value from each document."""


class _ExampleMean(float):
    """A document's mean over its answered trials, which the harness logs as a plain number.

    It carries the trials' values, since seeds weigh the same however many trials they answered.
    """

    by_seed: Sequence[float | None]


@dataclass(frozen=True)
class Scoreboard:
    """The metrics of one task."""

    measures: Mapping[str, Measure]
    classification: bool
    several_seeds: bool
    batch_calibration: bool
    """Then predictions wait for all documents, and a single outcome can measure nothing."""
    ties: bool
    """Whether to report the share of predictions that were ties."""
    copies: bool = False
    """Whether to report the share of predictions that are the last demonstration's label."""
    blocks: int = 0
    """Of a model whose every block gave a task vector."""
    unanswered: bool = False
    """Whether to report the share of trials that gave no finished reply."""

    @property
    def means(self) -> list[str]:
        """The metrics that are the mean of one number from each document."""
        return ["k_used"] if self.batch_calibration else ["k_used", "acc", *self.measures]

    @property
    def higher_is_better(self) -> dict[str, bool]:
        of_measures = {name: measure.higher_is_better for name, measure in self.measures.items()}
        of_measures |= {"unanswered": False} if self.unanswered else {}
        return dict.fromkeys(["acc", "macro_f1", *self._by_block], True) | of_measures

    @property
    def _by_block(self) -> list[str]:
        return [f"acc_layer_{block}" for block in range(self.blocks)]

    def document_values(
        self, trials: Sequence[Trial], outcomes: Sequence[Outcome]
    ) -> dict[str, Any]:
        """What `--log_samples` shows for a document, and what the aggregations receive."""
        if self.batch_calibration:
            chances = [(o.place(o.answer), o.probabilities) for o in outcomes]
            values = self._rows("acc", chances, chances) | self._rows("macro_f1", chances, chances)
        else:
            said = _if_answered(outcomes, [outcome.prediction for outcome in outcomes])
            pairs = [(o.answer, text) for o, text in zip(outcomes, said, strict=True)]
            correct = _if_answered(outcomes, [outcome.correct for outcome in outcomes])
            values = self._rows("acc", _example_mean(correct), pairs)
            values |= self._rows("macro_f1", pairs, pairs) if self.classification else {}
            for name, measure in self.measures.items():
                by_seed = _if_answered(outcomes, [float(measure.of(o)) for o in outcomes])
                values |= self._rows(name, _example_mean(by_seed), by_seed)
            if self.copies:
                copied = [float(_copies(*pair)) for pair in zip(trials, outcomes, strict=True)]
                by_seed = _if_answered(outcomes, copied)
                values |= {"copy_rate": by_seed, "copy_rate_stderr": by_seed}
            patched = [outcome for outcome in outcomes if isinstance(outcome, PatchedOutcome)]
            for block, name in enumerate(self._by_block):
                by_seed = [float(outcome.correct_by_block[block]) for outcome in patched]
                values |= {name: by_seed, f"{name}_stderr": by_seed}
            values |= {"layer": fmean(outcome.block for outcome in patched)} if patched else {}
        prompts = [trial.prompt for trial in trials]
        inputs = sum(len(prompt.demos) + 1 for prompt in prompts)
        values["k_used"] = fmean([prompt.k_used for prompt in prompts])
        values["inputs_cut"] = (sum(prompt.inputs_cut for prompt in prompts), inputs)
        if self.ties:
            values["ties"] = fmean([outcome.tied for outcome in outcomes])
        if self.unanswered:
            values["unanswered"] = fmean([isinstance(o, Unanswered) for o in outcomes])
        return values

    def aggregations(self) -> Mapping[str, Callable[[Documents], float | str]]:
        tabulate = _batch_calibrated if self.batch_calibration else _as_predicted
        estimators: dict[str, Callable[[Documents], Estimate]] = {
            "acc": lambda documents: metrics.accuracy(*tabulate(documents)),
            "macro_f1": lambda documents: metrics.macro_f1(*tabulate(documents)),
            **dict.fromkeys(
                [*self.measures, "copy_rate", *self._by_block],
                lambda documents: metrics.mean_of(np.array(documents, float).T),
            ),
        }
        functions: dict[str, Callable[[Documents], float | str]] = {
            name + suffix: partial(_statistic, estimator, field)
            for name, estimator in estimators.items()
            for suffix, field in metrics.SUFFIXES.items()
        }
        return (
            functions
            | dict.fromkeys(self.means, _mean_over_seeds)
            | dict.fromkeys(["ties", "unanswered"], _share_if_any)
            | {"k_used": fmean, "layer": fmean, "inputs_cut": _share, "ft_lr": _one_rate}
        )

    def _rows(self, name: str, for_mean: object, by_seed: object) -> dict[str, Any]:
        spread = {f"{name}_sd": by_seed} if self.several_seeds else {}
        return {name: for_mean, f"{name}_stderr": by_seed, **spread}


@dataclass(frozen=True)
class CurveBoard(Scoreboard):
    """The metrics of a curve. Its points are fixed, so only the repeats count as random."""

    points: Sequence[int] = ()
    """Those that get metrics of their own, besides the mean over all."""

    @property
    def higher_is_better(self) -> dict[str, bool]:
        measures = self._measures.items()
        return {name + end: m.higher_is_better for name, m in measures for end in self._ends}

    def document_values(
        self, trials: Sequence[Trial], outcomes: Sequence[Outcome]
    ) -> dict[str, Any]:
        values: dict[str, Any] = {}
        for name, measure in self._measures.items():
            by_point = [float(measure.of(outcome)) for outcome in outcomes]
            own = (fmean(by_point), *(by_point[point] for point in self.points))
            for end, value in zip(self._ends, own, strict=True):
                values |= {name + end: value, f"{name}{end}_stderr": value}
        return values | {"inputs_cut": (trials[-1].prompt.inputs_cut, len(trials))}

    def aggregations(self) -> Mapping[str, Callable[[Documents], float | str]]:
        error = partial(_statistic, lambda own: metrics.mean_of(np.array([own])), "stderr")
        names = self.higher_is_better
        errors = {f"{name}_stderr": error for name in names}
        return {**dict.fromkeys(names, fmean), **errors, "inputs_cut": _share}

    @property
    def means(self) -> list[str]:
        return list(self._measures)

    @property
    def _measures(self) -> dict[str, Measure]:
        return {"acc": Measure(attrgetter("correct"), higher_is_better=True), **self.measures}

    @property
    def _ends(self) -> list[str]:
        return ["", *(f"_at_{point}" for point in self.points)]


def scoreboard_for(setup: Setup, ties: bool, blocks: int, unanswered: bool) -> Scoreboard:
    """Chooses a task's metrics. All but `setup` is known once it has its replies."""
    task, settings, experiment = setup.task, setup.settings, setup.experiment
    dataset, batch = experiment.dataset, settings.calibration == "batch"
    measures = task.scorer.measures_for(dataset.kind)
    common = (measures, dataset.classification, len(experiment.seeds) > 1, batch)
    if task.method == "curve":
        return CurveBoard(*common, ties=False, points=shown_points(experiment.k))
    if task.scorer.writes:
        can_copy = dataset.kind != "multiple_choice"
    else:  # it predicts an option, which a random word is not
        can_copy = dataset.classification and task.variant != "random_words"
    shows_labels = experiment.k > 0 and task.variant != "no_labels" and not (task.setting or blocks)
    copies = can_copy and shows_labels
    return Scoreboard(
        *common, ties and not batch, copies, blocks, unanswered and task.scorer.writes
    )


def _copies(trial: Trial, outcome: Outcome) -> bool:
    if not trial.prompt.demos:  # none fitted the window
        return False
    said, shown = outcome.prediction, trial.demos[-1].answer
    return said == shown if said in outcome.options else same_answer(said, shown)


def _if_answered(outcomes: Sequence[Outcome], values: Sequence[T]) -> list[T | None]:
    """Puts None in the place of each unanswered trial's value."""
    return [None if isinstance(o, Unanswered) else v for o, v in zip(outcomes, values, strict=True)]


def _example_mean(by_seed: Sequence[float | None]) -> _ExampleMean | None:
    if not (answered := [value for value in by_seed if value is not None]):
        return None
    mean = _ExampleMean(fmean(answered))
    mean.by_seed = by_seed
    return mean


def _mean_over_seeds(documents: Documents) -> float | str:
    if not (means := [mean for mean in documents if mean is not None]):
        return _ABSENT
    table = np.array([mean.by_seed for mean in means], float).T
    return metrics.table_mean(table) if np.isnan(table).any() else fmean(means)


def _as_predicted(documents: Documents) -> tuple[Labels, Labels]:
    pairs = [[(a, UNANSWERED if said is None else said) for a, said in own] for own in documents]
    answers, predictions = np.array(pairs, dtype=object).T
    return answers, predictions


def _batch_calibrated(documents: Documents) -> tuple[Labels, Labels]:
    by_seed = list(zip(*documents, strict=True))
    answers = [[answer for answer, _ in row] for row in by_seed]
    predictions = [calibration.batch([chances for _, chances in row]) for row in by_seed]
    return np.array(answers), np.array(predictions)


def _statistic(
    estimator: Callable[[Documents], Estimate], field: str, documents: Documents
) -> float | str:
    value: float | None = getattr(estimator(documents), field)
    return _ABSENT if value is None or math.isnan(value) else value


def _share(documents: Documents) -> float:
    return float(sum(part for part, _ in documents) / sum(whole for _, whole in documents))


def _share_if_any(documents: Documents) -> float | str:
    return fmean(documents) or _ABSENT


def _one_rate(documents: Documents) -> float:
    if len(rates := sorted(set(documents))) > 1:
        raise IclError(
            f"The processes chose different learning rates, {rates}, which scored alike. Give "
            "icl_ft_lr one of them."
        )
    return float(rates[0])
