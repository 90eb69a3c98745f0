"""Writes a file so that a reader finds all of it or none, and tells when files change."""

import hashlib
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from icl_tasks.errors import IclError, brief

PARTS = ".*.part"
"""The pattern of what a kill can leave beside a staged path. Nothing reads such a file."""


def write_atomically(path: Path, content: bytes | str) -> None:
    """Writes all of `content` to `path`, or leaves it as it was. Text is written as UTF-8."""
    with staged(path) as part:
        part.write_bytes(content.encode() if isinstance(content, str) else content)


@contextmanager
def staged(path: Path, write_error: type[Exception] = OSError) -> Iterator[Path]:
    """Gives a place for a file or a folder, which becomes `path` once all of it is on disk.

    Missing folders are made. An `OSError`, or a library's own `write_error`, becomes the cause of
    an `IclError`.
    """
    part = _part_beside(path)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield part
            for written in filter(Path.is_file, (part, *part.rglob("*"))):
                with written.open("rb+") as file:
                    os.fsync(file.fileno())
            part.replace(path)
        finally:
            remove(part)
    except (OSError, write_error) as error:
        raise unwritable(path, error) from error


def remove(path: Path) -> None:
    """Deletes a file or a folder, if it exists. A kill leaves no half of it under its name."""
    if path.is_dir():
        shutil.rmtree(path.rename(_part_beside(path)))
    else:
        path.unlink(missing_ok=True)


def unwritable(path: Path, error: Exception) -> IclError:
    """The error to raise when writing `path` has failed."""
    cause = getattr(error, "strerror", None) or brief(error)
    return IclError(f"Cannot write {path}: {cause}. Make room, or choose another folder.")


def sha256_of(*paths: Path) -> str:
    """The SHA-256 of the files' bytes, one file after the other."""
    total = hashlib.sha256()
    for path in paths:
        try:
            with path.open("rb") as file:
                hashlib.file_digest(file, lambda: total)
        except OSError as error:
            raise IclError(f"Cannot read {path}: {error.strerror}. Check the path.") from error
    return total.hexdigest()


def last_changes(*paths: Path) -> frozenset[tuple[int, ...]]:
    """A cache key that changes when a file does, be it one of `paths` or inside one."""
    files = (file for path in paths for file in (path, *path.rglob("*")) if file.is_file())
    return frozenset(
        (s.st_ino, s.st_size, s.st_mtime_ns, s.st_ctime_ns) for s in map(Path.stat, files)
    )


def _part_beside(path: Path) -> Path:
    return path.with_name(PARTS.replace("*", uuid.uuid4().hex))  # processes may write at once
