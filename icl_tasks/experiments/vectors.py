"""What task vectors and function vectors share: one hidden state stands in for the demonstrations.

A query is asked alone, with the vector patched in at each block in turn. Each seed chooses its
block on rows of the pool.
"""

import os
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, NamedTuple

from pydantic import AfterValidator, Field

from icl_tasks.data.example import Example
from icl_tasks.errors import IclError
from icl_tasks.plugins import load_plugins
from icl_tasks.protocol.experiment import Experiment, Trial
from icl_tasks.protocol.method import DEFAULT_METHOD, WITH_ERROR, Method, Metric
from icl_tasks.protocol.metrics import Values
from icl_tasks.protocol.outcome import Outcome, log_loss
from icl_tasks.protocol.scorers import Replies
from icl_tasks.protocol.selectors import SELECTORS, at_random
from icl_tasks.protocol.settings import Role, Settings
from icl_tasks.protocol.tokens import Request
from icl_tasks.protocol.variants import VARIANTS
from icl_tasks.results.redaction import digest

if TYPE_CHECKING:
    from icl_tasks.data.spec import DatasetSpec
    from icl_tasks.harness.catalogue import TaskId
    from icl_tasks.harness.setup import Flags, Setup

BY_BLOCK = "loglikelihood_by_block"
"""The request type. Its reply is that to `loglikelihood`, once for each block."""

_PLAIN = "gold_labels"
_FEWEST_HELD_OUT, _MOST_HELD_OUT = 10, 50


def _known_variant(name: str) -> str:
    load_plugins()
    if name not in VARIANTS:
        raise ValueError("no such variant")
    return name


class VectorSettings(Settings):
    vector_from: Annotated[str, AfterValidator(_known_variant), Role.NOTE] = Field(
        _PLAIN, description="a variant of `icl-eval list`"
    )


class VectorMethod(Method):
    """Its tasks' names have no variant: `icl_vector_from` gives that."""

    kinds = ("classification", "free_answer")
    settings = VectorSettings
    needs = frozenset({"loglikelihood", "patch"})
    request_type = BY_BLOCK
    unsupported = (
        "Task vectors and function vectors patch hidden states, which the back end {back_end} "
        "cannot do. Use --model hf-icl."
    )
    made_up_reply = (Method.made_up_reply,)
    arrays: ClassVar = {"block": (), "correct_by_block": ("layer",)}
    fixed_by_seed = ("block",)

    def variants(self, spec: "DatasetSpec | None") -> list[str]:
        return [_PLAIN]

    def in_study(self, task: "TaskId", metadata: Mapping[str, Any]) -> tuple["TaskId", Any]:
        if not task.uses_demos:  # no vector is the plain task
            return replace(task, method=DEFAULT_METHOD), {}
        given = metadata.get("icl_vector_from", task.variant)
        if task.variant not in (given, _PLAIN):
            raise IclError(
                f"The variant {task.variant} and icl_vector_from={given} name different "
                "vectors. Leave out the setting, and name each vector's demonstrations in "
                "--variants."
            )
        return task, {"icl_vector_from": given} if given != _PLAIN else {}

    def as_run(self, task: "TaskId", settings: VectorSettings) -> "TaskId":
        return replace(task, variant=settings.vector_from)

    def check(self, task: "TaskId", settings: Settings, flags: "Flags") -> None:
        if SELECTORS[settings.select].per_query:
            raise IclError(
                f"{task.label} has one vector for all queries, and icl_select={settings.select} "
                "chooses demonstrations for each. Use random or balanced."
            )
        if not task.uses_demos:
            raise IclError(
                f"icl_vector_from={task.variant} has no demonstrations. Name another variant."
            )

    def run(self, setup: "Setup", examples: Sequence[int]) -> str:
        """Names the vectors' files by all that decides them, besides the model and the seed."""
        task, conditions = setup.task, digest(setup.record.portable())[:8]
        return f"{task.name}-{task.variant}-k{setup.experiment.k}-{conditions}"

    def metrics(self, values: Mapping[str, Values]) -> dict[str, Metric]:
        metrics = super().metrics(values)
        if (correct := values.get("correct_by_block")) is not None:
            for block in range(correct.shape[2]):
                metrics[f"acc_layer_{block}"] = Metric(correct[..., block], WITH_ERROR, True)
        return metrics | ({"layer": Metric(values["block"])} if "block" in values else {})


@dataclass(slots=True, unsafe_hash=True, kw_only=True)
class Marked(Request):
    """A request that knows where its answer starts. The token before that is read or patched."""

    answer_tokens: int
    gap: str
    """What the continuation has before the answer, such as a newline."""
    answer_tokens_scored: int = 0
    """If it is set, only so many of the answer's first tokens are scored."""
    source: Hashable = None
    """What the back end makes the vector of."""
    seed: int = 0


@dataclass(frozen=True, kw_only=True)
class PatchedOutcome(Outcome):
    """The outcome with the vector of the chosen block, and how that of every block did."""

    block: int
    correct_by_block: Sequence[bool]


