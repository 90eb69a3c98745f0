"""The reasons to read a number with care."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from icl_tasks.report.entries import Entry
from icl_tasks.results.comparable import K_USED_TOLERANCE, unequal_k_used

ONE_CLASS_SHARE = 0.95

Marks = Mapping[str, tuple[str, ...]]
"""For each key of `MARKS` that applies, the datasets that it applies to."""


@dataclass(frozen=True)
class Mark:
    label: str
    symbol: str
    """For figures, which have no room for words."""
    meaning: str


MARKS: Mapping[str, Mark] = {
    "one_class": Mark(
        "one class",
        "*",
        f"The model predicts one class for at least {ONE_CLASS_SHARE:.0%} of the examples, so its "
        "score says little about the task",
    ),
    "fewer_demos": Mark(
        "k_used < k", "†", "Some demonstrations did not fit the window, so k_used is below k"
    ),
    "unequal_k_used": Mark(
        "unequal k_used",
        "‡",
        "The compared runs saw unequal numbers of demonstrations, which may explain a difference",
    ),
    "trained_on": Mark(
        "trained on",
        "§",
        "The MetaICL checkpoint was trained on the dataset, or on one that shares its text",
    ),
    "training_unknown": Mark(
        "training unknown", "¶", "Nothing says what the MetaICL checkpoint was trained on"
    ),
    "other_method": Mark(
        "trained for the other method",
        "¤",
        "A direct MetaICL checkpoint was scored by channel, or the reverse",
    ),
    "not_as_published": Mark(
        "not as published",
        "≠",
        "The rows are not the published ones, so the score is not comparable with the paper's",
    ),
    "no_predictions": Mark(
        "no predictions",
        "°",
        "The run kept no predictions. Intervals, paired ones too, need lm_eval's --log_samples",
    ),
}


def mark_labels(marks: Marks) -> list[str]:
    """Names each caveat, with its number of datasets if there are several."""
    return [MARKS[key].label + f" ({len(on)})" * (len(on) > 1) for key, on in marks.items()]


def marks_of(entry: Entry) -> list[str]:
    result, record = entry.result, entry.record
    predicted, actual = entry.top_class_shares or (0, 0)
    applies = {
        "one_class": actual < ONE_CLASS_SHARE <= predicted or actual < predicted == 1,
        "fewer_demos": result.scores.get("k_used", result.k) < result.k - K_USED_TOLERANCE
        and record.setting != "zsl",
        "trained_on": record.metaicl_training_overlap,
        "training_unknown": record.metaicl_training_overlap is None,
        "other_method": record.metaicl_scoring_matches is False,
        "not_as_published": record.data_as_published is False,
        "no_predictions": result.predictions is None,
    }
    return [key for key, found in applies.items() if found]


def gathered(entries: Iterable[Entry]) -> Marks:
    found = defaultdict(set)
    for entry in entries:
        for key in marks_of(entry):
            found[key].add(entry.sample.dataset)
    return {key: tuple(sorted(found[key])) for key in MARKS if key in found}


def of_comparison(subjects: Iterable[Entry], others: Iterable[Entry] = ()) -> Marks:
    """The marks of `subjects`. Where k_used is unequal, that is said in place of "below k"."""
    subjects, by_dataset = list(subjects), defaultdict(list)
    for entry in (*subjects, *others):
        by_dataset[entry.sample.dataset].append(entry.result)
    marks = dict(gathered(subjects))
    unequal = tuple(sorted(name for name, found in by_dataset.items() if unequal_k_used(*found)))
    marks["unequal_k_used"] = unequal
    marks["fewer_demos"] = tuple(d for d in marks.get("fewer_demos", ()) if d not in unequal)
    return {key: marks[key] for key in MARKS if marks.get(key)}
