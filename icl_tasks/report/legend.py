"""The name, colour and place of each bar, which the page and the figure files share."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from icl_tasks.report.experiments import EXPERIMENTS, Panel
from icl_tasks.report.series import NO_DEMOS, Arm


class Look(NamedTuple):
    name: str
    colour: str


# Okabe and Ito's hues. A variant that takes something from another is a lighter shade of it, and
# the shares of correct labels darken in order, so they also read in grey.
LOOKS: Mapping[str, Look] = {
    NO_DEMOS: Look("No demonstrations", "#9aa0a6"),
    "gold_labels": Look("Gold labels", "#e69f00"),
    "random_labels": Look("Random labels", "#0072b2"),
    "correct75": Look("75% correct", "#d9772b"),
    "correct50": Look("50% correct", "#b8544f"),
    "correct25": Look("25% correct", "#8a4470"),
    "correct0": Look("0% correct", "#4f3d80"),
    "manual_gold_labels": Look("Gold labels, manual", "#f6d98b"),
    "manual_random_labels": Look("Random labels, manual", "#8ccbf0"),
    "ood_inputs": Look("Unrelated inputs", "#009e73"),
    "no_inputs": Look("No inputs", "#b3e5d3"),
    "random_words": Look("Random words", "#882255"),
    "no_labels": Look("No labels", "#e3aecb"),
    "prior_labels": Look("Labels by frequency", "#8ccbf0"),
    "permuted_labels": Look("Permuted labels", "#882255"),
    "abstract_labels": Look("Abstract labels", "#009e73"),
}


def arm_name(arm: Arm, *, with_k: bool) -> str:
    name = LOOKS[arm.variant].name
    return f"{name}, k = {arm.k}" if with_k and arm.variant != NO_DEMOS else name


def variants_drawn(name: str, panels: Iterable[Panel]) -> list[str]:
    drawn = {bar.variant for panel in panels for cluster in panel.clusters for bar in cluster.bars}
    return [variant for variant in EXPERIMENTS[name].variants if variant in drawn]


def ceiling(panels: Sequence[Panel]) -> float:
    """The top of the axis: a multiple of ten points that clears every interval and chance."""
    scores = [bar.score for panel in panels for cluster in panel.clusters for bar in cluster.bars]
    tops = [score.high or score.mean for score in scores] + [p.chance or 0 for p in panels]
    return min(max(math.ceil(10 * max(tops) + 0.1), 1), 10) / 10
