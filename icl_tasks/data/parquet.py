"""Reads a Parquet file, unless its cells would unpack to more than the limit."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pyarrow
import pyarrow.compute
import pyarrow.parquet

from icl_tasks.data.table import Table, check_bytes, check_size, from_arrow
from icl_tasks.errors import IclError, brief


def read_parquet(path: Path) -> Table:
    try:
        with pyarrow.parquet.ParquetFile(path) as file:
            check_size(str(path), file.metadata.num_rows, file.metadata.num_columns)
            _check_unpacked_size(path, file.metadata)
            rows = file.read()
        return from_arrow(str(path), rows, _features(rows.schema))
    except IclError:
        raise
    except (pyarrow.ArrowException, OSError) as error:
        raise IclError(f"{path} is not whole Parquet ({brief(error)}). Export it again.") from None
    except (ValueError, OverflowError) as error:
        raise IclError(
            f"{path} has a cell that cannot be read ({brief(error)}). "
            "Export only the columns that the task needs."
        ) from None


def _check_unpacked_size(path: Path, metadata: Any) -> None:
    """Refuses a file that is small only because it stores a repeated value once."""
    groups = [metadata.row_group(n) for n in range(metadata.num_row_groups)]
    check_bytes(str(path), sum(group.total_byte_size for group in groups))
    columns = [metadata.schema.column(n) for n in range(metadata.num_columns)]
    chunks = [(n, group.column(n)) for group in groups for n in range(len(columns))]
    check_bytes(str(path), sum(c.num_values * max(columns[n].length, 4) for n, c in chunks))
    # Texts are measured without being repeated where pyarrow can do that, else a few at a time.
    delta = {n for n, chunk in chunks if any("DELTA" in name for name in chunk.encodings)}
    texts = [n for n, column in enumerate(columns) if column.physical_type == "BYTE_ARRAY"]
    size = 0
    with pyarrow.parquet.ParquetFile(path, read_dictionary=set(texts) - delta) as file:
        for group in range(len(groups)):
            for batch in file.iter_batches(256 if delta else 2**16, row_groups=[group]):
                size += sum(size for column in batch.columns for size in _text_bytes(column))
                check_bytes(str(path), size)


def _text_bytes(cells: Any) -> Iterator[int]:
    """The unpacked size of each array of texts in a column, which may be nested."""
    if isinstance(cells, pyarrow.DictionaryArray):
        lengths = pyarrow.compute.binary_length(cells.dictionary).take(cells.indices)
        yield pyarrow.compute.sum(lengths).as_py() or 0
    elif isinstance(cells, pyarrow.StructArray):
        yield from (size for field in cells.flatten() for size in _text_bytes(field))
    elif pyarrow.types.is_nested(cells.type):
        yield from _text_bytes(cells.values)
    elif not pyarrow.types.is_primitive(cells.type):
        yield cells.nbytes


def _features(schema: Any) -> dict[str, Any]:
    """The `datasets` features of the integer columns, which may name their classes.

    They are read one by one, since `datasets` refuses a whole schema for one type that it lacks.
    """
    from datasets import Features

    features: dict[str, Any] = {}
    for field in schema:
        if pyarrow.types.is_integer(field.type):
            features |= Features.from_arrow_schema(pyarrow.schema([field], schema.metadata))
    return features
