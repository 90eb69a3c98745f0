"""Reads what the files of earlier releases held in other ways than today's do."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from icl_tasks.protocol.metrics import Labels
from icl_tasks.protocol.scores import batch_calibrated
from icl_tasks.results.result import SEED_BY_EXAMPLE, Array, Predictions


def arrays_of(blocks: Sequence[int | None] | None, answers: Labels) -> dict[str, Array]:
    """Format 2 has one array, the block that each seed chose for its task vector."""
    if not blocks or None in blocks:
        return {}
    return {"block": Array(SEED_BY_EXAMPLE, np.array(blocks)[:, None].repeat(answers.shape[1], 1))}


def predictions_of_pairs(
    examples: tuple[int, ...], docs: Sequence[Mapping[str, Any]], pairs: Sequence[Any]
) -> Predictions:
    """Reads the samples of format 1, which have an answer and a prediction for each seed."""
    classes = [_classes(docs, of_seed) for of_seed in zip(*pairs, strict=True)]
    return Predictions(examples, *np.array(classes, np.int32).swapaxes(0, 1))


def _classes(docs: Sequence[Mapping[str, Any]], pairs: Sequence[Any]) -> list[list[int]]:
    """One seed's answers and predictions, as places among the options."""
    answers, predicted = zip(*pairs, strict=True)
    if not isinstance(predicted[0], str):  # batch calibration logs probabilities
        return [list(answers), batch_calibrated(predicted)]
    options = [doc["options"] for doc in docs]
    if all(text in listed for listed, pair in zip(options, pairs, strict=True) for text in pair):
        return [
            [listed.index(text) for listed, text in zip(options, texts, strict=True)]
            for texts in (answers, predicted)
        ]
    # The variant has its own words for the classes. The answers tell which is which.
    places = {a: doc["options"].index(doc["answer"]) for a, doc in zip(answers, docs, strict=True)}
    unused = sorted(set(range(len(options[0]))) - set(places.values()))
    places |= dict(zip(sorted(set(predicted) - places.keys()), unused, strict=False))
    return [[places[text] for text in texts] for texts in (answers, predicted)]
