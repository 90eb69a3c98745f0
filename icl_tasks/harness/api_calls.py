"""Makes one call to an API back end's server, retries it while that may help, and reads it."""

import re
import threading
from collections import Counter
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any, NamedTuple, TypeVar

import requests
import tenacity
from requests.adapters import HTTPAdapter
from urllib3.exceptions import InvalidHeader
from urllib3.util import Retry

from icl_tasks.errors import IclError, brief, warn_once
from icl_tasks.protocol.replies import CUT_OFF

Body = dict[str, Any]
T = TypeVar("T")

BUSY_ATTEMPTS = 8
LONGEST_WAIT = 900  # seconds

_BACKOFF = tenacity.wait_exponential_jitter(multiplier=0.5, max=60, jitter=0.5)
_FILTER = re.compile(r"content.?(filter|policy|management)|invalid_prompt|was flagged", re.I)
_TOO_LONG = re.compile(r"context.(length|size|window)|too long", re.I)
_MOST_CONNECTIONS = 1024  # that are kept open
_QUOTED = 300  # characters of a server's error

ABORTED = "aborted by the server"
FILTERED = "refused or filtered"
MALFORMED = (LookupError, TypeError, AttributeError, ValueError)
"""What reading an answer raises if that holds no reply."""

_CAUSES = {
    **dict.fromkeys(("", "stop", "end_turn", "stop_sequence", "eos", "eos_token", "complete"), ""),
    **dict.fromkeys(("length", "max_tokens", "model_length"), CUT_OFF),
    "model_context_window_exceeded": CUT_OFF,
    **dict.fromkeys(("abort", "error", "insufficient_system_resource"), ABORTED),
    **dict.fromkeys(("content_filter", "refusal"), FILTERED),
}
"""Why a reply with each finish reason is no answer. That of a finished reply is empty."""

_ANTHROPIC_COUNTS = ("input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")


class Response(NamedTuple):
    """The outcome of one call."""

    text: str
    unfinished: str
    """Why the text is no finished reply. Empty if it is one."""
    prompt_tokens: int = 0
    """How many the server says that it read, or 0."""
    sampled: bool = False
    reply_tokens: int | None = None
    """How many it says that it wrote, reasoning included."""


class CallError(IclError):
    """A call that gave no response. `status` is None if no HTTP error tells why."""

    def __init__(self, cause: str, status: int | None = None, retry_after: float = 0) -> None:
        self.cause, self.status, self.retry_after = cause, status, retry_after
        self.is_bad_request = status in (400, 413, 422)
        self.is_busy = status in (429, 503, 529) or bool(retry_after)
        may_pass = not status or status in (408, 409, 429) or status >= 500
        is_final = "insufficient_quota" in cause or retry_after > LONGEST_WAIT
        self.is_transient = may_pass and not is_final
        super().__init__(f"A call to the server failed: {cause}. {self._fix()}")

    def _fix(self) -> str:
        if self.is_bad_request and _TOO_LONG.search(self.cause):
            return "Lower --num_fewshot or icl_max_gen_toks, or give the server a larger window."
        if self.is_bad_request:
            return (
                'icl_request can change a field of a call for text, or remove it: {"seed": null}.'
            )
        if self.status in (401, 403):
            return "Check the API key in the environment."
        if self.retry_after:
            return f"It asks for a wait of {self.retry_after:.0f} s. Run again after that."
        if self.is_transient:
            return "Check the server and base_url, or raise max_retries or timeout, and run again."
        return "Check model and base_url in --model_args, and the account's quota."


