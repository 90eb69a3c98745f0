"""Finds the reasons to read a number with care. `scores.csv` and JSON call them `marks`."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from icl_tasks.analysis.one_class import ONE_CLASS_SHARE
from icl_tasks.report.runs import Run
from icl_tasks.results.comparable import K_USED_TOLERANCE, unequal_k_used

Caveats = Mapping[str, tuple[str, ...]]
"""For each key of `CAVEATS` that applies, the datasets that it applies to."""


@dataclass(frozen=True)
class Caveat:
    label: str
    symbol: str
    """Stands for it in figures, which have no room for words."""
    meaning: str


CAVEATS: Mapping[str, Caveat] = {
    "one_class": Caveat(
        "one class",
        "*",
        f"The model predicts one class for at least {ONE_CLASS_SHARE:.0%} of the examples, so its "
        "score says little about the task",
    ),
    "fewer_demos": Caveat(
        "k_used < k", "†", "Some demonstrations did not fit the window, so k_used is below k"
    ),
    "unequal_k_used": Caveat(
        "unequal k_used",
        "‡",
        "The compared runs saw unequal numbers of demonstrations, which may explain a difference",
    ),
    "trained_on": Caveat(
        "trained on",
        "§",
        "The MetaICL checkpoint was trained on the dataset, or on one that shares its text",
    ),
    "training_unknown": Caveat(
        "training unknown", "¶", "Nothing says what the MetaICL checkpoint was trained on"
    ),
    "other_method": Caveat(
        "trained for another method",
        "¤",
        "The MetaICL checkpoint was scored by another method than it was trained for",
    ),
    "not_as_published": Caveat(
        "not as published",
        "≠",
        "The rows are not the published ones, so the score is not comparable with the paper's",
    ),
    "no_predictions": Caveat(
        "no predictions",
        "°",
        "The run kept no predictions. Intervals, paired ones too, need lm_eval's --log_samples",
    ),
    "half_precision": Caveat(
        "half precision",
        "½",
        "The model ran in float16 or bfloat16, whose rounding changes some predictions",
    ),
    "ties": Caveat(
        "ties",
        "=",
        "In some predictions the best two options had equal scores, so their order decided",
    ),
}


def caveat_labels(caveats: Caveats) -> list[str]:
    """Names each caveat, with its number of datasets if there are several."""
    return [CAVEATS[key].label + f" ({len(on)})" * (len(on) > 1) for key, on in caveats.items()]


def caveats_of(run: Run) -> list[str]:
    result, record = run.result, run.record
    applies = {
        "one_class": run.answers_one_class,
        "fewer_demos": result.scores.get("k_used", result.k) < result.k - K_USED_TOLERANCE
        and record.setting != "zsl",
        "trained_on": record.metaicl_training_overlap,
        "training_unknown": record.metaicl_training_overlap is None,
        "other_method": record.metaicl_scoring_matches is False,
        "not_as_published": record.data_as_published is False,
        "no_predictions": result.predictions is None,
        "half_precision": result.in_half_precision,
        "ties": result.scores.get("ties"),
    }
    return [key for key, found in applies.items() if found]


def gather_caveats(runs: Iterable[Run]) -> Caveats:
    found = defaultdict(set)
    for run in runs:
        for key in caveats_of(run):
            found[key].add(run.subset.dataset)
    return {key: tuple(sorted(found[key])) for key in CAVEATS if key in found}


def comparison_caveats(subjects: Iterable[Run], others: Iterable[Run] = ()) -> Caveats:
    """Gathers the caveats of `subjects`. Unequal k_used is said in place of "below k"."""
    subjects, by_dataset = list(subjects), defaultdict(list)
    for run in (*subjects, *others):
        by_dataset[run.subset.dataset].append(run.result)
    caveats = dict(gather_caveats(subjects))
    unequal = tuple(sorted(name for name, found in by_dataset.items() if unequal_k_used(*found)))
    caveats["unequal_k_used"] = unequal
    caveats["fewer_demos"] = tuple(d for d in caveats.get("fewer_demos", ()) if d not in unequal)
    return {key: caveats[key] for key in CAVEATS if caveats.get(key)}
