"""Joins the engine to the harness: sends each request down the fastest path that is exact."""

import logging
import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, cast

import torch
from torch import Tensor

from icl_tasks.attributes import replaced
from icl_tasks.errors import IclError
from icl_tasks.progress import progress
from model_adapters.architectures import length_limit
from model_adapters.engine.precision import float32_logits
from model_adapters.engine.routing import (
    SHARING_PATHS,
    TRIAL_TEXT,
    Route,
    listed_route,
    tried_route,
)
from model_adapters.engine.sequences import Likelihood, TokenSequence
from model_adapters.engine.sizing import PassSize, SizeArguments, choose_size, shrinking
from model_adapters.engine.tree_scorer import Intervention, score_tree
from model_adapters.interventions.ablation import Ablation
from model_adapters.loading_lm import LoadingLM
from model_adapters.workload import Workload

_log = logging.getLogger(__name__)


class EngineLM(LoadingLM):
    """The harness's `hf` model, with a `score` that runs on the engine. `hf-icl` is built on it."""

    ablation: Ablation | None = None

    def __init__(self, *args: Any, pack_size: int | None = None, **kwargs: Any) -> None:
        if pack_size is not None and (type(pack_size) is not int or pack_size < 1):
            raise IclError(f"pack_size must be a positive whole number, not {pack_size!r}.")
        super().__init__(*args, **kwargs)
        self.pack_size = pack_size
        self.route: Route | None = None
        """The path that the latest requests took."""
        self._said: set[str] = set()
        if self.precision == torch.float16 and self.device.type == "cpu":
            self._say(
                "runs this model in float16 on a CPU, where matrix products can take several times "
                "as long as in float32. Add dtype=float32 to --model_args"
            )

    @property
    def precision(self) -> torch.dtype:
        """The type that the model's layers compute in."""
        return cast("torch.dtype", self.mixed_precision_dtype or self.model.dtype)

    @property
    def in_half_precision(self) -> bool:
        return min(self.precision.itemsize, self.model.dtype.itemsize) < 4

    def title(self, text: str | None) -> str | None:
        """Titles a progress bar on the first process, and so hides it on the others."""
        return text if self.rank == 0 else None

    def score(
        self, work: Workload, title: str | None, interventions: Sequence[Intervention] = ()
    ) -> Iterator[Likelihood]:
        """Yields the results in any order, with a progress bar if it has a title."""
        precision: Any = self.mixed_precision_dtype
        done = 0
        with (
            progress(self.title(title), total=sum(map(len, work.copies))) as bar,
            torch.autocast(self.device.type, dtype=precision, enabled=precision is not None),
        ):
            for result in self._score(work, interventions, bar):
                _check_number(result.loglikelihood, work.request(result.key).args[1])
                done += len(work.copies[result.key])
                bar.update(max(done - bar.n, 0))  # the plain path counts ahead of its results
                yield result

    def _score(
        self, work: Workload, interventions: Sequence[Intervention], bar: Any
    ) -> Iterator[Likelihood]:
        route, left = self._choose_route(work), set(work.keys)
        intervenes = bool(interventions) or work.has_patches
        if intervenes and route.path != "tree":
            raise _needs_tree(route.reason)

        def score_rest(size: PassSize) -> Iterator[Likelihood]:
            scorer = SHARING_PATHS[route.path]
            if interventions:
                scorer = partial(score_tree, interventions=interventions)
            for result in scorer(self.model, self._shareable(work, left), size):
                left.remove(result.key)
                yield result

        if route.path != "plain":
            longest = work.sequence(work.most_characters()).length
            copies = route.path == "prefix"
            size = choose_size(self.model, self._size_arguments(), longest, copies_cache=copies)
            yield from shrinking(score_rest, size)
        if intervenes and left and (limit := length_limit(self.model)):
            raise _needs_tree(limit.reason)
        with replaced(self, "_model_call", partial(self._call_plainly, self._model_call, bar)):
            yield from self._score_plainly(work, sorted(left))

    def _call_plainly(
        self, call: Callable[..., Tensor], bar: Any, rows: Tensor, **more: Any
    ) -> Tensor:
        """Makes `hf`'s `call` with float32 logits, and counts its rows: results come much later."""
        with float32_logits(self.model):
            logits = call(rows, **more)
        bar.update(min(len(rows), bar.total - bar.n))
        return logits

    def _score_plainly(self, work: Workload, keys: list[int]) -> Iterator[Likelihood]:
        limit = length_limit(self.model)
        lengths = {key: work.sequence(key).length for key in keys} if limit else {}
        long = {key for key, length in lengths.items() if limit and length > limit.tokens}
        yield from work.plainly([key for key in keys if key not in long])
        if long:
            # Rotary frequencies follow the longest sequence in a batch, and dynamic ones stay
            # there until a short one comes. So start short, and go up one request at a time.
            self._model_call(torch.tensor([[self.prefix_token_id]], device=self.device))
        for key in sorted(long, key=lengths.__getitem__):
            yield from work.plainly([key])

    def _shareable(self, work: Workload, keys: set[int]) -> Iterator[TokenSequence]:
        limit = length_limit(self.model)
        for sequence in map(work.sequence, sorted(keys)):
            if limit is None or sequence.length <= limit.tokens:
                yield sequence
            else:
                self._say(f"uses hf's unshared path for longer requests: {limit.reason}")

    def _choose_route(self, work: Workload) -> Route:
        causal = self.backend == "causal"
        route = listed_route(self.model) if causal else Route("plain", "it is an encoder-decoder")
        self.route = route = route or self._tried_route(work)
        if route.path == "plain":
            self._say(f"uses hf's unshared path for this model: {route.reason}")
        elif route.path == "prefix":
            self._say(f"reuses prefixes but runs no tree for this model: {route.reason}")
        return route

    def _tried_route(self, work: Workload) -> Route:
        """Runs a trial, unless an earlier one had a request that was as long."""
        shareable = self._shareable(work, set(work.keys))
        longest = max((sequence.tokens for sequence in shareable), key=len, default=None)
        if longest is None:
            return Route("plain", "every request is too long to share", tried_length=0)
        if self.route and len(longest) <= self.route.tried_length:
            return self.route
        text = self.tok_encode(TRIAL_TEXT, add_special_tokens=False)
        return tried_route(self.model, longest, text)

    def _size_arguments(self) -> SizeArguments:
        """The sizes that the user gave. A batch size of 1 is the harness's default, and so auto."""
        batch = self.batch_size if self.batch_size not in (1, "auto") else None
        return SizeArguments(self.pack_size, batch, int(self.max_batch_size or 64))

    def _say(self, notice: str) -> None:
        if notice not in self._said:
            self._said.add(notice)
            _log.warning("hf-icl %s.", notice)


def _needs_tree(reason: str) -> IclError:
    return IclError(
        f"Activations are recorded or patched only on the tree path, which this model cannot take "
        f"here: {reason}. Choose another model, or shorter prompts."
    )


def _check_number(loglikelihood: float, continuation: str) -> None:
    if math.isnan(loglikelihood):
        raise IclError(
            f"The model gave the log-likelihood NaN to {continuation[:60]!r}. Half precision can "
            "overflow: add dtype=float32 to --model_args, and check the weights."
        )
