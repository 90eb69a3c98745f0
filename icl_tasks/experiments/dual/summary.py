"""From logs to each dataset's metrics, with their intervals."""

import itertools
from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from tqdm import tqdm

from icl_tasks.analysis.intervals import CORRELATION, SCORE, Interval, interval
from icl_tasks.experiments.dual.log import Manifest
from icl_tasks.experiments.dual.metrics import by_layer, defined_mean
from icl_tasks.experiments.dual.reading import Logs, open_logs
from icl_tasks.protocol.metrics import Values

_ROUNDING = 1e-9


@dataclass(frozen=True)
class DualResult:
    """One dataset's metrics. An undefined one is None."""

    manifest: Manifest
    """The manifest of the `ft` log, which has all of the run's settings."""
    overall: Mapping[str, Interval | None]
    by_layer: Mapping[str, list[Interval | None]]
    """Each metric in every layer, first to last. The accuracies and `rec2ftp` have no layers."""
    rec2ftp_denominator: int
    """How many examples `ft` gets right and `zsl` wrong, summed over the seeds."""

    @property
    def dataset(self) -> str:
        return self.manifest.dataset

    @property
    def means(self) -> dict[str, float | None]:
        return {key: found.mean if found else None for key, found in self.overall.items()}

    @property
    def finetuning_lowered_accuracy(self) -> bool:
        before, after = self.means["acc_zsl"], self.means["acc_ft"]
        return before is not None and after is not None and after < before - _ROUNDING


def analyse(folder: Path | str, *, leaving_out: Collection[str] = ()) -> list[DualResult]:
    """Computes the metrics of the logs in an `activations=` folder, one example at a time."""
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
    mended = right["ft"] & ~right["zsl"]
    overall = {
        **{f"acc_{key}": interval(table, scale=SCORE) for key, table in right.items()},
        "rec2ftp": _recall(right["icl"], mended),
        **{key: _mean(defined_mean(table, axis=2)) for key, table in tables.items()},
    }
    layers = {key: list(map(_mean, np.moveaxis(table, 2, 0))) for key, table in tables.items()}
    return DualResult(manifest, overall, layers, int(mended.sum()))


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
