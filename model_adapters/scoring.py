"""Scores requests on the fastest path that is exact. `lm` is the back end, a `SharedPrefixLM`."""

import math
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import Tensor

from icl_tasks.attributes import replaced
from icl_tasks.errors import IclError
from model_adapters.architectures import length_limit
from model_adapters.engine.logits import float32_logits
from model_adapters.engine.routing import TRIAL_TEXT, Route, listed_route, tried_route
from model_adapters.engine.sequences import Likelihood, TokenSequence
from model_adapters.engine.sizing import shrinking
from model_adapters.engine.tree_scorer import PassHook
from model_adapters.workload import Workload

_TRIED: WeakKeyDictionary[Any, Route] = WeakKeyDictionary()  # each back end's latest trial


def score(
    lm: Any, work: Workload, title: str | None, hooks: Sequence[PassHook] = ()
) -> Iterator[Likelihood]:
    """Yields the results in any order, with a progress bar if it has a title."""
    if not work.keys:
        return
    done = 0
    with lm.computing(title, sum(map(len, work.copies))) as bar:
        for result in _results(lm, work, hooks, bar):
            if math.isnan(result.loglikelihood):
                continuation = work.request(result.key).args[1]
                raise IclError(
                    f"The model gave the log-likelihood NaN to {continuation[:60]!r}. Half "
                    "precision can overflow: add dtype=float32 to --model_args, and check the "
                    "weights."
                )
            done += len(work.copies[result.key])
            bar.update(max(done - bar.n, 0))  # the plain path counts ahead of its results
            yield result


def _results(lm: Any, work: Workload, hooks: Sequence[PassHook], bar: Any) -> Iterator[Likelihood]:
    left, limit = set(work.keys), length_limit(lm.model)

    def shareable() -> Iterator[TokenSequence]:
        for sequence in map(work.sequence, sorted(left)):
            if sequence.length <= limit.tokens:
                yield sequence
            else:
                lm.say(f"uses hf's unshared path for longer requests: {limit.reason}")

    lm.route = route = _route(lm, shareable())
    if route.path == "plain":
        lm.say(f"uses hf's unshared path for this model: {route.reason}")
    elif route.path == "prefix":
        lm.say(f"reuses prefixes but not every shared token for this model: {route.reason}")
    needs_tree = bool(hooks) or work.needs_tree
    if needs_tree and not route.walks:
        may_be_rounding = route.failed_trial and lm.model.dtype.itemsize == 2
        remedy = "Try dtype=float32." if may_be_rounding else "Choose another model."
        raise _no_tree(route.reason, remedy)
    if route.path != "plain":
        longest = max(work.keys, key=lambda key: sum(map(len, work.request(key).args)))
        size = lm.pass_size(work.sequence(longest).length, copies_cache=not route.walks)
        scorer = partial(route.scorer, hooks=hooks) if hooks else route.scorer
        for result in shrinking(lambda now: scorer(lm.model, shareable(), now), size):
            left.remove(result.key)
            yield result
    if needs_tree and left:
        raise _no_tree(limit.reason, "Use shorter prompts.")
    yield from _plain_results(lm, work, sorted(left), bar)


def _plain_results(lm: Any, work: Workload, keys: list[int], bar: Any) -> Iterator[Likelihood]:
    """Scores on `hf`'s own path, with float32 logits."""
    stock_call, limit = lm._model_call, length_limit(lm.model)

    def call(rows: Tensor, **more: Any) -> Any:
        with float32_logits(lm.model):
            logits = stock_call(rows, **more)
        bar.update(min(len(rows), bar.total - bar.n))  # the results come much later
        return logits

    lengths = {key: work.sequence(key).length for key in keys} if limit.reason else {}
    long = {key for key, length in lengths.items() if length > limit.tokens}
    with replaced(lm, "_model_call", call):
        yield from work.plainly([key for key in keys if key not in long])
        if long:
            # Rotary frequencies follow the longest sequence in a batch, and dynamic ones stay
            # there until a short one comes. So start short, and go up one request at a time.
            call(torch.tensor([[lm.prefix_token_id]], device=lm.device))
        for key in sorted(long, key=lengths.__getitem__):
            yield from work.plainly([key])


def _route(lm: Any, sequences: Iterator[TokenSequence]) -> Route:
    if lm.backend != "causal":
        return Route("plain", "it is an encoder-decoder")
    if route := listed_route(lm.model):
        return route
    longest = max((sequence.tokens for sequence in sequences), key=len, default=None)
    if longest is None:
        return Route("plain", "every request is too long to share")
    return route_after_trial(lm, longest)


def route_after_trial(lm: Any, longest: Sequence[int]) -> Route:
    """Runs a trial for an unlisted model, unless an earlier one had a request that was as long."""
    if lm not in _TRIED or len(longest) > _TRIED[lm].tried_length:
        text = lm.tok_encode(TRIAL_TEXT, add_special_tokens=False)
        _TRIED[lm] = tried_route(lm.model, longest, text)
    return _TRIED[lm]


def _no_tree(reason: str, remedy: str) -> IclError:
    return IclError(
        "Activations are recorded or patched, and attention is knocked out, only on the tree path, "
        f"which this model cannot take here: {reason}. {remedy}"
    )
