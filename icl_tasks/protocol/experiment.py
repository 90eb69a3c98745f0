"""Min et al.'s experiment: one variant on one dataset. `Experiment.trial` is the whole protocol."""

import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial

from numpy.random import RandomState

from icl_tasks.data.corpus import Corpus
from icl_tasks.data.example import Dataset, Example
from icl_tasks.errors import IclError
from icl_tasks.protocol.outcome import Outcome
from icl_tasks.protocol.prompts import Format, Prompt, Prompter
from icl_tasks.protocol.scorers import Reduction, Replies, Scorer
from icl_tasks.protocol.selectors import Selector
from icl_tasks.protocol.tokens import Request
from icl_tasks.protocol.variants import Draw, Variant

PAPER_K = 16
PAPER_SEEDS = (100, 13, 21, 42, 87)

_EVALUATION_ORDER_SEED = 0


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
    _drawn: dict[tuple[int, int], tuple[list[Example], Prompter]] = field(
        default_factory=dict, init=False
    )

    def __post_init__(self) -> None:
        check_k(self.k, self.dataset)

    @property
    def window(self) -> int:
        return self.format.window

    @cached_property
    def queries(self) -> list[Example]:
        """The evaluation set in a fixed shuffled order, so that its head is a fair sample."""
        examples = self.dataset.evaluation
        return [examples[i] for i in RandomState(_EVALUATION_ORDER_SEED).permutation(len(examples))]

    def trial(self, query: Example, seed: int) -> Trial:
        """Takes a query all the way: select, corrupt, format, fit, ask and judge."""
        pool, variant, per_query = self.dataset.pool, self.variant, self.selector.per_query
        words = len(query.input.split()) if variant.uses_corpus else 0

        if per_query or (seed, words) not in self._drawn:  # else an earlier query's draw serves
            # 1. Select k demonstrations from the pool.
            selected = [pool[i] for i in self.selector.select(pool, query, self.k, seed)]
            # 2. Corrupt them. A query with its own demonstrations has its own luck too.
            rng = RandomState([seed, zlib.crc32(query.input.encode())] if per_query else seed)
            draw = Draw(rng, self.dataset.label_shares, self.corpus, words)
            demos = [variant.relabel(demo, seed) for demo in variant.corrupt(list(selected), draw)]
            self._drawn[seed, words] = selected, Prompter(demos, self.format)
        selected, prompter = self._drawn[seed, words]
        query = variant.relabel(query, seed)

        # 3. Format them and the query as text, and 4. fit that to the window.
        prompt = prompter.prompt(query)
        if self.asks_content_free:
            prompt = replace(prompt, content_free=prompter.blanks(query.options, len(prompt.demos)))

        # 5. Ask the model, and 6. judge its replies. The harness carries them in between.
        requests = self.scorer.requests(prompt)
        judge = partial(self.scorer.judge, query, prompt, self.reduction)
        return Trial(seed, selected, prompter.demos, query, prompt, requests, judge)


def check_k(k: int, dataset: Dataset) -> None:
    size = len(dataset.pool)
    if type(k) is not int or not 0 <= k <= size:
        raise IclError(
            f"k = {k!r} demonstrations cannot be drawn from the pool of {dataset.name}, which has "
            f"{size}. Set --num_fewshot between 0 and {size}."
        )
