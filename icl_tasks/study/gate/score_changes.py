"""How far a score has moved from a baseline or a threshold, and how much of that may be noise."""

from collections.abc import Sequence

from icl_tasks.analysis.intervals import Metric, Uncertainty, seed_means
from icl_tasks.analysis.one_class import became_one_class, f1_beyond_one_class
from icl_tasks.analysis.pairing import PairedSum, over_datasets, paired_sum, score_of
from icl_tasks.results.result import TaskResult

Pair = tuple[TaskResult, TaskResult, Metric]
"""A result, its baseline, and the metric to compare."""


def difference(new: TaskResult, old: TaskResult, metric: Metric) -> PairedSum:
    """Gives new minus old, on the trials that both answered, where predictions tell which."""
    return paired_sum([1, -1], [score_of(new, metric), score_of(old, metric)])


def margin(result: TaskResult, metric: Metric, threshold: float) -> Uncertainty:
    """Gives the score minus the threshold."""
    return noise_of(paired_sum([1], [score_of(result, metric)]), metric, result).plus(-threshold)


def noise_of(total: PairedSum, metric: Metric, *results: TaskResult) -> Uncertainty:
    """Gives a sum of the results' scores: paired if all have predictions, else as if independent.

    Standard errors are then taken apart again, since the part from a few seeds is the less certain.
    """
    if total.table is not None or any(f"{metric}_stderr" not in r.scores for r in results):
        return total.uncertainty
    variance = sum(result.scores[f"{metric}_stderr"] ** 2 for result in results)
    among_seeds = sum(result.scores.get(f"{metric}_sd", 0) ** 2 for result in results)
    count = len(results[0].record.icl_seeds) or 1
    part, examples = max(variance - among_seeds / count, 0), results[0].example_count
    by_seed = seed_means(total.mean, among_seeds, count)
    return Uncertainty(by_seed, part, examples - 1, part, examples, total.scale)


def mean_change(pairs: Sequence[Pair]) -> Uncertainty | None:
    """Averages over tasks. None unless all can be paired, over one list of seeds or one seed."""
    differences = [difference(*pair) for pair in pairs]
    seeds = {new.record.icl_seeds for new, _, _ in pairs if len(new.record.icl_seeds) > 1}
    can_pair = len(seeds) < 2 and all(term.table is not None for term in differences)
    return over_datasets(differences) if can_pair else None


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
