"""Moved to `icl_tasks.experiments.ablation`."""

from icl_tasks.experiments.ablation import HeadShare, parse_ablate

__all__ = ["HeadShare", "parse_ablate"]
