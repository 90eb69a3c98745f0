"""Kossen et al.'s learning curve: each row of a prompt is predicted from the rows before it."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Annotated, ClassVar

from pydantic import Field, StrictInt

from icl_tasks.data.example import Dataset, Example, Kind
from icl_tasks.errors import IclError
from icl_tasks.protocol.experiment import Experiment, Trial
from icl_tasks.protocol.method import WITH_ERROR, Method, Metric, require_kind
from icl_tasks.protocol.metrics import Values
from icl_tasks.protocol.outcome import LOG_LOSS, Measure, Outcome, log_sum_exp
from icl_tasks.protocol.pool import Pool
from icl_tasks.protocol.prompts import Prompter
from icl_tasks.protocol.settings import Settings
from icl_tasks.protocol.variants import VARIANTS, WITH_OPTIONS, Variant, next_label

if TYPE_CHECKING:
    from icl_tasks.data.spec import DatasetSpec
    from icl_tasks.harness.catalogue import TaskId
    from icl_tasks.harness.setup import Flags, Setup

REPEATS = 500
_FIRST_SEED = 200


class CurveSettings(Settings):
    flip_at: Annotated[StrictInt, Field(ge=0)] | None = Field(
        None, description="a whole number of demonstrations"
    )
    """The first row that shows the next class in place of its own."""


def entropy(outcome: Outcome) -> float:
    """The entropy of the options' probabilities, in nats."""
    scores = outcome.scores or ()
    total = log_sum_exp(scores)
    return sum([(total - score) * math.exp(score - total) for score in scores])


class CurveMethod(Method):
    summary = "The direct method after each number of demonstrations below k"
    task_name = "icl_curve_{variant}_{dataset}"
    settings = CurveSettings
    axes = ("point", "repeat")
    measures: ClassVar = {"log_loss": LOG_LOSS, "entropy": Measure(entropy, False, WITH_OPTIONS)}

    def variants(self, spec: "DatasetSpec | None") -> list[str]:
        return [name for name in super().variants(spec) if VARIANTS[name].nested]

    def kinds_for(self, variant: Variant) -> list[Kind]:
        return list(variant.nested)

    def check(self, task: "TaskId", settings: CurveSettings, flags: "Flags") -> None:
        if refused := settings.changed("select", "order", "vary"):
            raise IclError(
                f"A curve cannot use {refused[0]}. Each of its rows is first a query and then a "
                "demonstration, so the rows have to come at random and stay in their places. Run "
                "the curve without it, or compare separate tasks at several --num_fewshot."
            )
        if settings.flip_at is not None and task.variant == "no_labels":
            raise IclError(
                "no_labels shows no label for icl_flip_at to change. Choose another variant."
            )

    def check_kind(self, task: "TaskId", settings: CurveSettings, dataset: str, kind: Kind) -> None:
        if settings.flip_at is not None:
            require_kind("icl_flip_at", ["classification"], dataset, kind)

    def why_never(self, task: "TaskId") -> str:
        if not task.uses_demos:
            return f"{task.variant} has no curve. Point 0 of every curve has no demonstrations."
        return (
            f"{task.variant} has no curve, which needs a draw of k demonstrations that begins with "
            "the draw of fewer. Compare separate tasks at several --num_fewshot."
        )

    def query_places(self, dataset: Dataset) -> None:
        return None

    def experiment(self, setup: "Setup") -> Experiment:
        return setup.build(Curve, seeds=())

    def rows(self, k: int, seeds: Sequence[int]) -> Sequence[int]:
        return range(k)

    def metrics(self, values: Mapping[str, Values]) -> dict[str, Metric]:
        """The mean over all points, and some points alone. Only the repeats count as random."""
        metrics = {}
        for name, (table, _, better, out_of) in super().metrics(values).items():
            if out_of is not None:  # the last point's prompt has every input once
                metrics[name] = Metric(table[-1:], out_of=out_of[-1:])
            elif better is not None:
                rows = {f"{name}_at_{point}": table[point] for point in shown_points(len(table))}
                for key, row in {name: table.mean(axis=0), **rows}.items():
                    metrics[key] = Metric(row[None], WITH_ERROR, better)
        return metrics


@dataclass(frozen=True, slots=True)
class Repeat(Example):
    """One draw of k pool rows. As an example, it is the last of them."""

    seed: int


@dataclass(frozen=True)
class Curve(Experiment):
    """Each document is one random sequence, scored after 0 to k - 1 demonstrations."""

    settings: CurveSettings

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.k < 2:
            raise IclError(
                "A curve has a point for each number below k. Set --num_fewshot to 2 or more."
            )
        if (flip_at := self.settings.flip_at) is not None and flip_at > self.k - 2:
            raise IclError(
                f"icl_flip_at={flip_at} changes no point of a curve with k = {self.k}, whose "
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
        if (flip_at := self.settings.flip_at) is not None:
            demos[flip_at:] = [next_label(demo, seed) for demo in demos[flip_at:]]
        asked = [self.variant.relabel(row, seed) for row in rows]
        places, trials = [self.pool.place_of(row) for row in rows], []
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
            judge = partial(self.method.judge, row, prompt, self.settings.score)
            before = rows[:point], demos[:point]
            trials.append(Trial(seed, *before, row, prompt, judge, places[:point]))
        return trials

    def redraws(self, count: int) -> bool:
        return any(self._source(_FIRST_SEED + n) is not self for n in range(min(count, REPEATS)))

    def _source(self, seed: int) -> "Curve":
        """Every row is a query, so a draw that has an input twice is made from distinct rows."""
        if self.dataset.allows_repeats or len(self._rows(seed).distinct()) == self.k:
            return self
        return self.without("its repeated inputs", (), distinct=True)

    def _rows(self, seed: int) -> Pool:
        pool = self.pool
        return Pool([pool[i] for i in self.selector.select(pool, pool[0], self.k, seed)])


def shown_points(k: int) -> list[int]:
    """The points for the harness's table: 0, the powers of two, and the last."""
    return sorted({0, *(2**n for n in range((k - 1).bit_length())), k - 1})
