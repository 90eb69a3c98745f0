"""Names the models, datasets and variants of results, and keeps different ones apart."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import fields, replace
from fnmatch import fnmatchcase
from pathlib import PurePath

from icl_tasks.analysis.labels import natural_key, numbered, printable, without_hashes
from icl_tasks.data.names import CUSTOM
from icl_tasks.errors import IclError, did_you_mean
from icl_tasks.protocol.intervention import intact, intervention_arguments
from icl_tasks.protocol.variants import VARIANTS, Variant
from icl_tasks.results.comparable import name_scope
from icl_tasks.results.identity import default_name
from icl_tasks.results.naming import given_name, named_apart
from icl_tasks.results.record import Record
from icl_tasks.results.redaction import digest
from icl_tasks.results.result import TaskResult

CHANCE = "chance"
"""Stands where a variant would, for the score of uniform guessing."""

_File = tuple[str, str, str]
"""A user's file: its name, and the hashes of its pool and of its evaluation set."""


def chosen_models(
    results: Sequence[TaskResult], models: Sequence[str] = (), renames: Sequence[str] = ()
) -> list[TaskResult]:
    """Keeps the `models`, or all if none is named, and applies each `OLD=NEW` of `renames`."""
    results = under_intact_models(results)
    results = _renamed(results, {name: without_hashes(name) for name in {r.model for r in results}})
    names = {result.model: result.shared_name for result in results}
    # A name may hold commas itself, so only what matches nothing is read as a list.
    patterns = [p for m in models for p in ([m] if _matching(m, names) else re.split(", ?", m))]
    kept = {name for pattern in patterns for name in _matching(pattern, names, "--models")}
    new_names: dict[str, str] = {}
    for rename in renames:  # either side may hold a "=" itself
        splits = [
            (rename[: s.start()], rename[s.end() :]) for s in re.finditer(r"=(?!\s*$)", rename)
        ]
        if not splits:
            raise IclError(f"--rename takes OLD=NEW, as in gpt2=GPT-2, and not {rename!r}.")
        old, new = next((split for split in splits if _matching(split[0], names)), splits[-1])
        new_names |= dict.fromkeys(_matching(old, names, "--rename"), new)
    return _renamed([result for result in results if not models or result.model in kept], new_names)


def under_intact_models(results: Sequence[TaskResult]) -> list[TaskResult]:
    """Files the results of an intervention under the intact model, as one of its conditions."""
    if not any(intervention_arguments(result.model_identity) for result in results):
        return list(results)
    names: dict[str, dict[str, str]] = defaultdict(dict)
    for result in results:
        names[digest(result.model_identity)][name_scope(result)] = given_name(result)

    def filed(result: TaskResult) -> TaskResult:
        plain = TaskResult(**{f.name: getattr(result, f.name) for f in fields(TaskResult)})
        name, identity = given_name(result), result.model_identity
        if not (changes := intervention_arguments(identity)):
            return replace(plain, model=name)
        whole = intact(identity)
        name = default_name(whole) if name == default_name(identity) else name
        if (known := names.get(digest(whole))) and name not in known.values():
            name = known.get(name_scope(result)) or min(known.values())
        record = Record.model_validate(result.record.written() | changes)
        return replace(plain, model=name, model_identity=whole, record=record)

    return list(named_apart([*map(filed, results)]))


def dataset_names(results: Sequence[TaskResult]) -> list[str]:
    """Names each result's dataset. A user's file goes by its given name, or else by its stem."""
    shipped = {result.record.dataset for result in results} - {CUSTOM}
    of_files = [result for result in _by_age(results) if result.record.dataset == CUSTOM]
    files = _latest_names(of_files)
    current = {files[_file(result.record)] for result in of_files if not result.superseded}
    paths = {files[_file(result.record)]: _source(result.record) for result in of_files}
    names = {}
    for file in paths:
        stem, alike = file[0], [paths[other] for other in current if other[0] == file[0]]
        by_folder = {
            path: f"{without_hashes(path.parent.name)}/{stem}".lstrip("/") for path in alike
        }
        if file not in current:
            names[file] = f"{stem}, earlier version"
        elif 1 < len(alike) == len({*by_folder.values()} - shipped):
            names[file] = by_folder[paths[file]]
        else:
            names[file] = f"{stem} (own)" if stem in shipped else stem
    names = dict(zip(names, numbered(list(names.values())), strict=True))
    records = (result.record for result in results)
    return [
        printable(names[files[_file(r)]] if r.dataset == CUSTOM else r.dataset) for r in records
    ]


