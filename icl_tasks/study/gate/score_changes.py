"""How far a score has moved from a baseline or a threshold, and how much of that may be noise."""

from collections.abc import Sequence

from icl_tasks.analysis.intervals import Metric, Scale, Uncertainty, seed_means
from icl_tasks.analysis.one_class import became_one_class, f1_beyond_one_class
from icl_tasks.analysis.pairing import PairedSum, ScoreTable, over_datasets, paired_sum, score_of
from icl_tasks.results.result import TaskResult

Pair = tuple[TaskResult, TaskResult, Metric]
"""A result, its baseline, and the metric to compare."""


def compared_scores(new: TaskResult, old: TaskResult, metric: Metric) -> list[ScoreTable]:
    """Gives the two scores on the trials that both answered, where predictions tell which."""
    return [score for _, score in _difference(new, old, metric).terms]


def change(new: TaskResult, old: TaskResult, metric: Metric) -> Uncertainty:
    """Gives new minus old: paired if both have predictions, and else as if independent."""
    if (difference := _difference(new, old, metric)).table is not None:
        return difference.uncertainty
    return _from_summaries(difference.mean, [new, old], metric, difference.scale)


def margin(result: TaskResult, metric: Metric, threshold: float) -> Uncertainty:
    """Gives the score minus the threshold."""
    if (score := score_of(result, metric)).table is not None:
        return paired_sum([1], [score], -threshold).uncertainty
    return _from_summaries(score.mean, [result], metric, score.scale).plus(-threshold)


def mean_change(pairs: Sequence[Pair]) -> Uncertainty | None:
    """Averages over tasks. None unless all can be paired, over one list of seeds or one seed."""
    if len({new.record.icl_seeds for new, _, _ in pairs if len(new.record.icl_seeds) > 1}) > 1:
        return None
    differences = [_difference(*pair) for pair in pairs]
    return None if any(term.table is None for term in differences) else over_datasets(differences)


def newly_one_class(new: TaskResult, old: TaskResult) -> bool:
    """Says whether a classifier answers one class where its baseline did not."""
    if not all("macro_f1" in result.scores for result in (new, old)):
        return False
    if new.predictions and old.predictions:
        return became_one_class(new.predictions, old.predictions, new.record.classes)
    if not ((classes := new.record.classes) and "acc" in new.scores and "acc" in old.scores):
        return False
    now, before = (
        f1_beyond_one_class(r.scores["acc"], r.scores["macro_f1"], classes) for r in (new, old)
    )
    # With two even classes, 5% of other predictions add at most 0.18.
    return now < 1e-6 and before > 0.2


def _difference(new: TaskResult, old: TaskResult, metric: Metric) -> PairedSum:
    return paired_sum([1, -1], [score_of(new, metric), score_of(old, metric)])


def _from_summaries(
    mean: float, results: Sequence[TaskResult], metric: Metric, scale: Scale
) -> Uncertainty:
    """Takes standard errors apart again, since the part from a few seeds is the less certain."""
    if any(f"{metric}_stderr" not in result.scores for result in results):
        return Uncertainty.unknown(mean)
    total = sum(result.scores[f"{metric}_stderr"] ** 2 for result in results)
    among_seeds = sum(result.scores.get(f"{metric}_sd", 0) ** 2 for result in results)
    count = len(results[0].record.icl_seeds) or 1
    part, examples = max(total - among_seeds / count, 0), results[0].example_count
    return Uncertainty(
        seed_means(mean, among_seeds, count), part, examples - 1, part, examples, scale
    )
