"""Finds the runs that were made exactly as a published score was, and sets the two side by side."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from statistics import fmean

import numpy as np
from pydantic import BaseModel

from icl_tasks.analysis.effects import average
from icl_tasks.analysis.intervals import Interval
from icl_tasks.analysis.pairing import ScoreTable
from icl_tasks.data.spec import dataset_specs
from icl_tasks.data.yaml_file import YamlSchema, read_validated
from icl_tasks.harness.catalogue import suites
from icl_tasks.report.caveats import Caveats, gather_caveats
from icl_tasks.report.runs import SEEDS, Run
from icl_tasks.results.comparable import settings_of

_COMMIT = re.compile(r"[0-9a-f]{40}")
"""What identifies weights from the Hub. A local folder of the same name has a longer hash."""


class PublishedCell(BaseModel, frozen=True, extra="forbid"):
    model: str
    method: str
    k: int
    datasets: str
    mean: float
    worst: float | None = None


class PublishedTable(YamlSchema):
    """`published_scores.yaml`, which explains its keys."""

    source: str
    seeds: list[int]
    window: int
    settings: dict[str, str | int]
    models: dict[str, list[str]]
    datasets: dict[str, list[str]]
    cells: list[PublishedCell]

    def datasets_of(self, cell: PublishedCell) -> list[str]:
        return [own for name in self.datasets[cell.datasets] for own in suites().get(name, [name])]


@dataclass(frozen=True)
class Replication:
    """Our score and the published one, as fractions. A worst seed needs demonstrations."""

    model: str
    method: str
    k: int
    datasets: Mapping[str, int]
    score: Interval
    published: float
    worst_seed: float | None
    """The mean of each dataset's worst seed."""
    published_worst_seed: float | None
    source: str
    caveats: Caveats


@cache
def published_table() -> PublishedTable:
    path = Path(__file__).with_name("published_scores.yaml")
    return read_validated(path, PublishedTable, "published scores")


def replications_of(runs: Sequence[Run]) -> tuple[Replication, ...]:
    """Gives each published cell for which one model has all the datasets and seeds."""
    table = published_table()
    filed: dict[tuple[str, str, int], dict[str, list[Run]]] = defaultdict(lambda: defaultdict(list))
    for run in runs:
        if (model := _published_model(run, table)) and _is_as_published(run, table):
            filed[model, run.record.method, run.result.k][run.model].append(run)
    return tuple(
        found
        for cell in table.cells
        for own in filed[cell.model, cell.method, cell.k].values()
        if (found := _replication(cell, own, table))
    )


def _published_model(run: Run, table: PublishedTable) -> str | None:
    """Names the paper's model that the run is of: the Hub's weights, unchanged and unrounded."""
    identity, record = run.result.model_identity, run.record
    arguments = identity.get("arguments", {})
    unchanged = (
        identity.get("back_end") == "hf"
        and arguments.keys() <= {"pretrained", "dtype", "max_length"}
        and _COMMIT.fullmatch(identity.get("weights", {}).get("pretrained", ""))
        and not (run.result.in_half_precision or record.adds_special_tokens)
    )
    used = {arguments.get("pretrained"), record.tokenizer}
    return next((m for m, names in table.models.items() if unchanged and used <= {*names}), None)


def _is_as_published(run: Run, table: PublishedTable) -> bool:
    result, record = run.result, run.record
    settings = {k: v for k, v in settings_of(result).items() if k not in (SEEDS, "version")}
    spec = dataset_specs().get(record.dataset)
    return (
        record.variant == ("gold_labels" if result.k else "no_demos")
        and settings == table.settings
        and record.icl_max_length == table.window
        and not (record.instruction or record.template_sha256)
        and record.data_as_published is not False
        and spec is not None
        and spec.published is not None
        and result.example_count == spec.published.evaluation.examples
    )


def _replication(
    cell: PublishedCell, runs: Sequence[Run], table: PublishedTable
) -> Replication | None:
    used = {}
    for dataset in table.datasets_of(cell):
        own = [run for run in runs if run.record.dataset == dataset]
        own.sort(key=lambda run: (run.result.predictions is None, -len(run.record.icl_seeds)))
        if not (chosen := _with_each_seed_once(own, table.seeds) if cell.k else own[:1]):
            return None
        used[dataset] = chosen
    scores = [_joined(own) for own in used.values()]
    worst = [score.table.mean(axis=1).min() for score in scores if score.table is not None]
    return Replication(
        runs[0].model,
        cell.method,
        cell.k,
        {dataset: own[0].result.example_count for dataset, own in used.items()},
        average(scores),
        cell.mean / 100,
        fmean(worst) if cell.k and len(worst) == len(scores) else None,
        None if cell.worst is None else cell.worst / 100,
        table.source,
        gather_caveats(run for own in used.values() for run in own),
    )


def _with_each_seed_once(runs: Sequence[Run], seeds: Sequence[int]) -> list[Run]:
    """Picks runs that have the seeds between them: one run, or several if it went seed by seed."""
    missing, chosen = set(seeds), []
    for run in runs:
        if (own := set(run.record.icl_seeds)) <= missing:
            missing -= own
            chosen.append(run)
    return [] if missing else chosen


def _joined(runs: Sequence[Run]) -> ScoreTable:
    """Joins one dataset's runs, in the paper's metric. Seeds are sorted, as datasets share them."""
    scores = [run.score_in("macro_f1" if run.kind == "classification" else "acc") for run in runs]
    mean = fmean([score.mean for score in scores], [len(run.record.icl_seeds) for run in runs])
    tables = [score.table for score in scores if score.table is not None]
    if len(tables) < len(scores):
        return ScoreTable(mean)
    seeds = [seed for run in runs for seed in run.record.icl_seeds]
    return ScoreTable(mean, np.concatenate(tables)[np.argsort(seeds)])
