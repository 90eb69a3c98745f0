"""Whether two results were measured alike, and if not, how they differ.

The tokenizer and the window belong to the model, so they may differ. What a smaller window costs
shows in `k_used`. Where the data was read from does not count, but its hashes do.
"""

import json
from collections.abc import Mapping
from functools import reduce
from typing import Any

import numpy as np

from icl_tasks.protocol.metrics import UNANSWERED
from icl_tasks.protocol.settings import Role
from icl_tasks.results.identity import hidden
from icl_tasks.results.record import Record
from icl_tasks.results.redaction import digest
from icl_tasks.results.result import TaskResult

WINDOW = "icl_max_length"
"""A record does not say whether the user set it or it is the model's own."""

K_USED_TOLERANCE = 0.05


def conditions(result: TaskResult) -> dict[str, Any]:
    """All that must be equal for two models' results to be compared. What is unset has no entry."""
    task = _hashable(result.record.written(Role.TASK))
    return task | {"k": result.k, "examples": result.example_count} | settings_of(result)


def settings_of(result: TaskResult) -> dict[str, Any]:
    """Gives the conditions that a whole study can share: those that are not the task's own."""
    chat = {"chat_template": True} if result.record.chat_template_sha256 else {}  # each has its own
    return _hashable(dict(sorted(result.record.written(Role.SETTING).items()))) | chat


def name_scope(result: TaskResult) -> str:
    """A key for the condition that a model's name belongs to."""
    return digest([settings_of(result) | _first_seed(result.record), result.record.icl_max_length])


def run_key(result: TaskResult) -> str:
    """A key that results share if they differ only in their seeds and number of examples."""
    record = result.record
    fields = record.deciding() | _first_seed(record)
    fields |= {"tokenizer": hidden(fields["tokenizer"])}
    # A model has one template. Its hash changes where a release corrects how it is applied.
    fields |= {"chat_template_sha256": bool(record.chat_template_sha256)}
    fields.pop("instruction", None)  # it may name the first seed's labels
    return digest([result.model_identity, result.task, result.k, fields])


def _first_seed(record: Record) -> dict[str, Any]:
    """The first seed is part of a condition where it draws the demonstrations of all."""
    return {"icl_seeds": record.icl_seeds[:1] if record.icl_vary != "demos" else ()}


def differences(first: TaskResult, second: TaskResult) -> list[str]:
    """Why the two cannot be compared, a phrase for each cause. Empty if they can."""
    phrases = contrast(conditions(first), conditions(second))
    one, other = first.predictions, second.predictions
    if not phrases and one and other and one.examples != other.examples:
        return ["the examples are not the same"]
    return phrases


def caveats(first: TaskResult, second: TaskResult) -> list[str]:
    """What does not bar a comparison, but may explain its outcome."""
    phrases = contrast(*({WINDOW: result.record.icl_max_length} for result in (first, second)))
    if first.in_half_precision or second.in_half_precision:
        one, other = map(_precision, (first, second))
        phrases += [f"dtype is {one} against {other}"] * (one != other)
    if unequal_k_used(first, second):
        phrases.append(
            f"k_used is {first.scores['k_used']:.1f} against {second.scores['k_used']:.1f}"
        )
    return phrases


def _precision(result: TaskResult) -> str:
    return (result.dtype or "unknown") + " (float32 logits)" * result.float32_logits


def unequal_k_used(*results: TaskResult) -> bool:
    """Whether the results that have demonstrations lost unequal numbers of them to the window."""
    seen = [r.scores["k_used"] for r in results if r.k and "k_used" in r.scores]
    return bool(seen) and max(seen) - min(seen) > K_USED_TOLERANCE


def unpaired(*results: TaskResult) -> bool:
    """Whether some have unanswered trials that cannot be left out of all of them.

    That takes the predictions of each, and a trial that all answered.
    """
    if len(results) < 2 or not any(result.unanswered for result in results):
        return False
    missing = [r.predictions.predicted == UNANSWERED for r in results if r.predictions]
    return len(missing) < len(results) or bool(reduce(np.logical_or, missing).all())


def contrast(first: Mapping[str, Any], second: Mapping[str, Any]) -> list[str]:
    """A phrase for each key whose values differ."""
    return [
        f"{key} is {shown(key, first.get(key))} against {shown(key, second.get(key))}"
        for key in {**first, **second}
        if first.get(key) != second.get(key)
    ]


def shown(key: str, value: Any) -> str:
    if value is None:
        return "unset"
    if isinstance(value, str):
        return value[:12] if key.endswith("_sha256") else value
    return json.dumps(value, separators=(",", ":"))


def _hashable(fields: Mapping[str, Any]) -> dict[str, Any]:
    return {key: _frozen(value) for key, value in fields.items() if value is not None}


def _frozen(value: Any) -> Any:
    if isinstance(value, Mapping):
        return json.dumps(value, sort_keys=True)
    return tuple(map(_frozen, value)) if isinstance(value, list | tuple) else value
