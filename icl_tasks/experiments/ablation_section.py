"""Induction scores in the report, and what ablation does to a score and to the label effect."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from icl_tasks.analysis.estimator import COLUMNS, Estimate, Weights, chance_of, estimates
from icl_tasks.analysis.labels import natural_key, numbered, printable, without_hashes
from icl_tasks.analysis.series import ABOUT, Series, SeriesKey, preferred_ks
from icl_tasks.analysis.table import Runs
from icl_tasks.experiments.ablation import HeadShare, parse_ablate, ranked_heads, read_heads
from icl_tasks.experiments.contrasts import GOLD, LABELS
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
from icl_tasks.report.figure import Figure, Line, Look, Plot, Point
from icl_tasks.results.redaction import digest

_WHOLE = "none"  # stands where a value of `ablate` would, for the model with all its heads
_LOOKS = {"induction": Look("Induction heads", "#d55e00"), "control": Look("Control", "#0072b2")}
_STATISTICS = {
    "score": ("Score with gold labels", {GOLD: 1}),
    "labels": ("Gold minus random labels", LABELS.weights),
}

Scores = Sequence[Sequence[float]]
"""Induction scores, as layers by heads."""


class _Sweep:
    """One statistic of the whole model and then of each ablation, all on the same examples."""

    def __init__(self, members: Mapping[str, Series], k: int, title: str, weights: Weights) -> None:
        whole = members[_WHOLE]
        kept = estimates(members.values(), k, weights, lambda of: whole in of and len(of) > 1)
        self.title, self.sign = title, "+" * (len(weights) > 1)
        self.values = {name: kept[series] for name, series in members.items() if series in kept}
        self.datasets = kept[whole].datasets if kept else {}
        self.chance = (
            chance_of([run for value in kept.values() for run in value.runs]) if kept else None
        )
        complete = (name for name, s in members.items() if len(s.at(k, weights)) == len(weights))
        self.left_out = sorted({name for value in kept.values() for name in value.left_out})
        self.left_out += [f"ablate={name}" for name in complete if name not in self.values]
        self.rows = [self._row(name, value) for name, value in self.values.items()]

    def _row(self, ablate: str, value: Estimate) -> dict[str, Any]:
        row = {"ablate": ablate, "value": value.interval, "by_dataset": value.by_dataset}
        control = str(share._replace(kind="control")) if (share := _share(ablate)) else ablate
        for key, other in (("minus_whole", _WHOLE), ("minus_control", control)):
            is_paired = other != ablate and other in self.values
            row[key] = value.minus(self.values[other]).interval if is_paired else None
        return row | {"marks": value.caveats_beside(self.values[_WHOLE].runs)}

    def as_json(self) -> dict[str, Any]:
        return {key: getattr(self, key) for key in ("rows", "datasets", "chance", "left_out")}

    def lines(self) -> Iterator[Line]:
        """Gives the induction heads and their control. Named heads have no place among shares."""
        shares = [(_share(row["ablate"]), row["value"], row["marks"]) for row in self.rows]
        for kind, look in _LOOKS.items():
            if points := [
                Point(float(s.percent), *rest) for s, *rest in shares if s and s.kind == kind
            ]:
                yield Line(look, [Point(0, *shares[0][1:]), *points])

    def table(self) -> Table:
        rows = [
            [
                Cell(row["ablate"], caveats=row["marks"]),
                words.score_cell(row["value"], sign=self.sign),
                *(words.difference_cell(row[key]) for key in ("minus_whole", "minus_control")),
                words.verdict(row["minus_control"], row["marks"], "above control", "below control"),
            ]
            for row in self.rows
        ]
        note = words.coverage(self.datasets, self.left_out)
        if any(row["minus_control"] for row in self.rows):
            note += " The control is one draw of heads, which the intervals take as fixed."
        value = "Gap" if self.sign else "Score"
        headers = ("Ablated", value, "Minus whole model", "Minus control", "Reading")
        return Table(self.title, headers, rows, [note])

    def by_dataset(self) -> Iterator[Table]:
        """Gives a row to each of several datasets, in as many tables as a page's width needs."""
        for start in range(0, len(self.rows) * (len(self.datasets) > 1), words.MOST_COLUMNS):
            shown = self.rows[start : start + words.MOST_COLUMNS]
            rows = [
                [
                    Cell(d),
                    *(
                        words.score_cell(r["by_dataset"][d], r["marks"].on(d), self.sign)
                        for r in shown
                    ),
                ]
                for d in self.datasets
            ]
            title = f"{self.title}, by dataset" + ", continued" * bool(start)
            yield Table(title, ("Dataset", *(row["ablate"] for row in shown)), rows)


