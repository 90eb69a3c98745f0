"""The file that holds one result, and the key that says when it may be reused.

A file is written whole or not at all, and its name holds its key. So a folder has no index that
a kill, or a second run, could corrupt.
"""

import os
import re
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, FiniteFloat, ValidationError

from icl_tasks.errors import IclError
from icl_tasks.files import write_atomically
from icl_tasks.results.identity import default_name
from icl_tasks.results.redaction import digest
from icl_tasks.results.result import Predictions, TaskResult

VERSION = 1
SUFFIX = ".icl.json"

# Where the data lay, and what is said of it. The record's hashes stand for its content.
_INCIDENTAL = frozenset(
    {
        *("icl_data_dir", "icl_data", "icl_eval_data", "icl_ood_corpus", "metaicl_checkpoint"),
        *("dataset_source", "dataset_description", "data_as_published", "classes", "chance"),
    }
)

_Table = list[list[Annotated[int, Field(ge=0, lt=2**31)]]]


class Effort(BaseModel):
    """How a result was computed. Later runs estimate their time from it."""

    model_config = ConfigDict(frozen=True, strict=True)

    back_end: str
    device: str
    seconds: FiniteFloat
    tokens: int


class _Predictions(BaseModel, strict=True):
    examples: list[int]
    answers: _Table
    predicted: _Table


class _File(BaseModel, strict=True):
    format: Literal["icl-tasks result"]
    version: Literal[1]
    model: str
    model_identity: dict[str, Any]
    task: str
    k: int
    record: dict[str, Any]
    example_count: int
    scores: dict[str, FiniteFloat]
    finished: FiniteFloat
    effort: Effort | None
    predictions: _Predictions | None


@dataclass(frozen=True)
class Stored:
    result: TaskResult
    finished: float
    """Seconds since 1970."""
    effort: Effort | None = None


def deciding(record: Mapping[str, Any]) -> dict[str, Any]:
    """The part of a task's record that decides a score."""
    kept = {key: value for key, value in record.items() if key not in _INCIDENTAL}
    return kept | {"tokenizer": os.path.normpath(str(record.get("tokenizer")))}


def model_folder(folder: Path, identity: Mapping[str, Any]) -> Path:
    return folder / f"{_slug(default_name(identity))}-{digest(identity)[:16]}"


def file_name(
    back_end: str, task: str, k: int, record: Mapping[str, Any], examples: Sequence[int]
) -> str:
    """With the model's folder, this is the key."""
    key = digest([VERSION, back_end, task, k, deciding(record), list(examples)])
    return f"{_slug(task)}-k{k}-{key[:16]}{SUFFIX}"


def store_result(folder: Path, result: TaskResult) -> Path:
    """Adds `result` to a study's folder and returns its file. `result.source` is not used."""
    examples = result.predictions.examples if result.predictions else range(result.example_count)
    name = file_name("", result.task, result.k, result.record, examples)
    path = model_folder(folder, result.model_identity) / name
    write_file(path, Stored(result, time.time()))
    return path


def write_file(path: Path, stored: Stored) -> None:
    result = stored.result
    file = _File(
        format="icl-tasks result",
        version=1,
        model=result.model,
        model_identity=dict(result.model_identity),
        task=result.task,
        k=result.k,
        record=dict(result.record),
        example_count=result.example_count,
        scores={name: float(value) for name, value in result.scores.items()},
        finished=stored.finished,
        effort=stored.effort,
        predictions=_as_lists(result.predictions) if result.predictions else None,
    )
    write_atomically(path, file.model_dump_json() + "\n")


def read_file(path: Path) -> Stored:
    try:
        file = _File.model_validate_json(path.read_bytes())
        result = TaskResult(
            *(file.model, file.model_identity, file.task, file.k, file.record),
            *(file.example_count, file.scores, _as_arrays(file.predictions), path),
        )
        check_predictions(result)
    except OSError as error:
        raise IclError(f"{path}: {error.strerror}") from None
    except ValidationError as error:
        raise IclError(f"{path}: {_fault(error)}") from None
    except ValueError as error:
        raise IclError(f"{path}: {error}") from None
    return Stored(result, file.finished, file.effort)


def check_predictions(result: TaskResult) -> None:
    """Raises a `ValueError` unless the predictions are those that gave the scores."""
    if (found := result.predictions) is None:
        return
    count, shape = result.example_count, found.answers.shape
    if len(found.examples) != count or np.any(np.diff(found.examples) <= 0):
        lines, distinct = len(found.examples), len(set(found.examples))
        raise ValueError(f"it has {lines} examples, {distinct} of them distinct, and not {count}")
    if shape != found.predicted.shape or shape[1:] != (count,) or not count:
        raise ValueError(f"its predictions are not a table of seeds by {count} examples")
    accuracy = float(np.mean(found.answers == found.predicted))
    if abs(accuracy - result.scores.get("acc", accuracy)) > 1e-6:
        raise ValueError(f"its predictions give acc {accuracy:.4f}, not {result.scores['acc']:.4f}")


def _fault(error: ValidationError) -> str:
    first = error.errors()[0]
    if first["loc"] == ("version",) and first["type"] == "literal_error":
        return (
            f"it is in format version {first['input']!r}, and this icl-tasks reads version "
            f"{VERSION}, so upgrade icl-tasks"
        )
    return ": ".join(filter(None, (".".join(map(str, first["loc"])), first["msg"])))


def _as_lists(predictions: Predictions) -> _Predictions:
    tables = np.array([predictions.answers, predictions.predicted])
    if tables.dtype.kind not in "iu":
        tables = np.unique(tables, return_inverse=True)[1].reshape(tables.shape)
    answers, predicted = tables.tolist()
    examples = list(map(int, predictions.examples))
    return _Predictions(examples=examples, answers=answers, predicted=predicted)


def _as_arrays(lists: _Predictions | None) -> Predictions | None:
    if lists is None:
        return None
    answers, predicted = (np.array(table, np.int32) for table in (lists.answers, lists.predicted))
    return Predictions(_shared(tuple(lists.examples)), answers, predicted)


@lru_cache(maxsize=256)
def _shared(examples: tuple[int, ...]) -> tuple[int, ...]:
    """Thousands of results have the same examples."""
    return examples


def _slug(name: str) -> str:
    return re.sub(r"[^A-Za-z0-9_.]+", "-", name)[:80].strip(".-") or "model"
