"""Sets a task vector or a function vector between the query alone and the full prompt.

That is in accuracy, since a result has no other score for the blocks that were not chosen. Datasets
are not averaged, since each has its own best block.
"""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from icl_tasks.analysis.caveats import Caveats, caveats_of
from icl_tasks.analysis.contrasts import GOLD, NO_DEMOS
from icl_tasks.analysis.estimator import Estimate
from icl_tasks.analysis.intervals import Interval
from icl_tasks.analysis.runs import Run, Subset, outgrown
from icl_tasks.analysis.series import Arm, Series, preferred_ks
from icl_tasks.analysis.table import Runs
from icl_tasks.report import wording as words
from icl_tasks.report.document import Cell, Entry, Fold, Section, Table, titled
from icl_tasks.report.figure import COLOURS, Figure, Line, Look, Plot, Point, looks_of

COLUMNS = ("model", "k", "dataset", "variant", "block", "estimate")
"""Those of the method's frame."""


class Accuracy(NamedTuple):
    value: Interval
    marks: Caveats


class Vector(NamedTuple):
    """The vector of one variant's demonstrations, as `report.json` has it."""

    variant: str
    label: str
    by_block: Sequence[float]
    blocks: Sequence[int]
    chosen: Accuracy
    full_prompt: Accuracy | None
    minus_no_demos: Interval | None
    minus_full_prompt: Interval | None
    minus_gold_vector: Interval | None


class OnDataset(NamedTuple):
    dataset: str
    examples: int
    chance: float | None
    no_demos: Accuracy | None
    vectors: Sequence[Vector]


def vector_section(runs: Runs, method: str) -> Section:
    """Continues the section on mechanisms with the results of one method."""
    studies = enumerate(_studies(runs, method), start=1)
    entries = [_entry(f"{method}_{n}", *study) for n, study in studies]
    return Section.of(f"{method}s", "", "", entries).within("mechanisms")


def _studies(runs: Runs, method: str) -> Iterator[tuple[Series, int, list[OnDataset]]]:
    for series in (series for series in runs.series if series.key.method == method):
        direct, alone = series.key._replace(method="direct"), dict[Subset, Run]()
        prompts = next((other.arms for other in runs.series if other.key == direct), {})
        if outgrown([*series.runs, *(run for of in prompts.values() for run in of.values())]):
            continue
        for other in (s for s in runs.series if s.key.zero_shot() == direct.zero_shot()):
            alone |= other.arms.get(Arm(NO_DEMOS, 0), {})
        for k in preferred_ks(series):
            arms, datasets = series.at(k, sorted(series.variants, key=lambda v: (v != GOLD, v))), []
            for subset in sorted({subset for by_subset in arms.values() for subset in by_subset}):
                patched = {arm: of[subset] for arm, of in arms.items() if subset in of}
                gold, zero_shot = patched.get(Arm(GOLD, k)), alone.get(subset)
                vectors = [
                    _vector(subset, run, zero_shot, prompts.get(arm, {}).get(subset), gold)
                    for arm, run in patched.items()
                ]
                chance = next(iter(patched.values())).record.chance.get("acc")
                level = _accuracy(zero_shot) if zero_shot else None
                datasets.append(OnDataset(subset.dataset, subset.examples, chance, level, vectors))
            yield series, k, datasets


def _vector(
    subset: Subset, run: Run, zero_shot: Run | None, prompt: Run | None, gold: Run | None
) -> Vector:
    scores, predictions = run.result.scores, run.result.predictions
    names = itertools.takewhile(scores.__contains__, map("acc_layer_{}".format, itertools.count()))
    chosen = predictions and predictions.arrays.get("block")
    blocks = [*map(int, chosen.values[:, 0])] if chosen else []
    differences = (
        Estimate.between(subset, run, other, "acc").interval if other and other is not run else None
        for other in (zero_shot, prompt, gold)
    )
    by_block, full = [scores[name] for name in names], _accuracy(prompt) if prompt else None
    return Vector(run.variant, run.label, by_block, blocks, _accuracy(run), full, *differences)


