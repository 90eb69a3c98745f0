"""A prompt that is fixed in a file, `prompt.json`, for `icl_prompt` to run."""

import hashlib
import json
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import BaseModel, Field

from icl_tasks.data.example import Dataset, Example, Kind
from icl_tasks.data.worked import CLOSING, Solution
from icl_tasks.errors import IclError, some
from icl_tasks.protocol.layout import Style
from icl_tasks.protocol.method import spelt
from icl_tasks.versioned_json import read_versioned

FORMAT, VERSION = "icl-tasks prompt", 1
OF_WRITING = {"max_gen_toks", "request"}
SETTINGS = {"separator", "instruction", "max_input_tokens", "score", "calibration", *OF_WRITING}
"""Those that a prompt brings along."""


class Demonstration(BaseModel, frozen=True):
    input: str
    label: str
    options: tuple[str, ...] = ()
    """Its own, in multiple choice."""
    steps: tuple[str, ...] = ()
    closing: str = CLOSING

    @classmethod
    def of(cls, row: Example, classes: tuple[str, ...]) -> Self:
        if isinstance(row, Solution):
            return cls(input=row.input, label=row.answer, steps=row.steps, closing=row.closing)
        return cls(input=row.whole_input, label=row.answer, options=() if classes else row.options)


class SavedPrompt(BaseModel, frozen=True):
    """All that decides a prompt on any model: the `recipe` of the file."""

    kind: Kind
    method: str
    classes: tuple[str, ...] = ()
    demonstrations: tuple[Demonstration, ...] = Field(min_length=1)
    style: Style | None = None
    """None for the dataset's own format."""
    settings: dict[str, Any]
    calibration_inputs: tuple[str, ...] = ()
    chat: Literal["multi-turn", "one turn"] | None = None
    system_instruction: str | None = None

    @property
    def id(self) -> str:
        """What reports call it, and what tells its results from another prompt's."""
        return _sha256(self.written())[:12]

    def written(self) -> dict[str, Any]:
        return self.model_dump(mode="json", exclude_defaults=True)

    def examples(self, dataset: Dataset) -> list[Example]:
        """Its demonstrations, with the classes in the order that the dataset has them."""
        classes, (before, after) = dataset.classes, dataset.evaluation[0].around
        return [
            Solution(demo.input, (), demo.label, demo.steps, demo.closing)
            if self.kind == "worked"
            else Example(
                demo.input[len(before) :].removesuffix(after), classes or demo.options, demo.label
            )
            for demo in self.demonstrations
        ]

    def check_fits(self, dataset: Dataset, path: object) -> None:
        """Refuses a dataset that asks something else."""
        before, after = dataset.evaluation[0].around
        texts = (demo.input for demo in self.demonstrations)
        if self.kind != dataset.kind:
            why = f"is for {spelt(self.kind)}, and {dataset.name} is {spelt(dataset.kind)}"
        elif differing := {*self.classes} ^ {*dataset.classes}:
            why = f"has other classes than {dataset.name}: only one has {some(differing)}"
        elif dataset.record.get("subtasks"):
            why = f"is for one task, and {dataset.name} is a group"
        elif self.style and dataset.record.get("protocol"):
            why = f"has a wording, and {dataset.name} keeps its own"
        elif not all(text.startswith(before) and text.endswith(after) for text in texts):
            why = f"is worded otherwise than {dataset.name}"
        else:
            return
        raise IclError(f"The prompt in {path} {why}. Run it on the dataset that it was made for.")


def as_file(prompt: SavedPrompt, for_production: dict[str, Any]) -> str:
    content = {"format": FORMAT, "version": VERSION, **for_production, "recipe": prompt.written()}
    return json.dumps(content | {"sha256": _sha256(content)}, indent=1, ensure_ascii=False) + "\n"


def read_prompt(path: Path) -> SavedPrompt:
    def parse(content: dict[str, Any]) -> SavedPrompt:
        if content.get("format") != FORMAT:
            raise IclError(f"icl_prompt names {path}, which is no prompt.json of icl-eval search.")
        if content.pop("sha256", None) != _sha256(content):
            raise IclError(
                f"{path} has been edited, so its text may not be what its recipe would score. "
                "Restore it, or have icl-eval search write another, with --rows and --wordings."
            )
        return SavedPrompt.model_validate(content["recipe"])

    if not path.is_file():
        raise IclError(f"There is no file {path}, which icl_prompt names. Check the path.")
    return read_versioned(path, VERSION, parse, "Name a prompt.json that icl-eval search wrote.")


def _sha256(content: object) -> str:
    """It survives a formatter, which may sort keys and write 1.0 as 1."""
    plain = json.loads(json.dumps(content), parse_int=float)
    return hashlib.sha256(json.dumps(plain, sort_keys=True).encode()).hexdigest()
