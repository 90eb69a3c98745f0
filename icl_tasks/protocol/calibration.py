"""Two corrections for a model's bias towards some labels. For direct classification."""

import math
from collections.abc import Sequence
from typing import Literal

import numpy as np
from scipy.special import log_softmax, logsumexp

from icl_tasks.protocol.metrics import Values

Calibration = Literal["none", "contextual", "batch"]

CONTENT_FREE = ("N/A", "", "[MASK]")


def contextual(scores: Values, content_free_scores: Values) -> Values:
    """Zhao et al. 2021: divide the probabilities by their mean over content-free queries.

    Takes one row of option scores for each such query, and returns new scores.
    """
    total = logsumexp(log_softmax(content_free_scores, axis=1), axis=0)
    return np.asarray(scores - (total - math.log(len(content_free_scores))))


def levelled(totals: Values, row: int) -> Values:
    """Log-likelihoods, with one row shifted so that its options are as likely as the other rows'.

    This takes out a term that all of the row's options share, and keeps their differences.
    """
    masses = logsumexp(totals, axis=1)
    shifted = totals.copy()
    shifted[row] += np.delete(masses, row).mean() - masses[row]
    return shifted


def batch(probabilities: Sequence[Sequence[float]] | Values) -> list[int]:
    """Zhou et al. 2023: subtract each option's mean probability, and choose each example's best."""
    table = np.array(probabilities)
    return list((table - table.mean(axis=0)).argmax(axis=1).tolist())
