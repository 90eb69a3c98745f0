"""The old home of these names."""

from icl_tasks.data.example import Dataset, Example
from icl_tasks.experiments.dual.method import Demonstrations as Demonstrations
from icl_tasks.experiments.dual.method import Descent as Descent
from icl_tasks.experiments.dual.method import ZeroShotMethod


def dual_queries_of(dataset: Dataset) -> list[Example]:
    return [dataset.evaluation[i] for i in ZeroShotMethod().query_places(dataset)]
