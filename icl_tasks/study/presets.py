"""Reads presets, and spells them out as the tasks to run."""

import itertools
import json
import logging
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field, StrictBool, StrictInt

from icl_tasks.data.spec import BUNDLE, dataset_specs
from icl_tasks.data.yaml_file import YamlSchema, read_validated
from icl_tasks.errors import IclError, did_you_mean
from icl_tasks.harness.catalogue import CUSTOM, DUAL_VARIANTS, TaskId, catalogue, suites
from icl_tasks.protocol.scorers import SCORERS
from icl_tasks.protocol.settings import parse_settings
from icl_tasks.protocol.variants import VARIANTS

PRESETS = BUNDLE / "studies"
LIMIT = "a whole number of examples from 1 up, or a fraction below 1"

# What --metadata may say about a model whose arguments do not.
_OF_MODEL = {"tokenizer", "max_length", "add_bos_token"}

_log = logging.getLogger(__name__)


def is_limit(limit: float) -> bool:
    """Whether `limit` is a count or a fraction. The harness would read 2.5 as 2."""
    return 0 < limit < 1 or (limit >= 1 and float(limit).is_integer())


def _checked_limit(limit: float) -> float:
    if not is_limit(limit):
        raise ValueError(f"it must be {LIMIT}")
    return limit


def _listed(value: object) -> object:
    """Makes a list of one value, or of several with commas, as on the command line."""
    if not isinstance(value, str):
        return value if isinstance(value, list) else [value]
    words = filter(None, map(str.strip, value.split(",")))
    return [int(word) if word.isdecimal() else word for word in words]


_LISTED = BeforeValidator(_listed)
_SOME = Field(min_length=1)


class Preset(YamlSchema):
    """A study's YAML file. Every combination of its lists is a task."""

    datasets: Annotated[list[str], _LISTED, _SOME]
    variants: Annotated[list[str], _LISTED, _SOME]
    methods: Annotated[list[str], _LISTED, _SOME] = Field(["direct"])
    num_fewshot: Annotated[list[Annotated[StrictInt, Field(ge=0)]], _LISTED] = Field([])
    """The values of k. If there is none, each task has its own default."""
    limit: Annotated[float, Field(strict=True), AfterValidator(_checked_limit)] | None = None
    metadata: dict[str, Any] = Field(default_factory=dict)
    as_published: dict[str, dict[str, Any]] = Field(default_factory=dict)
    """Settings for `any` model, and for a `model_type`."""
    activations: StrictBool = False


@dataclass(frozen=True)
class Overrides:
    """What the command line says. What is empty is left to the presets."""

    datasets: Sequence[str] = ()
    variants: Sequence[str] = ()
    methods: Sequence[str] = ()
    num_fewshot: Sequence[int] = ()
    limit: float | None = None
    metadata: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Job:
    """A task that a study asks for, with its k, limit and settings."""

    task: str
    k: int | None
    limit: float | None
    metadata: Mapping[str, Any]
    activations: bool


def read_presets(names: Sequence[str], datasets: Sequence[str]) -> list[Preset]:
    """Reads presets by name or path. With none, it gives the main experiment, scored directly."""
    if names:
        return [read_validated(_path(name), Preset, "a study") for name in names]
    if not datasets:
        raise IclError(f"Name a preset ({', '.join(_shipped())}), a YAML file, or --datasets.")
    (main,) = read_presets(["min2022_main"], ())
    return [main.model_copy(update={"methods": ["direct"], "num_fewshot": []})]


def as_published(presets: Sequence[Preset], model_type: str | None) -> list[Preset]:
    """Adds to each preset its paper's settings for this type of model."""
    if not any(preset.as_published for preset in presets):
        raise IclError("This study has no as_published settings. Leave out --as-published.")
    _check_model_types({name for preset in presets for name in preset.as_published}, model_type)
    published = (
        p.metadata | p.as_published.get("any", {}) | p.as_published.get(model_type or "", {})
        for p in presets
    )
    return [p.model_copy(update={"metadata": m}) for p, m in zip(presets, published, strict=True)]


