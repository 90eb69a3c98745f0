"""Gives a task the method, settings and flags of the prompt that `icl_prompt` names."""

from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from icl_tasks.errors import IclError, warn_once
from icl_tasks.harness.catalogue import TaskId
from icl_tasks.harness.tokenizer import runs_here
from icl_tasks.protocol.method import DEFAULT_METHOD
from icl_tasks.protocol.saved_prompt import OF_WRITING, SavedPrompt
from icl_tasks.protocol.settings import PREFIX, Settings

if TYPE_CHECKING:
    from icl_tasks.harness.setup import Flags


def by_saved_method(saved: SavedPrompt, task: TaskId) -> TaskId:
    """A method in the task's name wins."""
    return replace(task, method=saved.method) if task.method == DEFAULT_METHOD else task


def as_saved(
    saved: SavedPrompt,
    asked: TaskId,
    settings: Settings,
    metadata: Mapping[str, Any],
    flags: "Flags",
) -> tuple[TaskId, Settings, "Flags"]:
    """The settings that the user has given in `metadata` win."""
    where, k = f"The prompt in {settings.prompt}", len(saved.demonstrations)
    refused = settings.changed("select", *["separator"] * bool(saved.style))
    if refused := refused + [asked.variant] * asked.row.manual:
        raise IclError(f"{where} has its own demonstrations and wording. Leave out {refused[0]}.")
    if not asked.scorer.ranked:
        raise IclError(f"{asked.label} makes prompts of its own. Run it without icl_prompt.")
    if asked.uses_demos and flags.k not in (None, k):
        raise IclError(f"{where} has {k} demonstrations, not {flags.k}. Give --num_fewshot {k}.")
    task = by_saved_method(saved, asked)
    if flags.chat_template and task.scorer.scores_input:
        raise IclError(
            f"{where} runs by the {task.method} method, which has no chat. Leave out "
            "--apply_chat_template, or have the model write its answer."
        )
    if asked.method != saved.method:
        warn_once(f"{where} was chosen for the {saved.method} method, and runs by {task.method}.")
    unfit = {"calibration", *OF_WRITING} if task.method != saved.method else set()
    unfit |= {"request"} if runs_here(metadata) else set()
    brought = {
        name: value
        for name, value in saved.settings.items()
        if PREFIX + name not in metadata and name not in unfit and value != getattr(settings, name)
    }
    flags = replace(
        flags,
        k=k,
        system_instruction=flags.system_instruction or saved.system_instruction,
        multiturn=flags.multiturn and saved.chat != "one turn",
    )
    return task, settings.model_copy(update=brought), flags
