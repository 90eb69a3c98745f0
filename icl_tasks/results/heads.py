"""A model's induction scores: the heads that they choose, and their file beside its results."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import BaseModel, Field, ValidationError, field_validator

from icl_tasks.errors import IclError
from icl_tasks.files import write_atomically
from icl_tasks.results.ablate import Head, HeadShare
from icl_tasks.results.identity import dtype_name
from icl_tasks.results.redaction import digest
from icl_tasks.results.store import model_folder

FILE_NAME = "induction.heads.json"

_CONTROL_SEED = 0
_CONTROL_SCORE = 0.2  # a head that scores more may itself be an induction head


class HeadScores(BaseModel, frozen=True, strict=True):
    """A model's induction scores, as layers by heads, with the model as its results give it."""

    format: Literal["icl-tasks heads"] = "icl-tasks heads"
    version: Literal[1] = 1
    model: str
    model_identity: dict[str, Any]
    dtype: str | None = None
    """The type that the model computed in. None in the files of earlier releases."""
    induction: list[list[Annotated[float, Field(ge=0, le=1)]]]

    @field_validator("induction")
    @classmethod
    def _is_grid(cls, layers: list[list[float]]) -> list[list[float]]:
        if len({len(layer) for layer in layers}) != 1 or not layers[0]:
            raise ValueError("every layer needs a score for each head")
        return layers


def ranked_heads(scores: Sequence[Sequence[float]]) -> list[Head]:
    """All heads, the highest score first. Of equal ones, the earlier comes first."""
    heads = [Head(layer, number) for layer, own in enumerate(scores) for number in range(len(own))]
    return sorted(heads, key=lambda head: -scores[head.layer][head.number])


def heads_of_share(
    share: HeadShare, scores: Sequence[Sequence[float]], control_under: float = _CONTROL_SCORE
) -> tuple[Head, ...]:
    """The top heads, or their control: in each of their layers, as many with a low score."""
    ranked = ranked_heads(scores)
    top = ranked[: math.ceil(share.percent * len(ranked) / 100)]
    if share.kind == "induction":
        return tuple(sorted(top))
    control = []
    for layer, count in Counter(head.layer for head in top).items():
        order = np.random.RandomState([_CONTROL_SEED, layer]).permutation(len(scores[layer]))
        low = [Head(layer, n) for n in order.tolist() if scores[layer][n] < control_under]
        others = [head for head in low if head not in top]
        if len(others) < count:
            raise IclError(
                f"ablate={share} needs {count} other heads in layer {layer} whose induction score "
                f"is under {control_under}, and there are {len(others)}. Choose a lower "
                "percentage, or name the heads."
            )
        control += others[:count]
    return tuple(sorted(control))


def heads_path(folder: Path, identity: Mapping[str, Any]) -> Path:
    """Where a study's folder keeps this model's scores."""
    return model_folder(folder, identity) / FILE_NAME


def store_heads(folder: Path, name: str, identity: Mapping[str, Any], lm: Any) -> HeadScores:
    """Measures the heads of `lm`, one of our back ends, and adds them to a study's folder."""
    dtype, induction = dtype_name(lm.precision), lm.induction_scores()
    scores = HeadScores(model=name, model_identity=dict(identity), dtype=dtype, induction=induction)
    write_atomically(heads_path(folder, identity), scores.model_dump_json() + "\n")
    return scores


def read_heads(folders: Iterable[Path | str]) -> list[HeadScores]:
    """Reads the scores at any depth of the folders, once for each model, sorted by its name."""
    paths = sorted(path for folder in folders for path in Path(folder).rglob(FILE_NAME))
    by_model = {digest(scores.model_identity): scores for scores in map(_read, paths)}
    return sorted(by_model.values(), key=lambda scores: scores.model)


def _read(path: Path) -> HeadScores:
    try:
        return HeadScores.model_validate_json(path.read_bytes())
    except OSError as error:
        raise IclError(f"Cannot read {path}: {error.strerror}.") from None
    except ValidationError as error:
        first = error.errors()[0]
        fix = "Upgrade icl-tasks" if first["loc"] == ("version",) else "Run icl-eval heads again"
        cause = ": ".join(map(str, (*first["loc"][:1], first["msg"])))
        raise IclError(f"Cannot read {path} ({cause}). {fix}, or remove the file.") from None
