"""Chooses a model's path: by the list of architectures, or else by a trial against plain calls."""

import logging
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal

import torch

from icl_tasks.errors import brief
from model_adapters import architectures
from model_adapters.engine.prefix_scorer import call_on_rows, score_after_prefixes
from model_adapters.engine.sequences import Likelihood, TokenSequence
from model_adapters.engine.sizing import PassSize, is_out_of_memory, shrinking
from model_adapters.engine.tree_scorer import score_tree

PathName = Literal["tree", "prefix", "plain"]
ScoreSequences = Callable[[Any, Iterable[TokenSequence], PassSize], Iterator[Likelihood]]

SHARING_PATHS: dict[PathName, ScoreSequences] = {"tree": score_tree, "prefix": score_after_prefixes}

TRIAL_TEXT = (
    "Rivers carry gravel down from the hills in spring, and by late summer seven new banks stand "
    "where the ferry used to cross. Nobody minds much, except the pilot, who draws another map."
)

_TRIAL_SIZE = PassSize(pack=32, batch=4)

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Route:
    """The path that a model's requests take."""

    path: PathName
    reason: str = ""
    """Why it is no faster path."""
    tried_length: float = math.inf
    """The length up to which the choice is known to hold."""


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
    (route,) = shrinking(lambda size: [_fastest(model, trials, size)], _TRIAL_SIZE)
    return route if route.path == "plain" else replace(route, tried_length=len(longest))


def _fastest(model: Any, trials: Sequence[Sequence[TokenSequence]], size: PassSize) -> Route:
    expected = [[_plain_score(model, sequence) for sequence in trial] for trial in trials]
    reason = architectures.why_no_tree(model) or ""
    paths: Sequence[PathName] = ["prefix"] if reason else ["tree", "prefix"]
    for path in paths:
        faults = map(partial(_fault, SHARING_PATHS[path], model, size), trials, expected)
        if not (fault := next(filter(None, faults), None)):
            _log.info("hf-icl checked its %s path against plain calls of the model.", path)
            return Route(path, reason)
        reason = f"in a trial, the {path} path {fault}"
    return Route("plain", reason)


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
    scorer: ScoreSequences,
    model: Any,
    size: PassSize,
    trial: Sequence[TokenSequence],
    expected: Sequence[float],
) -> str | None:
    try:
        results = list(scorer(model, trial, size))
    except Exception as error:  # unknown code may fail in any way
        if is_out_of_memory(error):
            raise
        return f"failed ({brief(error)})"
    for key, score, _ in results:
        if not (gap := abs(score - expected[key])) <= _tolerance(model, trial[key].count):
            return f"changed a log-likelihood by {gap:.2g}"
    return None


def _tolerance(model: Any, count: int) -> float:
    """The gap that a trial allows: 0.001, or what rounding adds up to in half precision."""
    kind = model.device.type
    dtype = torch.get_autocast_dtype(kind) if torch.is_autocast_enabled(kind) else model.dtype
    return max(1e-3, 8 * torch.finfo(dtype).eps * math.sqrt(count))
