"""The old home of what `ARTIFACTS["activations"]` does."""

from pathlib import Path

from filelock import BaseFileLock, FileLock

from icl_tasks.files import write_atomically
from icl_tasks.protocol.artifact import TaskArtifact, artifacts
from icl_tasks.study.jobs import Job

_OWNER = "result.txt"  # names the result that the log was written with
_LOGS: TaskArtifact = artifacts(TaskArtifact)["activations"]


def log_folder(model_folder: Path, back_end: str, job: Job) -> Path | None:
    return _LOGS.folder(model_folder, back_end, job) if job.activations else None


def is_whole(log: Path, result: Path) -> bool:
    owner = log / _OWNER
    return _LOGS.is_whole(log) and owner.is_file() and owner.read_bytes() == result.name.encode()


def lock(log: Path) -> BaseFileLock:
    return FileLock(log.with_name(f".{log.name}.lock"))


def clear(log: Path) -> None:
    (log / _OWNER).unlink(missing_ok=True)
    _LOGS.clear(log)


def mark_whole(log: Path, result: Path) -> None:
    write_atomically(log / _OWNER, result.name)