def jobs_of(presets: Sequence[Preset], overrides: Overrides) -> list[Job]:
    """Lists each job once, by dataset, so that an unfinished study has whole comparisons."""
    variants = _narrowed([p.variants for p in presets], overrides.variants)
    methods = _narrowed([p.methods for p in presets], overrides.methods)
    jobs: dict[str, dict[str, Job]] = {}
    for preset, *choices in zip(presets, variants, methods, strict=True):
        metadata = preset.metadata | dict(overrides.metadata)
        parse_settings(
            {k: v for k, v in metadata.items() if k not in _OF_MODEL}, allow_others=False
        )
        tasks = _tasks(overrides.datasets or preset.datasets, *choices)
        counts: Sequence[int | None] = overrides.num_fewshot or preset.num_fewshot or [None]
        for task, k in itertools.product(tasks, counts):
            limit = overrides.limit or preset.limit
            k = k if task.uses_demos or task.setting else 0  # a dual task's k also places its log
            job = Job(task.name, k, limit, metadata, preset.activations)
            key = json.dumps(vars(job), sort_keys=True, default=str)
            jobs.setdefault(task.dataset, {})[key] = job
    if not jobs:
        raise IclError("These datasets, variants and methods make no task. See `icl-eval list`.")
    if CUSTOM not in jobs and any(
        "icl_data" in job.metadata for of_dataset in jobs.values() for job in of_dataset.values()
    ):
        raise IclError(f"No task of this study would read icl_data. Add --datasets {CUSTOM}.")
    return [job for of_dataset in jobs.values() for job in of_dataset.values()]


def _check_model_types(names: set[str], own: str | None) -> None:
    from transformers.models.auto.configuration_auto import CONFIG_MAPPING

    known = {"any", "metaicl", own or "any", *CONFIG_MAPPING.keys()}
    if unknown := sorted(names - known):
        raise IclError(
            f"as_published has settings for {unknown[0]!r}, which is no model_type of "
            f"transformers. {did_you_mean(unknown[0].lower(), known)}"
        )


def _shipped() -> list[str]:
    return sorted(path.stem for path in PRESETS.glob("*.yaml"))


def _path(name: str) -> Path:
    if name in _shipped():
        return PRESETS / f"{name}.yaml"
    if Path(name).suffix.lower() in (".yaml", ".yml") or Path(name).is_file():
        return Path(name).expanduser()
    if "=" in name:  # not quoted, since it may be a key
        raise IclError("Join the values of --model_args or --metadata with commas, not spaces.")
    raise IclError(
        f"There is no preset {name!r}. {did_you_mean(name, _shipped())} "
        f"The presets are {', '.join(_shipped())}. A file's name must end in .yaml."
    )


def _narrowed(of_presets: Sequence[Sequence[str]], wanted: Sequence[str]) -> list[Sequence[str]]:
    """Gives each wanted name to the presets that have it, or to all if none has."""
    known = {name for own in of_presets for name in own}
    return [
        [name for name in wanted if name in own or name not in known] if wanted else own
        for own in of_presets
    ]


def _tasks(
    datasets: Sequence[str], variants: Sequence[str], methods: Sequence[str]
) -> Iterator[TaskId]:
    """Gives every combination, but for a variant on a kind of dataset that it is not for."""
    _check_known("dataset", datasets, [*dataset_specs(), CUSTOM, *suites()])
    _check_known("variant", variants, [*VARIANTS, *DUAL_VARIANTS])
    _check_known("method", methods, [*SCORERS])
    members = [member for name in datasets for member in suites().get(name, [name])]
    known = catalogue()
    for dataset, method, variant in itertools.product(members, methods, variants):
        task = TaskId(variant, dataset, method)
        if task.setting or task.name in known:
            yield task
        else:
            kind = VARIANTS[variant].kinds[0].replace("_", " ")
            _log.warning("Left out %s: %s is for %s only.", task.name, variant, kind)


def _check_known(kind: str, names: Iterable[str], known: list[str]) -> None:
    for name in names:
        if name not in known:
            raise IclError(
                f"There is no {kind} {name!r}. {did_you_mean(name.lower(), known)} "
                "`icl-eval list` shows the datasets and variants."
            )
