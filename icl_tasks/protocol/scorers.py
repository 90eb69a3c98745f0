"""The ways to get a prediction from a model: one function and one table row each."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from operator import attrgetter
from typing import Any, Literal, NamedTuple

import numpy as np

from icl_tasks.data.example import Example, Kind
from icl_tasks.protocol import calibration
from icl_tasks.protocol.generation import read_reply
from icl_tasks.protocol.layout import Direction
from icl_tasks.protocol.metrics import Values
from icl_tasks.protocol.outcome import Outcome, check_finite, entropy, highest, log_loss
from icl_tasks.protocol.prompts import Prompt
from icl_tasks.protocol.tokens import Request
from icl_tasks.protocol.variants import KINDS, WITH_OPTIONS

Reduction = Literal["mean", "sum"]
"""How the log-probabilities of an option's tokens become its score: `icl_score`."""

Replies = Mapping[Request, Any]
"""The back end's replies. That to a `loglikelihood` request is a total and whether it is greedy."""


def most_likely(query: Example, prompt: Prompt, reduction: Reduction, replies: Replies) -> Outcome:
    """Predicts the option with the highest log-probability, per token or in total."""
    totals = loglikelihoods(query, prompt, replies)
    if not query.options:  # a free answer is predicted if each of its tokens is the greedy one
        _, is_greedy = replies[prompt.requests[0]]
        return Outcome((), query.answer, query.answer if is_greedy else "", totals)
    counts = divisors(prompt.requests, reduction)
    scores = [total / count for total, count in zip(totals, counts, strict=True)]
    if prompt.content_free:
        # A bias cancels only if it is divided by the same counts on both sides.
        bias = _content_free(query, prompt, replies) / counts
        scores = calibration.contextual(np.array(scores), bias).tolist()
    return highest(query, scores)


def written(query: Example, prompt: Prompt, reduction: Reduction, replies: Replies) -> Outcome:
    """Predicts what the model writes."""
    (request,) = prompt.requests
    return read_reply(query, request, replies[request])


class Measure(NamedTuple):
    """A metric that is the mean of a number for each outcome."""

    of: Callable[[Outcome], float]
    higher_is_better: bool
    kinds: tuple[Kind, ...] = KINDS


@dataclass(frozen=True)
class Scorer:
    """A method of scoring: one row of `SCORERS`, and a part of its tasks' names."""

    summary: str
    judge: Callable[[Example, Prompt, Reduction, Replies], Outcome]
    requests: Callable[[Prompt], Sequence[Request]] = attrgetter("requests")
    """What to ask the model. By default, the log-likelihood of each option."""
    request_type: str = "loglikelihood"
    """The back end's method that answers them."""
    direction: Direction = "direct"
    measures: Mapping[str, Measure] = field(default_factory=dict)
    """Its metrics besides accuracy and, for classification, macro-F1."""
    calibrates: bool = False
    """Whether `icl_calibration` applies."""
    kinds: tuple[Kind, ...] = KINDS
    """Of the datasets that it applies to."""
    task_name: str = "icl_{variant}_{dataset}_{method}"

    @property
    def writes(self) -> bool:
        return self.judge is written

    def measures_for(self, kind: Kind) -> dict[str, Measure]:
        return {name: measure for name, measure in self.measures.items() if kind in measure.kinds}


_LOG_LOSS = {"log_loss": Measure(log_loss, higher_is_better=False)}

SCORERS: dict[str, Scorer] = {
    "direct": Scorer(
        "The likelihood of each option after the input",
        most_likely,
        measures=_LOG_LOSS,
        calibrates=True,
        task_name="icl_{variant}_{dataset}",
    ),
    "channel": Scorer(
        "The likelihood of the input after each option",
        most_likely,
        direction="channel",
        measures=_LOG_LOSS,
        kinds=WITH_OPTIONS,
    ),
    "generate": Scorer(
        "The text that the model writes after the input",
        written,
        request_type="generate_until",
        measures={
            "off_label": Measure(lambda o: o.prediction not in o.options, False, WITH_OPTIONS),
            "empty": Measure(lambda o: not o.prediction, higher_is_better=False),
        },
    ),
    "curve": Scorer(
        "The direct method after each number of demonstrations below k",
        most_likely,
        measures=_LOG_LOSS | {"entropy": Measure(entropy, False, WITH_OPTIONS)},
        task_name="icl_curve_{variant}_{dataset}",
    ),
    "task_vector": Scorer(
        "The direct method, with the demonstrations' task vector in their place",
        most_likely,
        request_type="loglikelihood_by_block",
        measures=_LOG_LOSS,
        kinds=("classification", "free_answer"),
        task_name="icl_task_vector_{dataset}",
    ),
}


def loglikelihoods(query: Example, prompt: Prompt, replies: Replies) -> list[float]:
    """The total log-probability of each option's request."""
    totals = [float(replies[request][0]) for request in prompt.requests]
    check_finite(query, totals)
    return totals


def divisors(requests: Sequence[Request], reduction: Reduction) -> list[int]:
    """What each request's log-likelihood is divided by to give its score."""
    return [r.continuation_tokens if reduction == "mean" else 1 for r in requests]


def _content_free(query: Example, prompt: Prompt, replies: Replies) -> Values:
    """The options' log-likelihoods, in a row for each content-free query."""
    totals = np.array([loglikelihoods(query, blank, replies) for blank in prompt.content_free])
    scored = [blank.requests[0].continuation for blank in prompt.content_free]
    empty = calibration.CONTENT_FREE.index("")
    # The harness scores the whitespace before an empty query too. All options pay the same for
    # it, but not once they are divided by different counts.
    return totals if scored[empty] == scored[0] else calibration.levelled(totals, empty)
