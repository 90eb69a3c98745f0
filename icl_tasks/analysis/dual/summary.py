"""From logs to each dataset's metrics, with their intervals."""

import itertools
import math
from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtri
from tqdm import tqdm

from icl_tasks.analysis.dual.log import Manifest
from icl_tasks.analysis.dual.metrics import by_layer, defined_mean
from icl_tasks.analysis.dual.reading import Logs, open_logs
from icl_tasks.analysis.intervals import CONFIDENCE, Interval, interval
from icl_tasks.protocol.metrics import Values

Table = NDArray[np.bool_]


@dataclass(frozen=True)
class DualResult:
    """One dataset's metrics. An undefined one is None."""

    manifest: Manifest
    """That of `ft`, which has all of the run's settings."""
    overall: Mapping[str, Interval | None]
    by_layer: Mapping[str, list[Interval | None]]
    """First layer first. The accuracies and `rec2ftp` have no layers."""

    @property
    def dataset(self) -> str:
        return self.manifest.dataset

    @property
    def means(self) -> dict[str, float | None]:
        return {key: found.mean if found else None for key, found in self.overall.items()}


def analyse(folder: Path | str, *, leaving_out: Collection[str] = ()) -> list[DualResult]:
    """`folder` was given as `activations=`. One example is in memory at a time."""
    return [_summarise(logs) for logs in open_logs(Path(folder), leaving_out)]


def _summarise(logs: Logs) -> DualResult:
    manifest = logs.ft.manifest
    shape = (len(manifest.seeds), len(manifest.examples))
    found: defaultdict[str, list[Any]] = defaultdict(list)
    places = list(itertools.product(manifest.seeds, manifest.examples))
    for seed, example in tqdm(
        places, desc=f"Reading {manifest.dataset}", disable=None, leave=False
    ):
        zsl = logs.zsl.read(logs.zsl.manifest.seeds[0], example)
        icl, ft = logs.icl.read(seed, example), logs.ft.read(seed, example)
        metrics = by_layer(zsl, icl, ft, np.random.default_rng([seed, example]))
        for key, value in {"zsl": zsl.right, "ft": ft.right, "icl": icl.right, **metrics}.items():
            found[key].append(value)
    right = {key: np.reshape(found.pop(key), shape) for key in ("zsl", "ft", "icl")}
    tables = {key: np.reshape(values, (*shape, -1)) for key, values in found.items()}
    overall = {
        **{f"acc_{key}": _share(table, np.ones_like(table)) for key, table in right.items()},
        "rec2ftp": _share(right["icl"], right["ft"] & ~right["zsl"]),
        **{key: _mean(defined_mean(table, axis=2)) for key, table in tables.items()},
    }
    layers = {key: list(map(_mean, np.moveaxis(table, 2, 0))) for key, table in tables.items()}
    return DualResult(manifest, overall, layers)


def _mean(table: Values) -> Interval | None:
    """Over the examples for which every seed has a value."""
    defined = table[:, ~np.isnan(table).any(axis=0)]
    return interval(defined) if defined.size else None


def _share(hits: Table, among: Table) -> Interval | None:
    """Wilson's interval, which holds for a handful of examples, widened by the spread of seeds."""
    count, total = int((hits & among).sum()), int(among.sum())
    if not total:
        return None
    share = count / total
    # Seeds repeat the examples, so only distinct examples count as trials.
    low, high = _wilson(share, int(among.any(axis=0).sum()))
    if len(among) > 1:
        spread = interval(share + among * (hits - share) / among.mean())
        if spread.low is not None and spread.high is not None:
            low, high = max(min(low, spread.low), 0), min(max(high, spread.high), 1)
    return Interval(share, low, high)


def _wilson(share: float, trials: int) -> tuple[float, float]:
    """SciPy's takes only a whole number of hits, which a mean over seeds is not."""
    pull = float(ndtri((1 + CONFIDENCE) / 2)) ** 2 / trials
    half = math.sqrt(pull * share * (1 - share) + pull**2 / 4)
    low, high = ((share + pull / 2 + sign * half) / (1 + pull) for sign in (-1, 1))
    return max(low, 0), min(high, 1)
