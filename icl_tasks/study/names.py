"""Decides the name that a model's results go by in reports.

A name belongs to one model under one condition, so a chat run and a plain one can have their own.
"""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from icl_tasks.results.comparable import name_scope
from icl_tasks.results.identity import default_name
from icl_tasks.results.result import TaskResult
from icl_tasks.results.store import read_file, write_file
from icl_tasks.study.model import ModelSpec


class Names:
    """The name for each condition of a run: `--name`, else the stored one, else the default."""

    def __init__(self, model: ModelSpec, stored: Iterable[TaskResult]) -> None:
        self._given = model.name
        self.default = model.name or default_name(model.identity)
        self._stored = {result.source: (name_scope(result), result.model) for result in stored}
        self._settled: dict[str, str] = {}

    def __str__(self) -> str:
        return " and ".join(sorted({*self._settled.values()})) or self.default

    def reuse(self, path: Path) -> None:
        """Names the result at `path`, which the run found stored, and all of its condition."""
        if path in self._stored:
            self._settle(self._stored[path][0])

    def named(self, result: TaskResult) -> TaskResult:
        """Names a new result, and all that are stored of its condition."""
        return replace(result, model=self._settle(name_scope(result)))

    def _settle(self, condition: str) -> str:
        if condition not in self._settled:
            alike = {path: name for path, (own, name) in self._stored.items() if own == condition}
            name = self._given or next(iter(alike.values()), self.default)
            for stored in (read_file(path) for path, old in alike.items() if old != name):
                renamed = replace(stored.result, model=name)
                write_file(renamed.source, replace(stored, result=renamed))
            self._settled[condition] = name
        return self._settled[condition]
