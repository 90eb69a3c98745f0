"""Loads the dataset that a YAML file describes, and checks it against the published one."""

import logging
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import TypeVar

from numpy.random import RandomState

from icl_tasks.data import hub
from icl_tasks.data.checks import check_classes
from icl_tasks.data.example import Dataset, Wording, fingerprint
from icl_tasks.data.files import read_table
from icl_tasks.data.fingerprints import RowFingerprints
from icl_tasks.data.header import Expected, Hint
from icl_tasks.data.releases import read_release
from icl_tasks.data.spec import DatasetSpec, FileSource, Fingerprint, HubSource, Source, Template
from icl_tasks.data.table import Table, column_key, from_records
from icl_tasks.data.templates import check_templates
from icl_tasks.data.wording import Worded, generic_wording, minimal_examples, reworded_example
from icl_tasks.errors import IclError, brief, warn_once
from icl_tasks.files import last_changes

_log = logging.getLogger(__name__)
T = TypeVar("T")


@dataclass(frozen=True)
class _Access:
    """How a dataset's files are read. As a cache key, it changes when they do."""

    data_dir: Path | None
    encoding: str | None
    last_changes: object


@dataclass(frozen=True)
class _Loaded:
    """A dataset in the minimal wording, with its rows and how it differs from the published."""

    dataset: Dataset
    pool: Sequence[Worded]
    evaluation: Sequence[Worded]
    differences: list[str]
    dropped: int


def load_dataset(
    spec: DatasetSpec,
    data_dir: Path | None,
    wording: Wording = "minimal",
    encoding: str | None = None,
) -> Dataset:
    """The dataset in one wording. `encoding` is that of a user's files, never of shipped ones."""
    local = []
    if isinstance(spec.source, FileSource):
        local = [spec.path.parent / file for file in spec.source.files.values()]
    elif spec.source.offline and data_dir:
        local = [data_dir / spec.source.offline]
    access = _Access(data_dir, None if spec.shipped else encoding, last_changes(*local))
    return _in_wording(spec, access, wording)


def cut_80_20(items: Sequence[T]) -> tuple[list[T], list[T]]:
    """Min et al.'s pool and evaluation set for a dataset with one split."""
    shuffled = [items[i] for i in RandomState(42).permutation(len(items))]
    return shuffled[: int(0.8 * len(items))], shuffled[int(0.8 * len(items)) :]


@lru_cache(maxsize=128)
def _in_wording(spec: DatasetSpec, access: _Access, wording: Wording) -> Dataset:
    loaded = _best_source(spec, access)
    dataset, splits = loaded.dataset, (loaded.pool, loaded.evaluation)
    if wording == "minimal":
        return dataset
    template: Template | None = spec.dual if wording == "dual" else spec.manual
    if wording == "manual_channel":
        template = spec.manual and spec.manual.channel
        if template is None:
            return _in_wording(spec, access, "manual")
    if template is None:
        return generic_wording(dataset, wording)
    pool, evaluation = ([reworded_example(spec, template, w) for w in split] for split in splits)
    # The fingerprints are of the minimal wording, and a user's template can change without them.
    own = {} if spec.shipped else {"template_sha256": fingerprint([*pool, *evaluation])}
    return replace(dataset, pool=pool, evaluation=evaluation, record={**dataset.record, **own})


@lru_cache(maxsize=64)
def _best_source(spec: DatasetSpec, access: _Access) -> _Loaded:
    """The first source that gives the published rows, else the first that gives any."""
    check_templates(spec)
    if not isinstance(spec.source, FileSource) and access.data_dir is None:
        loaded = _download(spec, spec.source.offline or str(spec.source), access)
    else:
        loaded = _load(spec, spec.source, access)
    if not spec.shipped:
        _check_own(spec, loaded)
    if loaded.differences:
        warn_once(
            f"The rows of {spec.name} are not the published ones: {'; '.join(loaded.differences)}."
            " Its scores are not comparable with the paper's."
        )
    return loaded


