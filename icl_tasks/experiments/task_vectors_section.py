"""Sets each task vector between the query alone and the full prompt, on the same examples.

All of it is accuracy, since a result has no other score for the blocks that were not chosen.
Datasets are not averaged, since each has its own best block.
"""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from icl_tasks.analysis.estimator import COLUMNS, Estimate
from icl_tasks.analysis.intervals import Interval
from icl_tasks.analysis.runs import Run, Subset
from icl_tasks.analysis.series import Arm, Series, preferred_ks
from icl_tasks.analysis.table import Runs
from icl_tasks.experiments.contrasts import GOLD
from icl_tasks.report import wording as words
from icl_tasks.report.document import (
    Cell,
    Fold,
    Part,
    Section,
    Table,
    first_opened,
    section,
    titled,
)
from icl_tasks.report.figure import COLOURS, Figure, Line, Look, Plot, Point, looks_of

_DIFFERENCES = {
    "minus_no_demos": "Minus no demonstrations",
    "minus_full_prompt": "Minus full prompt",
    "minus_gold_vector": "Minus gold vector",
}

Vectors = Mapping[str, Any]
"""The vectors of one dataset, as `report.json` has them."""


@section("task_vectors", task_vectors=("model", "k", "dataset", "variant", "block", COLUMNS[0]))
def task_vectors_section(runs: Runs) -> Section:
    data, frame, folds, printed = [], [], [], list[Part]()
    for number, (series, k, datasets) in enumerate(_studies(runs), start=1):
        about = {"model": series.name, "kind": series.key.kind, "k": k}
        data.append(about | {"datasets": datasets})
        pairs = [(of, vector) for of in datasets for vector in of["vectors"]]
        for of, vector in pairs:
            row = about | {"dataset": of["dataset"], "variant": vector["variant"]}
            frame += [
                row | {"block": n, "estimate": acc} for n, acc in enumerate(vector["by_block"])
            ]
        title = f"{series.name}: {words.KINDS[series.key.kind]} (accuracy), task vectors, k = {k}"
        tables = [*_tables(pairs)]
        printed.append(Fold(title, [f"{title}.\n", tables[0]]))
        numbers = Fold("The numbers", titled(title, map(_by_block, datasets)))
        figure = _figure(f"task_vector_{number}", title, datasets)
        folds.append(Fold(title, [figure, *titled(title, tables), numbers]))
    results = {"mechanisms": {"task_vectors": data}}, {"task_vectors": frame}
    return Section("mechanisms", "", "", first_opened(folds), printed, *results)


def _studies(runs: Runs) -> Iterator[tuple[Series, int, list[Vectors]]]:
    for series in (series for series in runs.series if series.key.method == "task_vector"):
        direct = series.key._replace(method="direct")
        prompts = next((other.arms for other in runs.series if other.key == direct), {})
        alike = (other for other in runs.series if other.key.zero_shot() == direct.zero_shot())
        alone = {
            s: run for other in alike for s, run in other.arms.get(Arm("no_demos", 0), {}).items()
        }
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
                about = {"dataset": subset.dataset, "examples": subset.examples, "chance": chance}
                datasets.append(about | {"no_demos": _accuracy(zero_shot), "vectors": vectors})
            yield series, k, [*datasets]


def _vector(subset: Subset, run: Run, *others: Run | None) -> dict[str, Any]:
    """Describes a vector. `others` are those of `_DIFFERENCES`, where they were run."""
    scores, predictions = run.result.scores, run.result.predictions
    names = itertools.takewhile(scores.__contains__, map("acc_layer_{}".format, itertools.count()))
    chosen = predictions and predictions.arrays.get("block")
    vector: dict[str, Any] = {
        **{
            "variant": run.variant,
            "label": run.label,
            "by_block": [scores[name] for name in names],
        },
        "blocks": [*map(int, chosen.values[:, 0])] if chosen else [],
        **{"chosen": _accuracy(run), "full_prompt": _accuracy(others[1])},
    }
    for key, other in zip(_DIFFERENCES, others, strict=True):
        terms = [(1, {subset: run}), (-1, {subset: other})] if other and other is not run else None
        vector[key] = terms and Estimate(terms, [subset], metric="acc").interval
    return vector


