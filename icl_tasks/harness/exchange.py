"""Keeps the trials of one run between the sending of their requests and the replies."""

import hashlib
import json
from collections import ChainMap
from collections.abc import MutableMapping, Sequence
from typing import Any

from icl_tasks.errors import IclError
from icl_tasks.harness.back_end import NO_ECHO, running_back_end
from icl_tasks.protocol.experiment import Trial
from icl_tasks.protocol.generation import Generation
from icl_tasks.protocol.outcome import Outcome
from icl_tasks.protocol.replies import CUT_OFF, MOST_UNANSWERED, too_many_unanswered
from icl_tasks.protocol.tokens import Request


class Exchange:
    """The trials of each document. A request that many share goes with the first that needs it."""

    def __init__(self) -> None:
        self._trials: dict[int, list[Trial]] = {}
        self._sent: dict[int, list[Request]] = {}
        self._shared: dict[Request, Any] = {}

    def send(self, index: int, trials: list[Trial]) -> list[Request]:
        """Keeps a document's trials, and gives the requests to send for it."""
        new = dict.fromkeys(r for trial in trials for r in trial.shared if r not in self._shared)
        self._shared |= new
        self._trials[index] = trials
        self._sent[index] = [*(request for trial in trials for request in trial.requests), *new]
        return self._sent[index]

    def judge(self, index: int, results: Sequence[Any]) -> list[tuple[Trial, Outcome]]:
        """Judges a document's trials. Documents have to come in the order that they were sent."""
        replies: MutableMapping[Request, Any] = dict(zip(self._sent[index], results, strict=True))
        if shared := self._shared:
            shared |= {request: reply for request, reply in replies.items() if request in shared}
            replies = ChainMap(replies, shared)
        return [(trial, trial.judge(replies)) for trial in self._trials[index]]


def requests_sha256(trials: Sequence[Trial]) -> str:
    """Hashes the texts of all that the trials ask. A prefix that they share is read once."""
    requests = [r for t in trials for r in t.requests] + [r for t in trials for r in t.shared]
    texts = [(r.prefix.sha256(r.rest), r.arguments[1]) for r in requests]
    return hashlib.sha256(json.dumps(texts).encode()).hexdigest()


def check_replies(task: str, instances: Sequence[Any]) -> None:
    """Fails a task whose replies can give no score. Each process calls it with its requests."""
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
