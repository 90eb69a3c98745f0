"""The back end: the harness's `local-completions`, with `hf`'s tokens and calls that share."""

import re
from collections.abc import Iterator
from typing import Any

from lm_eval.api.instance import Instance
from lm_eval.api.model import CacheHook
from lm_eval.models.huggingface import HFLM
from lm_eval.models.openai_completions import LocalCompletionsAPI
from lm_eval.utils import get_rolling_token_windows

from icl_tasks.errors import IclError
from icl_tasks.harness.api_calls import Body, Caller
from icl_tasks.progress import progress
from icl_tasks.results.redaction import digest, without_secrets
from model_adapters.cache_guard import claim_for
from model_adapters.engine.sequences import TokenSequence
from model_adapters.server.calls import COMPLETIONS
from model_adapters.server.discovery import check_unchanged, checked_tokenizer, find_served
from model_adapters.server.generation import completion_body, generation_call
from model_adapters.server.scoring import Scorer
from model_adapters.server.sending import answers
from model_adapters.workload import Answer, Workload

_URL = re.compile(r"(https?://[^?#]+?)(/v1(/(chat/)?completions)?)?/*")
_OF_CLIENT = {"header", "max_retries", "timeout", "verify_certificate", "ca_cert_path"}
_OF_TOKENIZER = {"revision", "subfolder", "trust_remote_code", "token", "cache_dir"}
_OF_HARNESS = {"device", "batch_size", "max_batch_size"}  # it passes them to any back end
_RESERVE = 2  # hf scores a token past its window, and a server writes one after that


