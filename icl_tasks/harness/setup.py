"""Sets a task up from its name, its settings and the model's arguments."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice
from typing import Any

from numpy.random import RandomState

from icl_tasks.data.example import Example
from icl_tasks.errors import IclError, warn_once
from icl_tasks.harness import refusals
from icl_tasks.harness.catalogue import CUSTOM, VERSION, TaskId
from icl_tasks.harness.chat_date import DATE, FixedDate
from icl_tasks.harness.experiments import Flags, corruption_experiment, dual_experiment
from icl_tasks.harness.inputs import FOR_TABLES, dataset_for
from icl_tasks.harness.metaicl import Checkpoint, find_checkpoint, warn_of_misuse, with_base_model
from icl_tasks.harness.served import NO_WINDOW, view_writer
from icl_tasks.harness.tokenizer import ModelView, view_model
from icl_tasks.harness.vocabulary import VocabularyCheck
from icl_tasks.protocol.dual import DualExperiment
from icl_tasks.protocol.experiment import Experiment, Trial
from icl_tasks.protocol.frames import ChatFrame
from icl_tasks.protocol.layout import Layout
from icl_tasks.protocol.scorers import most_likely
from icl_tasks.protocol.settings import Settings, parse_settings
from icl_tasks.protocol.styles import paper_style
from icl_tasks.results.record import Record
from icl_tasks.results.redaction import digest, without_secrets

_OF_OWN_DATA = {"data", "data_name", *FOR_TABLES}
_OF_CORRUPTION = {"separator", "overflow", "max_input_tokens", "calibration", "ood_corpus"}
_OF_FINETUNING = {"ft_lr", "ft_method"}
_OF_ONE_METHOD = {"max_gen_toks": "generate", "flip_at": "curve", "vector_from": "task_vector"}
_POOL_SAMPLE = 256
_UNREAD = {  # by the task's dual setting
    None: {"dual_labels", *_OF_FINETUNING},
    "zsl": {"seeds", "dual_labels", *_OF_FINETUNING, *_OF_CORRUPTION},
    "icl": {*_OF_FINETUNING, *_OF_CORRUPTION},
    "ft": _OF_CORRUPTION,
}


@dataclass(frozen=True)
class Setup:
    """A task that is ready to make prompts."""

    task: TaskId
    settings: Settings
    flags: Flags
    model: ModelView
    experiment: Experiment | DualExperiment
    checkpoint: Checkpoint | None

    def trials(self, query: Example) -> list[Trial]:
        """The query's trial under each seed."""
        experiment, settings, scorer = self.experiment, self.settings, self.task.scorer
        trials = experiment.trials(query)
        for trial in trials:
            self._check_vocabulary(trial.query)
        longest = max(p.length for t in trials for p in (t.prompt, *t.prompt.content_free))
        if longest > self.model.window and self.model.window_is_certain:
            raise IclError(
                f"icl_max_length={settings.max_length} lets a prompt of {self.task.name} grow "
                f"to {longest} tokens, and the model would cut it to its window of "
                f"{self.model.window}. Lower icl_max_length, or leave it unset."
            )
        summed = (settings.score, settings.calibration) == ("sum", "none")
        if (
            summed
            and query.options
            and scorer.judge is most_likely
            and scorer.direction == "direct"
        ):
            tokenizer = self.model.tokenizer
            refusals.check_summed_options(self.task, experiment.dataset, trials[0], tokenizer)
        return trials

    @cached_property
    def _check_vocabulary(self) -> VocabularyCheck:
        return VocabularyCheck(self.experiment.dataset, self.model.tokenizer)

    def pool_texts(self) -> list[str]:
        """Writes out a sample of the pool, each row alone. It is the same for every variant."""
        plain = replace(self.task, variant="gold_labels")
        dataset = dataset_for(plain, self.settings)
        style = paper_style("newline", free_answers=dataset.kind == "free_answer")
        layout = Layout(plain.scorer.direction, style, None, self.model.tokenizer)
        rows = (dataset.pool[i] for i in RandomState(0).permutation(len(dataset.pool)))
        return [layout.demonstration(row, first=True).text for row in islice(rows, _POOL_SAMPLE)]

    def vector_name(self, seed: int) -> str:
        """Names the task vectors of a seed, by all that decides them besides the model."""
        return f"{self._vector_stem}-seed{seed}"

    @cached_property
    def _vector_stem(self) -> str:
        task, conditions = self.task, digest(self.record.portable())[:8]
        return f"{task.name}-{task.variant}-k{self.experiment.k}-{conditions}"

    @cached_property
    def record(self) -> Record:
        """All that decides a score besides the model and k, with defaults filled in."""
        task, experiment = self.task, self.experiment
        unread = _UNREAD[task.setting] | (set() if task.dataset == CUSTOM else _OF_OWN_DATA)
        unread |= {name for name, method in _OF_ONE_METHOD.items() if method != task.method}
        unread |= {"request"}  # it is recorded without its secrets
        window = None if experiment.window == NO_WINDOW else experiment.window
        return Record.model_validate(
            {
                "version": VERSION,
                "dataset": task.dataset,
                **self._experiment_record(),
                **self.settings.record(unread, seeds=experiment.seeds, max_length=window),
                **self.model.record(),
                **experiment.dataset.describe(),
                **(self.checkpoint.record(task) if self.checkpoint else {}),
            }
        )

    def _experiment_record(self) -> dict[str, Any]:
        if isinstance(experiment := self.experiment, DualExperiment):
            return {"setting": experiment.setting}
        record: dict[str, Any] = {"variant": self.task.variant, "method": self.task.method}
        if experiment.variant.version != 1:
            record["variant_version"] = experiment.variant.version
        if (own := experiment.variant).source_sha256:
            record["variant_sha256"], record["variant_summary"] = own.source_sha256, own.summary
            record["variant_label"], record["variant_baseline"] = own.label, own.baseline
        if experiment.corpus:
            record["corpus_sha256"] = experiment.corpus.sha256()
        if experiment.encoder:
            record["encoder_sha256"] = experiment.encoder.identity
        if experiment.vary == "format":
            record["formats"] = [str(experiment.style(seed)) for seed in experiment.seeds]
        if experiment.format.layout.instruction:
            record["instruction"] = experiment.instruction
        if self.flags.system_instruction:
            record["system_instruction"] = self.flags.system_instruction
        if isinstance(frame := experiment.format.frame, ChatFrame):
            record["chat_template_sha256"] = hashlib.sha256(frame.probe().encode()).hexdigest()
            record["fewshot_as_multiturn"] = self.flags.multiturn
            if isinstance(frame.render, FixedDate) and frame.render.shows_date:
                record["chat_date"] = DATE.date().isoformat()
        if self.settings.request:
            record["icl_request"] = without_secrets(self.settings.request)
        return record


