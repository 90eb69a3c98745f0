"""Lays the effects that a report measures, and their differences, out as DataFrames."""

from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

from icl_tasks.analysis.effects import Contrast
from icl_tasks.analysis.intervals import Interval
from icl_tasks.report.caveats import Caveats, caveats_on
from icl_tasks.report.comparisons import Comparison
from icl_tasks.report.model_effects import ModelEffects

_NUMBERS = ("estimate", "low", "high")
_COLUMNS = ("model", "effect", "method", "k", *_NUMBERS, "kind", "metric", "first", "second")


def mean_effects(models: Sequence[ModelEffects]) -> pd.DataFrame:
    rows = [
        _row(model, name, found.contrast, found.effect.average)
        | _basis(found.basis.datasets, found.basis.caveats)
        for model in models
        for name, found in model.effects.items()
    ]
    return _frame(rows, "datasets")


def effects_by_dataset(models: Sequence[ModelEffects]) -> pd.DataFrame:
    rows = [
        _row(model, name, found.contrast, interval)
        | {"dataset": dataset, "examples": found.basis.datasets[dataset]}
        | {"marks": " ".join(caveats_on(dataset, found.basis.caveats))}
        for model in models
        for name, found in model.effects.items()
        for dataset, interval in found.effect.by_dataset.items()
    ]
    return _frame(rows, "dataset")


def effect_differences(comparisons: Sequence[Comparison]) -> pd.DataFrame:
    rows = [
        _row(pair, name, gap.contrast, gap.difference.average)
        | _basis(gap.datasets, gap.caveats)
        | {"reference": pair.reference}
        for pair in comparisons
        for name, gap in pair.effects.items()
    ]
    return _frame(rows, "reference", "datasets")


def _row(
    of: ModelEffects | Comparison, name: str, contrast: Contrast | None, value: Interval
) -> dict[str, Any]:
    pair = (contrast.first, contrast.second) if contrast else (None, None)
    numbers = (value.mean, value.low, value.high)
    cells = (of.model, name, of.method, of.k, *numbers, of.kind, of.metric, *pair)
    return dict(zip(_COLUMNS, cells, strict=True))


def _basis(datasets: Mapping[str, int], caveats: Caveats) -> dict[str, Any]:
    examples = sum(datasets.values())
    return {"datasets": len(datasets), "examples": examples, "marks": " ".join(caveats)}


def _frame(rows: Sequence[Mapping[str, Any]], *further: str) -> pd.DataFrame:
    frame = pd.DataFrame(rows, columns=[*_COLUMNS, *further, "examples", "marks"])
    return frame.astype(dict.fromkeys(_NUMBERS, float))
