"""Reads a table from a user's file, by its suffix."""

from pathlib import Path

from icl_tasks.data.delimited import read_delimited
from icl_tasks.data.header import Expected
from icl_tasks.data.json_rows import read_json
from icl_tasks.data.table import Table, check_bytes
from icl_tasks.data.text_file import read_text
from icl_tasks.errors import IclError

SUFFIXES = (".csv", ".tsv", ".tab", ".txt", ".jsonl", ".ndjson", ".json", ".parquet")


def read_table(path: Path, expected: Expected, encoding: str | None) -> Table:
    suffix = path.suffix.lower()
    if not path.is_file():
        raise IclError(f"There is no file {path} (from {Path.cwd()}). Check the path.")
    if suffix not in SUFFIXES:
        raise IclError(f"Cannot read {path}. Save it as CSV, TSV, JSON Lines, JSON or Parquet.")
    check_bytes(str(path), path.stat().st_size)
    if suffix == ".parquet":
        from icl_tasks.data.parquet import read_parquet  # pyarrow is slow to import

        table = read_parquet(path)
    elif "json" in suffix:
        table = read_json(path, read_text(path, encoding), expected)
    else:
        table = read_delimited(str(path), read_text(path, encoding), expected)
    if not table:
        raise IclError(f"{path} has no rows. Add one example a row.")
    return table
