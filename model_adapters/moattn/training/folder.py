"""The output folder. What is in it is whole, and was made under one set of settings."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from icl_tasks.errors import IclError
from icl_tasks.experiments.momentum import Eta
from icl_tasks.files import PARTS, remove, unwritable, write_atomically
from icl_tasks.versioned_json import read_versioned

VERSION = 1
SETTINGS = "twins.json"


@dataclass(frozen=True)
class Twin:
    """One model of a study. The plain one has no eta."""

    seed: int
    eta: Eta | None

    @property
    def name(self) -> str:
        return f"seed-{self.seed}/" + ("plain" if self.eta is None else f"eta-{self.eta}")


@dataclass(frozen=True)
class Folder:
    """Names the places in the output folder, and guards its settings."""

    path: Path

    @property
    def corpus(self) -> Path:
        return self.path / "tokens"

    def initial(self, seed: int) -> Path:
        return self.path / "initial" / str(seed)

    def model(self, twin: Twin) -> Path:
        """The folder of a trained model, which exists once its training is finished."""
        return self.path / twin.name

    def checkpoint(self, twin: Twin) -> Path:
        return self.path / f"{twin.name}.checkpoint"

    @contextmanager
    def claimed(self, settings: Mapping[str, Any]) -> Iterator[None]:
        """Keeps other runs out. Until something is trained, new settings replace the old."""
        if any(self.path.glob("[!.]*")) and not (self.path / SETTINGS).exists():
            raise IclError(f"{self.path} holds other files. Give --output_path a new folder.")
        lock = FileLock(self.path / ".lock", blocking=False)
        try:
            lock.acquire()
        except Timeout:
            raise IclError(f"Another run is using {self.path}. Wait for it to end.") from None
        except OSError as error:
            raise unwritable(self.path, error) from error
        try:
            for place in ("", "initial/", "seed-*/**/"):
                for left_by_a_kill in list(self.path.glob(place + PARTS)):
                    remove(left_by_a_kill)
            if self._changes(SETTINGS, settings) and not self._has_training():
                remove(self.corpus)
                remove(self.path / "initial")
            self.hold_to(SETTINGS, settings)
            yield
        finally:
            lock.release()

    def hold_to(self, name: str, settings: Mapping[str, Any]) -> None:
        """Records `settings` in the file `name`. Refuses them if training has used others."""
        if not (changes := self._changes(name, settings)):
            return
        if self._has_training():
            raise IclError(
                f"The models in {self.path} were trained otherwise: {'; '.join(changes)}. "
                f"Restore what {self.path / name} records, or give --output_path a new folder."
            )
        content = json.dumps({"version": VERSION, **settings}, indent=1)
        write_atomically(self.path / name, content + "\n")

    def _changes(self, name: str, settings: Mapping[str, Any]) -> list[str]:
        if not (self.path / name).exists():
            return [f"{name} is missing"]
        stored = read_versioned(self.path / name, VERSION, dict, "Use a new folder.")
        return [
            f"the content of {key} has changed"
            if isinstance(value, dict)
            else f"{key} was {stored.get(key)}, and is now {value}"
            for key, value in settings.items()
            if _compared(stored.get(key)) != _compared(value)
        ]

    def _has_training(self) -> bool:
        return any(self.path.glob("seed-*/[!.]*"))


def _compared(value: Any) -> Any:
    """What counts of a setting: of names with hashes only the hashes, since files may move."""
    return list(value.values()) if isinstance(value, dict) else value
