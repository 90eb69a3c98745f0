"""The `icl_*` settings, as they arrive through `--metadata`."""

import json
import os
from collections.abc import Mapping, Sequence
from enum import Enum, auto
from functools import cache
from pathlib import Path
from typing import Annotated, Any, Literal

import yaml
from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    JsonValue,
    StrictBool,
    StrictInt,
    ValidationError,
    create_model,
)

from icl_tasks.errors import IclError, did_you_mean
from icl_tasks.protocol.embeddings import DEFAULT_ENCODER
from icl_tasks.protocol.layout import Separator
from icl_tasks.protocol.prompts import Overflow
from icl_tasks.protocol.scorers import Reduction
from icl_tasks.protocol.selectors import ORDERS, SELECTORS

PREFIX = "icl_"

# Any later setting is recorded only if it is not at its default, so stored results keep their key.
_ALWAYS_RECORDED = {
    *("seeds", "separator", "score", "overflow", "max_length", "max_input_tokens", "calibration"),
    *("ood_corpus", "data_dir", "data", "eval_data", "text_column", "label_column"),
    "options_column",
}

_FIXED_FIELDS = ("model", "messages", "prompt", "system", "stream", "n")  # of a call's body


class Role(Enum):
    """Where a setting, or another field of a task's record, counts.

    A stored result is reused only if the fields of the first four roles are unchanged. Two results
    are compared only if those of the first two are equal.
    """

    TASK = auto()
    """Which task, on which data."""
    SETTING = auto()
    """A condition that a whole study can share. This is the default."""
    MODEL = auto()
    """Belongs to the model, as its tokenizer does."""
    READING = auto()
    """How a file was read. The hashes of its rows stand for this in a comparison."""
    PATH = auto()
    """Where the dataset lay."""
    NOTE = auto()
    """Describes what another field decides."""


def listed(value: object) -> Sequence[object]:
    return value if isinstance(value, list | tuple) else [value]


def distinct(values: tuple[float, ...]) -> tuple[float, ...]:
    if not values or len(set(values)) < len(values):
        raise ValueError("empty or repeated")
    return values


def _row_of(table: Mapping[str, object]) -> AfterValidator:
    def known(name: str) -> str:
        if name not in table:
            raise ValueError("no such row")
        return name

    return AfterValidator(known)


def _unquoted(value: object) -> object:
    """Reads `[a,b]` and `{0: a, 1: b}`, which the harness leaves as text for want of quotes."""
    if not isinstance(value, str) or value[:1] + value[-1:] not in ("[]", "{}"):
        return value
    try:
        return yaml.load(value, yaml.BaseLoader)
    except yaml.YAMLError:
        return value


def _request(value: object) -> object:
    fields = json.loads(value) if isinstance(value, str) else value
    if isinstance(fields, Mapping) and fields.keys() & _FIXED_FIELDS:
        raise ValueError("a field that the task sets")
    return None if fields == {} else fields


def _none_as(meaning: object) -> BeforeValidator:
    """The word `none` arrives as text or as None, by the way that the setting was given."""
    return BeforeValidator(lambda value: meaning if value in (None, "none") else value)


def _not_empty(value: object) -> object:
    if value == "":  # it would mean the working directory
        raise ValueError("empty")
    return value


def _as_text(value: object) -> object:
    """Turns a path into text, and a name such as 2024, which arrives as a number."""
    return str(value) if type(value) is int or isinstance(value, Path) else value


def _data_dir_of_environment() -> Path | None:
    folder = os.environ.get("ICL_DATA_DIR")
    return Path(folder).expanduser() if folder else None


Calibration = Literal["none", "contextual", "pool", "batch"]
_Seed = Annotated[StrictInt, Field(ge=0, lt=2**32)]
_Seeds = Annotated[tuple[_Seed, ...], BeforeValidator(listed), AfterValidator(distinct)]
Count = Annotated[StrictInt, Field(gt=0)]
_Path = Annotated[Path, BeforeValidator(_not_empty), AfterValidator(Path.expanduser)]
_Name = Annotated[str, BeforeValidator(_as_text), Field(min_length=1)]
_Columns = Annotated[_Name | tuple[_Name, ...] | None, BeforeValidator(_unquoted), Role.READING]
_COLUMN = "a column's name or number"


