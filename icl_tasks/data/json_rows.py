"""Reads JSON and JSON Lines in the layouts that people and data frames write."""

import json
import re
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

from icl_tasks.data.header import Expected
from icl_tasks.data.table import check_size, column_key, has_surrogate
from icl_tasks.errors import IclError

# Numbers stay as typed: 1.0 and 1.00 are not ours to merge.
_JSON = json.JSONDecoder(parse_int=str, parse_float=str)
_SURROGATE_ESCAPE = re.compile(r"\\u[dD][89a-fA-F]")


def json_objects(path: Path, text: str, expected: Expected) -> Iterator[tuple[int, dict[str, Any]]]:
    """Each row that is not empty, with its number."""
    escapes = _SURROGATE_ESCAPE.search(text)
    for number, row in _json_rows(path, text, expected):
        if not isinstance(row, dict):
            raise IclError(
                f"{path}, row {number}, is not a JSON object. "
                'Write each example as {"text": ..., "label": ...}.'
            )
        if escapes and has_surrogate(json.dumps(row, ensure_ascii=False)):
            raise IclError(
                f"{path}, row {number}, has half a character (a lone escape from \\ud800 to "
                "\\udfff), as where an emoji was cut. Remove that escape."
            )
        if any(value not in (None, "") for value in row.values()):
            yield number, row


def _json_rows(path: Path, text: str, expected: Expected) -> Iterator[tuple[int, Any]]:
    """Parses JSON Lines or one JSON document, whichever the text is, whatever its suffix says."""
    lines = text.split("\n")
    filled = [number for number, line in enumerate(lines, start=1) if line.strip()]
    if len(filled) > 1 and _is_json(lines[filled[0] - 1]):
        check_size(str(path), len(filled))
        return ((number, _decode(path, lines[number - 1], number)) for number in filled)
    return enumerate(_document_rows(_decode(path, text, 1), expected) if filled else [], start=1)


def _is_json(line: str) -> bool:
    try:
        _JSON.decode(line)
    except (ValueError, RecursionError):
        return False
    return True


def _decode(path: Path, text: str, first_line: int) -> Any:
    try:
        return _JSON.decode(text)
    except json.JSONDecodeError as error:
        line, cause = first_line + error.lineno - 1, error.msg
    except RecursionError:
        line, cause = first_line, "nested too deeply"
    raise IclError(f"{path}, line {line}, is not valid JSON ({cause}). Correct that line.")


def _document_rows(document: Any, expected: Expected) -> list[Any]:
    """A list of objects, such a list under one key, or a data frame in one of its layouts."""
    if not isinstance(document, dict):
        return document if isinstance(document, list) else [document]
    if _is_split_frame(document):
        return [dict(zip(document["columns"], row, strict=True)) for row in document["data"]]
    values = list(document.values())
    nested = [v for v in values if isinstance(v, list) and v and isinstance(v[0], dict)]
    if len(nested) == 1:
        return nested[0]
    if values and all(isinstance(v, dict) for v in values):
        keys = dict.fromkeys(key for column in values for key in column)
        if _likeness_to_names(keys, expected) > _likeness_to_names(document, expected):
            return values
        return [{name: column.get(key) for name, column in document.items()} for key in keys]
    if values and all(isinstance(v, list) and len(v) == len(values[0]) for v in values):
        return [dict(zip(document, row, strict=True)) for row in zip(*values, strict=True)]
    return [document]


def _is_split_frame(document: dict[str, Any]) -> bool:
    names, rows = document.get("columns"), document.get("data")
    return (
        isinstance(names, list)
        and isinstance(rows, list)
        and all(isinstance(name, str) for name in names)
        and all(isinstance(row, list) and len(row) == len(names) for row in rows)
    )


def _likeness_to_names(keys: Collection[str], expected: Expected) -> tuple[bool, bool]:
    """Tells a frame's column names from its index, whichever of the two is outermost."""
    if all(map(str.isdigit, keys)):
        return False, False
    return True, any(column_key(key) in expected for key in keys)
