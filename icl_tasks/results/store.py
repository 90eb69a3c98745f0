"""The file that holds one result, and the key that says when it may be reused.

A file is written whole or not at all, and its name holds its key. So a folder has no index that
a kill, or a second run, could corrupt.
"""

import json
import re
import zlib
from base64 import b64decode, b64encode
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from itertools import chain
from pathlib import Path
from typing import Annotated, Any, Final, Literal

import numpy as np
from pydantic import BaseModel, Field, FiniteFloat, PlainSerializer, ValidationError

from icl_tasks.errors import IclError
from icl_tasks.files import write_atomically
from icl_tasks.protocol.metrics import Labels
from icl_tasks.results import legacy
from icl_tasks.results.identity import computing_dtype, default_name, without_paths
from icl_tasks.results.record import Record
from icl_tasks.results.redaction import digest
from icl_tasks.results.result import (
    LOG_LOSS,
    POOL_ROWS,
    Array,
    Effort,
    Predictions,
    TaskResult,
    check_whole,
)

VERSION: Final = 3
SUFFIX = ".icl.json"

Depth = Literal["record", "scores", "all"]
"""How much of a file to read: no predictions, those that reports use, or every array too."""

_KEY_VERSION = 1  # not the format's, so that a result in an older format is still found
_SCORE_TYPE, _FINGERPRINT_TYPE = "<f4", "<u8"
_OF_RESULT = ("model", "float32_logits", "step", "task", "k", "example_count", "effort")
_OF_PREDICTIONS = ("label_words", "answer_words", "written", "option_counts")

_TABLES = b'"answers":[%b],"predicted":[%b]'
_DIGITS_AS_ZERO = bytes.maketrans(b"123456789", b"000000000")

_Table = list[list[int]]
# pydantic reads base64 faster than Python does, but would write it in the alphabet for URLs.
_Base64 = Annotated[bytes, PlainSerializer(lambda raw: b64encode(raw).decode())]


class _Array(BaseModel, strict=True):
    """Compressed column by column, so that what a row repeats for each example takes no room."""

    axes: tuple[str, ...]
    shape: tuple[int, ...]
    type: Annotated[str, Field(pattern=r"^[<|][biuf][1248]$")]
    values: str

    @classmethod
    def of(cls, array: Array) -> "_Array":
        values = array.values.astype(array.values.dtype.newbyteorder("<"))
        text = b64encode(zlib.compress(values.swapaxes(0, 1).tobytes())).decode()
        return cls(axes=array.axes, shape=values.shape, type=values.dtype.str, values=text)

    def unpacked(self) -> Array:
        values = np.frombuffer(zlib.decompress(b64decode(self.values)), self.type)
        rows, columns, *further = self.shape
        return Array(self.axes, values.reshape(columns, rows, *further).swapaxes(0, 1).copy())


class _Predictions(BaseModel, strict=True, val_json_bytes="base64"):
    axes: tuple[str, ...] | None = None
    examples: list[int]
    fingerprints: _Base64 | None = None
    answers: _Table
    predicted: _Table
    label_words: list[list[str]] | None = None
    option_scores: _Base64 | None = None
    answer_words: list[str] | None = None
    written: list[list[str]] | None = None
    option_counts: list[int] | None = None
    arrays: dict[str, _Array | None] = {}
    blocks: Annotated[list[int] | None, Field(exclude=True)] = None  # of format 2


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


def model_folder(folder: Path, identity: Mapping[str, Any]) -> Path:
    """Finds a model's folder by its hash, since earlier releases began its name otherwise."""
    key = digest(identity)[:16]
    new = folder / f"{_slug(default_name(identity))}-{key}"
    return new if new.exists() else min(folder.glob(f"*-{key}"), default=new)


def file_name(back_end: str, task: str, k: int, record: Record, examples: Sequence[int]) -> str:
    """Names a result's file by all that decides its score besides the model."""
    key = digest([_KEY_VERSION, back_end, task, k, record.deciding(), list(examples)])
    return f"{_slug(task)}-k{k}-{key[:16]}{SUFFIX}"


def write_file(path: Path, result: TaskResult, finished: float) -> None:
    file = _File(
        format="icl-tasks result",
        version=VERSION,
        **{name: getattr(result, name) for name in (*_OF_RESULT, "dtype", "asked")},
        model_identity=without_paths(result.model_identity),
        record=result.record.written(),
        scores={name: float(value) for name, value in result.scores.items()},
        finished=finished,
        predictions=_packed(result.predictions) if result.predictions else None,
    )
    write_atomically(path, file.model_dump_json() + "\n")


def amend_file(result: TaskResult) -> None:
    """Saves a stored result's name, step, record and `asked`. The file keeps its format."""
    file = json.loads(result.source.read_bytes())
    file |= {name: getattr(result, name) for name in ("model", "step", "asked")}
    file["record"] = result.record.written()
    text = json.dumps(file, separators=(",", ":"), ensure_ascii=False)
    write_atomically(result.source, text + "\n")


