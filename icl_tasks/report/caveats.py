"""Finds the reasons to read a number with care. `scores.csv` and JSON call them `marks`."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass

from icl_tasks.analysis.one_class import ONE_CLASS_SHARE
from icl_tasks.report.runs import Run
from icl_tasks.results.comparable import K_USED_TOLERANCE, unequal_k_used, unpaired

Caveats = Mapping[str, tuple[str, ...]]
"""For each key of `CAVEATS` that applies, the datasets that it applies to."""

HIGH_SHARE = 0.1
"""From this share on, replies that are off-label or empty get a caveat."""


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
    "off_label": Caveat(
        "off-label replies",
        "?",
        f"At least {HIGH_SHARE:.0%} of the replies are none of the options. They count as wrong",
    ),
    "empty": Caveat(
        "empty replies",
        "ø",
        f"At least {HIGH_SHARE:.0%} of the replies have no answer. They count as wrong",
    ),
    "unanswered": Caveat(
        "unanswered calls",
        "!",
        "Some calls gave no finished reply. They are in no score, and a paired difference leaves "
        "them out on both sides",
    ),
    "unpaired": Caveat(
        "not paired",
        "#",
        "The unanswered calls could not be left out on both sides, so they alone may explain a "
        "difference. That needs lm_eval's --log_samples, and a call that all runs answered",
    ),
    "sampled": Caveat(
        "sampled",
        "~",
        "The server wrote at a temperature other than 0, so a rerun may give other replies",
    ),
    "fixed_demos": Caveat(
        "fixed demonstrations",
        "\N{MULTIPLICATION SIGN}",
        "The seeds change only the order or the format, so the interval holds for the first "
        "seed's demonstrations and labels alone",
    ),
}

_SPELT_OUT = {
    "one_class": "the model nearly always predicts one class",
    "fewer_demos": "not all k demonstrations fit the window",
}


def caveat_symbols(caveats: Iterable[str]) -> str:
    return "".join(CAVEATS[key].symbol for key in caveats)


def caveat_key(present: Collection[str]) -> str:
    """Explains the symbols of a figure in a sentence, which is empty if it has none."""
    labels = {key: caveat.label for key, caveat in CAVEATS.items()} | _SPELT_OUT
    said = [f"{CAVEATS[key].symbol} {label}" for key, label in labels.items() if key in present]
    return f"On at least one dataset: {'; '.join(said)}." if said else ""


def caveat_labels(caveats: Caveats) -> list[str]:
    """Names each caveat, with its number of datasets if there are several."""
    counts = {CAVEATS[key].label: len(on) for key, on in caveats.items()}
    return [label + f" on {count} datasets" * (count > 1) for label, count in counts.items()]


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
        **{key: result.scores.get(key, 0) >= HIGH_SHARE for key in ("off_label", "empty")},
        "unanswered": result.unanswered,
        "sampled": record.sampled,
        "fixed_demos": record.icl_vary != "demos" and result.k,
    }
    return [key for key, found in applies.items() if found]


def caveats_on(dataset: str, *caveats: Caveats) -> Caveats:
    """Keeps those that apply to one dataset."""
    return {key: (dataset,) for own in caveats for key, on in own.items() if dataset in on}


def gather_caveats(runs: Iterable[Run]) -> Caveats:
    found = defaultdict(set)
    for run in runs:
        for key in caveats_of(run):
            found[key].add(run.subset.dataset)
    return {key: tuple(sorted(found[key])) for key in CAVEATS if key in found}


def comparison_caveats(subjects: Iterable[Run], others: Iterable[Run] = ()) -> Caveats:
    """Gathers the caveats of `subjects`. Unequal k_used is said in place of "below k"."""
    subjects, by_dataset = list(subjects), defaultdict(list)
    for run in dict.fromkeys((*subjects, *others)):
        by_dataset[run.subset.dataset].append(run.result)
    caveats = dict(gather_caveats(subjects))
    unequal = tuple(sorted(name for name, found in by_dataset.items() if unequal_k_used(*found)))
    caveats["unequal_k_used"] = unequal
    caveats["unpaired"] = tuple(sorted(name for name, own in by_dataset.items() if unpaired(*own)))
    caveats["fewer_demos"] = tuple(d for d in caveats.get("fewer_demos", ()) if d not in unequal)
    return {key: caveats[key] for key in CAVEATS if caveats.get(key)}
