"""Gets finished replies from the server of an API back end, and pays for no call twice.

The harness's own client ignores finish reasons and `Retry-After`, so only its bodies are used.
"""

import copy
import json
import sqlite3
from collections import Counter
from collections.abc import Generator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from pathlib import Path
from random import Random
from threading import Lock
from typing import Any

import regex
from sqlitedict import SqliteDict

from icl_tasks.errors import IclError, warn_once
from icl_tasks.files import write_atomically
from icl_tasks.harness.api_calls import ABORTED, Body, Caller, CallError, Response
from icl_tasks.progress import progress
from icl_tasks.protocol.generation import ROOM_FIELDS, Generation, Writing, more_room, only_samples
from icl_tasks.protocol.replies import CUT_OFF, MOST_UNANSWERED, Reply, too_many_unanswered
from icl_tasks.results.redaction import digest, without_secrets

REPLIES_FILE = "replies.sqlite"

_STOPS = ("stop", "stop_sequences")
# So many unanswered calls in a row stop a task: before its first answer, and after it.
_FIRST_STREAK, _LATER_STREAK = 5, 15
_KEY_PREFIX = "icl-tasks:reply:1:"  # the number is the version of the format
# No tokenizer in use makes much less than one token of each of these.
_PIECE = regex.compile(r"[\p{Han}\p{Hiragana}\p{Katakana}]{1,3}|[^\s\p{Han}]{1,16}")
_MARGIN = 0.8
_PADDING = "one two three four "


def api_replies(caller: Caller, folder: Path | None, instances: Sequence[Any]) -> list[Reply]:
    """Answers one task's requests. Each response is kept on disk as it arrives."""
    requests = [instance.request for instance in instances]
    task, lm = instances[0].task_name, caller.lm
    writing = requests[0].writing.for_back_end(lm)
    if folder is None:  # outside a study, the file is that of --use_cache, if any
        kept = {} if lm.cache_hook.dbdict is None else lm.cache_hook.dbdict
        return _Asker(caller, kept, writing).replies(task, requests)
    with kept_replies(folder / REPLIES_FILE) as kept:
        return _Asker(caller, kept, writing).replies(task, requests)


@contextmanager
def kept_replies(path: Path) -> Iterator[Any]:
    """Opens a mapping from text to JSON, which has each item on disk as soon as it is set."""
    write_atomically(path.with_name(".gitignore"), "*\n")  # results get committed, these should not
    try:
        # By default it keeps no journal, and a kill could then damage the file.
        with SqliteDict(
            path, autocommit=True, journal_mode="DELETE", encode=json.dumps, decode=json.loads
        ) as kept:
            yield kept
    except sqlite3.Error as error:
        raise IclError(
            f"The replies cannot be kept in {path}: {error}. Make room on the disk, or "
            "delete that file if it is damaged."
        ) from None


