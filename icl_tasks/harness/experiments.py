"""Builds each paper's experiment from a task's name, its settings and the model's tokenizer."""

import logging
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

from lm_eval.api.model import LM

from icl_tasks.data.example import Dataset
from icl_tasks.errors import IclError
from icl_tasks.harness.catalogue import TaskId
from icl_tasks.harness.chat_date import FixedDate
from icl_tasks.harness.inputs import corpus_for, spec_for
from icl_tasks.harness.instance import BY_BLOCK, FINETUNED
from icl_tasks.harness.served import served_chat
from icl_tasks.harness.tokenizer import ModelView
from icl_tasks.protocol.curve import Curve
from icl_tasks.protocol.dual import DEFAULT_SEED, DualExperiment
from icl_tasks.protocol.embeddings import find_encoder
from icl_tasks.protocol.experiment import PAPER_K, PAPER_SEEDS, Experiment
from icl_tasks.protocol.frames import ChatFrame, Frame, PlainFrame, Render
from icl_tasks.protocol.generation import CHAT_INSTRUCTIONS, CHAT_ROOM, Writing
from icl_tasks.protocol.layout import Layout
from icl_tasks.protocol.orders import ORDERS
from icl_tasks.protocol.prompts import Format
from icl_tasks.protocol.selectors import SELECTORS
from icl_tasks.protocol.settings import Settings
from icl_tasks.protocol.styles import paper_style
from icl_tasks.protocol.task_vector import TaskVector
from icl_tasks.protocol.tokens import Span
from icl_tasks.protocol.variants import VARIANTS

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Flags:
    """The harness's own flags that change a prompt."""

    k: int = PAPER_K
    seed: int | None = None
    """The one seed, unless `icl_seeds` is set."""
    system_instruction: str | None = None
    chat_template: Render | None = None
    multiturn: bool = True


def corruption_experiment(
    task: TaskId, dataset: Dataset, settings: Settings, flags: Flags, model: ModelView
) -> Experiment:
    """Min et al.'s experiment, for a variant and a method."""
    selector, uses_demos = SELECTORS[settings.select], task.uses_demos
    seeds = _chosen_seeds(settings, flags) or PAPER_SEEDS
    if settings.vary != "demos" and len(seeds) < 2:
        raise IclError(
            f"icl_vary={settings.vary} measures the spread between seeds, and there is only one. "
            "Give icl_seeds several, or leave it unset."
        )
    if not uses_demos and settings.vary != "format":  # then a seed would change nothing
        seeds = seeds[:1]
    build: Callable[..., Experiment] = Experiment
    if task.method == "curve":
        build, seeds = partial(Curve, flip_at=settings.flip_at), ()
    elif task.method == "task_vector":
        build = TaskVector
        if not hasattr(LM, BY_BLOCK):
            setattr(LM, BY_BLOCK, _cannot_patch)  # else the user gets a bare AttributeError
    return build(
        dataset,
        flags.k if uses_demos else 0,
        seeds,
        selector,
        VARIANTS[task.variant],
        _format(task, dataset, settings, flags, model),
        task.scorer,
        settings.score,
        corpus_for(task, settings),
        asks_content_free=settings.calibration == "contextual",
        order=ORDERS[settings.order],
        vary=settings.vary,
        encoder=find_encoder(settings.encoder) if selector.uses_encoder and uses_demos else None,
    )


