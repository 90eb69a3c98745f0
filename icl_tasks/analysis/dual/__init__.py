"""Dai et al.'s comparison of in-context learning with finetuning, from activation logs alone."""

from icl_tasks.analysis.dual.reading import find_logs
from icl_tasks.analysis.dual.summary import DualResult, analyse

__all__ = ["DualResult", "analyse", "find_logs"]
