"""Puts an `icl_dual_*` task together from its name, its settings and the model's arguments."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from lm_eval.api.model import LM

from icl_tasks.data.example import Example
from icl_tasks.errors import IclError
from icl_tasks.harness.catalogue import CUSTOM, VERSION, DualId, TaskId
from icl_tasks.harness.inputs import spec_for, worded_dataset
from icl_tasks.harness.instance import FINETUNED, Ask, DualRun, dual_requests
from icl_tasks.harness.metaicl import Checkpoint, find_checkpoint, warn_of_misuse, with_base_model
from icl_tasks.harness.setup import Flags, chosen_seeds
from icl_tasks.harness.tokenizer import ModelView, view_model
from icl_tasks.protocol.dual import DEFAULT_SEED, Demonstrations, DualExperiment, Question, Span
from icl_tasks.protocol.experiment import Trial
from icl_tasks.protocol.layout import Block
from icl_tasks.protocol.prompts import Prompt
from icl_tasks.protocol.settings import CUSTOM_ONLY, Settings, parse_settings

_UNUSED = {"separator", "overflow", "max_input_tokens", "calibration", "ood_corpus"}
_UNUSED_IN = {
    "zsl": {"seeds", "dual_labels", "ft_lr", "ft_method"},
    "icl": {"ft_lr", "ft_method"},
    "ft": set(),
}

# Files may move between two tasks of a run. Hashes stand for their content.
_PATHS = {"icl_data_dir", "icl_data", "icl_eval_data", "dataset_source", "tokenizer"}

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class DualSetup:
    """A task that is ready to make prompts."""

    task: DualId
    settings: Settings
    flags: Flags
    model: ModelView
    experiment: DualExperiment
    demonstrations: Mapping[int, Demonstrations]
    checkpoint: Checkpoint | None

    @property
    def seeds(self) -> tuple[int, ...]:
        return tuple(self.demonstrations)

    def trials(self, query: Example) -> list[Trial]:
        """One for each seed."""
        question = self.experiment.question(query)
        return [self._trial(question, drawn) for drawn in self.demonstrations.values()]

    def asker(self, selected: Sequence[int]) -> Ask:
        settings, setting = self.settings, self.task.setting
        run = DualRun(
            self.task.dataset,
            setting,
            self.experiment,
            self.demonstrations,
            settings.ft_lr if setting == "ft" else (),
            settings.ft_method,
            settings.score,
            tuple(sorted(selected)),
            {"task_version": VERSION} | {k: v for k, v in self.record().items() if k not in _PATHS},
        )
        return run.instance

    def record(self) -> dict[str, Any]:
        """All that decides a score besides the model and k, with defaults filled in."""
        task, experiment = self.task, self.experiment
        unused = _UNUSED | _UNUSED_IN[task.setting]
        unused |= set() if task.dataset == CUSTOM else CUSTOM_ONLY
        return {
            **self.settings.record(unused, seeds=self.seeds, max_length=experiment.window),
            **self.model.record(),
            "setting": task.setting,
            "dataset": task.dataset,
            **experiment.dataset.describe(),
            **(self.checkpoint.record(_as_direct(task)) if self.checkpoint else {}),
        }

    def _trial(self, question: Question, drawn: Demonstrations) -> Trial:
        before = drawn.in_context if self.task.setting == "icl" else drawn.bos
        query, requests = question.example, dual_requests(question, before, drawn.seed)
        blocks = [Block("", query.input, " ", option, False) for option in query.options]
        demos = [demo.example for demo in drawn.demos]
        return Trial(drawn.seed, demos, query, Prompt(requests, [], blocks, len(demos)), [])


def set_up_dual(task: DualId, metadata: Mapping[str, Any], flags: Flags) -> DualSetup:
    """`metadata` holds the model's arguments, overlaid with `--metadata`."""
    settings = parse_settings(metadata)
    _check_applies(task, settings, flags)
    if checkpoint := find_checkpoint(metadata):
        warn_of_misuse(checkpoint, _as_direct(task))
    model = view_model(with_base_model(metadata))
    experiment = DualExperiment(
        worded_dataset(task, settings, "dual"),
        0 if task.setting == "zsl" else flags.k,
        settings.dual_labels,
        model.tokenizer,
        *_marks(model),
        _window(settings, model),
    )
    spec = spec_for(task, settings)
    default = spec.dual.seed if spec and spec.dual and spec.dual.seed is not None else DEFAULT_SEED
    seeds = (0,) if task.setting == "zsl" else chosen_seeds(settings, flags.seed) or (default,)
    demonstrations = {seed: experiment.demonstrations(seed) for seed in seeds}
    setup = DualSetup(task, settings, flags, model, experiment, demonstrations, checkpoint)
    _check_fit(setup)
    if task.setting == "ft" and not hasattr(LM, FINETUNED):
        setattr(LM, FINETUNED, _cannot_finetune)  # else the user gets a bare AttributeError
    _warn_if_text_differs(setup)
    return setup


