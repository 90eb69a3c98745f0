"""Keeps the trials of one run between the sending of their requests and the replies."""

import hashlib
import json
from collections import ChainMap
from collections.abc import MutableMapping, Sequence
from typing import Any

from icl_tasks.protocol.experiment import Trial
from icl_tasks.protocol.outcome import Outcome
from icl_tasks.protocol.tokens import Request


class Exchange:
    """The trials of each document. A request that many share goes with the first that needs it."""

    def __init__(self) -> None:
        self.trials: dict[int, list[Trial]] = {}
        self._sent: dict[int, list[Request]] = {}
        self._shared: dict[Request, Any] = {}

    def send(self, index: int, trials: list[Trial]) -> list[Request]:
        """Keeps a document's trials, and gives the requests to send for it."""
        new = dict.fromkeys(r for trial in trials for r in trial.shared if r not in self._shared)
        self._shared |= new
        self.trials[index] = trials
        self._sent[index] = [*(request for trial in trials for request in trial.requests), *new]
        return self._sent[index]

    def judge(self, index: int, results: Sequence[Any]) -> list[Outcome]:
        """Judges a document's trials. Documents have to come in the order that they were sent."""
        replies: MutableMapping[Request, Any] = dict(zip(self._sent[index], results, strict=True))
        if shared := self._shared:
            shared |= {request: reply for request, reply in replies.items() if request in shared}
            replies = ChainMap(replies, shared)
        return [trial.judge(replies) for trial in self.trials[index]]


def requests_sha256(trials: Sequence[Trial]) -> str:
    """Hashes the texts of all that the trials ask. A prefix that they share is read once."""
    requests = [r for t in trials for r in t.requests] + [r for t in trials for r in t.shared]
    texts = [(r.prefix.sha256(r.rest), r.arguments[1]) for r in requests]
    return hashlib.sha256(json.dumps(texts).encode()).hexdigest()
