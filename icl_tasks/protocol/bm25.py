"""Scores texts by the words that they share with a query, with Lucene's form of BM25."""

import logging
from collections.abc import Sequence

import numpy as np
import regex
from numpy.typing import NDArray

K1, B = 1.5, 0.75

# Scripts whose spaces, if any, do not part all words.
_SCRIPTS = ("Han", "Hiragana", "Katakana", "Hangul", "Thai", "Lao", "Khmer", "Myanmar")
_UNSPACED = r"[[\p{L}\p{M}]&&[ー" + "".join(rf"\p{{{script}}}" for script in _SCRIPTS) + "]]"
_WORD = regex.compile(
    rf"(?V1)[\p{{L}}\p{{N}}--{_UNSPACED}][\p{{L}}\p{{M}}\p{{N}}--{_UNSPACED}]*|{_UNSPACED}|\p{{So}}"
)
_PAIR = regex.compile(rf"(?V1){_UNSPACED}{{2}}")


def words(text: str) -> list[str]:
    """Splits a text into runs of letters and digits, and pictographs such as emoji.

    In a script that is written without spaces, each character and each adjacent pair is a word.
    """
    return [*_WORD.findall(text), *_PAIR.findall(text, overlapped=True)]


class Bm25Index:
    """The words of many texts, ready to be scored against any query."""

    def __init__(self, texts: Sequence[str]) -> None:
        import bm25s

        logging.getLogger("bm25s").setLevel(logging.NOTSET)  # its import turns on debug lines
        ids: dict[str, int] = {}
        rows = [[ids.setdefault(word, len(ids)) for word in words(text)] for text in texts]
        # A word of every text, such as a template's, would only rank the texts by their length.
        everywhere = set(rows[0]).intersection(*rows)
        self._ids = {word: number for word, number in ids.items() if number not in everywhere}
        self._size = len(texts)
        self._index = bm25s.BM25(k1=K1, b=B, method="lucene", dtype="float64")
        if self._ids:
            self._index.index((rows, ids), create_empty_token=False, show_progress=False)

    def scores(self, query: str) -> NDArray[np.float64]:
        """Gives each text's score, which is 0 if it shares no word with the query."""
        known = [self._ids[word] for word in words(query) if word in self._ids]
        return self._index.get_scores_from_ids(known) if known else np.zeros(self._size)
