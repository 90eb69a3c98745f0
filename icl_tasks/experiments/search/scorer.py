"""Scores candidate prompts on development rows, within a budget."""

import itertools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from icl_tasks.analysis.intervals import score_table
from icl_tasks.data.example import Example
from icl_tasks.experiments.search.asking import Asker
from icl_tasks.experiments.search.formats import PromptFormat
from icl_tasks.harness.setup import Setup
from icl_tasks.protocol.experiment import Trial
from icl_tasks.protocol.metrics import UNANSWERED, Values
from icl_tasks.protocol.scorers import Replies
from icl_tasks.protocol.scores import tables_of
from icl_tasks.protocol.tokens import Request
from icl_tasks.results.redaction import digest
from icl_tasks.results.result import Predictions
from icl_tasks.study.cost import cost_of, tokens_of
from icl_tasks.study.model import ModelSpec

_KEY_PREFIX = "icl-tasks:search:1:"  # the number is the version of the format
_LEAST_TRIALS = 256  # that are sent together, so that their share of unanswered calls is no luck


class Candidate(NamedTuple):
    format: PromptFormat
    rows: tuple[Example, ...]


class Scored(NamedTuple):
    """A candidate's values on the first development rows. An unanswered call counts as wrong."""

    candidate: Candidate
    parts: Values
    """Each row's part in the metric."""
    chances: Values | None
    """The right class's probability after batch calibration, where there are probabilities."""

    @property
    def smooth(self) -> Values:
        """The values with the least noise."""
        return self.parts if self.chances is None else self.chances

    @property
    def means(self) -> tuple[float, float]:
        """The score, and what breaks a tie."""
        return round(float(self.parts.mean()), 9), float(self.smooth.mean())


class _Asked(NamedTuple):
    candidate: Candidate
    setup: Setup
    trials: list[Trial]
    blocks: dict[str, list[Request]]
    """Its requests under the keys of their replies: for each rung, and for its calibration."""


@dataclass
class Scorer:
    """What it spends is counted as if no reply were kept, so a resumed search decides the same."""

    model: ModelSpec
    development: Sequence[Example]
    rungs: Sequence[int]
    """The numbers of development rows that a candidate may be scored on, ascending."""
    metric: str
    ask: Asker
    on_progress: Callable[[int], object] = lambda spent: None
    spent: int = 0

    def __post_init__(self) -> None:
        self._paid: set[str] = set()

    def cost(self, candidates: Iterable[Candidate], rows: int, *, afresh: bool = True) -> int:
        """The tokens that these take by themselves, or else add to what is spent."""
        paid = set() if afresh else set(self._paid)
        return sum(self._charge(self._asked(candidate, rows), paid) for candidate in candidates)

    def fits(self, candidate: Candidate) -> bool:
        """Whether the window holds all its demonstrations beside each row of the first rung."""
        return _is_whole(self._asked(candidate, self.rungs[0]))

    def score(self, candidates: Iterable[Candidate], rows: int, until: float) -> list[Scored]:
        """Scores candidates in turn while no more than `until` tokens are spent in all."""
        scored, waiting, least = list[Scored](), list[_Asked](), -(-_LEAST_TRIALS // rows)
        for asked in (self._asked(candidate, rows) for candidate in candidates):
            if rows == self.rungs[0] and not _is_whole(asked):
                continue
            if self.spent + (tokens := self._charge(asked, self._paid & {*asked.blocks})) > until:
                break
            self.spent += tokens
            self._paid.update(asked.blocks)
            waiting.append(asked)
            if len(waiting) == 2 * least:
                scored += self._judge(waiting[:least])
                del waiting[:least]
        return scored + self._judge(waiting)

    def replies(self, setup: Setup, requests: list[Request]) -> Replies:
        """Gives the replies to one block of requests, outside the budget."""
        return self.ask([(setup, {self._key(requests): requests})])

    def _asked(self, candidate: Candidate, rows: int) -> _Asked:
        setup = candidate.format.showing(candidate.rows)
        trials = [setup.trials(query)[0] for query in self.development[:rows]]
        ends = itertools.pairwise([0, *(end for end in self.rungs if end <= rows)])
        blocks = [[r for trial in trials[start:end] for r in trial.requests] for start, end in ends]
        blocks.append(list(dict.fromkeys(request for trial in trials for request in trial.shared)))
        return _Asked(candidate, setup, trials, {self._key(b): b for b in blocks if b})

    def _key(self, requests: Sequence[Request]) -> str:
        texts = [(r.prefix.sha256(r.rest), r.arguments[1]) for r in requests]
        writing = getattr(requests[0], "writing", None)
        return _KEY_PREFIX + digest([self.model.scorer, writing and writing.api_request, texts])

    def _charge(self, asked: _Asked, paid: set[str]) -> int:
        """Counts the tokens of the blocks that are not yet `paid`, and adds them to those."""
        new = [
            request for key, block in asked.blocks.items() if key not in paid for request in block
        ]
        paid.update(asked.blocks)
        tokens = [tokens_of(request, asked.setup.model.tokenizer) for request in new]
        return cost_of([tokens], 1, self.model.back_end).computed

    def _judge(self, batch: Sequence[_Asked]) -> list[Scored]:
        replies, scored = self.ask([(asked.setup, asked.blocks) for asked in batch]), []
        for candidate, setup, trials, _ in batch:
            outcomes = list(setup.task.scorer.outcomes(trials, replies))
            columns = [[setup.logged(*pair)] for pair in zip(trials, outcomes, strict=True)]
            answers, predicted, values = tables_of(columns)
            # Else a prompt would gain by leaving the hard rows unanswered.
            predicted[predicted == UNANSWERED] = answers.max() + 1
            table, chances = values.get(self.metric), None
            if table is None:
                table = score_table(Predictions((), answers, predicted), self.metric)
            if setup.dataset.classification and outcomes[0].scores:
                scores = np.array([outcome.scores for outcome in outcomes])
                chances = softmax(scores - scores.mean(axis=0), 1)[range(len(scores)), answers[0]]
            scored.append(Scored(candidate, np.nan_to_num(table[0]), chances))
        self.on_progress(self.spent)
        return scored


def _is_whole(asked: _Asked) -> bool:
    return all(trial.prompt.k_used == len(asked.candidate.rows) for trial in asked.trials)
