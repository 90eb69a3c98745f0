"""Scores and predictions from what the harness returns, or writes to its files."""

import math
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from icl_tasks.protocol import calibration
from icl_tasks.results.result import Predictions, TaskResult

Sample = Mapping[str, Any]


def task_result(
    output: Mapping[str, Any], task: str, model: tuple[str, Mapping[str, Any]], source: Path
) -> TaskResult:
    """Without predictions. `model` is a name and an identity."""
    config = output["configs"][task]
    scores = {
        key.removesuffix(",none"): float(value)
        for key, value in output["results"][task].items()
        if key.endswith(",none") and isinstance(value, int | float) and math.isfinite(value)
    }
    if "acc" not in scores:
        raise ValueError(f"{task} has no acc")
    k, count = int(config["num_fewshot"]), int(output["n-samples"][task]["effective"])
    return TaskResult(*model, task, k, config["metadata"], count, scores, None, source)


def predictions_of(samples: Iterable[Sample]) -> Predictions:
    """A class is its place among the options of the dataset's example."""
    # `acc_stderr` holds a pair for each seed. The prompts are let go, since they can be huge.
    rows = sorted(
        ((s["doc"].get("index", s["doc_id"]), s["doc"], s["acc_stderr"]) for s in samples),
        key=lambda row: row[0],
    )
    if not rows:
        raise ValueError("it has no examples")
    examples, docs, outcomes = zip(*rows, strict=True)
    by_seed = [_classes(docs, pairs) for pairs in zip(*outcomes, strict=True)]
    answers, predicted = np.array(by_seed, np.int32).swapaxes(0, 1)
    return Predictions(examples, answers, predicted)


def _classes(docs: Sequence[Sample], pairs: Sequence[Any]) -> list[list[int]]:
    """One seed's answers, and its predictions."""
    answers, predicted = zip(*pairs, strict=True)
    if not isinstance(predicted[0], str):  # batch calibration logs probabilities
        return [list(answers), calibration.batch(np.array(predicted)).argmax(axis=1).tolist()]
    options = [doc["options"] for doc in docs]
    if all(text in own for own, pair in zip(options, pairs, strict=True) for text in pair):
        return [
            [own.index(text) for own, text in zip(options, texts, strict=True)]
            for texts in (answers, predicted)
        ]
    # The variant has its own words for the classes. The answers tell which is which.
    places = {a: doc["options"].index(doc["answer"]) for a, doc in zip(answers, docs, strict=True)}
    unused = sorted(set(range(len(options[0]))) - set(places.values()))
    places |= dict(zip(sorted(set(predicted) - places.keys()), unused, strict=False))
    return [[places[text] for text in texts] for texts in (answers, predicted)]
