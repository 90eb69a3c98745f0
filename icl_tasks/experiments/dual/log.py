"""The format of activation logs: one folder for each dataset and setting.

`DIR/<dataset>/<setting>/` holds `manifest.json` and safetensors shards. A shard holds whole
examples of one seed, as tensors named `<example>/<field>`. `docs/formats.md` has the details.
"""

import hashlib
import json
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict, Field
from safetensors.numpy import save

from icl_tasks.errors import IclError
from icl_tasks.experiments.dual.method import DualSetting
from icl_tasks.files import write_atomically
from icl_tasks.versioned_json import read_versioned

VERSION = 1
MANIFEST = "manifest.json"

_SHARD_BYTES = 2**24
_SHARD_EXAMPLES = 64

Array = NDArray[np.float32]


@dataclass(frozen=True)
class Activations:
    """What is recorded at one query's last token."""

    h: Array
    """Layers by width: the attention block's output, before the residual."""
    m: Array
    """Layers by heads by the query's tokens: the scores before softmax."""
    to_demos: Array
    """Layers by the demonstrations' tokens. In `icl`, the scores before softmax, summed over
    heads. In `ft`, the query vector's product with each token's own, from its training step."""
    option_scores: NDArray[np.float64]
    correct: NDArray[np.bool_]
    """For each option, whether it is the answer."""

    @property
    def right(self) -> bool:
        return bool(self.correct[self.option_scores.argmax()])

    def checksum(self) -> int:
        total = 0
        for tensor in vars(self).values():
            total = zlib.crc32(repr(tensor.shape).encode() + tensor.tobytes(), total)
        return total


class Manifest(BaseModel):
    """What all processes of a run agree on before they write a shard."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    format: Literal["icl-tasks activations"] = "icl-tasks activations"
    version: Literal[1] = 1
    model: dict[str, Any]
    dataset: str
    setting: DualSetting
    seeds: list[int] = Field(min_length=1)
    demonstrations: list[list[tuple[str, str]]]
    """For each seed, the inputs and labels."""
    examples: list[int] = Field(min_length=1)
    """Places in the shuffled evaluation set."""
    settings: dict[str, Any]
    learning_rate: float | None = None
    """The rate that `ft` used."""

    def digest(self) -> str:
        return hashlib.sha256(json.dumps(self.model_dump(), sort_keys=True).encode()).hexdigest()

    def _facts(self) -> dict[str, Any]:
        """Flattens the manifest, under the names by which an error calls its fields."""
        model = {f"the model's {key}": value for key, value in self.model.items()}
        return model | self.settings | self.model_dump(exclude={"model", "settings"})

    def difference(self, other: Self, counts: Callable[[str], bool]) -> str | None:
        """Names the first fact in which two runs differ, among those whose name `counts`."""
        facts, others = self._facts(), other._facts()
        for key in filter(counts, facts | others):
            if facts.get(key) != others.get(key):
                values = f" ({facts.get(key)!r} and {others.get(key)!r})"
                return key + (values if len(values) < 100 else "")
        return None


def read_manifest(path: Path) -> Manifest:
    again = "Delete its folder, and run that task again."
    return read_versioned(path, VERSION, Manifest.model_validate, again)


def shards_in(folder: Path) -> list[Path]:
    """Lists the shards, but not the hidden `._` file that macOS puts beside each in a copy."""
    return sorted(folder.glob("[!.]*.safetensors"))


def refuse_another_run(root: Path, manifest: Manifest) -> None:
    """Refuses a folder that another run has written. A rate still to be searched may differ."""
    folder = root / manifest.dataset / manifest.setting
    if not (folder / MANIFEST).exists():
        if shards_in(folder):
            raise IclError(f"{folder} has shards but no {MANIFEST}. Delete that folder first.")
        return
    stored, has_rate = read_manifest(folder / MANIFEST), manifest.learning_rate is not None
    if difference := stored.difference(manifest, lambda key: has_rate or key != "learning_rate"):
        raise IclError(
            f"{folder} holds the log of a run that differs from this one in {difference}. Give "
            "activations= a new folder, or delete that one."
        )


class LogWriter:
    """Writes one process's examples of one seed. Call `flush` after the last."""

    def __init__(self, root: Path, manifest: Manifest, seed: int) -> None:
        refuse_another_run(root, manifest)
        self._folder = root / manifest.dataset / manifest.setting
        self._about = {"manifest": manifest.digest(), "seed": str(seed)}
        self._waiting: dict[int, Activations] = {}
        write_atomically(self._folder / MANIFEST, manifest.model_dump_json(indent=1))

    def add(self, example: int, activations: Activations) -> None:
        self._waiting[example] = activations
        size = sum(t.nbytes for each in self._waiting.values() for t in vars(each).values())
        if size >= _SHARD_BYTES or len(self._waiting) == _SHARD_EXAMPLES:
            self.flush()

    def flush(self) -> None:
        if not self._waiting:
            return
        tensors = {
            f"{example}/{name}": np.ascontiguousarray(tensor)
            for example, each in self._waiting.items()
            for name, tensor in vars(each).items()
        }
        checksums = {example: each.checksum() for example, each in self._waiting.items()}
        about = self._about | {"crc32": json.dumps(checksums)}
        # No two processes have the same example, so none have the same name.
        name = f"seed{about['seed']}-{min(self._waiting):04}.safetensors"
        write_atomically(self._folder / name, save(tensors, about))
        self._waiting = {}
