"""Keeps the folders of a user's machine out of a record, and finds its data again without them."""

import os
import re
from pathlib import Path
from typing import Any

from icl_tasks.data.names import HARNESS, harness_file
from icl_tasks.results.identity import HIDDEN_START, hidden
from icl_tasks.results.record import Record
from icl_tasks.results.redaction import digest

DATA_FILES = ("icl_data", "icl_eval_data", "icl_ood_corpus")

_NOT_OF_DATA = ("tokenizer", "icl_encoder", "metaicl_checkpoint", "icl_prompt")
_BETWEEN_SOURCES = re.compile(r"( and |, )(?=/|[A-Za-z]:)")


def without_user_paths(record: Record, output: Path) -> Record:
    """The record as the folder `output` holds it. `locations` tells files of one name apart."""
    fields = {key: value for key, value in record.written().items() if isinstance(value, str)}
    changes: dict[str, Any] = {key: hidden(fields[key]) for key in _NOT_OF_DATA if key in fields}
    local = {}
    for key in filter(fields.get, DATA_FILES):
        path = str(harness_file(fields[key]) or fields[key])
        changes[key] = HARNESS * (path != fields[key]) + (_relative(path, output) or hidden(path))
        if Path(path).expanduser().exists():
            local[key] = path
    if local:
        changes["locations"] = {key: location_of(path, output) for key, path in local.items()}
        changes["path_hashes"] = {key: path_hash(path) for key, path in local.items()}
    if "icl_data_dir" in fields:
        changes["icl_data_dir"] = _relative(fields["icl_data_dir"], output)
    if record.dataset_source:
        parts = _BETWEEN_SOURCES.split(record.dataset_source)
        changes["dataset_source"] = "".join(_relative(p, output) or hidden(p) for p in parts)
    return record.model_copy(update=changes)


def location_of(path: str, output: Path) -> str:
    """A hash of the way from a study's folder to a file, which is the same in every clone."""
    ends = (end.expanduser().resolve().parts for end in (Path(path), output))
    return digest(os.path.relpath(*("/".join(["", *parts[1:]]) for parts in ends)))[:12]


def path_hash(path: str) -> str:
    return digest(str(Path(path).expanduser().resolve()))[:12]


def find_again(path: str, result_file: Path) -> str | None:
    """Looks for a recorded path from the working directory, and from above the result's file."""
    prefix = HARNESS * bool(harness_file(path))
    tail = Path(HIDDEN_START.sub("", path.removeprefix(prefix))).expanduser()
    folders = (Path(), *result_file.absolute().parents, *Path.cwd().parents)
    return next((f"{prefix}{f / tail}" for f in folders if (f / tail).exists()), None)


def _relative(path: str, output: Path) -> str | None:
    """Spells a path from beside `output` or from the working directory, if it lies in either."""
    if not Path(path).is_absolute():
        return path
    for base in (output.absolute().parent, Path.cwd()):
        # From / or /home, the rest of a path would still name the user.
        if len(base.parts) > 2 and Path(path).is_relative_to(base):
            return Path(path).relative_to(base).as_posix()
    return None
