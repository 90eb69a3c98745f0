"""What the model made of one query under one seed. Metrics and stored results are built from it."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from icl_tasks.data.example import Example, Kind
from icl_tasks.errors import IclError
from icl_tasks.protocol.layout import candidates
from icl_tasks.protocol.variants import KINDS


@dataclass(frozen=True)
class Outcome:
    """A prediction beside the answer, in the words that the model was shown."""

    options: Sequence[str]
    answer: str
    prediction: str
    scores: Sequence[float] | None = None
    """One for each option, if the prediction is the option with the highest.

    A free answer has the one score of its total log-probability, in its likeliest wording.
    """

    @property
    def correct(self) -> bool:
        return self.prediction == self.answer

    @property
    def tied(self) -> bool:
        """Whether another option scored as high as the prediction, which then won by its place."""
        if self.scores is None or self.scores.count(best := max(self.scores)) == 1:
            return False
        pairs = zip(self.options, self.scores, strict=True)
        return any(score == best and option != self.prediction for option, score in pairs)


@dataclass(frozen=True, kw_only=True)
class Unanswered(Outcome):
    """Stands where the model gave no finished reply. It is in no score."""

    unanswered: str
    """Why, as in `cut off`."""


class Measure(NamedTuple):
    """A metric that is the mean of a number for each outcome."""

    of: Callable[[Outcome], float]
    higher_is_better: bool
    kinds: tuple[Kind, ...] = KINDS


def highest(query: Example, scores: Sequence[float]) -> Outcome:
    """Predicts the option with the highest score. The first wins a tie."""
    check_finite(query, scores)
    scores = list(scores)
    return Outcome(query.options, query.answer, query.options[scores.index(max(scores))], scores)


def log_loss(outcome: Outcome) -> float:
    """Minus the log of the answer's probability, which repeats of its text add to."""
    scores = outcome.scores or ()
    if not outcome.options:
        return -scores[0]
    pairs = zip(outcome.options, scores, strict=True)
    return log_sum_exp(scores) - log_sum_exp([s for text, s in pairs if text == outcome.answer])


LOG_LOSS = Measure(log_loss, higher_is_better=False)


def check_finite(query: Example, values: Sequence[float]) -> None:
    """Refuses NaN and infinity, which would pass for a plausible prediction."""
    for option, value in zip(candidates(query), values, strict=True):
        if not math.isfinite(value):
            raise IclError(
                f"The model gave the log-likelihood {'NaN' if math.isnan(value) else value} to "
                f"option {option!r} of {query.input[:60]!r}. Half precision can overflow: add "
                "dtype=float32 to --model_args, and check the weights."
            )


def log_sum_exp(values: Sequence[float]) -> float:
    """As SciPy's, which takes a hundred times as long on a few numbers."""
    top = max(values)
    return top + math.log(sum([math.exp(value - top) for value in values]))
