"""A pool and an evaluation set as rows of their tables, and the dataset that they make.

Shipped datasets, users' YAML files and users' tables all end here.
"""

import hashlib
import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from typing import Any

from numpy.random import RandomState

from icl_tasks.data.example import Dataset, Example, Kind, fingerprint
from icl_tasks.data.table import ROW_NUMBER_KEYS, Table, as_text, column_key
from icl_tasks.errors import IclError, some

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Split:
    """Examples, and the row of `table` that each is from."""

    table: Table
    rows: Sequence[int]
    examples: Sequence[Example]

    def cut_80_20(self, groups: Sequence[Sequence[int]]) -> list["Split"]:
        """Min et al.'s pool and evaluation set. The examples of one group stay on one side."""
        order, size = RandomState(42).permutation(len(groups)).tolist(), int(0.8 * len(groups))
        sides = ([i for g in side for i in groups[g]] for side in (order[:size], order[size:]))
        return list(map(self._at, sides))

    def balanced(self) -> "Split":
        """Takes rounds of one random example of each class, until the rarest class runs out.

        The draw starts from the sorted texts, so the order of the source's rows has no say.
        """
        texts = [(example.input, example.answer) for example in self.examples]
        classes: dict[str, list[int]] = {option: [] for option in self.examples[0].options}
        for place in RandomState(0).permutation(sorted(range(len(texts)), key=texts.__getitem__)):
            classes[self.examples[place].answer].append(place)
        if lacking := {option for option, places in classes.items() if not places}:
            raise IclError(
                f"{self.table.source} cannot be balanced: a split has no example of "
                f"{some(lacking)}. Add some, or leave the class out of label.values and options."
            )
        return self._at([*chain(*zip(*classes.values(), strict=False))])

    def _at(self, places: Sequence[int]) -> "Split":
        return Split(self.table, [self.rows[i] for i in places], [self.examples[i] for i in places])


def dataset_of(
    name: str, splits: Sequence[Split], kind: Kind, label_column: str, record: Mapping[str, Any]
) -> Dataset:
    pool, evaluation = (split.examples for split in splits)
    hashes = {"pool_sha256": fingerprint(pool), "evaluation_sha256": fingerprint(evaluation)}
    label_column = "" if kind == "multiple_choice" else label_column
    rows = RowFingerprints(splits[1].table, splits[1].rows, label_column)
    record, in_table = {**record, **hashes}, splits[0].rows
    return Dataset(name, pool, evaluation, kind, record, fingerprints=rows, pool_rows=in_table)


def check_classes(splits: Sequence[Split], *, whole_pool: bool, fix: str) -> None:
    """Refuses a single class or disjoint labels, and warns of labels that the pool lacks.

    A `whole_pool` is no sample, so it should show the classes.
    """
    pool, evaluation = ({example.answer for example in split.examples} for split in splits)
    sources = [split.table.source for split in splits]
    if len(pool if whole_pool else pool | evaluation) == 1:
        raise IclError(
            f"{sources[0]} has one class only, {min(pool)!r}. Add examples of another, or {fix}."
        )
    if whole_pool and pool.isdisjoint(evaluation):
        raise IclError(
            f"{sources[0]} has the labels {some(pool)} and {sources[1]} has {some(evaluation)}, "
            f"with none in common. Write the labels alike in both, or {fix}."
        )
    if lacking := evaluation - pool:
        count = sum(example.answer in lacking for example in splits[1].examples)
        _log.warning(
            f"{sources[1]}: {count} of the {len(splits[1].rows)} evaluation examples have a label "
            f"that the pool lacks: {some(lacking)}. If it is another spelling of a class, write "
            "the two alike."
        )


class RowFingerprints(Sequence[int]):
    """A 64-bit hash of each example's source row, computed when it is asked for.

    It is the same in every wording and file format, and in any order of rows and columns. It covers
    the label column's name, since a row with two labels, as in ETHOS, holds two examples.
    """

    def __init__(self, table: Table, rows: Sequence[int], label_column: str) -> None:
        self._table, self._rows, self._label_column = table, rows, label_column

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, index: Any) -> Any:
        cells = ((column[self._rows[index]], classes) for column, classes in self._columns)
        texts = (as_text(classes.get(cell) if classes else cell).strip() for cell, classes in cells)
        # With a text and a label alone there is one question, whatever the header calls it.
        question = column_key(self._label_column) if len(self._columns) > 2 else ""
        content = "\0".join([question, *sorted(filter(None, texts))])
        digest = hashlib.blake2b(content.encode(errors="surrogatepass"), digest_size=8).digest()
        return int.from_bytes(digest)

    @cached_property
    def _columns(self) -> list[tuple[Sequence[Any], Mapping[int, str]]]:
        """Each column with its class names. Row numbers are left out, since an edit shifts them."""
        table = self._table
        return [
            (cells, table.class_names.get(name, {}))
            for name, cells in zip(table.names, table.columns, strict=True)
            if not (column_key(name) in ROW_NUMBER_KEYS and as_text(cells[0]).strip().isdigit())
        ]
