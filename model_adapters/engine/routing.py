"""Chooses a model's path: by the list of architectures, or else by a trial against plain calls."""

import logging
import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import torch

from icl_tasks.errors import brief
from model_adapters import architectures
from model_adapters.engine.kernels import product_precision
from model_adapters.engine.prefix_scorer import call_on_rows, forgets_state, score_after_prefixes
from model_adapters.engine.recurrent import find_mixers, score_hybrid, why_no_steps
from model_adapters.engine.sequences import Likelihood, TokenSequence
from model_adapters.engine.sizing import PassSize, is_out_of_memory, shrinking
from model_adapters.engine.tree_scorer import score_tree

TRIAL_TEXT = (
    "Rivers carry gravel down from the hills in spring, and by late summer seven new banks stand "
    "where the ferry used to cross. Nobody minds much, except the pilot, who draws another map."
)

_TRIAL_SIZE = PassSize(pack=32, batch=4)
# In these a hybrid goes on from saved states, by several tokens and by one, as in generation.
_TINY_SIZES = (PassSize(pack=1, batch=8), PassSize(pack=1, batch=1))

_log = logging.getLogger(__name__)


class Route(NamedTuple):
    """The path that a model's requests take."""

    path: str
    """`tree`, `prefix` or `plain`."""
    reason: str = ""
    """Why it is no faster path."""
    tried_length: float = math.inf
    """The length up to which the choice is known to hold."""
    hybrid: bool = False
    """Whether attention runs a tree, while recurrent layers share a prefix."""
    failed_trial: bool = False
    """Whether a faster path was tried, and failed."""

    @property
    def walks(self) -> bool:
        """Whether passes follow the prefix tree, as hooks, patches and shared generation need."""
        return self.path == "tree" or self.hybrid

    @property
    def scorer(self) -> Callable[..., Iterator[Likelihood]]:
        if self.hybrid:
            return score_hybrid
        return score_tree if self.walks else score_after_prefixes


def listed_route(model: Any) -> Route | None:
    """The route of a known architecture, or None if the model needs a trial."""
    if reason := architectures.why_never_shared(model):
        return Route("plain", reason)
    name = architectures.listed_type(model)
    if name in architectures.PREFIX_ONLY:
        return Route("prefix", architectures.PREFIX_ONLY[name])
    return Route("tree") if name else None


def tried_route(model: Any, longest: Sequence[int], text: Sequence[int]) -> Route:
    """The fastest path that gives the plain scores on branches off `longest` and off its start.

    The branches are cut from `text`, the tokens of `TRIAL_TEXT`. After a trunk of one token, a
    wrong position or a leak between branches changes a score by far more than rounding does.
    """
    trunk = [*longest, *text][: max(len(longest) - 8, 4)]
    trials = [_branches(trunk, text, 8), _branches(trunk[:1], text, max(min(len(trunk), 32), 8))]
    reason = architectures.why_no_tree(model) or why_no_steps(model)
    first = Route("prefix", "it has recurrent layers", hybrid=True) if find_mixers(model) else None
    trials += [_branches(trunk[:3], text, 6)] * len(_TINY_SIZES) if first else []

    def fastest(size: PassSize) -> Route:
        if first and forgets_state(model, text):
            return Route("plain", "given several tokens, its recurrent layers ignore their cache")
        expected = [[_plain_score(model, sequence) for sequence in trial] for trial in trials]
        route = Route("prefix", reason) if reason else first or Route("tree")
        while route.path != "plain":
            sizes = (size, size, *_TINY_SIZES) if route.hybrid else (size, size)
            faults = map(partial(_fault, route, model), sizes, trials, expected)
            if not (fault := next(filter(None, faults), None)):
                _log.info(
                    "hf-icl checked its %s path against plain calls of the model.", route.path
                )
                return route._replace(tried_length=len(longest))
            tried, slower = ("tree", "prefix") if route.walks else ("prefix", "plain")
            route = Route(slower, f"in a trial, the {tried} path {fault}", failed_trial=True)
        return route

    return next(shrinking(lambda size: [fastest(size)], _TRIAL_SIZE))


def _branches(trunk: Sequence[int], text: Sequence[int], length: int) -> list[TokenSequence]:
    ends = (text[:length], text[::-1][:5], text[3:6])
    return [TokenSequence(key, [*trunk, *end], len(end)) for key, end in enumerate(ends)]


@torch.no_grad()
def _plain_score(model: Any, sequence: TokenSequence) -> float:
    output = call_on_rows(model, [list(sequence.tokens[:-1])], keep=sequence.count)
    logits = output.logits[0, -sequence.count :]
    targets = torch.tensor(sequence.tokens[-sequence.count :], device=logits.device)[:, None]
    return float(logits.float().log_softmax(-1).gather(1, targets).sum())


def _fault(
    route: Route, model: Any, size: PassSize, trial: list[TokenSequence], expected: list[float]
) -> str | None:
    try:
        results = list(route.scorer(model, trial, size))
    except Exception as error:  # unknown code may fail in any way
        if is_out_of_memory(error):
            raise
        return f"failed ({brief(error)})"
    epsilon = product_precision(model.device, model.dtype)
    for key, score, _ in results:
        rounding = 8 * epsilon * math.sqrt(trial[key].count)
        if not (gap := abs(score - expected[key])) <= max(1e-3, rounding):
            return f"changed a log-likelihood by {gap:.2g}"
    return None
