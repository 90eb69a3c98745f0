"""Writes and opens activation logs, and refuses incomplete, damaged or mixed ones.

`DIR/<dataset>/<setting>/` holds `manifest.json` and safetensors shards. A shard holds whole
examples of one seed, as tensors named `<example>/<field>`. `docs/formats.md` has the details.
"""

import hashlib
import json
import zlib
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, fields
from itertools import islice
from pathlib import Path
from typing import Any, Literal, NamedTuple, Self, get_args

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict, Field
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from icl_tasks.errors import IclError, brief
from icl_tasks.experiments.dual.experiment import DualSetting
from icl_tasks.files import write_atomically
from icl_tasks.versioned_json import read_versioned

VERSION = 2
MANIFEST = "manifest.json"

_SHARD_BYTES = 2**24
_SHARD_EXAMPLES = 64
_SETTINGS: tuple[DualSetting, ...] = get_args(DualSetting)
_OF_FT_ALONE = {"setting", "learning_rate", "icl_ft_lr", "icl_ft_method"}
_OF_DEMONSTRATIONS = {"seeds", "icl_seeds", "demonstrations", "icl_dual_labels"}
_SAME_FOR_ALL_DATASETS = ("the model's", "icl_dual_labels", "icl_ft_method", "icl_score")

Array = NDArray[np.float32]


@dataclass(frozen=True)
class Activations:
    """What is recorded at one query's last token, in the layers that have attention.

    A score is minus infinity outside a layer's window, and NaN for a head that the layer lacks.
    """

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
    version: Literal[1, 2] = 2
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
        content = self.model_dump() | {"version": 1}  # a later release may finish an earlier log
        return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()

    def _facts(self) -> dict[str, Any]:
        """Flattens the manifest, under the names by which an error calls its fields."""
        model = {f"the model's {key}": value for key, value in self.model.items()}
        return model | self.settings | self.model_dump(exclude={"model", "settings", "version"})

    def difference(self, other: Self, counts: Callable[[str], bool]) -> str | None:
        """Names the first fact in which two runs differ, among those whose name `counts`."""
        facts, others = self._facts(), other._facts()
        for key in filter(counts, facts | others):
            if facts.get(key) != others.get(key):
                values = f" ({facts.get(key)!r} and {others.get(key)!r})"
                return key + (values if len(values) < 100 else "")
        return None


def _read_manifest(path: Path) -> Manifest:
    again = "Delete its folder, and run that task again."
    return read_versioned(path, VERSION, Manifest.model_validate, again)


def _shards_in(folder: Path) -> list[Path]:
    """Lists the shards, but not the hidden `._` file that macOS puts beside each in a copy."""
    return sorted(folder.glob("[!.]*.safetensors"))


def refuse_another_run(root: Path, manifest: Manifest) -> None:
    """Refuses a folder that another run has written. A rate still to be searched may differ."""
    folder = root / manifest.dataset / manifest.setting
    if not (folder / MANIFEST).exists():
        if _shards_in(folder):
            raise IclError(f"{folder} has shards but no {MANIFEST}. Delete that folder first.")
        return
    stored, has_rate = _read_manifest(folder / MANIFEST), manifest.learning_rate is not None
    if difference := stored.difference(manifest, lambda key: has_rate or key != "learning_rate"):
        raise IclError(
            f"{folder} holds the log of a run that differs from this one in {difference}. Give "
            "activations= a new folder, or delete that one."
        )


def write_log(
    root: Path, manifest: Manifest, seed: int, examples: Iterable[tuple[int, Activations]]
) -> None:
    """Writes one process's examples of one seed, as they come."""
    refuse_another_run(root, manifest)
    folder, left = root / manifest.dataset / manifest.setting, iter(examples)
    write_atomically(folder / MANIFEST, manifest.model_dump_json(indent=1))
    while True:
        tensors, checksums = {}, {}
        for example, activations in islice(left, _SHARD_EXAMPLES):
            checksums[example] = activations.checksum()
            for name, tensor in vars(activations).items():
                tensors[f"{example}/{name}"] = np.ascontiguousarray(tensor)
            if sum(tensor.nbytes for tensor in tensors.values()) >= _SHARD_BYTES:
                break
        if not checksums:
            return
        about = {"manifest": manifest.digest(), "seed": str(seed), "crc32": json.dumps(checksums)}
        # No two processes have the same example, so none have the same name.
        shard = folder / f"seed{seed}-{min(checksums):04}.safetensors"
        write_atomically(shard, save(tensors, about))


class UnfinishedError(IclError):
    """A dataset lacks a setting or some examples, as when a task failed or is still running."""

    def __init__(self, dataset_folder: Path, message: str) -> None:
        super().__init__(message)
        self.dataset_folder = dataset_folder


