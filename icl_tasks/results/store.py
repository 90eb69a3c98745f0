"""The file that holds one result, and the key that says when it may be reused.

A file is written whole or not at all, and its name holds its key. So a folder has no index that
a kill, or a second run, could corrupt.
"""

import re
import time
from base64 import b64encode
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Annotated, Any, Final, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict, Field, FiniteFloat, PlainSerializer, ValidationError

from icl_tasks.errors import IclError
from icl_tasks.files import write_atomically
from icl_tasks.results import legacy
from icl_tasks.results.identity import computing_dtype, default_name, without_paths
from icl_tasks.results.record import Record
from icl_tasks.results.redaction import digest
from icl_tasks.results.result import Array, Predictions, TaskResult, check_whole

VERSION: Final = 3
SUFFIX = ".icl.json"

_KEY_VERSION = 1  # not the format's, so that a result in an older format is still found
_SCORE_TYPE = "<f4"
_AS_THEY_ARE = ("label_words", "answer_words", "written", "option_counts")

_Table = list[list[int]]
# pydantic reads base64 faster than Python does, but would write it in the alphabet for URLs.
_Base64 = Annotated[bytes, PlainSerializer(lambda raw: b64encode(raw).decode())]


class Effort(BaseModel):
    """How a result was computed. Later runs estimate their time from it."""

    model_config = ConfigDict(frozen=True, strict=True)

    back_end: str
    device: str
    seconds: FiniteFloat
    tokens: int
    host_seconds: FiniteFloat = 0
    """The part of `seconds` outside the back end."""


class _Array(BaseModel, strict=True, val_json_bytes="base64"):
    axes: tuple[str, ...]
    shape: tuple[int, ...]
    type: Annotated[str, Field(pattern=r"^[<|][biuf][1248]$")]
    values: _Base64


class _Predictions(BaseModel, strict=True, val_json_bytes="base64"):
    examples: list[int]
    answers: _Table
    predicted: _Table
    label_words: list[list[str]] | None = None
    option_scores: _Base64 | None = None
    answer_words: list[str] | None = None
    written: list[list[str]] | None = None
    blocks: Annotated[list[int] | None, Field(exclude=True)] = None
    option_counts: list[int] | None = None
    axes: tuple[str, ...] | None = None
    arrays: dict[str, _Array] = {}
    fingerprints: _Base64 | None = None


class _File(BaseModel, strict=True):
    format: Literal["icl-tasks result"]
    version: Literal[1, 2, 3]
    model: str
    model_identity: dict[str, Any]
    dtype: str | None = None
    float32_logits: bool = False
    step: int | None = None
    task: str
    k: int
    record: dict[str, Any]
    example_count: int
    scores: dict[str, FiniteFloat]
    finished: FiniteFloat
    asked: FiniteFloat | None = None
    effort: Effort | None
    predictions: _Predictions | None


@dataclass(frozen=True)
class Stored:
    """A result, with when and how it was computed."""

    result: TaskResult
    finished: float
    """Seconds since 1970."""
    effort: Effort | None = None
    version: int = VERSION
    """That of the format in which it was read."""

    @property
    def predates_corrections(self) -> bool:
        """Whether it is from a release that had the faults which format 3 came without."""
        return self.version < 3


def model_folder(folder: Path, identity: Mapping[str, Any]) -> Path:
    """Finds a model's folder by its hash, since earlier releases began its name otherwise."""
    key = digest(identity)[:16]
    new = folder / f"{_slug(default_name(without_paths(identity)))}-{key}"
    return new if new.exists() else min(folder.glob(f"*-{key}"), default=new)


def file_name(back_end: str, task: str, k: int, record: Record, examples: Sequence[int]) -> str:
    """Names a result's file by all that decides its score besides the model."""
    key = digest([_KEY_VERSION, back_end, task, k, record.deciding(), list(examples)])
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
        version=VERSION,
        model=result.model,
        model_identity=without_paths(result.model_identity),
        dtype=result.dtype,
        float32_logits=result.float32_logits,
        step=result.step,
        task=result.task,
        k=result.k,
        record=result.record.written(),
        example_count=result.example_count,
        scores={name: float(value) for name, value in result.scores.items()},
        finished=stored.finished,
        asked=result.asked,
        effort=stored.effort,
        predictions=_packed(result.predictions) if result.predictions else None,
    )
    write_atomically(path, file.model_dump_json() + "\n")


