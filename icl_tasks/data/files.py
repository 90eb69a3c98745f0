"""Reads a table from a user's file, as people and programs save it. Every cell of CSV stays text.

Parquet and Excel have modules of their own, since their libraries are slow to import.
"""

import csv
import io
import json
import re
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from icl_tasks.data.header import (
    Expected,
    Header,
    find_header,
    from_rows,
    refuse_spaced_labels,
    text_candidates,
)
from icl_tasks.data.names import TABLE_SUFFIXES, format_suffix, is_gzipped
from icl_tasks.data.table import MAX_BYTES, SURROGATE, Table, check_bytes, column_key, from_records
from icl_tasks.data.text_file import read_text
from icl_tasks.errors import IclError

_WELL_QUOTED = re.compile(r'"[^"]*(?:""[^"]*)*"')
# Numbers stay as typed: 1.0 and 1.00 are not ours to merge.
_JSON = json.JSONDecoder(parse_int=str, parse_float=str)
_SURROGATE_ESCAPE = re.compile(r"\\u[dD][89a-fA-F]")


def read_table(
    path: Path, expected: Expected, encoding: str | None, *, has_header: bool = True
) -> Table:
    """Reads a file's rows. `has_header` matters to CSV, TSV and Excel, which may lack one."""
    suffix = format_suffix(path)
    if not path.is_file():
        raise IclError(f"There is no file {path} (from {Path.cwd()}). Check the path.")
    if suffix not in TABLE_SUFFIXES or (is_gzipped(path) and suffix in (".parquet", ".xlsx")):
        raise IclError(
            f"Cannot read {path}. Save it as CSV, TSV, JSON Lines or JSON, which may be gzipped "
            "as in .csv.gz, or as .parquet or .xlsx."
        )
    check_bytes(str(path), path.stat().st_size)
    if suffix == ".parquet":
        from icl_tasks.data.parquet import read_parquet

        table = read_parquet(path)
    elif suffix == ".xlsx":
        from icl_tasks.data.excel import read_excel

        table = read_excel(path, expected, has_header=has_header)
    elif "json" in suffix:
        table = from_records(str(path), _json_objects(path, read_text(path, encoding), expected))
    else:
        text = read_text(path, encoding)
        csv.field_size_limit(max(csv.field_size_limit(), MAX_BYTES))
        refuse_spaced_labels(str(path), text, lines := text_candidates(text))
        header = find_header(str(path), lines, expected, has_header)
        table = from_rows(str(path), _csv_rows(path, _below(header, text), header), header)
    if not table:
        raise IclError(f"{path} has no rows. Add one example a row.")
    return table


def _below(header: Header, text: str) -> str:
    """What follows the header. Where joined files repeat title and header, the title is blanked."""
    parts = text.split("\n", header.row)
    head, body = parts[: header.row], "".join(parts[header.row :])
    if not (title := "".join(f"{line}\n" for line in head[:-1]).lstrip("\n")):
        return body
    names, blank = head[-1], "\n" * title.count("\n")  # the rows keep their numbers
    return f"\n{body}".replace(f"\n{title}{names}\n", f"\n{blank}{names}\n")[1:]


def _csv_rows(path: Path, body: str, header: Header) -> Iterator[list[str]]:
    is_unquoted = header.delimiter == "\t" and _is_unquoted(body, header.width)
    rows = csv.reader(
        io.StringIO(body),
        delimiter=header.delimiter,
        quoting=csv.QUOTE_NONE if is_unquoted else csv.QUOTE_MINIMAL,
        skipinitialspace=True,
        strict=True,
    )
    number = header.row + 1
    try:
        for cells in rows:
            yield cells
            number += 1
    except csv.Error:
        raise IclError(
            f"{path}, row {number}, has a quotation mark that does not close its cell. "
            'Put the whole cell in quotation marks, and write "" for each one inside it.'
        ) from None


