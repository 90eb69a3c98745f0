"""The gate of `icl-eval check`: results become checks, each gets a status, and those a summary."""

from icl_tasks.study.gate.checks import Check, Thresholds, against_baseline, against_thresholds
from icl_tasks.study.gate.releases import of_model
from icl_tasks.study.gate.status import Allowance, judge, passed
from icl_tasks.study.gate.summary import summarise

__all__ = [
    "Allowance",
    "Check",
    "Thresholds",
    "against_baseline",
    "against_thresholds",
    "judge",
    "of_model",
    "passed",
    "summarise",
]
