"""Reads presets: the YAML files that describe a study."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    Field,
    StrictBool,
    StrictInt,
    create_model,
)

from icl_tasks.data.spec import BUNDLE
from icl_tasks.data.yaml_file import YamlSchema, read_validated
from icl_tasks.errors import IclError, did_you_mean
from icl_tasks.protocol.artifact import ModelArtifact, TaskArtifact, artifacts
from icl_tasks.protocol.method import DEFAULT_METHOD, methods
from icl_tasks.study.arguments import parse_limit, parse_pairs

PRESETS = BUNDLE / "studies"


def _listed(value: object) -> object:
    """Makes a list of one value, or of several with commas, as on the command line."""
    if not isinstance(value, str):
        return value if isinstance(value, list) else [value]
    words = filter(None, map(str.strip, value.split(",")))
    return [int(word) if word.isdecimal() else word for word in words]


def _models(value: object) -> object:
    """Lists the models. One that is text has its arguments, or else is a folder or a Hub id."""
    entries: Any = [value] if isinstance(value, str) and "=" in value else _listed(value)
    return [
        {"model_args" if "=" in entry else "pretrained": entry} if isinstance(entry, str) else entry
        for entry in entries
    ]


def _datasets(value: object) -> object:
    entries: Any = _listed(value)
    return [{"file": entry} if isinstance(entry, str) else entry for entry in entries]


_LISTED = BeforeValidator(_listed)
_SOME = Field(min_length=1)
_Names = Annotated[list[str], _LISTED, _SOME]
_Counts = Annotated[list[Annotated[StrictInt, Field(ge=0)]], _LISTED]
_Limit = Annotated[float, Field(strict=True), AfterValidator(lambda v: parse_limit("it", v))]
_ModelArgs = Annotated[dict[str, Any], BeforeValidator(lambda v: parse_pairs("model_args", v))]


class _Entry(BaseModel):
    model_config = {"frozen": True, "extra": "forbid", "coerce_numbers_to_str": True}


class ModelEntry(_Entry):
    """One of a preset's `models`, under the names of the flags. It may stand for several."""

    pretrained: str | None = None
    model_args: _ModelArgs = Field(default_factory=dict, repr=False)
    model: str | None = None
    name: str | None = None
    revisions: Annotated[list[str], _LISTED] = Field(default=[])
    step: Annotated[StrictInt, Field(ge=0)] | None = None
    apply_chat_template: StrictBool = False


class DatasetEntry(_Entry, extra="allow"):
    """One of a preset's `datasets`: a name, a suite or a file. Other keys are a file's settings."""

    file: str
    """Or a name of `icl-eval list`."""
    name: str | None = None


_Datasets = Annotated[list[DatasetEntry], BeforeValidator(_datasets), _SOME]


class Condition(_Entry, extra="allow"):
    """One of a preset's `conditions`. Its other keys are settings."""

    model_args: _ModelArgs = Field(default_factory=dict, repr=False)
    datasets: _Datasets = Field(default=[])
    variants: _Names = Field(default=[])
    methods: _Names = Field(default=[])
    num_fewshot: _Counts = Field(default=[])


class Preset(YamlSchema):
    """A study's YAML file. Every combination of its lists is a task."""

    models: Annotated[list[ModelEntry], BeforeValidator(_models)] = Field([])
    datasets: _Datasets
    variants: _Names
    methods: _Names = Field([DEFAULT_METHOD])
    num_fewshot: _Counts = Field([])
    """The values of k. If there is none, each task has its own default."""
    conditions: Annotated[list[Condition], _LISTED, _SOME] = Field([Condition()])
    limit: _Limit | None = None
    metadata: dict[str, Any] = Field(default_factory=dict)
    as_published: dict[str, dict[str, Any]] = Field(default_factory=dict)
    """Settings for `any` model, and for a `model_type`."""

    @property
    def artifacts(self) -> frozenset[str]:
        """The artifacts that it asks for. `read_presets` gives it a key for each kind."""
        return frozenset(name for name, value in self if value is True)


def read_presets(names: Sequence[str], datasets: Sequence[str]) -> list[Preset]:
    """Reads presets by name or path. With none, it gives the main experiment, scored directly."""
    if names:
        optional = {**artifacts(ModelArtifact), **artifacts(TaskArtifact)}
        keys: dict[str, Any] = dict.fromkeys(optional, (StrictBool, False))
        schema = create_model("Preset", __base__=Preset, **keys)
        return [read_validated(_path(name), schema, "a study") for name in names]
    if not datasets:
        raise IclError(f"Name a preset ({', '.join(_shipped())}), a YAML file, or --datasets.")
    (main,) = read_presets(["min2022_main"], ())
    return [main.model_copy(update={"methods": [DEFAULT_METHOD], "num_fewshot": []})]


def as_published(presets: Sequence[Preset], model_type: str | None) -> list[Preset]:
    """Adds to each preset its paper's settings for this type of model."""
    if not any(preset.as_published for preset in presets):
        raise IclError("This study has no as_published settings. Leave out --as-published.")
    from transformers.models.auto.configuration_auto import CONFIG_MAPPING

    known = {"any", "metaicl", model_type or "any", *CONFIG_MAPPING.keys()}
    if unknown := sorted({name for preset in presets for name in preset.as_published} - known):
        raise IclError(
            f"as_published has settings for {unknown[0]!r}, which is no model_type of "
            f"transformers. {did_you_mean(unknown[0].lower(), known)}"
        )
    published = (
        p.metadata | p.as_published.get("any", {}) | p.as_published.get(model_type or "", {})
        for p in presets
    )
    return [p.model_copy(update={"metadata": m}) for p, m in zip(presets, published, strict=True)]


def for_text_only(preset: Preset) -> Preset:
    """Lets a model that gives no log-likelihoods write, unless the preset names its methods."""
    if "methods" in preset.model_fields_set:
        return preset
    writer = next(name for name, method in methods().items() if method.writes)
    return preset.model_copy(update={"methods": [writer]})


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
