"""The schema of a recipe, and the presets in `task_yamls/recipes`."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BaseModel,
    Field,
    PositiveInt,
    ValidationError,
    field_validator,
    model_validator,
)

from icl_tasks.data.spec import BUNDLE
from icl_tasks.data.yaml_file import read_yaml
from icl_tasks.errors import IclError, did_you_mean
from icl_tasks.versioned_json import list_faults

PRESETS = BUNDLE / "recipes"
TASK_PREFIX = "icl_manual_gold_labels_"
SCORING = {"tasks", "num_fewshot", "limit"}
"""The keys that have no effect on the weights."""

_FROM_SCRATCH = ("family", "layers", "width", "feed_forward", "heads", "tokenizer")
_PAPER_DATASETS = ("sst5", "imdb", "mr", "cb", "arc_easy", "piqa")
_BYTES_AND_END = 257

_Positive = Annotated[float, Field(gt=0)]
_Share = Annotated[float, Field(ge=0, lt=1)]


class Recipe(BaseModel, frozen=True, extra="forbid", allow_inf_nan=False):
    """How twins are trained and scored. The model is `pretrained`, or the six keys after it."""

    pretrained: str | None = Field(None, min_length=1)
    family: Literal["gpt2", "llama"] | None = None
    layers: PositiveInt | None = None
    width: PositiveInt | None = None
    feed_forward: PositiveInt | None = None
    heads: PositiveInt | None = None
    tokenizer: int | str | None = Field(None, union_mode="left_to_right")
    """A name or folder, or the size of a vocabulary to train."""

    window: int = Field(gt=0, multiple_of=4)
    batch: PositiveInt
    """Windows in one step, over all processes."""
    steps: PositiveInt
    warmup: _Share
    learning_rate: _Positive
    betas: tuple[_Share, _Share]
    epsilon: _Positive
    clip: _Positive
    weight_decay: float = Field(0, ge=0)
    dropout: _Share = 0
    encoding: str | None = None
    """The encoding of the text files, if it is not UTF-8."""

    tasks: tuple[str, ...] = tuple(TASK_PREFIX + name for name in _PAPER_DATASETS)
    num_fewshot: PositiveInt = 32
    limit: PositiveInt | None = None

    @property
    def tokens(self) -> int:
        return self.steps * self.batch * self.window

    @property
    def lengths(self) -> tuple[int, ...]:
        """The lengths at which held-out perplexity is measured."""
        return self.window // 4, self.window // 2, self.window

    def rate_at(self, step: int) -> float:
        """The learning rate at a step, from 0. It rises to its peak, then falls in a line to 0."""
        rising = round(self.warmup * self.steps)
        if step < rising:
            return self.learning_rate * (step + 1) / rising
        return self.learning_rate * (self.steps - step) / (self.steps - rising)

    @field_validator("tasks", mode="before")
    @classmethod
    def _as_list(cls, tasks: Any) -> Any:
        """Splits `a` or `[a,b]`, which `--set` leaves as text."""
        return re.findall(r"[^][,\s]+", tasks) if isinstance(tasks, str) else tasks

    @model_validator(mode="after")
    def _describes_one_model(self) -> Self:
        given = [key for key in _FROM_SCRATCH if getattr(self, key) is not None]
        if self.pretrained and given:
            raise ValueError(f"pretrained brings its own {given[0]}, so leave that key out")
        if not self.pretrained and len(given) < len(_FROM_SCRATCH):
            raise ValueError(f"give pretrained, or all of {', '.join(_FROM_SCRATCH)}")
        if self.width and self.heads and self.width % (2 * self.heads):
            raise ValueError("width must be a multiple of twice the heads")
        if isinstance(self.tokenizer, int) and self.tokenizer < _BYTES_AND_END:
            raise ValueError(f"a tokenizer needs at least {_BYTES_AND_END} tokens")
        return self


def read_recipe(name: str, changes: Mapping[str, Any]) -> Recipe:
    """Reads a preset or a YAML file, with changes. One of `pretrained` replaces its model."""
    presets = {path.stem: path for path in sorted(PRESETS.glob("*.yaml"))}
    path = presets.get(name, Path(name).expanduser())
    if not path.is_file():
        raise IclError(f"There is no recipe {name!r}. Give {' or '.join(presets)}, or a YAML file.")
    fields = read_yaml(path)
    if not isinstance(fields, dict):
        raise IclError(f"{path} is not a recipe. {PRESETS / 'small.yaml'} is one to copy.")
    if "pretrained" in changes:
        fields = {key: value for key, value in fields.items() if key not in _FROM_SCRATCH}
    fields |= changes
    for key in fields.keys() - Recipe.model_fields.keys():
        nearest = did_you_mean(str(key), Recipe.model_fields)
        raise IclError(f"A recipe has no key {key!r}. {nearest}")
    try:
        return Recipe.model_validate(fields)
    except ValidationError as error:
        faults = list_faults(error)
        raise IclError(f"Cannot use the recipe {name} ({faults}). Correct that.") from None
