"""Measures how far a score moves with the choice of demonstrations, their order and format."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from icl_tasks.analysis.caveats import Caveats, caveats_of
from icl_tasks.analysis.contrasts import GOLD, RANDOM
from icl_tasks.analysis.estimator import Estimate
from icl_tasks.analysis.intervals import Interval
from icl_tasks.analysis.runs import SEEDS, VARY, Run, Subset, outgrown
from icl_tasks.analysis.series import ABOUT, Arm, Series, grouped, preferred_ks
from icl_tasks.analysis.table import Runs
from icl_tasks.protocol.metrics import row_means, without_missing
from icl_tasks.report import wording as words
from icl_tasks.report.document import Cell, Entry, Fold, Section, Table, section
from icl_tasks.report.figure import Figure, Line, Plot, Point, looks_of

_SOURCES = {"demos": "Choice", "order": "Order", "format": "Format"}
"""What each value of `icl_vary` draws anew."""
_LOOKS = looks_of({GOLD: "Gold labels", RANDOM: "Random labels"})
_SHIFTS, _WIDTH = {GOLD: -0.15, RANDOM: 0.15}, 0.16


class Draws(NamedTuple):
    mean: float
    sd: float | None
    by_seed: Sequence[float] = ()


class Spread(NamedTuple):
    """The scores on one dataset when the seeds draw one thing anew, as `report.json` has them."""

    source: str
    draws: int
    distinct_formats: int | None
    scores: Mapping[str, Draws]
    label_effect: Interval | None
    marks: Caveats


@section(
    "spreads", spreads=(*ABOUT, "dataset", "source", "draws", "variant", "mean", "sd", "marks")
)
def spreads(runs: Runs) -> Section:
    entries = [_entry(f"spread_{n}", *study) for n, study in enumerate(_studies(runs), start=1)]
    lead = (
        "How far the score with gold labels moves when the seeds choose other demonstrations, put "
        "the same ones in another order, or write them in another format. Beside each is the label "
        "effect, gold minus random labels under the same draws, with its 95% interval."
    )
    return Section.of("spreads", "Choice, order and format", lead, entries)


def _studies(runs: Runs) -> Iterator[tuple[Series, int, dict[Subset, list[Spread]]]]:
    """Gives a model's spreads at one k, on each dataset where the order or the format varied."""
    varied = runs.shown if any(VARY in series.settings for series in runs.shown) else []
    for model, members in grouped(varied, runs.current, {VARY, SEEDS}).items():
        for k in preferred_ks(*members):
            by_subset = defaultdict(list)
            for series in members:
                for subset, gold in series.arms.get(Arm(GOLD, k), {}).items():
                    random = series.arms.get(Arm(RANDOM, k), {}).get(subset)
                    varies = gold.record.icl_vary != "demos" or gold.record.seeds_draw_demos
                    if varies and not outgrown([gold, random or gold]):
                        by_subset[subset].append(_spread(subset, gold, random))
            if kept := {
                subset: sorted(sources, key=lambda s: ([*_SOURCES].index(s.source), s.draws))
                for subset, sources in sorted(by_subset.items())
                if any(spread.source != "demos" for spread in sources)
            }:
                yield model, k, kept


def _spread(subset: Subset, gold: Run, random: Run | None) -> Spread:
    runs, record = [gold, random] if random else [gold], gold.record
    formats = len(set(record.formats)) if record.formats else None
    scores = {run.variant: _draws(run) for run in runs}
    effect = Estimate.between(subset, gold, random).interval if random else None
    return Spread(record.icl_vary, len(record.icl_seeds), formats, scores, effect, caveats_of(runs))


def _draws(run: Run) -> Draws:
    if (score := run.score()).table is None:
        return Draws(score.mean, run.result.scores.get(f"{run.metric}_sd"))
    means = without_missing(row_means(score.table))
    return Draws(score.mean, float(means.std(ddof=1)) if len(means) > 1 else None, means.tolist())


def _entry(name: str, model: Series, k: int, by_subset: Mapping[Subset, list[Spread]]) -> Entry:
    datasets, rows, cells = [], [], []
    for subset, sources in by_subset.items():
        about = {"dataset": subset.dataset, "examples": subset.examples}
        datasets.append(about | {"sources": sources})
        for spread in sources:
            row = model.about(k) | about | spread._asdict() | {"marks": " ".join(spread.marks)}
            rows += [row | {"variant": v} | draws._asdict() for v, draws in spread.scores.items()]
            cells.append(_row(subset, spread))
    title = f"{model.name}: {words.heading_at(model.key, k)}"
    headers = ("Dataset", "Seeds change", "Draws", "Gold", "SD", "Range", "Label effect")
    note = (
        f"{title}. A range grows with the number of draws, and both it and the standard "
        "deviation (SD) grow with the noise of few examples."
    )
    table = Table("Spread over draws", headers, cells, [note], drawn=-1)
    plots = [plot for item in by_subset.items() if (plot := _plot(model, *item)).lines]
    description = "The score under each draw of choice, order and format"
    figure = Figure(name, description, plots, f"{title}. Each dot is the score under one seed.")
    fold = Fold(title, [figure, table] if plots else [table])
    return Entry(fold, model.about(k) | {"datasets": datasets}, rows, [table])


def _row(subset: Subset, spread: Spread) -> list[Cell]:
    gold, distinct = spread.scores[GOLD], spread.distinct_formats
    extent = undefined = words.number(words.UNDEFINED)
    if len(gold.by_seed) > 1:
        low, high = min(gold.by_seed), max(gold.by_seed)
        ends = f"worst {words.points(low)}, best {words.points(high)}"
        extent = words.number(words.points(high - low), ends)
    repeated = "" if distinct in (None, spread.draws) else f"{distinct} distinct"
    return [
        Cell(subset.dataset, words.counted(subset.examples, "example")),
        Cell(_SOURCES[spread.source], caveats=spread.marks),
        words.number(str(spread.draws), repeated),
        words.points_cell(gold.mean),
        words.points_cell(gold.sd),
        extent,
        words.difference_cell(spread.label_effect) if spread.label_effect else undefined,
    ]


def _plot(model: Series, subset: Subset, sources: Sequence[Spread]) -> Plot:
    """Places each seed's score above its source, a little to the right of the seed before."""
    dots = defaultdict(list)
    for spread in sources:
        for variant, (_, _, scores) in spread.scores.items():
            middle = [*_SOURCES].index(spread.source) + _SHIFTS[variant]
            for index, score in enumerate(scores):
                dot = Point(middle + _WIDTH * ((index + 0.5) / len(scores) - 0.5), Interval(score))
                if variant == GOLD and index == scores.index(max(scores)):
                    dot = dot._replace(caveats=spread.marks.without({"fixed_demos"}))
                dots[variant].append(dot)
    title = f"{subset.dataset} ({words.counted(subset.examples, 'example')})"
    lines = [Line(_LOOKS[variant], points) for variant, points in dots.items()]
    y_label, names = words.axis_label(model.key), [*_SOURCES.values()]
    return Plot(title, "What the seeds change", y_label, lines, style="dots", categories=names)
