"""Says which metric scores each kind of dataset, and what both are called."""

from collections.abc import Mapping
from typing import Protocol

from icl_tasks.analysis.intervals import Metric
from icl_tasks.data.example import Kind

KINDS: Mapping[Kind, str] = {
    "classification": "Classification",
    "multiple_choice": "Multiple choice",
    "free_answer": "Free answers",
}
METRICS: Mapping[Metric, str] = {"macro_f1": "macro-F1", "acc": "accuracy"}


class Measured(Protocol):
    """Anything that holds scores of one kind of dataset, in one metric."""

    @property
    def kind(self) -> Kind: ...

    @property
    def metric(self) -> Metric: ...


def heading(measured: Measured, *more: str) -> str:
    return ", ".join((f"{KINDS[measured.kind]} ({METRICS[measured.metric]})", *more))


def axis_label(metric: Metric) -> str:
    name = METRICS[metric]
    return f"{name[0].upper()}{name[1:]} (%)"
