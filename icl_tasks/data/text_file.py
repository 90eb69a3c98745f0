"""Turns a user's file into text, in the encoding that they name or that chardet guesses."""

import codecs
import gzip
import io
import logging
import re
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from icl_tasks.data import table
from icl_tasks.data.names import is_gzipped
from icl_tasks.errors import IclError, brief

_log = logging.getLogger(__name__)

_PIECE = 2**17
_NOT_TEXT = re.compile(r"[\x00-\x08\ud800-\udfff]")  # a surrogate marks a byte that did not decode
_NOT_ASCII = re.compile(r"[^\x00-\x7f].{0,30}")
# With few accents to go by, chardet rates several Latin encodings within this of each other.
_TIE = 0.05


def read_text(path: Path, encoding: str | None = None, setting: str | None = "icl_encoding") -> str:
    """The file's text, with `\\n` line ends. Messages offer `setting` to name the encoding."""
    try:
        file = io.BytesIO(_unzipped(path) if is_gzipped(path) else path.read_bytes())
    except OSError as error:
        raise IclError(f"Cannot read {path}: {error.strerror}. Check the path.") from None
    text = "".join(decode(path, file, encoding, setting))
    return text.removeprefix("\ufeff").replace("\n\ufeff", "\n")  # each joined file brings a mark


def _unzipped(path: Path) -> bytes:
    try:
        with gzip.open(path) as file:
            table.check_bytes(str(path), file.seek(table.MAX_BYTES + 1))  # seeking keeps nothing
            file.seek(0)
            return file.read()
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise IclError(
            f"{path} is not a whole gzip file ({brief(error)}). Copy it again, or if it is "
            "already unpacked, take .gz off its name."
        ) from None


def decode(path: Path, file: BinaryIO, encoding: str | None, setting: str | None) -> Iterator[str]:
    """The text of an open file, a bounded piece at a time. What is not text is refused."""
    used = encoding or _guess(file)
    fix = "save the file as UTF-8" + (f", or name its encoding with {setting}" if setting else "")
    try:
        text = io.TextIOWrapper(file, used, errors="surrogateescape")
    except (LookupError, ValueError):
        raise IclError(
            f"{setting} is {used!r}, which is no encoding. Give a name that Python knows, such as "
            "utf-8, windows-1251 or shift_jis."
        ) from None
    # A named encoding applies to all of a task's files, and one of them may be UTF-8.
    doubtful = "utf" not in codecs.lookup(used).name and (not encoding or _is_utf8(file))
    file.seek(0)
    line = 1
    try:
        while piece := text.read(_PIECE):
            if bad := _NOT_TEXT.search(piece):
                fault = f"is not {used} text"
                if bad[0].isascii():
                    fault = f"has the control character {bad[0]!r}, so it is not a plain text file"
                raise IclError(f"{path}, line {_line(line, bad)}, {fault}. Correct that, or {fix}.")
            if doubtful and (sample := _NOT_ASCII.search(piece)):
                doubtful = False
                _log.warning(
                    "%s is read as %s, so line %d has %r. If that is garbled, %s.",
                    *(path, used, _line(line, sample), sample[0]),
                    f"leave out {setting}: the file is valid UTF-8" if encoding else fix,
                )
            line += piece.count("\n")
            yield piece
    except UnicodeError:
        raise IclError(
            f"{path}, line {line} or later, is not {used} text. Correct that, or {fix}."
        ) from None


def _guess(file: BinaryIO) -> str:
    """Guesses the encoding: UTF-8 if all of the file is that, else what chardet makes of it."""
    if _is_utf8(file):
        return "utf-8"
    import chardet

    # chardet takes up to 20 s for a megabyte of accented text, so it stops a piece after the
    # first byte that is not UTF-8. Its own limit counts from the start, and would miss that byte.
    size = file.tell() + _PIECE
    file.seek(0)
    guesses = chardet.detect_all(
        file.read(size), ignore_threshold=True, max_bytes=size, chunk_size=512
    )
    close = guesses[0]["confidence"] - _TIE
    names = [(g["encoding"] or "utf-8").lower() for g in guesses if g["confidence"] > close]
    return "windows-1252" if "windows-1252" in names else names[0]


def _is_utf8(file: BinaryIO) -> bool:
    """Whether the file is valid UTF-8. It is read up to the piece that shows that it is not."""
    try:
        for _ in codecs.iterdecode(iter(lambda: file.read(_PIECE), b""), "utf-8"):
            pass
    except UnicodeDecodeError:
        return False
    return True


def _line(first: int, match: re.Match[str]) -> int:
    return first + match.string.count("\n", 0, match.start())