def dual_experiment(
    task: TaskId, dataset: Dataset, settings: Settings, flags: Flags, model: ModelView
) -> DualExperiment:
    """Dai et al.'s experiment, in one of its three settings."""
    assert task.setting is not None
    if (settings.max_length or 0) > model.window and model.window_is_certain:
        raise IclError(
            f"icl_max_length={settings.max_length} is beyond the model's window of "
            f"{model.window} tokens. Lower it, or leave it unset."
        )
    spec = spec_for(task, settings)
    default = spec.dual.seed if spec and spec.dual and spec.dual.seed is not None else DEFAULT_SEED
    experiment = DualExperiment(
        dataset,
        task.setting,
        flags.k if task.uses_demos else 0,
        (_chosen_seeds(settings, flags) or (default,)) if task.uses_demos else (0,),
        settings.dual_labels,
        settings.score,
        model.tokenizer,
        *_bos_and_separator(model),
        settings.max_length or model.window,
    )
    fewest = min(len(drawn.demos) for drawn in experiment.demonstrations.values())
    if fewest < experiment.k and settings.overflow == "error":
        raise IclError(
            f"Only {fewest} of k = {experiment.k} demonstrations of {task.name} fit beside its "
            "longest query. Lower --num_fewshot, or set icl_overflow=drop."
        )
    if task.setting == "ft" and not hasattr(LM, FINETUNED):
        setattr(LM, FINETUNED, _cannot_finetune)  # else the user gets a bare AttributeError
    if task.setting != "ft" and not experiment.text_gives_its_tokens():
        _log.warning(
            "%s tokenises each example alone, and this tokenizer gives other tokens for the "
            "joined text. hf-icl scores the protocol's tokens; other back ends get the text, "
            "so their scores differ.",
            task.name,
        )
    return experiment


def _chosen_seeds(settings: Settings, flags: Flags) -> tuple[int, ...] | None:
    if settings.seeds is not None or flags.seed is None:
        return settings.seeds
    if not 0 <= flags.seed < 2**32:
        raise IclError(f"The few-shot --seed must be from 0 to 2**32 - 1, not {flags.seed}.")
    return (flags.seed,)


def _format(
    task: TaskId, dataset: Dataset, settings: Settings, flags: Flags, model: ModelView
) -> Format:
    """How the task's examples become requests."""
    writes, template, system = task.scorer.writes, flags.chat_template, flags.system_instruction
    window = settings.max_length or model.window
    style = paper_style(settings.separator, free_answers=dataset.kind == "free_answer")
    instruction = settings.instruction
    if instruction is None:
        instruction = CHAT_INSTRUCTIONS[dataset.kind] if writes and template else ""
    layout = Layout(
        task.scorer.direction,
        style,
        settings.max_input_tokens,
        model.tokenizer,
        instruction,
        lists_options=writes and dataset.kind == "multiple_choice",
    )
    frame: Frame = PlainFrame(system + style.lead if system else "")
    writing = Writing(
        model.window,
        fixed_room=settings.max_gen_toks,
        is_local=model.is_local,
        api_request=settings.request or {},
    )
    if template:
        render, wrap = (served_chat(template) if writes else None) or (FixedDate(template), str)
        frame = ChatFrame(render, system, flags.multiturn, writes)
        room = min(CHAT_ROOM, window // 4)
        writing = replace(writing, chat=frame.conventions(), least_room=room, wrap=wrap)
    return Format(layout, frame, window, settings.overflow, writing if writes else None)


def _bos_and_separator(model: ModelView) -> tuple[Span, Span]:
    """What opens a dual prompt, and what ends a demonstration in it."""
    tokenizer = model.tokenizer
    if tokenizer.encoder_decoder:
        raise IclError("The icl_dual tasks need a decoder-only model, not an encoder-decoder.")
    if getattr(model.config, "model_type", None) == "xglm":  # the paper's, trained without newlines
        return tokenizer.bos, tokenizer.token(model.config.eos_token_id)
    return tokenizer.bos, tokenizer.newline()


def _cannot_patch(lm: LM, _requests: object) -> None:
    raise IclError(
        f"The icl_task_vector tasks patch hidden states, which the back end {type(lm).__name__} "
        "cannot do. Use --model hf-icl."
    )


def _cannot_finetune(lm: LM, _requests: object) -> None:
    raise IclError(
        f"The icl_dual_ft tasks finetune the model, which the back end {type(lm).__name__} cannot "
        "do. Use --model hf-icl, or select only icl_dual_zsl_* and icl_dual_icl_*."
    )
