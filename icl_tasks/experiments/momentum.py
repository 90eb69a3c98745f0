"""Stores and reads `momentum.json`: what plain and momentum-attention twins scored."""

import json
from pathlib import Path
from typing import Any, Final, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from icl_tasks.files import write_atomically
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
