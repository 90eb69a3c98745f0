"""Streams text from files and Hub datasets as passages, some of which are held out."""

import logging
import math
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from icl_tasks.data.hub import is_decoding_error
from icl_tasks.data.text_file import decode
from icl_tasks.errors import IclError, brief
from icl_tasks.files import sha256_of
from model_adapters.moattn.training.folder import SETTINGS
from model_adapters.moattn.training.recipe import Recipe

END = "\0"
"""Follows each document. No text file holds it."""

_HUB_ID = re.compile(r"(\w[\w.-]*/[\w.-]+)(?::([^:]*))?(?::([^:]+))?")
_NOT_PROSE = {".csv", ".tsv", ".json", ".jsonl", ".ndjson", ".parquet", ".gz", ".zst", ".zip"}
_CHARACTERS_PER_TOKEN = 6  # GPT-2's tokenizer reaches 4 to 5 on prose
_WINDOWS_PER_PASSAGE = 4
_HELD_OUT_EVERY = 20
_MOST_HELD_OUT = 200
_ALWAYS_READ = 10**8

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class TextFile:
    """A plain text file, read as one document."""

    path: Path

    def __str__(self) -> str:
        return str(self.path)

    def identity(self) -> str:
        return sha256_of(self.path)

    def pieces(self, encoding: str | None = None) -> Iterator[str]:
        with self.path.open("rb") as file:
            for piece in decode(self.path, file, encoding, "--set encoding"):
                yield piece.replace("\ufeff", "")  # each of several joined files brings one
        yield END


@dataclass(frozen=True)
class HubText:
    """The column `text` of one split, or its only column of strings."""

    repository: str
    config: str | None
    split: str
    copy: Path | None

    def __str__(self) -> str:
        return f"{self.repository}:{self.config or ''}:{self.split}"

    def identity(self) -> str:
        return f"{self} {sha256_of(*_files(self.copy))}" if self.copy else str(self)

    def pieces(self, encoding: str | None = None) -> Iterator[str]:
        """Streams the rows. One that ends in a line break is a line, any other a document."""
        import datasets

        try:
            path, column = str(self.copy or self.repository), None
            for row in datasets.load_dataset(path, self.config, split=self.split, streaming=True):
                column = column or self._column(row)
                if text := row[column]:
                    yield text if text.endswith("\n") else text + END
        except IclError:
            raise
        except Exception as error:  # each layer of the library has errors of its own
            if is_decoding_error(error):
                raise IclError(
                    f"A file of {self} is not UTF-8 text. Download it, give --data its text as a "
                    ".txt file, and name its encoding with --set encoding."
                ) from None
            raise IclError(
                f"Cannot read {self} from {self.copy or 'the Hub'} ({brief(error)}). A dataset is "
                "named owner/name[:config[:split]], and ICL_DATA_DIR can hold an offline copy."
            ) from None

    def _column(self, row: dict[str, object]) -> str:
        strings = [name for name, value in row.items() if isinstance(value, str)]
        if "text" not in row and len(strings) != 1:
            raise IclError(
                f"{self} has no column called text, only {', '.join(row)}. "
                "Save the text that you want as a file."
            )
        return "text" if "text" in row else strings[0]


TextSource = TextFile | HubText


def find_sources(name: str, data_dir: Path | None) -> Sequence[TextSource]:
    """Resolves a text file, a folder of `.txt` files, or `owner/name[:config[:split]]`."""
    path = Path(name).expanduser()
    if name and path.is_dir():
        files = [file for file in _files(path) if file.suffix.lower() == ".txt"]
        if not files:
            raise IclError(f"The folder {path} has no .txt file. Name each file with --data.")
        return [TextFile(file) for file in files]
    if path.suffix.lower() in _NOT_PROSE:
        raise IclError(f"{path} is not running text. Save its text as a plain .txt file.")
    if path.is_file():
        return [TextFile(path)]
    match = _HUB_ID.fullmatch(name)
    if match is None or path.suffix.lower() == ".txt":
        raise IclError(f"There is no file {name!r} (from {Path.cwd()}). Check the path.")
    copy = data_dir.resolve() / match[1] if data_dir else None
    if copy and not copy.is_dir():
        raise IclError(
            f"{name} is no file, and there is no copy of such a dataset at {copy}. Check the "
            "name, or unset ICL_DATA_DIR to use the Hub."
        )
    return [HubText(match[1], match[2] or None, match[3] or "train", copy)]


def _files(folder: Path) -> list[Path]:
    """The files under a folder, except hidden ones and what `icl-eval train` wrote there."""
    names = sorted(path.relative_to(folder) for path in folder.rglob("*") if path.is_file())
    outputs = {name.parent for name in names if name.name == SETTINGS} - {Path()}
    return [
        folder / name
        for name in names
        if not any(part.startswith(".") for part in name.parts) and outputs.isdisjoint(name.parents)
    ]


def passage_size(recipe: Recipe) -> int:
    """The most characters that a passage has."""
    return _WINDOWS_PER_PASSAGE * recipe.window * _CHARACTERS_PER_TOKEN


def passages_of(
    sources: Sequence[TextSource], index: int, recipe: Recipe
) -> Iterator[tuple[str, bool]]:
    """Yields one source's passages, and whether each is held out, as far as training needs them.

    One in 20 is held out, up to the source's share of 200.
    """
    # Each source starts one place on, or else many one-passage files would give none or all.
    first, share = (1 - index) % _HELD_OUT_EVERY, math.ceil(_MOST_HELD_OUT / len(sources))
    held_out = range(first, first + share * _HELD_OUT_EVERY, _HELD_OUT_EVERY)
    enough = max(_CHARACTERS_PER_TOKEN * recipe.tokens, _ALWAYS_READ)
    source, read, blank = sources[index], 0, True
    for place, passage in enumerate(cut(source.pieces(recipe.encoding), passage_size(recipe))):
        if read >= enough:
            _log.warning("%s is longer than training needs: %d characters are used.", source, read)
            break
        read += len(passage)
        blank = blank and not passage.replace(END, "").strip()
        yield passage, place in held_out
    if blank:
        raise IclError(f"{source} is empty. Leave it out, or give --data some text.")


def cut(pieces: Iterable[str], size: int) -> Iterator[str]:
    """The same text in passages of at most `size`, which end with a line or a word if they can."""
    text = ""
    for piece in pieces:
        text, start = text + piece, 0
        while len(text) - start > size:
            low, high = start + size // 2, start + size
            end = text.rfind("\n", low, high) + 1 or max(text.rfind(" ", low, high), 0) or high
            yield text[start:end]
            start = end
        text = text[start:]
    if text:
        yield text
