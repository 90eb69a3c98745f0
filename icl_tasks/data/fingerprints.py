"""Identifies an example by its source row, so that datasets show which examples they share."""

import hashlib
from collections.abc import Sequence
from functools import cached_property
from typing import Any

from icl_tasks.data.table import ROW_NUMBER_KEYS, Table, as_text, column_key


class RowFingerprints(Sequence[int]):
    """A 64-bit hash of each of a table's `rows`, computed when it is asked for.

    It is the same in every wording and file format, and in any order of rows and columns. Rows that
    repeat each other have the same hash. `label` names the label's column, unless it is multiple
    choice: a row with two labels, as in the ETHOS datasets, holds two different examples.
    """

    def __init__(self, table: Table, rows: Sequence[int], label: str = "") -> None:
        self._table, self._rows, self._label = table, rows, label

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return RowFingerprints(self._table, self._rows[index], self._label)
        row = self._rows[index]
        cells = ((column[row], classes) for column, classes in self._columns)
        texts = (as_text(classes.get(cell) if classes else cell).strip() for cell, classes in cells)
        # With a text and a label alone there is one question, whatever the header calls it.
        question = column_key(self._label) if len(self._columns) > 2 else ""
        content = "\0".join([question, *sorted(filter(None, texts))])
        digest = hashlib.blake2b(content.encode(errors="surrogatepass"), digest_size=8).digest()
        return int.from_bytes(digest)

    @cached_property
    def _columns(self) -> list[tuple[Sequence[Any], dict[int, str]]]:
        """Each column with its class names. Row numbers are left out, since an edit shifts them."""
        table = self._table
        return [
            (cells, dict(enumerate(table.class_names.get(name, ()))))
            for name, cells in zip(table.names, table.columns, strict=True)
            if column_key(name) not in ROW_NUMBER_KEYS
        ]
