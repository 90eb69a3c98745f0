"""Defines what each part of a demonstration is worth, as paired differences between variants.

The contrasts follow Min et al.'s ablations. Sensitivity and GLER are Yoo et al.'s
(arXiv:2205.12685); task recognition and task learning are Pan et al.'s (arXiv:2305.09731), and
flipped labels are Wei et al.'s (arXiv:2303.03846).
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from icl_tasks.analysis.common_data import best_common_data
from icl_tasks.analysis.estimator import Estimate, Weights, chance_of, estimate, estimates
from icl_tasks.analysis.names import CHANCE
from icl_tasks.analysis.series import Series

BASELINES = NO_DEMOS, GOLD, RANDOM = "no_demos", "gold_labels", "random_labels"
PERCENT_CORRECT = {GOLD: 100, **{f"correct{n}": n for n in (75, 50, 25, 0)}}


@dataclass(frozen=True)
class Contrast:
    """The score of one variant minus that of another, the first's score alone, or a slope."""

    title: str
    meaning: str = ""
    first: str | None = None
    second: str | None = None
    verdicts: tuple[str, str] = ("gain", "loss")
    """What it is called when it is clearly above zero, and below."""
    slope: Weights | None = None

    @property
    def weights(self) -> Weights:
        terms = ((self.first, 1), (self.second, -1))
        return self.slope or {variant: weight for variant, weight in terms if variant}

    @property
    def sign(self) -> str:
        """The format of its values: a difference has a sign, and a score has none."""
        return "+" if len(self.weights) > 1 else ""

    @property
    def formula(self) -> str:
        return "slope on the share of correct labels" if self.slope else " - ".join(self.weights)

    def as_json(self) -> dict[str, str] | None:
        keys = ("title", "meaning", "first", "second")
        return {key: getattr(self, key) for key in keys} if self.second else None


CONTRASTS: Mapping[str, Contrast] = {
    "demonstrations": Contrast("Demonstrations", "What correct demonstrations add", GOLD, NO_DEMOS),
    "labels": Contrast("Labels", "What it is worth that each label fits its input", GOLD, RANDOM),
    "manual_labels": Contrast(
        "Labels, manual template",
        "The same in the manual template",
        "manual_gold_labels",
        "manual_random_labels",
    ),
    "inputs": Contrast(
        "Inputs", "What it is worth that inputs come from the task", RANDOM, "ood_inputs"
    ),
    "label_space": Contrast(
        "Label space",
        "What it is worth that labels are the task's own words",
        RANDOM,
        "random_words",
    ),
    "format_inputs": Contrast(
        "Format, inputs", "What any text in the input's place adds", "ood_inputs", "no_inputs"
    ),
    "format_labels": Contrast(
        "Format, labels", "What any word in the label's place adds", "random_words", "no_labels"
    ),
    "task_recognition": Contrast(
        "Task recognition", "What the model can do with no correct mapping", RANDOM, CHANCE
    ),
    "task_learning": Contrast(
        "Task learning", "What it learns from the mapping alone", "abstract_labels", CHANCE
    ),
    "recognition_over_learning": Contrast(
        "Recognition over learning",
        "Above zero, the model recognises more than it learns",
        RANDOM,
        "abstract_labels",
        ("recognition is higher", "learning is higher"),
    ),
    "flipped_labels": Contrast(
        "Flipped labels",
        "What it costs when the labels go against the meaning of their words",
        GOLD,
        "permuted_labels",
        ("gold is higher", "flipped is higher"),
    ),
    "prior_override": Contrast(
        "Following flipped labels",
        "Above zero, the model follows flipped labels; below, it keeps to what the words mean",
        "permuted_labels",
        CHANCE,
    ),
}
LABELS = CONTRASTS["labels"]


class Sweep:
    """One contrast in several named series, all on the same examples. `needed` has to be one."""

    def __init__(
        self,
        contrast: Contrast,
        members: Mapping[str, Series],
        k: int,
        needed: Sequence[Series] = (),
    ) -> None:
        def suffices(kept: tuple[Series, ...]) -> bool:
            return len(kept) > 1 and all(series in kept for series in needed)

        kept = estimates(members.values(), k, contrast.weights, suffices)
        self.contrast, self.title = contrast, contrast.title
        self.values = {name: kept[series] for name, series in members.items() if series in kept}
        self.left_out = sorted({name for value in kept.values() for name in value.left_out})
        self.datasets = next((value.datasets for value in kept.values()), {})
        self.chance = chance_of([run for value in kept.values() for run in value.runs])

    def basis(self) -> dict[str, object]:
        return {"datasets": self.datasets, "chance": self.chance, "left_out": self.left_out}


def contrasts_of(
    members: Sequence[Series], k: int, shares: Sequence[str] | None = None
) -> dict[str, Contrast]:
    """Defines the effects that some series might have, in the same way for all of them.

    A variant that no other effect measures is set against its baseline. The sensitivity is over
    the variants `shares`, by default those of `PERCENT_CORRECT` that all members have.
    """
    contrasts = dict(CONTRASTS)
    measured = {*PERCENT_CORRECT, *(v for contrast in CONTRASTS.values() for v in contrast.weights)}
    for name, row in (pair for series in members for pair in sorted(series.variants.items())):
        if name not in measured and row.baseline and row.baseline != name:
            contrast = Contrast(row.label or name, row.summary, name, row.baseline)
            contrasts[f"{name}_vs_{row.baseline}"] = contrast
    if shares is None:
        shares = [name for name in PERCENT_CORRECT if all(s.at(k, [name]) for s in members)]
    if slope := slope_weights(shares, k):
        meaning = "Points gained from all labels wrong to all right, by least squares"
        verdicts = "rises", "falls"
        contrasts["sensitivity"] = Contrast("Sensitivity", meaning, verdicts=verdicts, slope=slope)
    return contrasts


def effects_of(series: Series, k: int) -> dict[str, tuple[Contrast, Estimate]]:
    """Estimates each effect that a series has the results for."""
    common = best_common_data(series.at(k, PERCENT_CORRECT), lambda arms: len(arms) > 1)
    shares = [arm.variant for arm in common.members] if common else []
    return {
        name: (contrast, effect)
        for name, contrast in contrasts_of([series], k, shares).items()
        if (effect := estimate(series, k, contrast.weights))
    }


def slope_weights(variants: Sequence[str], k: int) -> Weights | None:
    """The least-squares slope on the share of correct labels. None if the shares are all equal."""
    shares = np.array([k * PERCENT_CORRECT[variant] // 100 / max(k, 1) for variant in variants])
    if len(set(shares)) < 2:
        return None
    centred = shares - shares.mean()
    return dict(zip(variants, (centred / (centred**2).sum()).tolist(), strict=True))
