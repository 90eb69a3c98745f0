"""Makes each of a study's own files the `custom` dataset, with its own settings and name."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from icl_tasks.data.names import (
    CUSTOM,
    HARNESS,
    default_name,
    describes_itself,
    harness_file,
    hub_id,
    is_own_data,
    is_yaml,
)
from icl_tasks.data.yaml_file import read_yaml
from icl_tasks.errors import IclError
from icl_tasks.protocol.settings import PREFIX, Role, is_setting, parse_settings
from icl_tasks.results.record import role_of
from icl_tasks.study.presets import DatasetEntry


def metadata_of(
    entry: DatasetEntry, shared: Mapping[str, Any], flags: Mapping[str, Any]
) -> dict[str, Any]:
    """Adds a file and its own settings to those that the study shares. `flags` win over both."""
    given = {k if is_setting(k) else PREFIX + k: v for k, v in (entry.model_extra or {}).items()}
    parse_settings(given)
    if misplaced := [key for key in given if role_of(key) in (Role.SETTING, Role.MODEL)]:
        raise IclError(
            f"{misplaced[0]} does not say how to read {entry.file}. Move it to the preset's "
            "metadata or conditions."
        )
    metadata = {**shared, **given, **flags} | ({"icl_data_name": entry.name} if entry.name else {})
    if entry.file != CUSTOM:
        metadata["icl_data"] = entry.file
    if describes_itself(entry.file):  # so shared columns are the other files'
        metadata = {k: v for k, v in metadata.items() if k in given or role_of(k) != Role.READING}
    if not metadata.get("icl_data"):
        raise IclError(
            f"{CUSTOM} needs your data. Name the file in its place, or add --metadata "
            "icl_data=FILE."
        )
    check_exist(metadata, "icl_data", "icl_eval_data", "icl_ood_corpus")
    return metadata


def check_shared(shared: Mapping[str, Any], entries: Sequence[DatasetEntry]) -> None:
    """Refuses a shared setting of own data that would be ignored, or fits only one file."""
    files = [entry.file for entry in entries if entry.file == CUSTOM or is_own_data(entry.file)]
    if shared.get("icl_data") and files and CUSTOM not in files:
        raise IclError(
            f"No task would read icl_data beside {files[0]}. Add its file to --datasets instead."
        )
    reading = [key for key in shared if role_of(key) is Role.READING]
    if reading and files and all(map(describes_itself, files)):
        raise IclError(f"{reading[0]} has no effect beside {files[0]}. Leave the setting out.")
    if shared.get("icl_eval_data") and len(files) > 1:
        raise IclError(
            f"icl_eval_data would be the evaluation set of both {files[0]} and {files[1]}. Give it "
            "to one in a preset's datasets, as in {file: FILE, icl_eval_data: FILE}."
        )


def check_exist(metadata: Mapping[str, Any], *keys: str) -> None:
    """Refuses a missing file among these settings."""
    for name in (str(metadata[key]) for key in keys if metadata.get(key)):
        is_path = harness_file(name) or not (hub_id(name) or name.startswith(HARNESS))
        if is_path and not Path(name.removeprefix(HARNESS)).expanduser().exists():
            raise IclError(f"There is no file {name} (from {Path.cwd()}). Check the path.")


class DataNames:
    """The names of a study's datasets. Reports go by them, so two may not have one."""

    def __init__(self) -> None:
        self._holders: dict[str, tuple[str, object]] = {}

    def claim(self, entry: DatasetEntry, metadata: Mapping[str, Any]) -> str:
        """Gives a user's data its name."""
        settings = parse_settings(metadata)
        file = str(settings.data)
        path = Path(file).expanduser()
        described = read_yaml(path) if is_yaml(file) else None
        stated = described.get("name") if isinstance(described, dict) else None
        name = settings.data_name or str(stated or default_name(file))
        self.take(name, file, (path.resolve(), entry.model_extra))
        return name

    def take(self, name: str, shown: str, data: object = None) -> None:
        """Keeps a name for some `data`, or else for the shipped dataset."""
        first, its_data = self._holders.setdefault(name, (shown, data))
        if its_data != data:
            raise IclError(
                f"Both {first} and {shown} are called {name}. Rename a file, or give it a name in "
                "a preset's datasets, as in {file: FILE, name: NAME}."
            )
