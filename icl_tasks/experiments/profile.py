"""Gives each model that ran the preset `profile` one row, and ranks the rows measured alike."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from typing import Any, NamedTuple

from icl_tasks.analysis.caveats import Caveats, caveats_of, merged
from icl_tasks.analysis.contrasts import CONTRASTS, GOLD
from icl_tasks.analysis.estimator import Estimate, chance_of, estimate
from icl_tasks.analysis.intervals import Interval, ends, seed_deviation
from icl_tasks.analysis.labels import ConditionLabels, natural_key
from icl_tasks.analysis.runs import SEEDS, VARY, Run, parts_of
from icl_tasks.analysis.series import Series, series_of
from icl_tasks.analysis.table import Runs
from icl_tasks.data.spec import BUNDLE
from icl_tasks.data.yaml_file import read_yaml
from icl_tasks.protocol.settings import PREFIX, parse_settings
from icl_tasks.report import wording as words
from icl_tasks.report.document import Cell, Definitions, Part, Section, Table, section
from icl_tasks.report.figure import Figure, Line, Look, Plot, Point
from icl_tasks.results.comparable import shown

VERSION = 1
"""Raise it with any change to the preset, its datasets or the columns."""

_PRESET: Any = read_yaml(BUNDLE / "studies" / "profile.yaml", typed=True)
_REAL = _PRESET["datasets"]
_TWO_CLASSES, _MADE_UP = (c["datasets"] for c in _PRESET["conditions"] if "datasets" in c)


class Column(NamedTuple):
    title: str
    meaning: str
    verdicts: tuple[str, ...] = ()
    """What a sentence says of an effect that is clearly above zero, below zero, or neither."""


def _effect(name: str, title: str, *verdicts: str) -> dict[str, Column]:
    contrast = CONTRASTS[name]
    return {name: Column(title, f"{contrast.formula}. {contrast.meaning}.", verdicts)}


COLUMNS: Mapping[str, Column] = {
    "score": Column("Score", "Accuracy with gold labels, on three datasets with equal classes."),
    **_effect(
        "demonstrations",
        "Gain",
        *("gains from demonstrations", "does worse with demonstrations", "gain"),
    ),
    **_effect(
        "labels",
        "Label effect",
        *("does better with correct labels", "does better with random labels", "label effect"),
    ),
    **_effect(
        "task_recognition",
        "Task recognition",
        *("beats chance with random labels", "is below chance with random labels"),
        "task recognition",
    ),
    **_effect(
        "task_learning",
        "Task learning",
        *("learns meaningless labels", "is below chance with meaningless labels", "task learning"),
    ),
    **_effect(
        "prior_override",
        "Follows flips",
        *("follows flipped labels", "is below chance with flipped labels", "following of flips"),
    ),
    "format_spread": Column(
        "Format spread",
        "The standard deviation of the score over prompt formats, for one draw of demonstrations.",
    ),
    "made_up": Column(
        "Made-up tasks",
        "Accuracy on four generated tasks whose answers only the demonstrations can teach.",
    ),
}
_EFFECTS = [name for name, column in COLUMNS.items() if column.verdicts]
_ABOUT = ("model", "board", "rank", "version", "method", "condition", "k", "seeds", "examples")
_FRAME = (*_ABOUT, *chain(*(ends(name, None) for name in COLUMNS)), "marks", "summary")


@dataclass(frozen=True, eq=False)
class Profile:
    """One model's row. A column that lacks any of its results is absent."""

    series: Series
    version: int | None
    """None if it lacks a column, or its seeds, examples, k or data are not the preset's."""
    estimates: Mapping[str, Estimate]

    @cached_property
    def runs(self) -> list[Run]:
        return [run for each in self.estimates.values() for run in each.runs]

    @cached_property
    def cells(self) -> dict[str, Interval | None]:
        cells = dict.fromkeys(COLUMNS) | {name: e.interval for name, e in self.estimates.items()}
        if formats := self.estimates.get("format_spread"):
            cells["format_spread"] = seed_deviation(formats.uncertainty)
        return cells

    @property
    def measurement(self) -> Hashable:
        """What two rows must share to be ranked together."""
        runs = ((r.variant, r.result.k, r.subset, r.uses_demos and r.settings) for r in self.runs)
        return self.series.key.method, frozenset(runs)

    @cached_property
    def caveats(self) -> Caveats:
        """To answer one class scores exactly chance here, so it needs no caveat."""
        every = [caveats_of([run]) for run in self.runs]
        every += [each.caveats for each in self.estimates.values()]
        return merged(every).without({"one_class", "fixed_demos", "unequal_k_used"})

    def about(self) -> dict[str, Any]:
        """Says how it was measured."""
        score, method = self.estimates["score"], self.series.key.method
        defaults = {PREFIX + key: value for key, value in parse_settings({})}
        unusual = tuple(
            (key, text)
            for key, text in self.series.key.without({SEEDS, "version"}).settings
            if text != shown(key, defaults.get(key))
        )
        condition = ConditionLabels([("", unusual)]).text(unusual)
        k, seeds = score.runs[0].result.k, len(score.runs[0].record.icl_seeds)
        about = (self.version, method, condition, k, seeds, max(score.datasets.values()))
        return dict(zip(_ABOUT[3:], about, strict=True))

    def summary(self, name: str) -> str:
        """Says in one sentence what the effects' intervals support."""
        clear, unclear = [], []
        for key in filter(self.estimates.__contains__, _EFFECTS):
            effect, (above, below, noun) = self.estimates[key], COLUMNS[key].verdicts
            verdict = words.verdict(effect.interval, effect.caveats, above, below)
            if verdict.style != "neither":
                clear.append(verdict.text)
            elif verdict.text == "not distinguishable":
                unclear.append(noun)
        doubt = f"{_listed(unclear)} cannot be told from zero" if unclear else ""
        if clear:
            return f"{name} {_listed(clear)}{doubt and '; its '}{doubt}."
        return f"For {name}, the {doubt}." if doubt else f"{name} has no interval to judge by."


