"""The public names of Dai et al.'s comparison of in-context learning with finetuning."""

from icl_tasks.experiments.dual.log import find_logs
from icl_tasks.experiments.dual.summary import DualResult, analyse

__all__ = ["DualResult", "analyse", "find_logs"]
