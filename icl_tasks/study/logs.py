"""Where a study keeps the activation logs of its dual tasks, and when one is whole."""

from pathlib import Path

from filelock import BaseFileLock, FileLock

from icl_tasks.analysis.dual.log import MANIFEST
from icl_tasks.analysis.dual.reading import open_log
from icl_tasks.errors import IclError
from icl_tasks.files import write_atomically
from icl_tasks.harness.catalogue import dual_catalogue
from icl_tasks.protocol.dual import DUAL_K
from icl_tasks.protocol.settings import parse_settings
from icl_tasks.results.redaction import digest
from icl_tasks.study.presets import Job

_OWNER = "result.txt"  # names the result that the log was written with


def log_folder(model_folder: Path, back_end: str, job: Job) -> Path | None:
    """`DIR/<dataset>/<setting>`. Jobs with the same k, limit and settings share a `DIR`."""
    if not job.activations or not (task := dual_catalogue().get(job.task)):
        return None
    k = DUAL_K if job.k is None else job.k
    settings = parse_settings(job.metadata).model_dump(exclude={"data_dir"}, exclude_defaults=True)
    key = digest([back_end, job.limit, settings])
    return model_folder / f"activations-k{k}-{key[:8]}" / task.dataset / task.setting


def is_whole(log: Path, result: Path) -> bool:
    try:
        open_log(log)
        return (log / _OWNER).read_bytes() == result.name.encode()
    except (IclError, OSError):
        return False


def reserved(log: Path) -> BaseFileLock:
    """A log is many files, so a second run waits, where it would clear what the first writes."""
    return FileLock(log.with_name(f".{log.name}.lock"))


def clear(log: Path) -> None:
    """What is there is damaged, unfinished or of other data, and the model would refuse it."""
    for path in (log / _OWNER, *log.glob("*.safetensors"), log / MANIFEST):
        path.unlink(missing_ok=True)


def claim(log: Path, result: Path) -> None:
    write_atomically(log / _OWNER, result.name)
