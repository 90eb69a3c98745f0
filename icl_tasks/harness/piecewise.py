"""Tokenises texts that begin alike, without tokenising their common part again.

A text is cut into pieces before a word's space, and each piece is encoded once, after the last
words before it. This gives the whole text's tokens for a tokenizer that splits at such spaces
first. It does for BPE in any case, where a list of tokens is right if each adjacent pair is, so
BPE is also cut between a letter and a newline. A text with a token across a cut is encoded whole.
"""

import re
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

from icl_tasks.protocol.tokens import Tokens

_BEFORE_A_WORD = r"(?<=[\w!-~])(?= [^\W\d_])"  # not after the sign that stands for a space
_BEFORE_A_NEWLINE = r"(?<=[^\W\d_])(?=\n)"
_OVERLAP = 24  # characters
_LONGEST_KEPT = 2048  # a script without spaces makes pieces as long as the text


class Piecewise:
    """A faster `encode`: an encoding of `tokenizer`'s, by default with no special tokens."""

    def __init__(
        self, tokenizer: Any, encode: Callable[[str], Sequence[int]] | None = None
    ) -> None:
        self._tokenizer, self._encode = tokenizer, encode or self._encode_inner
        cut = _safe_cuts(tokenizer)
        self._backend = bare_backend(tokenizer)
        # A token that ends every text would end the first piece too.
        ends = {tuple(way("a text"))[-1:] for way in (self._encode, self._encode_inner)}
        self._can_cut = cut is not None and len(ends) == 1
        self._pieces = re.compile(rf".{{96}}.*?{cut}|.+", re.DOTALL).findall
        self._two_words = re.compile(rf"(.+?{cut})?(.+?{cut})?", re.DOTALL).match
        self._to_last_cut = re.compile(rf".*{cut}", re.DOTALL).match
        self._opening = lru_cache(maxsize=2**12)(lambda text: tuple(self._encode(text)))
        self._inner = lru_cache(maxsize=2**14)(self._encode_inner)
        self._split = lru_cache(maxsize=2**10)(self._split_words)
        self._recent = lru_cache(maxsize=2**10)(self._extend)
        self._step = lru_cache(maxsize=2**14)(self._encode_step)

    def __call__(self, text: str) -> Tokens:
        pieces = self._pieces(text) if self._can_cut else None
        if pieces and len(pieces[0]) <= _LONGEST_KEPT:
            opening = self._opening(pieces[0])
            if (more := self._extend(pieces[0], opening, pieces[1:])) is not None:
                return opening + more
        return tuple(self._encode(text))

    def last_cut(self, text: str) -> int:
        """Where `text` can last be cut, or 0."""
        match = self._to_last_cut(text) if self._can_cut else None
        return match.end() if match else 0

    def after(self, before: str, tokens: Tokens, text: str) -> Tokens | None:
        """What `text` adds to the `tokens` of `before`, which ends at a cut. None if they change.

        Its first two words go apart, so that the rest is known again after another `before`.
        """
        words, rest = self._split(text)
        if (start := self._recent(before[-_OVERLAP:], tokens[-1:], words)) is None or not rest:
            return start
        more = self._recent(words[-1], start[-1:], rest)
        return None if more is None else start + more

    def _split_words(self, text: str) -> tuple[tuple[str, ...], tuple[str, ...]]:
        match = self._two_words(text)
        assert match is not None
        words, rest = tuple(filter(None, match.groups())), tuple(self._pieces(text, match.end()))
        return (words, rest) if words else (rest, ())

    def _extend(self, before: str, tokens: Tokens, pieces: Sequence[str]) -> Tokens | None:
        added: list[int] = []
        last = tokens[-1:]
        for piece in pieces:
            step = self._step if len(piece) <= _LONGEST_KEPT else self._encode_step
            follows, new = step(before[-_OVERLAP:], piece)
            if not follows or follows != last:
                return None
            added += new
            before, last = piece, new[-1:]
        return tuple(added)

    def _encode_step(self, overlap: str, piece: str) -> tuple[Tokens, Tokens]:
        """The overlap's last token, if the piece leaves the overlap alone, and the piece's own."""
        alone, both = self._inner(overlap), self._encode_inner(overlap + piece)
        return alone[-1:] if both[: len(alone)] == alone else (), both[len(alone) :]

    def _encode_inner(self, text: str) -> Tokens:
        backend = self._backend
        # transformers sets these at each call, and its wrapper costs more than a short text does.
        if backend is not None and backend.truncation is None and backend.padding is None:
            return tuple(backend.encode(text, add_special_tokens=False).ids)
        return tuple(self._tokenizer.encode(text, add_special_tokens=False, verbose=False))


def bare_backend(tokenizer: Any) -> Any:
    """The `tokenizers` object that does all of this one's encoding, or None if there is none."""
    from transformers import PreTrainedTokenizerFast as Stock

    kind, steps = type(tokenizer), ("encode", "_encode_plus")
    stock = all(getattr(kind, name, None) is getattr(Stock, name) for name in steps)
    return tokenizer.backend_tokenizer if stock and not tokenizer.split_special_tokens else None


def _safe_cuts(tokenizer: Any) -> str | None:
    """The places at which what follows is known to leave the tokens before it alone, if any."""
    if (backend := getattr(tokenizer, "backend_tokenizer", None)) is None:
        return None
    splitter = backend.pre_tokenizer
    if type(backend.model).__name__ == "BPE":
        cut = f"(?:{_BEFORE_A_WORD}|{_BEFORE_A_NEWLINE})"
    elif splitter is not None and len(splitter.pre_tokenize_str("a b")) > 1:
        cut = _BEFORE_A_WORD
    else:
        return None
    return None if any(map(re.compile(cut).search, tokenizer.get_added_vocab())) else cut
