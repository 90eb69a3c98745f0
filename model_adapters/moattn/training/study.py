"""Trains and scores whatever a folder still lacks, and gives Dai et al.'s two tables."""

import sys
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError

from icl_tasks.errors import IclError
from icl_tasks.experiments.momentum import Eta, MomentumResults, write_momentum
from icl_tasks.files import sha256_of, staged
from model_adapters.moattn.training.comparison import compare_accuracy, compare_perplexity
from model_adapters.moattn.training.corpus import TokenisedCorpus, write_corpus
from model_adapters.moattn.training.folder import Folder, Twin
from model_adapters.moattn.training.loop import Training
from model_adapters.moattn.training.machine import Machine
from model_adapters.moattn.training.models import check_pretrained, initial_model, starting_model
from model_adapters.moattn.training.recipe import SCORING, Recipe
from model_adapters.moattn.training.scoring import LOSSES, Records, Scores, score, task_records
from model_adapters.moattn.training.sources import TextSource


@dataclass(frozen=True)
class TwinStudy:
    """What to train: for each seed, one plain model and one twin for each eta."""

    recipe: Recipe
    sources: Sequence[TextSource]
    seeds: Sequence[int]
    etas: Sequence[Eta]
    folder: Folder

    def unfinished(self) -> list[Twin]:
        twins = (Twin(seed, eta) for seed in self.seeds for eta in (None, *self.etas))
        return [twin for twin in twins if not self.folder.model(twin).exists()]


def train_twins(study: TwinStudy, machine: Machine) -> MomentumResults | None:
    """Trains in all processes. The first also prepares and scores, and only it has results."""
    leads = machine.processes.is_main_process
    settings = _settings(study) if leads else {}
    with study.folder.claimed(settings) if leads else nullcontext():
        records = _prepare(study, machine) if leads else {}
        machine.processes.wait_for_everyone()
        training = Training(study.recipe, TokenisedCorpus.open(study.folder.corpus), machine)
        try:
            for twin in study.unfinished():
                _train(twin, study.folder, training)
            machine.processes.destroy_process_group()
            return _conclude(study, training, settings, records) if leads else None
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


def _prepare(study: TwinStudy, machine: Machine) -> Records:
    recipe, folder = study.recipe, study.folder
    if not folder.corpus.exists():
        with staged(folder.corpus) as part:
            write_corpus(part, study.sources, recipe)
    corpus = TokenisedCorpus.open(folder.corpus)
    print(
        f"Each model sees {recipe.tokens:,} tokens, in {recipe.tokens / len(corpus.training):.2g} "
        f"epochs over {len(corpus.training):,}. {corpus.held_out[:, 1:].size:,} are held out.",
        file=sys.stderr,
    )
    records = task_records(recipe, corpus)
    for twin in study.unfinished():
        folder.hold_to("conditions.json", _conditions(recipe, corpus, machine))
        if not folder.initial(twin.seed).exists():
            with staged(folder.initial(twin.seed), SafetensorError) as part:
                initial_model(recipe, corpus.tokenizer, twin.seed).save_pretrained(part)
    return records


def _conditions(recipe: Recipe, corpus: TokenisedCorpus, machine: Machine) -> dict[str, Any]:
    """What twins must share, though a finished folder can be scored anywhere."""
    always = {"precision": str(machine.precision), "training_tokens": len(corpus.training)}
    of_draws = {
        "device": machine.device.type,
        "batch_size": min(machine.batch_size, recipe.batch),
        "processes": machine.processes.num_processes,
    }
    return always | of_draws if recipe.dropout else always


def _train(twin: Twin, folder: Folder, training: Training) -> None:
    model = starting_model(folder.initial(twin.seed), twin)
    losses = training.run(model, twin, folder.checkpoint(twin))
    if training.machine.processes.is_main_process:
        with staged(folder.model(twin), SafetensorError) as part:
            model.save_pretrained(part)
            training.corpus.tokenizer.save_pretrained(part)
            (part / LOSSES).write_text("".join(f"{loss}\n" for loss in losses))
        folder.checkpoint(twin).unlink(missing_ok=True)


def _conclude(
    study: TwinStudy, training: Training, settings: dict[str, Any], records: Records
) -> MomentumResults:
    def scores(eta: Eta | None) -> list[Scores]:
        return [score(Twin(seed, eta), study.folder, records, training) for seed in study.seeds]

    plain, twins = scores(None), {eta: scores(eta) for eta in study.etas}
    corpus = training.corpus
    sizes = {"training_tokens": len(corpus.training), "held_out_windows": len(corpus.held_out)}
    results = MomentumResults(
        seeds=tuple(study.seeds),
        settings=settings | sizes | {"tasks": records},
        perplexity=compare_perplexity(plain, twins),
        accuracy=compare_accuracy(plain, twins, {t: r["dataset"] for t, r in records.items()}),
    )
    write_momentum(study.folder.path, results)
    return results
