"""The requests of one call of `loglikelihood`, in the order of their prefix tree."""

import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from lm_eval.api.instance import Instance

from model_adapters.encoding import RequestEncoder
from model_adapters.sequences import Result, Scored

_PLAIN_CHUNK = 2048  # requests that hf's own path tokenises at a time


class Workload:
    """The distinct requests, sorted. A key is an index into `copies`, which holds their places.

    A request is tokenised only when its turn comes.
    """

    def __init__(self, lm: Any, requests: Sequence[Instance]) -> None:
        self._lm, self._requests, self._encoder = lm, requests, RequestEncoder(lm)
        self._window: int = lm.max_length
        pairs = [request.args for request in requests]
        order = sorted(range(len(pairs)), key=pairs.__getitem__)
        self.copies = [list(same) for _, same in itertools.groupby(order, key=pairs.__getitem__)]
        self.keys = range(len(self.copies))

    def request(self, key: int) -> Instance:
        return self._requests[self.copies[key][0]]

    def instances(self, key: int) -> list[Instance]:
        return [self._requests[index] for index in self.copies[key]]

    def answers(self, results: Iterable[Result]) -> list[tuple[float, bool]]:
        """In the order of the requests."""
        found = {i: (total, greedy) for key, total, greedy in results for i in self.copies[key]}
        return [found[index] for index in range(len(self._requests))]

    def sequence(self, key: int) -> Scored:
        before, scored = self._encode(key)
        return Scored(key, (before + scored)[-(self._window + 1) :], len(scored))  # hf's own cut

    def most_characters(self) -> int:
        return max(self.keys, key=lambda key: sum(map(len, self.request(key).args)))

    def plainly(self, keys: Sequence[int]) -> Iterator[Result]:
        """On `hf`'s own path."""
        for start in range(0, len(keys), _PLAIN_CHUNK):
            # hf misplaces a continuation that shares its logits with a longer one.
            by_length: defaultdict[int, dict[int, Any]] = defaultdict(dict)
            for key in keys[start : start + _PLAIN_CHUNK]:
                before, scored = self._encode(key)
                by_length[len(scored)][key] = (None, before, scored)
            for chunk in by_length.values():
                answers = self._lm._loglikelihood_tokens(list(chunk.values()), disable_tqdm=True)
                yield from (Result(key, *found) for key, found in zip(chunk, answers, strict=True))

    def _encode(self, key: int) -> tuple[list[int], list[int]]:
        before, scored = self._encoder(self.request(key))
        for instance in self.instances(key):
            self._encoder.check_agreement(instance, len(before), len(scored))
        return before, scored
