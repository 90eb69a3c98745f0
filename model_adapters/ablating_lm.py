"""Joins ablation to the harness: reads `ablate` and `ablation`, and answers requests under them."""

import logging
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import cache, partial
from typing import Any, TypeVar

from accelerate.utils import broadcast_object_list
from lm_eval.api.instance import Instance

from icl_tasks.errors import IclError
from icl_tasks.experiments.ablation import Head, HeadShare, parse_ablate, spelled
from model_adapters.generating_lm import GeneratingLM
from model_adapters.interventions.ablation import Ablation, ablated, choose_heads, mean_outputs
from model_adapters.interventions.induction import induction_scores

_log = logging.getLogger(__name__)

_Request = TypeVar("_Request", bound=Instance)
_Reply = TypeVar("_Reply")


def asked_heads(
    ablate: object, ablation: object, arguments: dict[str, Any]
) -> tuple[Head, ...] | HeadShare | None:
    """Reads `ablate`, and refuses what is wrong whatever the model, so before it is loaded."""
    if ablation not in ("zero", "mean"):
        raise IclError(f"ablation must be zero or mean, not {ablation!r}.")
    if ablate is None:
        if ablation == "mean":
            raise IclError("ablation=mean needs heads. Add ablate=, such as ablate=induction:3.")
        return None
    if arguments.get("tp_plan"):
        raise IclError("tp_plan splits a layer's heads, so ablate= needs parallelize=True instead.")
    return parse_ablate(ablate)


class AblatingLM(GeneratingLM):
    """Measures induction scores, and ablates heads for as long as it answers requests."""

    def induction_scores(self) -> list[list[float]]:
        """Each head's induction score, as layers by heads, with any ablated heads at zero."""
        if self.ablation and self.ablation.by == "mean":
            raise _no_pool("the induction score")
        vocabulary = min(len(self.tokenizer), self.model.config.vocab_size)
        with ablated(self.model, self.ablation.heads) if self.ablation else nullcontext():
            return induction_scores(self.model, vocabulary, self.max_length).tolist()

    def generate_until(self, requests: list[Instance], disable_tqdm: bool = False) -> list[str]:
        return self._ablating(partial(super().generate_until, disable_tqdm=disable_tqdm), requests)

    def loglikelihood_rolling(
        self, requests: list[Instance], disable_tqdm: bool = False
    ) -> list[float]:
        answer = partial(super().loglikelihood_rolling, disable_tqdm=disable_tqdm)
        return self._ablating(answer, requests)

    def _choose_ablation(self, asked: tuple[Head, ...] | HeadShare, by: str) -> None:
        heads = choose_heads(self.model, asked, self.induction_scores)
        if self.world_size > 1:  # devices may round a near-tie differently
            (heads,) = broadcast_object_list([heads])
        self.ablation = Ablation(heads, by)
        share = f" ({asked})" if isinstance(asked, HeadShare) else ""
        _log.warning("hf-icl ablates %s%s, with ablation=%s.", spelled(heads), share, by)

    def _ablating(
        self, answer: Callable[[list[_Request]], list[_Reply]], requests: list[_Request]
    ) -> list[_Reply]:
        """Calls `answer` with the heads ablated: for their mean, once for each pool."""
        if self.ablation is None:
            return answer(requests)
        if self.ablation.by == "zero":
            with ablated(self.model, self.ablation.heads):
                return answer(requests)
        replies: dict[int, _Reply] = {}
        for texts, places in _by_pool(requests).items():
            tokens = [self.tok_encode(text)[: self.max_length] for text in texts]
            with ablated(self.model, self.ablation.heads, mean_outputs(self.model, tokens)):
                replies |= zip(places, answer([requests[place] for place in places]), strict=True)
        return [replies[place] for place in range(len(requests))]


def _by_pool(requests: Sequence[Instance]) -> dict[tuple[str, ...], list[int]]:
    """The places of the requests that have each pool's texts."""
    places = defaultdict(list)
    read = cache(lambda pool_texts: tuple(pool_texts() if pool_texts else ()))
    for place, request in enumerate(requests):
        if not (texts := read(getattr(request, "pool_texts", None))):
            raise _no_pool(request.task_name or "this request")
        places[texts].append(place)
    return places


def _no_pool(what: str) -> IclError:
    return IclError(
        f"ablation=mean takes the mean on the pool of an icl_* task, and {what} has none. Use "
        "ablation=zero."
    )