def _is_unquoted(body: str, width: int) -> bool:
    """Whether quotation marks are part of the text, as in most TSV that no spreadsheet wrote."""
    if '"' not in body:
        return True
    lines = [line for line in body.split("\n") if line.strip()]
    # Each line then has to be a row. It may end in spare tabs, or be short if most rows are.
    tabs = Counter(line.count("\t") for line in lines if "\t" in line and '"' not in line)
    fewest = min(width - 1, max(tabs, key=tabs.__getitem__, default=width))
    if any(line.count("\t") < fewest or line.rstrip().count("\t") >= width for line in lines):
        return False
    with_marks = (cell for line in lines for cell in line.split("\t") if '"' in cell)
    return not all(map(_WELL_QUOTED.fullmatch, with_marks))


def _json_objects(path: Path, text: str, expected: Expected) -> Iterator[tuple[int, Any]]:
    """Each row that is not empty, with its number."""
    escapes = _SURROGATE_ESCAPE.search(text)
    for number, row in _json_rows(path, text, expected):
        if not isinstance(row, dict):
            raise IclError(
                f"{path}, row {number}, is not a JSON object. "
                'Write each example as {"text": ..., "label": ...}.'
            )
        if escapes and SURROGATE.search(json.dumps(row, ensure_ascii=False)):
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
    if len(filled) > 1:
        with suppress(ValueError, RecursionError):  # a document's first line is no JSON by itself
            _JSON.decode(lines[filled[0] - 1])
            return ((number, _decode(path, lines[number - 1], number)) for number in filled)
    return enumerate(_document_rows(path, _decode(path, text, 1), expected) if filled else [], 1)


def _decode(path: Path, text: str, first_line: int) -> Any:
    try:
        return _JSON.decode(text)
    except json.JSONDecodeError as error:
        line, cause = first_line + error.lineno - 1, error.msg
    except RecursionError:
        line, cause = first_line, "nested too deeply"
    raise IclError(f"{path}, line {line}, is not valid JSON ({cause}). Correct that line.")


def _document_rows(path: Path, document: Any, expected: Expected) -> list[Any]:
    """A list of objects, such a list under one key, or a data frame in one of its layouts."""
    if not isinstance(document, dict):
        return document if isinstance(document, list) else [document]
    match document:
        case {"columns": list(names), "data": list(rows)}:
            if all(isinstance(row, list) and len(row) == len(names) for row in rows):
                return [dict(zip(map(str, names), row, strict=True)) for row in rows]
    values = list(document.values())
    lists = {key: v for key, v in document.items() if isinstance(v, list) and v}
    nested = [v for v in lists.values() if isinstance(v[0], dict)]
    if len(nested) == 1:
        return nested[0]
    if values and all(isinstance(v, dict) for v in values):
        keys = dict.fromkeys(key for column in values for key in column)
        if _likeness_to_names(keys, expected) > _likeness_to_names(document, expected):
            return values
        return [{name: column.get(key) for name, column in document.items()} for key in keys]
    splits = [key for key, v in lists.items() if isinstance(v[0], list | dict)]
    are_columns = all(isinstance(v, list) and len(v) == len(values[0]) for v in values)
    if are_columns and len(splits) < len(values):
        return [dict(zip(document, row, strict=True)) for row in zip(*values, strict=True)]
    if len(splits) > 1:
        raise IclError(
            f"{path} holds several splits, {splits[:8]}{'' if nested else ', with lists as rows'}. "
            'Save each as a JSON file of its own, with rows such as {"text": ..., "label": ...}. '
            "Give the pool's as icl_data, and the evaluation set's as icl_eval_data."
        )
    return lists[splits[0]] if splits else [document]


def _likeness_to_names(keys: Collection[str], expected: Expected) -> tuple[bool, bool]:
    """Tells a frame's column names from its index, whichever of the two is outermost."""
    if all(map(str.isdigit, keys)):
        return False, False
    return True, any(column_key(key) in expected for key in keys)
