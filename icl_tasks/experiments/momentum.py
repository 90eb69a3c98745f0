"""What plain and momentum-attention twins scored: `momentum.json`, and Dai et al.'s two tables."""

import json
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from statistics import fmean, stdev
from typing import Any, Final, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from icl_tasks.analysis.labels import printable
from icl_tasks.analysis.table import Runs
from icl_tasks.files import write_atomically
from icl_tasks.report import wording as words
from icl_tasks.report.document import Cell, Section, Table, section
from icl_tasks.versioned_json import read_versioned

FILE_NAME = "momentum.json"
VERSION = 1

LEARNED: Final = "learned"
Eta = float | Literal["learned"]
"""A fixed decay, or `LEARNED` for the form of momentum whose decays are trained."""


class TwinComparison(BaseModel):
    """One measure of the plain models and of their twins at one eta, by training seed."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    measure: str
    eta: Eta
    plain: tuple[float, ...] = Field(min_length=1)
    momentum: tuple[float, ...]
    interval: tuple[float, float] | None = None
    """The 95% interval of momentum minus plain."""

    @model_validator(mode="after")
    def _paired(self) -> Self:
        if len(self.plain) != len(self.momentum):
            raise ValueError("plain and momentum need one value for each seed")
        return self

    @property
    def differences(self) -> list[float]:
        return [twin - plain for plain, twin in zip(self.plain, self.momentum, strict=True)]


class MomentumResults(BaseModel):
    """All that one `icl-eval train` measured.

    Accuracies are fractions. `settings` holds the recipe, the data and each task's record.
    """

    model_config = ConfigDict(frozen=True)

    seeds: tuple[int, ...]
    settings: dict[str, Any]
    perplexity: tuple[TwinComparison, ...]
    accuracy: tuple[TwinComparison, ...]


def find_momentum(folder: Path) -> list[Path]:
    """The results of every `icl-eval train` in or under `folder`."""
    return sorted(path for path in folder.rglob(FILE_NAME) if path.is_file())


def write_momentum(folder: Path, results: MomentumResults) -> None:
    content = {"version": VERSION, **results.model_dump(mode="json")}
    write_atomically(folder / FILE_NAME, json.dumps(content, indent=1) + "\n")


def read_momentum(path: Path) -> MomentumResults:
    again = "Run the icl-eval train command again, which rewrites it."
    return read_versioned(path, VERSION, MomentumResults.model_validate, again)


_INTERVAL = (
    "The interval is of the paired difference, over demonstration seeds and examples. It holds for "
    "these trained models, and leaves out the luck of training."
)


@section("momentum")
def momentum_section(runs: Runs) -> Section:
    paths = {path.resolve(): path for folder in runs.folders for path in find_momentum(folder)}
    trainings = [*map(read_momentum, paths.values())]
    tables = [
        replace(table, title=table.title + f", experiment {index}" * (len(trainings) > 1))
        for index, results in enumerate(trainings, start=1)
        for table in momentum_tables(results)
    ]
    lead = "Models trained from the same seeds, with plain attention and with momentum."
    data = {"momentum": [results.model_dump(exclude={"settings"}) for results in trainings]}
    counts = {"momentum experiment": len(trainings)}
    return Section("momentum", "Momentum attention", lead, tables, tables, data, counts=counts)


def momentum_tables(results: MomentumResults) -> list[Table]:
    """Tabulates perplexity and in-context accuracy, where they were measured."""
    headers = ("eta", "Plain", "Momentum", "Difference")
    spread = "± is the standard deviation over training seeds."
    if len(results.seeds) == 1:
        spread = "There is one training seed, so the spread over seeds is unknown."
    perplexity = [_cells(row, scale=1, digits=2) for row in results.perplexity]
    accuracy = [[*_cells(row, scale=100, digits=1), _range(row)] for row in results.accuracy]
    note, with_interval = f"{spread} {_INTERVAL}", ("Task", *headers, "95% interval")
    tables = (
        Table("Perplexity (lower is better)", ("Text", *headers), perplexity, [spread]),
        Table("In-context accuracy, %", with_interval, accuracy, [note]),
    )
    return [table for table in tables if table.rows]


def _cells(row: TwinComparison, *, scale: int, digits: int) -> list[Cell]:
    def mean(values: Sequence[float], sign: str = "") -> Cell:
        spread = f" ± {scale * stdev(values):.{digits}f}" if len(values) > 1 else ""
        return words.number(f"{scale * fmean(values):{sign}z.{digits}f}{spread}")

    means = mean(row.plain), mean(row.momentum), mean(row.differences, "+")
    return [Cell(printable(row.measure)), words.number(str(row.eta)), *means]


def _range(row: TwinComparison) -> Cell:
    ends = (words.points(end, "+") for end in row.interval or ())
    return words.number(" to ".join(ends) or words.UNDEFINED)