class Settings(BaseModel):
    """The settings that methods share, each the key `icl_<field>`.

    A field's description completes "must be" in an error.
    """

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)

    seeds: _Seeds | None = Field(
        None, description="an integer from 0 to 2**32 - 1, or a list of distinct ones like [13,21]"
    )
    select: Annotated[str, _row_of(SELECTORS)] = Field("random", description=" or ".join(SELECTORS))
    encoder: Annotated[_Name, Role.PATH] = Field(
        DEFAULT_ENCODER, description="the Hub id or the folder of a sentence-transformers model"
    )
    order: Annotated[str, _row_of(ORDERS)] = Field("drawn", description=" or ".join(ORDERS))
    vary: Literal["demos", "order", "format"] = Field("demos", description="demos, order or format")
    """What a seed changes. For the last two, the first seed's demonstrations serve throughout."""
    instruction: Annotated[str | None, _none_as("")] = Field(None, description="a text, or none")
    request: Annotated[dict[str, JsonValue] | None, BeforeValidator(_request)] = Field(
        None,
        description='a JSON object such as {"reasoning_effort": "low"}, without the fields '
        + ", ".join(_FIXED_FIELDS),
    )
    separator: Separator = Field("newline", description="newline or space")
    score: Reduction = Field("mean", description="mean or sum")
    overflow: Overflow = Field("drop", description="drop, tokens or error")
    max_length: Annotated[Count | None, Role.MODEL] = Field(
        None, description="a positive whole number of tokens"
    )
    max_input_tokens: Annotated[Count | None, _none_as(None)] = Field(
        254, description="a positive whole number of tokens, or none"
    )
    calibration: Annotated[Calibration, _none_as("none")] = Field(
        "none", description="none, contextual, pool or batch"
    )
    prompt: Annotated[_Path | None, Role.PATH] = Field(
        None, description="the path of a prompt.json"
    )
    ood_corpus: Annotated[_Path | None, Role.NOTE] = Field(
        None, description="the path of a text file"
    )
    data_dir: Annotated[_Path | None, Role.PATH] = Field(
        default_factory=_data_dir_of_environment, description="the path of a folder"
    )
    data: Annotated[_Name | None, Role.PATH] = Field(
        None, description="the path of a file, a Hub id, or harness:NAME for a task of the harness"
    )
    eval_data: Annotated[_Name | None, Role.PATH] = Field(
        None, description="the path of a file, or a Hub id"
    )
    data_name: Annotated[_Name | None, Role.PATH] = Field(None, description="a name")
    text_column: _Columns = Field(None, min_length=1, description=f"{_COLUMN}, or a list of them")
    label_column: Annotated[_Name | None, Role.READING] = Field(None, description=_COLUMN)
    options_column: _Columns = Field(None, description=f"{_COLUMN}, or a list of them")
    rationale_column: Annotated[_Name | None, Role.READING] = Field(None, description=_COLUMN)
    header: Annotated[StrictBool, Role.READING] = Field(True, description="true or false")
    label_words: Annotated[dict[_Name, _Name] | None, BeforeValidator(_unquoted), Role.READING] = (
        Field(None, description='the word for each label, as in {"0": "negative", "1": "positive"}')
    )
    answers: Annotated[Literal["options", "free", "worked"], Role.READING] = Field(
        "options", description="options, free or worked"
    )
    encoding: Annotated[_Name | None, Role.NOTE] = Field(
        None, description="the name of an encoding, such as cp1251"
    )

    @classmethod
    def added(cls) -> set[str]:
        """The settings that a method's subclass has besides the shared ones."""
        return cls.model_fields.keys() - Settings.model_fields.keys()

    def changed(self, *names: str) -> list[str]:
        """Spells out those of these settings that are not at their defaults."""
        values = self.model_dump(include=set(names), exclude_defaults=True)
        return [f"{PREFIX}{name}={values[name]}" for name in names if name in values]

    def record(self, read: set[str], **filled_in: Any) -> dict[str, Any]:
        """The settings that a task has `read`, as its record holds them."""
        recorded = (_ALWAYS_RECORDED | self.model_dump(exclude_defaults=True).keys()) & read
        values = self.model_copy(update=filled_in).model_dump(mode="json", include=recorded)
        return {PREFIX + name: value for name, value in values.items()}


def all_settings() -> type[Settings]:
    """The shared settings together with those of every method."""
    from icl_tasks.protocol.method import methods  # which imports this module

    return _joined(*dict.fromkeys(method.settings for method in methods().values()))


@cache
def _joined(*models: type[Settings]) -> type[Settings]:
    subclasses_first = sorted(models, key=lambda model: -len(model.__mro__))
    return create_model("AllSettings", __base__=tuple(subclasses_first))


def setting_roles() -> Mapping[str, Role]:
    """The role of each `icl_*` key that states one."""
    return _roles(all_settings())


@cache
def _roles(model: type[Settings]) -> Mapping[str, Role]:
    fields = model.model_fields.items()
    return {PREFIX + name: x for name, f in fields for x in f.metadata if isinstance(x, Role)}


def parse_settings(metadata: Mapping[str, Any], *, allow_others: bool = True) -> Settings:
    """The settings among `metadata`, whose other keys are the model's arguments."""
    model = all_settings()
    known = {PREFIX + name: name for name in model.model_fields}
    ours = {key: value for key, value in metadata.items() if is_setting(key) or not allow_others}
    for key in ours:
        if key not in known:
            raise IclError(
                f"There is no setting {key!r}. {did_you_mean(key.lower(), known)} "
                f"The settings are {', '.join(known)}."
            )
    try:
        return model(**{known[key]: value for key, value in ours.items()})
    except ValidationError as error:
        name = str(error.errors()[0]["loc"][0])
        expected = model.model_fields[name].description
        raise IclError(f"{PREFIX}{name} must be {expected}, not {ours[PREFIX + name]!r}.") from None


def is_setting(key: object) -> bool:
    """Whether a key is meant for us, even if it is mistyped as `ICL_seeds` or `icl-seeds`."""
    return str(key).lower().replace("-", "_").startswith(PREFIX)
