"""Scores token sequences by the cheapest exact calls that a server has."""

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, suppress
from functools import cached_property, partial
from itertools import groupby, islice, pairwise
from statistics import fmean
from typing import Any

from icl_tasks.errors import IclError, warn_once
from icl_tasks.harness.api_calls import MALFORMED, Caller
from icl_tasks.harness.back_end import NO_ECHO
from model_adapters.engine.sequences import Likelihood, TokenSequence
from model_adapters.server import calls
from model_adapters.server.discovery import SAMPLE
from model_adapters.server.sending import answers

_MOST_OPTIONS = 128  # vLLM 0.32 takes no more `logprob_token_ids`
_CALL_COST = 128  # in tokens: the server's work on any call, and the end of a block that it lacks
# Shorter than a block of any cache: an older vLLM must not find the probe there.
_PROBE_TOKENS, _PROBE_SCORED = 7, 3
_PROBE_TOLERANCE = 0.25  # nats a token, which leaves room for half precision


class Scorer:
    """Scores on the server of `lm`, a `ServerLM`."""

    def __init__(self, lm: Any) -> None:
        self._lm = lm

    def score(self, sequences: Iterable[TokenSequence]) -> Iterator[Likelihood]:
        """Yields each result when it is complete. Sorted sequences make the best use of a cache."""
        lm, counts = self._lm, dict[int, int]()
        tokens: defaultdict[int, list[Likelihood]] = defaultdict(list)

        def every_call() -> Iterator[calls.Call]:
            for _, same in groupby(sequences, key=lambda s: tuple(s.tokens[: -s.count])):
                while group := list(islice(same, _MOST_OPTIONS)):
                    counts.update((sequence.key, sequence.count) for sequence in group)
                    yield from self._cheapest(group)(lm.served, group)

        with closing(answers(lm.caller, lm.url, every_call(), lm._concurrent)) as each:
            for token in (token for answer in each for token in answer):
                tokens[token.key].append(token)
                if len(tokens[token.key]) == counts[token.key]:
                    del counts[token.key]
                    _, logprobs, greedy = zip(*tokens.pop(token.key), strict=True)
                    yield Likelihood(token.key, sum(logprobs), all(greedy))

    def _cheapest(self, group: Sequence[TokenSequence]) -> calls.Kind:
        """Chooses the kind of call for sequences that have one context."""
        paths = pairwise([(), *sorted(tuple(s.tokens[-s.count : -1]) for s in group)])
        nodes = 1 + sum(len(b) - len(os.path.commonprefix([a, b])) for a, b in paths)  # noqa: RUF071
        shared = sum(_CALL_COST + sequence.count for sequence in group)
        costs: dict[calls.Kind, int] = {
            calls.next_token: nodes * _CALL_COST,
            calls.vllm_continuation: shared,
            calls.sglang_continuation: shared,
            calls.echo: shared + len(group) * group[0].first_read,
        }
        kind = min(self._kinds, key=costs.__getitem__)
        if kind is calls.echo and group[0].first_read > _CALL_COST:
            which = "long continuations, such as channel's" if self._kinds[:-1] else "any task"
            warn_once(
                f"This server cannot use its prefix cache to score {which}, so it computes those "
                "prompts whole. SGLang can, and so can vLLM 0.36 with --enable-scale-out."
            )
        return kind

    @cached_property
    def _kinds(self) -> list[calls.Kind]:
        """The kinds of call that give the scores of `echo` on a short text, and lastly that."""
        if not (expected := self._probe(calls.echo)):
            raise IclError(NO_ECHO)
        kinds: list[calls.Kind] = []
        for kind in (calls.next_token, calls.vllm_continuation, calls.sglang_continuation):
            with suppress(IclError):  # it rejects such a call, or answers it with no score
                errors = [abs(a - b) for a, b in zip(self._probe(kind), expected, strict=False)]
                if errors and fmean(errors) < _PROBE_TOLERANCE:
                    kinds.append(kind)
        return [*kinds, calls.echo]

    def _probe(self, kind: calls.Kind) -> list[float]:
        """Some tokens' log-probabilities. There are none if the server ignores a field."""
        lm, caller = self._lm, Caller(self._lm)  # its tokens are not counted with the task's
        tokens = lm.tok_encode(SAMPLE)[:_PROBE_TOKENS]
        probes = list(kind(lm.served, [TokenSequence(0, tokens, _PROBE_SCORED)]))

        def read(call: calls.Call, answer: Any) -> list[float]:
            try:
                return [token.loglikelihood for token in call.read(answer)]
            except IclError:
                raise
            except MALFORMED:
                return []

        logprobs = [caller.send(lm.url + c.path, c.body, partial(read, c)) for c in probes]
        return [value for values in logprobs for value in values] if all(logprobs) else []
