"""What a search found, as `search.json` and `influence.csv`, and the folder that keeps them."""

import json
from base64 import b64decode
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Final, Self

import numpy as np
from pydantic import BaseModel, ConfigDict

from icl_tasks.analysis.intervals import Interval
from icl_tasks.errors import IclError
from icl_tasks.files import write_atomically
from icl_tasks.report.data_files import as_csv
from icl_tasks.versioned_json import read_versioned

FORMAT: Final = "icl-tasks search"
VERSION = 1
PROMPT, SEARCH, INFLUENCE = FILES = "prompt.json", "search.json", "influence.csv"
DEFAULT = "default"
"""The wording and the instruction that a task has without a search."""
KEPT = "searches"
"""Has a folder with the files of each search. The latest search's are copied beside it."""


class _Part(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False)


class Bounded(_Part):
    estimate: float
    low: float | None
    high: float | None

    @classmethod
    def of(cls, value: Interval) -> Self:
        return cls(estimate=value.mean, low=value.low, high=value.high)

    @property
    def interval(self) -> Interval:
        return Interval(self.estimate, self.low, self.high)


class RowInfluence(_Part):
    row: int
    text: str
    label: str
    influence: float | None
    low: float | None
    high: float | None
    prompts: int
    """How many of the random prompts held it."""


class Round(_Part):
    stage: str
    prompts: int
    rows: int
    tokens: int
    """Spent by its end."""
    best: float
    mean: float


class SearchRecord(_Part):
    """Scores are fractions. docs/formats.md describes each key."""

    id: str
    finished: float
    model: str
    model_sha256: str
    dataset: str
    k: int
    metric: str
    development: Bounded
    held_out: Bounded
    random: Bounded
    gain: Bounded
    development_rows: int
    examples: int
    random_prompts: int
    marks: list[str]
    other_searches: int
    budget: int
    tokens: int
    winner: dict[str, str]
    random_format: dict[str, str]
    winner_rows: list[int]
    rounds: list[Round]
    influence_measure: str
    agreement: float | None
    halves_agree: bool
    influences: list[RowInfluence]
    fingerprints: str
    """Of the held-out examples, as in a result."""

    def others_among(self, searches: Iterable["SearchRecord"]) -> int:
        """Counts the other searches that were judged on a tenth or more of the same examples."""
        pairs = ((self._examples(), other._examples()) for other in searches if other.id != self.id)
        return sum(10 * len(ours & theirs) >= min(len(ours), len(theirs)) for ours, theirs in pairs)

    def _examples(self) -> set[int]:
        return set(np.frombuffer(b64decode(self.fingerprints), "<u8").tolist())


def described(format: Mapping[str, str]) -> str:
    """Words what sets a format apart."""
    parts = (
        f"{name} {value!r}" for name, value in format.items() if value not in (DEFAULT, "none")
    )
    return ", ".join(parts)


def read_searches(folders: Iterable[Path]) -> list[SearchRecord]:
    """Reads each search under the folders once, the oldest first."""
    paths = (path for folder in folders for path in sorted(folder.rglob(SEARCH)) if path.is_file())
    ours = (p for p in paths if p.parent.parent.name == KEPT or FORMAT.encode() in p.read_bytes())
    again = "Run its icl-eval search command again, or delete the file."
    records = [read_versioned(path, VERSION, SearchRecord.model_validate, again) for path in ours]
    records.sort(key=lambda record: record.finished)
    return list({record.id: record for record in records}.values())


def check_replaceable(output: Path) -> None:
    """Refuses a folder in which the search would overwrite a file that it has no copy of."""
    for path in (output / name for name in FILES):
        copies = output.glob(f"{KEPT}/*/{path.name}")
        if path.exists() and not any(_is_copy(path, kept) for kept in copies):
            raise IclError(
                f"{path} is not as a search in this folder wrote it, and would be replaced. Move "
                "it, or choose another --output_path."
            )


def keep(output: Path, search: str, name: str, content: str) -> Path:
    """Writes one of a search's own files."""
    path = output / KEPT / search / name
    if _is_copy(output / name, path) and path.read_bytes() != content.encode():
        (output / name).unlink()  # after a kill, it would pass for the user's own
    write_atomically(path, content)
    return path


def publish(output: Path, record: SearchRecord) -> None:
    """Keeps a search whose prompt is kept already, and makes its files the folder's latest."""
    content = {"format": FORMAT, "version": VERSION, **record.model_dump(mode="json")}
    keep(output, record.id, INFLUENCE, as_csv([row.model_dump() for row in record.influences]))
    keep(output, record.id, SEARCH, json.dumps(content, indent=1, ensure_ascii=False) + "\n")
    check_replaceable(output)
    for name in FILES:
        write_atomically(output / name, (output / KEPT / record.id / name).read_bytes())


def _is_copy(path: Path, other: Path) -> bool:
    return path.is_file() and other.is_file() and path.read_bytes() == other.read_bytes()
