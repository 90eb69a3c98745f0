"""Induction heads: their stored scores, and the `ablate` and `ablation` arguments of a model."""

import logging
import math
import re
from collections import Counter
from collections.abc import Hashable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, suppress
from decimal import Decimal
from functools import cache
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, NamedTuple

import numpy as np
from pydantic import AfterValidator, BaseModel, Field, field_validator

from icl_tasks.errors import IclError
from icl_tasks.files import write_atomically
from icl_tasks.protocol.artifact import ARTIFACTS, ModelArtifact
from icl_tasks.protocol.intervention import INTERVENTIONS, Intervention
from icl_tasks.results.identity import dtype_name, without_paths
from icl_tasks.results.redaction import digest
from icl_tasks.results.store import model_folder
from icl_tasks.versioned_json import read_versioned

FILE_NAME = "induction.heads.json"

_HEAD = re.compile(r"l([0-9]{1,6})h([0-9]{1,6})")
_SHARE = re.compile(r"(induction|control):([0-9]*\.?[0-9]+)%?")
_CONTROL_SEED = 0
_CONTROL_SCORE = 0.2  # a head that scores more may itself be an induction head

_log = logging.getLogger(__name__)


class Head(NamedTuple):
    """An attention head. Both numbers count from 0."""

    layer: int
    number: int

    def __str__(self) -> str:
        return f"L{self.layer}H{self.number}"


class HeadShare(NamedTuple):
    """The top `percent` of heads by induction score, or with the kind `control` as many others."""

    kind: str
    percent: Decimal

    def __str__(self) -> str:
        return f"{self.kind}:{self.percent.normalize():f}"


def parse_ablate(value: object) -> tuple[Head, ...] | HeadShare:
    """Reads `L5H1+L7H10` as heads, sorted and each once, and `induction:3` as a share."""
    parts = [part.strip() for part in str(value).lower().split("+")]
    if share := _SHARE.fullmatch("+".join(parts)):
        if not 0 < (percent := Decimal(share[2])) <= 100:
            raise IclError(f"ablate={value} needs a percentage above 0 and at most 100.")
        return HeadShare(share[1], percent)
    heads = [Head(int(match[1]), int(match[2])) for match in map(_HEAD.fullmatch, parts) if match]
    if len(heads) < len(parts):
        raise IclError(
            f"Cannot read ablate={value}. Name heads by layer and number, as in L5H1+L7H10, or "
            "write induction:3 for the top 3% of heads, or control:3 for their control."
        )
    return tuple(sorted(set(heads)))


def spelled(heads: Iterable[Head] | HeadShare) -> str:
    """Writes heads, or a share of them, as a value of `ablate`."""
    return str(heads) if isinstance(heads, HeadShare) else "+".join(map(str, heads))


def ranked_heads(scores: Sequence[Sequence[float]]) -> list[Head]:
    """All heads, the highest score first. Of equal ones, the earlier comes first."""
    heads = [Head(layer, number) for layer, row in enumerate(scores) for number in range(len(row))]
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


class Ablation(Intervention):
    """Replaces the outputs of the heads in `ablate` by zero, or by their mean on a task's pool."""

    arguments: ClassVar = {"ablate": None, "ablation": "zero"}

    def __init__(self, given: Mapping[str, Any]) -> None:
        super().__init__(given)
        self.by: str = given["ablation"]
        if self.by not in ("zero", "mean"):
            raise IclError(f"ablation must be zero or mean, not {self.by!r}.")
        if self.values["ablate"] is None:
            raise IclError("ablation=mean needs heads. Add ablate=, such as ablate=induction:3.")
        if given.get("tp_plan"):
            raise IclError(
                "tp_plan splits a layer's heads, so ablate= needs parallelize=True instead."
            )
        if self.by == "mean":
            self.why_no_cache = (
                "With ablation=mean a score depends on the task's pool, and --use_cache would give "
                "it to any task with the same text. Leave out --use_cache; icl-eval run resumes "
                "without."
            )

    @classmethod
    def normalised(cls, name: str, value: Any) -> Any:
        return spelled(parse_ablate(value)) if name == "ablate" else value

    def prepare(self, lm: Any) -> None:
        from accelerate.utils import broadcast_object_list

        from model_adapters.interventions.heads import choose_heads

        asked = parse_ablate(self.values["ablate"])
        self.heads = choose_heads(lm.model, asked, lm.induction_scores)
        if lm.world_size > 1:  # devices may round a near-tie differently
            (self.heads,) = broadcast_object_list([self.heads])
        share = f" ({asked})" if isinstance(asked, HeadShare) else ""
        _log.warning("hf-icl ablates %s%s, with ablation=%s.", spelled(self.heads), share, self.by)

    def describe(self) -> dict[str, str]:
        return {"ablated_heads": spelled(self.heads), "ablation": self.by}

    def groups(self, requests: Sequence[Any]) -> Sequence[Hashable]:
        """For the mean, the texts of each request's pool."""
        if self.by == "zero":
            return super().groups(requests)
        read = cache(lambda pool_texts: tuple(pool_texts() if pool_texts else ()))
        pools = [read(getattr(request, "pool_texts", None)) for request in requests]
        if () in pools:
            raise IclError(
                "ablation=mean takes the mean on the pool of an icl_* task, and "
                f"{requests[pools.index(())].task_name or 'this request'} has none. Use "
                "ablation=zero."
            )
        return pools

    def applied(self, lm: Any, group: Any) -> AbstractContextManager[object]:
        from model_adapters.interventions.heads import ablated, mean_outputs

        texts = [lm.tok_encode(text)[: lm.max_length] for text in group or ()]
        return ablated(lm.model, self.heads, mean_outputs(lm.model, texts) if texts else None)


class HeadScores(BaseModel, frozen=True, strict=True):
    """A model's induction scores, as layers by heads, with the model as its results give it."""

    format: Literal["icl-tasks heads"] = "icl-tasks heads"
    version: Literal[1] = 1
    model: str
    model_identity: Annotated[dict[str, Any], AfterValidator(without_paths)]
    dtype: str | None = None
    """The type that the model computed in. None in the files of earlier releases."""
    induction: list[list[Annotated[float, Field(ge=0, le=1)]]]

    @field_validator("induction")
    @classmethod
    def _is_grid(cls, layers: list[list[float]]) -> list[list[float]]:
        if len({len(layer) for layer in layers}) != 1 or not layers[0]:
            raise ValueError("every layer needs a score for each head")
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
    return read_versioned(path, 1, HeadScores.model_validate, fix)


class _InductionScores(ModelArtifact):
    notice = "The heads' induction scores are to be measured too."
    store = staticmethod(store_heads)

    def is_stored(self, model_folder: Path, needs_float32: bool) -> bool:
        with suppress(IclError):  # a damaged file is written again
            return _read(model_folder / FILE_NAME).dtype == "float32" or not needs_float32
        return False


INTERVENTIONS["ablation"] = Ablation
ARTIFACTS["heads"] = _InductionScores("score attention heads")
