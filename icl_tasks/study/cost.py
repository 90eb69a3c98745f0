"""Estimates the tokens of a task, and the time that they take."""

import os
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from itertools import chain, pairwise
from statistics import fmean
from typing import Any, NamedTuple
from unittest.mock import patch

from icl_tasks.harness.registration import MODELS
from icl_tasks.protocol.tokens import Request, Tokenizer, Tokens
from icl_tasks.results.result import TaskResult
from icl_tasks.study.model import ModelSpec

_SHARE_OF_PEAK = 0.6  # of a large matrix product's rate; see docs/performance.md

PromptTokens = Sequence[Sequence[Tokens]]
"""For each example, the tokens of its requests."""


class Cost(NamedTuple):
    """What a task will take."""

    sent: int
    """The tokens of all requests."""
    computed: int
    """Those that the back end runs through the model. Ours compute a shared prefix once."""
    host_seconds: float
    """To set it up, and to build, tokenise and judge its requests."""
    each: float
    """The tokens that one more example adds to those computed."""


@dataclass
class Usage:
    """What a back end did for a task."""

    seconds: float = 0
    tokens: int = 0
    """Those that it ran as a prefix tree, on all processes. 0 if it ran none."""


class Pace(NamedTuple):
    """A model's speed, and in words how it was estimated."""

    tokens_per_second: float
    basis: str


def tokens_of(request: Request, tokenizer: Tokenizer) -> Tokens:
    if request.prefix.tokenizer and request.tail:  # they are the text's
        return request.prefix.tokens + request.tail
    return tokenizer.encode(request.context + request.continuation, special=True)


def cost_of(first: PromptTokens, examples: int, back_end: str, seconds: float = 0) -> Cost:
    """Estimates a task's tokens from its `first` examples.

    The rest are taken to add as much as the later half of those did, since the earlier half also
    paid for the prefixes that all share.
    """
    sizes = [sum(map(len, requests)) for requests in first]
    # The first example also carries the requests that all share.
    sent = round(sum(sizes) + fmean(sizes[1:] or sizes) * (examples - len(first)))
    half, distinct = len(first) // 2, _tree_size(first)
    each = (distinct - _tree_size(first[:half])) / (len(first) - half)
    computed = round(distinct + each * (examples - len(first)))
    if back_end not in MODELS:
        computed, each = sent, sent / examples
    return Cost(sent, computed, seconds, each)


@contextmanager
def metered(lm: Any, request_type: str, usage: Usage) -> Iterator[None]:
    """Adds the back end's work on requests of this type to `usage`."""
    answer = getattr(lm, request_type, None)

    def timed(*args: Any, **kwargs: Any) -> Any:
        start = time.perf_counter()
        answers = answer(*args, **kwargs)  # type: ignore[misc]
        usage.seconds += time.perf_counter() - start
        return answers

    def count(_model: Any, _args: Any, kwargs: dict[str, Any]) -> None:
        if (tokens := kwargs.get("input_ids")) is not None:
            usage.tokens += tokens.numel() * lm.world_size

    with ExitStack() as stack:
        if answer:  # else the task says what the back end lacks
            stack.enter_context(patch.object(lm, request_type, timed))
        if hasattr(lm, "route"):
            stack.enter_context(lm.model.register_forward_pre_hook(count, with_kwargs=True))
        yield
    if usage.tokens and not (lm.route and lm.route.walks):
        usage.tokens = 0


def expected_pace(model: ModelSpec, stored: Iterable[TaskResult]) -> Pace | None:
    """Estimates the speed from the model's earlier tasks on this device, or else from its size."""
    efforts = filter(None, (result.effort for result in stored))
    alike = [e for e in efforts if (e.back_end, e.device) == (model.back_end, model.device)]
    if (seconds := sum(effort.seconds - effort.host_seconds for effort in alike)) > 0:
        pace = sum(effort.tokens for effort in alike) / seconds
        return Pace(pace, f"the pace of this model's {len(alike)} stored tasks")
    if not model.has_known_weights or not (weights := _weights_per_token(model.config)):
        return None
    device, rate = _matrix_rate(model)
    basis = (
        f"{weights / 1e6:,.1f}M weights a token, at {_SHARE_OF_PEAK:.0%} of the {rate / 1e9:,.0f} "
        f"GFLOP/s that {device} has now; it can be off by a factor of two, and more for tiny models"
    )
    return Pace(_SHARE_OF_PEAK * rate / (2 * weights), basis)


def _tree_size(prompts: PromptTokens) -> int:
    ordered = pairwise([(), *sorted(chain(*prompts))])
    return sum(len(b) - len(os.path.commonprefix([a, b])) for a, b in ordered)  # noqa: RUF071


def _weights_per_token(config: Any) -> int | None:
    """Counts the weights outside the embeddings, on a model that is built without memory."""
    import torch
    from transformers import AutoModel

    try:
        with torch.device("meta"):
            return int(AutoModel.from_config(config).num_parameters(exclude_embeddings=True))
    except Exception:  # no estimate is better than no dry run
        return None


def _matrix_rate(model: ModelSpec, size: int = 1024) -> tuple[str, float]:
    """Times some matrix products. Returns the device, and its best operations a second."""
    import torch

    on_cpu = model.device == "cpu" or not torch.accelerator.is_available()
    device = torch.device("cpu") if on_cpu else torch.accelerator.current_accelerator()
    dtype = getattr(torch, str(model.dtype), torch.float32)
    size *= 1 if on_cpu else 4
    matrix, best = torch.ones(size, size, device=device, dtype=dtype), float("inf")
    end = time.perf_counter() + 0.5
    while (start := time.perf_counter()) < end:
        (matrix @ matrix)[0, 0].item()  # reading a number waits for the device
        best = min(best, time.perf_counter() - start)
    return str(device), 2 * size**3 / best
