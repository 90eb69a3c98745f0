"""Min et al.'s experiment: one variant on one dataset. `Experiment.trial` is the whole protocol."""

import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Literal, NamedTuple, Self

from numpy.random import RandomState

from icl_tasks.data.corpus import Corpus
from icl_tasks.data.example import Dataset, Example
from icl_tasks.errors import IclError
from icl_tasks.protocol.embeddings import Encoder
from icl_tasks.protocol.orders import ORDERS, Order
from icl_tasks.protocol.outcome import Outcome
from icl_tasks.protocol.pool import Pool, folded, pool_of
from icl_tasks.protocol.prompts import Format, Prompt, Prompter
from icl_tasks.protocol.scorers import Reduction, Replies, Scorer
from icl_tasks.protocol.selectors import Selector
from icl_tasks.protocol.styles import Style, drawn_style
from icl_tasks.protocol.tokens import Request
from icl_tasks.protocol.variants import Draw, Variant

PAPER_K = 16
PAPER_SEEDS = (100, 13, 21, 42, 87)

OPTIONS_FIELD = "{options}"
"""Stands for the query's options in an instruction."""

Vary = Literal["demos", "order", "format"]
"""What a seed changes. For the last two, the first seed's demonstrations serve throughout."""

_EVALUATION_ORDER_SEED = 0
_OWN_STREAM = 1  # beside a seed, it gives numbers that are unrelated to those of the variant


@dataclass(frozen=True)
class Trial:
    """One evaluation example under one seed, ready to be put to a model."""

    seed: int
    selected: Sequence[Example]
    """The demonstrations as they are in the pool."""
    demos: Sequence[Example]
    """The same after the variant, which may also have relabelled the query."""
    query: Example
    prompt: Prompt
    requests: Sequence[Request]
    judge: Callable[[Replies], Outcome]
    shared: Sequence[Request] = ()
    """Further requests that `judge` needs. They serve many trials, and are sent once."""


class _Drawn(NamedTuple):
    selected: list[Example]
    prompter: Prompter
    rows: Pool
    """The demonstrations before and after the variant, to look a query up in."""


