"""Measures how far a score moves with the choice of demonstrations, their order and format."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from icl_tasks.analysis.caveats import caveats_of
from icl_tasks.analysis.estimator import COLUMNS, Estimate
from icl_tasks.analysis.intervals import Interval
from icl_tasks.analysis.runs import SEEDS, VARY, Run, Subset
from icl_tasks.analysis.series import ABOUT, Arm, Series, grouped, preferred_ks
from icl_tasks.analysis.table import Runs
from icl_tasks.experiments.contrasts import GOLD, RANDOM
from icl_tasks.protocol.metrics import row_means, without_missing
from icl_tasks.report import wording as words
from icl_tasks.report.document import (
    Cell,
    Fold,
    Part,
    Section,
    Table,
    first_opened,
    if_few,
    section,
)
from icl_tasks.report.figure import Figure, Line, Plot, Point, looks_of

_SOURCES = {"demos": "Choice", "order": "Order", "format": "Format"}
"""What each value of `icl_vary` draws anew."""
_LOOKS = looks_of({GOLD: "Gold labels", RANDOM: "Random labels"})
_SHIFTS, _WIDTH = {GOLD: -0.15, RANDOM: 0.15}, 0.16

Spread = dict[str, Any]
"""The scores on one dataset when the seeds draw one thing anew, as `report.json` has them."""


@section(
    "spreads", spreads=(*ABOUT, "dataset", "source", "draws", "variant", "mean", "sd", COLUMNS[-1])
)
def spreads(runs: Runs) -> Section:
    data, frame, folds, tables = [], [], [], []
    for number, (model, k, by_subset) in enumerate(_studies(runs), start=1):
        datasets = [
            {"dataset": subset.dataset, "examples": subset.examples, "sources": sources}
            for subset, sources in by_subset.items()
        ]
        data.append(model.about(k) | {"datasets": datasets})
        pairs = [(subset, spread) for subset, sources in by_subset.items() for spread in sources]
        for subset, spread in pairs:
            row = (
                model.about(k)
                | spread
                | {"dataset": subset.dataset, "marks": " ".join(spread["marks"])}
            )
            frame += [row | {"variant": name} | draws for name, draws in spread["scores"].items()]
        title = f"{model.name}: {words.heading_at(model.key, k)}"
        headers = ("Dataset", "Seeds change", "Draws", "Gold", "SD", "Range", "Label effect")
        note = (
            f"{title}. A range grows with the number of draws, and both it and the standard "
            "deviation (SD) grow with the noise of few examples."
        )
        tables.append(Table("Spread over draws", headers, [_row(*p) for p in pairs], [note], -1))
        parts: list[Part] = [tables[-1]]
        if plots := [p for item in by_subset.items() if (p := _plot(model, *item)).lines]:
            about = "The score under each draw of choice, order and format"
            note = f"{title}. Each dot is the score under one seed."
            parts.insert(0, Figure(f"spread_{number}", about, plots, note))
        folds.append(Fold(title, parts))
    lead = (
        "How far the score with gold labels moves when the seeds choose other demonstrations, put "
        "the same ones in another order, or write them in another format. Beside each is the label "
        "effect, gold minus random labels under the same draws, with its 95% interval."
    )
    shown, results = (first_opened(folds), if_few(tables)), ({"spreads": data}, {"spreads": frame})
    return Section("spreads", "Choice, order and format", lead, *shown, *results)


def _studies(runs: Runs) -> Iterator[tuple[Series, int, dict[Subset, list[Spread]]]]:
    """Gives a model's spreads at one k, on each dataset where the order or the format varied."""
    varied = runs.shown if any(VARY in series.settings for series in runs.shown) else []
    for model, members in grouped(varied, runs.current, {VARY, SEEDS}).items():
        for k in preferred_ks(*members):
            by_subset = defaultdict(list)
            for series in members:
                for subset, gold in series.arms.get(Arm(GOLD, k), {}).items():
                    if gold.record.icl_vary != "demos" or not gold.is_retrieved:
                        random = series.arms.get(Arm(RANDOM, k), {}).get(subset)
                        by_subset[subset].append(_spread(subset, gold, random))
            kept = {
                subset: sorted(sources, key=lambda s: ([*_SOURCES].index(s["source"]), s["draws"]))
                for subset, sources in sorted(by_subset.items())
                if any(spread["source"] != "demos" for spread in sources)
            }
            yield from [(model, k, kept)] if kept else []


def _spread(subset: Subset, gold: Run, random: Run | None) -> Spread:
    runs, record = [gold, random] if random else [gold], gold.record
    effect = random and Estimate([(1, {subset: gold}), (-1, {subset: random})], [subset])
    return {
        "source": record.icl_vary,
        "draws": len(record.icl_seeds),
        "distinct_formats": len(set(record.formats)) if record.formats else None,
        "scores": {run.variant: _draws(run) for run in runs},
        "label_effect": effect and effect.interval,
        "marks": caveats_of(runs),
    }


def _draws(run: Run) -> dict[str, Any]:
    score, sd, by_seed = run.score(), run.result.scores.get(f"{run.metric}_sd"), []
    if score.table is not None:
        means = without_missing(row_means(score.table))
        sd, by_seed = float(means.std(ddof=1)) if len(means) > 1 else None, means.tolist()
    return {"mean": score.mean, "sd": sd, "by_seed": by_seed}


def _row(subset: Subset, spread: Spread) -> list[Cell]:
    gold, draws, distinct = spread["scores"][GOLD], spread["draws"], spread["distinct_formats"]
    extent = undefined = words.number(words.UNDEFINED)
    if len(gold["by_seed"]) > 1:
        low, high = min(gold["by_seed"]), max(gold["by_seed"])
        ends = f"worst {words.points(low)}, best {words.points(high)}"
        extent = words.number(words.points(high - low), ends)
    return [
        Cell(subset.dataset, words.counted(subset.examples, "example")),
        Cell(_SOURCES[spread["source"]], caveats=spread["marks"]),
        words.number(str(draws), f"{distinct} distinct" * (distinct not in (None, draws))),
        *(words.number(words.points(gold[key])) for key in ("mean", "sd")),
        extent,
        words.difference_cell(spread["label_effect"]) if spread["label_effect"] else undefined,
    ]


def _plot(model: Series, subset: Subset, sources: Sequence[Spread]) -> Plot:
    """Places each seed's score above its source, a little to the right of the seed before."""
    dots = defaultdict(list)
    for spread in sources:
        for variant, draws in spread["scores"].items():
            scores, middle = (
                draws["by_seed"],
                [*_SOURCES].index(spread["source"]) + _SHIFTS[variant],
            )
            for index, score in enumerate(scores):
                dot = Point(middle + _WIDTH * ((index + 0.5) / len(scores) - 0.5), Interval(score))
                if variant == GOLD and index == scores.index(max(scores)):
                    dot = dot._replace(caveats=spread["marks"].without({"fixed_demos"}))
                dots[variant].append(dot)
    title = f"{subset.dataset} ({words.counted(subset.examples, 'example')})"
    labels = "What the seeds change", words.AXIS_LABELS[model.key.metric]
    lines = [Line(_LOOKS[variant], points) for variant, points in dots.items()]
    return Plot(title, *labels, lines, style="dots", categories=[*_SOURCES.values()])
