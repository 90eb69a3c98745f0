"""Writing a file so that a reader finds all of it or none."""

import os
import uuid
from pathlib import Path

from icl_tasks.errors import IclError


def write_atomically(path: Path, content: bytes | str) -> None:
    """Makes missing folders. A kill can leave a hidden `.part` file, which nothing reads."""
    part = path.with_name(f".{uuid.uuid4().hex}.part")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with part.open("xb") as file:
                file.write(content.encode() if isinstance(content, str) else content)
                file.flush()
                os.fsync(file.fileno())
            part.replace(path)
        finally:
            part.unlink(missing_ok=True)
    except OSError as error:
        raise IclError(
            f"Cannot write {path}: {error.strerror}. Make room, or choose another folder."
        ) from None
