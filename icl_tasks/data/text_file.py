"""Reads a user's text file in the encodings that editors and spreadsheets save."""

import codecs
import logging
import re
from pathlib import Path

from icl_tasks.errors import IclError

_log = logging.getLogger(__name__)

_BYTE_ORDER_MARKS = (  # UTF-32 first: its little-endian mark starts with UTF-16's
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
    (codecs.BOM_UTF8, "utf-8-sig"),
)
CONTROL_CHARACTER = re.compile(r"[\x00-\x08]")
_NOT_ASCII = re.compile(r"[^\x00-\x7f]")


def read_text(path: Path) -> str:
    """The file's text with `\\n` line ends: Unicode by its mark, else UTF-8, else Windows-1252."""
    try:
        data = path.read_bytes()
    except OSError as error:
        raise IclError(f"Cannot read {path}: {error.strerror}. Check the path.") from None
    try:
        text = data.decode(encoding_of(path, data))
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise IclError(
            f"{path}, line {line}, is not {error.encoding} text. Save the file as UTF-8."
        ) from None
    text = text.replace("\r\n", "\n").replace("\r", "\n")
    if control := CONTROL_CHARACTER.search(text):
        raise IclError(
            f"{path}, line {_line(control)}, has the control character {control[0]!r}, so it is "
            "not a plain text file. Remove the character, or save the file as UTF-8 text."
        )
    return text.replace("\n\ufeff", "\n")  # each of several joined files brings its mark


def encoding_of(path: Path, data: bytes) -> str:
    for mark, encoding in _BYTE_ORDER_MARKS:
        if data.startswith(mark):
            return encoding
    # Windows-1252 is valid UTF-8 here and there by chance, as at the end of „groß“.
    text = data.decode("utf-8", errors="ignore")
    valid = len(text) - len(text.encode("ascii", errors="ignore"))
    invalid = len(data.decode("utf-8", errors="replace")) - len(text)
    if valid > invalid or not invalid:
        return "utf-8"
    if doubtful := _NOT_ASCII.search(text):
        _log.warning(
            "%s is read as Windows-1252, but line %d could be UTF-8 (%r). "
            "If the file mixes the two, save all of it as UTF-8.",
            path,
            _line(doubtful),
            doubtful[0],
        )
    return "windows-1252"


def _line(match: re.Match[str]) -> int:
    return match.string.count("\n", 0, match.start()) + 1
