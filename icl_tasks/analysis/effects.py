"""What each part of a demonstration is worth, as paired differences between variants.

The contrasts follow Min et al.'s ablations. Sensitivity and GLER are Yoo et al.'s
(arXiv:2205.12685); task recognition and task learning are Pan et al.'s (arXiv:2305.09731), and
flipped labels are Wei et al.'s (arXiv:2303.03846).
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean

import numpy as np

from icl_tasks.analysis.intervals import (
    CONFIDENCE,
    SCORE,
    Interval,
    Uncertainty,
    combined,
    interval_of,
    scale_of_sum,
    uncertainty,
)
from icl_tasks.analysis.pairing import ScoreTable, on_common_trials

CHANCE = "chance"
"""Stands where a variant would, for the score of uniform guessing."""

PERCENT_CORRECT = {"gold_labels": 100, **{f"correct{n}": n for n in (75, 50, 25, 0)}}

VariantWeights = Mapping[str, float]
"""A weighted sum of the scores of variants."""


@dataclass(frozen=True)
class Effect:
    """A weighted sum on each dataset, and its mean over them."""

    average: Interval
    by_dataset: Mapping[str, Interval]
    departures: Mapping[str, Interval]
    """Each dataset that departs from the average, and by how much."""


@dataclass(frozen=True)
class Contrast:
    """The score of one variant minus that of another."""

    title: str
    meaning: str
    first: str
    second: str

    @property
    def weights(self) -> VariantWeights:
        return {self.first: 1, self.second: -1}


CONTRASTS: Mapping[str, Contrast] = {
    "demonstrations": Contrast(
        "Demonstrations", "What correct demonstrations add", "gold_labels", "no_demos"
    ),
    "labels": Contrast(
        "Labels", "What it is worth that each label fits its input", "gold_labels", "random_labels"
    ),
    "manual_labels": Contrast(
        "Labels, manual template",
        "The same in the manual template",
        "manual_gold_labels",
        "manual_random_labels",
    ),
    "inputs": Contrast(
        "Inputs", "What it is worth that inputs come from the task", "random_labels", "ood_inputs"
    ),
    "label_space": Contrast(
        "Label space",
        "What it is worth that labels are the task's own words",
        "random_labels",
        "random_words",
    ),
    "format_inputs": Contrast(
        "Format, inputs", "What any text in the input's place adds", "ood_inputs", "no_inputs"
    ),
    "format_labels": Contrast(
        "Format, labels", "What any word in the label's place adds", "random_words", "no_labels"
    ),
    "task_recognition": Contrast(
        "Task recognition", "What the model can do with no correct mapping", "random_labels", CHANCE
    ),
    "task_learning": Contrast(
        "Task learning", "What it learns from the mapping alone", "abstract_labels", CHANCE
    ),
    "recognition_over_learning": Contrast(
        "Recognition over learning",
        "Above zero, the model recognises more than it learns",
        "random_labels",
        "abstract_labels",
    ),
    "flipped_labels": Contrast(
        "Flipped labels",
        "What it costs when the labels go against the meaning of their words",
        "gold_labels",
        "permuted_labels",
    ),
    "prior_override": Contrast(
        "Following flipped labels",
        "Above zero, the model follows flipped labels; below, it keeps to what the words mean",
        "permuted_labels",
        CHANCE,
    ),
}


def effect(weights: VariantWeights, datasets: Mapping[str, Mapping[str, ScoreTable]]) -> Effect:
    """Takes a weighted sum of variants' scores, which are paired by seed and example."""
    sums = {name: _weighted(weights, scores) for name, scores in datasets.items()}
    by_dataset = {name: interval_of(found) for name, found in sums.items()}
    return Effect(interval_of(combined(list(sums.values()))), by_dataset, _departures(sums))


def effect_difference(
    weights: VariantWeights, datasets: Mapping[str, Sequence[Mapping[str, ScoreTable]]]
) -> Effect:
    """Takes one model's effect minus another's. Each dataset has the scores of the two, in order.

    All their tables are paired by seed and example. Chance is the same for both, and drops out.
    """
    signs = list(enumerate((1, -1)))
    both = {f"{i} {v}": sign * w for i, sign in signs for v, w in weights.items() if v != CHANCE}
    scores = {
        name: {f"{i} {v}": score for i, own in enumerate(pair) for v, score in own.items()}
        for name, pair in datasets.items()
    }
    return effect(both, scores)


def slope_weights(variants: list[str], k: int) -> VariantWeights | None:
    """The least-squares slope on the share of correct labels. None if the shares are all equal."""
    shares = np.array([k * PERCENT_CORRECT[variant] // 100 / max(k, 1) for variant in variants])
    if len(set(shares)) < 2:
        return None
    centred = shares - shares.mean()
    return dict(zip(variants, (centred / (centred**2).sum()).tolist(), strict=True))


def gler(gold: float, random: float, no_demos: float) -> float | None:
    """The share of the demonstrations' gain that needs correct labels."""
    gain = gold - no_demos
    return (gold - random) / gain if gain > 1e-12 else None  # equal means can differ by rounding


def average(scores: list[ScoreTable]) -> Interval:
    """Averages one variant's score over datasets."""
    terms = [uncertainty(score.table, SCORE) for score in scores if score.table is not None]
    if len(terms) < len(scores):
        return Interval(fmean(score.mean for score in scores), None, None)
    return interval_of(combined(terms))


def _weighted(weights: VariantWeights, scores: Mapping[str, ScoreTable]) -> Uncertainty:
    names = [name for name in weights if name != CHANCE]
    paired = on_common_trials([scores[name] for name in names])
    scores = {**scores, **dict(zip(names, paired, strict=True))}
    terms = [(weights[name], scores[name].table) for name in names]
    tables = [weight * table for weight, table in terms if table is not None]
    if len(tables) < len(terms):
        return Uncertainty.unknown(sum(w * scores[name].mean for name, w in weights.items()))
    # Weights such as a slope's cancel only to rounding, which must not read as an effect.
    table = np.asarray(sum(tables)).round(12)
    found = uncertainty(table, scale_of_sum([(weight, SCORE) for weight, _ in terms]))
    return found.plus(weights[CHANCE] * scores[CHANCE].mean) if CHANCE in weights else found


def _departures(sums: Mapping[str, Uncertainty]) -> dict[str, Interval]:
    """Finds the datasets whose effect differs from the mean over datasets.

    With Bonferroni's correction: where none differs, any is named in at most 5% of studies.
    """
    count = len(sums)
    if count < 2:
        return {}
    tests = count if count > 2 else 1  # two datasets depart together or not at all
    confidence = 1 - (1 - CONFIDENCE) / tests
    gaps = {
        name: interval_of(combined(list(sums.values()), weights.tolist()), confidence)
        for name, weights in zip(sums, np.eye(count) - 1 / count, strict=True)
    }
    return {name: gap for name, gap in gaps.items() if gap.excludes_zero}
