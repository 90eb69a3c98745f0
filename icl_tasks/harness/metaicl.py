"""The published MetaICL checkpoints (Min et al., arXiv:2110.15943) and what each was trained on.

Tasks and the `metaicl` adapter both read the model's arguments through this module.
"""

import os
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from icl_tasks.data.names import CUSTOM
from icl_tasks.errors import IclError, did_you_mean, warn_once
from icl_tasks.harness.catalogue import TaskId
from icl_tasks.protocol.method import Method, methods

BASE_MODEL = "gpt2-large"
DEFAULT_SETTING = "hr_to_lr"

SCORES_INPUT = {
    "metaicl": False,
    "channel-metaicl": True,
    "multitask-zero": False,
    "channel-multitask-zero": True,
}
"""Each training method, and whether it puts the label first and scores the input."""

_TRAINED_ON = {
    "hr_to_lr": "agnews imdb piqa sst2",
    "hr_to_lr_noinst": "agnews imdb piqa",
    "hr_to_lr_inst": "agnews imdb piqa",
    "hr_to_lr_inst_all": "agnews imdb piqa",
    "class_to_class": "imdb mr mrpc rte sick sst2 trec wnli",
    "non_class_to_class": "commonsense_qa dream openbookqa piqa quarel quartz_no_knowledge",
    "qa_to_qa": "commonsense_qa piqa",
    "non_qa_to_qa": "agnews imdb sst2",
    "non_nli_to_nli": (
        "agnews climate_fever ethos_national_origin ethos_race ethos_religion "
        "financial_phrasebank hate_speech18 imdb medical_questions_pairs mr mrpc poem_sentiment "
        "sick sst2 trec tweet_atheism tweet_feminist tweet_hate"
    ),
    "non_paraphrase_to_paraphrase": (
        "agnews cb climate_fever ethos_national_origin ethos_race ethos_religion "
        "financial_phrasebank hate_speech18 imdb mr poem_sentiment rte sick sst2 trec "
        "tweet_atheism tweet_feminist tweet_hate wnli"
    ),
}
TRAINED_ON = {setting: tuple(names.split()) for setting, names in _TRAINED_ON.items()}
"""For each setting, our datasets among its training tasks."""

SHARED_TEXT = (
    {"sst2", "sst2_balanced", "sst5", "mr"},
    {"trec", "trec_balanced"},
    {"medical_questions_pairs", "medical_questions_pairs_min2022"},
    {"quartz_no_knowledge", "quartz_with_knowledge"},
)

_SUFFIXES = (".pt", ".pth", ".bin")


@dataclass(frozen=True)
class Checkpoint:
    """A MetaICL checkpoint, by published name or path. What nothing says about it is None."""

    name: str
    method: str | None
    setting: str | None

    @property
    def is_published(self) -> bool:
        return self.name in SCORES_INPUT

    def overlap(self, dataset: str) -> list[str] | None:
        """The training datasets that share text with `dataset`, or None if that is unknown."""
        if self.setting is None or dataset == CUSTOM:
            return None
        kin = next((group for group in SHARED_TEXT if dataset in group), {dataset})
        return [name for name in TRAINED_ON[self.setting] if name in kin]

    def suits(self, method: Method) -> bool:
        """Whether the method scores what this checkpoint is known to have been trained on."""
        return SCORES_INPUT.get(self.method or "") == method.scores_input

    def describe(self) -> dict[str, Any]:
        return {
            "metaicl_checkpoint": self.name,
            "metaicl_method": self.method,
            "metaicl_setting": self.setting,
        }

    def record(self, task: TaskId) -> dict[str, Any]:
        """What the results say about this checkpoint on `task`. None means unknown."""
        overlap = self.overlap(task.dataset)
        matches = None if self.method is None else self.suits(task.scorer)
        return self.describe() | {
            "metaicl_scoring_matches": matches,
            "metaicl_training_overlap": None if overlap is None else bool(overlap),
            "metaicl_overlapping_datasets": overlap,
        }