def read_file(path: Path, depth: Depth = "all") -> TaskResult:
    """Reads a result in any version of the format, and refuses a damaged one."""
    try:
        text, digits = _digits_apart(path.read_bytes())
        file = _File.model_validate_json(text)
        result = TaskResult(
            **{name: getattr(file, name) for name in _OF_RESULT},
            model_identity=without_paths(file.model_identity),
            record=Record.model_validate(file.record),
            scores=file.scores,
            predictions=None,
            source=path,
            dtype=file.dtype or computing_dtype(file.model_identity.get("arguments", {})),
            finished=file.finished,
            asked=file.asked or file.finished,
            predates_corrections=file.version < 3,
        )
        if file.predictions and depth != "record":
            result = replace(result, predictions=_unpacked(file.predictions, digits, result, depth))
        check_whole(result)
    except OSError as error:
        raise IclError(f"{path}: {error.strerror}") from None
    except ValidationError as error:
        raise IclError(f"{path}: {_fault(error)}") from None
    except (ValueError, LookupError, OverflowError, TypeError, zlib.error) as error:
        raise IclError(f"{path}: {error}") from None
    return result


def read_records(folder: Path, pattern: str = "*") -> Iterator[TaskResult]:
    """Reads a folder's results without their predictions, and passes over damaged ones."""
    for path in sorted(folder.glob(pattern + SUFFIX)):
        with suppress(IclError):
            yield read_file(path, "record")


def _fault(error: ValidationError) -> str:
    first = error.errors()[0]
    if first["loc"] == ("version",) and first["type"] == "literal_error":
        return (
            f"it is in format version {first['input']!r}, and this icl-tasks reads up to version "
            f"{VERSION}, so upgrade icl-tasks"
        )
    return ": ".join(filter(None, (".".join(map(str, first["loc"])), first["msg"])))


def _packed(tables: Predictions) -> _Predictions:
    scores, prints = tables.option_scores, tables.fingerprints
    arrays: dict[str, _Array | None] = {name: _Array.of(a) for name, a in tables.arrays.items()}
    losses = tables.arrays.get(LOG_LOSS)
    if losses and np.allclose(losses.values, tables.log_losses(), rtol=0, atol=1e-12):
        arrays[LOG_LOSS] = None
    return _Predictions(
        axes=tables.axes,
        examples=list(map(int, tables.examples)),
        answers=tables.answers.tolist(),
        predicted=tables.predicted.tolist(),
        **{name: getattr(tables, name) for name in _OF_PREDICTIONS},
        option_scores=None if scores is None else scores.astype(_SCORE_TYPE).tobytes(),
        fingerprints=None if prints is None else prints.astype(_FINGERPRINT_TYPE).tobytes(),
        arrays=arrays,
    )


def _digits_apart(text: bytes) -> tuple[bytes, Labels | None]:
    """Takes the answers and the predictions out of a file's text, if each class is one digit.

    Parsing them as JSON would be a third of the work of reading the file.
    """
    start = text.find(b'"answers":[[', text.find(b'"predictions":{'))
    tables = text[start : text.find(b',"label_words":', start)]
    seeds, commas = tables.count(b"]") // 2 - 1, tables.count(b",", 0, tables.find(b"]"))
    zeros = b",".join([b"[" + b"0," * commas + b"0]"] * seeds)
    if tables.translate(_DIGITS_AS_ZERO) != _TABLES % (zeros, zeros):
        return text, None
    digits = np.frombuffer(tables.translate(None, _TABLES), np.uint8).reshape(2, seeds, -1)
    rest = text[:start], text[start + len(tables) :]
    return (_TABLES % (b"", b"")).join(rest), digits.astype(np.int32) - ord("0")


def _unpacked(
    packed: _Predictions, digits: Labels | None, result: TaskResult, depth: Depth
) -> Predictions:
    listed = map(_array, (packed.answers, packed.predicted))
    answers, predicted = listed if digits is None else digits
    scores = None
    if packed.option_scores is not None:
        scores = np.frombuffer(packed.option_scores, _SCORE_TYPE).reshape(*answers.shape, -1)
    prints, arrays = packed.fingerprints, legacy.arrays_of(packed.blocks, answers)
    tables = Predictions(
        *(_shared(tuple(packed.examples)), answers, predicted, scores),
        **{name: getattr(packed, name) for name in _OF_PREDICTIONS},
        axes=packed.axes or result.method.axes,
        arrays=arrays,
        fingerprints=np.frombuffer(_shared(prints), _FINGERPRINT_TYPE) if prints else None,
    )
    for name, array in packed.arrays.items():
        if depth == "all" or (result.reports_arrays and name != POOL_ROWS):
            arrays[name] = array.unpacked() if array else Array(tables.axes, tables.log_losses())
    return tables


def _array(table: _Table) -> Labels:
    if len({*map(len, table)}) != 1:
        raise ValueError("its predictions are not a table")
    return np.fromiter(chain(*table), np.int32).reshape(len(table), -1)


@lru_cache(maxsize=256)
def _shared(of_examples: Any) -> Any:
    """Gives one object for the thousands of results that have the same examples."""
    return of_examples


def _slug(name: str) -> str:
    return re.sub(r"[^A-Za-z0-9_.]+", "-", name)[:80].strip(".-") or "model"
