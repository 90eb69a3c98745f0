"""Opens activation logs, and refuses those that are incomplete, damaged or of different runs."""

import json
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, NamedTuple, get_args

from safetensors import SafetensorError, safe_open

from icl_tasks.errors import IclError, brief
from icl_tasks.experiments.dual.log import MANIFEST, Activations, Manifest, read_manifest, shards_in
from icl_tasks.experiments.dual.method import DualSetting

_SETTINGS: tuple[DualSetting, ...] = get_args(DualSetting)
_OF_FT_ALONE = {"setting", "learning_rate", "icl_ft_lr", "icl_ft_method"}
_OF_DEMONSTRATIONS = {"seeds", "icl_seeds", "demonstrations", "icl_dual_labels"}
_SAME_FOR_ALL_DATASETS = ("the model's", "icl_dual_labels", "icl_ft_method", "icl_score")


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
    manifests = (
        path for setting in _SETTINGS for path in folder.glob(f"**/*/{setting}/{MANIFEST}")
    )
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
        _refuse_another_run(icl, ft, lambda key: key not in _OF_FT_ALONE)
        _refuse_another_run(icl, zsl, lambda key: key not in _OF_FT_ALONE | _OF_DEMONSTRATIONS)
        # Datasets may differ in seeds, rates and examples, as in the paper.
        _refuse_another_run(opened[0].ft, ft, lambda key: key.startswith(_SAME_FOR_ALL_DATASETS))
    return opened


def open_log(folder: Path) -> Log:
    """Opens the log in `DIR/<dataset>/<setting>`. It reads only the shards' headers."""
    if not (folder / MANIFEST).exists():
        raise UnfinishedError(
            folder.parent,
            f"{folder / MANIFEST} is missing, and the metrics need all three settings. Run "
            f"{_task_of(folder)} with activations={folder.parents[1]}.",
        )
    manifest = read_manifest(folder / MANIFEST)
    if manifest.setting != folder.name:
        raise IclError(f"{folder} holds a log of the setting {manifest.setting}. Move it back.")
    if manifest.dataset != folder.parent.name:  # a copy would be counted twice, or hide the other
        raise IclError(
            f"{folder.parent} holds logs of {manifest.dataset}. Name it {manifest.dataset} again, "
            "in a folder of its own if that name is taken."
        )
    places: dict[tuple[int, int], tuple[Path, int]] = {}
    for shard in shards_in(folder):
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
    manifests = map(read_manifest, folder.parent.glob(f"*/{MANIFEST}"))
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


def _refuse_another_run(one: Log, other: Log, counts: Callable[[str], bool]) -> None:
    if difference := one.manifest.difference(other.manifest, counts):
        raise IclError(
            f"{one.folder} and {other.folder} are from different runs: they differ in "
            f"{difference}. Run the tasks with the same arguments, into a new folder."
        )
