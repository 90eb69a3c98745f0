"""Joins demonstrations and a query into one request per option, inside the model's window."""

import bisect
import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, partial
from statistics import fmean
from typing import Literal, NamedTuple

from icl_tasks.data.example import Example
from icl_tasks.errors import IclError
from icl_tasks.protocol.demo_spans import Mark, SpanFinder
from icl_tasks.protocol.frames import Frame
from icl_tasks.protocol.generation import Generation, Writing
from icl_tasks.protocol.layout import Block, Layout
from icl_tasks.protocol.tokens import NO_PREFIX, Request, Tokenizer, count_tokens, make_request

Overflow = Literal["drop", "tokens", "error"]

_SAMPLE = 16  # demonstrations whose length stands for that of the rest


@dataclass(frozen=True)
class Format:
    """How examples become requests."""

    layout: Layout
    frame: Frame
    window: int
    overflow: Overflow
    writing: Writing | None = None
    """If it is set, a prompt is one request for text, and not one request for each option."""
    draw: int = 0
    """That of its requests."""

    def prompter(self, demos: Sequence[Example]) -> "Prompter":
        return Prompter(demos, self)

    def opening(self, demos: Sequence[Block], mark: Mark | None = None) -> str:
        """The text before any query."""
        blocks = [self.layout.marked(block, mark) for block in demos] if mark else demos
        return self.frame.opening(blocks, self.layout.lead(first=not demos))


@dataclass(slots=True)
class Prompt:
    """A query's requests, in the order of its options, and the blocks that they were made of."""

    requests: Sequence[Request]
    k_used: float
    """Whole demonstrations in a request: a mean over options, which a token cut treats apart."""
    demos: Sequence[Block] = ()
    query: Sequence[Block] = ()
    """One block for each option. A prompt that was put together from tokens has no blocks."""
    inputs_cut: int = 0
    """How many of its inputs, the query's included, were cut to the cap on their length."""
    calibration: Mapping[str, "Prompt"] = field(default_factory=dict)
    """The same demonstrations before each of the inputs that measure their bias."""

    @property
    def length(self) -> int:
        return max([request.length for request in self.requests])


class _Opening(NamedTuple):
    """Some demonstrations, ready for any query."""

    demos: Sequence[Block]
    text: str
    inputs_cut: int
    finder: SpanFinder


class Prompter:
    """Puts one list of demonstrations before any query.

    The demonstrations are laid out and tokenised once, so the work on a query does not grow with
    their number. What cannot fit the window is never tokenised.
    """

    def __init__(self, demos: Sequence[Example], format: Format) -> None:
        self.demos = demos
        self._format = format
        self._block = cache(lambda i, first: format.layout.demonstration(demos[i], first=first))
        self._opening = cache(self._open)
        self._prefix_of = cache(format.layout.tokenizer.prefix_of)
        self._last_fit = self._first_guess()  # where the next search starts
        self._calibration: dict[int, dict[str, Prompt]] = {}

    def prompt(self, query: Example, at_most: int | None = None) -> Prompt:
        """Puts the last `at_most` demonstrations, by default all, before the query, as fit."""
        k = len(self.demos) if at_most is None else at_most
        window, overflow = self._format.window, self._format.overflow
        tried: dict[int, Prompt] = {}
        if self._last_fit == k:  # as a rule they all fit again, and nothing is searched
            tried[k] = self._with_last(k, query)
            if tried[k].length <= window:
                return tried[k]

        def with_last(count: int) -> Prompt:
            if count not in tried:
                tried[count] = self._with_last(count, query)
            return tried[count]

        kept = _largest(lambda n: with_last(n).length <= window, min(self._last_fit, k), k)
        if kept < 0:
            raise IclError(
                f"The query {query.input[:60]!r} needs {with_last(0).length} tokens with no "
                f"demonstrations, and the window has {window}. Raise icl_max_length or the "
                "model's max_length, or lower icl_max_input_tokens"
                + (" or icl_max_gen_toks." if self._format.writing else ".")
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

    def calibration(
        self, inputs: Sequence[str], options: tuple[str, ...], shown: int
    ) -> dict[str, Prompt]:
        """The unlabelled queries that calibrate a classification, after `shown` demonstrations."""
        if shown not in self._calibration:
            queries = (Example(text, options, "") for text in inputs)
            self._calibration[shown] = {query.input: self.prompt(query, shown) for query in queries}
        return self._calibration[shown]

    def _first_guess(self) -> int:
        """How many of the last demonstrations would fill the window if each stood alone."""
        window, count = self._format.window, len(self.demos)
        blocks = (self._block(i, False) for i in reversed(range(count)))
        sizes = (count_tokens(block.text, self._format.layout.tokenizer) for block in blocks)
        fitting = 0
        for total in itertools.takewhile(window.__ge__, itertools.accumulate(sizes)):
            fitting += 1
            if fitting == _SAMPLE and total * count <= window * fitting:  # at this rate all fit
                return count
        return fitting

    def _open(self, count: int) -> _Opening:
        start = len(self.demos) - count
        demos = [self._block(i, i == start) for i in range(start, len(self.demos))]
        write = partial(self._format.opening, demos)
        return _Opening(demos, write(), sum(block.input_cut for block in demos), SpanFinder(write))

    def _with_last(self, count: int, query: Example) -> Prompt:
        layout, opening = self._format.layout, self._opening(count)
        options = layout.query(query, first=not count)
        writing = self._format.writing
        if writing:
            options = [replace(options[0], back="")]
        text, pairs = self._format.frame.join(opening.text, opening.demos, options)
        prefix = self._prefix_of(text)
        start = text[len(prefix.text) :]
        requests: Sequence[Request]
        if writing:
            room = writing.room(query, layout.tokenizer)
            requests = [writing.request(start + "".join(pairs[0]), room, layout.tokenizer, prefix)]
        else:
            requests = [make_request(start + a, b, layout.tokenizer, prefix) for a, b in pairs]
        for request in requests:
            request.draw, request.demos = self._format.draw, opening.finder
        inputs_cut = opening.inputs_cut + options[0].input_cut
        return Prompt(requests, count, opening.demos, options, inputs_cut)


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
    demos = prompt.demos[first_seen:]
    inputs_cut = sum(block.input_cut for block in (*demos, prompt.query[0]))
    return Prompt([request for request, _ in cuts], k_used, demos, prompt.query, inputs_cut)


def _cut_request(request: Request, window: int, tokenizer: Tokenizer) -> tuple[Request, int]:
    """The shortened request, and the number of characters that it lost."""
    cut, lost, excess = request, 0, request.length - window
    context = request.prefix.text + request.rest  # not `request.context`, which is kept
    while cut.length > window and lost < len(context):
        lost = tokenizer.offset(context, excess)
        if isinstance(request, Generation):
            room = request.continuation_tokens
            cut = request.writing.request(context[lost:], room, tokenizer, NO_PREFIX)
        else:
            cut = make_request(context[lost:], request.continuation, tokenizer)
        excess += 1  # in case the rest tokenises differently on its own
    cut.draw, cut.demos = request.draw, request.demos and replace(request.demos, cut=lost)
    return cut, lost
