"""Puts an experiment together from a task's name, its settings and the model's arguments."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from icl_tasks.data.example import Dataset, Example
from icl_tasks.errors import IclError
from icl_tasks.harness.catalogue import CUSTOM, TaskId
from icl_tasks.harness.inputs import corpus_for, dataset_for
from icl_tasks.harness.instance import Ask, IclInstance
from icl_tasks.harness.metaicl import Checkpoint, find_checkpoint, warn_of_misuse, with_base_model
from icl_tasks.harness.tokenizer import ModelView, view_model
from icl_tasks.protocol.experiment import PAPER_K, PAPER_SEEDS, Experiment, Trial
from icl_tasks.protocol.frames import ChatFrame, Frame, PlainFrame, Render
from icl_tasks.protocol.layout import BETWEEN_EXAMPLES, Layout
from icl_tasks.protocol.prompts import Format
from icl_tasks.protocol.settings import CUSTOM_ONLY, DUAL_ONLY, Settings, parse_settings
from icl_tasks.protocol.variants import VARIANTS


@dataclass(frozen=True)
class Flags:
    """The harness's own flags that change a prompt."""

    k: int = PAPER_K
    seed: int | None = None
    """The one seed, unless `icl_seeds` is set."""
    system_instruction: str | None = None
    chat_template: Render | None = None
    multiturn: bool = True


@dataclass(frozen=True)
class Setup:
    """A task that is ready to make prompts."""

    task: TaskId
    settings: Settings
    flags: Flags
    seeds: tuple[int, ...]
    model: ModelView
    experiment: Experiment
    checkpoint: Checkpoint | None

    def trials(self, query: Example) -> list[Trial]:
        """One for each seed."""
        trials = [self.experiment.trial(query, seed) for seed in self.seeds]
        longest = max(p.length for trial in trials for p in (trial.prompt, *trial.content_free))
        if longest > self.model.window and self.model.window_is_certain:
            raise IclError(
                f"icl_max_length={self.settings.max_length} lets a prompt of {self.task.name} grow "
                f"to {longest} tokens, and the model would cut it to its window of "
                f"{self.model.window}. Lower icl_max_length, or leave it unset."
            )
        return trials

    def asker(self, selected: Sequence[int]) -> Ask:
        return IclInstance.of

    def record(self) -> dict[str, Any]:
        """All that decides a score besides the model and k, with defaults filled in."""
        experiment = self.experiment
        used = {"seeds": self.seeds, "max_length": experiment.format.window}
        unused = DUAL_ONLY | (set() if self.task.dataset == CUSTOM else CUSTOM_ONLY)
        record = self.settings.record(unused, **used) | {
            **self.model.record(),
            "variant": self.task.variant,
            "method": self.task.method,
            "dataset": self.task.dataset,
            **experiment.dataset.describe(),
        }
        if self.checkpoint:
            record |= self.checkpoint.record(self.task)
        if experiment.corpus:
            record["corpus_sha256"] = experiment.corpus.sha256()
        if self.flags.system_instruction:
            record["system_instruction"] = self.flags.system_instruction
        if isinstance(frame := experiment.format.frame, ChatFrame):
            record["chat_template_sha256"] = hashlib.sha256(frame.probe().encode()).hexdigest()
            record["fewshot_as_multiturn"] = self.flags.multiturn
        return record


def set_up(task: TaskId, metadata: Mapping[str, Any], flags: Flags) -> Setup:
    """`metadata` holds the model's arguments, overlaid with `--metadata`."""
    settings = parse_settings(metadata)
    if task.dataset == CUSTOM and "max_input_tokens" not in settings.model_fields_set:
        settings = settings.model_copy(update={"max_input_tokens": None})
    variant, frame = VARIANTS[task.variant], _frame(task, settings, flags)
    dataset = dataset_for(task, settings)
    _check_applies(task, settings, dataset)
    if checkpoint := find_checkpoint(metadata):
        warn_of_misuse(checkpoint, task, settings.separator)
    model = view_model(with_base_model(metadata))
    layout = Layout(task.method, settings.separator, settings.max_input_tokens, model.tokenizer)
    experiment = Experiment(
        dataset,
        variant,
        flags.k if variant.uses_demos else 0,
        Format(layout, frame, settings.max_length or model.window, settings.overflow),
        corpus_for(task, settings),
        asks_content_free=settings.calibration == "contextual",
    )
    seeds = chosen_seeds(settings, flags.seed) or PAPER_SEEDS
    seeds = seeds if variant.uses_demos else seeds[:1]
    return Setup(task, settings, flags, seeds, model, experiment, checkpoint)


def chosen_seeds(settings: Settings, fewshot_seed: int | None) -> tuple[int, ...] | None:
    if settings.seeds is not None or fewshot_seed is None:
        return settings.seeds
    if not 0 <= fewshot_seed < 2**32:
        raise IclError(f"The few-shot --seed must be from 0 to 2**32 - 1, not {fewshot_seed}.")
    return (fewshot_seed,)


def _frame(task: TaskId, settings: Settings, flags: Flags) -> Frame:
    instruction = flags.system_instruction
    if flags.chat_template and task.method == "channel":
        raise IclError(
            f"{task.name} cannot use a chat template. Channel scoring asks how likely the input is "
            "after the label, and in a chat the input is the user's turn, which the model was not "
            "tuned to predict. Leave out --apply_chat_template, or use the direct task."
        )
    if (flags.chat_template or instruction) and settings.overflow == "tokens":
        raise IclError(
            "icl_overflow=tokens would cut into the chat template or the system instruction. "
            "Use drop or error."
        )
    if flags.chat_template:
        return ChatFrame(flags.chat_template, instruction, flags.multiturn)
    return PlainFrame(instruction + BETWEEN_EXAMPLES[settings.separator] if instruction else "")


def _check_applies(task: TaskId, settings: Settings, dataset: Dataset) -> None:
    if VARIANTS[task.variant].classification_only and not dataset.classification:
        raise IclError(
            f"{task.variant} needs the same options in every example, and {dataset.name} is "
            "multiple choice. Choose another variant."
        )
    if settings.calibration != "none" and (task.method == "channel" or not dataset.classification):
        kind = "uses channel scoring" if task.method == "channel" else "is multiple choice"
        raise IclError(
            f"icl_calibration={settings.calibration} is defined for direct classification, and "
            f"{task.name} {kind}. Run that task apart, without the setting."
        )