def read_file(path: Path) -> Stored:
    """Reads a result in any version of the format, and refuses a damaged one."""
    try:
        file = _File.model_validate_json(path.read_bytes())
        predictions = _unpacked(file.predictions, file.record) if file.predictions else None
        dtype = file.dtype or computing_dtype(file.model_identity.get("arguments", {}))
        result = TaskResult(
            *(file.model, without_paths(file.model_identity), file.task, file.k),
            *(Record.model_validate(file.record), file.example_count, file.scores),
            *(predictions, path),
            dtype=dtype,
            float32_logits=file.float32_logits,
            step=file.step,
            finished=file.finished,
            asked=file.asked or file.finished,
        )
        check_whole(result)
    except OSError as error:
        raise IclError(f"{path}: {error.strerror}") from None
    except ValidationError as error:
        raise IclError(f"{path}: {_fault(error)}") from None
    except (ValueError, OverflowError) as error:
        raise IclError(f"{path}: {error}") from None
    return Stored(result, file.finished, file.effort, file.version)


def _fault(error: ValidationError) -> str:
    first = error.errors()[0]
    if first["loc"] == ("version",) and first["type"] == "literal_error":
        return (
            f"it is in format version {first['input']!r}, and this icl-tasks reads up to version "
            f"{VERSION}, so upgrade icl-tasks"
        )
    return ": ".join(filter(None, (".".join(map(str, first["loc"])), first["msg"])))


def _packed(found: Predictions) -> _Predictions:
    scores, prints = found.option_scores, found.fingerprints
    return _Predictions(
        examples=list(map(int, found.examples)),
        answers=found.answers.tolist(),
        predicted=found.predicted.tolist(),
        **{name: getattr(found, name) for name in _AS_THEY_ARE},
        option_scores=None if scores is None else scores.astype(_SCORE_TYPE).tobytes(),
        axes=found.axes,
        arrays={name: _packed_array(array) for name, array in found.arrays.items()},
        fingerprints=None if prints is None else prints.astype("<u8").tobytes(),
    )


def _packed_array(array: Array) -> _Array:
    """Keeps one column or row of those that are all alike, and the smallest type that is exact."""
    values = array.values
    for first in (np.s_[:, :1], np.s_[:1]):
        if np.array_equal(values, np.broadcast_to(values[first], values.shape), equal_nan=True):
            values = values[first]
    with np.errstate(invalid="ignore", over="ignore"):
        types = map(values.astype, ("|i1", "<i2", "<i4", "<f4", "<f8"))
        values = next(own for own in types if np.array_equal(own, values, equal_nan=True))
    return _Array(
        axes=array.axes, shape=values.shape, type=values.dtype.str, values=values.tobytes()
    )


def _unpacked(found: _Predictions, record: Mapping[str, Any]) -> Predictions:
    answers, predicted = _array(found.answers), _array(found.predicted)
    scores = None
    if found.option_scores is not None:
        scores = np.frombuffer(found.option_scores, _SCORE_TYPE).reshape(*answers.shape, -1)
    examples = _shared(tuple(found.examples))
    others = {name: getattr(found, name) for name in _AS_THEY_ARE}
    arrays = legacy.arrays_of(found.blocks, answers.shape)
    for name, array in found.arrays.items():
        values = np.frombuffer(array.values, array.type).reshape(array.shape)
        arrays[name] = Array(array.axes, np.broadcast_to(values, answers.shape + array.shape[2:]))
    return Predictions(
        *(examples, answers, predicted, scores),
        **others,
        axes=found.axes or legacy.axes_of(record.get("method")),
        arrays=arrays,
        fingerprints=np.frombuffer(found.fingerprints, "<u8") if found.fingerprints else None,
    )


def _array(table: _Table) -> NDArray[np.int32]:
    """Converts a table. Seeds mostly share their answers, and such a row is converted once."""
    if table and table.count(table[0]) == len(table):
        return np.array(table[:1], np.int32).repeat(len(table), axis=0)
    return np.array(table, np.int32)


@lru_cache(maxsize=256)
def _shared(examples: tuple[int, ...]) -> tuple[int, ...]:
    """Gives one tuple for the thousands of results that have the same examples."""
    return examples


def _slug(name: str) -> str:
    return re.sub(r"[^A-Za-z0-9_.]+", "-", name)[:80].strip(".-") or "model"
