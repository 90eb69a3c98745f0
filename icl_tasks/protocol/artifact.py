"""Files that our back ends write beside the scores, such as activation logs."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class Artifact:
    """`<name>=FOLDER` among the model's arguments asks for it, and is no part of its identity.

    A study stores the two kinds below if its preset has `<name>: true`.
    """

    action: str
    """Completes the refusal of another back end: "hf cannot ..."."""


class ModelArtifact(Artifact, ABC):
    """Measured once, on the intact model. No argument asks for it."""

    notice: str
    """What a study says when it is missing."""

    @abstractmethod
    def is_stored(self, model_folder: Path, needs_float32: bool) -> bool: ...

    @abstractmethod
    def store(self, folder: Path | None, name: str, identity: Mapping[str, Any], lm: Any) -> object:
        """Measures it, and adds it to a study's folder. Only the first process is given that."""


class TaskArtifact(Artifact, ABC):
    """A folder that the back end fills as it scores one task."""

    preset: str
    """A shipped preset that asks for it."""

    @abstractmethod
    def folder(self, model_folder: Path, back_end: str, job: Any) -> Path | None:
        """Where a job's belongs, or None if its task has none."""

    @abstractmethod
    def is_whole(self, folder: Path) -> bool: ...

    @abstractmethod
    def clear(self, folder: Path) -> None: ...

    @abstractmethod
    def written(self, lm: Any, folder: Path) -> AbstractContextManager[object]:
        """Has `lm` write into `folder`, for the length of the block."""


ARTIFACTS: dict[str, Artifact] = {}
"""Each by its name in a preset or in the model's arguments. A family's module adds its row."""


def artifacts(kind: type) -> dict[str, Any]:
    """The rows of this kind, with the built-in ones loaded."""
    import_module("icl_tasks.experiments")
    return {name: row for name, row in ARTIFACTS.items() if isinstance(row, kind)}
