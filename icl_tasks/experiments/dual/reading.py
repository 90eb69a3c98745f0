"""Opens activation logs, and refuses those that are incomplete, damaged or of different runs."""

import json
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, get_args

from safetensors import SafetensorError, safe_open

from icl_tasks.errors import IclError, brief
from icl_tasks.experiments.dual.log import (
    MANIFEST,
    Activations,
    Manifest,
    first_difference,
    read_manifest,
    shards_in,
)
from icl_tasks.protocol.dual import DualSetting

_SETTINGS: tuple[DualSetting, ...] = get_args(DualSetting)
_OF_FT_ALONE = {"setting", "learning_rate", "icl_ft_lr", "icl_ft_method"}
_OF_DEMONSTRATIONS = {"seeds", "icl_seeds", "demonstrations", "icl_dual_labels"}
_SAME_FOR_ALL_DATASETS = ("icl_dual_labels", "icl_ft_method", "icl_score")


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
            found = Activations(
                *(file.get_tensor(f"{example}/{f.name}") for f in fields(Activations))
            )
            if found.checksum() != checksum:
                raise ValueError(f"example {example} does not match its checksum")
            if any(tensor.dtype.kind not in "fb" for tensor in vars(found).values()):
                raise ValueError(f"example {example} has the wrong types")  # no checksum has them
        return found


@dataclass(frozen=True)
class Logs:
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
    found = [Logs(*(open_log(folder / s) for s in _SETTINGS)) for folder in wanted]
    for logs in found:
        _check_one_run(logs.icl, logs.ft, _OF_FT_ALONE)
        _check_one_run(logs.icl, logs.zsl, _OF_FT_ALONE | _OF_DEMONSTRATIONS)
        _check_one_study(found[0].ft, logs.ft)
    return found


def open_log(folder: Path) -> Log:
    """Opens the log in `DIR/<dataset>/<setting>`. It reads only the shards' headers."""
    task = f"icl_dual_{folder.name}_{folder.parent.name}"
    if not (folder / MANIFEST).exists():
        raise UnfinishedError(
            folder.parent,
            f"{folder / MANIFEST} is missing, and the metrics need all three settings. Run {task} "
            f"with activations={folder.parents[1]}.",
        )
    manifest = read_manifest(folder / MANIFEST)
    if manifest.setting != folder.name:
        raise IclError(f"{folder} holds a log of the setting {manifest.setting}. Move it back.")
    if manifest.dataset != folder.parent.name:  # a copy would be counted twice, or hide the other
        raise IclError(
            f"{folder.parent} holds logs of {manifest.dataset}. Name it {manifest.dataset} again, "
            "in a folder of its own if that name is taken."
        )
    places = dict(place for path in shards_in(folder) for place in _index(path, manifest))
    expected = [(seed, example) for seed in manifest.seeds for example in manifest.examples]
    if missing := sum(place not in places for place in expected):
        raise UnfinishedError(
            folder.parent,
            f"{folder} is incomplete: it lacks {missing:,} of {len(expected):,} examples. Wait for "
            f"the run to end, gather the shards of all machines, or run {task} again.",
        )
    return Log(folder, manifest, places)


def _index(shard: Path, manifest: Manifest) -> list[tuple[tuple[int, int], tuple[Path, int]]]:
    with _opened(shard) as file:
        about = file.metadata()
        digest, seed, checksums = about["manifest"], int(about["seed"]), json.loads(about["crc32"])
        places = [((seed, int(example)), (shard, crc)) for example, crc in checksums.items()]
    if digest != manifest.digest():
        raise IclError(
            f"{shard} is not of the run that its {MANIFEST} describes. Delete the folder "
            f"{shard.parent}, and run that task again."
        )
    return places


@contextmanager
def _opened(shard: Path) -> Iterator[Any]:
    try:
        with safe_open(shard, "numpy") as file:
            yield file
    except (SafetensorError, OSError, AttributeError, KeyError, TypeError, ValueError) as error:
        raise IclError(
            f"{shard} is damaged ({brief(error)}). Delete it, and run that task again."
        ) from None


def _check_one_run(one: Log, other: Log, may_differ: set[str]) -> None:
    facts = (
        {k: v for k, v in g.manifest.facts().items() if k not in may_differ} for g in (one, other)
    )
    _refuse(one, other, first_difference(*facts))


def _check_one_study(one: Log, other: Log) -> None:
    """Refuses datasets of unlike runs. Seeds, rates and examples may differ, as in the paper."""
    facts = (
        {f"the model's {key}": value for key, value in log.manifest.model.items()}
        | {key: log.manifest.settings.get(key) for key in _SAME_FOR_ALL_DATASETS}
        for log in (one, other)
    )
    _refuse(one, other, first_difference(*facts))


def _refuse(one: Log, other: Log, difference: str | None) -> None:
    if difference:
        raise IclError(
            f"{one.folder} and {other.folder} are from different runs: they differ in "
            f"{difference}. Run the tasks with the same arguments, into a new folder."
        )
