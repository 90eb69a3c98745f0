"""Moved to `icl_tasks.study.arguments`."""

from icl_tasks.study.arguments import parse_pairs

__all__ = ["parse_pairs"]