@section("ablation", ablations=(*ABOUT, "ablation", "ablate", "statistic", *COLUMNS))
def ablation_section(runs: Runs) -> Section:
    heads, data, frame, folds, printed = _heads(runs), [], [], [], list[Part]()
    for number, (whole, k, how, sweeps) in enumerate(_studies(runs), start=1):
        about = whole.about(k) | {"ablation": how}
        data.append(
            about | dict.fromkeys(_STATISTICS) | {key: s.as_json() for key, s in sweeps.items()}
        )
        for key, sweep in sweeps.items():
            frame += [
                about | {"statistic": key, "ablate": a} | e.row() for a, e in sweep.values.items()
            ]
        title = f"{whole.name}: {words.heading_at(whole.key, k, f'{how} ablation')}"
        tables = [sweep.table() for sweep in sweeps.values()]
        printed.append(Fold(title, [f"{title}.\n", *tables]))
        parts: list[Part] = [
            *_figure(f"ablation_{number}", title, whole.key, sweeps),
            *titled(title, tables),
        ]
        if by_dataset := titled(
            title, (t for sweep in sweeps.values() for t in sweep.by_dataset())
        ):
            parts.append(Fold("The numbers", by_dataset))
        folds.append(Fold(title, parts))
    numbers = Fold("The numbers", [top_heads_table(*pair) for pair in heads.items()])
    parts = [Fold("Induction scores", [heads_figure(heads), numbers], opened=True)] * bool(heads)
    lead = (
        "Which part of the model learns in context? A task needs the induction heads if removing "
        "them costs more than removing as many others, the control. A task vector is one hidden "
        "state that stands in for the demonstrations. Differences are paired by seed and example, "
        "and have 95% intervals."
    )
    maps = [{"model": model, "induction": scores} for model, scores in heads.items()]
    results = {"mechanisms": {"heads": maps, "ablations": data}}, {"ablations": frame}
    shown = Section(
        "mechanisms", "Heads and task vectors", lead, parts + first_opened(folds), printed, *results
    )
    return replace(shown, counts={"heat map": len(heads)})


def heads_figure(models: Mapping[str, Scores]) -> Figure:
    plots = [
        Plot(printable(name), "Head", "Layer", heat_map=("Induction score", scores))
        for name, scores in models.items()
    ]
    return Figure("induction", "The induction score of each head, by layer", plots, columns=2)


def heads_text(scores: Scores) -> str:
    """Writes the heat map for a terminal: a line for each layer, and a digit for each head."""
    rows = {"Head": list(map(str, range(len(scores[0]))))} | {
        f"L{layer}": [".1234567899"[int(10 * score)] for score in heads]
        for layer, heads in enumerate(scores)
    }
    width = len(rows["Head"][-1]) + 1
    lines = [f"{name:5}" + "".join(cell.rjust(width) for cell in row) for name, row in rows.items()]
    return "\n".join(["Every head, in whole tenths (a dot is below 0.1)", *lines])


def top_heads_table(model: str, scores: Scores, count: int = 10) -> Table:
    heads = ranked_heads(scores)[:count]
    rows = [[Cell(str(h)), words.number(f"{scores[h.layer][h.number]:.3f}")] for h in heads]
    note = "In repeated random tokens, the attention to the one that followed the earlier copy."
    return Table(f"Top heads of {model}", ("Head", "Induction score"), rows, [note])


def _heads(runs: Runs) -> dict[str, Scores]:
    """Reads each model's scores, under the name that its runs have after any `--rename`."""
    stored = {digest(scores.model_identity): scores for scores in read_heads(runs.folders)}
    names = {digest(run.result.model_identity): run.model for run in runs.rows if stored}
    kept = {key: scores for key, scores in stored.items() if key in names or not runs.is_filtered}
    shown = numbered([names.get(key, printable(without_hashes(kept[key].model))) for key in kept])
    return {name: scores.induction for name, scores in zip(shown, kept.values(), strict=True)}


def _share(ablate: str) -> HeadShare | None:
    """Gives the share that a value of `ablate` stands for, unless it names its heads."""
    heads = None if ablate == _WHOLE else parse_ablate(ablate)
    return heads if isinstance(heads, HeadShare) else None


def _order(ablate: str) -> tuple[object, ...]:
    """Sorts the shares by size, each before its control, and then the named heads."""
    share = _share(ablate)
    return (0, share.percent, share.kind == "control") if share else (1, natural_key(ablate))


def _studies(runs: Runs) -> Iterator[tuple[Series, int, str, dict[str, _Sweep]]]:
    """Sets each ablated series against the one that differs from it in nothing else."""
    ablated: dict[tuple[SeriesKey, str], dict[str, Series]] = defaultdict(dict)
    for series in (series for series in runs.ranked if "ablate" in series.settings):
        key, how = (
            series.key.without({"ablate", "ablation"}),
            series.settings.get("ablation", "zero"),
        )
        ablated[key, how][series.settings["ablate"]] = series
    for whole in runs.ranked:
        for how in (how for how in ("zero", "mean") if (whole.key, how) in ablated):
            others = ablated[whole.key, how]
            members = {_WHOLE: whole} | {name: others[name] for name in sorted(others, key=_order)}
            for k in preferred_ks(whole):
                sweeps = {key: _Sweep(members, k, *of) for key, of in _STATISTICS.items()}
                if sweeps["score"].rows:
                    yield whole, k, how, {key: sweep for key, sweep in sweeps.items() if sweep.rows}


def _figure(name: str, title: str, key: SeriesKey, sweeps: Mapping[str, _Sweep]) -> list[Figure]:
    plots = []
    for sweep in sweeps.values():
        y_label, chance = (
            ("Points", None) if sweep.sign else (words.AXIS_LABELS[key.metric], sweep.chance)
        )
        if lines := [*sweep.lines()]:
            shown = sweep.title, "Heads ablated (%)", y_label, lines, chance
            plots.append(Plot(*shown, zero_line=bool(sweep.sign), doubling=True))
    note = " ".join((f"{title}.", *words.coverage_notes((s.title, s) for s in sweeps.values())))
    return [Figure(name, "Scores by the share of heads ablated", plots, note)] if plots else []
