"""Sends calls concurrently, in a way that lets the server compute each shared prefix once."""

from collections import deque
from collections.abc import Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import takewhile
from typing import Any

from icl_tasks.harness.api_calls import Caller
from model_adapters.server.calls import Call

_BLOCK = 32  # tokens; a shorter common prefix is not worth waiting for
_AHEAD = 4  # calls that are held ready, for each one in flight


def answers(caller: Caller, url: str, calls: Iterable[Call], workers: int) -> Generator[Any]:
    """Yields what each call reads, in order. Calls with a common prefix should be adjacent.

    A call waits for the first call that had its prefix, which puts that into the server's cache.
    """

    def send(call: Call, earlier: Future[Any] | None) -> Any:
        if earlier:
            earlier.result()
        return caller.send(url + call.path, call.body, call.read)

    # Each block of the latest prompt, with the first call that had it.
    path: list[tuple[Any, Future[Any]]] = []
    sent: deque[Future[Any]] = deque()
    pool = ThreadPoolExecutor(workers)
    caller.stopped.clear()
    try:
        for call in calls:
            ends = range(_BLOCK, len(call.prompt) + 1, _BLOCK)
            blocks = [call.prompt[end - _BLOCK : end] for end in ends]
            same = takewhile(lambda pair: pair[0][0] == pair[1], zip(path, blocks, strict=False))
            path = [known for known, _ in same]
            sent.append(pool.submit(send, call, path[-1][1] if path else None))
            path += [(block, sent[-1]) for block in blocks[len(path) :]]
            if len(sent) > _AHEAD * workers:
                yield sent.popleft().result()
        while sent:
            yield sent.popleft().result()
    finally:
        caller.stopped.set()
        pool.shutdown(cancel_futures=True)