def variant_names(results: Sequence[TaskResult]) -> list[tuple[str, Variant]]:
    """Gives the name and the definition of each result's variant.

    Of a variant's versions, that asked for last keeps the name. Others are `name-v1` and so on.
    """
    versions: dict[str, dict[tuple[int, str], Record]] = defaultdict(dict)
    for record in (result.record for result in _by_age(results)):
        of_variant = versions[record.variant or ""]
        of_variant.pop(_version(record), None)  # so that they are in the order of their last use
        of_variant[_version(record)] = record
    named = {}
    for variant, records in versions.items():
        name = f"{variant} (a variant)" if variant == CHANCE else printable(variant)
        for number, (version, record) in enumerate(records.items(), start=1):
            row = _definition(record)
            label = printable(row.label or name) + f", version {number}" * (len(records) > 1)
            row = replace(row, label=label, summary=printable(row.summary))
            named[variant, version] = name + f"-v{number}" * (number < len(records)), row
    return [named[result.record.variant or "", _version(result.record)] for result in results]


def _renamed(results: Sequence[TaskResult], new: Mapping[str, str]) -> list[TaskResult]:
    """Renames models. Those that end with one name are still told apart, and never mixed."""
    if all(old == name for old, name in new.items()):
        return list(results)
    return list(named_apart([replace(r, model=new.get(r.model, r.model)) for r in results]))


def _matching(pattern: str, names: Mapping[str, str | None], flag: str = "") -> list[str]:
    """Finds the models that a name or a pattern stands for. One from a `flag` has to match."""
    exact = [name for name, shared in names.items() if pattern in (name, shared)]
    if (matches := exact or [name for name in names if fnmatchcase(name, pattern)]) or not flag:
        return matches
    raise IclError(
        f"{flag} names {pattern!r}, but no model is called that. {did_you_mean(pattern, names)} "
        f"The models are {sorted(names, key=natural_key)}."
    )


def _definition(record: Record) -> Variant:
    if record.variant_sha256:
        summary, baseline = record.variant_summary or "Your own variant", record.variant_baseline
        return Variant(summary.rstrip("."), label=record.variant_label, baseline=baseline)
    return VARIANTS.get(record.variant or "") or Variant("A variant that is not installed here")


def _version(record: Record) -> tuple[int, str]:
    return record.variant_version, record.variant_sha256


def _by_age(results: Sequence[TaskResult]) -> list[TaskResult]:
    return sorted(results, key=lambda r: (r.last_asked, _version(r.record), _file(r.record)))


def _latest_names(results: Sequence[TaskResult]) -> dict[_File, _File]:
    """Gives a file that was renamed its latest name. A task run under two names keeps both."""
    latest, names = {}, defaultdict(set)
    for result in results:
        file = _file(result.record)
        latest[file[1:]] = file
        names[result.model, result.task, result.k, *file[1:]].add(file)
    copied = {key[3:] for key, files in names.items() if len(files) > 1}
    return {f: f if f[1:] in copied else latest[f[1:]] for files in names.values() for f in files}


def _file(record: Record) -> _File:
    name = record.dataset_name or PurePath(_source(record).name.removesuffix(".gz")).stem or CUSTOM
    return name, record.pool_sha256, record.evaluation_sha256


def _source(record: Record) -> PurePath:
    return PurePath(getattr(record, "icl_data", None) or record.dataset_source or "")
