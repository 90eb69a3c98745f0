"""Draws demonstrations in Dai et al.'s way, and puts their prompts together from tokens.

Each piece of a prompt is tokenised alone, so that a query has the same tokens in all three
settings. Ours: a rate is searched on pool rows, where the paper used its evaluation set.
"""

import bisect
import itertools
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Annotated, Literal

from numpy.random import RandomState, default_rng
from pydantic import AfterValidator, BeforeValidator, Field

from icl_tasks.data.example import Example
from icl_tasks.errors import IclError
from icl_tasks.protocol.experiment import Experiment, Trial, check_k
from icl_tasks.protocol.prompts import Prompt
from icl_tasks.protocol.settings import Settings, distinct, listed
from icl_tasks.protocol.tokens import Request, Span, Tokens
from icl_tasks.protocol.variants import Draw, random_labels

DualSetting = Literal["zsl", "icl", "ft"]
Descent = Literal["plain", "layer_causal"]

_DEFAULT_RATE = 5e-3  # the median of the paper's twelve
_SEARCHED_RATES = (1e-4, 3e-4, 1e-3, 3e-3, 1e-2, 3e-2, 1e-1)
_HELD_OUT_SIZE = 128


def _rates(value: object) -> object:
    rates = _SEARCHED_RATES if value == "search" else listed(value)
    if any(isinstance(rate, bool) for rate in rates):
        raise ValueError("true or false")
    return rates


_Rate = Annotated[float, Field(ge=0, allow_inf_nan=False)]


class InContextSettings(Settings):
    dual_labels: Literal["gold", "random"] = Field("gold", description="gold or random")


class FinetunedSettings(InContextSettings):
    ft_lr: Annotated[tuple[_Rate, ...], BeforeValidator(_rates), AfterValidator(distinct)] = Field(
        (_DEFAULT_RATE,), description="a rate of 0 or more, a list of distinct ones, or search"
    )
    ft_method: Descent = Field("plain", description="plain or layer_causal")


@dataclass(frozen=True)
class Question:
    """An example in tokens. Each option starts with the space that joins it to the input."""

    example: Example
    input: Tokens
    options: tuple[Tokens, ...]

    @property
    def answered(self) -> Tokens:
        return self.input + self.options[self.example.options.index(self.example.answer)]

    @property
    def length(self) -> int:
        return len(self.input) + max(map(len, self.options))


@dataclass(frozen=True)
class Demonstrations:
    """One seed's demonstrations, which are shown in context or trained on."""

    seed: int
    demos: Sequence[Question]
    pool_rows: Sequence[int]
    bos: Span
    separator: Span

    @cached_property
    def in_context(self) -> Span:
        """All that comes before a query in the `icl` setting."""
        texts = (f"{d.example.input} {d.example.answer}{self.separator.text}" for d in self.demos)
        tokens = (token for d in self.demos for token in d.answered + self.separator.tokens)
        return Span(self.bos.text + "".join(texts), (*self.bos.tokens, *tokens))

    @cached_property
    def positions(self) -> list[int]:
        """Where the demonstrations' own tokens are in `in_context`: no BOS and no separator."""
        positions: list[int] = []
        start = len(self.bos.tokens)
        for demo in self.demos:
            positions += range(start, start + len(demo.answered))
            start += len(demo.answered) + len(self.separator.tokens)
        return positions


@dataclass(slots=True, unsafe_hash=True, kw_only=True)
class DualRequest(Request):
    """A request whose tokens are the protocol's own, which tokenising its text may not give."""

    seed: int
    question: Question = field(compare=False)
    option: int


