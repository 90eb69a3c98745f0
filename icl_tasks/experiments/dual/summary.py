"""From logs to each dataset's metrics: Dai et al.'s, and two of Deutch et al. (arXiv:2311.07772).

An undefined metric is NaN for one example, and None in a `DualResult`.
"""

import itertools
from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.linalg import norm
from numpy.typing import NDArray
from scipy.stats import kendalltau
from tqdm import tqdm

from icl_tasks.analysis.intervals import CORRELATION, SCORE, Interval, interval
from icl_tasks.experiments.dual.log import Activations, Logs, Manifest, open_logs
from icl_tasks.protocol.metrics import Values

# A change by less than this share of a vector is float32's rounding, and has no direction.
_ROUNDING = 2e-6
# Demonstrations move a query to other positions, whose rotary angles round otherwise.
_ROUNDING_OF_ANGLES = 1e-3


@dataclass(frozen=True)
class DualResult:
    """One dataset's metrics. An undefined one is None."""

    manifest: Manifest
    """The manifest of the `ft` log, which has all of the run's settings."""
    overall: Mapping[str, Interval | None]
    by_layer: Mapping[str, list[Interval | None]]
    """Each metric by the number of its layer. The accuracies and `rec2ftp` have no layers."""
    rec2ftp_denominator: int
    """How many examples `ft` gets right and `zsl` wrong, summed over the seeds."""

    @property
    def dataset(self) -> str:
        return self.manifest.dataset

    @property
    def means(self) -> dict[str, float | None]:
        return {key: value.mean if value else None for key, value in self.overall.items()}

    @property
    def finetuning_lowered_accuracy(self) -> bool:
        before, after = self.means["acc_zsl"], self.means["acc_ft"]
        return before is not None and after is not None and after < before - 1e-9


def analyse(folder: Path | str, *, leaving_out: Collection[str] = ()) -> list[DualResult]:
    """Computes the metrics of the logs in an `activations=` folder, one example at a time."""
    return [_summarise(logs) for logs in open_logs(Path(folder), leaving_out)]


def _summarise(logs: Logs) -> DualResult:
    manifest = logs.ft.manifest
    shape = (len(manifest.seeds), len(manifest.examples))
    cells: defaultdict[str, list[Any]] = defaultdict(list)
    places = list(itertools.product(manifest.seeds, manifest.examples))
    bar = tqdm(places, desc=f"Reading {manifest.dataset}", disable=None, leave=False)
    for seed, example in bar:
        zsl = logs.zsl.read(logs.zsl.manifest.seeds[0], example)
        icl, ft = logs.icl.read(seed, example), logs.ft.read(seed, example)
        metrics = by_layer(zsl, icl, ft, np.random.default_rng([seed, example]))
        for key, value in {"zsl": zsl.right, "ft": ft.right, "icl": icl.right, **metrics}.items():
            cells[key].append(value)
    right = {key: np.reshape(cells.pop(key), shape) for key in ("zsl", "ft", "icl")}
    tables = {key: np.reshape(values, (*shape, -1)) for key, values in cells.items()}
    corrected = right["ft"] & ~right["zsl"]
    overall = {
        **{f"acc_{key}": interval(table, scale=SCORE) for key, table in right.items()},
        "rec2ftp": _recall(right["icl"], corrected),
        **{key: _mean(_defined_mean(table, axis=2)) for key, table in tables.items()},
    }
    rows = manifest.model.get("attention_layers") or range(len(icl.h))
    layers = {
        key: [_mean(table[..., rows.index(n)]) if n in rows else None for n in range(rows[-1] + 1)]
        for key, table in tables.items()
    }
    return DualResult(manifest, overall, layers, int(corrected.sum()))


def _mean(table: Values) -> Interval | None:
    """Averages cosines or correlations, over the examples for which every seed has one."""
    defined = table[:, ~np.isnan(table).any(axis=0)]
    return interval(defined, scale=CORRELATION) if defined.size else None


def _recall(hits: NDArray[np.bool_], among: NDArray[np.bool_]) -> Interval | None:
    """Gives the share of the cells in `among` that are hits."""
    counted = among.any(axis=0)
    if not counted.any():
        return None
    hits, among = hits[:, counted], among[:, counted]
    share = hits[among].mean()
    # The ratio made linear: a table whose mean is the share, and varies as the share does.
    return interval(share + among * (hits - share) / among.mean(), scale=SCORE)


def by_layer(
    zsl: Activations, icl: Activations, ft: Activations, rng: np.random.Generator
) -> dict[str, Values]:
    """One example's metrics in each layer."""
    h_zsl, h_icl, h_ft = (each.h.astype(np.float64) for each in (zsl, icl, ft))
    maps = np.array([zsl.m, icl.m, ft.m], np.float64)
    m_zsl, m_icl, m_ft = np.where(np.isneginf(maps).any(0), 0, maps)  # 0 adds nothing to a cosine
    by_icl, by_ft = _update(_unit(h_zsl), _unit(h_icl)), _update(_unit(h_zsl), _unit(h_ft))
    m_by_icl = _update(m_zsl, m_icl, _ROUNDING_OF_ANGLES)
    return {
        "simaou": _cosine(by_icl, by_ft),
        "simaou_random": _cosine(by_icl, rng.standard_normal(by_icl.shape)),
        "simam_before": _defined_mean(_cosine(m_icl, m_zsl), axis=1),
        "simam_after": _defined_mean(_cosine(m_icl, m_ft), axis=1),
        "kendall": _kendall(icl.to_demos, ft.to_demos),
        "kendall_random": _kendall(icl.to_demos, rng.standard_normal(icl.to_demos.shape)),
        "simaou_raw": _cosine(_update(h_zsl, h_icl), _update(h_zsl, h_ft)),
        "simam_delta": _defined_mean(_cosine(m_by_icl, _update(m_zsl, m_ft)), axis=1),
    }


def _defined_mean(values: Values, axis: int | tuple[int, ...]) -> Values:
    """Averages what is not NaN, without the warning of `np.nanmean` where that is nothing."""
    return _divide(np.nansum(values, axis), np.count_nonzero(~np.isnan(values), axis))


def _update(before: Values, after: Values, rounding: float = _ROUNDING) -> Values:
    """Gives the change, or NaN in a layer where it is only rounding.

    A layer counts whole or not at all: to drop its least changed heads would bias the mean.
    """
    change = after - before
    moved = norm(change, axis=-1, keepdims=True) > rounding * norm(before, axis=-1, keepdims=True)
    return np.where(moved.any(tuple(range(1, moved.ndim)), keepdims=True), change, np.nan)


def _cosine(a: Values, b: Values) -> Values:
    return np.asarray((_unit(a) * _unit(b)).sum(-1))


def _unit(vectors: Values) -> Values:
    return _divide(vectors, norm(vectors, axis=-1, keepdims=True))


def _divide(a: Values, b: Any) -> Values:
    return np.asarray(a / np.where(b > 0, b, np.nan))


def _kendall(a: NDArray[Any], b: NDArray[Any]) -> Values:
    """Gives each layer's tau-b, over the tokens that it sees in `a`.

    That allows for ties, of which the first layer has many.
    """
    pairs = ((x[seen], y[seen]) for x, y, seen in zip(a, b, ~np.isneginf(a), strict=True))
    return np.array([kendalltau(x, y).statistic if len(x) > 1 else np.nan for x, y in pairs])
