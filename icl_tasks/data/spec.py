"""The schema of a dataset's YAML file, and the files that ship in `task_yamls`."""

from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Discriminator, Field, Tag, model_validator

import task_yamls
from icl_tasks.data.example import Kind
from icl_tasks.data.yaml_file import read_yaml, validated

BUNDLE = Path(task_yamls.__file__).parent


class _Section(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    def __hash__(self) -> int:
        return hash(self.model_dump_json())


class HubSource(_Section):
    """Arguments of `datasets.load_dataset`. `{split}` in `data_files` is the split's name."""

    hub: str
    config: str | None = None
    revision: str | None = None
    data_files: str | None = None

    @property
    def offline(self) -> str:
        """The path of its copy in the folder of offline copies."""
        return f"{self.hub}/"

    def __str__(self) -> str:
        return " ".join(filter(None, (self.hub, self.config, self.revision, self.data_files)))


class FileSource(_Section):
    """A table for each split, with paths that start at the YAML file's folder."""

    files: dict[str, Path]

    def __str__(self) -> str:
        return ", ".join(map(str, self.files.values()))


class ReleaseSource(_Section):
    """The authors' own files, and the function in `releases` that reads them."""

    reader: str
    url: str = ""
    """Empty if the reader generates the rows."""
    sha256: str | None = None
    offline: str | None = None
    """The path of the file's copy in the folder of offline copies."""

    def __str__(self) -> str:
        return self.url or "generated"


def _kind_of_source(source: Any) -> str | None:
    keys = {} if isinstance(source, str | list) else dict(source)
    return next((key for key in ("hub", "files", "reader") if key in keys), None)


Source = Annotated[
    Annotated[HubSource, Tag("hub")]
    | Annotated[FileSource, Tag("files")]
    | Annotated[ReleaseSource, Tag("reader")],
    Discriminator(
        _kind_of_source,
        custom_error_type="source",
        custom_error_message="write {hub: owner/name} or {files: {train: train.csv}}",
    ),
]


class Splits(_Section):
    """The splits to draw from and to score. One split for both is cut 80/20, as by Min et al."""

    pool: str
    evaluation: str


class Label(_Section):
    """Classification: `values[i]` in the column means option `i`."""

    column: str
    values: tuple[str, ...] = Field(min_length=2)
    balanced: bool = False
    """Whether both splits are cut to classes of equal size, which take turns."""


class Choices(_Section):
    """Multiple choice: Jinja expressions for a row's list of options and the correct index."""

    options: str
    answer: str
    strip: bool = True


class FreeAnswer(_Section):
    """Free answers: the column that holds the text that the model should write."""

    column: str


class Worked(_Section):
    """Worked solutions: a column that ends in `#### answer`, or the answer's and its steps'."""

    column: str
    rationale_column: str | None = None


class Template(_Section):
    """Jinja templates over a row's columns. Classification lists its `options` instead."""

    input: str
    option: str = "{{ option }}"
    options: tuple[str, ...] | None = None


class ManualTemplate(Template):
    """The wording of the `manual_*` variants. `input` and `option` hold the minimal wording."""

    origin: Literal["paper", "ours"] = "ours"
    channel: Template | None = None


class DualTemplate(Template):
    """The wording of the `icl_dual_*` tasks, in which a space joins input and option."""

    seed: int | None = Field(None, ge=0, lt=2**32)
    """The seed of the demonstrations, unless the user sets one."""


class Fingerprint(_Section):
    """A published split. Its hash is known only if all of its rows were at hand."""

    examples: int
    sha256: str | None = None


class Published(_Section):
    pool: Fingerprint
    evaluation: Fingerprint


class DatasetSpec(_Section):
    """All that the project knows about a dataset."""

    path: Path
    name: str = Field(min_length=1)
    """What results call it. The default is the file's stem."""
    description: str = ""
    citation: str = ""
    licence: str = ""
    source: Source
    """Where the rows are. A Hub dataset's name is also that of its offline copy."""
    first_choice: Source | None = None
    """Replaces `source` online, where that repository needs a loading script."""
    fallbacks: tuple[Source, ...] = ()
    splits: Splits
    drop: str | None = None
    """A Jinja expression that is true for rows to leave out."""
    label: Label | None = None
    choices: Choices | None = None
    free_answer: FreeAnswer | None = None
    worked: Worked | None = None
    minimal: Template
    manual: ManualTemplate | None = None
    dual: DualTemplate | None = None
    backslash_n_as_space: bool = False
    """Whether a backslash followed by `n` becomes a space, as in the paper's clean-up."""
    ood_corpus: Path | None = None
    published: Published | None = None

    @property
    def kind(self) -> Kind:
        if self.free_answer or self.worked:
            return "free_answer" if self.free_answer else "worked"
        return "classification" if self.label else "multiple_choice"

    @property
    def label_column(self) -> str:
        """The column of labels or of answers. Multiple choice has none."""
        return section.column if (section := self.label or self.free_answer or self.worked) else ""

    @property
    def templates(self) -> dict[str, Template]:
        channel = {"manual.channel": self.manual and self.manual.channel}
        sections = {"minimal": self.minimal, "manual": self.manual, **channel, "dual": self.dual}
        return {name: template for name, template in sections.items() if template}

    @property
    def shipped(self) -> bool:
        """Whether it comes with the package. Its rows are then the papers', faults and all."""
        return self.path.resolve().parent == BUNDLE.resolve()

    @model_validator(mode="after")
    def _options_fit_the_kind(self) -> Self:
        if sum(map(bool, (self.label, self.choices, self.free_answer, self.worked))) != 1:
            raise ValueError(
                "give either label (classification), choices (multiple choice), free_answer or "
                "worked"
            )
        if self.worked and (self.manual or self.dual):
            raise ValueError("worked solutions have only the minimal wording")
        lists = [template.options for template in self.templates.values()]
        if self.label is None:
            if any(lists):
                raise ValueError(
                    "multiple choice takes its options from choices.options"
                    if self.choices
                    else "free answers have no options"
                )
            return self
        count = len(self.label.values)
        for listed in (self.label.values, *lists):
            if not listed or not len(set(listed) - {""}) == len(listed) == count:
                raise ValueError(f"label.values and each options need {count} distinct entries")
        return self


def read_spec(path: Path) -> DatasetSpec:
    fields = content if isinstance(content := read_yaml(path), dict) else {}
    fields = {"name": path.stem} | fields | {"path": path}
    return validated(path, fields, DatasetSpec, "a dataset", f"{BUNDLE / 'sample.yaml'}")


@cache
def dataset_specs() -> Mapping[str, DatasetSpec]:
    """Every shipped dataset, by name."""
    return {path.stem: read_spec(path) for path in sorted(BUNDLE.glob("*.yaml"))}