@dataclass(frozen=True)
class DualExperiment(Experiment):
    """One of the three settings, on one dataset."""

    settings: FinetunedSettings
    setting: DualSetting
    bos: Span
    separator: Span

    def __post_init__(self) -> None:
        super().__post_init__()
        if self._room < 0:
            raise IclError(
                f"The longest query of {self.dataset.name} needs {self.window - self._room} "
                f"tokens, and the window has {self.window}. Raise icl_max_length or the model's "
                "max_length, or leave that example out."
            )

    @property
    def rates(self) -> tuple[float, ...]:
        """The learning rates: none but in `ft`. Several are searched."""
        return self.settings.ft_lr if self.setting == "ft" else ()

    @cached_property
    def demonstrations(self) -> dict[int, Demonstrations]:
        """Each seed's demonstrations. `zsl` has one seed, with none."""
        return {seed: self._draw(seed) for seed in self.seeds}

    def trial(self, query: Example, seed: int) -> Trial:
        """Puts a query after the demonstrations in `icl`, and after BOS alone in `zsl` and `ft`."""
        drawn = self.demonstrations[seed]
        demos = [demo.example for demo in drawn.demos]
        prompt = Prompt(self.requests(query, seed), len(demos))
        judge = partial(self.method.judge, query, prompt, self.settings.score)
        return Trial(seed, demos, demos, query, prompt, judge, drawn.pool_rows)

    def redraws(self, count: int) -> bool:
        before = replace(self, dataset=replace(self.dataset, allows_repeats=True))
        return before.demonstrations != self.demonstrations or (
            len(self.rates) > 1 and any(before.held_out(s) != self.held_out(s) for s in self.seeds)
        )

    def requests(self, query: Example, seed: int) -> list[DualRequest]:
        """Makes one request for each option."""
        before = self.demonstrations[seed].in_context if self.setting == "icl" else self.bos
        question = self.question(query)
        requests = []
        for i, (text, scored) in enumerate(zip(query.options, question.options, strict=True)):
            tail = question.input + scored
            length = len(before.tokens) + len(tail)
            parts = before, query.input, f" {text}", len(scored), length, tail
            requests.append(DualRequest(*parts, seed=seed, question=question, option=i))
        return requests

    def text_gives_its_tokens(self) -> bool:
        """Whether a back end that is sent a request's text finds the protocol's tokens in it."""
        firsts = (self.requests(self.queries[0], seed)[0] for seed in self.seeds)
        return all(
            self.format.layout.tokenizer.encode(r.context + r.continuation, special=True)
            == r.prefix.tokens + r.tail
            for r in firsts
        )

    def question(self, example: Example) -> Question:
        tokens = self._encode(example.input)
        options = []
        for option in example.options:
            whole = self._encode(f"{example.input} {option}")
            joined = whole[: len(tokens)] == tokens and len(whole) > len(tokens)
            options.append(whole[len(tokens) :] if joined else self._encode(" " + option))
        return Question(example, tokens, tuple(options))

    def _draw(self, seed: int) -> Demonstrations:
        """Draws the leading demonstrations that fit beside the longest query."""
        rows = self._rows(seed, self.queries)
        check_k(self.k, f"{self.dataset.name} without its queries", len(rows))
        drawn: Sequence[Example] = rows[: self.k]
        if self.settings.dual_labels == "random":
            drawn = random_labels(drawn, Draw(RandomState(seed), self.dataset.label_shares))
        demos = [self.question(demo) for demo in drawn[: self._room]]
        ends = itertools.accumulate(len(d.answered) + len(self.separator.tokens) for d in demos)
        kept = bisect.bisect_right(list(ends), self._room)
        if self.k and not kept:
            raise IclError(
                f"No demonstration of seed {seed} fits beside the longest query of "
                f"{self.dataset.name} in the window of {self.window} tokens. Raise icl_max_length "
                "or the model's max_length, or leave out the longest examples."
            )
        places = self.pool.places_of(rows[:kept])
        return Demonstrations(seed, demos[:kept], places, self.bos, self.separator)

    def held_out(self, seed: int) -> list[Example]:
        """The next pool rows that fit, and repeat no demonstration's input and no query's."""
        used = [*self._rows(seed, self.queries)[: self.k], *self.queries]
        pool, taken = self._rows(seed, used), {example.input for example in used}
        fresh = (self.question(example) for example in pool if example.input not in taken)
        fitting = (q.example for q in fresh if len(self.bos.tokens) + q.length <= self.window)
        if not (examples := list(itertools.islice(fitting, _HELD_OUT_SIZE))):
            raise IclError(
                f"The pool of {self.dataset.name} has no rows beyond the {self.k} demonstrations "
                "to search a learning rate on. Lower --num_fewshot, or give icl_ft_lr one rate."
            )
        return examples

    def _rows(self, seed: int, hidden: Sequence[Example]) -> list[Example]:
        """The pool in the seed's order. In a user's data, it skips the repeats of `hidden`."""
        pool = self.pool
        repeats = set() if self.dataset.allows_repeats else pool.repeats_of(hidden)
        return [pool[place] for place in shuffled(len(pool), seed) if place not in repeats]

    @cached_property
    def _room(self) -> int:
        longest = max(self.question(query).length for query in self.queries)
        return self.window - len(self.bos.tokens) - longest

    def _encode(self, text: str) -> Tokens:
        return self.format.layout.tokenizer.encode(text, special=False)


def shuffled(count: int, seed: int) -> list[int]:
    """The order that `datasets.Dataset.shuffle` gives."""
    return list(default_rng(seed).permutation(count).tolist())
