"""Finds the examples that a result was measured on, since it stores none of their text."""

from collections.abc import Mapping, Sequence
from typing import Any

from icl_tasks.data.example import Dataset, Example
from icl_tasks.errors import IclError
from icl_tasks.harness.catalogue import CUSTOM, TaskId
from icl_tasks.harness.inputs import dataset_for
from icl_tasks.protocol.dual import dual_queries_of
from icl_tasks.protocol.experiment import queries_of
from icl_tasks.protocol.settings import Role, is_setting, parse_settings
from icl_tasks.protocol.variants import VARIANTS, same_label
from icl_tasks.results.paths import find_again
from icl_tasks.results.result import TaskResult


class Texts:
    """Reads each dataset once. `settings` take the place of those in a result's record."""

    def __init__(self, settings: Mapping[str, Any]) -> None:
        parse_settings(settings, allow_others=False)
        self._settings = settings
        self._read: dict[tuple[str, bool], Sequence[Example]] = {}

    def queries(self, result: TaskResult, seed: int | None) -> Sequence[Example] | None:
        """Gives a result's queries without any template, and with the labels that a seed showed."""
        record = result.record
        if result.predictions is None or record.method == "curve":
            return None
        if (key := (record.evaluation_sha256, bool(record.setting))) not in self._read:
            dataset = self._dataset(result)
            self._read[key] = dual_queries_of(dataset) if record.setting else queries_of(dataset)
        known = VARIANTS.get(record.variant or "")
        relabel = known.relabel if known else same_label
        return [relabel(self._read[key][i], seed or 0) for i in result.predictions.examples]

    def _dataset(self, result: TaskResult) -> Dataset:
        record = result.record
        name = record.dataset_name or record.dataset
        moved = "icl_data=FILE" if record.dataset == CUSTOM else "icl_data_dir=FOLDER"
        fix = f"Say where the data of the run is, as in with_texts({moved})."
        settings = parse_settings(_data_settings(result) | dict(self._settings))
        try:
            dataset = dataset_for(TaskId("gold_labels", record.dataset), settings)
        except (IclError, KeyError) as error:  # the second is for a dataset of a later release
            raise IclError(f"The texts of {name} cannot be read. {error} {fix}") from None
        if dataset.record["evaluation_sha256"] != record.evaluation_sha256:
            raise IclError(
                f"The examples in {dataset.record['dataset_source']} are not those that {name} "
                f"had in the run, so their texts would be wrong. {fix}"
            )
        return dataset


def _data_settings(result: TaskResult) -> dict[str, Any]:
    """The settings by which the run read its data, less a data folder that is not here."""
    fields = result.record.written(Role.PATH, Role.READING, Role.NOTE)
    for key in filter(fields.get, ("icl_data", "icl_eval_data", "icl_data_dir")):
        if (path := find_again(fields[key], result.source)) or key == "icl_data_dir":
            fields[key] = path
    return {key: value for key, value in fields.items() if is_setting(key) and value is not None}
