"""The requests that our tasks send to a back end, in the harness's wrapper."""

from dataclasses import dataclass, field, replace
from typing import Any

from lm_eval.api.instance import Instance

from icl_tasks.harness.catalogue import TaskId


@dataclass(kw_only=True)
class IclInstance(Instance):
    """An ordinary request that keeps the task's own token count, which our back ends check."""

    request: Any
    """A `Request`, of the subclass that the task's method makes."""
    run: Any = field(default=None, repr=False)
    """What the method tells a back end of the whole task."""
    setup: Any = field(default=None, repr=False, compare=False)
    """The task's `Setup`, for an intervention that needs its pool."""

    @classmethod
    def of(cls, request_type: Any, request: Any, run: Any = None) -> "IclInstance":
        """Wraps a request that a back end makes for itself, and that is of no document."""
        return cls(request_type, {}, request.arguments, 0, request=request, run=run)

    @property
    def task(self) -> TaskId | None:
        return self.setup.task if self.setup else None

    def with_request(self, request: Any) -> "IclInstance":
        """Wraps another request of the same task."""
        return replace(self, arguments=request.arguments, request=request)

    def __getstate__(self) -> dict[str, Any]:
        """Leaves the task's pool out of a copy, so that a back end can pickle its requests."""
        return vars(self) | {"setup": None}