def set_up(task: TaskId, metadata: Mapping[str, Any], flags: Flags) -> Setup:
    """Loads a task's data and tokenizer. `metadata` is the model's arguments and `--metadata`."""
    settings = parse_settings(metadata)
    if task.method == "task_vector":
        task = replace(task, variant=settings.vector_from)
    for name, method in _OF_ONE_METHOD.items():
        if name in settings.model_fields_set and task.method != method:
            warn_once(f"Only the tasks of the method {method} read icl_{name}. Others ignore it.")
    refusals.check_flags(task, settings, flags)
    if task.dataset == CUSTOM and "max_input_tokens" not in settings.model_fields_set:
        settings = settings.model_copy(update={"max_input_tokens": None})
    dataset = dataset_for(task, settings)
    refusals.check_kind(task, settings, dataset)
    if task.scorer.writes:
        refusals.warn_of_line_breaks(dataset)
    if checkpoint := find_checkpoint(metadata):
        warn_of_misuse(checkpoint, task, settings.separator)
    model = (view_writer if task.scorer.writes else view_model)(with_base_model(metadata))
    if model.window == NO_WINDOW:
        refusals.check_nothing_counted(settings)
        settings = settings.model_copy(update={"max_input_tokens": None})
    build = dual_experiment if task.setting else corruption_experiment
    experiment = build(task, dataset, settings, flags, model)
    return Setup(task, settings, flags, model, experiment, checkpoint)