def _accuracy(run: Run) -> Accuracy:
    return Accuracy(Estimate.of(run, metric="acc").interval, caveats_of([run]))


def _entry(name: str, series: Series, k: int, datasets: Sequence[OnDataset]) -> Entry:
    about = series.about(k, without=["method", "metric"])
    rows = [
        about | {"dataset": of.dataset, "variant": vector.variant, "block": block, "estimate": acc}
        for of in datasets
        for vector in of.vectors
        for block, acc in enumerate(vector.by_block)
    ]
    noun = series.key.method.replace("_", " ")
    title = f"{series.name}: {words.KINDS[series.key.kind]} (accuracy), {noun}s, k = {k}"
    looks = looks_of({v.variant: f"Vector: {v.label}" for of in datasets for v in of.vectors})
    note = (
        f"{title}. A ring marks a block that a seed chose on rows of the pool. The vectors' lines "
        "are means over seeds, and have no intervals."
    )
    plots = [_plot(of, looks) for of in datasets]
    figure = Figure(name, f"Accuracy with the {noun} of each block", plots, note)
    scores, differences = _tables(datasets)
    numbers = Fold("The numbers", titled(title, *map(_by_block, datasets)))
    fold = Fold(title, [figure, *titled(title, scores, differences), numbers])
    return Entry(fold, about | {"datasets": datasets}, rows, [Fold(title, [f"{title}.\n", scores])])


def _tables(datasets: Sequence[OnDataset]) -> Iterator[Table]:
    scores, differences = [], []
    pairs = [(of, vector) for of in datasets for vector in of.vectors]
    for of, vector in pairs:
        dataset = Cell(of.dataset, words.counted(of.examples, "example"))
        levels = (of.no_demos, vector.chosen, vector.full_prompt)
        cells = (words.score_cell(*level) if level else words.number("") for level in levels)
        blocks = Cell(", ".join(map(str, vector.blocks)))
        scores.append([dataset, Cell(vector.label), blocks, *cells])
        gaps = (vector.minus_no_demos, vector.minus_full_prompt, vector.minus_gold_vector)
        name = Cell(vector.label, caveats=vector.chosen.marks)
        differences.append([dataset, name, *map(words.difference_cell, gaps)])
    headers = ("Dataset", "Vector from", "Blocks", "No demonstrations", "Vector", "Full prompt")
    note = (
        "Each seed chooses its block on rows of the pool. The full prompt holds the demonstrations "
        "of the row's variant."
    )
    yield Table("Accuracy at the chosen block", headers, scores, [note])
    minus = ("Minus no demonstrations", "Minus full prompt", "Minus gold vector")
    yield Table("Differences in accuracy", ("Dataset", "Vector from", *minus), differences)


def _by_block(of: OnDataset) -> Table:
    by_block = enumerate(zip(*(vector.by_block for vector in of.vectors), strict=True))
    rows = [[Cell(str(block)), *map(words.points_cell, row)] for block, row in by_block]
    headers = ("Block", *(vector.label for vector in of.vectors))
    note = words.coverage({of.dataset: of.examples})
    return Table(f"Accuracy by block, {of.dataset}", headers, rows, [note])


def _plot(of: OnDataset, looks: Mapping[str, Look]) -> Plot:
    """Draws each vector between the two levels, with a line's caveats above its first point."""
    first, lines = of.vectors[0], []
    levels = {
        Look("No demonstrations", COLOURS[NO_DEMOS]): of.no_demos,
        Look("Full prompt, gold labels"): first.full_prompt if first.variant == GOLD else None,
    }
    for look, level in levels.items():
        if level:
            points = [Point(x, level.value) for x in range(len(first.by_block))]
            lines.append(Line(look, points).with_caveats(level.marks, at=0))
    for v in of.vectors:
        points = [Point(x, Interval(acc), ringed=x in v.blocks) for x, acc in enumerate(v.by_block)]
        lines.append(Line(looks[v.variant], points).with_caveats(v.chosen.marks, at=0))
    title = f"{of.dataset} ({words.counted(of.examples, 'example')})"
    return Plot(title, "Block", words.AXIS_LABELS["acc"], lines, of.chance)
