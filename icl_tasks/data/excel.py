"""Reads the worksheet that holds an Excel workbook's examples. Every cell becomes text."""

import logging
import re
import warnings
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import closing
from itertools import islice
from pathlib import Path
from typing import Any

from openpyxl.cell.text import Text
from openpyxl.reader.excel import ExcelReader
from openpyxl.utils.escape import unescape
from openpyxl.xml.constants import SHARED_STRINGS, SHEET_MAIN_NS
from openpyxl.xml.functions import iterparse

from icl_tasks.data.header import (
    Expected,
    find_header,
    from_rows,
    has_named_columns,
    sheet_candidates,
)
from icl_tasks.data.table import Table, Unreadable, as_text, check_bytes, check_size
from icl_tasks.data.text_file import NOT_TEXT
from icl_tasks.errors import IclError, brief

_log = logging.getLogger(__name__)

# A program that cannot compute formulas stores 0 or nothing for them, and asks Excel to do it.
_NOT_COMPUTED = re.compile(rb'fullCalcOnLoad="(1|true)"')
_HEAD_ROWS = 40  # of each sheet, to choose among them
_FEWEST_ROWS = 10  # a sheet with fewer may be a note, a legend or a sample


class _Reader(ExcelReader):
    """Leaves the escapes in shared strings. openpyxl drops the one that marks a typed `_x0009_`."""

    def read_strings(self) -> None:
        if (part := self.package.find(SHARED_STRINGS)) is None:  # type: ignore[no-untyped-call]
            return
        with self.archive.open(part.PartName[1:]) as file:
            for _, node in iterparse(file):
                if node.tag == f"{{{SHEET_MAIN_NS}}}si":
                    text: Any = Text.from_tree(node)
                    self.shared_strings.append(text.content)
                    node.clear()


def read_excel(path: Path, expected: Expected, *, has_header: bool) -> Table:
    try:
        with warnings.catch_warnings(action="ignore"):  # of styles and extensions that it skips
            source, rows = _read_sheet(path, expected if has_header else {})
    except IclError:
        raise
    except Exception as error:  # the zip, XML and workbook layers each have errors of their own
        raise IclError(
            f"{path} is not a whole .xlsx workbook ({brief(error)}). Save it again as .xlsx "
            "with no password, or as CSV."
        ) from None
    header = find_header(source, sheet_candidates(rows), expected, has_header)
    return from_rows(source, rows[header.row :], header)


def _read_sheet(path: Path, expected: Expected) -> tuple[str, list[list[str]]]:
    """What messages call the visible sheet that has the examples, and its rows."""
    with zipfile.ZipFile(path) as archive:
        check_bytes(str(path), sum(member.file_size for member in archive.infolist()))
        computed = not _NOT_COMPUTED.search(archive.read("xl/workbook.xml"))
    with _opened(path, data_only=True) as values, _opened(path, data_only=False) as formulas:

        def rows(name: str) -> Iterator[list[str]]:
            return _rows(str(path), values[name], formulas[name], computed=computed)

        visible = [sheet.title for sheet in values.worksheets if sheet.sheet_state == "visible"]
        heads = {name: list(islice(filter(None, rows(name)), _HEAD_ROWS)) for name in visible}
        chosen = max(visible, key=lambda name: _rank(heads[name], expected))
        if others := [name for name in visible if heads[name] and name != chosen]:
            _log.warning(
                f"{path}: the sheet {chosen!r} is read, and {others} go unused. To read another, "
                "hide the rest or save it as a file of its own."
            )
        return f"{path}, sheet {chosen!r}" if others else str(path), list(rows(chosen))


def _opened(path: Path, *, data_only: bool) -> closing[Any]:
    reader = _Reader(path, read_only=True, data_only=data_only)
    reader.read()
    return closing(reader.wb)


def _rank(head: Sequence[Sequence[str]], expected: Expected) -> tuple[bool, bool, bool]:
    """How much a sheet's first rows look like examples."""
    lines = sheet_candidates(head)
    return len(lines) >= _FEWEST_ROWS, has_named_columns(lines, expected), bool(lines)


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
    halves = unescape(as_text(value)).encode("utf-16", "surrogatepass")  # an emoji has two escapes
    text = halves.decode("utf-16", "surrogatepass")
    if bad := NOT_TEXT.search(text):
        return Unreadable(f"the stray character {bad[0]!r}; correct that cell")
    return re.sub(r"\r\n?", "\n", text)
