"""Induction scores in the report, and what ablation does to a score and to the label effect."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from icl_tasks.analysis.caveats import Caveats
from icl_tasks.analysis.estimator import COLUMNS
from icl_tasks.analysis.intervals import Interval
from icl_tasks.analysis.labels import natural_key, numbered, printable, without_hashes
from icl_tasks.analysis.series import ABOUT, Series, SeriesKey, preferred_ks
from icl_tasks.analysis.table import Runs
from icl_tasks.experiments.ablation import HeadShare, parse_ablate, ranked_heads, read_heads
from icl_tasks.experiments.contrasts import GOLD, RANDOM, Contrast, Sweep
from icl_tasks.report import wording as words
from icl_tasks.report.document import Cell, Entry, Fold, Section, Table, section, titled
from icl_tasks.report.figure import Figure, Line, Look, Plot, Point
from icl_tasks.results.redaction import digest

_WHOLE = "none"  # stands where a value of `ablate` would, for the model with all its heads
_LOOKS = {"induction": Look("Induction heads", "#d55e00"), "control": Look("Control", "#0072b2")}
_STATISTICS = {
    "score": Contrast("Score with gold labels", first=GOLD),
    "labels": Contrast("Gold minus random labels", first=GOLD, second=RANDOM),
}

Scores = Sequence[Sequence[float]]
"""Induction scores, as layers by heads."""


class _Row(NamedTuple):
    """A statistic under one ablation, as `report.json` has it."""

    ablate: str
    value: Interval
    by_dataset: Mapping[str, Interval]
    minus_whole: Interval | None
    minus_control: Interval | None
    marks: Caveats


class _Ablations(Sweep):
    """One statistic of the whole model and then of each ablation."""

    def __init__(self, contrast: Contrast, members: Mapping[str, Series], k: int) -> None:
        super().__init__(contrast, members, k, needed=[members[_WHOLE]])
        weights = contrast.weights
        complete = (name for name, s in members.items() if len(s.at(k, weights)) == len(weights))
        self.left_out += [f"ablate={name}" for name in complete if name not in self.values]
        self.rows = [*map(self._row, self.values)]

    def _row(self, ablate: str) -> _Row:
        def minus(other: str) -> Interval | None:
            is_paired = other != ablate and other in self.values
            return value.minus(self.values[other]).interval if is_paired else None

        value, share = self.values[ablate], _share(ablate)
        control = minus(str(share._replace(kind="control"))) if share else None
        marks = value.caveats_beside(self.values[_WHOLE].runs)
        return _Row(ablate, value.interval, value.by_dataset, minus(_WHOLE), control, marks)

    def plot(self, y_label: str) -> Plot:
        """Draws the induction heads and their control. Named heads have no place among shares."""
        whole, points = self.rows[0], defaultdict(list)
        for row in self.rows:
            if share := _share(row.ablate):
                points[share.kind].append(Point(float(share.percent), row.value, row.marks))
        start = Point(0, whole.value, whole.marks)
        lines = [Line(_LOOKS[kind], [start, *points[kind]]) for kind in _LOOKS if kind in points]
        plot = Plot(self.title, "Heads ablated (%)", y_label, lines, self.chance, doubling=True)
        if self.contrast.sign:
            return replace(plot, y_label="Points", chance=None, zero_line=True)
        return plot

    def table(self) -> Table:
        rows = [
            [
                Cell(row.ablate, caveats=row.marks),
                words.score_cell(row.value, sign=self.contrast.sign),
                words.difference_cell(row.minus_whole),
                words.difference_cell(row.minus_control),
                words.verdict(row.minus_control, row.marks, "above control", "below control"),
            ]
            for row in self.rows
        ]
        note = words.coverage(self.datasets, self.left_out)
        if any(row.minus_control for row in self.rows):
            note += " The control is one draw of heads, which the intervals take as fixed."
        value = "Gap" if self.contrast.sign else "Score"
        headers = ("Ablated", value, "Minus whole model", "Minus control", "Reading")
        return Table(self.title, headers, rows, [note])

    def by_dataset(self) -> Iterator[Table]:
        """Gives a row to each dataset, in as many tables as a page's width needs."""
        for start in range(0, len(self.rows), words.MOST_COLUMNS):
            shown = self.rows[start : start + words.MOST_COLUMNS]
            rows = [[Cell(d), *(self._cell(row, d) for row in shown)] for d in self.datasets]
            title = f"{self.title}, by dataset" + ", continued" * bool(start)
            yield Table(title, ("Dataset", *(row.ablate for row in shown)), rows)

    def _cell(self, row: _Row, dataset: str) -> Cell:
        return words.score_cell(row.by_dataset[dataset], row.marks.on(dataset), self.contrast.sign)


