"""Lists the models of a study: those of its presets, of a pattern, or of some revisions."""

import glob
import math
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

from icl_tasks.errors import IclError
from icl_tasks.results.naming import step_of
from icl_tasks.results.redaction import without_secrets
from icl_tasks.study.arguments import CHAT_ONLY, parse_pairs
from icl_tasks.study.jobs import Job
from icl_tasks.study.model import ChatFlags, ModelSpec
from icl_tasks.study.presets import ModelEntry, Preset

T = TypeVar("T")

_NAMING = {"pretrained", "model", "checkpoint"}
_WITH_PATTERNS = ("pretrained", "peft", "checkpoint")


def models_of(
    presets: Sequence[Preset], flags: ModelEntry, chat: ChatFlags
) -> list[tuple[ModelSpec, list[Preset]]]:
    """Gives each model, in the order of their steps, with the presets that it is to run.

    A model that the `flags` name replaces the presets'. A preset with none takes all the others'.
    `chat.fewshot_as_multiturn` counts only for the models that use a chat template.
    """
    listed = [entry for preset in presets for entry in preset.models]
    is_replaced = not listed or flags.model_args.keys() & _NAMING
    found = [
        (model, preset)
        for preset in presets
        for entry in ([ModelEntry()] if is_replaced else preset.models or listed)
        for model in _expanded(entry, flags, chat)
    ]
    models = _grouped(sorted(found, key=lambda pair: _step_or_last(pair[0])))
    if flags.step is not None and len(models) > 1:
        raise _one_step()
    return models


def by_condition(
    model: ModelSpec, jobs: Sequence[Job], flags: ModelEntry
) -> list[tuple[ModelSpec, list[Job]]]:
    """Parts a model's jobs by what their conditions add to its arguments."""
    models = [_with_arguments(model, job.model_args, flags) for job in jobs]
    if any("ablate" in own.arguments for own in models):  # then `ablation` is meant for those
        models = [own if "ablate" in own.arguments else _without(own, "ablation") for own in models]
    return _grouped(list(zip(models, jobs, strict=True)))


def _grouped(pairs: Sequence[tuple[ModelSpec, T]]) -> list[tuple[ModelSpec, list[T]]]:
    models: list[ModelSpec] = []  # they hold dicts, and so cannot be keys
    for model, _ in pairs:
        models += [model] * (model not in models)
    return [(model, [item for own, item in pairs if own == model]) for model in models]


def _with_arguments(model: ModelSpec, added: Mapping[str, Any], flags: ModelEntry) -> ModelSpec:
    """Adds a condition's arguments to a model's, and to its name. The flags win over them."""
    new = {
        k: v for k, v in added.items() if k not in flags.model_args and model.arguments.get(k) != v
    }
    details = ", ".join(f"{key}={value}" for key, value in sorted(without_secrets(new).items()))
    name = f"{model.name} ({details})" if model.name and details else model.name
    return replace(model, arguments={**model.arguments, **new}, name=name)


def _without(model: ModelSpec, key: str) -> ModelSpec:
    return replace(model, arguments={k: v for k, v in model.arguments.items() if k != key})


def _expanded(entry: ModelEntry, flags: ModelEntry, chat: ChatFlags) -> list[ModelSpec]:
    arguments = parse_pairs("model_args", entry.model_args, pretrained=entry.pretrained)
    arguments |= flags.model_args
    back_end, name = str(entry.model or flags.model), entry.name or flags.name
    if back_end in CHAT_ONLY and "pretrained" in arguments:  # it names no weights there
        arguments.setdefault("model", arguments.pop("pretrained"))
    each = list(_matches(arguments))
    if revisions := flags.revisions or entry.revisions:
        each = [_at_revision(own, revision) for own in each for revision in revisions]
    step = entry.step if flags.step is None else flags.step
    if step is not None and len(each) > 1:
        raise _one_step()
    in_chat = entry.apply_chat_template or chat.apply_chat_template or back_end in CHAT_ONLY
    chat = ChatFlags(in_chat, in_chat and chat.fewshot_as_multiturn, chat.system_instruction)
    return [ModelSpec(back_end, own, chat, name, step) for own in each]


def _matches(arguments: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """Gives the arguments once for each path that a pattern among them matches."""
    patterns = (key for key in _WITH_PATTERNS if _is_pattern(str(arguments.get(key))))
    if (key := next(patterns, None)) is None or "base_url" in arguments:
        yield arguments
        return
    paths = glob.glob(os.path.expanduser(arguments[key]))  # noqa: PTH111, PTH207 (may be absolute)
    if not (paths := [path for path in paths if key == "checkpoint" or Path(path).is_dir()]):
        raise IclError(
            f"No folder matches {key}={arguments[key]} (from {Path.cwd()}). Check the pattern."
        )
    for path in sorted(paths):
        yield from _matches(arguments | {key: path})


def _is_pattern(name: str) -> bool:
    return glob.escape(name) != name and "://" not in name and not Path(name).exists()


def _at_revision(arguments: dict[str, Any], revision: str) -> dict[str, Any]:
    if "revision" in arguments:
        raise IclError("Both revision= and --revisions are given. Keep one.")
    name = str(arguments.get("pretrained") or "")
    if not name or Path(name).exists() or "base_url" in arguments:
        raise IclError(
            "--revisions needs a model on the Hub, since a folder or a server would give the same "
            "weights for each. For folders, write a pattern such as pretrained=out/checkpoint-*."
        )
    return arguments | {"revision": revision}


def _step_or_last(model: ModelSpec) -> float:
    steps = (model.step, step_of({"arguments": model.arguments}), math.inf)
    return next(step for step in steps if step is not None)


def _one_step() -> IclError:
    return IclError(
        "One step cannot be that of several models. Leave it out if their names tell it, as "
        "checkpoint-500 and step500 do, or give each its own step in a preset's models."
    )
