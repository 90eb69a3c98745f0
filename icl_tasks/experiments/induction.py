"""A model's induction scores: their file, and their heat map."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import AfterValidator, BaseModel, Field, field_validator

from icl_tasks.analysis.labels import numbered, printable, without_hashes
from icl_tasks.analysis.table import Runs
from icl_tasks.errors import IclError
from icl_tasks.files import write_atomically
from icl_tasks.protocol.artifact import ModelArtifact
from icl_tasks.report import wording as words
from icl_tasks.report.document import Cell, Table
from icl_tasks.report.figure import Figure, HeatMap, Plot
from icl_tasks.results.identity import dtype_name, without_paths
from icl_tasks.results.redaction import digest
from icl_tasks.results.store import model_folder
from icl_tasks.versioned_json import read_versioned

FILE_NAME = "induction.heads.json"

Scores = Sequence[Sequence[float]]
"""Induction scores or indirect effects, as layers by heads."""


class Head(NamedTuple):
    """An attention head. Both numbers count from 0."""

    layer: int
    number: int

    def __str__(self) -> str:
        return f"L{self.layer}H{self.number}"


def spelled(heads: Iterable[Head]) -> str:
    """Writes heads as a value of `ablate`."""
    return "+".join(map(str, heads))


def ranked_heads(scores: Scores) -> list[Head]:
    """All heads, the highest score first. Of equal ones, the earlier comes first."""
    heads = [Head(layer, number) for layer, row in enumerate(scores) for number in range(len(row))]
    return sorted(heads, key=lambda head: -scores[head.layer][head.number])


class HeadScores(BaseModel, frozen=True, strict=True):
    """A model's induction scores, as layers by heads, with the model as its results give it."""

    format: Literal["icl-tasks heads"] = "icl-tasks heads"
    version: Literal[1, 2] = 2
    model: str
    model_identity: Annotated[dict[str, Any], AfterValidator(without_paths)]
    dtype: str | None = None
    """The type that the model computed in. None in the files of earlier releases."""
    induction: list[list[Annotated[float, Field(ge=0, le=1)]]]
    """A layer without attention has an empty list."""

    @field_validator("induction")
    @classmethod
    def _has_heads(cls, layers: list[list[float]]) -> list[list[float]]:
        if not any(layers):
            raise ValueError("no layer has a head")
        return layers


def heads_path(folder: Path, identity: Mapping[str, Any]) -> Path:
    """Where a study's folder keeps this model's scores."""
    return model_folder(folder, identity) / FILE_NAME


def store_heads(folder: Path | None, name: str, identity: Mapping[str, Any], lm: Any) -> HeadScores:
    """Measures the heads of `lm`, one of our back ends, and adds them to any study's folder."""
    dtype, induction = dtype_name(lm.precision), lm.induction_scores()
    scores = HeadScores(model=name, model_identity=dict(identity), dtype=dtype, induction=induction)
    if folder:
        write_atomically(heads_path(folder, identity), scores.model_dump_json() + "\n")
    return scores


def read_heads(folders: Iterable[Path | str]) -> list[HeadScores]:
    """Reads the scores at any depth of the folders, once for each model, sorted by its name."""
    paths = sorted(path for folder in folders for path in Path(folder).rglob(FILE_NAME))
    by_model = {digest(scores.model_identity): scores for scores in map(_read, paths)}
    return sorted(by_model.values(), key=lambda scores: scores.model)


def _read(path: Path) -> HeadScores:
    fix = "Run icl-eval heads again, or remove the file."
    return read_versioned(path, 2, HeadScores.model_validate, fix)


class InductionScores(ModelArtifact):
    notice = "The heads' induction scores are to be measured too."
    store = staticmethod(store_heads)

    def is_stored(self, model_folder: Path, needs_float32: bool) -> bool:
        with suppress(IclError):  # a damaged file is written again
            return _read(model_folder / FILE_NAME).dtype == "float32" or not needs_float32
        return False


def heat_map(title: str, scores: Scores) -> Plot:
    return Plot(title, "Head", "Layer", heat_map=HeatMap("Induction score", scores))


def heads_figure(models: Mapping[str, Scores]) -> Figure:
    plots = [heat_map(printable(name), scores) for name, scores in models.items()]
    return Figure("induction", "The induction score of each head, by layer", plots, columns=2)


def heads_text(scores: Scores) -> str:
    """Writes the heat map for a terminal: a line for each layer, and a digit for each head."""
    rows = {"Head": list(map(str, range(max(map(len, scores)))))} | {
        f"L{layer}": [".1234567899"[int(10 * score)] for score in heads]
        for layer, heads in enumerate(scores)
        if heads
    }
    width = len(rows["Head"][-1]) + 1
    lines = [f"{name:5}" + "".join(cell.rjust(width) for cell in row) for name, row in rows.items()]
    return "\n".join(["Every head, in whole tenths (a dot is below 0.1)", *lines])


def top_heads_table(model: str, scores: Scores, count: int = 10) -> Table:
    heads = ranked_heads(scores)[:count]
    rows = [[Cell(str(h)), words.number(f"{scores[h.layer][h.number]:.3f}")] for h in heads]
    note = "In repeated random tokens, the attention to the one that followed the earlier copy."
    return Table(f"Top heads of {model}", ("Head", "Induction score"), rows, [note])


def reported_heads(runs: Runs) -> dict[str, Scores]:
    """Reads each model's scores, under the name that its runs have after any `--rename`."""
    stored = {digest(scores.model_identity): scores for scores in read_heads(runs.folders)}
    names = {digest(run.result.model_identity): run.model for run in runs.rows if stored}
    kept = {key: scores for key, scores in stored.items() if key in names or not runs.is_filtered}
    shown = numbered([names.get(key, printable(without_hashes(kept[key].model))) for key in kept])
    return {name: scores.induction for name, scores in zip(shown, kept.values(), strict=True)}
