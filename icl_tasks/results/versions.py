"""Tells which version of a user's file, variant or model is current: the one last asked for."""

import os
from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path, PurePath

from icl_tasks.data.names import default_name
from icl_tasks.protocol.settings import Role, is_setting
from icl_tasks.results.comparable import run_key
from icl_tasks.results.paths import DATA_FILES, location_of, path_hash
from icl_tasks.results.redaction import digest
from icl_tasks.results.result import TaskResult

Versions = dict[Hashable, Hashable]
"""For each thing that can be edited, the version of it that a result was measured on."""


def with_superseded_marked(results: Sequence[TaskResult]) -> list[TaskResult]:
    """Marks the results on an earlier version of a user's file, or of a variant's output."""
    measured = _with_versions(results)
    current = _current(measured)
    return [
        result if used.items() <= current and not result.record.unconfirmed else _superseded(result)
        for result, used in measured
    ]


def not_current(results: Sequence[TaskResult], asked: Collection[Path]) -> list[Path]:
    """Picks the files among `asked` that a version which is not among them has overtaken."""
    measured = _with_versions(results)
    for result, used in measured:
        record = result.record
        used["model", result.model] = digest(result.model_identity)
        used["variant", record.variant] = record.variant_version, record.variant_sha256
        used["prompts", run_key(result)] = record.prompt_version
    current = _current(measured)
    wanted = {result.source: used for result, used in measured if result.source in asked}
    # One command may ask for several versions, such as a series of checkpoints under one name.
    settled = {thing for used in wanted.values() for thing, _ in used.items() & current}
    return [path for path, used in wanted.items() if used.keys() - settled]


def _current(measured: Sequence[tuple[TaskResult, Versions]]) -> set[tuple[Hashable, Hashable]]:
    """Each thing with the version of it that was last asked for."""
    by_age = sorted(measured, key=lambda pair: pair[0].last_asked)
    last = {thing: result.last_asked for result, used in by_age for thing in used}
    return {
        (thing, version)
        for result, used in measured
        for thing, version in used.items()
        if result.last_asked == last[thing]
    }


def _superseded(result: TaskResult) -> TaskResult:
    return replace(result, superseded=True, parts=tuple(map(_superseded, result.parts)))


def _with_versions(results: Sequence[TaskResult]) -> list[tuple[TaskResult, Versions]]:
    locations: dict[str, str] = {}  # the first location of the file that a path or a hash names
    for record in (result.record for result in sorted(results, key=lambda r: r.last_asked)):
        for key, location in record.locations.items():
            full_path = record.path_hashes.get(key, location)
            first = locations.setdefault(location, locations.get(full_path, location))
            locations[full_path] = locations[os.path.normpath(getattr(record, key))] = first
    return [(result, _input_versions(result, locations)) for result in results]


def _input_versions(result: TaskResult, locations: Mapping[str, str]) -> Versions:
    record, versions = result.record, Versions()
    data, eval_data, corpus = (_location(result, key, locations) for key in DATA_FILES)
    if data:
        name = record.dataset_name or default_name(getattr(record, "icl_data", ""))
        reading = {k: v for k, v in record.written(Role.READING).items() if is_setting(k) and v}
        file = (name, data, eval_data, digest(reading))
        versions["rows", file] = record.pool_sha256, record.evaluation_sha256
        versions["wording", file, result.task] = record.template_sha256
        if record.template_sha256:  # which all variants of one method read alike
            versions["template", file, record.setting or record.method] = record.template_sha256
    if record.corpus_sha256 and (corpus or data):
        versions["corpus", corpus or data] = record.corpus_sha256
    if record.variant_sha256:
        versions["prompts", run_key(result)] = record.prompt_version
    return versions


def _location(result: TaskResult, key: str, locations: Mapping[str, str]) -> str | None:
    """Where a file lay. `lm_eval` and earlier releases record only its path as it was given."""
    if not (path := result.record.locations.get(key) or getattr(result.record, key, None)):
        return None
    if PurePath(path := os.path.normpath(path)).is_absolute():
        beside_results = location_of(path, result.source.parent.parent)
        path = locations.get(path_hash(path), beside_results)
    return locations.get(path, path)
