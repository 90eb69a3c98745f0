"""Pairs a way to select or order demonstrations with the same model's results without it."""

from collections import defaultdict
from collections.abc import Iterator
from statistics import fmean

from icl_tasks.analysis.estimator import COLUMNS
from icl_tasks.analysis.labels import SettingPairs
from icl_tasks.analysis.series import ABOUT, OF_CHOICE, Series, grouped, preferred_ks
from icl_tasks.analysis.table import Runs
from icl_tasks.experiments.comparisons import MOST_OPENED, Gap, Pair, gaps_at
from icl_tasks.experiments.contrasts import GOLD, LABELS, RANDOM, Contrast
from icl_tasks.report import wording as words
from icl_tasks.report.document import Fold, Section, Table, if_few, section

_COMPARED = {
    GOLD: Contrast("Gold labels", first=GOLD),
    RANDOM: Contrast("Random labels", first=RANDOM),
    "labels": LABELS,
}


@section("selection", selections=(*ABOUT, "choice", "reference", "statistic", *COLUMNS))
def selection(runs: Runs) -> Section:
    entries, rows, tables, labels = [], [], defaultdict(list), runs.labels
    for model, pair in _pairs(runs):
        choice, reference = (labels.text(_choice(series)) or "the plain draw" for series in pair)
        for k in preferred_ks(pair[0]):
            if not (gaps := gaps_at(pair, k, _COMPARED)):
                continue
            about = model.about(k) | {"choice": choice, "reference": reference}
            rates = {name: both for name, gap in gaps.items() if (both := _copy_rates(gap))}
            as_json = {name: gap.as_json() for name, gap in gaps.items()}
            entries.append(about | {"gaps": as_json, "copy_rates": rates})
            rows += [about | {"statistic": name} | gaps[name].difference.row() for name in gaps]
            title = f"{choice} against {reference}: {words.heading_at(model.key, k)}"
            tables[model.name].append(_table(title, model.name, gaps, rates))
    parts = [Fold(name, shown, len(tables) <= MOST_OPENED) for name, shown in tables.items()]
    printed = if_few([table for shown in tables.values() for table in shown])
    lead = (
        "Each way to select or order demonstrations, against the same model without it. The "
        "difference is paired by seed and example, and its 95% interval is not corrected for the "
        "number of comparisons. The copy rate is the share of predictions that equal the label "
        "shown last."
    )
    data, frames = {"selections": entries}, {"selections": rows}
    return Section("selection", "Selection and order", lead, parts, printed, data, frames)


def _choice(series: Series) -> SettingPairs:
    return tuple(pair for pair in series.key.settings if pair[0] in OF_CHOICE)


def _pairs(runs: Runs) -> Iterator[tuple[Series, Pair]]:
    """Sets each against the nearest ones that leave some of its settings out, or else the first."""
    compared = runs.shown if any(map(_choice, runs.shown)) else []
    for model, members in grouped(compared, runs.current, OF_CHOICE).items():
        choices = {series: {*_choice(series)} for series in members}
        first, *others = sorted(members, key=lambda series: len(choices[series]))
        for series in others:
            plainer = [other for other in members if choices[other] < choices[series]]
            nearest = [s for s in plainer if not any(choices[s] < choices[p] for p in plainer)]
            yield from ((model, (series, reference)) for reference in nearest or [first])


def _copy_rates(gap: Gap) -> list[float]:
    """Gives the copy rate under the choice and under its reference, if all runs state one."""
    sides = [[run.result.scores for run in side.runs] for side in (gap.model, gap.reference)]
    if gap.contrast.second or not all("copy_rate" in scores for side in sides for scores in side):
        return []
    return [fmean(scores["copy_rate"] for scores in side) for side in sides]


def _table(title: str, model: str, gaps: dict[str, Gap], rates: dict[str, list[float]]) -> Table:
    headers = ["Score", "This", "Reference", "Difference", "Reading"]
    titles = {name: "Label effect" if name == "labels" else _COMPARED[name].title for name in gaps}
    rows = {name: gap.row(titles[name]) for name, gap in gaps.items()}
    if rates:
        headers.insert(3, "Copy rate")
        for name, row in rows.items():
            this, other = map(words.points, rates[name]) if name in rates else ("", "")
            row.insert(3, words.number(this, other and f"against {other}"))
    titled = ((titles[name], gap.difference) for name, gap in gaps.items())
    note = words.caption(f"The model is {model}", titled)
    return Table(title, headers, [*rows.values()], [note], drawn=-2)
