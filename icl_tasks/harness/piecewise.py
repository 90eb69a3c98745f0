"""Tokenises texts that begin alike, without tokenising their common part again.

A text is cut into pieces at single spaces between letters, and each piece is encoded once, after
the last words before it. This gives the whole text's tokens for a tokenizer that splits at such
spaces first. It does for BPE in any case, where a list of tokens is right if each adjacent pair
is. A text in which a token spans a cut is encoded whole.
"""

import re
from collections.abc import Callable
from functools import lru_cache
from itertools import pairwise
from typing import Any

Encode = Callable[[str], list[int]]

_CUT = r"(?<=[^\W\d_])(?= [^\W\d_])"
_PIECE = re.compile(rf".{{96}}.*?{_CUT}|.+", re.DOTALL)
_OVERLAP = 24  # characters
_LONGEST_KEPT = 2048  # a script without spaces makes pieces as long as the text


def piecewise(tokenizer: Any, encode: Encode) -> Encode:
    """A faster `encode`, which is `tokenizer`'s encoding with or without special tokens."""
    if not _is_local(tokenizer):
        return encode
    opening = lru_cache(maxsize=256)(encode)

    @lru_cache(maxsize=2**14)
    def inner(text: str) -> list[int]:
        return list(tokenizer.encode(text, add_special_tokens=False, verbose=False))

    def encode_in_pieces(text: str) -> list[int]:
        pieces = _PIECE.findall(text)
        if not pieces or max(map(len, pieces)) > _LONGEST_KEPT:
            return encode(text)
        tokens = list(opening(pieces[0]))
        for before, piece in pairwise(pieces):
            overlap = inner(before[-_OVERLAP:])
            both = inner(before[-_OVERLAP:] + piece)
            if not overlap or both[: len(overlap)] != overlap or tokens[-1:] != overlap[-1:]:
                return encode(text)
            tokens += both[len(overlap) :]
        return tokens

    return encode_in_pieces


def _is_local(tokenizer: Any) -> bool:
    """Whether what follows a cut is known to leave the tokens before it alone."""
    backend = getattr(tokenizer, "backend_tokenizer", None)
    if backend is None or re.search(_CUT, "\n".join(tokenizer.get_added_vocab())):
        return False
    splitter = backend.pre_tokenizer
    splits = splitter is not None and len(splitter.pre_tokenize_str("a b")) > 1
    return splits or type(backend.model).__name__ == "BPE"
