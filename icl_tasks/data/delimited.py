"""Reads CSV and TSV as people save them. Every cell stays text."""

import csv
import io
import itertools
from collections import Counter
from collections.abc import Iterator, Sequence

from icl_tasks.data.header import Expected, Header, find_header, from_rows, text_candidates
from icl_tasks.data.table import MAX_BYTES, Table
from icl_tasks.errors import IclError


def read_delimited(source: str, text: str, expected: Expected, *, has_header: bool) -> Table:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_BYTES))
    header = find_header(source, text_candidates(text), expected, has_header)
    body = _body(text, header.line)
    unquoted = header.delimiter == "\t" and _is_unquoted(body, header.width)
    return from_rows(source, _rows(source, body, header, quoted=not unquoted), header)


def _body(text: str, header_line: int) -> str:
    """What follows the header. Where joined files repeat title and header, the title is blanked."""
    parts = text.split("\n", header_line + 1)
    body = "".join(parts[header_line + 1 :])
    title = "".join(f"{line}\n" for line in parts[:header_line]).lstrip("\n")
    if not title:
        return body
    names, blank = parts[header_line], "\n" * title.count("\n")  # the rows keep their numbers
    return f"\n{body}".replace(f"\n{title}{names}\n", f"\n{blank}{names}\n")[1:]


def _is_unquoted(body: str, width: int) -> bool:
    """Whether quotation marks are part of the text, as in most TSV that no spreadsheet wrote."""
    if '"' not in body:
        return True
    lines = [line for line in body.split("\n") if line.strip()]
    if not _are_whole_rows(lines, width):
        return False
    cells = itertools.chain.from_iterable(line.split("\t") for line in lines)
    return not all(_is_well_quoted(cell) for cell in cells if '"' in cell)


def _are_whole_rows(lines: Sequence[str], width: int) -> bool:
    """Whether each line is a row. It may end in spare tabs, or be short if most rows are."""
    tabs = Counter(line.count("\t") for line in lines if "\t" in line and '"' not in line)
    fewest = min(width - 1, max(tabs, key=tabs.__getitem__, default=width))
    return all(line.count("\t") >= fewest and line.rstrip().count("\t") < width for line in lines)


def _is_well_quoted(cell: str) -> bool:
    return len(cell) > 1 and cell[0] == cell[-1] == '"' and '"' not in cell[1:-1].replace('""', "")


def _rows(source: str, body: str, header: Header, *, quoted: bool) -> Iterator[list[str]]:
    number = header.row + 1
    rows = csv.reader(
        io.StringIO(body),
        delimiter=header.delimiter,
        quoting=csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE,
        skipinitialspace=True,
        strict=True,
    )
    try:
        for cells in rows:
            yield cells
            number += 1
    except csv.Error:
        raise IclError(
            f"{source}, row {number}, has a quotation mark that does not close its cell. "
            'Put the whole cell in quotation marks, and write "" for each one inside it.'
        ) from None
