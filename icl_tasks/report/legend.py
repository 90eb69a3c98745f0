"""Gives each variant its label and colour, which the page and the figure files share."""

import itertools
from collections.abc import Mapping
from typing import NamedTuple

from icl_tasks.protocol.variants import Variant
from icl_tasks.report.names import printable


class Look(NamedTuple):
    """How a variant is drawn. By default it has the label of its row, and a spare colour."""

    name: str = ""
    colour: str = ""


# Okabe and Ito's hues. A variant that takes something from another is a lighter shade of it, and
# the shares of correct labels darken in order, so they also read in grey.
LOOKS: Mapping[str, Look] = {
    "no_demos": Look(colour="#9aa0a6"),
    "gold_labels": Look(colour="#e69f00"),
    "random_labels": Look(colour="#0072b2"),
    "correct75": Look(colour="#d9772b"),
    "correct50": Look(colour="#b8544f"),
    "correct25": Look(colour="#8a4470"),
    "correct0": Look(colour="#4f3d80"),
    "manual_gold_labels": Look(colour="#f6d98b"),
    "manual_random_labels": Look(colour="#8ccbf0"),
    "ood_inputs": Look(colour="#009e73"),
    "no_inputs": Look(colour="#b3e5d3"),
    "random_words": Look(colour="#882255"),
    "no_labels": Look(colour="#e3aecb"),
    "prior_labels": Look(colour="#8ccbf0"),
    "permuted_labels": Look(colour="#882255"),
    "abstract_labels": Look(colour="#009e73"),
}
_SPARE_COLOURS = ("#cc79a7", "#d55e00", "#44aa99", "#999933", "#332288")


def label_of(variant: str, row: Variant) -> str:
    return printable(LOOKS.get(variant, Look()).name or row.label or variant)


def looks_of(labels: Mapping[str, str]) -> dict[str, Look]:
    """Colours the variants of one figure, which come with their labels."""
    spare = itertools.cycle(_SPARE_COLOURS)
    colours = {variant: LOOKS.get(variant, Look()).colour or next(spare) for variant in labels}
    return {variant: Look(label, colours[variant]) for variant, label in labels.items()}
