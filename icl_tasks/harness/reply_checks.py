"""Fails a task whose replies, taken together, can give no score."""

from collections.abc import Sequence
from typing import Any

from icl_tasks.errors import IclError
from icl_tasks.harness.back_end import NO_ECHO, running_back_end
from icl_tasks.protocol.generation import Generation
from icl_tasks.protocol.replies import CUT_OFF, MOST_UNANSWERED, too_many_unanswered


def check_replies(task: str, instances: Sequence[Any]) -> None:
    """Every process calls this with its own requests, once they have their replies."""
    first = instances[0]
    if isinstance(first.request, Generation):
        causes = [getattr(instance.resps[0], "unanswered", "") for instance in instances]
        causes, total = list(filter(None, causes)), len(causes)
        count, total = _of_all_processes([len(causes), total])
        if count > MOST_UNANSWERED * total:
            share, is_fixed = f"{count} of its {total} calls", first.request.writing.room_is_fixed
            raise too_many_unanswered(task, causes or [CUT_OFF], share, is_fixed)
    # Only one option can be certain. A --use_cache file may hold scores that say otherwise.
    has_options = first.request_type == "loglikelihood" and len(first.doc["options"]) > 1
    if has_options and not any(instance.resps[0][0] for instance in instances):
        raise IclError(f"Every log-likelihood of {task} is 0. {NO_ECHO}")


def _of_all_processes(counts: list[int]) -> list[int]:
    lm = running_back_end()
    if lm is None or lm.world_size == 1:
        return counts
    import torch

    gathered = lm.all_gather(torch.tensor(counts, device=lm.device))
    return list(gathered.reshape(lm.world_size, -1).sum(0).tolist())
