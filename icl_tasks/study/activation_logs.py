"""Places the activation logs of a study's dual tasks, and tells when one is whole."""

from pathlib import Path

from filelock import BaseFileLock, FileLock

from icl_tasks.errors import IclError
from icl_tasks.experiments.dual.log import MANIFEST
from icl_tasks.experiments.dual.reading import open_log
from icl_tasks.files import write_atomically
from icl_tasks.harness.catalogue import dual_catalogue
from icl_tasks.protocol.dual import DUAL_K
from icl_tasks.protocol.settings import parse_settings
from icl_tasks.results.redaction import digest
from icl_tasks.study.jobs import Job

_OWNER = "result.txt"  # names the result that the log was written with


def log_folder(model_folder: Path, back_end: str, job: Job) -> Path | None:
    """The job's `DIR/<dataset>/<setting>`, if it logs. A `DIR` has one k, limit and settings."""
    if not job.activations or not (task := dual_catalogue().get(job.task)):
        return None
    k = DUAL_K if job.k is None else job.k
    settings = parse_settings(job.metadata).model_dump(exclude={"data_dir"}, exclude_defaults=True)
    key = digest([back_end, job.limit, settings])
    return model_folder / f"activations-k{k}-{key[:8]}" / task.dataset / str(task.setting)


def is_whole(log: Path, result: Path) -> bool:
    """Whether the log opens, and was written together with the file `result`."""
    try:
        open_log(log)
        return (log / _OWNER).read_bytes() == result.name.encode()
    except (IclError, OSError):
        return False


def lock(log: Path) -> BaseFileLock:
    """Makes a second run wait, which would otherwise clear what the first is writing."""
    return FileLock(log.with_name(f".{log.name}.lock"))


def clear(log: Path) -> None:
    """Deletes a log that is damaged, unfinished or of other data, which the model would refuse."""
    for path in (log / _OWNER, *log.glob("*.safetensors"), log / MANIFEST):
        path.unlink(missing_ok=True)


def mark_whole(log: Path, result: Path) -> None:
    """Records that the log is finished, and belongs to the file `result`."""
    write_atomically(log / _OWNER, result.name)
