"""`--model hf-icl`: the harness's `hf` model, with each shared prefix computed once."""

import logging
import math
from collections.abc import Iterator
from typing import Any

import torch
from lm_eval.api.instance import Instance
from lm_eval.api.model import CacheHook
from lm_eval.models.huggingface import HFLM
from tqdm import tqdm

from icl_tasks.errors import IclError
from icl_tasks.harness.settings import is_setting
from model_adapters.architectures import length_limit
from model_adapters.cache_guard import claim_cache
from model_adapters.processes import join_cpu_processes
from model_adapters.routing import SCORERS, TRIAL_TEXT, Route, listed_route, tried_route
from model_adapters.sequences import Result, Scored
from model_adapters.sizing import Size, Wishes, choose_size, shrinking
from model_adapters.workload import Workload

_log = logging.getLogger(__name__)


class SharedPrefixLM(HFLM):
    """Takes `hf`'s arguments, and `pack_size`: the number of tokens that attend together.

    Only `loglikelihood` differs. Generation and rolling likelihood are `hf`'s own.
    """

    tokenizer: Any

    def __init__(
        self, pretrained: Any, *args: Any, pack_size: int | None = None, **kwargs: Any
    ) -> None:
        if misplaced := [key for key in kwargs if is_setting(key)]:
            raise IclError(f"{misplaced[0]} is a task setting: move it to --metadata.")
        if pack_size is not None and (type(pack_size) is not int or pack_size < 1):
            raise IclError(f"pack_size must be a positive whole number, not {pack_size!r}.")
        if isinstance(pretrained, str) and not kwargs.get("tp_plan"):
            join_cpu_processes(kwargs.get("device"))
        super().__init__(pretrained, *args, **kwargs)
        if accelerator := getattr(self, "accelerator", None):
            # hf shards only where a machine has several GPUs, and numbers each machine from 0.
            self._rank, self._world_size = accelerator.process_index, accelerator.num_processes
        self.pack_size = pack_size
        self.route: Route | None = None
        """The path that the latest requests took."""
        self._said: set[str] = set()

    def set_cache_hook(self, cache_hook: CacheHook) -> None:
        if cache_hook.dbdict is not None:
            claim_cache(cache_hook.dbdict, self)
        super().set_cache_hook(cache_hook)

    def get_model_info(self) -> dict[str, Any]:
        path = {"icl_path": self.route.path} if self.route else {}
        return super().get_model_info() | path

    def loglikelihood(
        self, requests: list[Instance], disable_tqdm: bool = False
    ) -> list[tuple[float, bool]]:
        if self.enable_thinking or not requests:  # hf refuses the first, in its own words
            return super().loglikelihood(requests, disable_tqdm)
        work, answers = Workload(self, requests), {}
        precision: Any = self.mixed_precision_dtype
        quiet = disable_tqdm or self.rank != 0
        with (
            tqdm(total=len(requests), desc="Scoring", disable=quiet) as bar,
            torch.autocast(self.device.type, dtype=precision, enabled=precision is not None),
        ):
            for key, loglikelihood, is_greedy in self._score(work):
                pair, answer = work.request(key).args, (loglikelihood, is_greedy)
                _check_number(loglikelihood, pair[1])
                self.cache_hook.add_partial("loglikelihood", pair, answer)
                answers.update(dict.fromkeys(work.copies[key], answer))
                bar.update(len(work.copies[key]))
        return [answers[index] for index in range(len(requests))]

    def _score(self, work: Workload) -> Iterator[Result]:
        """Results in any order."""
        route, left = self._choose_route(work), set(work.keys)

        def score_rest(size: Size) -> Iterator[Result]:
            for result in SCORERS[route.path](self.model, self._shareable(work, left), size):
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
        long = {key for key in keys if limit and work.sequence(key).length > limit.tokens}
        yield from work.plainly([key for key in keys if key not in long])
        if long:
            # Rotary frequencies follow the longest sequence in a batch, and dynamic ones stay
            # there until a short one comes. So start short, and go up one request at a time.
            self._model_call(torch.tensor([[self.prefix_token_id]], device=self.device))
        for key in sorted(long, key=lambda key: work.sequence(key).length):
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


def _check_number(loglikelihood: float, continuation: str) -> None:
    if math.isnan(loglikelihood):
        raise IclError(
            f"The model gave the log-likelihood NaN to {continuation[:60]!r}. Half precision can "
            "overflow: add dtype=float32 to --model_args, and check the weights."
        )
