"""Ranks models by their score with gold labels, among runs that were measured alike."""

import itertools
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean

from icl_tasks.analysis.effects import average, effect
from icl_tasks.analysis.intervals import Interval, Metric
from icl_tasks.analysis.pairing import ScoreTable, on_common_trials
from icl_tasks.data.example import Kind
from icl_tasks.report.caveats import Caveats, comparison_caveats
from icl_tasks.report.common_data import (
    CommonData,
    by_preference,
    dataset_sizes,
    left_out,
    partition,
)
from icl_tasks.report.experiments import chance_of
from icl_tasks.report.names import printable
from icl_tasks.report.runs import VARY, Run, SettingPairs, Subset
from icl_tasks.report.series import OF_CHOICE, Arm, Series
from icl_tasks.results.comparable import differences

RANKED = "gold_labels"


@dataclass(frozen=True)
class Place:
    rank: int
    model: str
    score: Interval
    gap: Interval | None
    """This model minus the first, paired. None for the first."""
    k_used: float | None
    caveats: Caveats


@dataclass(frozen=True)
class Board:
    kind: Kind
    metric: Metric
    method: str
    k: int
    datasets: Mapping[str, int]
    chance: float | None
    places: tuple[Place, ...]
    left_out: tuple[str, ...]
    other_ks: tuple[int, ...]


@dataclass(frozen=True)
class Unranked:
    model: str
    kind: Kind
    metric: Metric
    method: str
    reason: str


@dataclass(frozen=True)
class Leaderboard:
    boards: tuple[Board, ...] = ()
    unranked: tuple[Unranked, ...] = ()


def leaderboard_of(all_series: Sequence[Series]) -> Leaderboard:
    all_series = [series for series in all_series if "ablate" not in dict(series.key.settings)]
    # One model's ways to choose, order and format demonstrations have sections of their own.
    keys = (series.key.without(OF_CHOICE | {VARY}) for series in all_series)
    entrants = {(key.model, key.settings, key.model_settings) for key in keys}
    if min(len(entrants), len({series.name for series in all_series})) < 2:
        return Leaderboard()
    boards: list[Board] = []
    unranked: list[Unranked] = []
    for (kind, method), found in itertools.groupby(all_series, lambda series: series.key[:2]):
        rivals = list(found)
        parts = list(partition(_alike(rivals), at_least=2))
        boards += [_board(k, common) for (_, k), common in parts]
        ranked = [series for _, common in parts for series in common.members]
        unranked += [
            Unranked(
                series.name, kind, series.key.metric, method, _reason(series, ranked or rivals)
            )
            for series in rivals
            if series not in ranked
        ]
    return Leaderboard(tuple(boards), tuple(unranked))


def _alike(
    rivals: Sequence[Series],
) -> dict[tuple[SettingPairs, int], dict[Series, Mapping[Subset, Run]]]:
    groups: dict[tuple[SettingPairs, int], dict[Series, Mapping[Subset, Run]]] = defaultdict(dict)
    for k in by_preference(k for series in rivals for k in series.ks):
        for series in rivals:
            groups[series.key.settings, k][series] = series.arms.get(Arm(RANKED, k), {})
    return groups


def _board(k: int, common: CommonData[Series]) -> Board:
    subsets, arms = common.chosen, {s: s.arms[Arm(RANKED, k)] for s in common.members}
    by_model = {series.name: [arm[subset] for subset in subsets] for series, arm in arms.items()}
    # No model may win by leaving the hard examples unanswered.
    paired = (on_common_trials([arm[subset].score for arm in arms.values()]) for subset in subsets)
    scores = dict(zip(by_model, zip(*paired, strict=True), strict=True))
    means = {name: round(fmean(score.mean for score in own), 12) for name, own in scores.items()}
    order = sorted(means, key=lambda name: -means[name])
    ranks = {name: 1 + sum(other > means[name] for other in means.values()) for name in order}
    places = tuple(_place(ranks[name], name, order[0], by_model, scores) for name in order)
    other_ks = sorted({a.k for s in arms for a in s.arms if a.variant == RANKED} - {k})
    key = common.members[0].key
    return Board(
        *(key.kind, key.metric, key.method, k),
        dataset_sizes(subsets),
        chance_of([run for runs in by_model.values() for run in runs]),
        places,
        left_out(arms.values(), subsets),
        tuple(other_ks),
    )


def _place(
    rank: int,
    name: str,
    first: str,
    by_model: Mapping[str, Sequence[Run]],
    scores: Mapping[str, Sequence[ScoreTable]],
) -> Place:
    runs = by_model[name]
    pairs = {
        run.subset.dataset: {"ours": ours, "first": theirs}
        for run, ours, theirs in zip(runs, scores[name], scores[first], strict=True)
    }
    gap = None if name == first else effect({"ours": 1, "first": -1}, pairs).average
    used = [run.result.scores["k_used"] for run in runs if "k_used" in run.result.scores]
    score = average(list(scores[name]))
    k_used = fmean(used) if len(used) == len(runs) else None
    unanswered = (run for own in by_model.values() for run in own if run.result.unanswered)
    caveats = comparison_caveats(runs, (*by_model[first], *unanswered))
    return Place(rank, name, score, gap, k_used, caveats)


def _reason(series: Series, rivals: Sequence[Series]) -> str:
    """Says how a series differs from the rival that comes nearest."""
    if not (ours := _ranked_runs(series)):
        return f"it has no {RANKED} result"
    causes = [
        (differences(mine.result, theirs.result), rival.name)
        for rival in rivals
        if rival is not series
        for theirs, mine in itertools.product(_ranked_runs(rival), ours)
        if mine.subset.dataset == theirs.subset.dataset
    ]
    if not causes:
        return f"no other model has a {RANKED} result on its datasets"
    found, rival = min(causes, key=lambda cause: len(cause[0]))
    if not found:
        return "it lacks too many of the datasets that the others share"
    if any(cause.startswith("chat_template is") for cause in found):
        if "chat_template" in dict(series.key.settings):
            return f"it has a chat template, and {rival} has none"
        return f"it has no chat template, and {rival} has one"
    said = "; ".join(re.sub(r"^(\w+)_sha256 is .*", r"its \1 is not as", cause) for cause in found)
    return f"{printable(said)} for {rival}"


def _ranked_runs(series: Series) -> list[Run]:
    return [e for arm, of in series.arms.items() if arm.variant == RANKED for e in of.values()]
