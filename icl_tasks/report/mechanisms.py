"""Gathers what a report says about mechanisms: induction heads, ablations and task vectors."""

from collections.abc import Sequence
from dataclasses import dataclass

from icl_tasks.report.mechanisms_ablation import AblationStudy, ablation_studies
from icl_tasks.report.mechanisms_vectors import METHOD, VectorStudy, vector_studies
from icl_tasks.report.names import numbered, printable, without_hashes
from icl_tasks.report.runs import Run
from icl_tasks.report.series import filed_series
from icl_tasks.results.heads import HeadScores
from icl_tasks.results.redaction import digest


@dataclass(frozen=True)
class ModelHeads:
    """A model's induction scores, as layers by heads, under its name in the report."""

    model: str
    induction: list[list[float]]


@dataclass(frozen=True)
class Mechanisms:
    heads: tuple[ModelHeads, ...] = ()
    ablations: tuple[AblationStudy, ...] = ()
    task_vectors: tuple[VectorStudy, ...] = ()


def mechanisms_of(runs: Sequence[Run]) -> Mechanisms:
    """Works out the ablations and the task vectors. The heads' scores have files of their own."""
    if not any(run.record.method == METHOD or "ablate" in dict(run.settings) for run in runs):
        return Mechanisms()
    series = filed_series([run for run in runs if not run.is_curve])
    prompts = [own for own in series if own.key.method != METHOD]
    return Mechanisms((), tuple(ablation_studies(prompts)), tuple(vector_studies(series)))


def named_heads(
    stored: Sequence[HeadScores], runs: Sequence[Run], *, only_of_runs: bool
) -> tuple[ModelHeads, ...]:
    """Gives each model's scores the name that its runs have, after any `--rename`."""
    names = {digest(run.result.model_identity): run.model for run in runs} if stored else {}
    kept = [own for own in stored if digest(own.model_identity) in names or not only_of_runs]
    shown = numbered(
        [
            names.get(digest(own.model_identity), printable(without_hashes(own.model)))
            for own in kept
        ]
    )
    return tuple(ModelHeads(name, own.induction) for name, own in zip(shown, kept, strict=True))
