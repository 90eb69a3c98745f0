"""From log-likelihoods to a prediction."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy.special import logsumexp, softmax

from icl_tasks.data.example import Example
from icl_tasks.errors import IclError
from icl_tasks.protocol import calibration
from icl_tasks.protocol.calibration import Values
from icl_tasks.protocol.experiment import Trial
from icl_tasks.protocol.prompts import Prompt
from icl_tasks.protocol.tokens import Request

Score = Literal["mean", "sum"]


@dataclass(frozen=True)
class Verdict:
    """A query and the score of each of its options."""

    query: Example
    scores: Values

    @property
    def prediction(self) -> str:
        """The option with the highest score. The first wins a tie."""
        return self.query.options[self.scores.argmax()]

    @property
    def probabilities(self) -> list[float]:
        return list(softmax(self.scores).tolist())

    @property
    def log_loss(self) -> float:
        """Minus the log of the answer's probability, which repeats of its text add to."""
        correct = [option == self.query.answer for option in self.query.options]
        return float(logsumexp(self.scores) - logsumexp(self.scores[correct]))


def judge(trial: Trial, loglikelihoods: Mapping[Request, float], score: Score) -> Verdict:
    """An option's score is its log-probability: per token, as in the paper, or in total."""
    counts = divisors(trial.prompt.requests, score)
    scores = _totals(trial.prompt, trial, loglikelihoods) / counts
    if trial.content_free:
        # A bias cancels only if it is divided by the same counts on both sides.
        scores = calibration.contextual(scores, _blank_totals(trial, loglikelihoods) / counts)
    return Verdict(trial.query, scores)


def divisors(requests: Sequence[Request], score: Score) -> Values:
    return np.array([r.continuation_tokens if score == "mean" else 1 for r in requests], float)


def _blank_totals(trial: Trial, loglikelihoods: Mapping[Request, float]) -> Values:
    """A row for each content-free query."""
    totals = np.array([_totals(prompt, trial, loglikelihoods) for prompt in trial.content_free])
    scored = [prompt.requests[0].continuation for prompt in trial.content_free]
    empty = calibration.CONTENT_FREE.index("")
    # The harness scores the whitespace before an empty query too. All options pay the same for
    # it, but not once they are divided by different counts.
    return totals if scored[empty] == scored[0] else calibration.levelled(totals, empty)


def _totals(prompt: Prompt, trial: Trial, loglikelihoods: Mapping[Request, float]) -> Values:
    totals = [loglikelihoods[request] for request in prompt.requests]
    for option, total in zip(trial.query.options, totals, strict=True):
        _check_finite(total, option, trial)
    return np.array(totals)


def _check_finite(value: float, option: str, trial: Trial) -> None:
    if not math.isfinite(value):
        raise IclError(
            f"The model gave the log-likelihood {'NaN' if math.isnan(value) else value} to "
            f"option {option!r} of {trial.query.input[:60]!r} (seed {trial.seed}). Half "
            "precision can overflow: add dtype=float32 to --model_args, and check the weights."
        )
