"""The requests that our tasks send to a back end, in the harness's wrapper."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from lm_eval.api.instance import Instance

from icl_tasks.protocol.dual import Descent, DualExperiment, DualRequest
from icl_tasks.protocol.task_vector import Marked
from icl_tasks.protocol.tokens import Request

FINETUNED = "loglikelihood_finetuned"
"""The `ft` setting's request type. The harness calls the back end's method of this name, and
`--use_cache` does not come between."""

BY_BLOCK = "loglikelihood_by_block"
"""The request type of a task vector. Its reply is that to `loglikelihood`, once for each block."""


@dataclass(kw_only=True)
class IclInstance(Instance):
    """An ordinary request that keeps the task's own token count, which our back ends check."""

    request: Request
    pool_texts: Callable[[], Sequence[str]] | None = field(default=None, repr=False)
    """Gives a sample of the task's pool, each row alone with its right answer."""

    @property
    def continuation_tokens(self) -> int:
        return self.request.continuation_tokens

    def __getstate__(self) -> dict[str, Any]:
        """Leaves the task's pool out of a copy, so that a back end can pickle its requests."""
        return vars(self) | {"pool_texts": None}


@dataclass(kw_only=True)
class PatchedInstance(IclInstance):
    """A request to score with a task vector in place of a block's output."""

    request: Marked
    source: Marked
    """The demonstrations and a dummy query."""
    vector_name: str
    """Names the task, k and the seed, for a file of the vectors."""


@dataclass(eq=False)
class DualRun:
    """What a back end needs to know of a whole `icl_dual_*` task, to finetune and to log."""

    dataset: str
    experiment: DualExperiment
    rates: tuple[float, ...]
    """The learning rates: none but in `ft`. Several are searched."""
    descent: Descent
    examples: tuple[int, ...]
    """The selected places in the evaluation set, of all processes."""
    record: Mapping[str, Any]
    """The task's record, as an activation log keeps it."""
    searched_rate: float | None = None
    """The back end puts here the one of `rates` that its search chose."""

    def instance(
        self, request: Any, doc: Any, index: int, metadata: Any = (None, None, None)
    ) -> "DualInstance":
        kind: Any = FINETUNED if self.experiment.setting == "ft" else "loglikelihood"
        return DualInstance(
            kind, doc, request.arguments, index, metadata, request=request, run=self
        )


@dataclass(kw_only=True)
class DualInstance(IclInstance):
    """A request of an `icl_dual_*` task, which our back ends score by its tokens."""

    request: DualRequest
    run: DualRun = field(repr=False)
