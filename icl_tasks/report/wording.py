"""Writes numbers, verdicts and headings in the same way for every section."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Protocol

from icl_tasks.analysis.caveats import Caveats
from icl_tasks.analysis.intervals import Interval, Metric
from icl_tasks.analysis.labels import printable
from icl_tasks.analysis.series import Series, SeriesKey
from icl_tasks.data.example import Kind
from icl_tasks.report.document import Cell

UNDEFINED = "n/a"
KINDS: Mapping[Kind, str] = {
    "classification": "Classification",
    "multiple_choice": "Multiple choice",
    "free_answer": "Free answers",
    "worked": "Worked solutions",
}
METRICS: Mapping[Metric, str] = {"macro_f1": "macro-F1", "acc": "accuracy"}
AXIS_LABELS: Mapping[Metric, str] = {"macro_f1": "Macro-F1 (%)", "acc": "Accuracy (%)"}
MOST_COLUMNS = 6
"""How many columns of values fit a page."""

_NO_CAVEATS = Caveats()


class Covering(Protocol):
    """A statistic, with the datasets that it is over and the results that it had to leave out."""

    @property
    def datasets(self) -> Mapping[str, int]: ...

    @property
    def left_out(self) -> Sequence[str]: ...


def points(value: float | None, sign: str = "") -> str:
    return UNDEFINED if value is None else f"{100 * value:{sign}z.1f}"


def number(text: str, detail: str = "") -> Cell:
    return Cell(text, detail, "number")


def points_cell(value: float | None, sign: str = "") -> Cell:
    return number(points(value, sign))


def score_cell(value: Interval | None, caveats: Caveats = _NO_CAVEATS, sign: str = "") -> Cell:
    """Writes a value in points, with its interval below it. None leaves the cell blank."""
    if value is None:
        return number("")
    ends = "" if value.low is None else f"{points(value.low, sign)} to {points(value.high, sign)}"
    return Cell(points(value.mean, sign), ends, "number", caveats, value)


def difference_cell(value: Interval | None, caveats: Caveats = _NO_CAVEATS) -> Cell:
    return score_cell(value, caveats, "+")


def decimal_cell(value: Interval | None, sign: str = "") -> Cell:
    """Writes a value that is not in points, such as a loss or a cosine."""
    if value is None:
        return number("")
    ends = "" if value.low is None else f"{value.low:{sign}z.3f} to {value.high:{sign}z.3f}"
    return number(f"{value.mean:{sign}z.3f}", ends)


def k_used_cell(value: float | None) -> Cell:
    return number(UNDEFINED if value is None else f"{value:.1f}")


def verdict(value: Interval | None, caveats: Caveats, above: str, below: str) -> Cell:
    """Says what a difference's interval supports, and no more."""
    if value is None:
        return Cell("")
    if value.low is None:
        cause = "needs --log_samples" if "no_predictions" in caveats else "too few examples"
        return Cell("no interval", cause, "neither")
    if "one_seed" in caveats:
        return Cell("no verdict", "one seed", "neither")
    if not value.excludes_zero:
        return Cell("not distinguishable", style="neither")
    return Cell(above, style="above") if value.mean > 0 else Cell(below, style="below")


def heading(key: SeriesKey, *more: str) -> str:
    metric = METRICS.get(key.metric) or printable(key.metric)
    return ", ".join((f"{KINDS[key.kind]} ({metric})", *more))


def by_heading(all_series: Iterable[Series]) -> list[list[Series]]:
    """Groups the series of one kind and metric, which may share a table or an axis."""
    groups = defaultdict(list)
    for series in all_series:
        groups[[*KINDS].index(series.key.kind), series.key.metric].append(series)
    return [groups[key] for key in sorted(groups)]


def axis_label(key: SeriesKey) -> str:
    return AXIS_LABELS.get(key.metric) or f"{printable(key.metric)} (%)"


def heading_at(key: SeriesKey, k: int, *more: str) -> str:
    return heading(key, key.method, f"k = {k}", *more)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def scope(datasets: Mapping[str, int]) -> str:
    """Names the dataset, or counts them."""
    return next(iter(datasets)) if len(datasets) == 1 else counted(len(datasets), "dataset")


def coverage(datasets: Mapping[str, int], left_out: Iterable[str] = ()) -> str:
    """Says which datasets an average is over, and which it is not over."""
    (first, size), *others = datasets.items()
    if all(count == size for _, count in others):
        named = f"{', '.join(datasets)} ({counted(size, 'example')}{' of each' * bool(others)})"
    else:
        rest = ", ".join(f"{name} ({count:,})" for name, count in others)
        named = f"{first} ({counted(size, 'example')}), {rest}"
    omitted = ", ".join(left_out)
    return f"{'Mean over' if others else 'On'} {named}." + f" Left out: {omitted}." * bool(omitted)


def coverage_notes(titled: Iterable[tuple[str, Covering]]) -> list[str]:
    """Says which datasets each titled statistic is over, once for those that are alike."""
    alike = defaultdict(list)
    for title, statistic in titled:
        alike[coverage(statistic.datasets, statistic.left_out)].append(title)
    if len(alike) == 1:
        return list(alike)
    return [f"{'; '.join(titles)}. {sentences}" for sentences, titles in alike.items()]


def caption(title: str, titled: Iterable[tuple[str, Covering]]) -> str:
    """Says what a figure or a table is of, and which datasets its statistics are over."""
    return " ".join((f"{title}.", *coverage_notes(titled)))


def scope_note(covered: str, chance: float | None, other_ks: Sequence[int]) -> str:
    """Adds to a sentence of `coverage` the chance level, and the values of k that are not shown."""
    others = f" Results at k = {', '.join(map(str, other_ks))} are left out." * bool(other_ks)
    return covered + f" Chance is {points(chance)}." * (chance is not None) + others
