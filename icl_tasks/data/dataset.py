"""Loads the dataset that a YAML file describes, and checks it against the published one."""

import logging
import re
from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from icl_tasks.data import hub
from icl_tasks.data.example import Dataset, Wording, fingerprint
from icl_tasks.data.files import read_table
from icl_tasks.data.header import Hint
from icl_tasks.data.releases import Release
from icl_tasks.data.spec import DatasetSpec, FileSource, HubSource, Source, Template
from icl_tasks.data.splits import Split, check_classes, dataset_of
from icl_tasks.data.table import Table, column_key
from icl_tasks.data.wording import check_templates, minimal_examples, reworded_examples
from icl_tasks.errors import IclError, brief, warn_once
from icl_tasks.files import last_changes

_log = logging.getLogger(__name__)


class _Access(NamedTuple):
    """How a dataset's files are read. As a cache key, it changes when they do."""

    data_dir: Path | None
    encoding: str | None
    last_changes: object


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


@lru_cache(maxsize=128)
def _in_wording(spec: DatasetSpec, access: _Access, wording: Wording) -> Dataset:
    dataset, splits = _best_source(spec, access)
    template: Template | None = spec.dual if wording == "dual" else spec.manual
    if wording == "manual_channel" and not (template := spec.manual and spec.manual.channel):
        return _in_wording(spec, access, "manual")
    if wording == "minimal" or template is None:
        return dataset.in_generic_wording(wording)
    pool, evaluation = (reworded_examples(spec, template, split) for split in splits)
    # The other hashes are of the minimal wording, and a user's template can change without them.
    hashed = {} if spec.shipped else {"template_sha256": fingerprint([*pool, *evaluation])}
    return replace(dataset, pool=pool, evaluation=evaluation, record={**dataset.record, **hashed})


@lru_cache(maxsize=64)
def _best_source(spec: DatasetSpec, access: _Access) -> tuple[Dataset, list[Split]]:
    """The first source that gives the published rows, else the first that gives any."""
    check_templates(spec)
    online = access.data_dir is None and not isinstance(spec.source, FileSource)
    failures: list[str] = []
    differing = []
    for source in (spec.first_choice or spec.source, *spec.fallbacks) if online else [spec.source]:
        try:
            dataset, splits = _load(spec, source, access)
        except hub.UnreachableError as error:
            failures += error.failures
        except Exception as error:  # a source that has changed may fail in any way
            if not online or (isinstance(error, IclError) and not spec.fallbacks):
                raise
            failures.append(f"{source}: {brief(error)}")
        else:
            if dataset.record["data_as_published"] is not False:
                return dataset, splits
            differing.append((dataset, splits))
    if not differing:
        raise hub.UnreachableError(spec.source, failures)
    differences = "; ".join(_differences(spec, differing[0][0]))
    warn_once(
        f"The rows of {spec.name} are not the published ones: {differences}. Its scores are not "
        "comparable with the paper's."
    )
    return differing[0]


def _load(spec: DatasetSpec, source: Source, access: _Access) -> tuple[Dataset, list[Split]]:
    names = dict.fromkeys((spec.splits.pool, spec.splits.evaluation))
    tables = [_read_split(spec, source, name, access) for name in names]
    splits = [minimal_examples(spec, table) for table in tables]
    if len(splits) == 1:
        splits = splits[0].cut_80_20([[i] for i in range(len(splits[0].rows))])
    if not all(split.rows for split in splits):
        raise IclError(f"{spec.path} leaves a split empty. Check its splits and drop.")
    if spec.label and not spec.shipped:
        fix = f"correct label and drop in {spec.path.name}"
        check_classes(splits, whole_pool=len(tables) == 2, fix=fix)
    if spec.drop and not spec.shipped and sum(map(len, tables)) == sum(len(s.rows) for s in splits):
        _log.warning(
            f"{spec.path}: drop ({spec.drop}) matches no row. Cells of CSV and numbers of JSON are "
            "text, so compare as in x == '1' or x | float > 0.5."
        )
    record: dict[str, Any] = {"dataset_description": spec.description}
    record["dataset_source"] = str(source)
    if spec.label and spec.label.balanced:
        splits, record = [split.balanced() for split in splits], record | {"balanced": True}
    dataset = dataset_of(spec.name, splits, spec.kind, spec.label_column, record)
    verified = spec.published and all(published.sha256 for _, published in spec.published)
    as_published = False if any(_differences(spec, dataset)) else verified or None
    full_record = {**dataset.record, "data_as_published": as_published}
    return replace(dataset, record=full_record, allows_repeats=spec.shipped), splits


def _read_split(spec: DatasetSpec, source: Source, split: str, access: _Access) -> Table:
    if isinstance(source, HubSource):
        return hub.read_split(source, split, access.data_dir)
    if not isinstance(source, FileSource):
        return Release(source, split, access.data_dir).table()
    if split not in source.files:
        raise IclError(f"{spec.path} has no file for split {split!r}. Add it to source.files.")
    words = re.findall(r"\w+", f"{spec.minimal.input} {spec.choices or ''}")
    label = {column_key(spec.label_column): Hint.SURE} if spec.label_column else {}
    expected = dict.fromkeys(map(column_key, words), Hint.IN_TEMPLATE) | label
    return read_table(spec.path.parent / source.files[split], expected, access.encoding)


def _differences(spec: DatasetSpec, dataset: Dataset) -> Iterator[str]:
    for split, published in spec.published or ():
        if (size := len(getattr(dataset, split))) != published.examples:
            yield f"the {split} split has {size:,} examples, not {published.examples:,}"
        elif published.sha256 not in (None, dataset.record[f"{split}_sha256"]):
            yield f"the {split} split has other text, labels or order"
