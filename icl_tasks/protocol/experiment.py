"""Min et al.'s experiment: one variant on one dataset. `Experiment.trial` is the whole protocol."""

import itertools
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, cached_property, partial
from typing import TYPE_CHECKING, Any, NamedTuple, Self

from numpy.random import RandomState

from icl_tasks.data.corpus import Corpus
from icl_tasks.data.example import Dataset, Example
from icl_tasks.errors import IclError
from icl_tasks.protocol.embeddings import Encoder
from icl_tasks.protocol.layout import Style, drawn_style
from icl_tasks.protocol.outcome import Outcome
from icl_tasks.protocol.pool import Pool, folded, pool_of
from icl_tasks.protocol.prompts import Format, Prompt, Prompter
from icl_tasks.protocol.scorers import Replies
from icl_tasks.protocol.selectors import ORDERS, SELECTORS, Selector
from icl_tasks.protocol.settings import Settings
from icl_tasks.protocol.tokens import Request
from icl_tasks.protocol.variants import Draw, Variant

if TYPE_CHECKING:
    from icl_tasks.protocol.method import Method

PAPER_K = 16
PAPER_SEEDS = (100, 13, 21, 42, 87)

OPTIONS_FIELD = "{options}"
"""Stands for the query's options in an instruction."""

_SECOND_STREAM = 1  # beside a seed, it gives numbers that are unrelated to those of the variant


@dataclass(slots=True)
class Trial:
    """One evaluation example under one seed, ready to be put to a model."""

    seed: int
    selected: Sequence[Example]
    """The demonstrations as they are in the pool."""
    demos: Sequence[Example]
    """The same after the variant, which may also have relabelled the query."""
    query: Example
    prompt: Prompt
    judge: Callable[[Replies], Outcome]
    pool_rows: Sequence[int] = ()
    """The places in the pool of the rows behind the demonstrations that the model gets."""
    shared: Sequence[Request] = ()
    """Further requests that `judge` needs. They serve many trials, and are sent once."""

    @property
    def requests(self) -> Sequence[Request]:
        return self.prompt.requests


class _Drawn(NamedTuple):
    selected: list[Example]
    prompter: Prompter
    rows: Pool
    """The demonstrations before and after the variant, to look a query up in."""
    last_rows: Callable[[int], Sequence[int]]
    """Gives the `pool_rows` of so many of the last demonstrations."""


