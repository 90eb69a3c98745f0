"""Gets finished replies from the server of an API back end, and pays for no call twice.

The harness's own client ignores finish reasons and `Retry-After`, so only its bodies are used.
"""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from itertools import chain
from random import Random
from threading import Lock
from typing import Any

from icl_tasks.errors import warn_once
from icl_tasks.harness import server_window
from icl_tasks.harness.api_calls import Body, Caller, CallError
from icl_tasks.harness.api_responses import ABORTED, Response
from icl_tasks.harness.kept_replies import KeptReplies
from icl_tasks.progress import progress
from icl_tasks.protocol.generation import ROOM_FIELDS, Generation, Writing, more_room, only_samples
from icl_tasks.protocol.replies import CUT_OFF, MOST_UNANSWERED, Reply, too_many_unanswered

_STOPS = ("stop", "stop_sequences")
# So many unanswered calls in a row stop a task: before its first answer, and after it.
_FIRST_STREAK, _LATER_STREAK = 5, 15


def api_replies(
    lm: Any, caller: Caller, kept: KeptReplies, task: str, requests: Sequence[Generation]
) -> list[Reply]:
    """Answers one task's requests. It stops as soon as too many are known to be unanswered."""
    asker = _Asker(lm, caller, kept, requests[0].writing.for_back_end(lm))
    copies = Counter(requests)
    # Shuffled, so that one bad query or seed makes no streak. The longest tests the window.
    order = Random(0).sample(list(copies), len(copies))
    order.insert(0, order.pop(order.index(max(order, key=lambda request: request.length))))
    replies: dict[Generation, Reply] = {}
    causes: list[str] = []
    streak = 0
    with progress("Calling the server", total=len(order)) as bar, closing(asker.all(order)) as each:
        for request, reply in zip(order, each, strict=True):
            replies[request] = reply
            bar.update()
            causes += [reply.unanswered] * copies[request] if reply.unanswered else []
            streak = streak + 1 if reply.unanswered else 0
            if len(causes) > MOST_UNANSWERED * len(requests):
                share = f"at least {len(causes)} of its {len(requests)} calls"
                break
            if streak >= (_FIRST_STREAK if streak == len(replies) else _LATER_STREAK):
                share = f"{streak} calls in a row"
                break
        else:
            return [replies[request] for request in requests]
    kept.forget(asker.unfinished)  # the user is going to change something
    raise too_many_unanswered(task, causes, share, asker.writing.room_is_fixed)


def request_body(lm: Any, request: Generation, room: int) -> Body:
    """The back end's body for a request, with `icl_request` merged in."""
    context, settings = request.arguments
    if lm.tokenized_requests and not hasattr(context, "prompt"):
        context = lm.tok_encode(context, add_special_tokens=lm.add_bos_token)
    settings = {"until": list(settings["until"]), "max_gen_toks": room, "temperature": 0.0}
    body = lm._create_payload(
        lm.create_message([context]),
        generate=True,
        gen_kwargs=settings,
        seed=lm._seed,
        eos=lm.eos_string if lm.tokenizer or lm._eos_string else None,
    )
    if not only_samples(lm.model):  # the harness samples any model with a 5 in its name
        body["temperature"] = 0.0
    if request.writing.in_chat and "prompt" in body:
        body["skip_special_tokens"] = False
    changes = request.writing.api_request
    dropped = {key for key in _STOPS if not any(body.get(key, ()))}
    dropped |= set(ROOM_FIELDS) if changes.keys() & ROOM_FIELDS else set()
    merged = {key: value for key, value in body.items() if key not in dropped} | dict(changes)
    return {key: value for key, value in merged.items() if value is not None}


class _Asker:
    """Takes each request of one task to a reply, through as many calls as that needs."""

    def __init__(self, lm: Any, caller: Caller, kept: KeptReplies, writing: Writing) -> None:
        self._lm, self._caller, self._kept, self.writing = lm, caller, kept, writing
        self.unfinished: list[Mapping[str, Any]] = []
        """The bodies of all the calls for the requests that are unanswered."""
        self._most_read = 0
        self._untested = Lock()  # the first thread to take it tests the window
        self._failure: BaseException | None = None

    def all(self, requests: Sequence[Generation]) -> Any:
        """Yields the replies in order. The first is asked for alone, to meet any error once."""
        self._caller.stopped.clear()
        first = self._reply(requests[0])
        workers = max(self._lm._concurrent, self._lm._batch_size)
        pool = ThreadPoolExecutor(workers)
        try:
            each: Iterator[Reply] = (pool.map if workers > 1 else map)(self._guarded, requests[1:])
            yield from chain([first], each)
        except InterruptedError as error:
            raise self._failure or error from None
        finally:
            self._caller.stopped.set()
            pool.shutdown(cancel_futures=True)  # the replies to the calls in flight are kept

    def _guarded(self, request: Generation) -> Reply:
        try:
            return self._reply(request)
        except Exception as error:
            self._failure = self._failure or error
            self._caller.stopped.set()
            raise

    def _reply(self, request: Generation) -> Reply:
        room, rejected = request.continuation_tokens, None
        bodies = [request_body(self._lm, request, room)]
        reply = self._ask(bodies[0])
        while reply.unanswered == CUT_OFF and not self.writing.room_is_fixed:
            larger = more_room(room) if rejected is None else (room + rejected) // 2
            if larger < 1.25 * room:
                break
            bodies.append(request_body(self._lm, request, larger))
            try:
                reply, room = self._ask(bodies[-1]), larger
            except CallError as error:
                if error.is_transient and not error.is_busy:
                    break  # as when a reply that loops outlasts the timeout
                if not error.is_bad_request:
                    raise
                rejected = larger  # it is past the server's window
        if reply.unanswered:
            self.unfinished.extend(bodies)
        return reply

    def _ask(self, body: Body) -> Reply:
        response = self._response(body)
        tests_window = response.prompt_tokens and self._untested.acquire(blocking=False)
        longer = server_window.probe(body) if tests_window else None
        if longer and self._response(longer).prompt_tokens == response.prompt_tokens:
            self._kept.forget([body, longer])
            raise server_window.too_small(response.prompt_tokens)
        text, why = response.text, response.unfinished
        # Outside a chat nothing but the room may end a line.
        if not why or (why == CUT_OFF and text.strip() and not self.writing.in_chat):
            reply = self.writing.reply(text)
        else:
            reply = Reply.of(text, None, why)
        if response.sampled:
            reply.sampled = True
            warn_once(
                f"{self._lm.model} is not run at temperature 0, so its replies are sampled and may "
                "differ between runs. Its results are marked as sampled."
            )
        return reply

    def _response(self, body: Body) -> Response:
        stored = self._kept.get(body)
        response = stored or self._caller.call(body, "temperature" in self.writing.api_request)
        # Some servers count only the tokens that they had not cached, so the most is what counts.
        self._most_read = max(self._most_read, response.prompt_tokens)
        if not stored:
            if response.prompt_tokens and self._most_read < server_window.fewest_tokens(body):
                raise server_window.too_small(self._most_read)
            if response.unfinished != ABORTED:
                self._kept.put(body, response)
        return response
