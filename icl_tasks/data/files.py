"""Reads a table from a user's file, by its suffix."""

from pathlib import Path
from typing import Any

from icl_tasks.data.delimited import read_delimited
from icl_tasks.data.header import Expected
from icl_tasks.data.json_rows import read_json
from icl_tasks.data.table import MAX_BYTES, Table, check_size, from_arrow
from icl_tasks.data.text_file import read_text
from icl_tasks.errors import IclError, brief

SUFFIXES = (".csv", ".tsv", ".tab", ".txt", ".jsonl", ".ndjson", ".json", ".parquet")


def read_table(path: Path, expected: Expected) -> Table:
    suffix = path.suffix.lower()
    if not path.is_file():
        raise IclError(f"There is no file {path} (from {Path.cwd()}). Check the path.")
    if suffix not in SUFFIXES:
        raise IclError(f"Cannot read {path}. Save it as CSV, TSV, JSON Lines, JSON or Parquet.")
    _check_bytes(path, path.stat().st_size)
    if suffix == ".parquet":
        table = _read_parquet(path)
    elif "json" in suffix:
        table = read_json(path, read_text(path), expected)
    else:
        table = read_delimited(str(path), read_text(path), expected)
    if not table:
        raise IclError(f"{path} has no rows. Add one example a row.")
    return table


def _check_bytes(path: Path, size: int) -> None:
    if size > MAX_BYTES:
        raise IclError(f"{path} holds more than {MAX_BYTES / 1e9:g} GB. Use a sample of it.")


def _read_parquet(path: Path) -> Table:
    import pyarrow
    import pyarrow.parquet

    try:
        with pyarrow.parquet.ParquetFile(path) as file:
            about = file.metadata
            check_size(str(path), about.num_rows, about.num_columns)
            groups = map(about.row_group, range(about.num_row_groups))
            _check_bytes(path, sum(group.total_byte_size for group in groups))
            rows = file.read()
        return from_arrow(str(path), rows, _features(rows.schema))
    except (pyarrow.ArrowException, OSError) as error:
        raise IclError(f"{path} is not whole Parquet ({brief(error)}). Export it again.") from None
    except (ValueError, OverflowError) as error:
        raise IclError(
            f"{path} has a cell that cannot be read ({brief(error)}). "
            "Export only the columns that the task needs."
        ) from None


def _features(schema: Any) -> dict[str, Any]:
    """Column by column, since `datasets` refuses a whole schema for one type that it lacks."""
    import pyarrow
    from datasets import Features

    features: dict[str, Any] = {}
    for field in schema:
        if pyarrow.types.is_integer(field.type):
            features |= Features.from_arrow_schema(pyarrow.schema([field], schema.metadata))
    return features
