"""Keeps each of a server's responses on disk as it arrives."""

import json
import sqlite3
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from sqlitedict import SqliteDict

from icl_tasks.errors import IclError, warn_once
from icl_tasks.files import write_atomically
from icl_tasks.harness.api_responses import Response
from icl_tasks.results.redaction import digest, without_secrets

_PREFIX = "icl-tasks:reply:1:"  # the number is the version of the format


class KeptReplies:
    """The responses in a database, by their calls. Without a database, none is kept."""

    def __init__(self, database: Any, url: str | None) -> None:
        self._database, self._url = database, without_secrets(url)

    def get(self, body: Mapping[str, Any]) -> Response | None:
        if self._database is None or (fields := self._database.get(self._key(body))) is None:
            return None
        warn_once(
            f"The server's earlier replies in {self._database.filename} are reused. If the model "
            "behind it has changed, delete that file."
        )
        return Response(**fields)

    def put(self, body: Mapping[str, Any], response: Response) -> None:
        if self._database is not None:
            self._database[self._key(body)] = response._asdict()
            self._database.commit()

    def forget(self, bodies: Iterable[Mapping[str, Any]]) -> None:
        if self._database is not None:
            for body in bodies:
                self._database.pop(self._key(body), None)
            self._database.commit()

    def _key(self, body: Mapping[str, Any]) -> str:
        return _PREFIX + digest([self._url, body])


@contextmanager
def kept_replies(lm: Any, folder: Path | None) -> Iterator[KeptReplies]:
    """Opens the replies in a study's `folder`, or else those in the file of `--use_cache`."""
    if folder is None:
        yield KeptReplies(lm.cache_hook.dbdict, lm.base_url)
        return
    write_atomically(folder / ".gitignore", "*\n")  # results get committed, and these should not
    path = folder / "replies.sqlite"
    try:
        # By default it keeps no journal, and a kill could then damage the file.
        with SqliteDict(
            path, journal_mode="DELETE", encode=json.dumps, decode=json.loads
        ) as opened:
            yield KeptReplies(opened, lm.base_url)
    except sqlite3.Error as error:
        raise IclError(
            f"The server's replies cannot be kept in {path}: {error}. Make room on the disk, or "
            "delete that file if it is damaged."
        ) from None
