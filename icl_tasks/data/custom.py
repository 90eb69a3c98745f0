"""The `custom` dataset: a user's file or Hub dataset, read without a YAML description."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import repeat
from pathlib import Path

from icl_tasks.data import hub
from icl_tasks.data.answer_lists import any_of, read_answer_lists
from icl_tasks.data.cells import composed, read_cells
from icl_tasks.data.columns import Columns, Named, choose_columns, columns_record, header_keys
from icl_tasks.data.example import Dataset, Example, Kind, Wording
from icl_tasks.data.false_rows import refuse_shifted_rows, refuse_summary, refuse_titles
from icl_tasks.data.files import read_table
from icl_tasks.data.labels import find_classes, in_words
from icl_tasks.data.names import hub_id
from icl_tasks.data.options import read_options, refuse_unnamed_options
from icl_tasks.data.spec import HubSource
from icl_tasks.data.splits import Split, check_classes, dataset_of
from icl_tasks.data.table import Table, check_lengths, column_key
from icl_tasks.data.worked import Solution, are_worked, solution
from icl_tasks.errors import IclError
from icl_tasks.files import last_changes

_ROLES = ("text", "label", "options", "rationale")
_EVALUATION_SPLITS = ("validation", "dev", "test")
_WITHOUT_OPTIONS = (
    " To leave the options out, set 'icl_options_column=[]'. To show them in the text, see "
    '"Nested fields" in docs/reference/data-files.md.'
)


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
    options_column: str | tuple[str, ...] | None = None
    rationale_column: str | None = None
    label_words: Mapping[str, str] | None = field(default=None, hash=False)
    answers: str = "options"

    @property
    def columns(self) -> Named:
        roles = {role: getattr(self, f"{role}_column") for role in _ROLES}
        return {
            role: [n] if isinstance(n, str) else n for role, n in roles.items() if n is not None
        }

    @property
    def letters_may_be_options(self) -> bool:
        """Whether no setting says what the labels are."""
        is_told = self.label_words or self.rationale_column or self.options_column is not None
        return self.answers == "options" and not is_told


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
    columns = choose_columns(tables, data.columns, by_letter=data.letters_may_be_options)
    examples = zip(columns, _examples(columns, data), strict=True)
    splits = [Split(c.table, range(len(c.table)), rows) for c, rows in examples]
    if len(splits) == 1:
        splits = _cut_by_input(splits[0])
    record = {"dataset_source": " and ".join(t.source for t in tables), **columns_record(columns)}
    if (kind := _kind(splits)) == "classification":
        # MetaICL's pools list their options, and are draws of 16 that may hold a single class.
        whole_pool = len(tables) == 2 and not columns[0].options
        fix = "name the right column with icl_label_column"
        check_classes(splits, whole_pool=whole_pool, fix=fix)
    return dataset_of(data.data, splits, kind, columns[-1].table.names[columns[-1].label], record)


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


def _examples(chosen: Sequence[Columns], data: OwnData) -> list[list[Example]]:
    """The examples of each table."""
    tables, words, free = [c.table for c in chosen], data.label_words, data.answers == "free"
    names = [tables[0].names[place] for place in chosen[0].text]
    texts = [_read_texts(columns, names) for columns in chosen]
    has_options = any(c.options for c in chosen)
    worked = "icl_rationale_column" if data.rationale_column else "icl_answers=worked"
    given = {"icl_answers=free": free, "icl_label_words": bool(words), "its options": has_options}
    given[worked] = bool(data.rationale_column) or data.answers == "worked"
    if len(rivals := list(filter(given.get, given))) > 1:
        raise IclError(
            f"{tables[0].source} cannot be read with {' and '.join(rivals)} at once, since each "
            f"says what the answers are. Keep one of them.{_WITHOUT_OPTIONS if has_options else ''}"
        )
    if rivals in ([], ["icl_answers=free"]) and (lists := read_answer_lists(chosen, free=free)):
        return [list(map(any_of, *pair)) for pair in zip(texts, lists, strict=True)]
    labels = [list(map(composed, read_cells(c.table, c.label, "label"))) for c in chosen]
    if has_options:
        return list(map(_with_options, chosen, texts, labels))
    if given[worked] or (not words and any(map(are_worked, labels))):
        return list(map(_solutions, chosen, texts, labels))
    for columns, table, inputs, answers in zip(chosen, tables, texts, labels, strict=True):
        refuse_summary(table, inputs, answers)
        if data.letters_may_be_options:
            refuse_unnamed_options(table, columns.text, columns.label)
        if not free:
            refuse_titles(table, answers)
            refuse_shifted_rows(table, columns.label)
    labels = in_words(tables, labels, words) if words else labels
    classes = repeat(() if free else find_classes(tables, labels))
    return [list(map(Example, a, classes, b)) for a, b in zip(texts, labels, strict=True)]


def _with_options(columns: Columns, texts: Sequence[str], labels: Sequence[str]) -> list[Example]:
    if not columns.options:
        raise IclError(f"{columns.table.source} has no options, and the other table has. Add them.")
    return list(map(Example, texts, *read_options(columns.table, columns.options, labels)))


def _solutions(columns: Columns, texts: Sequence[str], labels: Sequence[str]) -> list[Example]:
    table, examples = columns.table, list[Example]()
    rationales = [read_cells(table, place, "rationale") for place in columns.rationale]
    for index, row in enumerate(zip(texts, *rationales, labels, strict=True)):
        try:
            examples.append(solution(*row))
        except ValueError as error:
            apart = "" if rationales else ", or name a column of steps with icl_rationale_column"
            raise IclError(
                f"{table.where(index)}, is no worked solution: {error}. Correct the row{apart}."
            ) from None
    return examples


def _read_texts(columns: Columns, names: Sequence[str]) -> list[str]:
    """Each row's input. Several columns make a line each, led by the name that the pool has."""
    parts = [read_cells(columns.table, place, "text") for place in columns.text]
    if len(parts) == 1:
        return parts[0]
    keys = [column_key(name).replace("_", " ") for name in names]
    leads = [f"{key}: " if key and not key.isdigit() else "" for key in keys]
    texts = ["\n".join(map(str.__add__, leads, row)) for row in zip(*parts, strict=True)]
    check_lengths(texts, columns.table.where)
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
        return "worked" if isinstance(splits[0].examples[0], Solution) else "free_answer"
    alike = all(e.options is options or e.options == options for s in splits for e in s.examples)
    return "classification" if alike else "multiple_choice"
