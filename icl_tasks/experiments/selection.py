"""Pairs a way to select or order demonstrations with the same model's results without it."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from statistics import fmean

from icl_tasks.analysis.estimator import COLUMNS, Weights
from icl_tasks.analysis.labels import SettingPairs
from icl_tasks.analysis.series import (
    ABOUT,
    OF_CHOICE,
    Series,
    condition_labels,
    grouped,
    preferred_ks,
)
from icl_tasks.analysis.table import Runs
from icl_tasks.experiments.comparisons import MOST_OPENED, Gap, gap
from icl_tasks.experiments.contrasts import GOLD, LABELS, RANDOM, Contrast
from icl_tasks.report import wording as words
from icl_tasks.report.document import Fold, Section, Table, if_few, section

_COMPARED: Mapping[str, tuple[str, Contrast | Weights]] = {
    GOLD: ("Gold labels", {GOLD: 1}),
    RANDOM: ("Random labels", {RANDOM: 1}),
    "labels": ("Label effect", LABELS),
}


@section("selection", selections=(*ABOUT, "choice", "reference", "statistic", *COLUMNS))
def selection(runs: Runs) -> Section:
    data, frame, tables, labels = [], [], [], condition_labels(runs.current)
    for model, pair in _pairs(runs):
        choice, reference = (labels.text(_choice(series)) or "the plain draw" for series in pair)
        for k in (k for k in preferred_ks(pair[0]) if k in pair[1].ks):
            measured = {name: gap(pair, k, statistic) for name, (_, statistic) in _COMPARED.items()}
            if not (gaps := {name: value for name, value in measured.items() if value}):
                continue
            about = model.about(k) | {"choice": choice, "reference": reference}
            rates = {name: both for name in gaps if (both := _copy_rates(gaps[name]))}
            data.append(about | {"gaps": {n: gaps[n].as_json() for n in gaps}, "copy_rates": rates})
            frame += [about | {"statistic": name} | gaps[name].difference.row() for name in gaps]
            title = f"{choice} against {reference}: {words.heading_at(model.key, k)}"
            tables.append((model.name, _table(title, model.name, gaps, rates)))
    by_model = defaultdict(list)
    for name, table in tables:
        by_model[name].append(table)
    parts = [Fold(name, shown, len(by_model) <= MOST_OPENED) for name, shown in by_model.items()]
    lead = (
        "Each way to select or order demonstrations, against the same model without it. The "
        "difference is paired by seed and example, and its 95% interval is not corrected for the "
        "number of comparisons. The copy rate is the share of predictions that equal the label "
        "shown last."
    )
    printed, results = if_few([t for _, t in tables]), ({"selections": data}, {"selections": frame})
    return Section("selection", "Selection and order", lead, parts, printed, *results)


def _choice(series: Series) -> SettingPairs:
    return tuple(pair for pair in series.key.settings if pair[0] in OF_CHOICE)


def _pairs(runs: Runs) -> Iterator[tuple[Series, tuple[Series, Series]]]:
    """Sets each against the nearest ones that leave some of its settings out, or else the first."""
    compared = runs.shown if any(map(_choice, runs.shown)) else []
    for model, members in grouped(compared, runs.current, OF_CHOICE).items():
        choices = {series: {*_choice(series)} for series in members}
        first, *others = sorted(members, key=lambda series: len(choices[series]))
        for series in others:
            plainer = [other for other in members if choices[other] < choices[series]]
            nearest = [s for s in plainer if not any(choices[s] < choices[p] for p in plainer)]
            yield from ((model, (series, reference)) for reference in nearest or [first])


def _copy_rates(of_score: Gap) -> list[float]:
    """Gives the copy rate under the choice and under its reference, if all runs state one."""
    sides = [[run.result.scores for run in side.runs] for side in of_score[:2]]
    if of_score.contrast or not all("copy_rate" in scores for side in sides for scores in side):
        return []
    return [fmean(scores["copy_rate"] for scores in side) for side in sides]


def _table(
    title: str, model: str, gaps: Mapping[str, Gap], rates: Mapping[str, Sequence[float]]
) -> Table:
    rows = []
    for name, measured in gaps.items():
        shares = [*map(words.points, rates.get(name, ()))]
        copies = words.number(shares[0], f"against {shares[1]}") if shares else words.number("")
        rows.append(measured.row(_COMPARED[name][0], "", *[copies] * bool(rates)))
    notes = words.coverage_notes((_COMPARED[name][0], gaps[name].difference) for name in gaps)
    headers = ("Score", "This", "Reference", *["Copy rate"] * bool(rates), "Difference", "Reading")
    return Table(title, headers, rows, [" ".join((f"The model is {model}.", *notes))], drawn=-2)
