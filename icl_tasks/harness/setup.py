"""Sets a task up from its name, its settings and the model's arguments."""

import hashlib
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice
from typing import Any, TypeVar

from numpy.random import RandomState

from icl_tasks.data.example import Dataset, Example
from icl_tasks.data.names import CUSTOM
from icl_tasks.data.spec import DatasetSpec
from icl_tasks.errors import IclError
from icl_tasks.harness import refusals
from icl_tasks.harness.catalogue import VERSION, TaskId
from icl_tasks.harness.chat import DATE, FixedDate, served_chat
from icl_tasks.harness.inputs import FOR_TABLES, corpus_for, data_name, dataset_for, spec_for
from icl_tasks.harness.instance import IclInstance
from icl_tasks.harness.metaicl import Checkpoint, find_checkpoint, warn_of_misuse, with_base_model
from icl_tasks.harness.saved import as_saved
from icl_tasks.harness.tokenizer import NO_WINDOW, ModelView, view_model, view_writer
from icl_tasks.harness.vocabulary import VocabularyCheck
from icl_tasks.protocol.embeddings import find_encoder
from icl_tasks.protocol.experiment import PAPER_SEEDS, Experiment, Trial
from icl_tasks.protocol.frames import ChatFrame, Frame, PlainFrame, Render
from icl_tasks.protocol.layout import Layout, paper_style
from icl_tasks.protocol.outcome import Outcome
from icl_tasks.protocol.pool import pool_of
from icl_tasks.protocol.prompts import Format
from icl_tasks.protocol.saved_prompt import SavedPrompt, read_prompt
from icl_tasks.protocol.selectors import SELECTORS
from icl_tasks.protocol.settings import Settings, parse_settings
from icl_tasks.protocol.tokens import Request
from icl_tasks.results.record import Record
from icl_tasks.results.redaction import without_secrets

Doc = dict[str, Any]
E = TypeVar("E", bound=Experiment)

CALIBRATION_ROWS = 24

_CONTENT_FREE = ("N/A", "", "[MASK]")
_POOL_SAMPLE = 256


