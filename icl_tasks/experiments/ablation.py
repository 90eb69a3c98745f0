"""The `ablate` arguments, and what ablating heads costs a model."""

import logging
import math
import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from decimal import Decimal
from functools import cache
from typing import Any, ClassVar, NamedTuple

import numpy as np

from icl_tasks.analysis.caveats import Caveats
from icl_tasks.analysis.contrasts import GOLD, RANDOM, Contrast, Sweep
from icl_tasks.analysis.estimator import COLUMNS
from icl_tasks.analysis.intervals import Interval
from icl_tasks.analysis.labels import natural_key
from icl_tasks.analysis.series import ABOUT, Series, SeriesKey, preferred_ks
from icl_tasks.analysis.table import Runs
from icl_tasks.errors import IclError
from icl_tasks.experiments.induction import (
    Head,
    Scores,
    heads_figure,
    ranked_heads,
    reported_heads,
    top_heads_table,
)
from icl_tasks.protocol.intervention import Intervention
from icl_tasks.report import wording as words
from icl_tasks.report.document import Cell, Entry, Fold, Section, Table, section, titled
from icl_tasks.report.figure import Figure, Line, Look, Plot, Point

_HEAD = re.compile(r"l([0-9]{1,6})h([0-9]{1,6})")
_SHARE = re.compile(r"(induction|control):([0-9]*\.?[0-9]+)%?")
_CONTROL_SEED = 0
_CONTROL_SCORE = 0.2  # a head that scores more may itself be an induction head

_log = logging.getLogger(__name__)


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


def heads_of_share(
    share: HeadShare, scores: Scores, control_under: float = _CONTROL_SCORE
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


_WHOLE = "none"  # stands where a value of `ablate` would, for the model with all its heads
_LOOKS = {"induction": Look("Induction heads", "#d55e00"), "control": Look("Control", "#0072b2")}
_STATISTICS = {
    "score": Contrast("Score with gold labels", first=GOLD),
    "labels": Contrast("Gold minus random labels", first=GOLD, second=RANDOM),
}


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
    if heads := reported_heads(runs):
        numbers = Fold("The numbers", [top_heads_table(*pair) for pair in heads.items()])
        fold = Fold("Induction scores", [heads_figure(heads), numbers], opened=True)
        shown = replace(shown, parts=[fold, *shown.parts], counts={"heat map": len(heads)})
    maps = [{"model": model, "induction": scores} for model, scores in heads.items()]
    return replace(shown, anchor="mechanisms", data={"mechanisms": {"heads": maps, **shown.data}})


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
    parts, y_label = titled(title, *tables), words.axis_label(whole.key)
    if plots := [plot for sweep in sweeps.values() if (plot := sweep.plot(y_label)).lines]:
        note = words.caption(title, ((sweep.title, sweep) for sweep in sweeps.values()))
        parts.insert(0, Figure(name, "Scores by the share of heads ablated", plots, note))
    if by_dataset := [t for s in sweeps.values() if len(s.datasets) > 1 for t in s.by_dataset()]:
        parts.append(Fold("The numbers", titled(title, *by_dataset)))
    return Entry(Fold(title, parts), data, rows, [Fold(title, [f"{title}.\n", *tables])])
