"""Hendel et al.'s task vector: one hidden state stands in for the demonstrations."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property, partial
from typing import Any

from icl_tasks.data.example import Example
from icl_tasks.errors import IclError
from icl_tasks.protocol.experiment import Experiment, Trial, corpus_without
from icl_tasks.protocol.outcome import Outcome, log_loss
from icl_tasks.protocol.pool import Pool
from icl_tasks.protocol.scorers import Replies
from icl_tasks.protocol.selectors import at_random
from icl_tasks.protocol.tokens import Request

_FEWEST_HELD_OUT, _MOST_HELD_OUT = 10, 50


@dataclass(slots=True, unsafe_hash=True, kw_only=True)
class Marked(Request):
    """A request that knows where its answer starts. The token before that is read or patched."""

    answer_tokens: int
    gap: str
    """What the continuation has before the answer, such as a newline."""
    source: "Marked | None" = None
    """The demonstrations and the dummy query, whose vector is patched in."""
    seed: int = 0


@dataclass(frozen=True, kw_only=True)
class PatchedOutcome(Outcome):
    """The outcome with the vector of the chosen block, and how that of every block did."""

    block: int
    correct_by_block: Sequence[bool]


@dataclass(frozen=True)
class TaskVector(Experiment):
    """An experiment whose queries stand alone, while its demonstrations make the vector."""

    _seeded: dict[int, tuple[Trial, list[Trial]]] = field(default_factory=dict, init=False)
    _chosen: dict[int, tuple[Any, int]] = field(default_factory=dict, init=False)

    def __post_init__(self) -> None:
        if type(self.k) is int and self.k > (most := len(self.dataset.pool) - 2):
            raise IclError(
                f"A task vector needs a dummy query and a row to choose its block on, besides "
                f"k = {self.k} rows of {self.dataset.name}. Set --num_fewshot to {most} or less."
            )
        super().__post_init__()

    def trial(self, query: Example, seed: int) -> Trial:
        """Asks for the query with each block's vector. The best on the held-out rows counts."""
        dummy, held_out = self._source_and_held_out(seed)
        trial = self._patched(query, dummy)
        shared = [request for row in held_out for request in row.requests]
        return replace(trial, judge=partial(self._judge, trial, held_out), shared=shared)

    def redraws(self, query: Example) -> bool:
        return self._any_seed_has_repeats

    @cached_property
    def _any_seed_has_repeats(self) -> bool:
        return any(self._has_repeats(self._seed_of_demos(seed)) for seed in self.seeds)

    @cached_property
    def _alone(self) -> Experiment:
        """The same experiment with no demonstrations."""
        own = {f.name: getattr(self, f.name) for f in fields(Experiment) if f.init}
        return replace(Experiment(**own), k=0)

    def _source_and_held_out(self, seed: int) -> tuple[Trial, list[Trial]]:
        if seed not in self._seeded:
            of_demos = self._seed_of_demos(seed)
            source = self._on_distinct_rows if self._has_repeats(of_demos) else self
            row, *others = spare = source._spare_rows(of_demos)
            if source is not self:
                source = replace(source, corpus=corpus_without(source.corpus, spare))
            dummy = Experiment.trial(source, row, seed)
            dummy = replace(dummy, requests=self._marked(dummy, None)[:1])
            self._seeded[seed] = dummy, [self._patched(other, dummy) for other in others]
        return self._seeded[seed]

    def _has_repeats(self, seed: int) -> bool:
        """Whether the rows behind a vector repeat a query or each other. It serves all queries."""
        if self.dataset.allows_repeats:
            return False
        spare = self._spare_rows(seed)
        selected, demos = self.draw(spare[0], seed)
        rows, shown = (Pool(self.dataset.name, r) for r in ([*selected, *spare], demos))
        in_demos = shown.repeats_of([*spare, *self.queries])
        return bool(in_demos) or len(rows.without(self.queries).distinct()) < len(rows)

    @cached_property
    def _on_distinct_rows(self) -> "TaskVector":
        pool = self.pool.without(self.queries).distinct()
        return self._narrowed(pool, "its repeated inputs and its queries", self.queries)

    def _spare_rows(self, seed: int) -> list[Example]:
        """The dummy and the held-out rows: the first in the seed's order that are not shown."""
        pool = self.pool
        # Choosing the block should cost about half as much as the evaluation set, at most.
        count = 1 + min(max(len(self.queries) // 2, _FEWEST_HELD_OUT), _MOST_HELD_OUT)
        shown = set(self.selector.select(pool, pool[0], self.k, seed))
        places = at_random(pool, pool[0], self.k + count, seed)
        return [pool[place] for place in places if place not in shown][:count]

    def _patched(self, query: Example, dummy: Trial) -> Trial:
        """The query alone. Its `k_used` is the number of demonstrations behind the vector."""
        alone = self._alone.trial(query, dummy.seed)
        requests = self._marked(alone, dummy.requests[0])
        prompt = replace(alone.prompt, requests=requests, k_used=dummy.prompt.k_used)
        return replace(dummy, query=alone.query, prompt=prompt, requests=requests)

    def _marked(self, trial: Trial, source: Any) -> list[Request]:
        """Finds where each answer starts.

        A space before it belongs to it, even as a token of its own, as before a digit. So does the
        newline before a free answer, which the model has to predict, but not that before an option.
        """
        encode = partial(self.format.layout.tokenizer.encode, special=True)
        marked: list[Request] = []
        for request, block in zip(trial.prompt.requests, trial.prompt.query, strict=True):
            opening = " " if trial.query.options else " " + block.joint
            gap = request.continuation.removesuffix(block.back).rstrip(opening)
            whole, before = (encode(request.context + end) for end in (request.continuation, gap))
            count = len(whole) - len(os.path.commonprefix([whole, before]))  # noqa: RUF071
            own = {f.name: getattr(request, f.name) for f in fields(Request)}
            marked.append(
                Marked(**own, answer_tokens=count, gap=gap, source=source, seed=trial.seed)
            )
        return marked

    def _judge(self, trial: Trial, held_out: Sequence[Trial], replies: Replies) -> Outcome:
        witness = replies[held_out[0].requests[0]]  # another object after each run of a model
        if self._chosen.get(trial.seed, [None])[0] is not witness:
            by_block = list(zip(*(self._by_block(row, replies) for row in held_out), strict=True))
            merits = [(sum(o.correct for o in own), -sum(map(log_loss, own))) for own in by_block]
            self._chosen[trial.seed] = witness, merits.index(max(merits))
        block, outcomes = self._chosen[trial.seed][1], self._by_block(trial, replies)
        correct = [outcome.correct for outcome in outcomes]
        return PatchedOutcome(**vars(outcomes[block]), block=block, correct_by_block=correct)

    def _by_block(self, trial: Trial, replies: Replies) -> list[Outcome]:
        blocks = zip(*(replies[request] for request in trial.requests), strict=True)
        judge = partial(self.scorer.judge, trial.query, trial.prompt, self.reduction)
        return [judge(dict(zip(trial.requests, own, strict=True))) for own in blocks]
