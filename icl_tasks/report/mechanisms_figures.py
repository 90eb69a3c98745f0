"""Describes the figures of ablations and task vectors, and names all those of mechanisms."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial

from matplotlib.figure import Figure

from icl_tasks.analysis.intervals import Interval
from icl_tasks.report.document import counted, figure_names
from icl_tasks.report.effect_tables import coverage_notes
from icl_tasks.report.heads_figure import heads_figure
from icl_tasks.report.legend import LOOKS, Look, looks_of
from icl_tasks.report.line_drawing import line_figure
from icl_tasks.report.lines import Line, LineFigure, Plot, Point
from icl_tasks.report.measures import KINDS, axis_label, heading
from icl_tasks.report.mechanisms import Mechanisms
from icl_tasks.report.mechanisms_ablation import AblationStudy, Sweep, share_of
from icl_tasks.report.mechanisms_vectors import GOLD, Accuracy, DatasetVectors, VectorStudy

INDUCTION, ABLATION, TASK_VECTOR = "induction", "ablation", "task_vector"
SCORE, LABELS = "Score with gold labels", "Gold minus random labels"

_HEADS = {"induction": Look("Induction heads", "#d55e00"), "control": Look("Control", "#0072b2")}
_NO_DEMOS = Look("No demonstrations", LOOKS["no_demos"].colour)
_FULL_PROMPT = Look("Full prompt, gold labels", "#332288")


def mechanism_drawings(found: Mechanisms) -> dict[str, Callable[[], Figure]]:
    """Gives a function that draws each figure, by the name of its files."""
    ablations = figure_names(ABLATION, found.ablations)
    vectors = figure_names(TASK_VECTOR, found.task_vectors)
    lines = {name: ablation_figure(study) for name, study in ablations.items() if has_shares(study)}
    lines |= {name: vector_figure(study) for name, study in vectors.items()}
    maps = {INDUCTION: partial(heads_figure, *found.heads)} if found.heads else {}
    return {**maps, **{name: partial(line_figure, shown) for name, shown in lines.items()}}


def ablation_title(study: AblationStudy) -> str:
    more = (study.method, f"k = {study.k}", f"{study.ablation} ablation")
    return f"{study.model}: {heading(study, *more)}"


def vector_title(study: VectorStudy) -> str:
    return f"{study.model}: {KINDS[study.kind]} (accuracy), task vectors, k = {study.k}"


def sweeps_of(study: AblationStudy) -> list[tuple[str, Sweep]]:
    return [(SCORE, study.score), *([(LABELS, study.labels)] if study.labels else [])]


def has_shares(study: AblationStudy) -> bool:
    """Whether it has a figure. Heads that were named have no place on the axis of shares."""
    return any(_share_lines(study.score))


def ablation_figure(study: AblationStudy) -> LineFigure:
    score = study.score
    plots = [Plot(SCORE, axis_label(study.metric), [*_share_lines(score)], score.chance)]
    if study.labels and (lines := [*_share_lines(study.labels)]):
        plots.append(Plot(LABELS, "Points", lines, of_differences=True))
    note = " ".join((f"{ablation_title(study)}.", *coverage_notes(sweeps_of(study))))
    return LineFigure("Heads ablated (%)", plots, note, doubling=True)


def vector_figure(study: VectorStudy) -> LineFigure:
    labels = {v.variant: f"Vector: {v.label}" for own in study.datasets for v in own.vectors}
    looks = looks_of(labels)
    plots = [
        Plot(
            f"{own.dataset} ({counted(own.examples, 'example')})",
            axis_label("acc"),
            [*_vector_lines(own, looks)],
            own.chance,
        )
        for own in study.datasets
    ]
    note = (
        f"{vector_title(study)}. A ring marks a block that a seed chose on rows of the pool. The "
        "vectors' lines are means over seeds, and have no intervals."
    )
    return LineFigure("Block", plots, note)


def _share_lines(sweep: Sweep) -> Iterator[Line]:
    """Gives the lines of the induction heads and their control, which start at the whole model."""
    whole, *rows = sweep.rows
    for kind, look in _HEADS.items():
        points = [
            Point(_as_number(float(share.percent)), row.value, row.caveats)
            for row in rows
            if (share := share_of(row.ablate)) and share.kind == kind
        ]
        if points:
            yield Line(look, [Point(0, whole.value, whole.caveats), *points])


def _as_number(percent: float) -> float:
    """Lets a tick read 3, and not 3.0."""
    return int(percent) if percent.is_integer() else percent


def _vector_lines(found: DatasetVectors, looks: Mapping[str, Look]) -> Iterator[Line]:
    first = found.vectors[0]
    full = first.full_prompt if first.variant == GOLD else None
    for look, level in ((_NO_DEMOS, found.no_demos), (_FULL_PROMPT, full)):
        if level:
            yield _level(look, level, len(first.by_block))
    for vector in found.vectors:
        caveats, chosen = vector.chosen.caveats, vector.blocks
        points = [
            Point(
                block, Interval(value, None, None), {} if block else caveats, ringed=block in chosen
            )
            for block, value in enumerate(vector.by_block)
        ]
        yield Line(looks[vector.variant], points)


def _level(look: Look, level: Accuracy, blocks: int) -> Line:
    """Draws one score across all blocks, with its caveats once."""
    return Line(look, [Point(x, level.value, {} if x else level.caveats) for x in range(blocks)])