class Source(NamedTuple):
    """What a seed's vector is made of."""

    trial: Trial
    """Has the demonstrations behind it, or the first of several draws."""
    prompts: Hashable
    """The `source` of its requests."""
    held_out: Sequence[Example]
    """The pool rows that choose its block."""


@dataclass(frozen=True)
class VectorExperiment(Experiment):
    """An experiment whose queries stand alone, while its demonstrations make the vector."""

    _seeded: dict[int, tuple[Source, list[Trial]]] = field(default_factory=dict, init=False)
    _chosen: dict[int, tuple[Any, int]] = field(default_factory=dict, init=False)

    def __post_init__(self) -> None:
        if type(self.k) is int and self.k > (most := len(self.dataset.pool) - 2):
            fix = f"Set --num_fewshot to {most} or less" if most > 0 else "Add rows to the pool"
            raise IclError(
                f"A vector needs a query and a row to choose its block on, besides k = {self.k} "
                f"rows of {self.dataset.name}. {fix}."
            )
        super().__post_init__()

    def source(self, seed: int) -> Source:
        raise NotImplementedError

    def trial(self, query: Example, seed: int) -> Trial:
        """Asks for the query with each block's vector. The best on the held-out rows counts."""
        if seed not in self._seeded:
            source = self.source(seed)
            self._seeded[seed] = source, [self._patched(row, source) for row in source.held_out]
        source, held_out = self._seeded[seed]
        trial = self._patched(query, source)
        shared = [*trial.shared, *(request for row in held_out for request in row.requests)]
        return replace(trial, judge=partial(self._judge, trial, held_out), shared=shared)

    @cached_property
    def plain(self) -> Experiment:
        """The same experiment with the demonstrations in the prompt."""
        return Experiment(**{f.name: getattr(self, f.name) for f in fields(Experiment) if f.init})

    @property
    def held_out_count(self) -> int:
        """Choosing the block should cost about half as much as the evaluation set, at most."""
        return min(max(len(self.queries) // 2, _FEWEST_HELD_OUT), _MOST_HELD_OUT)

    def marked(self, trial: Trial, source: Hashable) -> list[Marked]:
        """Finds where each answer starts.

        A space before it belongs to it, even as a token of its own, as before a digit. So does the
        newline before a free answer, which the model has to predict, but not that before an option.
        """
        encode = partial(self.format.layout.tokenizer.encode, special=True)
        marked = []
        for request, block in zip(trial.prompt.requests, trial.prompt.query, strict=True):
            opening = " " if trial.query.options else " " + block.joint
            gap = request.continuation.removesuffix(block.back).rstrip(opening)
            whole, before = (encode(request.context + end) for end in (request.continuation, gap))
            count = len(whole) - len(os.path.commonprefix([whole, before]))  # noqa: RUF071
            parts = {f.name: getattr(request, f.name) for f in fields(Request)}
            marked.append(
                Marked(**parts, answer_tokens=count, gap=gap, source=source, seed=trial.seed)
            )
        return marked

    @cached_property
    def _alone(self) -> Experiment:
        return replace(self.plain, k=0)

    def _patched(self, query: Example, source: Source) -> Trial:
        """The query alone. Its `k_used` is the number of demonstrations behind the vector."""
        alone = self._alone.trial(query, source.trial.seed)
        requests = self.marked(alone, source.prompts)
        prompt = replace(alone.prompt, requests=requests, k_used=source.trial.prompt.k_used)
        return replace(source.trial, query=alone.query, prompt=prompt)

    def _judge(self, trial: Trial, held_out: Sequence[Trial], replies: Replies) -> Outcome:
        witness = replies[held_out[0].requests[0]]  # another object after each run of a model
        if self._chosen.get(trial.seed, [None])[0] is not witness:
            by_block = list(zip(*(self._by_block(row, replies) for row in held_out), strict=True))
            merits = [(sum(o.correct for o in row), -sum(map(log_loss, row))) for row in by_block]
            self._chosen[trial.seed] = witness, merits.index(max(merits))
        block, outcomes = self._chosen[trial.seed][1], self._by_block(trial, replies)
        correct = [outcome.correct for outcome in outcomes]
        return PatchedOutcome(**vars(outcomes[block]), block=block, correct_by_block=correct)

    def _by_block(self, trial: Trial, replies: Replies) -> list[Outcome]:
        blocks = zip(*(replies[request] for request in trial.requests), strict=True)
        judge = partial(self.method.judge, trial.query, trial.prompt, self.settings.score)
        return [judge(dict(zip(trial.requests, block, strict=True))) for block in blocks]


def spare_rows(experiment: Experiment, seed: int, count: int) -> list[Example]:
    """The first rows of the pool, in the seed's order, that the seed does not select."""
    pool, k = experiment.pool, experiment.k
    shown = set(experiment.selector.select(pool, pool[0], k, seed))
    places = at_random(pool, pool[0], k + count, seed)
    return [pool[place] for place in places if place not in shown][:count]
