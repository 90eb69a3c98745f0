"""The request that our tasks send to a back end."""

from dataclasses import dataclass
from typing import Any

from lm_eval.api.instance import Instance

from icl_tasks.protocol.tokens import Request


@dataclass
class IclInstance(Instance):
    """An ordinary request with the task's own token count, which our adapters check."""

    continuation_tokens: int = 0


def as_instance(request: Request, doc: dict[str, Any], index: int, metadata: Any) -> IclInstance:
    pair, count = (request.context, request.continuation), request.continuation_tokens
    return IclInstance("loglikelihood", doc, pair, index, metadata, continuation_tokens=count)
