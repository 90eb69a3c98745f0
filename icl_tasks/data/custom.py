"""The `custom` dataset: a user's file or Hub dataset, read without a YAML description."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import repeat
from pathlib import Path

from icl_tasks.data import hub
from icl_tasks.data.columns import Columns, Named, choose_columns, columns_record, header_keys
from icl_tasks.data.example import Dataset, Example, Kind, Wording
from icl_tasks.data.false_rows import refuse_shifted_rows, refuse_summary, refuse_titles
from icl_tasks.data.files import read_table
from icl_tasks.data.labels import composed, find_classes, in_words, read_options
from icl_tasks.data.names import hub_id
from icl_tasks.data.spec import HubSource
from icl_tasks.data.splits import Split, check_classes, dataset_of
from icl_tasks.data.table import Table, Unreadable, as_text, check_lengths, column_key
from icl_tasks.errors import IclError
from icl_tasks.files import last_changes

_EVALUATION_SPLITS = ("validation", "dev", "test")


@dataclass(frozen=True)
class OwnData:
    """The `icl_*` settings that say where a user's data is, and how to read it."""

    data: str
    """A path, or `owner/name[:config]`. So is `eval_data`."""
    eval_data: str | None = None
    data_dir: Path | None = None
    encoding: str | None = None
    header: bool = True
    text_column: str | tuple[str, ...] | None = None
    label_column: str | None = None
    options_column: str | None = None
    label_words: Mapping[str, str] | None = field(default=None, hash=False)
    answers: str = "options"

    @property
    def columns(self) -> Named:
        roles = {role: getattr(self, f"{role}_column") for role in ("text", "label", "options")}
        return {role: [n] if isinstance(n, str) else n for role, n in roles.items() if n}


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
    splits = _examples(columns, data.label_words or {}, free=data.answers == "free")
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
        path, expected = Path(name).expanduser(), header_keys(data.columns)
        return [read_table(path, expected, data.encoding, has_header=data.header)]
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


def _examples(chosen: Sequence[Columns], words: Mapping[str, str], *, free: bool) -> list[Split]:
    """The examples of each table. `words` replace the labels, and `free` answers are no classes."""
    tables, has_options = [c.table for c in chosen], any(c.options is not None for c in chosen)
    names = [tables[0].names[place] for place in chosen[0].text]
    texts = [_read_texts(columns, names) for columns in chosen]
    labels = [list(map(composed, _read_cells(c.table, c.label, "label"))) for c in chosen]
    given = {"icl_answers=free": free, "icl_label_words": words, "its options": has_options}
    if len(rivals := list(filter(given.get, given))) > 1:
        raise IclError(
            f"{tables[0].source} cannot be read with {' and '.join(rivals)} at once, since each "
            "says what the answers are. Keep one of them."
        )
    if has_options:
        return list(map(_with_options, chosen, texts, labels))
    for columns, table, inputs, answers in zip(chosen, tables, texts, labels, strict=True):
        refuse_summary(table, inputs, answers)
        if not free:
            refuse_titles(table, answers)
            refuse_shifted_rows(table, columns.label)
    labels = in_words(tables, labels, words) if words else labels
    classes = () if free else find_classes(tables, labels)
    return [
        Split(table, range(len(table)), list(map(Example, inputs, repeat(classes), answers)))
        for table, inputs, answers in zip(tables, texts, labels, strict=True)
    ]


def _with_options(columns: Columns, texts: Sequence[str], labels: Sequence[str]) -> Split:
    table = columns.table
    if columns.options is None:
        raise IclError(f"{table.source} has no options, and the other table has. Add them.")
    options, answers = read_options(table, columns.options, labels)
    return Split(table, range(len(table)), list(map(Example, texts, options, answers)))


def _read_texts(columns: Columns, names: Sequence[str]) -> list[str]:
    """Each row's input. Several columns make a line each, led by the name that the pool has."""
    parts = [_read_cells(columns.table, place, "text") for place in columns.text]
    if len(parts) == 1:
        return parts[0]
    keys = [column_key(name).replace("_", " ") for name in names]
    leads = [f"{key}: " if key and not key.isdigit() else "" for key in keys]
    texts = ["\n".join(map(str.__add__, leads, row)) for row in zip(*parts, strict=True)]
    check_lengths(texts, columns.table.where)
    return texts


def _read_cells(table: Table, place: int, role: str) -> list[str]:
    """A column as stripped text, with its class names where it has some. No cell may be empty."""
    name = table.names[place]
    classes, texts = table.class_names.get(name), []
    for index, cell in enumerate(table.columns[place]):
        if isinstance(cell, list | dict | bytes):
            why = ": multi-label data cannot be scored" * (role == "label" and type(cell) is list)
            raise IclError(
                f"{table.where(index)}, has {str(cell)[:60]} as its {role}. "
                f"Column {name!r} needs one plain value a row{why}."
            )
        texts.append(as_text(classes.get(cell) if classes else cell).strip())
        if isinstance(cell, Unreadable) or not texts[-1]:
            fix = f", but {cell}" if texts[-1] else ". Fill it in, or remove the row"
            raise IclError(f"{table.where(index)}, has no {role} in column {name!r}{fix}.")
    check_lengths(texts, table.where)
    return texts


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
