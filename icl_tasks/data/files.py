"""Reads a table from a user's file, by its suffix."""

from pathlib import Path

from icl_tasks.data.delimited import read_delimited
from icl_tasks.data.header import Expected
from icl_tasks.data.json_rows import json_objects
from icl_tasks.data.names import TABLE_SUFFIXES, format_suffix, is_gzipped
from icl_tasks.data.table import Table, check_bytes, from_records
from icl_tasks.data.text_file import read_text
from icl_tasks.errors import IclError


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
        from icl_tasks.data.parquet import read_parquet  # pyarrow is slow to import

        table = read_parquet(path)
    elif suffix == ".xlsx":
        from icl_tasks.data.excel import read_excel  # and so is openpyxl

        table = read_excel(path, expected, has_header=has_header)
    elif "json" in suffix:
        table = from_records(str(path), json_objects(path, read_text(path, encoding), expected))
    else:
        text = read_text(path, encoding)
        table = read_delimited(str(path), text, expected, has_header=has_header)
    if not table:
        raise IclError(f"{path} has no rows. Add one example a row.")
    return table
