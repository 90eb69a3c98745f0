"""The requests of one call of `loglikelihood`, in the order of their prefix tree."""

import itertools
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import Any

from lm_eval.api.instance import Instance

from icl_tasks.experiments.task_vectors import Marked
from icl_tasks.harness.instance import IclInstance
from model_adapters.encoding import RequestEncoder
from model_adapters.engine.sequences import Likelihood, Patch, TokenSequence

_PLAIN_CHUNK = 2048  # requests that hf's own path tokenises at a time

Answer = tuple[float, bool]
"""The log-likelihood, and whether the continuation is the greedy one."""


def in_groups(
    answer: Callable[[list[Any], Any], Iterable[Any]],
    requests: Sequence[Any],
    keys: Iterable[Hashable],
) -> list[Any]:
    """Calls `answer` on the requests of each key and that key, and puts the replies in order."""
    places = defaultdict(list)
    for place, key in enumerate(keys):
        places[key].append(place)
    replies: dict[int, Any] = {}
    for key, group in places.items():
        replies |= zip(group, answer([requests[place] for place in group], key), strict=True)
    return [replies[place] for place in range(len(requests))]


class Workload:
    """The distinct requests, sorted. A key is an index into `copies`, which holds their places.

    `patches` has each request's patch, if any has one. Equal texts under different patches are
    different requests. A request is tokenised only when its turn comes.
    """

    def __init__(
        self, lm: Any, requests: Sequence[Instance], patches: Sequence[Patch | None] = ()
    ) -> None:
        self._lm, self._requests, self._encode = lm, requests, RequestEncoder(lm)
        self._window: int = lm.max_length
        self._patches = patches or [None] * len(requests)
        self.has_patches = any(patch is not None for patch in patches)
        identity = _sort_keys(requests, self._patches).__getitem__
        order = sorted(range(len(requests)), key=identity)
        self.copies = [list(same) for _, same in itertools.groupby(order, key=identity)]
        self.keys = range(len(self.copies))

    def request(self, key: int) -> Instance:
        return self._requests[self.copies[key][0]]

    def instances(self, key: int) -> list[Any]:
        return [self._requests[index] for index in self.copies[key]]

    def answers(self, results: Iterable[Likelihood]) -> list[Answer]:
        """The harness's answer for each request, in their order."""
        replies = {i: (total, greedy) for key, total, greedy in results for i in self.copies[key]}
        return [replies[index] for index in range(len(self._requests))]

    def sequence(self, key: int) -> TokenSequence:
        """Tokenises a request for the engine."""
        tokens, count = self._encode(self.instances(key))
        if len(tokens) > self._window + 1:
            tokens = tokens[-(self._window + 1) :]  # hf's own cut
        patch = self._patches[self.copies[key][0]]
        request = getattr(self.request(key), "request", None)
        answer = request.answer_tokens if isinstance(request, Marked) else None
        return TokenSequence(key, tokens, count, patch, answer)

    def most_characters(self) -> int:
        """The key of the request with the longest text."""
        return max(self.keys, key=lambda key: sum(map(len, self.request(key).args)))

    def plainly(self, keys: Sequence[int]) -> Iterator[Likelihood]:
        """Scores these requests on `hf`'s own path."""
        for start in range(0, len(keys), _PLAIN_CHUNK):
            # hf misplaces a continuation that shares its logits with a longer one.
            by_length: defaultdict[int, dict[int, Any]] = defaultdict(dict)
            for key in keys[start : start + _PLAIN_CHUNK]:
                tokens, count = self._encode(self.instances(key))
                by_length[count][key] = (None, list(tokens[:-count]), list(tokens[-count:]))
            for chunk in by_length.values():
                answers = self._lm._loglikelihood_tokens(list(chunk.values()), disable_tqdm=True)
                for key, answer in zip(chunk, answers, strict=True):
                    yield Likelihood(key, *answer)


def _sort_keys(requests: Sequence[Instance], patches: Sequence[Patch | None]) -> list[Any]:
    """Keys that sort requests by their text. A number stands for a prefix, and one for a patch."""
    parts = [
        (r.request.prefix.text, r.request.rest) if isinstance(r, IclInstance) else ("", r.args[0])
        for r in requests
    ]
    rank = {text: number for number, text in enumerate(sorted({prefix for prefix, _ in parts}))}
    numbers = {patch: number for number, patch in enumerate(dict.fromkeys(patches))}
    return [
        (rank[prefix], rest, numbers[patch], request.args[1])
        for (prefix, rest), request, patch in zip(parts, requests, patches, strict=True)
    ]