class ServerLM(LocalCompletionsAPI):
    """Scores and generates on a vLLM or SGLang server, through its prefix cache.

    It needs only `base_url`, and asks the server for the model, the tokenizer and the window.
    """

    asks_its_server = True
    """A study makes such a back end before it plans, for `model_arguments` and `task_arguments`."""

    tokenizer: Any
    prefix_token_id: int
    max_gen_toks = 256  # as on hf
    tok_encode: Any = HFLM.tok_encode
    apply_chat_template: Any = HFLM.apply_chat_template

    def __init__(
        self,
        base_url: str | None = None,
        model: str | None = None,
        tokenizer: Any = None,
        max_length: int | None = None,
        add_bos_token: bool | None = None,
        num_concurrent: int = 32,
        chat_template_args: dict[str, Any] | None = None,
        enable_thinking: bool | None = None,
        think_end_token: str | int | None = None,
        **others: Any,
    ) -> None:
        if unknown := others.keys() - _OF_CLIENT - _OF_TOKENIZER - _OF_HARNESS:
            raise IclError(
                f"server-icl would ignore {min(unknown)}=. Leave it out: the server sets how the "
                "model is loaded, --gen_kwargs how it writes, and OPENAI_API_KEY holds the key."
            )
        if not (match := _URL.fullmatch(str(base_url))):
            raise IclError("Give the server's address: --model_args base_url=http://HOST:PORT.")
        self.url = match[1]
        super().__init__(  # type: ignore[no-untyped-call]
            self.url + COMPLETIONS,
            tokenizer_backend=None,
            num_concurrent=max(int(num_concurrent), 1),
            **{key: others[key] for key in others.keys() & _OF_CLIENT},
        )
        self.caller, self._scorer = Caller(self), Scorer(self)
        self.served = find_served(self.caller, self.url, None if model is None else str(model))
        self.model, self.max_length = self.served.name, self._window(max_length)
        loading = others | {"tokenizer": tokenizer, "add_bos_token": add_bos_token}
        self.tokenizer = checked_tokenizer(self.caller, self.url, self.served, loading)
        self.tokenizer_backend, self.tokenized_requests = "huggingface", True
        self.add_bos_token: Any = add_bos_token
        self.enable_thinking = enable_thinking
        thinking = {} if enable_thinking is None else {"enable_thinking": enable_thinking}
        self.chat_template_args = (chat_template_args or {}) | thinking
        is_id = isinstance(think_end_token, str) and think_end_token.isdigit()
        self.think_end_token = int(str(think_end_token)) if is_id else think_end_token
        self.caller.take_cached_share()  # that of the check

    def _window(self, asked: int | None) -> int:
        if not (window := self.served.window or asked):
            raise IclError("The server does not tell its window. Add max_length=N to --model_args.")
        if asked and asked > window:
            raise IclError(
                f"max_length={asked} is more than the server's window of {window}. Leave it out."
            )
        return min(window - _RESERVE, asked or window)

    @property
    def model_arguments(self) -> dict[str, Any]:
        """What is served today, which completes the user's arguments in a result's identity."""
        without_password = re.sub(r"//[^/]*@", "//", self.url)
        return {"base_url": without_password, "model": self.model, **self.served.weights}

    @property
    def task_arguments(self) -> dict[str, Any]:
        """What a task would read in the arguments of `hf`, for this model."""
        name = self.tokenizer.name_or_path
        return {"backend": "causal", "tokenizer": name, "max_length": self.max_length}

    @property
    def tokenizer_name(self) -> str:
        return str(self.tokenizer.name_or_path).replace("/", "__")

    def take_usage(self) -> dict[str, Any]:
        """The engine, and the share of prompt tokens from its cache since this was last asked."""
        check_unchanged(Caller(self), self.url, self.served)  # every result comes by here
        share = self.caller.take_cached_share()
        return {**self.served.engine, **({} if share is None else {"cached_share": share})}

    def get_model_info(self) -> dict[str, Any]:
        return {"icl_model_args": self.model_arguments, "icl_server": self.take_usage()}

    def set_cache_hook(self, cache_hook: CacheHook) -> None:
        if cache_hook.dbdict is not None:
            settings = (self.add_bos_token, self.think_end_token)
            facts = without_secrets([self.model_arguments, self.task_arguments, settings])
            claim_for(cache_hook.dbdict, self.served.name, digest(facts))
        super().set_cache_hook(cache_hook)

    def loglikelihood(self, requests: list[Instance], disable_tqdm: bool = False) -> list[Answer]:
        if self.enable_thinking:
            raise IclError("enable_thinking=True is for tasks that generate. Leave it out.")
        work, results = Workload(self, requests), []
        each = self._scorer.score(map(work.sequence, work.keys))
        for result in progress(None if disable_tqdm else "Scoring", each, len(work.keys)):
            self.cache_hook.add_partial("loglikelihood", work.request(result.key).args, result[1:])
            results.append(result)
        return work.answers(results)

    def loglikelihood_rolling(
        self, requests: list[Instance], disable_tqdm: bool = False
    ) -> list[float]:
        totals, places = [0.0] * len(requests), list[int]()

        def windows() -> Iterator[TokenSequence]:
            for place, request in enumerate(
                progress(None if disable_tqdm else "Scoring", requests)
            ):
                tokens, start = self.tok_encode(request.args[0]), self.prefix_token_id
                for fed, scored in get_rolling_token_windows(tokens, start, self.max_length, 1):
                    places.append(place)
                    yield TokenSequence(len(places) - 1, (*fed, scored[-1]), len(scored))

        for key, loglikelihood, _ in self._scorer.score(windows()):
            totals[places[key]] += loglikelihood
        return totals

    def generate_until(self, requests: list[Instance], disable_tqdm: bool = False) -> list[str]:
        order = sorted(range(len(requests)), key=lambda place: requests[place].args[0])
        calls = (generation_call(self, *requests[place].args) for place in order)
        each, texts = answers(self.caller, self.url, calls, self._concurrent), {}
        bar = progress(None if disable_tqdm else "Generating", each, len(order))
        for place, text in zip(order, bar, strict=True):
            texts[place] = text
            if not requests[place].args[1].get("do_sample"):
                self.cache_hook.add_partial("generate_until", requests[place].args, text)
        return [texts[place] for place in range(len(requests))]

    def _create_payload(self, messages: Any, *_args: Any, **options: Any) -> Body:
        """The body for a request of our tasks, which the client of the chat APIs sends."""
        return completion_body(self, messages, options["gen_kwargs"])
