"""Shows searches: the gain, the rows that help and hurt, and the progress."""

from collections.abc import Iterator

from icl_tasks.analysis.caveats import Caveats
from icl_tasks.analysis.intervals import Interval
from icl_tasks.analysis.labels import printable
from icl_tasks.analysis.table import Runs
from icl_tasks.experiments.search.record import RowInfluence, SearchRecord, described, read_searches
from icl_tasks.report import wording as words
from icl_tasks.report.document import Cell, Fold, Part, Section, Table, first_opened, section
from icl_tasks.report.figure import Figure, Line, Look, Plot, Point
from icl_tasks.results.redaction import digest

_ROWS_AT_EACH_END, _LONGEST_TEXT = 5, 160
_LEAD = (
    "A search chooses its winner on development rows, so its score there is too high. The held-out "
    "score is from the evaluation set, which had no say."
)


@section("search")
def search_section(runs: Runs) -> Section:
    names = {digest(run.result.model_identity): run.model for run in runs.rows}
    every = read_searches(runs.folders)
    shown = [
        search.model_copy(
            update={
                "model": names.get(search.model_sha256, search.model),
                "other_searches": max(search.others_among(every), search.other_searches),
            }
        )
        for search in every
        if search.model_sha256 in names or not runs.is_filtered
    ]
    folds = (Fold(_title(s), [*findings(s), _progress(s)]) for s in shown)
    printed = [_scores(search) for search in shown[-1:]]
    data = (
        {"searches": [search.model_dump(exclude={"fingerprints"}) for search in shown]}
        if shown
        else {}
    )
    parts, counts = first_opened(folds), {"prompt search": len(shown) * (not runs.rows)}
    return Section("search", "Prompt search", _LEAD, parts, printed, data, counts=counts)


def findings(search: SearchRecord) -> list[Part]:
    """Gives what the command prints at its end."""
    measured = [row for row in search.influences if row.influence is not None]
    if len(measured) > 2 * _ROWS_AT_EACH_END:
        del measured[_ROWS_AT_EACH_END:-_ROWS_AT_EACH_END]
    headers = ("Row", "Text", "Label", "Influence")
    notes = [
        f"Influence is the change in {search.influence_measure}, in points, when a random prompt "
        f"holds the row in the place of another of the {len(search.influences)} that were tried.",
        _agreement(search),
    ]
    rows = Table("The best and the worst rows", headers, [*map(_cells, measured)], notes, drawn=3)
    return [_scores(search), *[rows] * bool(measured)]


def _title(search: SearchRecord) -> str:
    return printable(f"{search.model} on {search.dataset}, k = {search.k} (search {search.id})")


def _scores(search: SearchRecord) -> Table:
    marks = Caveats(dict.fromkeys(search.marks, (search.dataset,)), [search.dataset])
    scores = (search.development, search.held_out, search.random)
    cells = [
        Cell(words.METRICS.get(search.metric, printable(search.metric))),
        *(words.score_cell(score.interval) for score in scores),
        words.difference_cell(search.gain.interval, marks),
    ]
    headers = ("Metric", "Development", "Held out", "Random prompts", "Gain")
    return Table(
        "The winner and its gain", headers, [cells], [f"{_title(search)}.", *_notes(search)]
    )


def _notes(search: SearchRecord) -> Iterator[str]:
    if (low := search.gain.low) is None:
        yield "There are too few examples to say whether the search found a better prompt."
    elif low <= 0:
        worse = "is worse than" if (search.gain.high or 0) < 0 else "cannot be told from"
        yield f"The search found nothing better: its winner {worse} random prompts."
    if count := search.other_searches:
        yield (
            f"This evaluation set has also judged {count} other search{'es' * (count > 1)} here. "
            "If you choose among them by their held-out scores, that score is too high as well."
        )
    yield printable(
        f"The winner has {described(search.winner)}. It was chosen on {search.development_rows} "
        f"development rows, for {search.tokens:,} tokens. The gain is over {search.random_prompts} "
        f"random prompts with {described(search.random_format)} in the default wording, paired on "
        f"{words.counted(search.examples, 'held-out example')}."
    )


def _agreement(search: SearchRecord) -> str:
    if search.agreement is None:
        return "There is no ranking that two halves of the prompts could confirm, so trust none."
    correlation = f"(Spearman's correlation {search.agreement:.2f})"
    if search.halves_agree:
        return f"Two halves of the prompts agree on the ranking {correlation}."
    return (
        f"Two halves of the prompts do not agree on the ranking {correlation}, so it may be luck. "
        "A larger --budget gives more prompts."
    )


def _cells(row: RowInfluence) -> list[Cell]:
    texts = (
        t if len(t) <= _LONGEST_TEXT else t[:_LONGEST_TEXT] + "…" for t in (row.text, row.label)
    )
    value = Interval(row.influence or 0, row.low, row.high)
    return [
        Cell(str(row.row)),
        *(Cell(printable(t)) for t in texts),
        words.difference_cell(value),
    ]


def _progress(search: SearchRecord) -> Figure:
    ends = [(each.tokens / 1000, each) for each in search.rounds]
    last = search.tokens / 1000
    lines = [
        Line(Look("Best of a round", "#e69f00"), [Point(x, Interval(r.best)) for x, r in ends]),
        Line(Look("Mean of a round", "#9aa0a6"), [Point(x, Interval(r.mean)) for x, r in ends]),
        Line(Look("Winner, held out", "#0072b2"), [Point(last, search.held_out.interval)]),
        Line(Look("Random prompts, held out", "#882255"), [Point(last, search.random.interval)]),
    ]
    y_label = words.AXIS_LABELS.get(search.metric, f"{printable(search.metric)} (%)")
    plot = Plot("The search's progress", "Thousands of tokens spent", y_label, lines)
    note = f"{_title(search)}. Later rounds score fewer prompts on more development rows."
    return Figure(f"search_{printable(search.id)[:12]}", "The scores of each round", [plot], note)