@section("profile", as_csv=True, profile=_FRAME)
def profile(runs: Runs) -> Section:
    boards = defaultdict(list)
    for row in _profiles(runs):
        boards[row.measurement].append(row)
    ordered = sorted(boards.values(), key=lambda b: (not b[0].version, -len(b[0].runs), -len(b)))
    parts, printed, rows = list[Part](), list[Part](), list[dict[str, Any]]()
    for number, board in enumerate(ordered, start=1):
        named = _ranked(board)
        scores = [round(row.estimates["score"].mean, 12) for row in named.values()]
        for (name, row), score in zip(named.items(), scores, strict=True):
            place = {"model": name, "board": number, "rank": scores.index(score) + 1}
            cells = dict(chain(*(ends(*cell).items() for cell in row.cells.items())))
            said = {"marks": " ".join(row.caveats), "summary": row.summary(name)}
            rows.append(place | row.about() | cells | said)
        table, sentences = _table(named), [row["summary"] for row in rows[-len(named) :]]
        figure = _figure(f"profile_{number}" if number > 1 else "profile", table, named)
        parts += [table, figure, *sentences]
        printed += [*_halves(table), *sentences, ""]
    lead = (
        "One row for each model, in points with 95% intervals, which are not corrected for their "
        "number. A table holds only rows that were measured alike, in the order of their scores."
    )
    if parts:
        printed.insert(0, f"{lead}\n")
        parts.append(Definitions([(column.title, column.meaning) for column in COLUMNS.values()]))
    data, title = {"profile": rows}, "Leaderboard: the in-context learning profile"
    return Section("profile", title, lead, parts, printed, data, data, stands_alone=True)


def _profiles(runs: Runs) -> Iterator[Profile]:
    """Gives the rows at the preset's size, and then those of any other, such as a grown study's."""
    current = (run for run in runs.rows if run.row_axis == "seed" and not run.result.superseded)
    wholes = [replace(r, metric="acc") for r in current if r.record.dataset in _REAL + _MADE_UP]
    standard = [replace(r, whole=None) for r in (*wholes, *parts_of(wholes)) if _is_standard(r)]
    yield from _rows(standard, VERSION)
    yield from (row for row in _rows(wholes, None) if not all(map(_is_standard, row.runs)))


def _is_standard(run: Run) -> bool:
    record, seeds, has_own_choice = run.record, _PRESET["metadata"][SEEDS], run.subset.hashes[-1]
    if run.subset.examples != _PRESET["limit"] or has_own_choice or not record.data_as_published:
        return False
    keeps_first = record.icl_vary == "demos" or record.icl_seeds[0] == seeds[0]
    is_alike = sorted(record.icl_seeds) == seeds and [run.result.k] == _PRESET["num_fewshot"]
    return not run.uses_demos or (is_alike and keeps_first)


