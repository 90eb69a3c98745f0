"""The requests that our tasks send to a back end."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Self

from lm_eval.api.instance import Instance

from icl_tasks.protocol.dual import (
    Demonstrations,
    Descent,
    DualExperiment,
    Question,
    Setting,
    Span,
    Tokens,
)
from icl_tasks.protocol.prediction import Score
from icl_tasks.protocol.tokens import Request

FINETUNED = "loglikelihood_finetuned"
"""The `ft` setting's request type. The harness calls the back end's method of this name, and
`--use_cache` does not come between."""


@dataclass
class IclInstance(Instance):
    """An ordinary request with the task's own token count, which our adapters check."""

    continuation_tokens: int = 0

    @classmethod
    def of(cls, request: Request, doc: dict[str, Any], index: int, metadata: Any) -> Self:
        pair, count = (request.context, request.continuation), request.continuation_tokens
        return cls("loglikelihood", doc, pair, index, metadata, continuation_tokens=count)


Ask = Callable[[Any, dict[str, Any], int, Any], IclInstance]
"""Makes an instance from a request, its document, its index there, and the harness's metadata."""


@dataclass(eq=False)
class DualRun:
    """What an adapter needs to know of a whole `icl_dual_*` task, to finetune and to log."""

    dataset: str
    setting: Setting
    experiment: DualExperiment
    demonstrations: Mapping[int, Demonstrations]
    """By seed. `zsl` has one, which is empty."""
    rates: tuple[float, ...]
    """None but in `ft`. Several are searched."""
    descent: Descent
    score: Score
    examples: tuple[int, ...]
    """The selected places in the evaluation set, of all processes."""
    record: Mapping[str, Any]
    """As an activation log keeps it."""
    searched_rate: float | None = None
    """The back end puts here the one of `rates` that its search chose."""

    def instance(
        self, request: "DualRequest", doc: Any, index: int, metadata: Any = (None, None, None)
    ) -> "DualInstance":
        kind: Any = FINETUNED if self.setting == "ft" else "loglikelihood"
        pair, count = (request.context, request.continuation), request.continuation_tokens
        return DualInstance(
            kind, doc, pair, index, metadata, continuation_tokens=count, request=request, run=self
        )


@dataclass(frozen=True, slots=True)
class DualRequest(Request):
    """Our adapters score these tokens, which tokenising the two strings may not give."""

    seed: int
    before: Tokens = field(compare=False)
    question: Question = field(compare=False)
    option: int


def dual_requests(question: Question, before: Span, seed: int) -> list[DualRequest]:
    """One for each option."""
    context, length = before.text + question.example.input, len(before.tokens + question.input)
    options = enumerate(zip(question.example.options, map(len, question.options), strict=True))
    return [
        DualRequest(context, f" {text}", size, length + size, seed, before.tokens, question, i)
        for i, (text, size) in options
    ]


@dataclass(kw_only=True)
class DualInstance(IclInstance):
    request: DualRequest
    run: DualRun = field(repr=False)

    @property
    def tokens(self) -> tuple[list[int], list[int]]:
        """Of the context and of the continuation."""
        request, question = self.request, self.request.question
        return [*request.before, *question.input], list(question.options[request.option])
