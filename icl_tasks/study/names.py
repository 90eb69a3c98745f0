"""Decides the name and step of a model's results, and the name of their data.

A name belongs to one model under one condition, so a chat run and a plain one can have their own.
A step belongs to the model under every condition.
"""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path

from icl_tasks.data import names as data_names
from icl_tasks.harness.catalogue import CUSTOM
from icl_tasks.protocol.settings import Settings
from icl_tasks.results.comparable import name_scope
from icl_tasks.results.identity import default_name, without_paths
from icl_tasks.results.result import TaskResult
from icl_tasks.results.store import read_file, write_file
from icl_tasks.study.model import ModelSpec

_CAP = "icl_max_input_tokens"


class Names:
    """The name for each condition of a run: `--name`, else the stored one, else the default."""

    def __init__(self, model: ModelSpec, stored: Iterable[TaskResult]) -> None:
        self._given = model.name
        self.default = model.name or default_name(without_paths(model.identity))
        self._stored = {result.source: replace(result, predictions=None) for result in stored}
        steps = (model.step, *(result.step for result in self._stored.values()))
        self._step = next((step for step in steps if step is not None), None)
        self._settled: dict[str, str] = {}
        self._planned: Mapping[Path, str | None] = {}
        self._of_rows: dict[tuple[str, str], str] = {}

    def __str__(self) -> str:
        return " and ".join(sorted({*self._settled.values()})) or self.default

    def reuse(self, planned: Mapping[Path, str | None]) -> None:
        """Names the stored results of a run. `planned` has each task's file and its data's name."""
        self._planned = planned
        for path in planned:
            if path in self._stored:
                self._settle(self._stored[path])
        self._rewrite()

    def named(self, result: TaskResult) -> TaskResult:
        """Names a new result, and all that are stored of its condition or of its data."""
        if self._settle(result):
            self._rewrite()
        return self._renamed(result)

    def _settle(self, result: TaskResult) -> bool:
        """Fixes the names of a result's condition and data. Returns whether either was open."""
        before = len(self._settled), len(self._of_rows)
        if (condition := _condition(result)) not in self._settled:
            alike = (old.model for old in self._stored.values() if _condition(old) == condition)
            self._settled[condition] = self._given or next(alike, self.default)
        if name := self._planned.get(result.source):
            self._of_rows.setdefault(_rows(result), name)
        return before != (len(self._settled), len(self._of_rows))

    def _renamed(self, result: TaskResult) -> TaskResult:
        record = result.record
        data = self._planned.get(result.source) or self._of_rows.get(_rows(result))
        # A result that records no name goes by its file's stem, and is left as it is under that.
        stem = data_names.default_name(getattr(record, "icl_data", None) or "")
        if record.dataset == CUSTOM and data not in (None, record.dataset_name or stem):
            record = record.model_copy(update={"dataset_name": data})
        name = self._settled.get(_condition(result), result.model)
        return replace(result, model=name, step=self._step, record=record)

    def _rewrite(self) -> None:
        for path, old in self._stored.items():
            if (new := self._renamed(old)) != old:
                stored, self._stored[path] = read_file(path), new
                write_file(path, replace(stored, result=self._renamed(stored.result)))


def _condition(result: TaskResult) -> str:
    """A key for a result's condition. Own data, which is uncut by default, goes with the rest."""
    if result.record.dataset == CUSTOM and getattr(result.record, _CAP, 0) is None:
        usual = {_CAP: Settings.model_fields["max_input_tokens"].default}
        result = replace(result, record=result.record.model_copy(update=usual))
    return name_scope(result)


def _rows(result: TaskResult) -> tuple[str, str]:
    return result.record.pool_sha256, result.record.evaluation_sha256
