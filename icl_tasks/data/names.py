"""What the name of a user's data says: a file of some format, a Hub id, and what to call it."""

import re
from pathlib import Path

CUSTOM = "custom"
"""The dataset that stands for a user's data in the names of tasks."""

HARNESS = "harness:"
"""Comes before the name of a task of the harness, or before the path of its YAML file."""

TABLE_SUFFIXES = (".csv", ".tsv", ".tab", ".txt", ".jsonl", ".ndjson", ".json", ".parquet", ".xlsx")
_YAML_SUFFIXES = (".yaml", ".yml")
_HUB_ID = re.compile(r"(\w[\w.-]*/[\w.-]+)(?::(.+))?")


def is_own_data(word: str) -> bool:
    """Whether a word names a file, a Hub dataset or a task of the harness, and no shipped one."""
    return "." in word or "/" in word or word.startswith(HARNESS)


def is_yaml(name: str) -> bool:
    """Whether it names a dataset's YAML file."""
    return name.lower().endswith(_YAML_SUFFIXES) and not name.startswith(HARNESS)


def harness_file(name: str) -> Path | None:
    """The file of `harness:path/task.yaml`."""
    path = name.removeprefix(HARNESS)
    return Path(path).expanduser() if path != name and is_yaml(path) else None


def describes_itself(name: str) -> bool:
    """Whether the data needs no setting that says how to read it."""
    return is_yaml(name) or name.startswith(HARNESS)


def is_gzipped(path: Path) -> bool:
    return path.suffix.lower() == ".gz"


def format_suffix(path: Path) -> str:
    """The suffix that tells a file's format, which is `.csv` for `Tickets.CSV.gz`."""
    return _unzipped(path).suffix.lower()


def hub_id(name: str) -> tuple[str, str | None] | None:
    """The repository and config of `owner/name[:config]`, or None if the name is a file's."""
    path, match = Path(name), _HUB_ID.fullmatch(name)
    if match is None or path.exists() or is_gzipped(path):
        return None
    return None if path.suffix.lower() in TABLE_SUFFIXES + _YAML_SUFFIXES else (match[1], match[2])


def default_name(name: str) -> str:
    """What data is called unless the user names it: a file's stem, or a Hub id's last part."""
    if name.startswith(HARNESS):
        return HARNESS + file.stem if (file := harness_file(name)) else name
    return name.partition("/")[2] if hub_id(name) else _unzipped(Path(name)).stem


def _unzipped(path: Path) -> Path:
    return path.with_suffix("") if is_gzipped(path) else path