def _marks(model: ModelView) -> tuple[Span, Span]:
    """BOS and the separator. The paper's own models were trained without newlines."""
    tokenizer = model.tokenizer
    if tokenizer.encoder_decoder:
        raise IclError("The icl_dual tasks need a decoder-only model, not an encoder-decoder.")
    if getattr(model.config, "model_type", None) == "xglm":
        return tokenizer.bos, tokenizer.token(model.config.eos_token_id)
    return tokenizer.bos, tokenizer.newline()


def _window(settings: Settings, model: ModelView) -> int:
    if (settings.max_length or 0) > model.window and model.window_is_certain:
        raise IclError(
            f"icl_max_length={settings.max_length} is beyond the model's window of "
            f"{model.window} tokens. Lower it, or leave it unset."
        )
    return settings.max_length or model.window


def _check_applies(task: DualId, settings: Settings, flags: Flags) -> None:
    cap = "max_input_tokens" in settings.model_fields_set and settings.max_input_tokens
    given = {
        "a chat template": flags.chat_template,
        "a system instruction": flags.system_instruction,
        "icl_separator": settings.separator != "newline",
        "icl_overflow=tokens": settings.overflow == "tokens",
        "icl_max_input_tokens": cap,
        "icl_calibration": settings.calibration != "none",
    }
    if refused := [name for name, value in given.items() if value]:
        raise IclError(
            f"{task.name} keeps to Dai et al.'s prompt, and cannot use {refused[0]}. "
            "Run that task apart, without it."
        )


def _check_fit(setup: DualSetup) -> None:
    k, fewest = setup.experiment.k, min(len(drawn.demos) for drawn in setup.demonstrations.values())
    if fewest < k and setup.settings.overflow == "error":
        raise IclError(
            f"Only {fewest} of k = {k} demonstrations of {setup.task.name} fit beside its longest "
            "query. Lower --num_fewshot, or set icl_overflow=drop."
        )


def _warn_if_text_differs(setup: DualSetup) -> None:
    if setup.task.setting == "ft":
        return
    query = setup.experiment.queries[0]
    for trial in setup.trials(query):
        request: Any = trial.prompt.requests[0]
        ours = (*request.before, *request.question.input, *request.question.options[0])
        text = request.context + request.continuation
        if setup.model.tokenizer.encode(text, special=True) != ours:
            _log.warning(
                "%s tokenises each example alone, and this tokenizer gives other tokens for the "
                "joined text. hf-icl scores the protocol's tokens; other back ends get the text, "
                "so their scores differ.",
                setup.task.name,
            )
            return


def _as_direct(task: DualId) -> TaskId:
    return TaskId("gold_labels", task.dataset, "direct")


def _cannot_finetune(lm: LM, _requests: object) -> None:
    raise IclError(
        f"The icl_dual_ft tasks finetune the model, which the back end {type(lm).__name__} cannot "
        "do. Use --model hf-icl, or select only icl_dual_zsl_* and icl_dual_icl_*."
    )