class Caller:
    """Sends bodies to the server of `lm`. Once `stopped` is set, it waits for nothing."""

    def __init__(self, lm: Any) -> None:
        self.lm, self.stopped = lm, threading.Event()
        self._takes_temperature = True
        self._session = requests.Session()
        for scheme in ("http://", "https://"):
            self._session.mount(scheme, HTTPAdapter(pool_maxsize=_MOST_CONNECTIONS))
        # Prompt tokens by URL, since a server may count the cached ones on only some routes.
        self._read, self._cached = Counter[str](), Counter[str]()
        self._counting = threading.Lock()

    def send(self, url: str, body: Body | None, read: Callable[[Any], T]) -> T:
        """Gives what `read` finds in the answer to any call. One with no body is a GET."""
        return self._retrying()(lambda: _found(read, self._post(url, body)))

    def take_cached_share(self) -> float | None:
        """The share of prompt tokens that were cached since last time, if the server has said."""
        read, cached = sum(self._read[url] for url in self._cached), self._cached.total()
        self._read, self._cached = Counter(), Counter()
        return cached / read if read else None

    def call(self, body: Body, own_temperature: bool) -> Response:
        """Unless the user chose the temperature, it is left out for a server that rejects it."""
        without = {key: value for key, value in body.items() if key != "temperature"}
        body = body if self._takes_temperature or own_temperature else without
        try:
            response: Response = self._retrying()(self._attempt, body)
        except CallError as error:
            is_ours = "temperature" in body and not own_temperature
            # Some servers quote the whole body in any error.
            objects = re.search(r"temperature(?!\W+:\s*\d)", error.cause, re.I)
            if not (is_ours and error.is_bad_request and objects):
                raise
            response = self.call(without, own_temperature)
            self._takes_temperature = False  # only now is it known to be the cause
            return response
        return response._replace(sampled=body.get("temperature") != 0)

    def _retrying(self) -> tenacity.Retrying:
        def failure(state: Any) -> CallError:
            return state.outcome.exception() or CallError(ABORTED)

        def gives_up(state: tenacity.RetryCallState) -> bool:
            attempts = max(self.lm.max_retries, BUSY_ATTEMPTS if failure(state).is_busy else 1)
            return bool(state.attempt_number >= attempts)

        def sleep(seconds: float) -> None:
            if seconds >= 5:
                warn_once("The server is busy or limits the rate of calls. Waiting for it.")
            self.stopped.wait(seconds)

        def check_wanted(_state: tenacity.RetryCallState) -> None:
            if self.stopped.is_set():
                raise InterruptedError

        return tenacity.Retrying(
            before=check_wanted,
            retry=tenacity.retry_if_exception(lambda e: getattr(e, "is_transient", False))
            | tenacity.retry_if_result(lambda result: getattr(result, "unfinished", "") == ABORTED),
            wait=lambda state: max(_BACKOFF(state), failure(state).retry_after),
            stop=gives_up,
            sleep=sleep,
            retry_error_callback=lambda state: state.outcome and state.outcome.result(),
        )

    def _attempt(self, body: Body) -> Response:
        lm = self.lm
        try:
            answer = (
                self._litellm(body) if hasattr(lm, "_litellm") else self._post(lm.base_url, body)
            )
        except CallError as error:
            if error.status in (400, 403, 422) and _FILTER.search(error.cause):
                return Response("", FILTERED)
            raise
        return _found(read_response, answer)

    def _post(self, url: str, body: Body | None) -> Any:
        lm = self.lm
        headers = lm.header | (lm._header or {})  # anthropic-chat would drop the user's
        try:
            answer = self._session.request(
                "GET" if body is None else "POST",
                url,
                json=body,
                headers=headers,
                verify=lm.verify_certificate and (lm.ca_cert_path or True),
                timeout=lm.timeout,
            )
            if not answer.ok:
                raise _http_error(answer.status_code, answer.text, answer.headers)
            content = answer.json()
        except requests.exceptions.InvalidHeader:  # its message quotes the key
            raise IclError("The API key or a header holds a line break. Remove that.") from None
        except requests.RequestException as error:
            raise CallError(brief(error)) from None
        with suppress(*MALFORMED), self._counting:
            usage = content.get("usage") or content["meta_info"]  # the second is SGLang's
            self._read[url] += usage["prompt_tokens"]
            self._cached[url] += (usage.get("prompt_tokens_details") or usage)["cached_tokens"]
        return content

    def _litellm(self, body: Body) -> Any:
        lm = self.lm
        where = {"base_url": lm.base_url, "extra_headers": lm._header, "timeout": lm.timeout}
        try:
            # It would drop a field that it does not know for this model, and retry on its own.
            named = [key for key in ("reasoning_effort", "thinking") if key in body]
            ours = {"max_retries": 0, "allowed_openai_params": named}
            return lm._litellm.completion(**where | ours | body).model_dump()
        except Exception as error:
            headers = getattr(error, "litellm_response_headers", None) or {}
            raise _http_error(getattr(error, "status_code", 400), str(error), headers) from None


def _http_error(status: int, text: str, headers: Mapping[str, str]) -> CallError:
    try:
        seconds = Retry().parse_retry_after(headers.get("retry-after", "0").partition(".")[0])
    except InvalidHeader:
        seconds = 0
    return CallError(f"status {status}, {' '.join(text.split())[:_QUOTED]}", status, seconds)


def _found(read: Callable[[Any], T], answer: Any) -> T:
    try:
        return read(answer)
    except IclError:
        raise
    except MALFORMED:
        raise CallError(f"it answered {str(answer)[:_QUOTED]}, which holds no reply") from None


def read_response(body: Mapping[str, Any]) -> Response:
    """Raises one of `MALFORMED` if the body holds no reply."""
    if "choices" in body:
        choice = body["choices"][0]
        message = choice.get("message") or {"content": choice.get("text")}
        content = message.get("content")
        reason = "refusal" if message.get("refusal") else choice.get("finish_reason")
    else:
        content, reason = body["content"], body.get("stop_reason")
    cause = _CAUSES.get(str(reason or "").lower(), f"finish reason {reason}")
    if isinstance(content, list):
        cause = cause or FILTERED * any(block["type"] == "refusal" for block in content)
        content = "".join(block["text"] for block in content if block["type"] == "text")
    if not isinstance(content, str):
        content, cause = "", cause or "null in place of a text"
    usage = body.get("usage") or {}
    read = usage.get("prompt_tokens") or sum(usage.get(key) or 0 for key in _ANTHROPIC_COUNTS)
    text = content.encode(errors="replace").decode()  # JSON can hold half a character
    written = usage.get("completion_tokens") or usage.get("output_tokens")
    if written and read:  # some servers count reasoning only in the total
        written = max(written, (usage.get("total_tokens") or 0) - read)
    return Response(text, cause, int(read), reply_tokens=int(written) if written else None)
