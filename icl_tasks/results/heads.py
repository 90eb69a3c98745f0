"""Moved to `icl_tasks.experiments.ablation`."""

from icl_tasks.experiments.ablation import (
    FILE_NAME,
    HeadScores,
    heads_of_share,
    heads_path,
    ranked_heads,
    read_heads,
    store_heads,
)

__all__ = [
    "FILE_NAME",
    "HeadScores",
    "heads_of_share",
    "heads_path",
    "ranked_heads",
    "read_heads",
    "store_heads",
]