def _check_own(spec: DatasetSpec, loaded: _Loaded) -> None:
    check_classes(
        loaded.dataset,
        (loaded.pool[0].table.source, loaded.evaluation[0].table.source),
        whole_pool=spec.splits.pool != spec.splits.evaluation,
        fix=f"correct label and drop in {spec.path.name}",
    )
    if spec.drop and not loaded.dropped:
        _log.warning(
            "%s: drop (%s) matches no row. Cells of CSV and numbers of JSON are text, so compare "
            "as in x == '1' or x | float > 0.5.",
            spec.path,
            spec.drop,
        )


def _download(spec: DatasetSpec, copy: str, access: _Access) -> _Loaded:
    failures, differing = [], []
    for source in (spec.first_choice or spec.source, *spec.fallbacks):
        try:
            loaded = _load(spec, source, access)
        except hub.UnreachableError as error:
            failures += error.failures
        except Exception as error:  # a source that has changed may fail in any way
            if isinstance(error, IclError) and not spec.fallbacks:
                raise
            failures.append(f"{source}: {brief(error)}")
        else:
            if not loaded.differences:
                return loaded
            differing.append(loaded)
    if not differing:
        raise hub.UnreachableError(copy, failures)
    return differing[0]


def _load(spec: DatasetSpec, source: Source, access: _Access) -> _Loaded:
    splits = dict.fromkeys((spec.splits.pool, spec.splits.evaluation))
    tables = [_read_split(spec, source, split, access) for split in splits]
    worded = [list(minimal_examples(spec, table)) for table in tables]
    pool, evaluation = worded if len(worded) == 2 else cut_80_20(worded[0])
    if not pool or not evaluation:
        raise IclError(f"{spec.path} leaves a split empty. Check its splits and drop.")
    examples = {"pool": [w.example for w in pool], "evaluation": [w.example for w in evaluation]}
    found = {
        name: Fingerprint(examples=len(e), sha256=fingerprint(e)) for name, e in examples.items()
    }
    published = dict(spec.published or {})
    differences = [
        d for name in published if (d := _difference(name, found[name], published[name]))
    ]
    verified = bool(published) and all(split.sha256 for split in published.values())
    record = {
        "dataset_description": spec.description,
        "dataset_source": str(source),
        **{f"{name}_sha256": split.sha256 for name, split in found.items()},
        "data_as_published": False if differences else verified or None,
    }
    label = section.column if (section := spec.label or spec.free_answer) else ""
    dataset = Dataset(
        spec.name,
        examples["pool"],
        examples["evaluation"],
        spec.kind,
        record,
        allows_repeats=spec.shipped,
        fingerprints=RowFingerprints(tables[-1], [w.index for w in evaluation], label),
    )
    dropped = sum(map(len, tables)) - len(pool) - len(evaluation)
    return _Loaded(dataset, pool, evaluation, differences, dropped)


def _read_split(spec: DatasetSpec, source: Source, split: str, access: _Access) -> Table:
    if isinstance(source, HubSource):
        return hub.read_split(source, split, access.data_dir)
    if not isinstance(source, FileSource):
        rows = read_release(source, split, access.data_dir)
        return from_records(source.url, enumerate(rows, start=1))
    if split not in source.files:
        raise IclError(f"{spec.path} has no file for split {split!r}. Add it to source.files.")
    return read_table(spec.path.parent / source.files[split], _header_keys(spec), access.encoding)


def _header_keys(spec: DatasetSpec) -> Expected:
    words = re.findall(r"\w+", f"{spec.minimal.input} {spec.choices or ''}")
    section = spec.label or spec.free_answer
    label = {column_key(section.column): Hint.SURE} if section else {}
    return dict.fromkeys(map(column_key, words), Hint.IN_TEMPLATE) | label


def _difference(split: str, found: Fingerprint, published: Fingerprint) -> str | None:
    if found.examples != published.examples:
        return f"the {split} split has {found.examples:,} examples, not {published.examples:,}"
    if published.sha256 not in (None, found.sha256):
        return f"the {split} split has other text, labels or order"
    return None
