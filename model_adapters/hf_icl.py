"""`--model hf-icl`: the harness's `hf` model, with each shared prefix computed once."""

import logging
import math
import os
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import torch
from lm_eval.api.instance import Instance
from lm_eval.api.model import CacheHook
from lm_eval.models.huggingface import HFLM
from tqdm import tqdm

from icl_tasks.errors import IclError
from icl_tasks.harness.instance import DualInstance
from icl_tasks.protocol.settings import is_setting
from model_adapters.architectures import length_limit
from model_adapters.cache_guard import claim_cache
from model_adapters.dual.scoring import Answer, score_dual
from model_adapters.dual.untrained import forget
from model_adapters.processes import join_cpu_processes
from model_adapters.routing import SCORERS, TRIAL_TEXT, Route, listed_route, tried_route
from model_adapters.sequences import Result, Scored
from model_adapters.sizing import Size, Wishes, choose_size, shrinking
from model_adapters.tree_scorer import Walk, score_tree
from model_adapters.workload import Workload

_log = logging.getLogger(__name__)


class SharedPrefixLM(HFLM):
    """Takes `hf`'s arguments, and three of its own.

    `pack_size` is the number of tokens that attend together. `activations` is a folder for the logs
    of the `icl_dual_*` tasks. `untrained` draws the weights anew, as a control.

    Generation and rolling likelihood are `hf`'s own.
    """

    tokenizer: Any

    def __init__(
        self,
        pretrained: Any,
        *args: Any,
        pack_size: int | None = None,
        activations: str | os.PathLike[str] | None = None,
        untrained: bool = False,
        **kwargs: Any,
    ) -> None:
        if misplaced := [key for key in kwargs if is_setting(key)]:
            raise IclError(f"{misplaced[0]} is a task setting: move it to --metadata.")
        if "eta" in kwargs:
            raise IclError("eta= adds momentum attention, which needs --model moattn.")
        if pack_size is not None and (type(pack_size) is not int or pack_size < 1):
            raise IclError(f"pack_size must be a positive whole number, not {pack_size!r}.")
        _check_untrained(untrained, pretrained, kwargs)
        self.activations = _as_folder(activations)
        if isinstance(pretrained, str) and not kwargs.get("tp_plan"):
            join_cpu_processes(kwargs.get("device"))
        super().__init__(pretrained, *args, **kwargs)
        self.untrained = untrained
        if untrained:
            forget(self.model)
        if accelerator := getattr(self, "accelerator", None):
            # hf shards only where a machine has several GPUs, and numbers each machine from 0.
            self._rank, self._world_size = accelerator.process_index, accelerator.num_processes
        self.pack_size = pack_size
        self.route: Route | None = None
        """The path that the latest requests took."""
        self._said: set[str] = set()

    def set_cache_hook(self, cache_hook: CacheHook) -> None:
        if cache_hook.dbdict is not None:
            if self.activations:
                raise IclError(
                    "A request that --use_cache answers never reaches the model, so the log in "
                    f"{self.activations} would have holes. Leave out --use_cache or activations=."
                )
            claim_cache(cache_hook.dbdict, self)
        super().set_cache_hook(cache_hook)

    def get_model_info(self) -> dict[str, Any]:
        path = {"icl_path": self.route.path} if self.route else {}
        return super().get_model_info() | path | ({"untrained": True} if self.untrained else {})

    def loglikelihood(
        self, requests: list[Instance], disable_tqdm: bool = False
    ) -> list[tuple[float, bool]]:
        if self.enable_thinking or not requests:  # hf refuses the first, in its own words
            return super().loglikelihood(requests, disable_tqdm)
        logged = [r for r in requests if self.activations and isinstance(r, DualInstance)]
        answers: dict[int, Any] = {}
        if logged:
            answers |= zip(map(id, logged), score_dual(self, logged), strict=True)
        elif self.activations:
            self._say("logs the activations of the icl_dual tasks, and of no others")
        if others := [request for request in requests if id(request) not in answers]:
            work = Workload(self, others)
            results = self._cached(work, self.score(work, None if disable_tqdm else "Scoring"))
            answers |= zip(map(id, others), work.answers(results), strict=True)
        return [answers[id(request)] for request in requests]

    def loglikelihood_finetuned(self, requests: list[DualInstance]) -> list[Answer]:
        """The harness calls this for the `icl_dual_ft_*` tasks. Nothing goes into its cache."""
        return score_dual(self, requests)

    def score(
        self, work: Workload, title: str | None, walk: Walk | None = None
    ) -> Iterator[Result]:
        """Results in any order, with a progress bar if it has a title. A `walk` needs a tree."""
        precision: Any = self.mixed_precision_dtype
        total, quiet = sum(map(len, work.copies)), title is None or self.rank != 0
        with (
            tqdm(total=total, desc=title, disable=quiet) as bar,
            torch.autocast(self.device.type, dtype=precision, enabled=precision is not None),
        ):
            for result in self._score(work, walk):
                _check_number(result.loglikelihood, work.request(result.key).args[1])
                bar.update(len(work.copies[result.key]))
                yield result

    def _cached(self, work: Workload, results: Iterator[Result]) -> Iterator[Result]:
        for result in results:
            self.cache_hook.add_partial("loglikelihood", work.request(result.key).args, result[1:])
            yield result

    def _score(self, work: Workload, walk: Walk | None) -> Iterator[Result]:
        route, left = self._choose_route(work), set(work.keys)

        def score_rest(size: Size) -> Iterator[Result]:
            scorer = partial(score_tree, walk=walk) if walk else SCORERS[route.path]
            for result in scorer(self.model, self._shareable(work, left), size):
                left.remove(result.key)
                yield result

        if route.path != "plain":
            longest = work.sequence(work.most_characters()).length
            copies = route.path == "prefix"
            size = choose_size(self.model, self._wishes(), longest, copies_cache=copies)
            yield from shrinking(score_rest, size)
        yield from self._score_plainly(work, sorted(left))

    def _score_plainly(self, work: Workload, keys: list[int]) -> Iterator[Result]:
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

    def _shareable(self, work: Workload, keys: set[int]) -> Iterator[Scored]:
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
        """A trial holds until a longer request comes."""
        shareable = self._shareable(work, set(work.keys))
        longest = max((sequence.tokens for sequence in shareable), key=len, default=None)
        if longest is None:
            return Route("plain", "every request is too long to share", tried_length=0)
        if self.route and len(longest) <= self.route.tried_length:
            return self.route
        text = self.tok_encode(TRIAL_TEXT, add_special_tokens=False)
        return tried_route(self.model, longest, text)

    def _wishes(self) -> Wishes:
        """The harness's default batch size of 1 cannot be told from a wish, so it means auto."""
        batch = self.batch_size if self.batch_size not in (1, "auto") else None
        return Wishes(self.pack_size, batch, int(self.max_batch_size or 64))

    def _say(self, notice: str) -> None:
        if notice not in self._said:
            self._said.add(notice)
            _log.warning("hf-icl %s.", notice)


def _as_folder(activations: Any) -> Path | None:
    if activations is None:
        return None
    if isinstance(activations, bool) or activations == "":
        raise IclError(f"activations must be the path of a folder, not {activations!r}.")
    if isinstance(activations, float):  # 1e-3 would become the folder 0.001
        raise IclError(f"activations was read as the number {activations}. Start it with ./")
    return Path(str(activations)).expanduser()  # the command line reads 2024 as a number


def _check_untrained(untrained: Any, pretrained: Any, arguments: dict[str, Any]) -> None:
    if type(untrained) is not bool:
        raise IclError(f"untrained must be True or False, not {untrained!r}.")
    if untrained and (not isinstance(pretrained, str) or arguments.get("peft")):
        raise IclError(
            "untrained=True overwrites the weights, so it takes neither a loaded model nor an "
            "adapter. Give pretrained a name or a folder, and leave out peft=."
        )


def _check_number(loglikelihood: float, continuation: str) -> None:
    if math.isnan(loglikelihood):
        raise IclError(
            f"The model gave the log-likelihood NaN to {continuation[:60]!r}. Half precision can "
            "overflow: add dtype=float32 to --model_args, and check the weights."
        )
