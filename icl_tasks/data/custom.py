"""The `custom` dataset: a user's file, Hub dataset or YAML description."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from icl_tasks.data import hub
from icl_tasks.data.checks import check_classes
from icl_tasks.data.columns import (
    ColumnNames,
    Columns,
    find_columns,
    find_columns_like,
    list_setting,
)
from icl_tasks.data.dataset import cut_80_20
from icl_tasks.data.example import Dataset, Example, Kind, Wording, fingerprint
from icl_tasks.data.files import read_table
from icl_tasks.data.fingerprints import RowFingerprints
from icl_tasks.data.names import hub_id
from icl_tasks.data.spec import HubSource
from icl_tasks.data.table import Table, column_key
from icl_tasks.data.table_examples import table_examples
from icl_tasks.data.wording import generic_wording
from icl_tasks.errors import IclError
from icl_tasks.files import last_changes

_log = logging.getLogger(__name__)

_EVALUATION_SPLITS = ("validation", "dev", "test")


@dataclass(frozen=True)
class OwnData:
    """Where a user's data is, and how to read it.

    `data` and `eval_data` are paths, or `owner/name[:config]`.
    """

    data: str
    eval_data: str | None
    columns: ColumnNames
    data_dir: Path | None
    encoding: str | None = None
    has_header: bool = True
    label_words: tuple[tuple[str, str], ...] = ()
    """Each label, with the word to show for it."""
    free_answers: bool = False


def load_custom(own: OwnData, wording: Wording = "minimal") -> Dataset:
    names = [name for name in (own.data, own.eval_data) if name]
    local = [Path(name).expanduser() for name in names if not _hub_source(name)]
    copies = [own.data_dir / s.hub for s in map(_hub_source, names) if s and own.data_dir]
    return _in_wording(own, wording, last_changes(*local, *copies))


@lru_cache(maxsize=2)
def _in_wording(own: OwnData, wording: Wording, key: object) -> Dataset:
    if wording == "minimal":
        return _load(own)
    return generic_wording(_in_wording(own, "minimal", key), wording)


def _load(own: OwnData) -> Dataset:
    tables = _tables(own)
    first = find_columns(tables[0], own.columns)
    found = [first, *(find_columns_like(t, own.columns, tables[0], first) for t in tables[1:])]
    splits = table_examples(tables, found, dict(own.label_words), free=own.free_answers)
    rows: Sequence[Sequence[int]] = [range(len(table)) for table in tables]
    if len(tables) == 1:
        rows = _split_by_input(tables[0], splits[0])
    pool, evaluation = [splits[0][i] for i in rows[0]], [splits[-1][i] for i in rows[1]]
    record = {
        "dataset_source": " and ".join(table.source for table in tables),
        **_report_columns(tables, found),
        "pool_sha256": fingerprint(pool),
        "evaluation_sha256": fingerprint(evaluation),
    }
    kind = _kind([*pool, *evaluation])
    label = "" if kind == "multiple_choice" else tables[-1].names[found[-1].label]
    fingerprints = RowFingerprints(tables[-1], rows[1], label)
    dataset = Dataset(own.data, pool, evaluation, kind, record, fingerprints=fingerprints)
    # MetaICL's pools list their options, and are draws of 16 that may hold a single class.
    listed = first.options is not None and any(tables[0].columns[first.options])
    check_classes(
        dataset,
        (tables[0].source, tables[-1].source),
        whole_pool=len(tables) == 2 and not listed,
        fix="name the right column with icl_label_column",
    )
    return dataset


def _kind(examples: Sequence[Example]) -> Kind:
    if not (options := examples[0].options):
        return "free_answer"
    alike = all(e.options is options or e.options == options for e in examples)
    return "classification" if alike else "multiple_choice"


def _report_columns(tables: Sequence[Table], found: Sequence[Columns]) -> dict[str, list[str]]:
    """Warns of what a guess passed over. Returns the record of the columns in use."""
    record: dict[str, list[str]] = {}
    pool_keys = None
    fields = ("dataset_columns", "evaluation_columns")
    for field, table, columns in zip(fields, tables, found, strict=False):
        used = [table.names[place] for place in (*columns.text, columns.label)]
        keys = list(map(column_key, used))
        if keys != pool_keys:
            record[field], pool_keys = used, keys
        if field in record and columns.unused:
            _log.warning(
                "%s: the text is column %s and the label is %r; %s go unused. icl_text_column and "
                "icl_label_column choose others, and a list puts several in the text: %s.",
                *(table.source, " and ".join(map(repr, used[:-1])), used[-1], list(columns.unused)),
                list_setting([*used[:-1], columns.unused[0]]),
            )
    return record


def _hub_source(name: str) -> HubSource | None:
    parts = hub_id(name)
    return HubSource(hub=parts[0], config=parts[1]) if parts else None


def _tables(own: OwnData) -> list[Table]:
    """The pool's table, then the evaluation set's if there is one."""

    def read(name: str, *wanted: Sequence[str]) -> list[Table]:
        source = _hub_source(name)
        if source is None:
            path, expected = Path(name).expanduser(), own.columns.header_keys()
            return [read_table(path, expected, own.encoding, has_header=own.has_header)]
        present = hub.split_names(source, own.data_dir)
        chosen = [next((s for s in names if s in present), None) for names in wanted]
        splits = present if len(present) == 1 else list(filter(None, chosen))
        if len(present) > 1 and chosen[0] is None:
            raise IclError(
                f"{name} has the splits {present}, and none is called {' or '.join(wanted[0])}. "
                "Describe it in a dataset YAML file, which can name any split."
            )
        return [hub.read_split(source, split, own.data_dir) for split in splits]

    if own.eval_data is None:
        return read(own.data, ["train"], _EVALUATION_SPLITS)
    return read(own.data, ["train"]) + read(own.eval_data, _EVALUATION_SPLITS)


def _split_by_input(table: Table, examples: list[Example]) -> tuple[list[int], list[int]]:
    """The paper's 80/20 cut, made over distinct inputs so that none lands on both sides."""
    groups: dict[str, list[int]] = {}
    for row, example in enumerate(examples):
        groups.setdefault(" ".join(example.input.casefold().split()), []).append(row)
    if len(groups) < 2:
        raise IclError(
            f"{table.source} has one distinct text, too few to split into a pool and an "
            "evaluation set. Add rows, or give icl_eval_data."
        )
    pool, evaluation = cut_80_20(list(groups.values()))
    return [i for group in pool for i in group], [i for group in evaluation for i in group]
