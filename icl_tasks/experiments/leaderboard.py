"""Ranks models by their score with gold labels, among runs that were measured alike."""

import itertools
import re
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

from icl_tasks.analysis.caveats import Caveats, merged
from icl_tasks.analysis.common_data import CommonData, partition
from icl_tasks.analysis.contrasts import GOLD
from icl_tasks.analysis.estimator import COLUMNS, Estimate, chance_of, left_out
from icl_tasks.analysis.intervals import Interval, ends
from icl_tasks.analysis.labels import SettingPairs, printable
from icl_tasks.analysis.runs import SEEDS, VARY, BySubset, Run, outgrown
from icl_tasks.analysis.series import ABOUT, OF_CHOICE, Arm, Series, preferred_ks
from icl_tasks.analysis.table import Runs
from icl_tasks.protocol.intervention import intervention_of
from icl_tasks.report import wording as words
from icl_tasks.report.document import Cell, Part, Section, Table, section
from icl_tasks.results.comparable import differences


class Place(NamedTuple):
    """A model's place on a board, as `report.json` has it."""

    rank: int
    model: str
    score: Interval
    gap: Interval | None
    k_used: float | None
    marks: Caveats


class Board:
    """The ranking of some models at one k."""

    def __init__(self, k: int, common: CommonData[Series]) -> None:
        arms = {series: series.arms[Arm(GOLD, k)] for series in common.members}
        # No model may win by leaving the hard examples unanswered.
        scores = {s: Estimate([(1, arms[s])], common.chosen, beside=[*arms.values()]) for s in arms}
        means = {series: round(score.mean, 12) for series, score in scores.items()}
        self.scores = {s: scores[s] for s in sorted(means, key=lambda series: -means[series])}
        self.k, (self.first, best) = k, next(iter(self.scores.items()))
        every_run = [run for score in scores.values() for run in score.runs]
        self.unanswered = [run for run in every_run if run.result.unanswered]
        self.datasets, self.chance = best.datasets, chance_of(every_run)
        self.left_out = left_out(arms.values(), common.chosen)
        self.other_ks = sorted({arm.k for s in arms for arm in s.arms if arm.variant == GOLD} - {k})
        self.places = []
        for series, score in self.scores.items():
            rank = 1 + sum(other > means[series] for other in means.values())
            gap = None if score is best else score.minus(best).interval
            caveats = score.caveats_beside(best.runs + self.unanswered)
            k_used = score.stated("k_used")
            self.places.append(Place(rank, series.name, score.interval, gap, k_used, caveats))

    def as_json(self) -> dict[str, Any]:
        basis = {key: vars(self)[key] for key in ("datasets", "chance", "left_out", "other_ks")}
        return self.first.about(self.k, without=["model"]) | basis | {"places": self.places}

    def rows(self, number: int) -> list[dict[str, Any]]:
        return [
            series.about(self.k)
            | score.row()
            | {"board": number, "rank": place.rank, "marks": " ".join(place.marks)}
            | ends("gap", place.gap)
            for (series, score), place in zip(self.scores.items(), self.places, strict=True)
        ]

    def table(self) -> Table:
        rows = [
            [
                Cell(f"{rank}. {model}", caveats=marks),
                words.score_cell(score),
                words.k_used_cell(k_used),
                words.difference_cell(gap),
                words.verdict(gap, merged([self.places[0].marks, marks]), "gain", "lower"),
            ]
            for rank, model, score, gap, k_used, marks in self.places
        ]
        covered = words.coverage(self.datasets, self.left_out)
        note = words.scope_note(covered, self.chance, self.other_ks)
        if self.unanswered:
            note += " A call that one model left unanswered is left out of every model's score."
        title = words.heading_at(self.first.key, self.k)
        headers = ("Model", "Score", "k_used", "Gap to first", "Reading")
        return Table(title, headers, rows, [note], drawn=1, reference=self.chance)


@section("leaderboard", leaderboard=("board", "rank", *ABOUT, *COLUMNS, *ends("gap", None)))
def leaderboard(runs: Runs) -> Section:
    boards, reasons = [], dict[Series, str]()
    for _, group in itertools.groupby(_entrants(runs), lambda series: series.key.measure):
        rivals, ranked = list(group), list[Series]()
        alike = defaultdict[tuple[SettingPairs, int], dict[Series, BySubset]](dict)
        for k, series in itertools.product(preferred_ks(*rivals), rivals):
            alike[series.key.settings, k][series] = series.arms.get(Arm(GOLD, k), {})
        for (_, k), common in partition(alike, at_least=2):
            if not outgrown(run for series in common.members for run in _gold_runs(series)):
                boards.append(Board(k, common))
                ranked += common.members
        ranked_in_part = {run.whole for series in ranked for run in _gold_runs(series)}
        for series in (series for series in rivals if series not in ranked):
            if ranked_in_part.isdisjoint(gold := _gold_runs(series)) and not outgrown(gold):
                reasons[series] = _reason(series, ranked or rivals)
    tables = [board.table() for board in boards]
    if reasons:
        names = (Cell(s.name, words.heading(s.key, s.key.method)) for s in reasons)
        cells = [[name, Cell(why)] for name, why in zip(names, reasons.values(), strict=True)]
        tables.append(Table("Left out of the leaderboard", ("Model", "Why"), cells))
    lead = (
        "Scores with gold labels. A table holds only runs with the same data, examples, seeds, k "
        "and icl_* settings; tokenizer and window may differ. The gap to the first is paired, and "
        "is not corrected for the number of models."
    )
    printed: list[Part] = ["Leaderboard, by the score with gold labels.\n"] if tables else []
    unranked = [s.about(None, without=["k"]) | {"reason": why} for s, why in reasons.items()]
    data = {"leaderboard": {"boards": [board.as_json() for board in boards], "unranked": unranked}}
    frames = {"leaderboard": [row for n, board in enumerate(boards, 1) for row in board.rows(n)]}
    return Section("leaderboard", "Leaderboard", lead, tables, [*printed, *tables], data, frames)


def _entrants(runs: Runs) -> list[Series]:
    """Gives the series of intact models, unless they are only one model's ways to prompt."""
    intact = [s for s in runs.ranked if not any(map(intervention_of, s.settings))]
    models = {series.key.without(OF_CHOICE | {VARY, SEEDS})[2:5] for series in intact}
    return intact if min(len(models), len({series.name for series in intact})) > 1 else []


def _reason(series: Series, rivals: Sequence[Series]) -> str:
    """Says how a series differs from the rival that comes nearest."""
    if not (runs := _gold_runs(series)):
        return f"it has no {GOLD} result"
    causes = [
        (differences(run.result, other.result), rival.name)
        for rival in rivals
        if rival is not series
        for other, run in itertools.product(_gold_runs(rival), runs)
        if run.subset.dataset == other.subset.dataset
    ]
    if not causes:
        return f"no other model has a {GOLD} result on its datasets"
    phrases, rival = min(causes, key=lambda cause: len(cause[0]))
    if not phrases:
        return "it lacks too many of the datasets that the others share"
    if any(phrase.startswith("chat_template is") for phrase in phrases):
        if "chat_template" in series.settings:
            return f"it has a chat template, and {rival} has none"
        return f"it has no chat template, and {rival} has one"
    said = "; ".join(re.sub(r"^(\w+)_sha256 is .*", r"its \1 is not as", text) for text in phrases)
    return f"{printable(said)} for {rival}"


def _gold_runs(series: Series) -> list[Run]:
    return [run for run in series.runs if run.variant == GOLD]