@dataclass(frozen=True)
class Log:
    """One dataset in one setting. It is read an example at a time."""

    folder: Path
    manifest: Manifest
    places: Mapping[tuple[int, int], tuple[Path, int]]
    """The shard of each seed and example, and the checksum that it promises."""

    def read(self, seed: int, example: int) -> Activations:
        shard, checksum = self.places[seed, example]
        with _opened(shard) as file:
            tensors = [file.get_tensor(f"{example}/{field.name}") for field in fields(Activations)]
            if Activations(*tensors).checksum() != checksum:
                raise ValueError(f"example {example} does not match its checksum")
            if any(tensor.dtype.kind not in "fb" for tensor in tensors):
                raise ValueError(f"example {example} has the wrong types")  # no checksum has them
        return Activations(*tensors)


class Logs(NamedTuple):
    """One dataset's three logs, which are of one run."""

    zsl: Log
    icl: Log
    ft: Log


def find_logs(folder: Path) -> list[Path]:
    """The folders, `folder` or below it, that were given as `activations=`."""
    manifests = (path for s in _SETTINGS for path in folder.glob(f"**/*/{s}/{MANIFEST}"))
    return sorted({path.parents[2] for path in manifests})


def open_logs(root: Path, leaving_out: Collection[str] = ()) -> list[Logs]:
    """Opens the three logs of each dataset, and checks that all are of one run."""
    datasets = sorted({part.parent for s in _SETTINGS for part in root.glob(f"*/{s}/")})
    if not datasets:
        above = (up for up in root.absolute().parents[:3] if any(up.glob(f"*/icl/{MANIFEST}")))
        near = [*find_logs(root), *above]
        fix = f"Run icl_dual_sst2 on hf-icl, with activations={root} in --model_args."
        fix = f"Did you mean {near[0]}?" if near else fix
        raise IclError(f"{root} holds no activation logs. {fix}")
    wanted = (folder for folder in datasets if folder.name not in leaving_out)
    opened = [Logs(*(open_log(folder / s) for s in _SETTINGS)) for folder in wanted]
    for zsl, icl, ft in opened:
        _refuse_different_runs(icl, ft, lambda key: key not in _OF_FT_ALONE)
        _refuse_different_runs(icl, zsl, lambda key: key not in _OF_FT_ALONE | _OF_DEMONSTRATIONS)
        # Datasets may differ in seeds, rates and examples, as in the paper.
        _refuse_different_runs(opened[0].ft, ft, lambda key: key.startswith(_SAME_FOR_ALL_DATASETS))
    return opened


def open_log(folder: Path) -> Log:
    """Opens the log in `DIR/<dataset>/<setting>`. It reads only the shards' headers."""
    if not (folder / MANIFEST).exists():
        raise UnfinishedError(
            folder.parent,
            f"{folder / MANIFEST} is missing, and the metrics need all three settings. Run "
            f"{_task_of(folder)} with activations={folder.parents[1]}.",
        )
    manifest = _read_manifest(folder / MANIFEST)
    if manifest.setting != folder.name:
        raise IclError(f"{folder} holds a log of the setting {manifest.setting}. Move it back.")
    if manifest.dataset != folder.parent.name:  # a copy would be counted twice, or hide the other
        raise IclError(
            f"{folder.parent} holds logs of {manifest.dataset}. Name it {manifest.dataset} again, "
            "in a folder of its own if that name is taken."
        )
    places: dict[tuple[int, int], tuple[Path, int]] = {}
    for shard in _shards_in(folder):
        with _opened(shard) as file:
            about = file.metadata()
            digest, seed, checksums = about["manifest"], int(about["seed"]), about["crc32"]
            places |= {(seed, int(n)): (shard, crc) for n, crc in json.loads(checksums).items()}
        if digest != manifest.digest():
            raise IclError(
                f"{shard} is not of the run that its {MANIFEST} describes. Delete the folder "
                f"{folder}, and run that task again."
            )
    expected = [(seed, example) for seed in manifest.seeds for example in manifest.examples]
    if missing := sum(place not in places for place in expected):
        raise UnfinishedError(
            folder.parent,
            f"{folder} is incomplete: it lacks {missing:,} of {len(expected):,} examples. Wait for "
            f"the run to end, gather the shards of all machines, or run {_task_of(folder)} again.",
        )
    return Log(folder, manifest, places)


def _task_of(folder: Path) -> str:
    """The task that writes `folder`. Logs of a user's file have its name, and the task does not."""
    manifests = map(_read_manifest, folder.parent.glob(f"*/{MANIFEST}"))
    dataset = next((manifest.settings.get("dataset") for manifest in manifests), None)
    return f"icl_dual_{folder.name}_{dataset or folder.parent.name}"


@contextmanager
def _opened(shard: Path) -> Iterator[Any]:
    try:
        with safe_open(shard, "numpy") as file:
            yield file
    except (SafetensorError, OSError, AttributeError, KeyError, TypeError, ValueError) as error:
        raise IclError(
            f"{shard} is damaged ({brief(error)}). Delete it, and run that task again."
        ) from None


def _refuse_different_runs(one: Log, other: Log, counts: Callable[[str], bool]) -> None:
    if difference := one.manifest.difference(other.manifest, counts):
        raise IclError(
            f"{one.folder} and {other.folder} are from different runs: they differ in "
            f"{difference}. Run the tasks with the same arguments, into a new folder."
        )
