"""Reads the first worksheet of an Excel workbook. Every cell becomes text."""

import logging
import re
import warnings
import zipfile
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

import openpyxl

from icl_tasks.data.header import Expected, find_header, numbered_header, sheet_candidates
from icl_tasks.data.rows import from_rows
from icl_tasks.data.table import Table, Unreadable, as_text, check_bytes, check_size
from icl_tasks.errors import IclError, brief

_log = logging.getLogger(__name__)

# A program that cannot compute formulas stores 0 or nothing for them, and asks Excel to do it.
_NOT_COMPUTED = re.compile(rb'fullCalcOnLoad="(1|true)"')


def read_excel(path: Path, expected: Expected, *, has_header: bool) -> Table:
    try:
        with warnings.catch_warnings(action="ignore"):  # of styles and extensions that it skips
            source, rows = _first_sheet(path)
    except IclError:
        raise
    except Exception as error:  # the zip, XML and workbook layers each have errors of their own
        raise IclError(
            f"{path} is not a whole .xlsx workbook ({brief(error)}). Save it again as .xlsx "
            "with no password, or as CSV."
        ) from None
    header = (find_header if has_header else numbered_header)(
        source, sheet_candidates(rows), expected
    )
    return from_rows(source, rows[header.row :], header)


def _first_sheet(path: Path) -> tuple[str, list[list[str]]]:
    """What messages call the first visible sheet that has cells, and its rows."""
    with zipfile.ZipFile(path) as archive:
        check_bytes(str(path), sum(member.file_size for member in archive.infolist()))
        computed = not _NOT_COMPUTED.search(archive.read("xl/workbook.xml"))
    with (
        closing(openpyxl.load_workbook(path, read_only=True, data_only=True)) as values,
        closing(openpyxl.load_workbook(path, read_only=True)) as formulas,
    ):

        def rows(name: str) -> Iterator[list[str]]:
            return _rows(str(path), values[name], formulas[name], computed=computed)

        visible = [sheet.title for sheet in values.worksheets if sheet.sheet_state == "visible"]
        first, *others = [name for name in visible if any(rows(name))] or [visible[0]]
        if others:
            _log.warning(
                "%s: the sheet %r is read, and %s go unused. To read another, move it to the "
                "front or save it as a file of its own.",
                *(path, first, others),
            )
        return f"{path}, sheet {first!r}" if others else str(path), list(rows(first))


def _rows(source: str, values: Any, formulas: Any, *, computed: bool) -> Iterator[list[str]]:
    """Each row of a sheet, without the empty cells at its end."""
    for sheet in (values, formulas):
        sheet.reset_dimensions()  # some programs state too few rows, and the rest would be lost
    size = 0
    for number, (cells, typed) in enumerate(zip(values, formulas, strict=True), start=1):
        row = [_text(*pair, computed=computed) for pair in zip(cells, typed, strict=True)]
        while row and not row[-1]:
            row.pop()
        check_size(source, number, len(row))
        size += sum(len(text.encode()) for text in row)  # the file stores a repeated text once
        check_bytes(source, size)
        yield row


def _text(cell: Any, typed: Any, *, computed: bool) -> str:
    """A cell's value as text. `typed` is the same cell with its formula, if it has one."""
    value = cell.value
    if typed.data_type == "f" and (not computed or (value is None and cell.data_type == "n")):
        return Unreadable("a formula that was never computed; open the file in Excel and save it")
    if cell.data_type == "e":
        return Unreadable(f"the error {value}; correct that cell")
    if cell.data_type == "d":
        return str(value).removesuffix(" 00:00:00")
    if cell.data_type == "n" and value is not None:
        text = str(value) if isinstance(value, int) else f"{value:.15g}"  # Excel's precision
        return text.zfill(len(cell.number_format)) if set(cell.number_format) == {"0"} else text
    return re.sub(r"(?:_x000D_|\r)\n?", "\n", as_text(value))
