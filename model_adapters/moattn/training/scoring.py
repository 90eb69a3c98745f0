"""Measures a trained model in float32. Each measure is kept in the model's folder."""

import math
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from lm_eval.api.registry import get_model

import icl_tasks
from icl_tasks.analysis.intervals import score_table
from icl_tasks.data.example import Example
from icl_tasks.errors import IclError
from icl_tasks.files import staged
from icl_tasks.harness.catalogue import CUSTOM, find_task
from icl_tasks.harness.experiments import Flags
from icl_tasks.harness.registration import register
from icl_tasks.harness.setup import Setup, set_up
from icl_tasks.protocol.metrics import Values
from icl_tasks.results.record import Record
from icl_tasks.results.redaction import digest
from icl_tasks.results.samples import predictions_of
from model_adapters.moattn.training.corpus import TokenIds, TokenisedCorpus
from model_adapters.moattn.training.folder import Folder, Twin
from model_adapters.moattn.training.loop import Training, summed_loss
from model_adapters.moattn.training.models import load
from model_adapters.moattn.training.recipe import Recipe

LOSSES = "losses.txt"
_LAST_SHARE = 0.05

Records = Mapping[str, Mapping[str, Any]]
"""For each task, all that decides a score besides the model."""


@dataclass(frozen=True)
class Scores:
    """What was measured of one trained model."""

    perplexity: Mapping[str, float]
    correct: Mapping[str, Values]
    """For each task, a table of demonstration seeds by examples."""


def task_records(recipe: Recipe, corpus: TokenisedCorpus) -> Records:
    """Loads the tasks and tries their prompts, so that they fail before any training."""
    metadata = {"tokenizer": corpus.tokenizer, "max_length": recipe.window}
    records = {}
    for name in recipe.tasks:
        task = find_task(name)
        if task.setting or task.dataset == CUSTOM:
            raise IclError(
                f"icl-eval train cannot score {name}. Leave it out of tasks, and run it on the "
                "trained models with lm_eval."
            )
        setup = set_up(task, metadata, Flags(recipe.num_fewshot))
        queries = setup.experiment.queries[: recipe.limit]
        _check_fit(setup, queries)
        records[name] = setup.record.portable() | {"k": setup.flags.k, "examples": len(queries)}
    return records


def _check_fit(setup: Setup, queries: Sequence[Example]) -> None:
    """Tries each query alone. If it fits so, it has a prompt, since demonstrations make way."""
    alone = replace(setup.experiment, k=0)
    try:
        setup.trials(queries[0])
        for query in queries:
            alone.trial(query, alone.seeds[0])
    except IclError as error:
        raise IclError(
            f"{setup.task.name}: {error} In icl-eval train, raise window or change tasks."
        ) from None


def score(twin: Twin, output: Folder, records: Records, training: Training) -> Scores:
    """Measures a twin. The model is loaded only if some measure is not yet stored."""
    recipe, machine, folder = training.recipe, training.machine, output.model(twin)

    @cache
    def model() -> Any:
        print(f"Measuring {twin.name}", file=sys.stderr)
        return load(folder).to(machine.device)

    def held_out() -> Values:
        measure = partial(held_out_loss, model(), training.corpus.held_out, machine.batch_size)
        return np.array([measure(length) for length in recipe.lengths])

    def correct(task: str) -> Values:
        register()
        back_end = get_model("hf-icl" if twin.eta is None else "moattn")
        lm = back_end(model(), tokenizer=training.corpus.tokenizer, max_length=recipe.window)
        return _correct(lm, task, recipe)

    losses = np.loadtxt(folder / LOSSES, ndmin=1)
    perplexity = {"training": math.exp(losses[-math.ceil(_LAST_SHARE * len(losses)) :].mean())}
    for length, loss in zip(recipe.lengths, _kept(folder, "held_out", held_out), strict=True):
        perplexity[f"held-out, {length:,}"] = math.exp(loss)
    tables = {
        task: _kept(folder, f"{task}-{digest(record)[:16]}", partial(correct, task))
        for task, record in records.items()
    }
    return Scores(perplexity, tables)


@torch.no_grad()
def held_out_loss(model: Any, windows: TokenIds, batch_size: int, length: int) -> float:
    """The mean loss with each window cut into pieces of `length`. The targets never change."""
    total = sum(
        summed_loss(model, windows[row : row + batch_size, start : start + length + 1]).item()
        for row in range(0, len(windows), batch_size)
        for start in range(0, windows.shape[1] - 1, length)
    )
    return total / windows[:, 1:].size


def _correct(lm: Any, task: str, recipe: Recipe) -> Values:
    found = icl_tasks.evaluate(lm, task, num_fewshot=recipe.num_fewshot, limit=recipe.limit)
    record = Record.model_validate(found.raw["configs"][task]["metadata"])
    return score_table(predictions_of(found.raw["samples"][task], record), "acc")


def _kept(folder: Path, name: str, measure: Callable[[], Values]) -> Values:
    path = folder / "scores" / f"{name}.npy"
    if not path.exists():
        values = measure()
        with staged(path) as part, part.open("wb") as file:
            np.save(file, values)
    return np.asarray(np.load(path))
