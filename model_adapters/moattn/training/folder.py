"""The output folder. What is in it is whole, and was made under one set of settings."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from filelock import FileLock, Timeout

from icl_tasks.errors import IclError
from icl_tasks.experiments.momentum import Eta
from icl_tasks.files import PARTS, remove, unwritable, write_atomically
from icl_tasks.versioned_json import read_versioned

VERSION = 1
SETTINGS, CORPUS, INITIAL = "twins.json", "tokens", "initial"


class Twin(NamedTuple):
    """One model of the study in `output`. The plain one has no eta."""

    output: Path
    seed: int
    eta: Eta | None

    @property
    def name(self) -> str:
        return f"seed-{self.seed}/" + ("plain" if self.eta is None else f"eta-{self.eta}")

    @property
    def initial(self) -> Path:
        return self.output / INITIAL / str(self.seed)

    @property
    def folder(self) -> Path:
        """The trained model's, which exists once its training is finished."""
        return self.output / self.name

    @property
    def checkpoint(self) -> Path:
        return self.output / f"{self.name}.checkpoint"


@contextmanager
def claimed(output: Path, settings: Mapping[str, Any]) -> Iterator[None]:
    """Keeps other runs out. Until something is trained, new settings replace the old."""
    if any(output.glob("[!.]*")) and not (output / SETTINGS).exists():
        raise IclError(f"{output} holds other files. Give --output_path a new folder.")
    try:
        lock = FileLock(output / ".lock", blocking=False).acquire()
    except Timeout:
        raise IclError(f"Another run is using {output}. Wait for it to end.") from None
    except OSError as error:
        raise unwritable(output, error) from error
    with lock:
        for place in ("", f"{INITIAL}/", "seed-*/**/"):
            for left_by_a_kill in list(output.glob(place + PARTS)):
                remove(left_by_a_kill)
        hold_to(output / SETTINGS, settings, output / CORPUS, output / INITIAL)
        yield


def hold_to(path: Path, settings: Mapping[str, Any], *made_under_them: Path) -> None:
    """Records `settings`, and deletes what others made. Refuses them if training used others."""
    changes = [f"{path.name} is missing"]
    if path.exists():
        stored = read_versioned(path, VERSION, dict, "Use a new folder.")
        changes = [
            f"the content of {key} has changed"
            if isinstance(value, dict)
            else f"{key} was {stored.get(key)}, and is now {value}"
            for key, value in settings.items()
            if _compared(stored.get(key)) != _compared(value)
        ]
    if not changes:
        return
    if any(path.parent.glob("seed-*/[!.]*")):
        raise IclError(
            f"The models in {path.parent} were trained otherwise: {'; '.join(changes)}. "
            f"Restore what {path} records, or give --output_path a new folder."
        )
    for outdated in made_under_them:
        remove(outdated)
    write_atomically(path, json.dumps({"version": VERSION, **settings}, indent=1) + "\n")


def _compared(value: Any) -> Any:
    """What counts of a setting: of names with hashes only the hashes, since files may move."""
    return list(value.values()) if isinstance(value, dict) else value
