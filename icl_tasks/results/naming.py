"""Tells apart the models that go by one name, and reads a checkpoint's training step."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from itertools import islice
from typing import Any

from icl_tasks.results.identity import STEP, WEIGHT_ARGUMENTS
from icl_tasks.results.redaction import digest
from icl_tasks.results.result import TaskResult

# An adapter's step says more than that of the model under it.
_WITH_STEPS = (
    *("peft", "lora_local_path", "delta", "checkpoint"),
    *("subfolder", "revision", "pretrained", "model"),
)
_UNREADABLE = re.compile(r"[0-9a-f]{12}|.{41}")


@dataclass(frozen=True)
class ModelVersion:
    """One set of weights and arguments, and its place in a history."""

    identity: Mapping[str, Any]
    step: int | None
    date: datetime
    """When its first result was computed."""


def step_of(identity: Mapping[str, Any]) -> int | None:
    """Reads a model's training step from its path or revision: `checkpoint-500` or `step500`."""
    return next((int(match[1]) for _, match in _steps(identity)), None)


def without_step(identity: Mapping[str, Any]) -> dict[str, str]:
    """Gives a model's arguments, less its own step. That of a model it started from stays."""
    arguments = {key: str(value) for key, value in identity.get("arguments", {}).items()}
    for key, match in islice(_steps(identity), 1):
        arguments[key] = match.string[: match.start()] + match.string[match.end() :]
    return arguments


def version_of(results: Sequence[TaskResult]) -> ModelVersion:
    """Describes the one model that `results` are of. The last `--step` outranks its path."""
    every = (part for result in results for part in (result, *result.parts))
    by_age = sorted(every, key=lambda result: result.finished or 0)
    identity, told = by_age[0].model_identity, [r.step for r in by_age if r.step is not None]
    date = datetime.fromtimestamp(by_age[0].finished or 0, UTC)
    return ModelVersion(identity, told[-1] if told else step_of(identity), date)


def given_name(result: TaskResult) -> str:
    """Gives the name of a result's model, without the tag that tells its releases apart."""
    return result.shared_name or result.model


def named_apart(results: Sequence[TaskResult]) -> Iterator[TaskResult]:
    """Gives each model a name of its own, as in `mine@step500` or `mine@2026-03-01`."""
    keys = [digest(result.model_identity) for result in results]
    of_name: dict[str, dict[str, list[TaskResult]]] = defaultdict(lambda: defaultdict(list))
    for result, key in zip(results, keys, strict=True):
        of_name[result.model][key].append(result)
    names: dict[tuple[str, str], str] = {}
    for name, models in of_name.items():
        if len(models) > 1:
            versions = {key: version_of(of_model) for key, of_model in models.items()}
            by_age = sorted(versions, key=lambda key: (versions[key].date, key))
            for tags in _tags([versions[key] for key in by_age]):
                apart = [f"{name}@{tag}" for tag in tags]
                if len({*apart} - of_name.keys()) == len(models):
                    break
            names |= {(name, key): tagged for key, tagged in zip(by_age, apart, strict=True)}
    for result, key in zip(results, keys, strict=True):
        if new_name := names.get((result.model, key)):
            result = _renamed(result, new_name)
        yield result


def _renamed(result: TaskResult, name: str) -> TaskResult:
    parts = tuple(_renamed(part, name) for part in result.parts)
    return replace(result, model=name, shared_name=result.model, parts=parts)


def _steps(identity: Mapping[str, Any]) -> Iterator[tuple[str, re.Match[str]]]:
    """Yields each step in a model's arguments, with its argument. The model's own is the first."""
    for key in _WITH_STEPS:
        matches = STEP.finditer(str(identity.get("arguments", {}).get(key, "")))
        yield from ((key, match) for match in reversed([*matches]))


def _tags(versions: Sequence[ModelVersion]) -> Iterator[list[str]]:
    """Yields ways to tell models apart, the most telling first. The last always does."""
    if all(version.step is not None for version in versions):
        yield [f"step{version.step}" for version in versions]
    words = [_words(version.identity) for version in versions]
    common = set(words[0]).intersection(*words)
    tags = [",".join(w for w in listed if w not in common) or "default" for listed in words]
    if not any(tag.count(",") > 1 or _UNREADABLE.search(tag) for tag in tags):
        yield tags
    days = [f"{version.date:%Y-%m-%d}" for version in versions]
    yield days
    yield [f"{day}.{days[:place].count(day) + 1}" for place, day in enumerate(days)]


def _words(identity: Mapping[str, Any]) -> list[str]:
    """Lists the parts of a model's paths, and its other arguments."""
    words = [identity.get("back_end", "hf")]
    for key, value in identity.get("arguments", {}).items():
        is_path = key in WEIGHT_ARGUMENTS or key in _WITH_STEPS
        words += filter(None, str(value).split("/")) if is_path else [f"{key}={value}"]
    # A hash stands for the start of an absolute path, and would tell a reader nothing.
    return [word for word in dict.fromkeys(words) if not word.startswith("#")]
