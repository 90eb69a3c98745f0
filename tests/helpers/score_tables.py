"""The paired estimator on bare tables, for simulations that need no results."""

from types import SimpleNamespace

from icl_tasks.analysis.intervals import interval_of
from icl_tasks.analysis.pairing import departures, over_datasets, paired_sum


def effect(weights, datasets, constant=0):
    """`datasets` has a `ScoreTable` for each key of `weights`, on each dataset."""
    sums = [
        paired_sum([*weights.values()], [scores[key] for key in weights], constant)
        for scores in datasets.values()
    ]
    by_dataset = {name: interval_of(s.uncertainty) for name, s in zip(datasets, sums, strict=True)}
    return SimpleNamespace(
        average=interval_of(over_datasets(sums)),
        by_dataset=by_dataset,
        departures=lambda: {[*datasets][place]: gap for place, gap in departures(sums).items()},
    )


def average(scores):
    return interval_of(over_datasets([paired_sum([1], [score]) for score in scores]))
