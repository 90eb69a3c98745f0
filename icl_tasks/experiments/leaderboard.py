"""Ranks models by their score with gold labels, among runs that were measured alike."""

import itertools
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any

from icl_tasks.analysis.caveats import merged
from icl_tasks.analysis.common_data import CommonData, partition
from icl_tasks.analysis.estimator import COLUMNS, Estimate, chance_of, left_out
from icl_tasks.analysis.labels import SettingPairs, printable
from icl_tasks.analysis.runs import VARY, BySubset, Run
from icl_tasks.analysis.series import ABOUT, OF_CHOICE, Arm, Series, preferred_ks
from icl_tasks.analysis.table import Runs
from icl_tasks.experiments.contrasts import GOLD
from icl_tasks.protocol.intervention import intervention_of
from icl_tasks.report import wording as words
from icl_tasks.report.document import Cell, Part, Section, Table, section
from icl_tasks.results.comparable import differences

_GAP = ("gap", "gap_low", "gap_high")


@section("leaderboard", leaderboard=("board", "rank", *ABOUT, *COLUMNS, *_GAP))
def leaderboard(runs: Runs) -> Section:
    boards, unranked, frame, tables, rows = [], [], list[Any](), [], []
    for _, group in itertools.groupby(_entrants(runs), lambda series: series.key[:2]):
        rivals, ranked = list(group), list[Series]()
        for (_, k), common in partition(_measured_alike(rivals), at_least=2):
            board, table, places = _board(k, common)
            boards.append(board)
            tables.append(table)
            frame += [{"board": len(boards)} | place for place in places]
            ranked += common.members
        for series in (series for series in rivals if series not in ranked):
            about, reason = series.about(None), _reason(series, ranked or rivals)
            unranked.append({key: about[key] for key in about if key != "k"} | {"reason": reason})
            rows.append(
                [Cell(series.name, words.heading(series.key, series.key.method)), Cell(reason)]
            )
    tables += [Table("Left out of the leaderboard", ("Model", "Why"), rows)] * bool(rows)
    lead = (
        "Scores with gold labels. A table holds only runs with the same data, examples, seeds, k "
        "and icl_* settings; tokenizer and window may differ. The gap to the first is paired, and "
        "is not corrected for the number of models."
    )
    printed: list[Part] = (
        ["Leaderboard, by the score with gold labels.\n", *tables] if tables else []
    )
    data = {"leaderboard": {"boards": boards, "unranked": unranked}}
    return Section(
        "leaderboard", "Leaderboard", lead, tables, printed, data, {"leaderboard": frame}
    )


def _entrants(runs: Runs) -> list[Series]:
    """Gives the series of intact models, unless they are only one model's ways to prompt."""
    intact = [s for s in runs.ranked if not any(map(intervention_of, s.settings))]
    models = {series.key.without(OF_CHOICE | {VARY})[2:5] for series in intact}
    return intact if min(len(models), len({series.name for series in intact})) > 1 else []


def _measured_alike(
    rivals: Sequence[Series],
) -> Mapping[tuple[SettingPairs, int], Mapping[Series, BySubset]]:
    groups: dict[tuple[SettingPairs, int], dict[Series, BySubset]] = defaultdict(dict)
    for k, series in itertools.product(preferred_ks(*rivals), rivals):
        groups[series.key.settings, k][series] = series.arms.get(Arm(GOLD, k), {})
    return groups


def _board(
    k: int, common: CommonData[Series]
) -> tuple[dict[str, Any], Table, list[dict[str, Any]]]:
    """Ranks some models. Gives the board for JSON, its table, and its rows of the frame."""
    arms = {series: series.arms[Arm(GOLD, k)] for series in common.members}
    # No model may win by leaving the hard examples unanswered.
    scores = {s: Estimate([(1, arms[s])], common.chosen, beside=[*arms.values()]) for s in arms}
    means = {series: round(score.mean, 12) for series, score in scores.items()}
    first, *_ = order = sorted(means, key=lambda series: -means[series])
    every_run = [run for score in scores.values() for run in score.runs]
    beside = [*scores[first].runs, *(run for run in every_run if run.result.unanswered)]
    places, frame, rows = [], [], []
    for series in order:
        score, rank = scores[series], 1 + sum(other > means[series] for other in means.values())
        gap = None if series is first else score.minus(scores[first]).interval
        used = [run.result.scores["k_used"] for run in score.runs if "k_used" in run.result.scores]
        k_used, caveats = (
            fmean(used) if len(used) == len(score.runs) else None,
            score.caveats_beside(beside),
        )
        place = {"rank": rank, "model": series.name, "score": score.interval, "gap": gap}
        places.append(place | {"k_used": k_used, "marks": caveats})
        gaps = dict(zip(_GAP, vars(gap).values() if gap else (), strict=False))
        frame.append(
            series.about(k) | score.row() | gaps | {"rank": rank, "marks": " ".join(caveats)}
        )
        reading = words.verdict(gap, merged([scores[first].caveats, caveats]), "gain", "lower")
        cells = (
            words.score_cell(score.interval),
            words.k_used_cell(k_used),
            words.difference_cell(gap),
        )
        rows.append([Cell(f"{rank}. {series.name}", caveats=caveats), *cells, reading])
    datasets, omitted, chance = (
        scores[first].datasets,
        left_out(arms.values(), common.chosen),
        chance_of(every_run),
    )
    other_ks = sorted(
        {arm.k for series in arms for arm in series.arms if arm.variant == GOLD} - {k}
    )
    note = words.scope_note(words.coverage(datasets, omitted), chance, other_ks)
    if any(run.result.unanswered for run in every_run):
        note += " A call that one model left unanswered is left out of every model's score."
    board = {key: value for key, value in first.about(k).items() if key != "model"}
    board |= {"datasets": datasets, "chance": chance, "places": places}
    headers = ("Model", "Score", "k_used", "Gap to first", "Reading")
    table = Table(words.heading_at(first.key, k), headers, rows, [note], drawn=1, reference=chance)
    return board | {"left_out": omitted, "other_ks": other_ks}, table, frame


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