@dataclass(frozen=True)
class Experiment:
    """Everything that decides prompts and predictions. No global random state is used."""

    dataset: Dataset
    k: int
    seeds: tuple[int, ...]
    selector: Selector
    variant: Variant
    format: Format
    scorer: Scorer
    reduction: Reduction
    corpus: Corpus | None = None
    asks_content_free: bool = False
    order: Order = ORDERS["drawn"]
    vary: Vary = "demos"
    encoder: Encoder | None = None
    _drawn: dict[tuple[int, int], _Drawn] = field(default_factory=dict, init=False)
    _without: dict[Example, "Experiment"] = field(default_factory=dict, init=False)

    def __post_init__(self) -> None:
        check_k(self.k, self.dataset)

    @property
    def window(self) -> int:
        return self.format.window

    @cached_property
    def queries(self) -> list[Example]:
        return queries_of(self.dataset)

    @cached_property
    def pool(self) -> Pool:
        return pool_of(self.dataset, self.encoder)

    def trials(self, query: Example) -> list[Trial]:
        return [self.trial(query, seed) for seed in self.seeds]

    def trial(self, query: Example, seed: int) -> Trial:
        """Takes a query all the way: select, corrupt, order, format, fit, ask and judge."""
        asked = self.variant.relabel(query, self._seed_of_demos(seed))

        # 1. Select k demonstrations from the pool, 2. corrupt them, and 3. order them.
        selected, prompter, rows = self._demonstrations(query, seed)
        if not self.dataset.allows_repeats and rows.repeats_of([query]):
            return self._without_repeats_of(query).trial(query, seed)

        # 4. Format them and the query as text, and 5. fit that to the window.
        prompt = prompter.prompt(asked)
        if self.asks_content_free:
            prompt = replace(prompt, content_free=prompter.blanks(asked.options, len(prompt.demos)))

        # 6. Ask the model, and 7. judge its replies. The harness carries them in between.
        requests = self.scorer.requests(prompt)
        blanks = [request for blank in prompt.content_free for request in blank.requests]
        judge = partial(self.scorer.judge, asked, prompt, self.reduction)
        return Trial(seed, selected, prompter.demos, asked, prompt, requests, judge, blanks)

    def draw(self, query: Example, seed: int) -> tuple[list[Example], list[Example]]:
        """Selects and corrupts. Gives the demonstrations before the variant, and after it."""
        pool, variant = self.pool, self.variant
        selected = [pool[i] for i in self.selector.select(pool, query, self.k, seed)]
        # A query with its own demonstrations has its own luck too.
        luck = [seed, zlib.crc32(query.input.encode())] if self.selector.per_query else seed
        words = self._query_words(query)
        draw = Draw(RandomState(luck), self.dataset.label_shares, self.corpus, words, pool)
        return selected, [variant.relabel(d, seed) for d in variant.corrupt(list(selected), draw)]

    def redraws(self, query: Example) -> bool:
        """Whether a draw for the query would show it, and so is made again without its repeats."""
        if self.dataset.allows_repeats or (self.selector.per_query and not self.corpus):
            return False  # retrieval leaves them out by itself
        return any(self._demonstrations(query, s).rows.repeats_of([query]) for s in self.seeds)

    def style(self, seed: int) -> Style:
        """The seed's prefixes and separators. A written answer has to end its line."""
        if self.vary != "format":
            return self.format.layout.style
        return drawn_style(RandomState([seed, _OWN_STREAM]), ends_lines=self.scorer.writes)

    def format_for(self, query: Example, seed: int) -> Format:
        """The seed's format, with the query's options named in the instruction."""
        layout = self.format.layout
        instruction = layout.instruction.replace(OPTIONS_FIELD, ", ".join(query.options))
        layout = replace(layout, style=self.style(seed), instruction=instruction)
        return replace(self.format, layout=layout)

    @property
    def instruction(self) -> str:
        """The instruction as the first seed shows it, or as given if each query has its own."""
        if self._instruction_varies:
            return self.format.layout.instruction
        seed = next(iter(self.seeds), 0)  # a curve has no seeds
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
            rows = Pool(self.dataset.name, [*selected, *demos])
            self._drawn[key] = _Drawn(selected, Prompter(demos, format), rows)
        return self._drawn[key]

    def _without_repeats_of(self, query: Example) -> "Experiment":
        if query not in self._without:
            left_out = f"the repeats of {query.input[:60]!r}"
            self._without[query] = self._narrowed(self.pool.without([query]), left_out, [query])
        return self._without[query]

    def _narrowed(self, pool: Pool, left_out: str, queries: Sequence[Example] = ()) -> Self:
        """The same experiment on a part of the pool, and with no query in its corpus."""
        name = f"{self.dataset.name} without {left_out}"  # for the error if too few rows are left
        dataset = replace(self.dataset, name=name, pool=pool, allows_repeats=True)
        return replace(self, dataset=dataset, corpus=corpus_without(self.corpus, queries))

    def _query_words(self, query: Example) -> int:
        """Counts the query's words, if the variant draws sentences of that length."""
        return len(query.input.split()) if self.variant.uses_corpus else 0

    def _seed_of_demos(self, seed: int) -> int:
        """Gives the seed that draws a trial's demonstrations."""
        return seed if self.vary == "demos" else self.seeds[0]

    def _ordered(
        self, selected: list[Example], demos: list[Example], seed: int
    ) -> tuple[list[Example], list[Example]]:
        places = list(range(len(demos)))
        if self.vary == "order":
            RandomState([seed, _OWN_STREAM]).shuffle(places)
        places = [places[i] for i in self.order.arrange([demos[i] for i in places])]
        if len(selected) == len(demos):  # else the variant has left no pairs
            selected = [selected[i] for i in places]
        return selected, [demos[i] for i in places]


def queries_of(dataset: Dataset) -> list[Example]:
    """Puts the evaluation set in a fixed shuffled order, so that its head is a fair sample."""
    examples = dataset.evaluation
    return [examples[i] for i in RandomState(_EVALUATION_ORDER_SEED).permutation(len(examples))]


def corpus_without(corpus: Corpus | None, queries: Sequence[Example]) -> Corpus | None:
    if corpus is None:
        return None
    inputs = {folded(query.input) for query in queries}
    return replace(corpus, sentences=tuple(s for s in corpus.sentences if folded(s) not in inputs))


def check_k(k: int, dataset: Dataset) -> None:
    size = len(dataset.pool)
    if type(k) is not int or not 0 <= k <= size:
        raise IclError(
            f"k = {k!r} demonstrations cannot be drawn from the pool of {dataset.name}, which has "
            f"{size}. Set --num_fewshot between 0 and {size}."
        )
