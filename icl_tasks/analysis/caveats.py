"""The reasons to read a number with care. `scores.csv` and JSON call them `marks`."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import NamedTuple

from icl_tasks.analysis.one_class import ONE_CLASS_SHARE
from icl_tasks.analysis.runs import Run
from icl_tasks.results.comparable import unequal_k_used, unpaired

HIGH_SHARE = 0.1
"""From this share on, replies that are off-label or empty get a caveat."""


class Caveat(NamedTuple):
    label: str
    symbol: str
    """Stands for it in figures and LaTeX. It is never `*`, which readers take for significance."""
    meaning: str
    applies: Callable[[Run], object] | None = None
    """None for a caveat on several runs together."""


CAVEATS: Mapping[str, Caveat] = {
    "one_class": Caveat(
        "one class",
        "◊",
        f"The model predicts one class for at least {ONE_CLASS_SHARE:.0%} of the examples, so its "
        "score says little about the task",
        lambda run: run.answers_one_class,
    ),
    "fewer_demos": Caveat(
        "k_used < k",
        "†",
        "Some demonstrations did not fit the window, so k_used is below k",
        lambda run: run.lost_demos,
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
        lambda run: run.record.metaicl_training_overlap,
    ),
    "training_unknown": Caveat(
        "training unknown",
        "¶",
        "Nothing says what the MetaICL checkpoint was trained on",
        lambda run: run.record.metaicl_training_overlap is None,
    ),
    "other_method": Caveat(
        "trained for another method",
        "¤",
        "The MetaICL checkpoint was scored by another method than it was trained for",
        lambda run: run.record.metaicl_scoring_matches is False,
    ),
    "not_as_published": Caveat(
        "not as published",
        "≠",
        "The rows are not the published ones, so the score is not comparable with the paper's",
        lambda run: run.record.data_as_published is False,
    ),
    "no_predictions": Caveat(
        "no predictions",
        "○",
        "The run kept no predictions. Intervals, paired ones too, need lm_eval's --log_samples",
        lambda run: run.result.predictions is None,
    ),
    "half_precision": Caveat(
        "half precision",
        "½",
        "The model ran in float16 or bfloat16, whose rounding changes some predictions",
        lambda run: run.result.in_half_precision,
    ),
    "ties": Caveat(
        "ties",
        "=",
        "In some predictions the best two options had equal scores, so their order decided",
        lambda run: run.result.scores.get("ties"),
    ),
    "off_label": Caveat(
        "off-label replies",
        "?",
        f"At least {HIGH_SHARE:.0%} of the replies are none of the options. They count as wrong",
        lambda run: run.result.scores.get("off_label", 0) >= HIGH_SHARE,
    ),
    "empty": Caveat(
        "empty replies",
        "ø",
        f"At least {HIGH_SHARE:.0%} of the replies have no answer. They count as wrong",
        lambda run: run.result.scores.get("empty", 0) >= HIGH_SHARE,
    ),
    "unanswered": Caveat(
        "unanswered calls",
        "!",
        "Some calls gave no finished reply. They are in no score, and a paired difference leaves "
        "them out on both sides",
        lambda run: run.result.unanswered,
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
        lambda run: run.record.sampled,
    ),
    "fixed_demos": Caveat(
        "fixed demonstrations",
        "\N{MULTIPLICATION SIGN}",
        "The seeds change only the order or the format, so the interval holds for the first "
        "seed's demonstrations and labels alone",
        lambda run: run.record.icl_vary != "demos" and run.result.k,
    ),
    "one_seed": Caveat(
        "one seed",
        "△",
        "The interval holds for one draw of demonstrations, and others may give the opposite "
        "result, so there is no verdict. Run three seeds or more",
        lambda run: run.result.has_one_draw,
    ),
    "shared_examples": Caveat(
        "shared examples",
        "∩",
        "Datasets in the mean have examples in common. The interval counts each example once",
    ),
    "superseded": Caveat(
        "superseded",
        "⊖",
        "The file or the variant has changed since, so the result is in no mean. Run it again",
        lambda run: run.result.superseded,
    ),
}


class Caveats(dict[str, tuple[str, ...]]):
    """For each key of `CAVEATS` that applies to a number, the datasets that it applies to."""

    def __init__(self, marks: Mapping[str, Iterable[str]] = {}, of: Iterable[str] = ()) -> None:
        super().__init__((key, tuple(sorted(marks[key]))) for key in CAVEATS if marks.get(key))
        self.datasets = sorted(of)
        """All that the number is of."""

    def on(self, dataset: str) -> "Caveats":
        """Keeps those that apply to one dataset by itself."""
        keys = (key for key, names in self.items() if dataset in names and key != "shared_examples")
        return Caveats({key: [dataset] for key in keys}, [dataset])

    def without(self, keys: Collection[str]) -> "Caveats":
        return Caveats({key: on for key, on in self.items() if key not in keys}, self.datasets)

    def where(self, key: str) -> str:
        """Says which datasets of a mean a caveat is of. Empty for a number of one dataset."""
        if len(self.datasets) < 2:
            return ""
        if not (others := [name for name in self.datasets if name not in self[key]]):
            return f" on all {len(self.datasets)} datasets".replace("all 2 ", "both ")
        if len(self[key]) > max(len(others), 3):
            return f" on all but {' and '.join(others)}"
        return f" on {' and '.join(self[key])}"

    @property
    def labels(self) -> list[str]:
        return [CAVEATS[key].label + self.where(key) for key in self]

    @property
    def symbols(self) -> str:
        return "".join(CAVEATS[key].symbol for key in self)


def meanings(keys: Collection[str]) -> list[tuple[str, str]]:
    """Gives the label and the explanation of some caveats, in their usual order."""
    return [(c.label, f"{c.meaning}.") for key, c in CAVEATS.items() if key in keys]


def merged(caveats: Iterable[Caveats]) -> Caveats:
    """Gives the caveats that any of several numbers has."""
    marks, datasets = defaultdict[str, set[str]](set), set[str]()
    for of_number in caveats:
        datasets.update(of_number.datasets)
        for key, names in of_number.items():
            marks[key].update(names)
    return Caveats(marks, datasets)


def caveats_of(
    runs: Collection[Run], others: Iterable[Run] = (), sharing: Iterable[str] = ()
) -> Caveats:
    """Gathers the caveats of `runs`, and those of comparing them with each other and `others`."""
    marks, by_dataset = defaultdict(set, shared_examples=set(sharing)), defaultdict(list)
    for run in runs:
        for key, caveat in CAVEATS.items():
            if caveat.applies and caveat.applies(run):
                marks[key].add(run.subset.dataset)
    for run in dict.fromkeys((*runs, *others)):
        by_dataset[run.subset.dataset].append(run.result)
    for key, applies in (("unequal_k_used", unequal_k_used), ("unpaired", unpaired)):
        marks[key] = {name for name, results in by_dataset.items() if applies(*results)}
    marks["fewer_demos"] -= marks["unequal_k_used"]  # which says more
    return Caveats(marks, by_dataset)
