"""Dai et al.'s two tables on momentum attention, and the file that keeps them."""

import json
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean, stdev
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from icl_tasks.analysis.text_table import TextTable
from icl_tasks.errors import IclError, brief
from icl_tasks.files import write_atomically

FILE_NAME = "momentum.json"
VERSION = 1

_SPREAD = "± is the standard deviation over training seeds."
_ONE_SEED = "There is one training seed, so the spread over seeds is unknown."
_INTERVAL = (
    "The interval is of the paired difference, over demonstration seeds and examples. It holds for "
    "these trained models, and leaves out the luck of training."
)
_NO_INTERVAL = " It is left out where the differences do not vary, as when twins always agree."


class Comparison(BaseModel):
    """One measure of the plain models and of their twins at one eta, by training seed."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    measure: str
    eta: float
    plain: tuple[float, ...] = Field(min_length=1)
    momentum: tuple[float, ...]
    interval: tuple[float, float] | None = None
    """95%, of momentum minus plain."""

    @model_validator(mode="after")
    def _paired(self) -> Self:
        if len(self.plain) != len(self.momentum):
            raise ValueError("plain and momentum need one value for each seed")
        return self

    @property
    def differences(self) -> list[float]:
        return [ours - plain for plain, ours in zip(self.plain, self.momentum, strict=True)]


class MomentumResults(BaseModel):
    """Accuracies are fractions. `settings` holds the recipe, the data and each task's record."""

    model_config = ConfigDict(frozen=True)

    seeds: tuple[int, ...]
    settings: dict[str, Any]
    perplexity: tuple[Comparison, ...]
    accuracy: tuple[Comparison, ...]


def find_momentum(folder: Path) -> list[Path]:
    """The results of every `icl-eval train` in or under `folder`."""
    return sorted(path for path in folder.rglob(FILE_NAME) if path.is_file())


def write_momentum(folder: Path, results: MomentumResults) -> None:
    content = {"version": VERSION, **results.model_dump(mode="json")}
    write_atomically(folder / FILE_NAME, json.dumps(content, indent=1) + "\n")


def read_momentum(path: Path) -> MomentumResults:
    again = "Run the icl-eval train command again, which rewrites it."
    try:
        content = json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise IclError(f"Cannot read {path} ({brief(error)}). {again}") from None
    version = content.get("version") if isinstance(content, dict) else None
    if version != VERSION:
        raise IclError(
            f"{path} has the format version {version!r}, and this release reads {VERSION}. "
            "Use the release of icl-tasks that wrote it."
        )
    try:
        return MomentumResults.model_validate(content)
    except ValidationError as error:
        place = ".".join(map(str, error.errors()[0]["loc"]))
        raise IclError(f"{path} is damaged at {place}. {again}") from None


def momentum_tables(results: MomentumResults) -> tuple[TextTable, TextTable]:
    """Perplexity, then in-context accuracy."""
    headers = ("eta", "Plain", "Momentum", "Difference")
    spread = _SPREAD if len(results.seeds) > 1 else _ONE_SEED
    perplexity = tuple(_cells(row, scale=1, digits=2) for row in results.perplexity)
    accuracy = tuple((*_cells(row, scale=100, digits=1), _range(row)) for row in results.accuracy)
    gaps = _NO_INTERVAL if any(row.interval is None for row in results.accuracy) else ""
    return (
        TextTable("Perplexity (lower is better)", ("Text", *headers), perplexity, spread),
        TextTable(
            "In-context accuracy, %",
            ("Task", *headers, "95% interval"),
            accuracy,
            f"{spread} {_INTERVAL}{gaps}",
        ),
    )


def _cells(row: Comparison, *, scale: int, digits: int) -> tuple[str, ...]:
    def cell(values: Sequence[float], sign: str = "") -> str:
        spread = f" ± {scale * stdev(values):.{digits}f}" if len(values) > 1 else ""
        return f"{scale * fmean(values):{sign}z.{digits}f}{spread}"

    difference = cell(row.differences, "+")
    return row.measure, str(row.eta), cell(row.plain), cell(row.momentum), difference


def _range(row: Comparison) -> str:
    return " to ".join(f"{100 * end:+z.1f}" for end in row.interval or ())
