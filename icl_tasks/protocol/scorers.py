"""Predicts an option from the log-likelihoods that a back end gave."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, Literal

import numpy as np
from scipy.special import log_softmax, logsumexp

from icl_tasks.data.example import Example
from icl_tasks.protocol.metrics import Values
from icl_tasks.protocol.outcome import Outcome, check_finite, highest
from icl_tasks.protocol.prompts import Prompt
from icl_tasks.protocol.tokens import Request

Reduction = Literal["mean", "sum"]
"""How the log-probabilities of an option's tokens become its score: `icl_score`."""

Replies = Mapping[Request, Any]
"""The back end's replies. That to a `loglikelihood` request is a total and whether it is greedy."""


def most_likely(query: Example, prompt: Prompt, reduction: Reduction, replies: Replies) -> Outcome:
    """Predicts the option with the highest log-probability, per token or in total."""
    totals = loglikelihoods(query, prompt, replies)
    if not query.options:  # a free answer is predicted if each of its tokens is the greedy one
        is_greedy = any(replies[request][1] for request in prompt.requests)
        # Of several right answers the likeliest counts. One may begin another, so they do not add.
        return Outcome((), query.answer, query.answer if is_greedy else "", [max(totals)])
    counts = divisors(prompt.requests, reduction)
    scores = [total / count for total, count in zip(totals, counts, strict=True)]
    if prompt.calibration:  # a bias cancels only if both sides are divided by the same counts
        bias = _bias(calibration_totals(query, prompt, replies) / counts)
        scores = (np.array(scores) - bias).tolist()
    return highest(query, scores)


def loglikelihoods(query: Example, prompt: Prompt, replies: Replies) -> list[float]:
    """The total log-probability of each option's request."""
    totals = [float(replies[request][0]) for request in prompt.requests]
    check_finite(query, totals)
    return totals


def divisors(requests: Sequence[Request], reduction: Reduction) -> list[int]:
    """What each request's log-likelihood is divided by to give its score."""
    return [r.continuation_tokens if reduction == "mean" else 1 for r in requests]


def _bias(scores: Values) -> Values:
    """Zhao et al. 2021: the log of each option's mean probability over some queries."""
    return np.asarray(logsumexp(log_softmax(scores, axis=1), axis=0) - math.log(len(scores)))


def calibration_totals(query: Example, prompt: Prompt, replies: Replies) -> Values:
    """The total log-probability of each option after each input of the prompt's calibration."""
    inputs, prompts = list(prompt.calibration), prompt.calibration.values()
    totals = np.array([loglikelihoods(query, each, replies) for each in prompts])
    scored = [each.requests[0].continuation for each in prompts]
    # The harness scores the whitespace before an empty query too. All options pay the same for
    # it, but not once they are divided by different counts. So that row is shifted, until its
    # options are as likely as the other rows'.
    if "" in inputs and scored[empty := inputs.index("")] != scored[0]:
        masses = logsumexp(totals, axis=1)
        totals[empty] += np.delete(masses, empty).mean() - masses[empty]
    return totals
