"""Trains and scores whatever a folder still lacks, and gives Dai et al.'s two tables."""

import sys
from collections.abc import Sequence
from contextlib import nullcontext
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
from model_adapters.moattn.training.folder import CORPUS, Twin, claimed, hold_to
from model_adapters.moattn.training.loop import Learner, Machine
from model_adapters.moattn.training.models import check_pretrained, initial_model, load
from model_adapters.moattn.training.recipe import SCORING, Recipe
from model_adapters.moattn.training.sources import TextSource


def train_twins(
    recipe: Recipe,
    sources: Sequence[TextSource],
    seeds: Sequence[int],
    etas: Sequence[Eta],
    output: Path,
    machine: Machine,
) -> MomentumResults | None:
    """Trains, for each seed, one plain model and one twin for each eta.

    All processes train. The first also prepares and scores, and only it has results.
    """
    twins = [Twin(output, seed, eta) for seed in seeds for eta in (None, *etas)]
    leads = machine.processes.is_main_process
    settings = _settings(recipe, sources) if leads else {}
    with claimed(output, settings) if leads else nullcontext():
        tasks = _prepare(recipe, sources, twins, machine) if leads else {}
        machine.processes.wait_for_everyone()
        corpus = TokenisedCorpus(output / CORPUS)
        try:
            for twin in [twin for twin in twins if not twin.folder.exists()]:
                _train(twin, recipe, corpus, machine)
            machine.processes.destroy_process_group()
            if not leads:
                return None
            scores: dict[Eta | None, list[scoring.Scores]] = {eta: [] for eta in (None, *etas)}
            for twin in twins:
                scores[twin.eta].append(scoring.score(twin, recipe, corpus, tasks, machine))
        except torch.OutOfMemoryError:
            raise IclError(
                f"{machine.device} ran out of memory with --batch_size {machine.batch_size}. "
                "Lower it and run the command again. The recipe's batch stays as it is."
            ) from None
        pairs = [(eta, scores[None], scores[eta]) for eta in etas]
        sizes = {"training_tokens": len(corpus.training), "held_out_windows": len(corpus.held_out)}
        results = MomentumResults(
            seeds=tuple(seeds),
            settings=settings | sizes | {"tasks": tasks},
            perplexity=tuple(row for pair in pairs for row in scoring.compare_perplexity(*pair)),
            accuracy=tuple(row for pair in pairs for row in scoring.compare_accuracy(*pair, tasks)),
        )
        write_momentum(output, results)
        return results


def _settings(recipe: Recipe, sources: Sequence[TextSource]) -> dict[str, Any]:
    """All that decides the weights, besides seed, eta and machine."""
    if recipe.pretrained:
        check_pretrained(recipe.pretrained, recipe.window)
    settings = recipe.model_dump(mode="json", exclude=SCORING)
    for key in ("pretrained", "tokenizer"):
        if isinstance(name := settings[key], str) and Path(name).is_dir():
            files = sorted(filter(Path.is_file, Path(name).glob("[!.]*")))
            settings[key] = {name: sha256_of(*files)}
    names: dict[str, str] = {}
    for source in sources:
        if (identity := source.identity()) in names:
            raise IclError(
                f"--data has the same text twice, in {names[identity]} and {source}. Leave one out."
            )
        names[identity] = str(source)
    return settings | {"data": {name: identity for identity, name in names.items()}}


def _prepare(
    recipe: Recipe, sources: Sequence[TextSource], twins: Sequence[Twin], machine: Machine
) -> scoring.Records:
    """Writes the corpus and the initial weights, and gives the tasks' records."""
    output = twins[0].output
    if not (output / CORPUS).exists():
        with staged(output / CORPUS) as part:
            write_corpus(part, sources, recipe)
    corpus = TokenisedCorpus(output / CORPUS)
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
    for twin in (twin for twin in twins if not twin.folder.exists()):
        hold_to(output / "conditions.json", conditions)
        if not twin.initial.exists():
            with staged(twin.initial, SafetensorError) as part:
                initial_model(recipe, corpus.tokenizer, twin.seed).save_pretrained(part)
    return records


def _train(twin: Twin, recipe: Recipe, corpus: TokenisedCorpus, machine: Machine) -> None:
    model = load(twin.initial)
    model = model if twin.eta is None else with_momentum(model, twin.eta, seed=twin.seed)
    learner = Learner(model, recipe, machine)
    learner.train(corpus, twin)
    if machine.processes.is_main_process:
        with staged(twin.folder, SafetensorError) as part:
            model.save_pretrained(part)
            corpus.tokenizer.save_pretrained(part)
            (part / scoring.LOSSES).write_text("".join(f"{loss}\n" for loss in learner.losses))
        twin.checkpoint.unlink(missing_ok=True)
