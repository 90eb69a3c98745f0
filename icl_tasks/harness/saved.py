"""Gives a task the method, settings and flags of the prompt that `icl_prompt` names."""

from collections.abc import Collection
from dataclasses import replace
from typing import TYPE_CHECKING

from icl_tasks.errors import IclError, warn_once
from icl_tasks.harness.catalogue import TaskId
from icl_tasks.protocol.method import DEFAULT_METHOD
from icl_tasks.protocol.saved_prompt import SavedPrompt
from icl_tasks.protocol.settings import Settings

if TYPE_CHECKING:
    from icl_tasks.harness.setup import Flags


def as_saved(
    saved: SavedPrompt, task: TaskId, settings: Settings, given: Collection[str], flags: "Flags"
) -> tuple[TaskId, Settings, "Flags"]:
    """The settings that the user has `given`, and a method in the task's name, win."""
    where, k = f"The prompt in {settings.prompt}", len(saved.demonstrations)
    refused = settings.changed("select", *["separator"] * bool(saved.style))
    if refused := refused + [task.variant] * task.row.manual:
        raise IclError(f"{where} has its own demonstrations and wording. Leave out {refused[0]}.")
    if not task.scorer.ranked:
        raise IclError(f"{task.label} makes prompts of its own. Run it without icl_prompt.")
    if task.uses_demos and flags.k not in (None, k):
        raise IclError(f"{where} has {k} demonstrations, not {flags.k}. Give --num_fewshot {k}.")
    if task.method == DEFAULT_METHOD:
        task = replace(task, method=saved.method)
    if flags.chat_template and task.scorer.scores_input:
        raise IclError(
            f"{where} runs by the {task.method} method, which has no chat. Leave out "
            "--apply_chat_template, or have the model write its answer."
        )
    brought = {name: value for name, value in saved.settings.items() if name not in given}
    if task.method != saved.method:
        brought.pop("calibration", None)
        warn_once(f"{where} was chosen for the {saved.method} method, and runs by {task.method}.")
    changed = {name: value for name, value in brought.items() if value != getattr(settings, name)}
    flags = replace(
        flags,
        k=k,
        system_instruction=flags.system_instruction or saved.system_instruction,
        multiturn=flags.multiturn and saved.chat != "one turn",
    )
    return task, settings.model_copy(update=changed), flags
