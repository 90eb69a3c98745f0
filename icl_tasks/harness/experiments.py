"""Builds each paper's experiment from a task's name, its settings and the model's tokenizer."""

import logging
from dataclasses import dataclass

from lm_eval.api.model import LM

from icl_tasks.data.example import Dataset
from icl_tasks.errors import IclError
from icl_tasks.harness.catalogue import TaskId
from icl_tasks.harness.inputs import corpus_for, spec_for
from icl_tasks.harness.instance import FINETUNED
from icl_tasks.harness.tokenizer import ModelView
from icl_tasks.protocol.dual import DEFAULT_SEED, DualExperiment
from icl_tasks.protocol.experiment import PAPER_K, PAPER_SEEDS, Experiment
from icl_tasks.protocol.frames import ChatFrame, Frame, PlainFrame, Render
from icl_tasks.protocol.layout import BETWEEN_EXAMPLES, Layout
from icl_tasks.protocol.prompts import Format
from icl_tasks.protocol.selectors import SELECTORS
from icl_tasks.protocol.settings import Settings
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
    direction, seeds = task.scorer.direction, _chosen_seeds(settings, flags) or PAPER_SEEDS
    layout = Layout(direction, settings.separator, settings.max_input_tokens, model.tokenizer)
    window = settings.max_length or model.window
    return Experiment(
        dataset,
        flags.k if task.uses_demos else 0,
        seeds if task.uses_demos else seeds[:1],
        SELECTORS[settings.select],
        VARIANTS[task.variant],
        Format(layout, _frame(settings, flags), window, settings.overflow),
        task.scorer,
        settings.score,
        corpus_for(task, settings),
        asks_content_free=settings.calibration == "contextual",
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


def _frame(settings: Settings, flags: Flags) -> Frame:
    instruction = flags.system_instruction
    if flags.chat_template:
        return ChatFrame(flags.chat_template, instruction, flags.multiturn)
    return PlainFrame(instruction + BETWEEN_EXAMPLES[settings.separator] if instruction else "")


def _bos_and_separator(model: ModelView) -> tuple[Span, Span]:
    """What opens a dual prompt, and what ends a demonstration in it."""
    tokenizer = model.tokenizer
    if tokenizer.encoder_decoder:
        raise IclError("The icl_dual tasks need a decoder-only model, not an encoder-decoder.")
    if getattr(model.config, "model_type", None) == "xglm":  # the paper's, trained without newlines
        return tokenizer.bos, tokenizer.token(model.config.eos_token_id)
    return tokenizer.bos, tokenizer.newline()


def _cannot_finetune(lm: LM, _requests: object) -> None:
    raise IclError(
        f"The icl_dual_ft tasks finetune the model, which the back end {type(lm).__name__} cannot "
        "do. Use --model hf-icl, or select only icl_dual_zsl_* and icl_dual_icl_*."
    )
