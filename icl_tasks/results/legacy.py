"""Reads what the files of earlier releases held in other ways than today's do."""

import numpy as np

from icl_tasks.results.result import SEED_BY_EXAMPLE, Array


def axes_of(method: str | None) -> tuple[str, ...]:
    """Formats 1 and 2 do not name their axes."""
    return ("point", "repeat") if method == "curve" else SEED_BY_EXAMPLE


def arrays_of(blocks: list[int] | None, shape: tuple[int, ...]) -> dict[str, Array]:
    """Format 2 has one array, the block that each seed chose for its task vector."""
    if blocks is None:
        return {}
    return {"block": Array(SEED_BY_EXAMPLE, np.broadcast_to(np.array(blocks)[:, None], shape))}
