"""Our metrics in the harness's terms: a value per document, then a function per metric.

The harness gives a custom metric no standard error, but fills its ± column from a metric named
`x_stderr` that comes after `x`. No function depends on the order of documents, which several
processes change.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from statistics import fmean
from typing import Any

import numpy as np

from icl_tasks.errors import IclError
from icl_tasks.protocol import calibration, metrics
from icl_tasks.protocol.experiment import Trial
from icl_tasks.protocol.metrics import Estimate, Labels
from icl_tasks.protocol.prediction import Verdict

HIGHER_IS_BETTER = {"acc": True, "macro_f1": True, "log_loss": False}

_ABSENT = "N/A"  # the harness's word for a standard error that does not exist

Documents = Sequence[Any]
"""One metric's value from each document."""


@dataclass(frozen=True)
class Scoreboard:
    """The metrics of one task."""

    classification: bool
    several_seeds: bool
    batch_calibration: bool
    """Then predictions wait for all documents, and there are no probabilities for a log-loss."""

    def document_values(
        self, trials: Sequence[Trial], verdicts: Sequence[Verdict]
    ) -> dict[str, Any]:
        """What `--log_samples` shows for a document, and what the aggregations receive."""
        if self.batch_calibration:
            chances = [(v.query.options.index(v.query.answer), v.probabilities) for v in verdicts]
            values = self._rows("acc", chances, chances) | self._rows("macro_f1", chances, chances)
        else:
            outcomes = [(v.query.answer, v.prediction) for v in verdicts]
            losses = [v.log_loss for v in verdicts]
            values = self._rows("acc", fmean(a == b for a, b in outcomes), outcomes)
            values |= self._rows("macro_f1", outcomes, outcomes) if self.classification else {}
            values |= self._rows("log_loss", fmean(losses), losses)
        shown = [block for t in trials for block in (*t.prompt.demos, t.prompt.query[0])]
        values["k_used"] = fmean(trial.prompt.k_used for trial in trials)
        values["inputs_cut"] = (sum(block.input_cut for block in shown), len(shown))
        return values

    def aggregations(self) -> Mapping[str, Callable[[Documents], float | str]]:
        tabulate = _batch_calibrated if self.batch_calibration else _as_predicted
        estimators: dict[str, Callable[[Documents], Estimate]] = {
            "acc": lambda documents: metrics.accuracy(*tabulate(documents)),
            "macro_f1": lambda documents: metrics.macro_f1(*tabulate(documents)),
            "log_loss": lambda documents: metrics.mean_of(np.array(documents).T),
        }
        functions: dict[str, Callable[[Documents], float | str]] = {
            name + suffix: partial(_statistic, estimator, field)
            for name, estimator in estimators.items()
            for suffix, field in (("", "mean"), ("_stderr", "stderr"), ("_sd", "sd"))
        }
        plain_means = ["k_used"] if self.batch_calibration else ["k_used", "acc", "log_loss"]
        return (
            functions
            | dict.fromkeys(plain_means, fmean)
            | {"inputs_cut": _share, "ft_lr": _one_rate}
        )

    def _rows(self, name: str, for_mean: object, by_seed: object) -> dict[str, Any]:
        spread = {f"{name}_sd": by_seed} if self.several_seeds else {}
        return {name: for_mean, f"{name}_stderr": by_seed, **spread}


def _as_predicted(documents: Documents) -> tuple[Labels, Labels]:
    answers, predictions = np.array(documents, dtype=object).T
    return answers, predictions


def _batch_calibrated(documents: Documents) -> tuple[Labels, Labels]:
    by_seed = list(zip(*documents, strict=True))
    answers = [[answer for answer, _ in row] for row in by_seed]
    calibrated = (calibration.batch(np.array([chances for _, chances in row])) for row in by_seed)
    return np.array(answers), np.array([table.argmax(axis=1) for table in calibrated])


def _statistic(
    estimator: Callable[[Documents], Estimate], field: str, documents: Documents
) -> float | str:
    value: float | None = getattr(estimator(documents), field)
    return _ABSENT if value is None else value


def _share(documents: Documents) -> float:
    return float(sum(part for part, _ in documents) / sum(whole for _, whole in documents))


def _one_rate(documents: Documents) -> float:
    if len(rates := sorted(set(documents))) > 1:
        raise IclError(
            f"The processes chose different learning rates, {rates}, which scored alike. Give "
            "icl_ft_lr one of them."
        )
    return float(rates[0])
