"""The `icl_*` settings, as they arrive through `--metadata`."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    StrictInt,
    ValidationError,
)

from icl_tasks.errors import IclError, did_you_mean
from icl_tasks.protocol.calibration import Calibration
from icl_tasks.protocol.dual import DEFAULT_RATE, SEARCHED_RATES, DemoLabels, Descent
from icl_tasks.protocol.layout import Separator
from icl_tasks.protocol.prediction import Score
from icl_tasks.protocol.prompts import Overflow

PREFIX = "icl_"
CUSTOM_ONLY = {"data", "eval_data", "text_column", "label_column", "options_column"}
DUAL_ONLY = {"dual_labels", "ft_lr", "ft_method"}


def _listed(value: object) -> object:
    return value if isinstance(value, list | tuple) else [value]


def _distinct(values: tuple[float, ...]) -> tuple[float, ...]:
    if not values or len(set(values)) < len(values):
        raise ValueError("empty or repeated")
    return values


def _rates(value: object) -> object:
    return SEARCHED_RATES if value == "search" else _listed(value)


def _not_a_flag(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("true or false")
    return value


def _none_if_spelt_out(value: object) -> object:
    return None if value == "none" else value


def _spelt_out(value: object) -> object:
    return "none" if value is None else value


def _not_empty(value: object) -> object:
    if value == "":  # it would mean the working directory
        raise ValueError("empty")
    return value


def _as_text(value: object) -> object:
    """The command line reads a column called 2024 as a number, and Python users pass paths."""
    return str(value) if type(value) is int or isinstance(value, Path) else value


def _data_dir_of_environment() -> Path | None:
    folder = os.environ.get("ICL_DATA_DIR")
    return Path(folder).expanduser() if folder else None


_Seed = Annotated[StrictInt, Field(ge=0, lt=2**32)]
_Seeds = Annotated[tuple[_Seed, ...], BeforeValidator(_listed), AfterValidator(_distinct)]
_Rate = Annotated[float, BeforeValidator(_not_a_flag), Field(ge=0, allow_inf_nan=False)]
_Rates = Annotated[tuple[_Rate, ...], BeforeValidator(_rates), AfterValidator(_distinct)]
_Count = Annotated[StrictInt, Field(gt=0)]
_Path = Annotated[Path, BeforeValidator(_not_empty), AfterValidator(Path.expanduser)]
_Name = Annotated[str, BeforeValidator(_as_text), Field(min_length=1)]


class Settings(BaseModel):
    """Each field is the key `icl_<field>`. Its description completes "must be" in an error."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    seeds: _Seeds | None = Field(
        None, description="an integer from 0 to 2**32 - 1, or a list of distinct ones like [13,21]"
    )
    separator: Separator = Field("newline", description="newline or space")
    score: Score = Field("mean", description="mean or sum")
    overflow: Overflow = Field("drop", description="drop, tokens or error")
    max_length: _Count | None = Field(None, description="a positive whole number of tokens")
    max_input_tokens: Annotated[_Count | None, BeforeValidator(_none_if_spelt_out)] = Field(
        254, description="a positive whole number of tokens, or none"
    )
    calibration: Annotated[Calibration, BeforeValidator(_spelt_out)] = Field(
        "none", description="none, contextual or batch"
    )
    ood_corpus: _Path | None = Field(None, description="the path of a text file")
    data_dir: _Path | None = Field(
        default_factory=_data_dir_of_environment, description="the path of a folder"
    )
    data: _Name | None = Field(None, description="the path of a file, or a Hub id")
    eval_data: _Name | None = Field(None, description="the path of a file, or a Hub id")
    text_column: _Name | None = Field(None, description="a column's name")
    label_column: _Name | None = Field(None, description="a column's name")
    options_column: _Name | None = Field(None, description="a column's name")
    dual_labels: DemoLabels = Field("gold", description="gold or random")
    ft_lr: _Rates = Field(
        (DEFAULT_RATE,), description="a rate of 0 or more, a list of distinct ones, or search"
    )
    ft_method: Descent = Field("plain", description="plain or layer_causal")

    def record(self, leaving_out: set[str], **filled_in: Any) -> dict[str, Any]:
        """As the results show them."""
        values = self.model_copy(update=filled_in).model_dump(mode="json", exclude=leaving_out)
        return {PREFIX + name: value for name, value in values.items()}


def parse_settings(metadata: Mapping[str, Any], *, allow_others: bool = True) -> Settings:
    """The settings among `metadata`, whose other keys are the model's arguments."""
    known = {PREFIX + name: name for name in Settings.model_fields}
    ours = {key: value for key, value in metadata.items() if is_setting(key) or not allow_others}
    for key in ours:
        if key not in known:
            raise IclError(
                f"There is no setting {key!r}. {did_you_mean(key.lower(), known)} "
                f"The settings are {', '.join(known)}."
            )
    try:
        return Settings(**{known[key]: value for key, value in ours.items()})
    except ValidationError as error:
        name = str(error.errors()[0]["loc"][0])
        expected = Settings.model_fields[name].description
        raise IclError(f"{PREFIX}{name} must be {expected}, not {ours[PREFIX + name]!r}.") from None


def is_setting(key: object) -> bool:
    """Whether a key is meant for us, even if it is mistyped as `ICL_seeds` or `icl-seeds`."""
    return str(key).lower().replace("-", "_").startswith(PREFIX)