@section("ablation", ablations=(*ABOUT, "ablation", "ablate", "statistic", *COLUMNS))
def ablation_section(runs: Runs) -> Section:
    lead = (
        "Which part of the model learns in context? A task needs the induction heads if removing "
        "them costs more than removing as many others, the control. A task vector is one hidden "
        "state that stands in for the demonstrations. Differences are paired by seed and example, "
        "and have 95% intervals."
    )
    entries = [_entry(f"ablation_{n}", *study) for n, study in enumerate(_studies(runs), start=1)]
    shown = Section.of("ablations", "Heads and task vectors", lead, entries)
    if heads := _heads(runs):
        numbers = Fold("The numbers", [top_heads_table(*pair) for pair in heads.items()])
        fold = Fold("Induction scores", [heads_figure(heads), numbers], opened=True)
        shown = replace(shown, parts=[fold, *shown.parts], counts={"heat map": len(heads)})
    maps = [{"model": model, "induction": scores} for model, scores in heads.items()]
    return replace(shown, anchor="mechanisms", data={"mechanisms": {"heads": maps, **shown.data}})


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


def _studies(runs: Runs) -> Iterator[tuple[Series, int, str, dict[str, _Ablations]]]:
    """Sets each ablated series against the one that differs from it in nothing else."""
    ablated: dict[tuple[SeriesKey, str], dict[str, Series]] = defaultdict(dict)
    for series in (series for series in runs.ranked if "ablate" in series.settings):
        key = series.key.without({"ablate", "ablation"})
        ablated[key, series.settings.get("ablation", "zero")][series.settings["ablate"]] = series
    for whole in runs.ranked:
        for how in (how for how in ("zero", "mean") if (whole.key, how) in ablated):
            others = ablated[whole.key, how]
            members = {_WHOLE: whole} | {name: others[name] for name in sorted(others, key=_order)}
            for k in preferred_ks(whole):
                sweeps = {key: _Ablations(of, members, k) for key, of in _STATISTICS.items()}
                if sweeps["score"].rows:
                    yield whole, k, how, {key: sweep for key, sweep in sweeps.items() if sweep.rows}


def _entry(name: str, whole: Series, k: int, how: str, sweeps: Mapping[str, _Ablations]) -> Entry:
    about = whole.about(k) | {"ablation": how}
    data, rows = about | dict.fromkeys(_STATISTICS), []
    for key, sweep in sweeps.items():
        data[key] = {"rows": sweep.rows, **sweep.basis()}
        rows += [about | {"statistic": key, "ablate": a} | e.row() for a, e in sweep.values.items()]
    title = f"{whole.name}: {words.heading_at(whole.key, k, f'{how} ablation')}"
    tables = [sweep.table() for sweep in sweeps.values()]
    parts, y_label = titled(title, *tables), words.AXIS_LABELS[whole.key.metric]
    if plots := [plot for sweep in sweeps.values() if (plot := sweep.plot(y_label)).lines]:
        note = words.caption(title, ((sweep.title, sweep) for sweep in sweeps.values()))
        parts.insert(0, Figure(name, "Scores by the share of heads ablated", plots, note))
    if by_dataset := [t for s in sweeps.values() if len(s.datasets) > 1 for t in s.by_dataset()]:
        parts.append(Fold("The numbers", titled(title, *by_dataset)))
    return Entry(Fold(title, parts), data, rows, [Fold(title, [f"{title}.\n", *tables])])
