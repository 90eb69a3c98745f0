"""Downloads one large file. The target appears only once it is whole and has passed a check."""

import logging
import os
import re
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from http import HTTPStatus
from pathlib import Path

import requests
from filelock import FileLock, Timeout
from huggingface_hub import is_offline_mode
from tqdm import tqdm

from icl_tasks.errors import IclError, brief

_log = logging.getLogger(__name__)

_CHUNK = 2**16
_TIMEOUT_SECONDS = 30
_PAUSES = (1, 2, 4)  # seconds, before each further attempt after one that gained nothing
_PASSING_STATUSES = (408, 429, 500, 502, 503, 504)


class _InterruptedError(Exception):
    """A failure after which another attempt may succeed."""


@dataclass(frozen=True)
class _Partial:
    """The bytes received so far, and a note of the version of the file that they come from."""

    data: Path
    note: Path

    def size(self) -> int:
        return self.data.stat().st_size if self.data.exists() else 0

    def version(self) -> str:
        return self.note.read_text(errors="replace") if self.note.exists() else ""

    def discard(self) -> None:
        self.data.unlink(missing_ok=True)
        self.note.unlink(missing_ok=True)


def download(url: str, target: Path, check: Callable[[Path], object]) -> Path:
    """Returns `target`. `check` raises IclError for a file that must not be cached."""
    if target.exists():
        return target
    if is_offline_mode():
        raise IclError(f"{url} is not cached, and HF_HUB_OFFLINE is set. Unset it to download.")
    partial = _Partial(Path(f"{target}.part"), Path(f"{target}.version"))
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with _locked(target):
            if not target.exists():  # the process that held the lock may have finished it
                _fetch_with_retries(url, partial)
                _check_or_discard(url, partial, check)
                partial.data.replace(target)
                partial.discard()
    except OSError as error:
        raise IclError(
            f"{target} cannot be written ({brief(error)}). Make room, or set HF_ASSETS_CACHE to "
            "another folder."
        ) from None
    return target


@contextmanager
def _locked(target: Path) -> Iterator[None]:
    lock = FileLock(f"{target}.lock")
    try:
        lock.acquire(timeout=1)
    except Timeout:
        _log.warning("Waiting for another process that is downloading %s.", target)
        lock.acquire()
    try:
        yield
    finally:
        lock.release()


def _check_or_discard(url: str, partial: _Partial, check: Callable[[Path], object]) -> None:
    try:
        check(partial.data)
    except IclError as error:
        partial.discard()
        reason = str(error).replace(str(partial.data), "the download").partition(". ")[0]
        raise IclError(f"Nothing from {url} was cached: {reason.rstrip('.')}. Try again.") from None


def _fetch_with_retries(url: str, partial: _Partial) -> None:
    pauses, furthest = iter(_PAUSES), partial.size()
    while True:
        try:
            return _fetch(url, partial)
        except (requests.RequestException, _InterruptedError) as error:
            if partial.size() > furthest:
                pauses, furthest = iter(_PAUSES), partial.size()
            if (pause := next(pauses, None)) is None:
                reason = error if isinstance(error, _InterruptedError) else brief(error)
                raise IclError(
                    f"{url} could not be downloaded ({reason}). Run again to resume."
                ) from None
            time.sleep(pause)


def _fetch(url: str, partial: _Partial) -> None:
    headers = {"Accept-Encoding": "identity"}  # a range counts the bytes as they are sent
    # Bytes of an unknown version cannot be continued safely.
    if start := partial.size() if partial.version() else 0:
        headers["Range"] = f"bytes={start}-"
    with requests.get(url, headers=headers, stream=True, timeout=_TIMEOUT_SECONDS) as response:
        _check_answer(url, response)
        first, total = _extent(response)
        if response.status_code == HTTPStatus.OK:
            partial.discard()
            partial.note.write_text(_version(response))
        elif first != start or _version(response) != partial.version():
            partial.discard()
            raise _InterruptedError("the server sent another range or version than was asked for")
        _append(response, partial, total)
    if total is not None and partial.size() != total:
        raise _InterruptedError(f"{partial.size()} of {total} bytes arrived")


def _check_answer(url: str, response: requests.Response) -> None:
    status = f"HTTP {response.status_code} {response.reason}"
    if response.status_code in _PASSING_STATUSES:
        raise _InterruptedError(status)
    if response.status_code == HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:
        return  # it has no extent, so the download starts afresh
    if response.status_code not in (HTTPStatus.OK, HTTPStatus.PARTIAL_CONTENT):
        raise IclError(f"{url} answered {status}. Check that this file is published.")
    if "html" in response.headers.get("Content-Type", "").lower():
        raise IclError(
            f"{url} answered with an HTML page, not the file. Check for a proxy or a sign-in page."
        )


def _extent(response: requests.Response) -> tuple[int | None, int | None]:
    """The position of the body's first byte and the size of the whole file, where known."""
    if response.status_code == HTTPStatus.OK:
        length = response.headers.get("Content-Length", "")
        plain = response.headers.get("Content-Encoding", "identity") == "identity"
        return 0, int(length) if plain and length.isdecimal() else None
    found = re.fullmatch(r"bytes (\d+)-\d+/(\d+)", response.headers.get("Content-Range", ""))
    return (int(found[1]), int(found[2])) if found else (None, None)


def _version(response: requests.Response) -> str:
    """Empty if the server does not say. Compared here, since a server may ignore If-Range."""
    tag, total = response.headers.get("ETag", ""), _extent(response)[1]
    mark = ("" if tag.startswith("W/") else tag) or response.headers.get("Last-Modified")
    return f"{mark!a} {total}" if mark and total else ""


def _append(response: requests.Response, partial: _Partial, total: int | None) -> None:
    name = "/".join(partial.data.with_suffix("").parts[-3:])
    bar = tqdm(desc=name, initial=partial.size(), total=total, unit="B", unit_scale=True)
    with bar, partial.data.open("ab") as file:
        for chunk in response.iter_content(_CHUNK):
            bar.update(file.write(chunk))
        file.flush()
        os.fsync(file.fileno())  # or a power cut could leave the final name on half a file