@dataclass(frozen=True)
class Flags:
    """The harness's own flags that change a prompt."""

    k: int | None = None
    """None leaves it to the method."""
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
    spec: DatasetSpec | None
    """None for a user's table."""
    dataset: Dataset
    model: ModelView
    checkpoint: Checkpoint | None
    saved: SavedPrompt | None = None

    @cached_property
    def experiment(self) -> Experiment:
        return self.task.scorer.experiment(self)

    @cached_property
    def drawn(self) -> dict[int, dict[str, Any]]:
        """What an intervention has chosen for the requests of each `draw`, for the record."""
        return {}

    def build(self, kind: type[E], **overrides: Any) -> E:
        """Makes an experiment of the task's parts, but for those that its method gives."""
        task, settings, seeds = self.task, self.settings, self.chosen_seeds or PAPER_SEEDS
        if settings.vary != "demos" and len(seeds) < 2:
            raise IclError(
                f"icl_vary={settings.vary} measures the spread between seeds, and there is only "
                "one. Give icl_seeds several, or leave it unset."
            )
        uses_encoder = task.uses_demos and SELECTORS[settings.select].uses_encoder
        parts: dict[str, Any] = {
            "k": self.k if task.uses_demos else 0,
            "seeds": seeds if task.uses_demos or settings.vary == "format" else seeds[:1],
            "method": task.scorer,
            "variant": task.row,
            "format": self.format,
            "corpus": corpus_for(task, settings),
            "encoder": find_encoder(settings.encoder) if uses_encoder else None,
            "fixed": self.saved.examples(self.dataset) if self.saved and task.uses_demos else None,
            "calibration_inputs": self._calibration_inputs(),
        }
        return kind(dataset=self.dataset, settings=settings, **parts | overrides)

    def _calibration_inputs(self) -> Sequence[str]:
        if self.settings.calibration != "pool":
            return _CONTENT_FREE * (self.settings.calibration == "contextual")
        if self.saved and self.saved.calibration_inputs:
            return self.saved.calibration_inputs
        pool = pool_of(self.dataset)
        return [row.input for row in pool.in_proportion(RandomState(0))[:CALIBRATION_ROWS]]

    @property
    def k(self) -> int:
        return self.task.default_k if self.flags.k is None else self.flags.k

    @property
    def chosen_seeds(self) -> tuple[int, ...] | None:
        """Those of `icl_seeds`, or else the few-shot seed of `--seed`."""
        if self.settings.seeds is not None or (seed := self.flags.seed) is None:
            return self.settings.seeds
        if not 0 <= seed < 2**32:
            raise IclError(f"The few-shot --seed must be from 0 to 2**32 - 1, not {seed}.")
        return (seed,)

    @cached_property
    def format(self) -> Format:
        """How the task's examples become requests."""
        method, settings, system = self.task.scorer, self.settings, self.flags.system_instruction
        style = paper_style(settings.separator, free_answers=self.dataset.kind == "free_answer")
        style = (self.saved and self.saved.style) or style
        cap, instruction = settings.max_input_tokens, settings.instruction or ""
        layout = Layout(method.direction, style, cap, self.model.tokenizer, instruction)
        frame: Frame = PlainFrame(system + style.lead if system else "")
        if template := self.flags.chat_template:
            served = served_chat(template) if method.writes else None
            render, wrap = served or (FixedDate(template), str)
            frame = ChatFrame(render, system, self.flags.multiturn, method.writes, wrap)
        return Format(layout, frame, settings.max_length or self.model.window, settings.overflow)

    @cached_property
    def docs(self) -> list[Doc]:
        """The queries, as the harness's documents."""
        return [
            {"index": i, "input": q.input, "options": q.options, "answer": q.answer}
            for i, q in enumerate(self.experiment.queries)
        ]

    def fingerprint(self, index: int) -> int | None:
        """That of a document's source row, if it has one."""
        places = self.experiment.query_places
        return self.dataset.fingerprints[places[index]] if places else None

    def logged(self, trial: Trial, outcome: Outcome, run: Any = None) -> dict[str, Any]:
        """A trial's item of `doc["outcomes"]`."""
        values = self.task.scorer.values(self, trial, outcome, run)
        return vars(outcome) | {"values": values, "pool_rows": trial.pool_rows}

    def trials(self, query: Example, seeds: Collection[int] | None = None) -> list[Trial]:
        """The query's trial for each row of the result. `seeds` leaves out the other seeds."""
        experiment, settings, method = self.experiment, self.settings, self.task.scorer
        if seeds is None or not method.over_seeds:
            trials = experiment.trials(query)
        else:
            trials = [experiment.trial(query, seed) for seed in experiment.seeds if seed in seeds]
        for trial in trials:
            self._check_vocabulary(trial.query)
        longest = max(p.length for t in trials for p in (t.prompt, *t.prompt.calibration.values()))
        if longest > self.model.window and self.model.window_is_certain:
            raise IclError(
                f"icl_max_length={settings.max_length} lets a prompt of {self.task.label} grow "
                f"to {longest} tokens, and the model would cut it to its window of "
                f"{self.model.window}. Lower icl_max_length, or leave it unset."
            )
        summed = (settings.score, settings.calibration) == ("sum", "none")
        if summed and query.options and not (method.writes or method.scores_input):
            refusals.check_summed_options(self.task, self.dataset, trials[0], self.model.tokenizer)
        return trials

    def instances(
        self, requests: Sequence[Request], doc: Doc, metadata: Any, run: Any = None
    ) -> list[IclInstance]:
        """Wraps requests for a back end. `metadata` is the harness's: task, document, repeats."""
        kind: Any = self.task.scorer.request_type
        return [
            IclInstance(kind, doc, r.arguments, place, metadata, request=r, run=run, setup=self)
            for place, r in enumerate(requests)
        ]

    @cached_property
    def _check_vocabulary(self) -> VocabularyCheck:
        return VocabularyCheck(self.dataset, self.model.tokenizer)

    def pool_texts(self) -> list[str]:
        """Writes out a sample of the pool, each row alone. It is the same for every variant."""
        dataset = dataset_for(self.task.plain, self.settings)
        style = paper_style("newline", free_answers=dataset.kind == "free_answer")
        layout = Layout(self.task.scorer.direction, style, None, self.model.tokenizer)
        rows = (dataset.pool[i] for i in RandomState(0).permutation(len(dataset.pool)))
        return [self.task.scorer.row_text(row, layout) for row in islice(rows, _POOL_SAMPLE)]

    @cached_property
    def record(self) -> Record:
        """All that decides a score besides the model and k, with defaults filled in."""
        task, experiment = self.task, self.experiment
        read = task.scorer.settings.model_fields.keys() - {"request"}
        if task.dataset != CUSTOM:
            read -= {"data", "data_name", *FOR_TABLES}
        window = None if experiment.window == NO_WINDOW else experiment.window
        fields = {"dataset": task.dataset, "variant": task.variant, "method": task.method}
        fields |= self.settings.record(read, seeds=experiment.seeds, max_length=window)
        return Record.model_validate(
            {
                "version": VERSION,
                **task.scorer.record(self.settings, fields),
                **self._prompt_record(),
                **self.model.record(),
                **self.dataset.describe(),
                "evaluation_size": len(experiment.queries),
                **(self.checkpoint.record(task) if self.checkpoint else {}),
            }
        )

    def _prompt_record(self) -> dict[str, Any]:
        experiment, record = self.experiment, dict[str, Any]()
        if experiment.variant.version != 1:
            record["variant_version"] = experiment.variant.version
        if sha256 := (row := experiment.variant).source_sha256:
            record["variant_sha256"], record["variant_summary"] = sha256, row.summary
            record["variant_label"], record["variant_baseline"] = row.label, row.baseline
        if self.saved:
            record["prompt"] = self.saved.id
        if experiment.corpus:
            record["corpus_sha256"] = experiment.corpus.sha256()
        if experiment.encoder:
            record["encoder_sha256"] = experiment.encoder.identity
        if self.settings.vary == "format":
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
    task, saved = task.scorer.as_run(task, settings), None
    task, spec = replace(task, data_name=data_name(task, settings)), spec_for(task, settings)
    if task.dataset == CUSTOM and "max_input_tokens" not in settings.model_fields_set:
        settings = settings.model_copy(update={"max_input_tokens": None})
    if settings.prompt:
        saved = read_prompt(settings.prompt)
        task, settings, flags = as_saved(saved, task, settings, metadata, flags)
    if task.dataset != CUSTOM and spec:  # before any download
        if not spec.worked:  # else the method may yet change
            refusals.check_flags(task, settings, flags)
        refusals.check_kind(task, settings, task.dataset, spec.kind)
    dataset = dataset_for(task, settings)
    if saved:
        saved.check_fits(dataset, settings.prompt)
    task = task.on(dataset)
    refusals.check_flags(task, settings, flags)
    refusals.check_kind(task, settings, dataset.name, dataset.kind)
    if checkpoint := find_checkpoint(metadata):
        warn_of_misuse(checkpoint, task, settings.separator)
    model = (view_writer if task.scorer.writes else view_model)(with_base_model(metadata))
    if model.window == NO_WINDOW:
        refusals.check_nothing_counted(settings)
        settings = settings.model_copy(update={"max_input_tokens": None})
    setup = Setup(task, settings, flags, spec, dataset, model, checkpoint, saved)
    _ = setup.experiment  # for its refusals
    return setup
