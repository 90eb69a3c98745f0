"""Brings what stored results say of names and recency in line with the command that reuses them.

A name belongs to one model under one condition, so a chat run and a plain one can have their own.
A step belongs to the model under every condition. A file is rewritten only if it would change.
"""

import time
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from icl_tasks.data.names import CUSTOM, default_name
from icl_tasks.protocol.settings import Settings
from icl_tasks.results.comparable import name_scope, run_key
from icl_tasks.results.redaction import digest
from icl_tasks.results.result import TaskResult
from icl_tasks.results.store import amend_file, read_records
from icl_tasks.results.versions import not_current
from icl_tasks.study.growth import Growth
from icl_tasks.study.planning import Study

_CAP = "icl_max_input_tokens"
_TABLES = ("icl_data", "icl_eval_data")


class Names:
    """The name for each condition of a run: `--name`, else the stored one, else the default."""

    def __init__(self, study: Study, plans: Sequence[Growth]) -> None:
        self._study, self._plans = study, plans
        self._stored = list(read_records(study.folder))
        steps = (study.model.step, *(result.step for result in self._stored))
        self._step = next((step for step in steps if step is not None), None)
        # The results that are reused come last, and so have the say.
        known = [*self._stored[::-1], *(result for plan in plans for result in plan.stored[::-1])]
        stored = {} if study.model.name else {_condition(r): r.model for r in known}
        conditions = (_condition(plan.asked.result) for plan in plans)
        self._names = {key: stored.get(key, study.name) for key in conditions}

    def __str__(self) -> str:
        return " and ".join(sorted({*self._names.values()})) or self._study.name

    def named(self, result: TaskResult) -> TaskResult:
        name = self._names.get(_condition(result), result.model)
        return replace(result, model=name, step=self._step)

    def amend_stored(self) -> None:
        """Gives the model's stored results their name, their step and their data's whereabouts."""
        reused = {result.source: plan for plan in self._plans for result in plan.stored}
        for old in self._stored:
            plan, new = reused.get(old.source), replace(old, step=self._step)
            if plan or self._study.model.name:
                new = self.named(old)
            if plan and plan.prompt_version != old.record.prompt_version:
                new = new.with_record(prompt_version=plan.prompt_version)
            if new != old:
                amend_file(new)
        if own := [plan for plan in self._plans if plan.asked.result.record.dataset == CUSTOM]:
            stored = read_records(self._study.output, f"*/*{CUSTOM}*")
            _follow_files([result for result in stored if result.record.dataset == CUSTOM], own)


def make_current(output: Path, variant_hashes: Mapping[Path, str]) -> None:
    """Marks a command's files as asked for now, if another version of theirs was asked for later.

    Each file comes with the `variant_sha256` that its task has today.
    """
    results = {result.source: result for result in read_records(output, "*/*")}
    in_use = {result.record.variant_sha256 for result in results.values()}
    for path in results.keys() & variant_hashes:
        code, now = results[path].record.variant_sha256, variant_hashes[path]
        # An earlier release hashed the code. Beside today's hash, that would be another version.
        if now != code and now in in_use:
            results[path] = results[path].with_record(variant_sha256=now, variant_code_sha256=code)
            amend_file(results[path])
    _mark_unconfirmed(results, variant_hashes)
    overtaken = not_current(list(results.values()), variant_hashes)
    for path in filter(overtaken.__contains__, variant_hashes):
        amend_file(replace(results[path], asked=time.time()))


def _mark_unconfirmed(results: dict[Path, TaskResult], asked: Collection[Path]) -> None:
    """If a command shows that a variant was edited, its results in other runs may be stale too."""
    own = {path: result for path, result in results.items() if result.record.variant_sha256}
    now = {run_key(own[path]): own[path].record.prompt_version for path in own.keys() & asked}
    edited = {
        (result.record.variant, result.record.variant_sha256)
        for result in own.values()
        if not result.record.unconfirmed
        and now.get(run_key(result)) not in (None, result.record.prompt_version)
    }
    for path, result in own.items():
        record = result.record
        is_edited = (record.variant, record.variant_sha256) in edited
        unconfirmed = path not in asked and (record.unconfirmed or is_edited)
        if unconfirmed != record.unconfirmed:
            results[path] = result.with_record(unconfirmed=unconfirmed)
            amend_file(results[path])


def _follow_files(stored: Sequence[TaskResult], plans: Sequence[Growth]) -> None:
    """Moves each model's results with a file's rows, and those on its earlier versions too."""
    reused = {result.source: plan for plan in plans for result in plan.stored}
    of_rows = {_rows(plan.asked.result): plan for plan in reversed(plans)}
    of_later_version: dict[str, Growth] = {}
    for old in sorted(stored, key=lambda result: -result.last_asked):
        record = old.record
        places = (record.locations.get(key, getattr(record, key, None)) for key in _TABLES)
        file = digest([record.dataset_name, *places])
        plan = reused.get(old.source) or of_rows.get(_rows(old)) or of_later_version.get(file)
        if plan and (new := _on_file_of(old, plan.asked.result)) != old:
            of_later_version.setdefault(file, plan)
            amend_file(new)


def _on_file_of(old: TaskResult, planned: TaskResult) -> TaskResult:
    """Follows a user's file that has the same rows under another name or in another place."""
    before, now = old.record, planned.record
    places = {key: now.locations[key] for key in _TABLES if key in now.locations}
    has_moved = before.locations and not places.items() <= before.locations.items()
    # A result that records no name goes by its file's stem.
    name = before.dataset_name or default_name(getattr(before, "icl_data", None) or "")
    if name == now.dataset_name and not has_moved:
        return old
    fields = {key: getattr(now, key) for key in (*_TABLES, "dataset_name", "dataset_source")}
    hashes = before.path_hashes | {key: now.path_hashes[key] for key in places}
    return old.with_record(**fields, locations=before.locations | places, path_hashes=hashes)


def _condition(result: TaskResult) -> str:
    """A key for a result's condition. Own data, which is uncut by default, goes with the rest."""
    if result.record.dataset == CUSTOM and getattr(result.record, _CAP, 0) is None:
        result = result.with_record(**{_CAP: Settings.model_fields["max_input_tokens"].default})
    return name_scope(result)


def _rows(result: TaskResult) -> tuple[str, str]:
    return result.record.pool_sha256, result.record.evaluation_sha256