@dataclass(frozen=True)
class Experiment:
    """Everything that decides prompts and predictions. No global random state is used."""

    dataset: Dataset
    k: int
    seeds: tuple[int, ...]
    method: "Method"
    variant: Variant
    format: Format
    settings: Settings
    corpus: Corpus | None
    encoder: Encoder | None
    fixed: Sequence[Example] | None = field(default=None, kw_only=True)
    """The demonstrations of a saved prompt, which take the selector's place."""
    calibration_inputs: Sequence[str] = field(default=(), kw_only=True)
    _drawn: dict[tuple[int, int], _Drawn] = field(default_factory=dict, init=False)
    _narrowed: dict[tuple[Any, ...], Self] = field(default_factory=dict, init=False)

    def __post_init__(self) -> None:
        if self.fixed is None:
            check_k(self.k, self.dataset.name, len(self.dataset.pool))

    @property
    def window(self) -> int:
        return self.format.window

    @property
    def selector(self) -> Selector:
        return SELECTORS[self.settings.select]

    @cached_property
    def query_places(self) -> Sequence[int]:
        return self.method.query_places(self.dataset) or ()

    @cached_property
    def queries(self) -> list[Example]:
        return [self.dataset.evaluation[i] for i in self.query_places]

    @cached_property
    def pool(self) -> Pool:
        return pool_of(self.dataset, self.encoder)

    def trials(self, query: Example) -> list[Trial]:
        return [self.trial(query, seed) for seed in self.seeds]

    def trial(self, query: Example, seed: int) -> Trial:
        """Takes a query all the way: select, corrupt, order, format, fit, ask and judge."""
        asked = self.variant.relabel(query, self._seed_of_demos(seed))

        # 1. Select k demonstrations from the pool, 2. corrupt them, and 3. order them.
        selected, prompter, rows, last_rows = self._demonstrations(query, seed)
        if not self.dataset.allows_repeats and rows.repeats_of([query]):
            return self.without(f"the repeats of {query.input[:60]!r}", [query]).trial(query, seed)

        # 4. Format them and the query as text, and 5. fit that to the window.
        prompt = prompter.prompt(asked)
        if inputs := self.calibration_inputs:
            prompt.calibration = prompter.calibration(inputs, asked.options, len(prompt.demos))

        # 6. Ask the model, and 7. judge its replies. The harness carries them in between.
        judge = partial(self.method.judge, asked, prompt, self.settings.score)
        shared = [request for each in prompt.calibration.values() for request in each.requests]
        shown = last_rows(len(prompt.demos))
        return Trial(seed, selected, prompter.demos, asked, prompt, judge, shown, shared)

    def draw(self, query: Example, seed: int) -> tuple[list[Example], list[Example]]:
        """Selects and corrupts. Gives the demonstrations before the variant, and after it."""
        pool, variant = self.pool, self.variant
        if self.fixed is None:
            selected = [pool[i] for i in self.selector.select(pool, query, self.k, seed)]
        else:
            selected = list(map(pool.own, self.fixed))
        # Demonstrations that are selected for one query get random numbers of that query.
        entropy = [seed, zlib.crc32(query.input.encode())] if self.selector.per_query else seed
        words = self._query_words(query)
        shares, deranges = self.dataset.label_shares, self.dataset.deranges
        draw = Draw(RandomState(entropy), shares, self.corpus, words, pool, deranges)
        return selected, [variant.relabel(d, seed) for d in variant.corrupt(list(selected), draw)]

    def without(self, left_out: str, queries: Sequence[Example], *, distinct: bool = False) -> Self:
        """The same experiment on the rows that repeat no query, nor if `distinct` each other.

        A query is never among its own demonstrations: a draw that shows it is made again on this.
        Any other draw stands, and so do all those of a dataset that `allows_repeats`.
        """
        if (key := (left_out, *queries)) not in self._narrowed:
            pool = self.pool.without(queries).distinct() if distinct else self.pool.without(queries)
            name = f"{self.dataset.name} without {left_out}"  # for the error if too few are left
            dataset = replace(self.dataset, name=name, pool=pool, allows_repeats=True)
            corpus = corpus_without(self.corpus, queries)
            fixed = self.fixed and Pool(self.fixed).without(queries)
            self._narrowed[key] = replace(self, dataset=dataset, corpus=corpus, fixed=fixed)
        return self._narrowed[key]

    def redraws(self, count: int) -> bool:
        """Whether any draw for the first `count` documents is made again, `without` repeats."""
        if self.dataset.allows_repeats or (self.selector.per_query and not self.corpus):
            return False  # retrieval leaves them out by itself
        trials = itertools.product(self.queries[:count], self.seeds)
        return any(self._demonstrations(q, seed).rows.repeats_of([q]) for q, seed in trials)

    @property
    def batches(self) -> Sequence[int]:
        """A number for each query, if a study should run equal numbers together, in batches."""
        return ()

    def style(self, seed: int) -> Style:
        """The seed's prefixes and separators. A written answer has to end its line."""
        if self.settings.vary != "format":
            return self.format.layout.style
        return drawn_style(RandomState([seed, _SECOND_STREAM]), ends_lines=self.method.writes)

    def format_for(self, query: Example, seed: int) -> Format:
        """The seed's format, with the query's options named in the instruction."""
        layout = self.format.layout
        instruction = layout.instruction.replace(OPTIONS_FIELD, ", ".join(query.options))
        layout = replace(layout, style=self.style(seed), instruction=instruction)
        reads_seed = self.variant.uses_demos or self.settings.vary == "format"
        return replace(self.format, layout=layout, draw=seed if reads_seed else 0)

    @property
    def instruction(self) -> str:
        """The instruction as the first seed shows it, or as given if each query has its own."""
        if self._instruction_varies:
            return self.format.layout.instruction
        seed = next(iter(self.seeds), 0)  # its rows may be no seeds
        query = self.variant.relabel(self.dataset.evaluation[0], seed)
        return self.format_for(query, seed).layout.instruction

    @cached_property
    def _instruction_varies(self) -> bool:
        """Whether it names options that differ from query to query."""
        names_options = OPTIONS_FIELD in self.format.layout.instruction
        return names_options and self.dataset.kind == "multiple_choice"

    def _demonstrations(self, query: Example, seed: int) -> _Drawn:
        """Draws and orders the demonstrations, unless an earlier query had the same."""
        key, of_demos = (seed, self._query_words(query)), self._seed_of_demos(seed)
        if self.selector.per_query or self._instruction_varies or key not in self._drawn:
            selected, demos = self._ordered(*self.draw(query, of_demos), seed)
            format = self.format_for(self.variant.relabel(query, of_demos), seed)
            rows = Pool([*selected, *demos])
            last_rows = cache(partial(self._pool_rows, selected, demos))
            self._drawn[key] = _Drawn(selected, format.prompter(demos), rows, last_rows)
        return self._drawn[key]

    def _pool_rows(self, selected: list[Example], demos: list[Example], count: int) -> list[int]:
        """Traces the last demonstrations to their rows: by their inputs, or else by position.

        One that a variant has added, with an input that was not selected, has no row.
        """
        by_input = {row.input: row for row in selected}
        paired = selected if len(selected) == len(demos) else [None] * len(demos)
        rows = [
            row if row and row.input == demo.input else by_input.get(demo.input, row)
            for row, demo in zip(paired, demos, strict=True)
        ]
        return self.pool.places_of(filter(None, rows[len(rows) - count :]))

    def _query_words(self, query: Example) -> int:
        """Counts the query's words, if the variant draws sentences of that length."""
        return len(query.input.split()) if self.variant.uses_corpus else 0

    def _seed_of_demos(self, seed: int) -> int:
        """Gives the seed that draws a trial's demonstrations."""
        return seed if self.settings.vary == "demos" else self.seeds[0]

    def _ordered(
        self, selected: list[Example], demos: list[Example], seed: int
    ) -> tuple[list[Example], list[Example]]:
        places, order = list(range(len(demos))), ORDERS[self.settings.order]
        if self.settings.vary == "order":
            RandomState([seed, _SECOND_STREAM]).shuffle(places)
        places = [places[i] for i in order.arrange([demos[i] for i in places])]
        if len(selected) == len(demos):  # else the variant has left no pairs
            selected = [selected[i] for i in places]
        return selected, [demos[i] for i in places]


def corpus_without(corpus: Corpus | None, queries: Sequence[Example]) -> Corpus | None:
    if corpus is None:
        return None
    inputs = {folded(query.input) for query in queries}
    return replace(corpus, sentences=tuple(s for s in corpus.sentences if folded(s) not in inputs))


def check_k(k: int, dataset: str, size: int) -> None:
    if type(k) is not int or not 0 <= k <= size:
        raise IclError(
            f"k = {k!r} demonstrations cannot be drawn from the pool of {dataset}, which has "
            f"{size}. Set --num_fewshot between 0 and {size}."
        )
