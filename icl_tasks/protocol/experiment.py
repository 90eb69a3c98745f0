"""One variant on one dataset: the draws, and a trial for each seed and evaluation example."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

from numpy.random import RandomState

from icl_tasks.data.corpus import Corpus
from icl_tasks.data.example import Dataset, Example
from icl_tasks.errors import IclError
from icl_tasks.protocol.calibration import CONTENT_FREE
from icl_tasks.protocol.prompts import Format, Prompt, Prompter
from icl_tasks.protocol.variants import Draw, Variant

PAPER_K = 16
PAPER_SEEDS = (100, 13, 21, 42, 87)

_EVALUATION_ORDER_SEED = 0


@dataclass(frozen=True)
class Trial:
    """An evaluation example under one seed, after the variant."""

    seed: int
    demos: Sequence[Example]
    query: Example
    prompt: Prompt
    content_free: Sequence[Prompt]
    """The same demonstrations before queries that say nothing, for contextual calibration."""


@dataclass(frozen=True)
class Experiment:
    """Everything that decides the prompts. No global random state is read or changed."""

    dataset: Dataset
    variant: Variant
    k: int
    format: Format
    corpus: Corpus | None = None
    asks_content_free: bool = False
    _gold: dict[int, list[Example]] = field(default_factory=dict, init=False)
    _prompters: dict[tuple[int, int], Prompter] = field(default_factory=dict, init=False)
    _content_free: dict[tuple[Prompter, int], list[Prompt]] = field(
        default_factory=dict, init=False
    )

    def __post_init__(self) -> None:
        check_k(self.k, self.dataset)

    @cached_property
    def queries(self) -> list[Example]:
        """The evaluation set in a fixed shuffled order, so that its head is a fair sample."""
        return _first(self.dataset.evaluation, None, _EVALUATION_ORDER_SEED)

    def gold_demos(self, seed: int) -> list[Example]:
        if seed not in self._gold:
            self._gold[seed] = _first(self.dataset.pool, self.k, seed)
        return self._gold[seed]

    def trial(self, query: Example, seed: int) -> Trial:
        # Only a corpus makes the demonstrations depend on the query, and only through its length.
        prompter = self._prompter(seed, len(query.input.split()) if self.variant.uses_corpus else 0)
        query = self.variant.relabel(query, seed)
        prompt = prompter.prompt(query)
        blanks = self._blanks(prompter, query, len(prompt.demos)) if self.asks_content_free else []
        return Trial(seed, prompter.demos, query, prompt, blanks)

    def _prompter(self, seed: int, query_words: int) -> Prompter:
        if (seed, query_words) not in self._prompters:
            draw = Draw(RandomState(seed), self.dataset.label_shares, self.corpus, query_words)
            demos = self.variant.corrupt(self.gold_demos(seed), draw)
            demos = [self.variant.relabel(demo, seed) for demo in demos]
            self._prompters[seed, query_words] = Prompter(demos, self.format)
        return self._prompters[seed, query_words]

    def _blanks(self, prompter: Prompter, query: Example, shown: int) -> list[Prompt]:
        if (prompter, shown) not in self._content_free:
            queries = (Example(text, query.options, "") for text in CONTENT_FREE)
            self._content_free[prompter, shown] = [prompter.prompt(q, shown) for q in queries]
        return self._content_free[prompter, shown]


def check_k(k: int, dataset: Dataset) -> None:
    size = len(dataset.pool)
    if type(k) is not int or not 0 <= k <= size:
        raise IclError(
            f"k = {k!r} demonstrations cannot be drawn from the pool of {dataset.name}, which has "
            f"{size}. Set --num_fewshot between 0 and {size}."
        )


def _first(examples: Sequence[Example], count: int | None, seed: int) -> list[Example]:
    return [examples[i] for i in RandomState(seed).permutation(len(examples))[:count]]
