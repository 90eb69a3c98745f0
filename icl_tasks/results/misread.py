"""Leaves out a result on a file that an earlier release may have misread, once it is run again.

A wrong encoding, a summary below the table or an Excel escape changed the examples. The new result
then has other hashes, and would stand beside the old one as if it were on another dataset.
"""

from collections.abc import Sequence

from icl_tasks.data.names import default_name
from icl_tasks.results.redaction import digest
from icl_tasks.results.result import TaskResult
from icl_tasks.results.store import Stored

_FILES = ("icl_data", "icl_eval_data", "icl_ood_corpus")
_HASHES = ("pool_sha256", "evaluation_sha256", "template_sha256", "corpus_sha256")


def without_misread(files: Sequence[Stored]) -> list[Stored]:
    """Drops an old result if a newer release read other rows under the same paths and name."""
    rows_now = {
        _task_on_paths(stored.result): _rows(stored.result)
        for stored in sorted(files, key=lambda stored: stored.finished)
        if not stored.predates_corrections and any(_paths(stored.result))
    }

    def is_replaced(result: TaskResult) -> bool:
        return rows_now.get(_task_on_paths(result)) not in (None, _rows(result))

    return [s for s in files if not (s.predates_corrections and is_replaced(s.result))]


def _paths(result: TaskResult) -> list[str | None]:
    return [getattr(result.record, name, None) for name in _FILES]


def _rows(result: TaskResult) -> list[str]:
    return [getattr(result.record, name) for name in _HASHES]


def _task_on_paths(result: TaskResult) -> str:
    settings = {key: value for key, value in result.record.deciding().items() if key not in _HASHES}
    paths = _paths(result)
    name = result.record.dataset_name or default_name(paths[0] or "")
    return digest([result.model_identity, result.task, result.k, paths, name, settings])
