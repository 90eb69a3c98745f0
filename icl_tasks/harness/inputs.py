"""Chooses a task's examples and corpus from its name and settings."""

from pathlib import Path

from icl_tasks.data.columns import ColumnNames
from icl_tasks.data.corpus import Corpus, load_corpus
from icl_tasks.data.custom import OwnData, load_custom
from icl_tasks.data.dataset import load_dataset
from icl_tasks.data.example import Dataset, Wording
from icl_tasks.data.spec import DatasetSpec, dataset_specs, read_spec
from icl_tasks.errors import IclError
from icl_tasks.harness.catalogue import CUSTOM, TaskId
from icl_tasks.protocol.settings import Settings
from icl_tasks.protocol.variants import VARIANTS


def dataset_for(task: TaskId, settings: Settings) -> Dataset:
    wording = _wording(task)
    if spec := spec_for(task, settings):
        return load_dataset(spec, settings.data_dir, wording, settings.encoding)
    if settings.data is None:
        raise IclError(
            f"{task.name} needs your data: add --metadata icl_data=FILE. It takes CSV, TSV, "
            "JSON Lines, JSON, Parquet, a Hub id or a dataset YAML file."
        )
    columns = ColumnNames(settings.text_column, settings.label_column, settings.options_column)
    own = OwnData(settings.data, settings.eval_data, columns, settings.data_dir, settings.encoding)
    return load_custom(own, wording)


def _wording(task: TaskId) -> Wording:
    if task.setting:
        return "dual"
    if not VARIANTS[task.variant].manual:
        return "minimal"
    return "manual_channel" if task.scorer.direction == "channel" else "manual"


def corpus_for(task: TaskId, settings: Settings) -> Corpus | None:
    if not VARIANTS[task.variant].uses_corpus:
        return None
    spec = spec_for(task, settings)
    of_dataset = spec.path.parent / spec.ood_corpus if spec and spec.ood_corpus else None
    encoding = None if spec and spec.shipped and not settings.ood_corpus else settings.encoding
    return load_corpus(settings.ood_corpus or of_dataset, settings.data_dir, encoding)


def spec_for(task: TaskId, settings: Settings) -> DatasetSpec | None:
    if task.dataset != CUSTOM:
        return dataset_specs()[task.dataset]
    if settings.data is None or not settings.data.lower().endswith((".yaml", ".yml")):
        return None
    for name in ("eval_data", "text_column", "label_column", "options_column"):
        if getattr(settings, name) is not None:
            raise IclError(
                f"icl_{name} has no effect beside {settings.data}, which names its own splits and "
                "columns. Leave the setting out."
            )
    return read_spec(Path(settings.data).expanduser().absolute())
