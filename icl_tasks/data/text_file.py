"""Turns a user's file into text, as UTF-8 or in the encoding that they name."""

import gzip
import io
import re
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from icl_tasks.data import table
from icl_tasks.data.names import is_gzipped
from icl_tasks.errors import IclError, brief

_PIECE = 2**17
NOT_TEXT = re.compile(r"[\x00-\x08\ud800-\udfff]")  # a surrogate marks a byte that did not decode


def read_text(path: Path, encoding: str | None = None, setting: str | None = "icl_encoding") -> str:
    """The file's text, with `\\n` line ends. Messages offer `setting` to name the encoding."""
    try:
        with gzip.open(path) if is_gzipped(path) else path.open("rb") as file:
            if is_gzipped(path):
                table.check_bytes(str(path), file.seek(table.MAX_BYTES + 1))  # this keeps nothing
                file.seek(0)
            text = "".join(decode(path, file, encoding, setting))
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise IclError(
            f"{path} is not a whole gzip file ({brief(error)}). Copy it again, or if it is "
            "already unpacked, take .gz off its name."
        ) from None
    except OSError as error:
        raise IclError(f"Cannot read {path}: {error.strerror}. Check the path.") from None
    return text.removeprefix("\ufeff").replace("\n\ufeff", "\n")  # each joined file brings a mark


def decode(path: Path, file: Any, encoding: str | None, setting: str | None) -> Iterator[str]:
    """The text of an open file, a bounded piece at a time. What is not text is refused."""
    used = encoding or "UTF-8"
    naming = f", or name its encoding with {setting}, such as windows-1252 or utf-16"
    fix = "save the file as UTF-8" + (naming if setting else "")
    try:
        text = io.TextIOWrapper(file, used, errors="surrogateescape")
    except (LookupError, ValueError):
        raise IclError(
            f"{setting} is {used!r}, which is no encoding. Give a name that Python knows, such as "
            "windows-1252, utf-16 or shift_jis."
        ) from None
    line = 1
    try:
        while piece := text.read(_PIECE):
            if bad := NOT_TEXT.search(piece):
                line += piece.count("\n", 0, bad.start())
                fault = f"is not {used} text"
                if bad[0].isascii():
                    fault = f"has the control character {bad[0]!r}, so it is not a plain text file"
                raise IclError(f"{path}, line {line}, {fault}. Correct that line, or {fix}.")
            line += piece.count("\n")
            yield piece
    except UnicodeError:  # as in UTF-16, whose faults have no surrogate to stand for them
        raise IclError(
            f"{path}, line {line} or later, is not {used} text. Correct that, or {fix}."
        ) from None