def _rows(runs: Sequence[Run], version: int | None) -> Iterator[Profile]:
    every = series_of(runs)
    # A series of formats lists its seeds in an order of its own.
    formats = {
        (s.key.without({SEEDS, VARY}), _seeds(s)): s
        for s in every
        if s.settings.get(VARY) == "format"
    }
    by_key = {series.key: series for series in every}
    for key, series in by_key.items():
        if key.kind != "classification" or VARY in series.settings:
            continue
        sources = {
            **dict.fromkeys(COLUMNS, (series, _REAL)),
            "prior_override": (series, _TWO_CLASSES),
            "format_spread": (formats.get((key.without({SEEDS}), _seeds(series))), _REAL),
            "made_up": (by_key.get(key._replace(kind="free_answer")), _MADE_UP),
        }
        for k in series.ks:
            cells = {name: _estimate(name, k, *source) for name, source in sources.items()}
            estimates = {name: value for name, value in cells.items() if value}
            if "score" in estimates:
                is_whole = len(estimates) == len(COLUMNS)
                yield Profile(series, version if is_whole else None, estimates)


def _estimate(name: str, k: int, series: Series | None, datasets: list[str]) -> Estimate | None:
    weights = CONTRASTS[name].weights if name in _EFFECTS else {GOLD: 1}
    if not (series and (value := estimate(series, k, weights))):
        return None
    subsets = [subset for subset in value.subsets if subset.dataset in datasets]
    return replace(value, subsets=subsets) if len(subsets) == len(datasets) else None


def _seeds(series: Series) -> frozenset[int]:
    return frozenset(seed for run in series.runs if run.uses_demos for seed in run.record.icl_seeds)


def _ranked(board: Sequence[Profile]) -> dict[str, Profile]:
    """Names the rows, the best first. A model that is there twice gets its settings too.

    No model may win by leaving hard examples unanswered, so all scores are on the same calls.
    """
    scores = [row.estimates["score"] for row in board]
    board = [
        replace(row, estimates={**row.estimates, "score": score.paired_with(*scores)})
        for row, score in zip(board, scores, strict=True)
    ]
    counts = Counter(row.series.key.model for row in board)
    named = {r.series.name if counts[m := r.series.key.model] > 1 else m: r for r in board}
    order = sorted(named, key=lambda n: (-named[n].estimates["score"].mean, natural_key(n)))
    return {name: named[name] for name in order}


def _table(board: Mapping[str, Profile]) -> Table:
    first = next(iter(board.values()))
    about, score = first.about(), first.estimates["score"]
    suite = f"Profile {first.version}" if first.version else "Not the standard profile"
    rows = [
        [Cell(name, caveats=row.caveats)]
        + [words.score_cell(v, sign="+" * (key in _EFFECTS)) for key, v in row.cells.items()]
        for name, row in board.items()
    ]
    size = f"k = {about['k']}, {words.counted(about['seeds'], 'seed')}."
    note = f"{size} {words.scope_note(words.coverage(score.datasets), chance_of(score.runs), ())}"
    note += f" Labels are flipped on {_listed(_TWO_CLASSES)} alone."
    if len(board) > 1 and any("unanswered" in row.caveats for row in board.values()):
        note += " A call that one model left unanswered is left out of every model's score."
    if lacking := [column.title for key, column in COLUMNS.items() if key not in first.estimates]:
        note += f" Some results are missing for {_listed(lacking)}."
    title = ", ".join(filter(None, (suite, about["method"], about["condition"])))
    return Table(title, ("Model", *(column.title for column in COLUMNS.values())), rows, [note])


def _halves(table: Table) -> Iterator[Table]:
    """Cuts a board to the width of a terminal."""
    for half, notes in ((slice(1, 5), ()), (slice(5, None), table.notes)):
        rows = [[row[0], *row[half]] for row in table.rows]
        yield Table(table.title, ("Model", *table.headers[half]), rows, notes)


def _figure(name: str, table: Table, board: Mapping[str, Profile]) -> Figure:
    rows, plots = [row.cells for row in board.values()], []
    chance = chance_of(next(iter(board.values())).estimates["score"].runs)
    for key, column in COLUMNS.items():
        if points := [Point(x, value) for x, row in enumerate(rows) if (value := row[key])]:
            y_label = "Effect (points)" if key in _EFFECTS else f"{column.title} (%)"
            plot = Plot(column.title, "", y_label, [Line(Look(), points)], style="dots")
            baseline = {"chance": chance} if key == "score" else {"zero_line": True}
            plots.append(replace(plot, categories=[*board], **baseline))
    return Figure(name, "Each column of the profile, by model", plots, f"{table.title}.", columns=4)


def _listed(items: Sequence[str]) -> str:
    return " and ".join(filter(None, (", ".join(items[:-1]), items[-1])))