def _request_body(lm: Any, request: Generation, room: int, thinks: bool = False) -> Body:
    """The back end's body for a request, with `icl_request` merged in."""
    context, settings = request.arguments
    if lm.tokenized_requests and not hasattr(context, "prompt"):
        context = lm.tok_encode(context)
    # A stop string would end a thought.
    until = [] if request.writing.in_chat or thinks else list(settings["until"])
    settings = {"until": until, "max_gen_toks": room, "temperature": 0.0}
    body = lm._create_payload(
        lm.create_message([context]),
        generate=True,
        gen_kwargs={**request.api_settings, **settings},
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

    def __init__(self, caller: Caller, kept: Any, writing: Writing) -> None:
        self._lm, self._caller, self._kept, self._writing = caller.lm, caller, kept, writing
        self._unfinished: list[Body] = []
        """The bodies of all the calls for the requests that are unanswered."""
        self._most_read = 0
        self._untested = Lock()  # the first thread to take it tests the window
        self._failure: BaseException | None = None

    def replies(self, task: str, requests: Sequence[Generation]) -> list[Reply]:
        """Stops as soon as too many of the requests are known to be unanswered."""
        copies = Counter(requests)
        # Shuffled, so that one bad query or seed makes no streak. The longest tests the window.
        order = Random(0).sample(list(copies), len(copies))
        order.insert(0, order.pop(order.index(max(order, key=lambda request: request.length))))
        replies: dict[Generation, Reply] = {}
        causes: list[str] = []
        streak = 0
        with closing(self._each_reply(order)) as each:
            for request, reply in zip(progress("Calling the server", order), each, strict=True):
                replies[request] = reply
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
        self._forget(self._unfinished)  # the user is going to change something
        raise too_many_unanswered(task, causes, share, self._writing.room_is_fixed)

    def _each_reply(self, requests: Sequence[Generation]) -> Generator[Reply, None, None]:
        """Yields the replies in order. The first is asked for alone, to meet any error once."""
        self._caller.stopped.clear()
        yield self._reply(requests[0])
        workers = max(self._lm._concurrent, self._lm._batch_size)
        pool = ThreadPoolExecutor(workers)
        try:
            yield from (pool.map if workers > 1 else map)(self._guarded, requests[1:])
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
        bodies = [_request_body(self._lm, request, room)]
        reply = self._ask(bodies[0])
        while reply.unanswered == CUT_OFF and not self._writing.room_is_fixed:
            self._writing.settle(reply, room, is_last=False)
            larger = more_room(room) if rejected is None else (room + rejected) // 2
            if not reply.unanswered or larger < 1.25 * room:
                break
            bodies.append(_request_body(self._lm, request, larger, reply.opens_thought))
            try:
                reply, room = self._ask(bodies[-1]), larger
            except CallError as error:
                if error.is_transient and not error.is_busy:
                    break  # as when a reply that loops outlasts the timeout
                if not error.is_bad_request:
                    raise
                rejected = larger  # it is past the server's window
        if reply.unanswered == CUT_OFF:
            self._writing.settle(reply, room, is_last=True)
        if reply.unanswered:
            self._unfinished.extend(bodies)
        return reply

    def _ask(self, body: Body) -> Reply:
        response = self._response(body)
        tests_window = response.prompt_tokens and self._untested.acquire(blocking=False)
        longer = _with_longer_first_turn(body) if tests_window else None
        if longer and self._response(longer).prompt_tokens == response.prompt_tokens:
            self._forget([body, longer])
            raise _window_too_small(response.prompt_tokens)
        text, why = response.text, response.unfinished
        if why == CUT_OFF:
            reply = self._writing.cut_reply(text)
        else:
            reply = Reply.of(text, None, why) if why else self._writing.reply(text)
        reply.tokens = response.reply_tokens
        if response.sampled:
            reply.sampled = True
            warn_once(
                f"{self._lm.model} is not run at temperature 0, so its replies are sampled and may "
                "differ between runs. Its results are marked as sampled."
            )
        return reply

    def _response(self, body: Body) -> Response:
        if stored := self._kept.get(key := self._key(body)):
            response = Response(**stored)
            if isinstance(self._kept, SqliteDict):
                warn_once(
                    f"The server's earlier replies in {self._kept.filename} are reused. If the "
                    "model behind it has changed, delete that file."
                )
        else:
            response = self._caller.call(body, "temperature" in self._writing.api_request)
        # Some servers count only the tokens that they had not cached, so the most is what counts.
        self._most_read = max(self._most_read, response.prompt_tokens)
        if not stored and response.prompt_tokens and self._most_read < _fewest_tokens(body):
            raise _window_too_small(self._most_read)
        if not stored and response.unfinished != ABORTED:
            self._kept[key] = response._asdict()
        return response

    def _forget(self, bodies: Sequence[Body]) -> None:
        for body in bodies:
            self._kept.pop(self._key(body), None)

    def _key(self, body: Body) -> str:
        return _KEY_PREFIX + digest([without_secrets(self._lm.base_url), body])


def _fewest_tokens(body: Body) -> float:
    """A lower bound on the tokens of a call's prompt, whatever the tokenizer."""
    if "messages" not in body:
        prompt = body["prompt"] if isinstance(body["prompt"], str) else body["prompt"][0]
        return _MARGIN * len(_PIECE.findall(prompt) if isinstance(prompt, str) else prompt)
    contents = (message["content"] for message in body["messages"])
    texts = (text if isinstance(text, str) else text[0]["text"] for text in contents)
    return _MARGIN * sum(len(_PIECE.findall(text)) for text in texts)


def _with_longer_first_turn(body: Body) -> Body | None:
    """A call that finds a window that cut the prompt by a little, as Ollama's does.

    A server that then counts no more tokens than before has not read that turn.
    """
    if "messages" not in body:
        return None
    longer = copy.deepcopy(body)
    first = next(message for message in longer["messages"] if message["role"] == "user")
    if not isinstance(first["content"], str):  # Anthropic's API rejects what does not fit
        return None
    first["content"] = _PADDING + first["content"]
    return longer


def _window_too_small(tokens_read: int) -> IclError:
    return IclError(
        f"The server read only {tokens_read} tokens of a longer prompt, so its context window is "
        "about that size, and it drops demonstrations without an error. Give the server a larger "
        "window (OLLAMA_CONTEXT_LENGTH for Ollama), or lower --num_fewshot."
    )
