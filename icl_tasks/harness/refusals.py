"""Refuses the combinations of task, settings and data whose score would mean nothing."""

from collections.abc import Iterator
from functools import lru_cache
from itertools import permutations

from icl_tasks.data.example import Dataset
from icl_tasks.errors import IclError, warn_once
from icl_tasks.harness.catalogue import TaskId
from icl_tasks.harness.experiments import Flags
from icl_tasks.protocol.experiment import Trial
from icl_tasks.protocol.settings import Settings
from icl_tasks.protocol.tokens import Tokenizer
from icl_tasks.protocol.variants import VARIANTS


def check_flags(task: TaskId, settings: Settings, flags: Flags) -> None:
    """Refuses what is wrong whatever the data, so before any of it is loaded."""
    if task.setting and (refused := next(_beyond_dual_prompt(settings, flags), None)):
        raise IclError(
            f"{task.name} keeps to Dai et al.'s prompt, and cannot use {refused}. "
            "Run that task apart, without it."
        )
    if flags.chat_template and task.scorer.direction == "channel":
        raise IclError(
            f"{task.name} cannot use a chat template. Channel scoring asks how likely the input is "
            "after the label, and in a chat the input is the user's turn, which the model was not "
            "tuned to predict. Leave out --apply_chat_template, or use the direct task."
        )
    if (flags.chat_template or flags.system_instruction) and settings.overflow == "tokens":
        raise IclError(
            "icl_overflow=tokens would cut into the chat template or the system instruction. "
            "Use drop or error."
        )


def check_kind(task: TaskId, settings: Settings, dataset: Dataset) -> None:
    """Refuses a variant or a calibration that has no meaning on this kind of dataset."""
    kind = dataset.kind.replace("_", " ")
    if not task.setting and dataset.kind not in (kinds := VARIANTS[task.variant].kinds):
        raise IclError(
            f"{task.variant} is for {' and '.join(kinds).replace('_', ' ')}, and {dataset.name} "
            f"is {kind}. Choose another variant."
        )
    if settings.calibration != "none" and not (task.scorer.calibrates and dataset.classification):
        why = f"is {kind}" if task.scorer.calibrates else f"uses {task.method} scoring"
        raise IclError(
            f"icl_calibration={settings.calibration} is defined for direct classification, and "
            f"{task.name} {why}. Run that task apart, without the setting."
        )


def check_summed_options(
    task: TaskId, dataset: Dataset, trial: Trial, tokenizer: Tokenizer
) -> None:
    """Looks for an option that a sum of log-probabilities can never choose.

    Its tokens begin with all of another option's. A class like that is refused. In multiple choice
    it costs single examples, and gets a warning.
    """
    options, requests = trial.query.options, trial.prompt.requests
    for pair in _beginning_alike(options):
        texts = (requests[i].context + requests[i].continuation for i in pair)
        short, long = (tokenizer.encode(text, special=False) for text in texts)
        if long[: len(short)] != short:
            continue
        if dataset.classification:
            raise IclError(
                f"With icl_score=sum, {task.name} could never predict {options[pair[1]]!r}: it "
                f"begins with {options[pair[0]]!r}, which is therefore always more likely. Use "
                "icl_score=mean, or reword one of the two."
            )
        warn_once(
            f"In some examples of {dataset.name} one option begins with another, and "
            "icl_score=sum can never choose the longer one. icl_score=mean can."
        )


def _beyond_dual_prompt(settings: Settings, flags: Flags) -> Iterator[str]:
    cap = "max_input_tokens" in settings.model_fields_set and settings.max_input_tokens
    given = {
        "a chat template": flags.chat_template,
        "a system instruction": flags.system_instruction,
        "icl_separator": settings.separator != "newline",
        "icl_overflow=tokens": settings.overflow == "tokens",
        "icl_max_input_tokens": cap,
        "icl_calibration": settings.calibration != "none",
        "icl_select": settings.select != "random",
    }
    return (name for name, value in given.items() if value)


@lru_cache(maxsize=16)
def _beginning_alike(options: tuple[str, ...]) -> list[tuple[int, int]]:
    """The places of each option and of any other that goes on where it ends."""
    pairs = permutations(enumerate(options), 2)
    return [(i, j) for (i, short), (j, long) in pairs if long != short and long.startswith(short)]
