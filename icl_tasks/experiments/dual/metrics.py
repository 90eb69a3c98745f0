"""One example's metrics by layer: Dai et al.'s, and two of Deutch et al. (arXiv:2311.07772).

NaN stands for undefined here, and becomes None in the summary.
"""

from typing import Any

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray
from scipy.stats import kendalltau

from icl_tasks.experiments.dual.log import Activations
from icl_tasks.protocol.metrics import Values

# A change by less than this share of a vector is float32's rounding, and has no direction.
_ROUNDING = 2e-6
# Demonstrations move a query to other positions, whose rotary angles round otherwise.
_ROUNDING_OF_ANGLES = 1e-3


def by_layer(
    zsl: Activations, icl: Activations, ft: Activations, rng: Generator
) -> dict[str, Values]:
    h_zsl, h_icl, h_ft = (found.h.astype(np.float64) for found in (zsl, icl, ft))
    m_zsl, m_icl, m_ft = (found.m.astype(np.float64) for found in (zsl, icl, ft))
    by_icl, by_ft = _update(_unit(h_zsl), _unit(h_icl)), _update(_unit(h_zsl), _unit(h_ft))
    m_by_icl = _update(m_zsl, m_icl, _ROUNDING_OF_ANGLES)
    return {
        "simaou": _cosine(by_icl, by_ft),
        "simaou_random": _cosine(by_icl, rng.standard_normal(by_icl.shape)),
        "simam_before": defined_mean(_cosine(m_icl, m_zsl), axis=1),
        "simam_after": defined_mean(_cosine(m_icl, m_ft), axis=1),
        "kendall": _kendall(icl.to_demos, ft.to_demos),
        "kendall_random": _kendall(icl.to_demos, rng.standard_normal(icl.to_demos.shape)),
        "simaou_raw": _cosine(_update(h_zsl, h_icl), _update(h_zsl, h_ft)),
        "simam_delta": defined_mean(_cosine(m_by_icl, _update(m_zsl, m_ft)), axis=1),
    }


def defined_mean(values: Values, axis: int | tuple[int, ...]) -> Values:
    """Averages what is not NaN, without the warning of `np.nanmean` where that is nothing."""
    return _divide(np.nansum(values, axis), np.count_nonzero(~np.isnan(values), axis))


def _update(before: Values, after: Values, rounding: float = _ROUNDING) -> Values:
    """Gives the change, or NaN in a layer where it is only rounding.

    A layer counts whole or not at all: to drop its least changed heads would bias the mean.
    """
    change = after - before
    moved = _length(change) > rounding * _length(before)
    return np.where(moved.any(tuple(range(1, moved.ndim)), keepdims=True), change, np.nan)


def _cosine(a: Values, b: Values) -> Values:
    return np.asarray((_unit(a) * _unit(b)).sum(-1))


def _unit(vectors: Values) -> Values:
    return _divide(vectors, _length(vectors))


def _length(vectors: Values) -> Values:
    return np.asarray(np.linalg.norm(vectors, axis=-1, keepdims=True))


def _divide(a: Values, b: Any) -> Values:
    return np.asarray(a / np.where(b > 0, b, np.nan))


def _kendall(a: NDArray[Any], b: NDArray[Any]) -> Values:
    """Gives each layer's tau-b. It allows for ties, of which the first layer has many."""
    if a.shape[1] < 2:
        return np.full(len(a), np.nan)
    return np.array([kendalltau(x, y).statistic for x, y in zip(a, b, strict=True)])
