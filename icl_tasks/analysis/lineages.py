"""Finds the models that follow each other: the checkpoints of a run, and the releases of a name."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Literal, NamedTuple

from icl_tasks.analysis.labels import numbered, printable
from icl_tasks.analysis.runs import Run
from icl_tasks.results.identity import STEP, default_name
from icl_tasks.results.naming import ModelVersion, step_of, version_of, without_step
from icl_tasks.results.redaction import digest

Axis = Literal["step", "date"]

_MOST_SIDE_BY_SIDE = 4
_SEPARATED_STEP = re.compile(rf"[-_@/]?{STEP.pattern}", STEP.flags)


class Lineage(NamedTuple):
    name: str
    axis: Axis
    places: Mapping[str, int | datetime]
    """The step or the date of each model, in ascending order."""


def lineages_of(runs: Sequence[Run]) -> list[Lineage]:
    results = defaultdict(list)
    for run in runs:
        results[run.model].append(run.result)
    versions = {model: version_of(of_model) for model, of_model in results.items()}
    by_name, by_run, lineages = defaultdict(list), defaultdict(list), []
    for model, (first, *_) in results.items():
        name, identity = first.shared_name, versions[model].identity
        # A default name is only the end of a path, which unrelated models can share.
        path = digest(identity.get("arguments")) if name == default_name(identity) else None
        by_name[name, path].append(model)
    for (name, _), models in by_name.items():
        steps = {versions[model].step for model in models}
        if name and None not in steps and len(steps) == len(models) and not STEP.search(name):
            lineages.append(_lineage(name, "step", models, versions))
            continue
        if name:
            lineages.append(_lineage(name, "date", models, versions))
        for model in models:
            if versions[model].step is not None:
                by_run[_training_run(versions[model])].append(model)
    for models in by_run.values():
        if len({versions[model].step for model in models}) > 1:
            lineages.append(_lineage(_run_name(models), "step", models, versions))
    return [*_named_apart(lineages, "step"), *_named_apart(lineages, "date")]


def in_between(lineages: Sequence[Lineage]) -> set[str]:
    """Names the models that only a history shows: all but the ends of a long lineage."""
    between: set[str] = set()
    for lineage in lineages:
        if len(places := list(dict.fromkeys(lineage.places.values()))) > _MOST_SIDE_BY_SIDE:
            between |= {model for model, place in lineage.places.items() if place in places[1:-1]}
    return between


def _lineage(
    name: str, axis: Axis, models: Sequence[str], versions: Mapping[str, ModelVersion]
) -> Lineage:
    places = sorted((getattr(versions[model], axis), model) for model in models)
    return Lineage(printable(name), axis, {model: place for place, model in places})


def _named_apart(lineages: Sequence[Lineage], axis: Axis) -> list[Lineage]:
    """Keeps the lineages along `axis` that have several models, and numbers those of one name."""
    kept = [lineage for lineage in lineages if lineage.axis == axis and len(lineage.places) > 1]
    names = numbered([lineage.name for lineage in kept])
    return [lineage._replace(name=name) for lineage, name in zip(kept, names, strict=True)]


def _training_run(version: ModelVersion) -> str:
    """Gives a key that the checkpoints of one run share: their arguments, without the step."""
    arguments = without_step(version.identity)
    arguments.pop("tokenizer", None)  # each checkpoint may have its own copy
    if step_of(version.identity) is None and arguments.pop("revision", None) is None:
        # Only --step says that it is a checkpoint, so the others lie beside it.
        key = "peft" if "peft" in arguments else "pretrained"
        arguments[key] = posixpath.dirname(arguments.get(key, ""))
    return digest([version.identity.get("back_end"), arguments])


def _run_name(models: Sequence[str]) -> str:
    """Names a run by what its checkpoints' names have in common."""
    common = set.intersection(*({m[0] for m in _SEPARATED_STEP.finditer(name)} for name in models))
    names = {_SEPARATED_STEP.sub(lambda m: m[0] * (m[0] in common), n).strip("/ ") for n in models}
    return names.pop() if len(names) == 1 and "" not in names else f"{models[0]} to {models[-1]}"