def parse_checkpoint(checkpoint: Any, method: Any = None, setting: Any = None) -> Checkpoint:
    """Reads and checks the `metaicl` model's arguments."""
    if not _is_ours(checkpoint):
        fault = "metaicl needs a checkpoint."
        if checkpoint is not None:
            hint = did_you_mean(str(checkpoint).lower(), SCORES_INPUT)
            fault = f"There is no checkpoint {checkpoint!r}. {hint}"
        raise IclError(
            f"{fault} Set checkpoint= in --model_args to one of {', '.join(SCORES_INPUT)}, or to a "
            f"file whose name ends in {', '.join(_SUFFIXES)}."
        )
    _check_known("method", method, SCORES_INPUT)
    _check_known("setting", setting, TRAINED_ON)
    name = str(checkpoint)
    implied = (name, setting or DEFAULT_SETTING) if name in SCORES_INPUT else _said_by_path(name)
    if implied is None:
        return Checkpoint(name, method, setting)
    for key, given, actual in zip(("method", "setting"), (method, setting), implied, strict=True):
        if given not in (None, actual):
            raise IclError(
                f"{key}={given} contradicts checkpoint={name}, whose name says {actual}. "
                f"Leave out {key}=, or name another checkpoint."
            )
    return Checkpoint(name, *implied)


def find_checkpoint(metadata: Mapping[str, Any]) -> Checkpoint | None:
    """The checkpoint among a model's arguments. Other back ends may have a `checkpoint` too."""
    if not _is_ours(metadata.get("checkpoint")):
        return None
    return parse_checkpoint(metadata["checkpoint"], metadata.get("method"), metadata.get("setting"))


def with_base_model(metadata: Mapping[str, Any]) -> Mapping[str, Any]:
    """The model's arguments with the `pretrained` that a checkpoint implies."""
    if metadata.get("pretrained") or metadata.get("model") or not find_checkpoint(metadata):
        return metadata
    return {**metadata, "pretrained": BASE_MODEL}


def warn_of_misuse(checkpoint: Checkpoint, task: TaskId, separator: str = "newline") -> None:
    """Warns where a checkpoint's score on the task would mislead."""
    name = checkpoint.name
    if checkpoint.method and not checkpoint.suits(task.scorer):
        scoring = next(key for key, method in methods().items() if checkpoint.suits(method))
        fix = f" The task for it is {replace(task, method=scoring).name}."
        warn_once(
            f"The checkpoint {name} was trained for {scoring} scoring, and {task.label} uses "
            f"{task.scorer.direction} scoring.{fix if task.scorer.summary else ''}"
        )
    if overlap := checkpoint.overlap(task.dataset):
        shared = f"{' and '.join(overlap)}, with which {task.dataset} shares text"
        warn_once(
            f"The checkpoint {name} ({checkpoint.setting}) was trained on "
            f"{task.dataset if task.dataset in overlap else shared}. "
            f"Its score on {task.label} is not a held-out result."
        )
    if checkpoint.setting is None:
        warn_once(
            f"Nothing says what {name} was trained on, so its scores may not be held-out results. "
            "If it is a published checkpoint, add method= and setting= to --model_args."
        )
    if separator != "newline":
        warn_once(
            "The MetaICL checkpoints were trained with newlines between examples, and this run "
            f"has icl_separator={separator}. Leave it unset to match their training."
        )


def _is_ours(checkpoint: Any) -> bool:
    return str(checkpoint) in SCORES_INPUT or str(checkpoint).endswith(_SUFFIXES)


def _check_known(key: str, value: Any, known: Collection[str]) -> None:
    if value is not None and str(value) not in known:
        raise IclError(
            f"There is no MetaICL {key} {value!r}. {did_you_mean(str(value).lower(), known)} "
            f"The {key}s are {', '.join(known)}."
        )


def _said_by_path(name: str) -> tuple[str, str] | None:
    """The method and setting of a file that is laid out as the published ones are."""
    match Path(os.path.normpath(Path(name).expanduser().absolute())).parts:
        case (*_, method, setting, "model.pt") if method in SCORES_INPUT and setting in TRAINED_ON:
            return method, setting
    return None
