"""Out-of-distribution sentences, for the `ood_inputs` variant.

Min et al. used a sample of CC-News that they never released. The default here is WikiText-2.
"""

import hashlib
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from icl_tasks.data.hub import read_split
from icl_tasks.data.spec import HubSource
from icl_tasks.data.table import check_lengths
from icl_tasks.data.text_file import read_text
from icl_tasks.files import last_changes

_WIKITEXT = HubSource(hub="Salesforce/wikitext", config="wikitext-2-raw-v1")

# WikiText sets a sentence's full stop apart, and leaves an abbreviation's attached.
_SENTENCE = re.compile(r".+? [.?!](?= |$)(?: [.?!)])*")
_DETOKENISE = (
    (re.compile(r" @([-,.])@ "), r"\1"),
    (re.compile(r"(?<=\d) : (?=\d\d)"), ":"),
    (re.compile(r'" (.*?) "'), r'"\1"'),
    (re.compile(r" ([.,;:?!%)\]]|'(?:s|t|d|m|re|ve|ll)\b)"), r"\1"),
    (re.compile(r"(?<=s) '(?= )"), "'"),
    (re.compile(r"([(\[$£]) "), r"\1"),
)


@dataclass(frozen=True)
class Corpus:
    """Distinct sentences, and a name to call them by in messages and results."""

    name: str
    sentences: tuple[str, ...]

    @cached_property
    def word_counts(self) -> NDArray[np.int64]:
        return np.array([len(sentence.split()) for sentence in self.sentences], dtype=np.int64)

    def sha256(self) -> str:
        return hashlib.sha256("\n".join(self.sentences).encode()).hexdigest()


def load_corpus(file: Path | None, data_dir: Path | None, encoding: str | None = None) -> Corpus:
    """Reads a file with one sentence a line, or else WikiText-2."""
    local = file or (data_dir and data_dir / _WIKITEXT.hub)
    return _load(file, data_dir, file and encoding, local and last_changes(local))


@lru_cache(maxsize=2)
def _load(file: Path | None, data_dir: Path | None, encoding: str | None, _key: object) -> Corpus:
    if file:
        lines = read_text(file, encoding).split("\n")
        check_lengths(lines, lambda index: f"{file}, line {index + 1}")
    else:
        tables = (read_split(_WIKITEXT, split, data_dir) for split in ("validation", "test"))
        rows = (row for table in tables for row in table.columns[table.names.index("text")])
        lines = [sentence for row in rows for sentence in wikitext_sentences(row)]
    distinct = dict.fromkeys(filter(None, map(str.strip, lines)))
    return Corpus(str(file or "WikiText-2"), tuple(distinct))


def wikitext_sentences(paragraph: str) -> Iterator[str]:
    """The whole sentences of a WikiText row, spaced as prose. Headings and list items have none."""
    text = paragraph.strip()
    if text.startswith("="):
        return
    start = 0
    for match in _SENTENCE.finditer(text):
        end = match.end()
        if text.count('"', start, end) % 2:  # inside a quotation: it ends here or goes on
            if not text.startswith(' "', end):
                continue
            end += 2
        sentence = text[start:end].strip()
        start = end
        for pattern, replacement in _DETOKENISE:
            sentence = pattern.sub(replacement, sentence)
        if any(character.isalpha() for character in sentence):
            yield sentence
