"""Lists the models of a study: those of its presets, of a pattern, or of some revisions."""

import glob
import itertools
import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from icl_tasks.errors import IclError
from icl_tasks.protocol.artifact import ModelArtifact, artifacts
from icl_tasks.protocol.intervention import intervention_of, interventions
from icl_tasks.results.identity import without_paths
from icl_tasks.results.naming import step_of
from icl_tasks.results.redaction import without_secrets
from icl_tasks.study.arguments import CHAT_ONLY, parse_pairs
from icl_tasks.study.jobs import Job
from icl_tasks.study.model import ChatFlags, ModelSpec
from icl_tasks.study.presets import ModelEntry, Preset

_NAMING = {"pretrained", "model", "checkpoint"}
_WITH_PATTERNS = ("pretrained", "peft", "checkpoint")
_ONE_STEP = (
    "One step cannot be that of several models. Leave it out if their names tell it, as "
    "checkpoint-500 and step500 do, or give each its own step in a preset's models."
)


def models_of(
    presets: Sequence[Preset], flags: ModelEntry, chat: ChatFlags
) -> list[tuple[ModelSpec, list[Preset]]]:
    """Gives each model, in the order of their steps, with the presets that it is to run.

    A model that the `flags` name replaces the presets'. A preset with none takes all the others'.
    `chat.fewshot_as_multiturn` counts only for the models that use a chat template.
    """
    listed = [entry for preset in presets for entry in preset.models]
    is_replaced = not listed or flags.model_args.keys() & _NAMING
    models: dict[ModelSpec, list[Preset]] = {}
    for preset in presets:
        for entry in [ModelEntry()] if is_replaced else preset.models or listed:
            for model in _expanded(entry, flags, chat):
                models.setdefault(model, []).append(preset)
    if flags.step is not None and len(models) > 1:
        raise IclError(_ONE_STEP)
    return [(model, models[model]) for model in sorted(models, key=_step_or_last)]


def by_condition(
    model: ModelSpec, presets: Sequence[Preset], jobs: Sequence[Job], flags: ModelEntry
) -> list[tuple[ModelSpec, list[Job]]]:
    """Groups a model's jobs by what their conditions add to its arguments.

    The presets' artifacts are measured on the intact model, which is added if no job has it.
    """
    models = [_with_arguments(model, job.model_args, flags) for job in jobs]
    for switch, *options in (kind.arguments for kind in interventions()):
        if any(switch in spec.arguments for spec in models):  # the options are meant for those
            models = [m if switch in m.arguments else _without(m, options) for m in models]
    jobs_of: dict[ModelSpec, list[Job]] = {}
    for spec, job in zip(models, jobs, strict=True):
        jobs_of.setdefault(spec, []).append(job)
    groups = list(jobs_of.items())
    wanted = sorted(artifacts(ModelArtifact).keys() & {n for p in presets for n in p.artifacts})
    intact = [_without(m, [*filter(intervention_of, m.arguments)]) for m, _ in groups if wanted]
    for spec in intact:
        if not any(known.arguments == spec.arguments for known, _ in groups):
            groups.insert(0, (replace(spec, name=model.name), []))
    measured = [spec.arguments for spec in intact]
    return [(replace(m, artifacts=wanted) if m.arguments in measured else m, j) for m, j in groups]


def _with_arguments(model: ModelSpec, added: Mapping[str, Any], flags: ModelEntry) -> ModelSpec:
    """Adds a condition's arguments to a model's, and to its name. The flags win over them."""
    new = {
        k: v for k, v in added.items() if k not in flags.model_args and model.arguments.get(k) != v
    }
    shown = without_paths({"arguments": without_secrets(new)})["arguments"]
    details = ", ".join(f"{key}={value}" for key, value in sorted(shown.items()))
    name = f"{model.name} ({details})" if model.name and details else model.name
    return replace(model, arguments={**model.arguments, **new}, name=name)


def _without(model: ModelSpec, keys: Sequence[str]) -> ModelSpec:
    return replace(model, arguments={k: v for k, v in model.arguments.items() if k not in keys})


def _expanded(entry: ModelEntry, flags: ModelEntry, chat: ChatFlags) -> list[ModelSpec]:
    """Gives a model for each path that the entry's patterns match, at each revision."""
    arguments = parse_pairs("model_args", entry.model_args, pretrained=entry.pretrained)
    arguments |= flags.model_args
    back_end, name = str(entry.model or flags.model), entry.name or flags.name
    if back_end in CHAT_ONLY and "pretrained" in arguments:  # it names no weights there
        arguments.setdefault("model", arguments.pop("pretrained"))
    choices = {key: _matches(key, arguments) for key in _WITH_PATTERNS if key in arguments}
    if revisions := flags.revisions or entry.revisions:
        _check_revisions(arguments, choices.get("pretrained", [None])[0])
        choices["revision"] = revisions
    combinations = itertools.product(*choices.values())
    each = [arguments | dict(zip(choices, values, strict=True)) for values in combinations]
    step = entry.step if flags.step is None else flags.step
    if step is not None and len(each) > 1:
        raise IclError(_ONE_STEP)
    in_chat = entry.apply_chat_template or chat.apply_chat_template or back_end in CHAT_ONLY
    chat = ChatFlags(in_chat, in_chat and chat.fewshot_as_multiturn, chat.system_instruction)
    return [ModelSpec(back_end, given, chat, name, step) for given in each]


def _matches(key: str, arguments: Mapping[str, Any]) -> list[Any]:
    """The paths that an argument matches if it is a pattern, or else its value."""
    name = str(arguments[key])
    if glob.escape(name) == name or "://" in name or "base_url" in arguments or Path(name).exists():
        return [arguments[key]]
    paths = glob.glob(os.path.expanduser(name))  # noqa: PTH111, PTH207 (may be absolute)
    if not (paths := [path for path in paths if key == "checkpoint" or Path(path).is_dir()]):
        raise IclError(f"No folder matches {key}={name} (from {Path.cwd()}). Check the pattern.")
    return sorted(paths)


def _check_revisions(arguments: Mapping[str, Any], pretrained: object) -> None:
    if "revision" in arguments:
        raise IclError("Both revision= and --revisions are given. Keep one.")
    if not pretrained or Path(str(pretrained)).exists() or "base_url" in arguments:
        raise IclError(
            "--revisions needs a model on the Hub, since a folder or a server would give the same "
            "weights for each. For folders, write a pattern such as pretrained=out/checkpoint-*."
        )


def _step_or_last(model: ModelSpec) -> float:
    steps = (model.step, step_of({"arguments": model.arguments}), math.inf)
    return next(step for step in steps if step is not None)
