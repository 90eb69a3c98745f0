"""The requests of one `loglikelihood` call, in the order of their prefix tree, as `hf`'s tokens."""

import itertools
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cache
from typing import Any

from lm_eval.api.instance import Instance

from icl_tasks.errors import IclError
from icl_tasks.experiments.dual.experiment import DualRequest
from icl_tasks.experiments.vectors import Marked
from icl_tasks.harness.instance import IclInstance
from icl_tasks.harness.piecewise import Piecewise
from icl_tasks.harness.tokenizer import HarnessTokenizer
from icl_tasks.protocol.tokens import Request
from model_adapters.engine.sequences import Likelihood, Patch, Prefixed, TokenSequence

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

    `patches` has each request's patch, if any has one. Equal texts under different patches or
    masks are different requests. A request is tokenised only when its turn comes.
    """

    def __init__(
        self, lm: Any, requests: Sequence[Instance], patches: Sequence[Patch | None] = ()
    ) -> None:
        self._lm, self._requests = lm, requests
        self._encode = Piecewise(lm.tokenizer, lm.tok_encode)
        self._has_our_rules = cache(lambda used: used.encodes_as(lm.tokenizer))
        self._trusted: dict[int, bool] = {}  # by id, since equal prefixes may have other tokenizers
        self._window: int = lm.max_length
        count = len(requests)
        self._patches = patches or [None] * count
        can_mask = getattr(lm, "interventions", ())  # a server has none
        self._maskers = list(map(lm.masker, requests)) if can_mask else [None] * count
        self.needs_tree = any(patches) or any(self._maskers)
        changes = list(zip(self._patches, self._maskers, strict=True)) if self.needs_tree else ()
        identity = _sort_keys(requests, changes or self._patches).__getitem__
        order = sorted(range(count), key=identity)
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
        whole = self._uncut(key)
        if whole.length <= self._window:
            return whole
        return replace(whole, tokens=whole.tokens[-(self._window + 1) :])  # hf's own cut

    def plainly(self, keys: Sequence[int]) -> Iterator[Likelihood]:
        """Scores these requests on `hf`'s own path."""
        for start in range(0, len(keys), _PLAIN_CHUNK):
            # hf misplaces a continuation that shares its logits with a longer one.
            by_length: defaultdict[int, dict[int, Any]] = defaultdict(dict)
            for key in keys[start : start + _PLAIN_CHUNK]:
                whole = self._uncut(key)
                tokens, count = whole.tokens, whole.count
                by_length[count][key] = (None, list(tokens[:-count]), list(tokens[-count:]))
            for chunk in by_length.values():
                answers = self._lm._loglikelihood_tokens(list(chunk.values()), disable_tqdm=True)
                for key, answer in zip(chunk, answers, strict=True):
                    yield Likelihood(key, *answer)

    def _uncut(self, key: int) -> TokenSequence:
        """Refuses a task that was told of another tokenizer or window than the model's."""
        places = self.copies[key]
        first = self._requests[places[0]]
        request = first.request if isinstance(first, IclInstance) else None
        if request and (isinstance(request, DualRequest) or self._has_our_tokens(request)):
            tokens: Sequence[int] = Prefixed(request.prefix.tokens, request.tail)
            count = request.continuation_tokens
        else:
            tokens, count = self._tokens(*first.args)
        sequence = TokenSequence(key, tokens, count, self._patches[places[0]])
        for place in places:
            if not isinstance(instance := self._requests[place], IclInstance):
                continue
            if difference := self._difference(instance.request, count):
                raise IclError(
                    f"{instance.task_name} {difference}. Give the task the model's own tokenizer: "
                    f"--metadata tokenizer={self._lm.tokenizer.name_or_path}."
                )
            if sequence.length > self._window:
                raise IclError(
                    f"{instance.task_name} made a prompt of {len(tokens)} tokens, and the model "
                    f"would cut it to its window. Set --metadata icl_max_length={self._window}."
                )
        if isinstance(request, Marked):
            sequence.answer = request.answer_tokens
            if read := request.answer_tokens_scored:
                tokens = tokens[: len(tokens) - request.answer_tokens + read]
                sequence = replace(sequence, tokens=tokens, count=read, answer=read)
        if masker := self._maskers[places[0]]:
            sequence.mask = masker("".join(first.args), tokens)
        return sequence

    def _tokens(self, context: str, continuation: str) -> tuple[Sequence[int], int]:
        """A request's tokens, and how many of the last are the continuation's."""
        before, scored = self._pair(context, continuation)
        if not before or not 0 < len(scored) <= self._window:
            raise IclError(
                f"Cannot score {continuation[:60]!r} ({len(scored)} tokens) after "
                f"{context[-60:]!r} ({len(before)} tokens). A continuation needs 1 to "
                f"{self._window} tokens, and a context must be empty or more than whitespace."
            )
        return (*before, *scored), len(scored)

    def _has_our_tokens(self, request: Request) -> bool:
        """Whether the tokens that a task found for its request are those that we would find.

        They are if the tokenizers have the same rules, and we find the same for the first request
        after each prefix, which shows that we open a text alike.
        """
        prefix = request.prefix
        if (trusted := self._trusted.get(id(prefix))) is None:
            used = prefix.tokenizer
            trusted = isinstance(used, HarnessTokenizer) and self._has_our_rules(used)
            if trusted:
                before, scored = self._pair(request.context, request.continuation)
                trusted = (*before, *scored) == prefix.tokens + request.tail
            self._trusted[id(prefix)] = trusted
        return trusted

    def _pair(self, context: str, continuation: str) -> tuple[Sequence[int], Sequence[int]]:
        if not context:
            before: Sequence[int] = [self._lm.prefix_token_id]
            scored = self._lm.tok_encode(continuation, add_special_tokens=False)
            return before, scored[1:] if scored[:1] == before else scored
        if self._lm.backend != "causal":
            before, scored = self._lm._encode_pair(context, continuation)
            return before, scored
        before = self._encode(context.rstrip())
        return before, self._encode(context + continuation)[len(before) :]

    def _difference(self, request: Request, scored: int) -> str | None:
        if isinstance(request, DualRequest) and not request.option:
            text, tokens = request.question.example.input, request.question.input
            if self._lm.tok_encode(text, add_special_tokens=False) != list(tokens):
                return f"found other tokens in {text[:60]!r} than the model does"
        if scored != (counted := request.continuation_tokens):
            text = request.continuation
            return f"counted {counted} tokens in {text[:60]!r}, and the model counts {scored}"
        return None


def _sort_keys(requests: Sequence[Instance], changes: Sequence[Hashable]) -> list[Any]:
    """Keys that sort requests by their text. Numbers stand for a prefix and for a change."""
    parts = [
        (r.request.prefix.text, r.request.rest) if isinstance(r, IclInstance) else ("", r.args[0])
        for r in requests
    ]
    rank = {text: number for number, text in enumerate(sorted({prefix for prefix, _ in parts}))}
    numbers = {change: number for number, change in enumerate(dict.fromkeys(changes))}
    return [
        (rank[prefix], rest, numbers[change], request.args[1])
        for (prefix, rest), request, change in zip(parts, requests, changes, strict=True)
    ]
