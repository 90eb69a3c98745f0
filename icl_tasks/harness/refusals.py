"""Refuses the combinations of task, settings and data whose score would mean nothing."""

from functools import lru_cache
from itertools import permutations
from typing import TYPE_CHECKING

from icl_tasks.data.example import Dataset, Kind
from icl_tasks.errors import IclError, warn_once
from icl_tasks.harness.catalogue import TaskId
from icl_tasks.protocol.experiment import OPTIONS_FIELD, Trial
from icl_tasks.protocol.method import methods, require_kind, spelt
from icl_tasks.protocol.selectors import ORDERS, SELECTORS
from icl_tasks.protocol.settings import Settings
from icl_tasks.protocol.tokens import Tokenizer

if TYPE_CHECKING:
    from icl_tasks.harness.setup import Flags


def check_flags(task: TaskId, settings: Settings, flags: "Flags") -> None:
    """Refuses what is wrong whatever the data, so before any of it is loaded."""
    given = settings.model_fields_set
    unread = given - task.scorer.settings.added()
    for name, method in methods().items():
        for key in sorted(method.settings.added() & unread) if method.summary else ():
            warn_once(f"Only the tasks of the method {name} read icl_{key}. Others ignore it.")
    task.scorer.check(task, settings, flags)
    framed = flags.chat_template or flags.system_instruction or settings.instruction
    if framed and settings.overflow == "tokens":
        raise IclError(
            "icl_overflow=tokens would cut into the chat template or the system instruction, or "
            "into icl_instruction. Use drop or error."
        )
    if settings.request and not task.scorer.writes:
        raise IclError(
            f"icl_request is for the generate method, and would not reach the server in "
            f"{task.label}. Run that task apart, without the setting."
        )
    if "encoder" in given and not SELECTORS[settings.select].uses_encoder:
        raise IclError("icl_encoder has no effect without icl_select=embedding. Add that.")
    if settings.vary == "format" and settings.separator != "newline":
        raise IclError("icl_vary=format draws its own separators. Leave out icl_separator.")


def check_nothing_counted(settings: Settings) -> None:
    """Refuses the settings that count tokens, for a model whose tokenizer is unknown."""
    for name in {"max_length", "max_input_tokens"} & settings.model_fields_set:
        if getattr(settings, name):
            raise IclError(
                f"icl_{name} counts tokens, and this model has no tokenizer. Leave it out, or add "
                "--metadata tokenizer=NAME_OR_FOLDER."
            )


def check_kind(task: TaskId, settings: Settings, dataset: str, kind: Kind) -> None:
    """Refuses a variant, a method or a setting that has no meaning on this kind of dataset."""
    method = task.scorer
    method.check_kind(task, settings, dataset, kind)
    require_kind(task.variant, task.row.kinds, dataset, kind, other="variant")
    require_kind(f"The method {task.method}", method.kinds, dataset, kind)
    require_kind(f"The {task.method} of {task.variant}", task.kinds, dataset, kind)
    require_kind(f"icl_select={settings.select}", SELECTORS[settings.select].kinds, dataset, kind)
    require_kind(f"icl_order={settings.order}", ORDERS[settings.order].kinds, dataset, kind)
    if kind == "free_answer" and OPTIONS_FIELD in (settings.instruction or ""):
        raise IclError(
            f"icl_instruction has {OPTIONS_FIELD}, and {dataset} has free answers, so there "
            "are none to name. Run that task apart, with another instruction."
        )
    if settings.calibration != "none" and not (method.calibrates and kind == "classification"):
        why = f"is {spelt(kind)}" if method.calibrates else f"uses {task.method} scoring"
        raise IclError(
            f"icl_calibration={settings.calibration} is defined for direct classification, and "
            f"{task.label} {why}. Run that task apart, without the setting."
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
                f"With icl_score=sum, {task.label} could never predict {options[pair[1]]!r}: it "
                f"begins with {options[pair[0]]!r}, which is therefore always more likely. Use "
                "icl_score=mean, or reword one of the two."
            )
        warn_once(
            f"In some examples of {dataset.name} one option begins with another, and "
            "icl_score=sum can never choose the longer one. icl_score=mean can."
        )


@lru_cache(maxsize=16)
def _beginning_alike(options: tuple[str, ...]) -> list[tuple[int, int]]:
    """The places of each option and of any other that goes on where it ends."""
    pairs = permutations(enumerate(options), 2)
    return [(i, j) for (i, short), (j, long) in pairs if long != short and long.startswith(short)]
