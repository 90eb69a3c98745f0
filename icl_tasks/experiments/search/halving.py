"""The search itself: it chooses a format, measures rows in random prompts, and halves the best.

It sees only the pool. Its draws are seeded, so that the same replies lead to the same winner.
"""

import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from statistics import fmean
from typing import NamedTuple

import numpy as np
from numpy.random import RandomState

from icl_tasks.data.example import Example
from icl_tasks.errors import IclError
from icl_tasks.experiments.search.formats import PromptFormat
from icl_tasks.experiments.search.influence import Influences, influences
from icl_tasks.experiments.search.record import Round
from icl_tasks.experiments.search.scorer import Candidate, Scored, Scorer
from icl_tasks.protocol.selectors import ORDERS

_FORMAT_SHARES = (0.08, 0.16)  # of the budget, by the end of each round of formats
_RANDOM_SHARE, _COMPOSED_SHARE = 0.6, 0.15  # of what is left at their start
_PROMPTS_PER_ROW = 5


class Found(NamedTuple):
    winner: Scored
    tried: Sequence[Example]
    influences: Influences


@dataclass(frozen=True)
class Space:
    """What a search chooses from."""

    formats: Sequence[PromptFormat]
    rows: Sequence[Example]
    """In the order in which a growing budget tries them."""
    k: int
    tries_all_rows: bool
    balanced: bool
    """Whether every prompt must have its classes as even as the rows allow."""
    order: str | None
    """The row of `ORDERS` that the user fixed, which starts from the order of `rows`."""

    def draws(self, rows: Sequence[Example], rng: RandomState) -> Iterator[tuple[Example, ...]]:
        """Yields random prompts without end. They use all the rows before they repeat one."""
        while True:
            left = [rows[place] for place in rng.permutation(len(rows))]
            for _ in range(1 if self.balanced else len(rows) // self.k):
                yield self.head(left, rng, self.balanced)
                del left[: self.k]

    def head(
        self, rows: Sequence[Example], rng: RandomState, balanced: bool
    ) -> tuple[Example, ...]:
        """Makes a prompt of the first rows, or of the first of each class."""
        rows = in_turns(rows) if balanced else rows
        places: Iterable[int] = rng.permutation(self.k)
        if self.order:
            rows = sorted(rows[: self.k], key=self.rows.index)
            places = ORDERS[self.order].arrange(rows)
        return tuple(rows[place] for place in places)


def in_turns(rows: Sequence[Example]) -> list[Example]:
    """Puts the first row of each class first, then the second of each, and so on."""
    turns: dict[str, Iterator[int]] = defaultdict(itertools.count)
    return sorted(rows, key=lambda row: next(turns[row.answer]))


@dataclass
class Search:
    space: Space
    scorer: Scorer
    budget: int
    on_round: Callable[[Round], object] = lambda round: None
    rounds: list[Round] = field(default_factory=list)
    rng: RandomState = field(default_factory=lambda: RandomState(0))

    def run(self) -> Found:
        space, scorer = self.space, self.scorer
        format, first = self._best_format(), scorer.rungs[0]
        each = scorer.cost([Candidate(format, tuple(space.rows[: space.k]))], first)
        count = math.ceil(_RANDOM_SHARE * (self.budget - scorer.spent) / each)
        size = max(count // (_PROMPTS_PER_ROW * space.k), 2) * space.k
        tried = space.rows if space.tries_all_rows else space.rows[:size]
        seen: set[Candidate] = set()

        def new(stage: str, prompts: Iterable[tuple[Example, ...]], share: float) -> list[Scored]:
            drawn = (Candidate(format, rows) for rows in itertools.islice(prompts, 2 * count))
            unseen = [candidate for candidate in dict.fromkeys(drawn) if candidate not in seen]
            scored = self._round(stage, unseen, first, self._share(share))
            seen.update(each.candidate for each in scored)
            return scored

        if not (random := new("random prompts", space.draws(tried, self.rng), _RANDOM_SHARE)):
            raise IclError("No prompt fits the window and the budget. Lower --num_fewshot.")
        shown = ({*scored.candidate.rows} for scored in random)
        holds = np.array([[row in rows for row in tried] for rows in shown])
        by_class = np.argsort([row.answer for row in scorer.development[:first]], kind="stable")
        measured = influences(holds, np.array([scored.smooth[by_class] for scored in random]))
        composed = new("prompts of the best rows", self._composed(tried, measured), _COMPOSED_SHARE)
        return Found(self._halve(_best_first([*random, *composed])), tried, measured)

    def _best_format(self) -> PromptFormat:
        """Scores the formats on the same random prompts, and the best third again on more rows."""
        formats, space, scorer = list(self.space.formats), self.space, self.scorer
        draws = space.draws(space.rows[: 8 * space.k], self.rng)
        for rows, share in zip([*scorer.rungs, scorer.rungs[-1]], _FORMAT_SHARES, strict=False):
            if len(formats) == 1:
                break
            prompts = [next(draws)]
            each = scorer.cost([Candidate(format, prompts[0]) for format in formats], rows)
            count = int((share * self.budget - scorer.spent) / each)
            if self.rounds and count < 1:
                break
            prompts += itertools.islice(draws, max(count - 1, 0))
            candidates = (Candidate(format, shown) for shown in prompts for format in formats)
            means: dict[PromptFormat, list[float]] = {}
            for scored in self._round("formats", candidates, rows, self.budget * 2 / 3):
                means.setdefault(scored.candidate.format, []).append(scored.means[0])
            formats = sorted(means, key=lambda format: -fmean(means[format])) or formats
            del formats[max(len(formats) // 3, 2) :]
        return formats[0]

    def _composed(
        self, tried: Sequence[Example], measured: Influences
    ) -> Iterator[tuple[Example, ...]]:
        """Draws influences from their intervals, and takes the rows that then come first."""
        known = measured.by_row
        means = np.array([value.mean if value else 0 for value in known])
        errors = np.array([(v.high - v.mean) / 2 if v and v.high is not None else 0 for v in known])
        has_classes = self.space.formats[0].setup.dataset.classification
        for balanced in itertools.cycle([has_classes, self.space.balanced]):
            ranks = np.argsort(-self.rng.normal(means, errors), kind="stable")
            yield self.space.head([tried[place] for place in ranks], self.rng, balanced)

    def _halve(self, ranked: Sequence[Scored]) -> Scored:
        """Scores the better half, or as many as the budget allows, on each further rung."""
        rungs = self.scorer.rungs[1:]
        for place, rows in enumerate(rungs):
            candidates = [scored.candidate for scored in ranked[: max(len(ranked) // 2, 2)]]
            least = self.scorer.spent + self.scorer.cost(candidates[:2], rows, afresh=False)
            if least > self.budget:
                break
            until = max(self._share(1 / (len(rungs) - place)), least)
            ranked = _best_first(self._round("halving", candidates, rows, until))
        return ranked[0]

    def _share(self, share: float) -> float:
        """What will be spent after this share of the rest."""
        return self.scorer.spent + share * (self.budget - self.scorer.spent)

    def _round(
        self, stage: str, candidates: Iterable[Candidate], rows: int, until: float
    ) -> list[Scored]:
        if scored := self.scorer.score(candidates, rows, until):
            scores = [each.means[0] for each in scored]
            size = {"prompts": len(scored), "rows": rows, "tokens": self.scorer.spent}
            self.rounds.append(Round(stage=stage, **size, best=max(scores), mean=fmean(scores)))
            self.on_round(self.rounds[-1])
        return scored


def _best_first(scored: Iterable[Scored]) -> list[Scored]:
    return sorted(scored, key=lambda each: each.means, reverse=True)
