"""Finds the runs that were made exactly as a published score was, and sets the two side by side."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from functools import cache
from pathlib import Path
from statistics import fmean
from typing import Any

from pydantic import BaseModel

from icl_tasks.analysis.estimator import COLUMNS, Estimate
from icl_tasks.analysis.runs import SEEDS, Run, parts_of, runs_of
from icl_tasks.analysis.table import Runs
from icl_tasks.data.spec import dataset_specs
from icl_tasks.data.yaml_file import YamlSchema, read_validated
from icl_tasks.harness.catalogue import suites
from icl_tasks.report import wording as words
from icl_tasks.report.document import Cell, Section, Table, section
from icl_tasks.results.comparable import settings_of

_MOST_NAMED = 6
_COLUMNS = ("model", "method", "k", *COLUMNS, "published", "worst_seed", "published_worst_seed")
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
        return [one for name in self.datasets[cell.datasets] for one in suites().get(name, [name])]


@cache
def published_table() -> PublishedTable:
    path = Path(__file__).with_name("published_scores.yaml")
    return read_validated(path, PublishedTable, "published scores")


@section("published", published=_COLUMNS)
def published(runs: Runs) -> Section:
    table, entries, frame, rows, named = published_table(), [], [], [], {}
    for cell, score in _replications(runs, table):
        tables = [run.score().table for run in score.runs]
        worst = [scores.mean(axis=1).min() for scores in tables if scores is not None]
        entry: dict[str, Any] = {
            "model": score.runs[0].model,
            "method": cell.method,
            "k": cell.k,
            "published": cell.mean / 100,
            "worst_seed": fmean(worst) if cell.k and len(worst) == len(tables) else None,
            "published_worst_seed": None if cell.worst is None else cell.worst / 100,
        }
        basis = {"datasets": score.datasets, "source": table.source, "marks": score.caveats}
        entries.append(entry | basis | {"score": score.interval})
        frame.append(entry | score.row())
        rows.append(_row(entry, score))
        if 1 < len(score.datasets) <= _MOST_NAMED:
            names = ", ".join(score.datasets)
            named[cell.datasets] = f" The {words.scope(score.datasets)} are {names}."
    note = (
        f"Published in {table.source}. A score is macro-F1 for classification and accuracy for "
        "multiple choice, averaged over seeds and then over datasets. The worst seed is taken on "
        f"each dataset.{''.join(named.values())}"
    )
    headers = ("Model", "Ours", "Published", "Difference", "Worst seed", "Published worst")
    parts = [Table("Ours beside the published scores", headers, rows, [note])] if rows else []
    lead = (
        "These runs have the model, the data, the seeds and the settings of a published score, and "
        "are on the whole evaluation sets."
    )
    data, frames = {"published": entries}, {"published": frame}
    return Section("published", "Published scores", lead, parts, parts, data, frames)


def _replications(runs: Runs, table: PublishedTable) -> Iterator[tuple[PublishedCell, Estimate]]:
    """Gives each published cell for which one model has all the datasets, in the paper's metric."""
    of_paper = runs_of(run.result for run in runs.rows if _published_model(run, table))
    filed: dict[object, dict[str, dict[str, Run]]] = defaultdict(lambda: defaultdict(dict))
    for run in sorted([*of_paper, *parts_of(of_paper)], key=lambda r: not r.result.predictions):
        if _is_as_published(run, table):
            cell = _published_model(run, table), run.record.method, run.result.k
            filed[cell][run.model].setdefault(run.record.dataset, run)
    for row in table.cells:
        for by_dataset in filed[row.model, row.method, row.k].values():
            if by_dataset.keys() >= {*(names := table.datasets_of(row))}:
                yield row, Estimate.of(*(by_dataset[name] for name in names))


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
        and (not result.k or sorted(record.icl_seeds) == sorted(table.seeds))
        and record.icl_max_length == table.window
        and not (record.instruction or record.template_sha256)
        and record.data_as_published is not False
        and spec is not None
        and spec.published is not None
        and result.example_count == spec.published.evaluation.examples
    )


def _row(entry: Mapping[str, Any], score: Estimate) -> list[Cell]:
    demos = f"k = {entry['k']}" if entry["k"] else "no demonstrations"
    about = f"{entry['method']}, {demos}, {words.scope(score.datasets)}"
    worst = (entry["worst_seed"], entry["published_worst_seed"])
    return [
        Cell(entry["model"], about, caveats=score.caveats),
        words.score_cell(score.interval),
        words.points_cell(entry["published"]),
        words.points_cell(score.interval.mean - entry["published"], "+"),
        *(words.number(words.points(value) if entry["k"] else "") for value in worst),
    ]
