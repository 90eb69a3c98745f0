"""The `custom` dataset: a user's file or Hub dataset, read without a YAML description."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from icl_tasks.data import hub
from icl_tasks.data.columns import ColumnNames, choose_columns, columns_record
from icl_tasks.data.example import Dataset, Kind, Wording
from icl_tasks.data.files import read_table
from icl_tasks.data.names import hub_id
from icl_tasks.data.spec import HubSource
from icl_tasks.data.splits import Split, check_classes, dataset_of
from icl_tasks.data.table import Table
from icl_tasks.data.table_examples import table_examples
from icl_tasks.errors import IclError
from icl_tasks.files import last_changes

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


def load_custom(data: OwnData, wording: Wording = "minimal") -> Dataset:
    names = [name for name in (data.data, data.eval_data) if name]
    files = [Path(name).expanduser() for name in names if not hub_id(name)]
    copies = [data.data_dir / parts[0] for parts in map(hub_id, names) if parts and data.data_dir]
    return _load(data, wording, last_changes(*files, *copies))


@lru_cache(maxsize=2)
def _load(data: OwnData, wording: Wording, key: object) -> Dataset:
    if wording != "minimal":
        return _load(data, "minimal", key).in_generic_wording(wording)
    if data.eval_data:
        tables = _read(data, data.data, ["train"]) + _read(data, data.eval_data, _EVALUATION_SPLITS)
    else:
        tables = _read(data, data.data, ["train"], _EVALUATION_SPLITS)
    columns = choose_columns(tables, data.columns)
    splits = table_examples(columns, dict(data.label_words), free=data.free_answers)
    if len(splits) == 1:
        splits = _cut_by_input(splits[0])
    record = {"dataset_source": " and ".join(t.source for t in tables), **columns_record(columns)}
    if (kind := _kind(splits)) == "classification":
        # MetaICL's pools list their options, and are draws of 16 that may hold a single class.
        whole_pool = len(tables) == 2 and columns[0].options is None
        fix = "name the right column with icl_label_column"
        check_classes(splits, whole_pool=whole_pool, fix=fix)
    return dataset_of(data.data, splits, kind, tables[-1].names[columns[-1].label], record)


def _read(data: OwnData, name: str, *wanted: Sequence[str]) -> list[Table]:
    """A file's table, or for each of `wanted` the first of those splits that a Hub dataset has."""
    if not (parts := hub_id(name)):
        path, expected = Path(name).expanduser(), data.columns.header_keys()
        return [read_table(path, expected, data.encoding, has_header=data.has_header)]
    source = HubSource(hub=parts[0], config=parts[1])
    present = hub.split_names(source, data.data_dir)
    chosen = [next((split for split in names if split in present), None) for names in wanted]
    if len(present) > 1 and chosen[0] is None:
        raise IclError(
            f"{name} has the splits {present}, and none is called {' or '.join(wanted[0])}. "
            "Describe it in a dataset YAML file, which can name any split."
        )
    splits = present if len(present) == 1 else filter(None, chosen)
    return [hub.read_split(source, split, data.data_dir) for split in splits]


def _cut_by_input(split: Split) -> list[Split]:
    """The paper's 80/20 cut, made over distinct inputs so that none lands on both sides."""
    groups: dict[str, list[int]] = {}
    for place, example in enumerate(split.examples):
        groups.setdefault(" ".join(example.input.casefold().split()), []).append(place)
    if len(groups) < 2:
        raise IclError(
            f"{split.table.source} has one distinct text, too few to split into a pool and an "
            "evaluation set. Add rows, or give icl_eval_data."
        )
    return split.cut_80_20(list(groups.values()))


def _kind(splits: Sequence[Split]) -> Kind:
    if not (options := splits[0].examples[0].options):
        return "free_answer"
    alike = all(e.options is options or e.options == options for s in splits for e in s.examples)
    return "classification" if alike else "multiple_choice"
