"""Chooses a task's examples and corpus from its name and settings."""

from dataclasses import fields, replace
from pathlib import Path

from icl_tasks.data.corpus import Corpus, load_corpus
from icl_tasks.data.custom import OwnData, load_custom
from icl_tasks.data.dataset import load_dataset
from icl_tasks.data.example import Dataset
from icl_tasks.data.names import (
    CUSTOM,
    HARNESS,
    default_name,
    describes_itself,
    is_own_data,
    is_yaml,
)
from icl_tasks.data.spec import DatasetSpec, dataset_specs, read_spec
from icl_tasks.errors import IclError
from icl_tasks.harness.catalogue import TaskId
from icl_tasks.harness.stock.names import suggestion
from icl_tasks.protocol.settings import Settings

FOR_TABLES = [f.name for f in fields(OwnData) if f.name not in ("data", "data_dir", "encoding")]
"""The settings that say how to read a user's table. A dataset's YAML file says that itself."""


def dataset_for(task: TaskId, settings: Settings) -> Dataset:
    wording = task.scorer.wordings[task.row.manual]
    if spec := spec_for(task, settings):
        dataset = load_dataset(spec, settings.data_dir, wording, settings.encoding)
    elif settings.data and settings.data.startswith(HARNESS):
        from icl_tasks.harness.stock.loading import load_harness_task  # which imports lm-eval

        dataset = load_harness_task(settings.data, settings.data_dir)
    elif settings.data:
        if not (is_own_data(settings.data) or Path(settings.data).exists()):
            raise IclError(f"There is no file {settings.data}. {suggestion(settings.data)}")
        reading = settings.model_dump(include={"data", "data_dir", "encoding", *FOR_TABLES})
        dataset = load_custom(OwnData(**reading), wording)
    else:
        raise IclError(
            f"{task.name} needs your data: add --metadata icl_data=FILE. It takes CSV, TSV, "
            "JSON Lines, JSON, Parquet, Excel, a Hub id, a dataset YAML file or harness:TASK."
        )
    name = data_name(task, settings)
    return replace(dataset, record={**dataset.record, "dataset_name": name}) if name else dataset


def data_name(task: TaskId, settings: Settings) -> str | None:
    """What a user's own data is called. None for a shipped dataset."""
    if task.dataset != CUSTOM or not settings.data:
        return None
    spec = spec_for(task, settings)
    return settings.data_name or (spec.name if spec else default_name(settings.data))


def corpus_for(task: TaskId, settings: Settings) -> Corpus | None:
    if not task.row.uses_corpus:
        return None
    spec = spec_for(task, settings)
    of_dataset = spec.path.parent / spec.ood_corpus if spec and spec.ood_corpus else None
    encoding = None if spec and spec.shipped and not settings.ood_corpus else settings.encoding
    return load_corpus(settings.ood_corpus or of_dataset, settings.data_dir, encoding)


def spec_for(task: TaskId, settings: Settings) -> DatasetSpec | None:
    if task.dataset != CUSTOM:
        return dataset_specs()[task.dataset]
    if settings.data is None or not describes_itself(settings.data):
        return None
    for name in FOR_TABLES:
        if getattr(settings, name) != Settings.model_fields[name].default:
            raise IclError(
                f"icl_{name} has no effect beside {settings.data}, which states its own splits, "
                "columns, labels and kind. Leave the setting out."
            )
    return (
        read_spec(Path(settings.data).expanduser().absolute()) if is_yaml(settings.data) else None
    )
