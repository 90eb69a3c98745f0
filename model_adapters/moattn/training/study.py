"""Trains and scores whatever a folder still lacks, and gives Dai et al.'s two tables."""

import sys
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError

from icl_tasks.errors import IclError
from icl_tasks.experiments.momentum import Eta, MomentumResults, write_momentum
from icl_tasks.files import sha256_of, staged
from model_adapters.moattn import with_momentum
from model_adapters.moattn.training import scoring
from model_adapters.moattn.training.corpus import TokenisedCorpus, write_corpus
from model_adapters.moattn.training.folder import Folder, Twin
from model_adapters.moattn.training.loop import Learner, Machine
from model_adapters.moattn.training.models import check_pretrained, initial_model, load
from model_adapters.moattn.training.recipe import SCORING, Recipe
from model_adapters.moattn.training.sources import TextSource


@dataclass(frozen=True)
class TwinStudy:
    """What to train: for each seed, one plain model and one twin for each eta."""

    recipe: Recipe
    sources: Sequence[TextSource]
    seeds: Sequence[int]
    etas: Sequence[Eta]
    folder: Folder
    machine: Machine

    @cached_property
    def corpus(self) -> TokenisedCorpus:
        return TokenisedCorpus.open(self.folder.corpus)

    def unfinished(self) -> list[Twin]:
        twins = (Twin(seed, eta) for seed in self.seeds for eta in (None, *self.etas))
        return [twin for twin in twins if not self.folder.model(twin).exists()]


def train_twins(study: TwinStudy) -> MomentumResults | None:
    """Trains in all processes. The first also prepares and scores, and only it has results."""
    machine, leads = study.machine, study.machine.processes.is_main_process
    settings = _settings(study) if leads else {}
    with study.folder.claimed(settings) if leads else nullcontext():
        records = _prepare(study) if leads else {}
        machine.processes.wait_for_everyone()
        try:
            for twin in study.unfinished():
                _train(study, twin)
            machine.processes.destroy_process_group()
            return _compare(study, settings, records) if leads else None
        except torch.OutOfMemoryError:
            raise IclError(
                f"{machine.device} ran out of memory with --batch_size {machine.batch_size}. "
                "Lower it and run the command again. The recipe's batch stays as it is."
            ) from None


def _settings(study: TwinStudy) -> dict[str, Any]:
    """All that decides the weights, besides seed, eta and machine."""
    recipe = study.recipe
    if recipe.pretrained:
        check_pretrained(recipe.pretrained, recipe.window)
    settings = recipe.model_dump(mode="json", exclude=SCORING)
    for key in ("pretrained", "tokenizer"):
        if isinstance(name := settings[key], str) and Path(name).is_dir():
            files = sorted(filter(Path.is_file, Path(name).glob("[!.]*")))
            settings[key] = {name: sha256_of(*files)}
    names: dict[str, str] = {}
    for source in study.sources:
        if (identity := source.identity()) in names:
            raise IclError(
                f"--data has the same text twice, in {names[identity]} and {source}. Leave one out."
            )
        names[identity] = str(source)
    return settings | {"data": {name: identity for identity, name in names.items()}}


def _prepare(study: TwinStudy) -> scoring.Records:
    recipe, folder, machine = study.recipe, study.folder, study.machine
    if not folder.corpus.exists():
        with staged(folder.corpus) as part:
            write_corpus(part, study.sources, recipe)
    corpus = study.corpus
    print(
        f"Each model sees {recipe.tokens:,} tokens, in {recipe.tokens / len(corpus.training):.2g} "
        f"epochs over {len(corpus.training):,}. {corpus.held_out[:, 1:].size:,} are held out.",
        file=sys.stderr,
    )
    records = scoring.task_records(recipe, corpus)
    # Twins must share these too, though a finished folder can be scored anywhere.
    conditions = {"precision": str(machine.precision), "training_tokens": len(corpus.training)}
    if recipe.dropout:
        conditions["device"] = machine.device.type
        conditions["batch_size"] = min(machine.batch_size, recipe.batch)
        conditions["processes"] = machine.processes.num_processes
    for twin in study.unfinished():
        folder.hold_to("conditions.json", conditions)
        if not folder.initial(twin.seed).exists():
            with staged(folder.initial(twin.seed), SafetensorError) as part:
                initial_model(recipe, corpus.tokenizer, twin.seed).save_pretrained(part)
    return records


def _train(study: TwinStudy, twin: Twin) -> None:
    folder, model = study.folder, load(study.folder.initial(twin.seed))
    model = model if twin.eta is None else with_momentum(model, twin.eta, seed=twin.seed)
    learner = Learner(model, study.recipe, study.machine)
    learner.train(study.corpus, twin, folder.checkpoint(twin))
    if study.machine.processes.is_main_process:
        with staged(folder.model(twin), SafetensorError) as part:
            model.save_pretrained(part)
            study.corpus.tokenizer.save_pretrained(part)
            (part / scoring.LOSSES).write_text("".join(f"{loss}\n" for loss in learner.losses))
        folder.checkpoint(twin).unlink(missing_ok=True)


def _compare(study: TwinStudy, settings: dict[str, Any], tasks: scoring.Records) -> MomentumResults:
    corpus = study.corpus

    def scores(eta: Eta | None) -> list[scoring.Scores]:
        twins = (Twin(seed, eta) for seed in study.seeds)
        shared = study.recipe, corpus, tasks, study.machine
        return [scoring.score(twin, study.folder.model(twin), *shared) for twin in twins]

    plain = scores(None)
    pairs = [(eta, plain, scores(eta)) for eta in study.etas]
    sizes = {"training_tokens": len(corpus.training), "held_out_windows": len(corpus.held_out)}
    results = MomentumResults(
        seeds=tuple(study.seeds),
        settings=settings | sizes | {"tasks": tasks},
        perplexity=tuple(row for pair in pairs for row in scoring.compare_perplexity(*pair)),
        accuracy=tuple(row for pair in pairs for row in scoring.compare_accuracy(*pair, tasks)),
    )
    write_momentum(study.folder.path, results)
    return results
