"""Finds the examples that a result was measured on, since it stores none of their text."""

from collections.abc import Mapping, Sequence
from typing import Any

from icl_tasks.data.example import Dataset, Example
from icl_tasks.data.names import CUSTOM
from icl_tasks.errors import IclError, warn_once
from icl_tasks.harness.catalogue import TaskId
from icl_tasks.harness.inputs import dataset_for
from icl_tasks.protocol.settings import Role, is_setting, parse_settings
from icl_tasks.protocol.variants import VARIANTS, same_label
from icl_tasks.results.paths import find_again
from icl_tasks.results.result import POOL_ROWS, Predictions, TaskResult


class Texts:
    """Reads each dataset once. `settings` take the place of those in a result's record.

    With `demonstrations=True` among them, the pool rows of each trial are given too.
    """

    def __init__(self, settings: Mapping[str, Any]) -> None:
        self._settings = dict(settings)
        self._with_demonstrations = self._settings.pop("demonstrations", False)
        parse_settings(self._settings, allow_others=False)
        self._datasets: dict[tuple[str, str], Dataset] = {}

    def queries(
        self, result: TaskResult, seed: int | None, tables: Predictions, row: int
    ) -> tuple[Sequence[Example] | None, dict[str, Any]]:
        """Gives a row's queries, with the labels that its seed showed, and its columns of text."""
        queries = None
        if result.method.over_seeds:
            dataset, known = self._dataset(result), VARIANTS.get(result.record.variant or "")
            relabel = known.relabel if known else same_label
            if places := result.method.query_places(dataset):
                queries = [
                    relabel(dataset.evaluation[places[i]], seed or 0) for i in tables.examples
                ]
        columns = {"text": [query.input for query in queries] if queries else None}
        if self._with_demonstrations:
            columns |= self._demonstrations(result, tables, row)
        return queries, columns

    def _demonstrations(self, result: TaskResult, tables: Predictions, row: int) -> dict[str, Any]:
        """Each trial's places in the pool, and their inputs and labels before any variant."""
        if POOL_ROWS not in tables.arrays:
            warn_once("The results of earlier releases do not say which pool rows they showed.")
            return {"pool_rows": None, "demonstrations": None}
        dataset = self._dataset(result)
        if dataset.record["pool_sha256"] != result.record.pool_sha256:
            raise IclError(
                f"The pool in {dataset.record['dataset_source']} is not that of the run, so the "
                "demonstrations would be wrong. Leave out demonstrations=True."
            )
        padded = tables.arrays[POOL_ROWS].values[row].tolist()
        shown = [tuple(place for place in places if place >= 0) for places in padded]
        pool = dataset.pool
        pairs = {rows: tuple((pool[i].input, pool[i].answer) for i in rows) for rows in set(shown)}
        return {"pool_rows": shown, "demonstrations": [pairs[rows] for rows in shown]}

    def _dataset(self, result: TaskResult) -> Dataset:
        record = result.record
        if (key := (record.pool_sha256, record.evaluation_sha256)) in self._datasets:
            return self._datasets[key]
        name = record.dataset_name or record.dataset
        moved = "icl_data=FILE" if record.dataset == CUSTOM else "icl_data_dir=FOLDER"
        fix = f"Say where the data of the run is, as in with_texts({moved})."
        fix += " Or leave out its earlier versions, with only(dataset=NAME)." * result.superseded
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
        return self._datasets.setdefault(key, dataset)


def _data_settings(result: TaskResult) -> dict[str, Any]:
    """The settings by which the run read its data, less a data folder that is not here."""
    fields = result.record.written(Role.PATH, Role.READING, Role.NOTE)
    for key in filter(fields.get, ("icl_data", "icl_eval_data", "icl_data_dir")):
        if (path := find_again(fields[key], result.source)) or key == "icl_data_dir":
            fields[key] = path
    return {key: value for key, value in fields.items() if is_setting(key) and value is not None}
