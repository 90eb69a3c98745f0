"""Names users' own datasets and variants from their records, and keeps different ones apart."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import PurePath

from icl_tasks.analysis.effects import CHANCE
from icl_tasks.harness.catalogue import CUSTOM
from icl_tasks.protocol.variants import VARIANTS, Variant
from icl_tasks.report.names import numbered, printable, without_hashes
from icl_tasks.results.record import Record
from icl_tasks.results.result import TaskResult


def dataset_names(results: Sequence[TaskResult]) -> list[str]:
    """Names each result's dataset. A user's own goes by its name, or else by its file's stem."""
    shipped = {result.record.dataset for result in results} - {CUSTOM}
    own = [result for result in _by_age(results) if result.record.dataset == CUSTOM]
    stems = _stems(own)
    files: dict[str, dict[tuple[str, str], PurePath]] = defaultdict(dict)
    for result in own:
        files[stems[_file(result.record)]][_file(result.record)[1:]] = _source(result.record)
    names: dict[tuple[str, str, str], str] = {}
    for stem, sources in files.items():
        name = f"{stem} (own)" if stem in shipped else stem
        in_folders = [f"{without_hashes(path.parent.name)}/{stem}" for path in sources.values()]
        in_folders = [found.removeprefix("/") for found in in_folders]
        by_folder = 1 < len(sources) == len(set(in_folders) - shipped)
        apart = in_folders if by_folder else [name] * len(sources)
        names |= {(stem, *rows): found for rows, found in zip(sources, apart, strict=True)}
    names = dict(zip(names, numbered(list(names.values())), strict=True))
    records = (result.record for result in results)
    return [
        printable(names[stems[_file(r)], *_file(r)[1:]] if r.dataset == CUSTOM else r.dataset)
        for r in records
    ]


def variant_rows(results: Sequence[TaskResult]) -> list[tuple[str, Variant]]:
    """Gives the name and the row of each result's variant.

    Where its code changed, the latest version keeps the name, and others are `name-v1` and so on.
    """
    versions: dict[str, dict[tuple[int, str], Record]] = defaultdict(dict)
    for record in (result.record for result in _by_age(results)):
        of_variant = versions[record.variant or ""]
        of_variant.pop(_code(record), None)  # so that they are in the order of their last use
        of_variant[_code(record)] = record
    rows = {}
    for variant, records in versions.items():
        name = f"{variant} (a variant)" if variant == CHANCE else printable(variant)
        for number, (code, record) in enumerate(records.items(), start=1):
            row = _row(record)
            label = printable(row.label or name) + f", version {number}" * (len(records) > 1)
            own = name + f"-v{number}" * (number < len(records))
            rows[variant, code] = own, replace(row, label=label, summary=printable(row.summary))
    return [rows[result.record.variant or "", _code(result.record)] for result in results]


def _row(record: Record) -> Variant:
    if record.variant_sha256:
        summary, baseline = record.variant_summary or "Your own variant", record.variant_baseline
        return Variant(summary.rstrip("."), label=record.variant_label, baseline=baseline)
    return VARIANTS.get(record.variant or "") or Variant("A variant that is not installed here")


def _code(record: Record) -> tuple[int, str]:
    return record.variant_version, record.variant_sha256


def _by_age(results: Sequence[TaskResult]) -> list[TaskResult]:
    return sorted(results, key=lambda r: (r.finished or 0, _code(r.record), _file(r.record)))


def _stems(own: Sequence[TaskResult]) -> dict[tuple[str, str, str], str]:
    """Gives a file that was renamed its latest name. A task run under two names keeps both."""
    latest, names = {}, defaultdict(set)
    for result in own:
        name, *rows = _file(result.record)
        latest[*rows] = name
        names[result.model, result.task, result.k, *rows].add(name)
    copied = {key[3:] for key, found in names.items() if len(found) > 1}
    files = (_file(result.record) for result in own)
    return {file: file[0] if file[1:] in copied else latest[file[1:]] for file in files}


def _file(record: Record) -> tuple[str, str, str]:
    """Tells a user's files apart: by name, and by the hashes of their rows."""
    name = record.dataset_name or PurePath(_source(record).name.removesuffix(".gz")).stem or CUSTOM
    return name, record.pool_sha256, record.evaluation_sha256


def _source(record: Record) -> PurePath:
    return PurePath(getattr(record, "icl_data", None) or record.dataset_source or "")
