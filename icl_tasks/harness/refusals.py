"""Refuses the tasks, settings, data and replies whose score would mean nothing."""

from collections.abc import Sequence
from functools import lru_cache
from itertools import permutations
from typing import TYPE_CHECKING, Any

from icl_tasks.data.example import Dataset, Kind
from icl_tasks.errors import IclError, warn_once
from icl_tasks.harness.back_end import NO_ECHO, running_back_end
from icl_tasks.harness.catalogue import TaskId
from icl_tasks.protocol.experiment import OPTIONS_FIELD, Trial
from icl_tasks.protocol.generation import Generation
from icl_tasks.protocol.method import methods, require_kind, spelt
from icl_tasks.protocol.replies import CUT_OFF, MOST_UNANSWERED, too_many_unanswered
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


def check_selection(task: str, limit: int | None, samples: list[int] | None, size: int) -> None:
    """Refuses a `--limit` or `--samples` that does not choose some of `size` documents."""
    if limit is not None and limit <= 0:
        raise IclError(
            f"--limit selects no example of {task}. Give a positive count, or a fraction "
            "between 0 and 1."
        )
    if samples is not None and not samples:
        raise IclError(f"--samples is empty for {task}. List an example, or leave the task out.")
    seen: set[int] = set()
    for index in samples or ():
        if type(index) is not int or not 0 <= index < size or index in seen:
            raise IclError(
                f"--samples has {index!r} for {task}. "
                f"List whole numbers from 0 to {size - 1}, each at most once."
            )
        seen.add(index)


def check_enough(task: str, count: int, world_size: int, settings: Settings) -> None:
    """Refuses too few examples. `count` is of all processes, so that they all fail alike."""
    if count < world_size:
        raise IclError(
            f"{task} has fewer selected examples ({count}) than processes ({world_size}), "
            f"and each process needs one. Select at least {world_size} with --limit or --samples, "
            "or start fewer processes."
        )
    if count == 1 and settings.calibration == "batch":
        raise IclError(
            f"icl_calibration=batch subtracts the mean over examples, and {task} has only one "
            "selected. Select more, or use icl_calibration=contextual."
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


def check_replies(task: str, instances: Sequence[Any]) -> None:
    """Fails a task whose replies can give no score. Each process calls it with its requests."""
    first = instances[0]
    if isinstance(first.request, Generation):
        causes = [why for i in instances if (why := getattr(i.resps[0], "unanswered", ""))]
        count, total = len(causes), len(instances)
        if (lm := running_back_end()) is not None and lm.world_size > 1:
            import torch

            gathered = lm.all_gather(torch.tensor([count, total], device=lm.device))
            count, total = gathered.reshape(lm.world_size, -1).sum(0).tolist()
        if count > MOST_UNANSWERED * total:
            share, is_fixed = f"{count} of its {total} calls", first.request.writing.room_is_fixed
            raise too_many_unanswered(task, causes or [CUT_OFF], share, is_fixed)
    # Only one option can be certain. A --use_cache file may hold scores that say otherwise.
    has_options = first.request_type == "loglikelihood" and len(first.doc["options"]) > 1
    if has_options and not any(instance.resps[0][0] for instance in instances):
        raise IclError(f"Every log-likelihood of {task} is 0. {NO_ECHO}")
