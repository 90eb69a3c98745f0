"""Joins demonstrations and a query into one request per option, inside the model's window."""

import bisect
import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from statistics import fmean
from typing import Literal

from icl_tasks.data.example import Example
from icl_tasks.errors import IclError
from icl_tasks.protocol.calibration import CONTENT_FREE
from icl_tasks.protocol.frames import Frame
from icl_tasks.protocol.layout import Block, Layout
from icl_tasks.protocol.tokens import Request, Tokenizer, make_request

Overflow = Literal["drop", "tokens", "error"]


@dataclass(frozen=True)
class Format:
    """How examples become requests."""

    layout: Layout
    frame: Frame
    window: int
    overflow: Overflow


@dataclass(frozen=True)
class Prompt:
    """A query's requests, in the order of its options, and the blocks that they were made of."""

    requests: Sequence[Request]
    k_used: float
    """Whole demonstrations in a request: a mean over options, which a token cut treats apart."""
    demos: Sequence[Block] = ()
    query: Sequence[Block] = ()
    """One block for each option. A prompt that was put together from tokens has no blocks."""
    content_free: Sequence["Prompt"] = ()
    """The same demonstrations before queries that say nothing, for contextual calibration."""

    @property
    def inputs_cut(self) -> int:
        """How many of its inputs, the query's included, were cut to the cap on their length."""
        return sum(block.input_cut for block in (*self.demos, *self.query[:1]))

    @property
    def length(self) -> int:
        return max(request.length for request in self.requests)


class Prompter:
    """Puts one list of demonstrations before any query.

    Its work grows with the window, not with k: what cannot fit is never tokenised.
    """

    def __init__(self, demos: Sequence[Example], format: Format) -> None:
        self.demos = demos
        self._format = format
        self._block = cache(lambda i, first: format.layout.demonstration(demos[i], first=first))
        self._last_fit = min(len(demos), 32)  # where the next search starts
        self._blanks: dict[int, list[Prompt]] = {}

    def prompt(self, query: Example, at_most: int | None = None) -> Prompt:
        """Puts the last `at_most` demonstrations, by default all, before the query, as fit."""
        k = len(self.demos) if at_most is None else at_most
        window, overflow = self._format.window, self._format.overflow
        with_last = cache(lambda count: self._with_last(count, query))
        kept = _largest(lambda n: with_last(n).length <= window, min(self._last_fit, k), k)
        if kept < 0:
            raise IclError(
                f"The query {query.input[:60]!r} needs {with_last(0).length} tokens with no "
                f"demonstrations, and the window has {window}. Raise icl_max_length or the "
                "model's max_length, or lower icl_max_input_tokens."
            )
        self._last_fit = kept
        if kept == k or overflow == "drop":
            return with_last(kept)
        if overflow == "error":
            raise IclError(
                f"Only {kept} of k = {k} demonstrations fit beside {query.input[:60]!r} in the "
                f"window of {window} tokens. Lower --num_fewshot, or set icl_overflow to drop or "
                "tokens."
            )
        # Two more than the shortest option has room for: the cut falls as it would with all k.
        most = _largest(lambda n: min(r.length for r in with_last(n).requests) <= window, kept, k)
        return _cut_from_left(with_last(min(most + 2, k)), window, self._format.layout.tokenizer)

    def blanks(self, options: tuple[str, ...], shown: int) -> list[Prompt]:
        """The content-free queries of a classification, after `shown` demonstrations."""
        if shown not in self._blanks:
            queries = (Example(text, options, "") for text in CONTENT_FREE)
            self._blanks[shown] = [self.prompt(query, shown) for query in queries]
        return self._blanks[shown]

    def _with_last(self, count: int, query: Example) -> Prompt:
        layout, start = self._format.layout, len(self.demos) - count
        demos = [self._block(i, i == start) for i in range(start, len(self.demos))]
        options = layout.query(query, first=not count)
        pairs = self._format.frame.join(demos, options)
        return Prompt([make_request(*p, layout.tokenizer) for p in pairs], count, demos, options)


def _largest(fits: Callable[[int], bool], guess: int, limit: int) -> int:
    """The largest count up to `limit` that fits, or -1. Searches outwards from `guess`."""
    low, high, step = guess, guess + 1, 1
    while low >= 0 and not fits(low):
        low, high, step = max(low - step, -1), low, 2 * step
    while high <= limit and fits(high):
        low, high, step = high, min(high + step, limit + 1), 2 * step
    return low + bisect.bisect_left(range(low + 1, high), True, key=lambda n: not fits(n))


def _cut_from_left(prompt: Prompt, window: int, tokenizer: Tokenizer) -> Prompt:
    """The paper's cut: each request loses as many tokens as it has too many."""
    starts = [0, *itertools.accumulate(len(block.text) for block in prompt.demos)][:-1]
    cuts = [_cut_request(request, window, tokenizer) for request in prompt.requests]
    k_used = fmean(sum(start >= lost for start in starts) for _, lost in cuts)
    first_seen = bisect.bisect_right(starts, min(lost for _, lost in cuts)) - 1
    return Prompt([request for request, _ in cuts], k_used, prompt.demos[first_seen:], prompt.query)


def _cut_request(request: Request, window: int, tokenizer: Tokenizer) -> tuple[Request, int]:
    """The shortened request, and the number of characters that it lost."""
    cut, lost, excess = request, 0, request.length - window
    while cut.length > window and lost < len(request.context):
        lost = tokenizer.offset(request.context, excess)
        cut = make_request(request.context[lost:], request.continuation, tokenizer)
        excess += 1  # in case the rest tokenises differently on its own
    return cut, lost
