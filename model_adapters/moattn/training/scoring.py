"""Measures trained models in float32, and compares each twin with the plain model of its seed."""

import math
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np
import torch

import icl_tasks
from icl_tasks.analysis.intervals import interval_of, score_table
from icl_tasks.analysis.pairing import Examples, PairedSum, ScoreTable, over_datasets, paired_sum
from icl_tasks.data.names import CUSTOM
from icl_tasks.errors import IclError
from icl_tasks.experiments.momentum import Eta, TwinComparison
from icl_tasks.files import staged
from icl_tasks.harness.catalogue import find_task
from icl_tasks.harness.setup import Flags, set_up
from icl_tasks.protocol.metrics import Values
from icl_tasks.results.record import Record
from icl_tasks.results.redaction import digest
from icl_tasks.results.samples import predictions_of
from model_adapters.hf_icl import SharedPrefixLM
from model_adapters.moattn.lm import MoAttnLM
from model_adapters.moattn.training.corpus import TokenIds, TokenisedCorpus
from model_adapters.moattn.training.folder import Twin
from model_adapters.moattn.training.loop import Machine, summed_loss
from model_adapters.moattn.training.models import load
from model_adapters.moattn.training.recipe import TASK_PREFIX, Recipe

LOSSES = "losses.txt"
_LAST_SHARE = 0.05

Records = Mapping[str, Mapping[str, Any]]
"""For each task, all that decides a score besides the model."""


class Scores(NamedTuple):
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
        if not task.scorer.ranked or task.dataset == CUSTOM:
            raise IclError(
                f"icl-eval train cannot score {name}. Leave it out of tasks, and run it on the "
                "trained models with lm_eval."
            )
        setup = set_up(task, metadata, Flags(recipe.num_fewshot))
        queries = setup.experiment.queries[: recipe.limit]
        alone = replace(setup.experiment, k=0)  # a query that fits so has a prompt at any k
        try:
            setup.trials(queries[0])
            for query in queries:
                alone.trial(query, alone.seeds[0])
        except IclError as error:
            raise IclError(
                f"{name}: {error} In icl-eval train, raise window or change tasks."
            ) from None
        records[name] = setup.record.portable() | {"k": setup.k, "examples": len(queries)}
    return records


def score(
    twin: Twin, recipe: Recipe, corpus: TokenisedCorpus, records: Records, machine: Machine
) -> Scores:
    """Measures a twin, and keeps each measure in its folder. It is loaded only if need be."""

    @cache
    def model() -> Any:
        print(f"Measuring {twin.name}", file=sys.stderr)
        return load(twin.folder).to(machine.device)

    def held_out() -> Values:
        measure = partial(held_out_loss, model(), corpus.held_out, machine.batch_size)
        return np.array([measure(length) for length in recipe.lengths])

    def correct(task: str) -> Values:
        back_end = SharedPrefixLM if twin.eta is None else MoAttnLM
        lm = back_end(model(), tokenizer=corpus.tokenizer, max_length=recipe.window)
        raw = icl_tasks.evaluate(lm, task, num_fewshot=recipe.num_fewshot, limit=recipe.limit).raw
        record = Record.model_validate(raw["configs"][task]["metadata"])
        return score_table(predictions_of(raw["samples"][task], record), "acc")

    losses = np.loadtxt(twin.folder / LOSSES, ndmin=1)
    perplexity = {"training": math.exp(losses[-math.ceil(_LAST_SHARE * len(losses)) :].mean())}
    for length, loss in zip(recipe.lengths, _kept(twin, "held_out", held_out), strict=True):
        perplexity[f"held-out, {length:,}"] = math.exp(loss)
    tables = {
        task: _kept(twin, f"{task}-{digest(record)[:16]}", partial(correct, task))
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


def _kept(twin: Twin, name: str, measure: Callable[[], Values]) -> Values:
    path = twin.folder / "scores" / f"{name}.npy"
    if not path.exists():
        values = measure()
        with staged(path) as part, part.open("wb") as file:
            np.save(file, values)
    return np.asarray(np.load(path))


def compare_perplexity(
    eta: Eta, plain: Sequence[Scores], momentum: Sequence[Scores]
) -> Iterator[TwinComparison]:
    """Compares each text. Each side has one model for each training seed."""
    for text in plain[0].perplexity:
        without, with_it = (tuple(s.perplexity[text] for s in side) for side in (plain, momentum))
        yield TwinComparison(measure=text, eta=eta, plain=without, momentum=with_it)


def compare_accuracy(
    eta: Eta, plain: Sequence[Scores], momentum: Sequence[Scores], records: Records
) -> Iterator[TwinComparison]:
    """Compares each task, and then their average."""

    def row(measure: str, means: Any, gains: Sequence[PairedSum]) -> TwinComparison:
        gain = interval_of(over_datasets(gains))
        bounds = None if gain.low is None or gain.high is None else (gain.low, gain.high)
        return TwinComparison(
            measure=measure, eta=eta, plain=means[0], momentum=means[1], interval=bounds
        )

    means, gains = [], []
    for task, record in records.items():
        # By side, training seed, demonstration seed and example.
        correct = np.array([[s.correct[task] for s in side] for side in (plain, momentum)])
        examples = Examples(record["dataset"], correct.shape[-1])
        sides = [ScoreTable(side.mean(), side.mean(axis=0), examples=examples) for side in correct]
        means.append(correct.mean(axis=(2, 3)))
        gains.append(paired_sum([-1, 1], sides))
        yield row(task.removeprefix(TASK_PREFIX), means[-1], gains[-1:])
    if len(records) > 1:
        yield row("average", np.apply_along_axis(fmean, 0, means), gains)
