"""Sets each task vector between the query alone and the full prompt, on the same examples.

All of it is accuracy, since a result has no other score for the blocks that were not chosen.
"""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from icl_tasks.analysis.effects import effect
from icl_tasks.analysis.intervals import Interval
from icl_tasks.data.example import Kind
from icl_tasks.report.caveats import Caveats, gather_caveats
from icl_tasks.report.common_data import by_preference
from icl_tasks.report.legend import label_of
from icl_tasks.report.runs import Run, Subset
from icl_tasks.report.series import Arm, Series

METHOD, GOLD = "task_vector", "gold_labels"


@dataclass(frozen=True)
class Accuracy:
    value: Interval
    caveats: Caveats


@dataclass(frozen=True)
class Vector:
    """The vector of one variant's demonstrations. A difference is None without its other run."""

    variant: str
    label: str
    by_block: tuple[float, ...]
    blocks: tuple[int, ...]
    """The block that each seed chose. Empty if the run kept no predictions."""
    chosen: Accuracy
    full_prompt: Accuracy | None
    """With the same demonstrations in the prompt."""
    minus_no_demos: Interval | None
    minus_full_prompt: Interval | None
    minus_gold_vector: Interval | None


@dataclass(frozen=True)
class DatasetVectors:
    """The vectors of one dataset. Datasets are not averaged, since each has its own best block."""

    dataset: str
    examples: int
    chance: float | None
    no_demos: Accuracy | None
    vectors: tuple[Vector, ...]
    """That of gold labels comes first."""


@dataclass(frozen=True)
class VectorStudy:
    """One model's task vectors, on one kind of dataset."""

    model: str
    kind: Kind
    k: int
    datasets: tuple[DatasetVectors, ...]


def vector_studies(all_series: Sequence[Series]) -> Iterator[VectorStudy]:
    for series in (own for own in all_series if own.key.method == METHOD):
        direct = series.key._replace(method="direct")
        prompts = next((other.arms for other in all_series if other.key == direct), {})
        alike = (own for own in all_series if own.key.without_demos() == direct.without_demos())
        alone = {s: run for own in alike for s, run in own.arms.get(Arm("no_demos", 0), {}).items()}
        for k in by_preference(series.ks):
            arms = series.at(k, sorted(series.rows, key=lambda v: (v != GOLD, v)))
            datasets = [
                _on(subset, _runs_on(subset, arms), _runs_on(subset, prompts), alone.get(subset))
                for subset in sorted({subset for of in arms.values() for subset in of})
            ]
            yield VectorStudy(series.name, series.key.kind, k, tuple(datasets))


def _runs_on(subset: Subset, arms: Mapping[Arm, Mapping[Subset, Run]]) -> dict[Arm, Run]:
    return {arm: of[subset] for arm, of in arms.items() if subset in of}


def _on(
    subset: Subset, patched: Mapping[Arm, Run], prompts: Mapping[Arm, Run], alone: Run | None
) -> DatasetVectors:
    vectors = [
        _vector(run, alone, prompts.get(arm), patched.get(Arm(GOLD, arm.k)))
        for arm, run in patched.items()
    ]
    chance = next(iter(patched.values())).record.chance.get("acc")
    no_demos = _accuracy(alone) if alone else None
    return DatasetVectors(subset.dataset, subset.examples, chance, no_demos, tuple(vectors))


def _vector(run: Run, alone: Run | None, full: Run | None, gold: Run | None) -> Vector:
    def minus(other: Run | None) -> Interval | None:
        if other is None or other is run:
            return None
        scores = {"vector": run.score_in("acc"), "other": other.score_in("acc")}
        return effect({"vector": 1, "other": -1}, {run.subset.dataset: scores}).average

    scores, predictions = run.result.scores, run.result.predictions
    names = itertools.takewhile(scores.__contains__, map("acc_layer_{}".format, itertools.count()))
    return Vector(
        run.variant,
        label_of(run.variant, run.row),
        tuple(scores[name] for name in names),
        tuple(predictions.blocks or ()) if predictions else (),
        _accuracy(run),
        _accuracy(full) if full else None,
        *map(minus, (alone, full, gold)),
    )


def _accuracy(run: Run) -> Accuracy:
    return Accuracy(run.intervals["acc"], gather_caveats([run]))
