"""What the model made of one query under one seed. Metrics and stored results are built from it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import softmax

from icl_tasks.data.example import Example
from icl_tasks.errors import IclError
from icl_tasks.protocol.metrics import Values


@dataclass(frozen=True)
class Outcome:
    """A prediction beside the answer, in the words that the model was shown."""

    options: Sequence[str]
    answer: str
    prediction: str
    scores: Sequence[float] | None = None
    """One for each option, if the prediction is the option with the highest."""

    @property
    def correct(self) -> bool:
        return self.prediction == self.answer

    @property
    def probabilities(self) -> list[float]:
        return list(softmax(np.array(self.scores)).tolist())

    def place(self, text: str) -> int:
        """The text's place among the options. Any other text comes after the last of them."""
        return self.options.index(text) if text in self.options else len(self.options)


def highest(query: Example, scores: Values) -> Outcome:
    """Predicts the option with the highest score. The first wins a tie."""
    check_finite(query, scores)
    return Outcome(query.options, query.answer, query.options[scores.argmax()], scores.tolist())


def log_loss(outcome: Outcome) -> float:
    """Minus the log of the answer's probability, which repeats of its text add to."""
    scores, correct = np.array(outcome.scores), [o == outcome.answer for o in outcome.options]
    return float(np.logaddexp.reduce(scores) - np.logaddexp.reduce(scores[correct]))


def check_finite(query: Example, values: Values) -> None:
    """Refuses NaN and infinity, which would pass for a plausible prediction."""
    for option, value in zip(query.options, values.tolist(), strict=True):
        if not math.isfinite(value):
            raise IclError(
                f"The model gave the log-likelihood {'NaN' if math.isnan(value) else value} to "
                f"option {option!r} of {query.input[:60]!r}. Half precision can overflow: add "
                "dtype=float32 to --model_args, and check the weights."
            )
