"""Refuses the combinations of task, settings and data whose score would mean nothing."""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import chain, permutations

from icl_tasks.data.example import Dataset, Kind
from icl_tasks.data.spec import dataset_specs
from icl_tasks.errors import IclError, warn_once
from icl_tasks.harness.catalogue import CUSTOM, TaskId
from icl_tasks.harness.experiments import Flags
from icl_tasks.protocol.experiment import OPTIONS_FIELD, Trial
from icl_tasks.protocol.orders import ORDERS
from icl_tasks.protocol.selectors import SELECTORS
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
    if task.dataset != CUSTOM:
        _check_channel(task, dataset_specs()[task.dataset].kind, task.dataset)
    if flags.chat_template and task.scorer.direction == "channel":
        raise IclError(
            f"{task.name} cannot use a chat template. Channel scoring asks how likely the input is "
            "after the label, and in a chat the input is the user's turn, which the model was not "
            "tuned to predict. Leave out --apply_chat_template, or use the direct task."
        )
    framed = flags.chat_template or flags.system_instruction or settings.instruction
    if framed and settings.overflow == "tokens":
        raise IclError(
            "icl_overflow=tokens would cut into the chat template or the system instruction, or "
            "into icl_instruction. Use drop or error."
        )
    if settings.request and not task.scorer.writes:
        raise IclError(
            f"icl_request is for the generate method, and would not reach the server in "
            f"{task.name}. Run that task apart, without the setting."
        )
    given = settings.model_fields_set
    if "encoder" in given and not SELECTORS[settings.select].uses_encoder:
        raise IclError("icl_encoder has no effect without icl_select=embedding. Add that.")
    if settings.vary == "format" and settings.separator != "newline":
        raise IclError("icl_vary=format draws its own separators. Leave out icl_separator.")
    if task.scorer.writes and settings.separator == "space":
        raise IclError(
            f"{task.name} reads an answer up to its newline, and with icl_separator=space the "
            "model is shown none. Run that task apart, without the setting."
        )
    if task.method == "curve" and (refused := next(_of_choice(settings), None)):
        raise IclError(
            f"A curve cannot use {refused}. Each of its rows is first a query and then a "
            "demonstration, so the rows have to come at random and stay in their places. Run the "
            "curve without it, or compare separate tasks at several --num_fewshot."
        )
    if task.method == "task_vector" and SELECTORS[settings.select].per_query:
        raise IclError(
            f"{task.name} has one vector for all queries, and icl_select={settings.select} chooses "
            "demonstrations for each. Use random or balanced."
        )
    if task.method == "task_vector" and not task.uses_demos:
        raise IclError(
            f"icl_vector_from={task.variant} has no demonstrations. Name another variant."
        )


def check_nothing_counted(settings: Settings) -> None:
    """Refuses the settings that count tokens, for a model whose tokenizer is unknown."""
    for name in {"max_length", "max_input_tokens"} & settings.model_fields_set:
        if getattr(settings, name):
            raise IclError(
                f"icl_{name} counts tokens, and this model has no tokenizer. Leave it out, or add "
                "--metadata tokenizer=NAME_OR_FOLDER."
            )


def check_kind(task: TaskId, settings: Settings, dataset: Dataset) -> None:
    """Refuses a variant, a method or a setting that has no meaning on this kind of dataset."""
    kind = _spelt([dataset.kind])
    _check_channel(task, dataset.kind, dataset.name)
    variant = None if task.setting else VARIANTS[task.variant]
    meant_for: dict[str, Sequence[Kind]] = {
        task.variant: variant.kinds if variant else task.kinds,
        f"The method {task.method}": task.scorer.kinds,
        f"The curve of {task.variant}": task.kinds,
        f"icl_select={settings.select}": SELECTORS[settings.select].kinds,
        f"icl_order={settings.order}": ORDERS[settings.order].kinds,
    }
    if task.method == "curve" and settings.flip_at is not None:
        meant_for["icl_flip_at"] = ["classification"]
    for what, kinds in meant_for.items():
        if dataset.kind not in kinds:
            raise IclError(
                f"{what} is for {_spelt(kinds)}, and {dataset.name} is {kind}. Choose another "
                f"{'variant' if what == task.variant else 'task or setting'}."
            )
    if task.method == "curve" and settings.flip_at is not None and task.variant == "no_labels":
        raise IclError(
            "no_labels shows no label for icl_flip_at to change. Choose another variant."
        )
    if dataset.kind == "free_answer" and OPTIONS_FIELD in (settings.instruction or ""):
        raise IclError(
            f"icl_instruction has {OPTIONS_FIELD}, and {dataset.name} has free answers, so there "
            "are none to name. Run that task apart, with another instruction."
        )
    if settings.calibration != "none" and not (task.scorer.calibrates and dataset.classification):
        why = f"is {kind}" if task.scorer.calibrates else f"uses {task.method} scoring"
        raise IclError(
            f"icl_calibration={settings.calibration} is defined for direct classification, and "
            f"{task.name} {why}. Run that task apart, without the setting."
        )


def warn_of_line_breaks(dataset: Dataset) -> None:
    """Tells of the answers that the generate method cannot get right."""
    if count := sum("\n" in example.answer for example in dataset.evaluation):
        warn_once(
            f"{dataset.name}: {count} of the {len(dataset.evaluation)} evaluation answers have a "
            "line break. The generate method reads one line, so it gets them all wrong."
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


def _check_channel(task: TaskId, kind: Kind, name: str) -> None:
    if task.scorer.direction == "channel" and kind == "free_answer":
        raise IclError(
            f"{task.name} cannot run: channel scoring compares options, and {name} has free "
            "answers. Use the direct or the generate task."
        )


def _spelt(kinds: Sequence[Kind]) -> str:
    return " and ".join(kinds).replace("_", " ").replace("answer", "answers")


def _beyond_dual_prompt(settings: Settings, flags: Flags) -> Iterator[str]:
    cap = "max_input_tokens" in settings.model_fields_set and settings.max_input_tokens
    given = {
        "a chat template": flags.chat_template,
        "a system instruction": flags.system_instruction,
        "icl_separator": settings.separator != "newline",
        "icl_overflow=tokens": settings.overflow == "tokens",
        "icl_max_input_tokens": cap,
        "icl_calibration": settings.calibration != "none",
        "icl_instruction": settings.instruction,
    }
    return chain((name for name, value in given.items() if value), _of_choice(settings))


def _of_choice(settings: Settings) -> Iterator[str]:
    """The settings that make demonstrations other than a seed's plain draw."""
    for name in ("select", "order", "vary"):
        if (value := getattr(settings, name)) != Settings.model_fields[name].default:
            yield f"icl_{name}={value}"


@lru_cache(maxsize=16)
def _beginning_alike(options: tuple[str, ...]) -> list[tuple[int, int]]:
    """The places of each option and of any other that goes on where it ends."""
    pairs = permutations(enumerate(options), 2)
    return [(i, j) for (i, short), (j, long) in pairs if long != short and long.startswith(short)]
