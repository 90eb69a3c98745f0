"""Kossen et al.'s learning curve: each row of a prompt is predicted from the rows before it."""

from dataclasses import dataclass, replace
from functools import cached_property, partial

from icl_tasks.data.example import Example
from icl_tasks.errors import IclError
from icl_tasks.protocol.experiment import Experiment, Trial
from icl_tasks.protocol.pool import Pool
from icl_tasks.protocol.prompts import Prompter
from icl_tasks.protocol.variants import next_label

REPEATS = 500
_FIRST_SEED = 200


@dataclass(frozen=True, slots=True)
class Repeat(Example):
    """One draw of k pool rows. As an example, it is the last of them."""

    seed: int


@dataclass(frozen=True)
class Curve(Experiment):
    """Each document is one random sequence, scored after 0 to k - 1 demonstrations."""

    flip_at: int | None = None
    """The first row that shows the next class in place of its own."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.k < 2:
            raise IclError(
                "A curve has a point for each number below k. Set --num_fewshot to 2 or more."
            )
        if self.flip_at is not None and self.flip_at > self.k - 2:
            raise IclError(
                f"icl_flip_at={self.flip_at} changes no point of a curve with k = {self.k}, whose "
                f"last point follows the rows 0 to {self.k - 2}. Lower it, or raise --num_fewshot."
            )

    @cached_property
    def queries(self) -> list[Example]:
        seeds = range(_FIRST_SEED, _FIRST_SEED + REPEATS)
        last = (self._source(seed)._rows(seed)[-1] for seed in seeds)
        return [Repeat(r.input, r.options, r.answer, s) for r, s in zip(last, seeds, strict=True)]

    def trials(self, query: Example) -> list[Trial]:
        """Asks for each of a repeat's rows, after those before it."""
        assert isinstance(query, Repeat)
        seed = query.seed
        rows, demos = self._source(seed).draw(query, seed)
        if self.flip_at is not None:
            demos[self.flip_at :] = [next_label(demo, seed) for demo in demos[self.flip_at :]]
        asked = [self.variant.relabel(row, seed) for row in rows]
        trials = []
        for point, row in enumerate(asked):
            format = replace(self.format_for(row, seed), overflow="drop")
            prompt = Prompter(demos[:point], format).prompt(row)
            if prompt.k_used < point:
                raise IclError(
                    f"A curve cannot drop demonstrations, and in repeat {seed - _FIRST_SEED} of "
                    f"{self.dataset.name} only {point} of its k = {self.k} rows fit the window of "
                    f"{self.window} tokens. Lower --num_fewshot, with a margin for longer "
                    "repeats, or lower icl_max_input_tokens."
                )
            judge = partial(self.scorer.judge, row, prompt, self.reduction)
            before = rows[:point], demos[:point]
            trials.append(Trial(seed, *before, row, prompt, prompt.requests, judge))
        return trials

    def redraws(self, query: Example) -> bool:
        assert isinstance(query, Repeat)
        return self._source(query.seed) is not self

    def _source(self, seed: int) -> "Curve":
        """Every row is a query, so a draw that has an input twice is made from distinct rows."""
        if self.dataset.allows_repeats or len(self._rows(seed).distinct()) == self.k:
            return self
        return self._on_distinct_rows

    @cached_property
    def _on_distinct_rows(self) -> "Curve":
        return self._narrowed(self.pool.distinct(), "its repeated inputs")

    def _rows(self, seed: int) -> Pool:
        pool = self.pool
        return Pool(pool.name, [pool[i] for i in self.selector.select(pool, pool[0], self.k, seed)])


def shown_points(k: int) -> list[int]:
    """The points for the harness's table: 0, the powers of two, and the last."""
    return sorted({0, *(2**n for n in range((k - 1).bit_length())), k - 1})