def _accuracy(run: Run | None) -> dict[str, Any] | None:
    score = Estimate.of(run, "acc") if run else None
    return {"value": score.interval, "marks": score.caveats} if score else None


def _tables(pairs: Sequence[tuple[Vectors, Mapping[str, Any]]]) -> Iterator[Table]:
    scores, differences = [], []
    for of, vector in pairs:
        dataset = Cell(of["dataset"], words.counted(of["examples"], "example"))
        levels = (of["no_demos"], vector["chosen"], vector["full_prompt"])
        cells = (
            words.score_cell(*level.values()) if level else words.number("") for level in levels
        )
        scores.append(
            [dataset, Cell(vector["label"]), Cell(", ".join(map(str, vector["blocks"]))), *cells]
        )
        name = Cell(vector["label"], caveats=vector["chosen"]["marks"])
        differences.append(
            [dataset, name, *(words.difference_cell(vector[key]) for key in _DIFFERENCES)]
        )
    headers = ("Dataset", "Vector from", "Blocks", "No demonstrations", "Vector", "Full prompt")
    note = (
        "Each seed chooses its block on rows of the pool. The full prompt holds the demonstrations "
        "that the row's vector was made from."
    )
    yield Table("Accuracy at the chosen block", headers, scores, [note])
    yield Table("Differences in accuracy", (*headers[:2], *_DIFFERENCES.values()), differences)


def _by_block(of: Vectors) -> Table:
    by_block = enumerate(zip(*(vector["by_block"] for vector in of["vectors"]), strict=True))
    rows = [
        [Cell(str(n)), *(words.number(words.points(acc)) for acc in row)] for n, row in by_block
    ]
    headers = ("Block", *(vector["label"] for vector in of["vectors"]))
    note = words.coverage({of["dataset"]: of["examples"]})
    return Table(f"Accuracy by block, {of['dataset']}", headers, rows, [note])


def _figure(name: str, title: str, datasets: Sequence[Vectors]) -> Figure:
    looks = looks_of(
        {v["variant"]: f"Vector: {v['label']}" for of in datasets for v in of["vectors"]}
    )
    plots = []
    for of in datasets:
        first, lines = of["vectors"][0], []
        levels = {
            Look("No demonstrations", COLOURS["no_demos"]): of["no_demos"],
            Look("Full prompt, gold labels"): first["variant"] == GOLD and first["full_prompt"],
        }
        for look, level in ((look, level) for look, level in levels.items() if level):
            lines.append(_line(look, [level["value"]] * len(first["by_block"]), level))
        for vector in of["vectors"]:
            values = [*map(Interval, vector["by_block"])]
            lines.append(
                _line(looks[vector["variant"]], values, vector["chosen"], vector["blocks"])
            )
        about = f"{of['dataset']} ({words.counted(of['examples'], 'example')})"
        plots.append(Plot(about, "Block", words.AXIS_LABELS["acc"], lines, of["chance"]))
    note = (
        f"{title}. A ring marks a block that a seed chose on rows of the pool. The vectors' lines "
        "are means over seeds, and have no intervals."
    )
    return Figure(name, "Accuracy with the task vector of each block", plots, note)


def _line(
    look: Look, values: Sequence[Interval], score: Mapping[str, Any], ringed: Sequence[int] = ()
) -> Line:
    """Draws a value at each block, with a score's caveats above the first."""
    first, *others = (Point(x, value, ringed=x in ringed) for x, value in enumerate(values))
    return Line(look, [first._replace(caveats=score["marks"]), *others])
