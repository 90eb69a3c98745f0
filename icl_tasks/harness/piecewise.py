"""Tokenises texts that begin alike, without tokenising their common part again.

A text is cut into pieces before a word's space, and each piece is encoded once, after the last
word before it. This gives the whole text's tokens for a tokenizer that splits at such spaces
first. It does for BPE in any case, where a list of tokens is right if each adjacent pair is, so
BPE is also cut between a letter and a newline, and after punctuation too if it splits there.
A text with a token across a cut is encoded whole.
"""

import re
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

from icl_tasks.protocol.tokens import Tokens

_BEFORE_A_WORD = r"(?<=[\w!-~])(?= [^\W\d_])"  # not after the sign that stands for a space
_BEFORE_A_NEWLINE = r"(?<=[^\W\d_])(?=\n)"
_BEFORE_A_WORD_OR_NEWLINE = r"(?<=[\w!-~])(?= [^\W\d_]|\n)"
_LONGEST_OVERLAP = 24  # characters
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
        So does its last line, so that the input is known again before another label.
        """
        words, follows, rest = self._split(text)
        start = self._recent(before[-_LONGEST_OVERLAP:], tokens[-1:], words)
        if start is None or rest is None or (follows and start[-1:] != follows):
            return None
        return start + rest

    def _split_words(self, text: str) -> tuple[tuple[str, ...], Tokens, Tokens | None]:
        """The first words, the token that they must end in, and the tokens of the rest."""
        match = self._two_words(text)
        assert match is not None
        if not (words := tuple(filter(None, match.groups()))):
            return tuple(self._pieces(text)), (), ()
        line = max(self.last_cut(text[: text.rfind("\n") + 1]), match.end())
        rest = self._pieces(text, match.end(), line) + self._pieces(text, line)
        follows = self._inner(_overlap(words[-1]))[-1:]
        return words, follows, self._extend(words[-1], follows, rest)

    def _extend(self, before: str, tokens: Tokens, pieces: Sequence[str]) -> Tokens | None:
        added: list[int] = []
        last = tokens[-1:]
        for piece in pieces:
            step = self._step if len(piece) <= _LONGEST_KEPT else self._encode_step
            follows, new = step(_overlap(before), piece)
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
            return tuple(backend.encode_batch_fast([text], add_special_tokens=False)[0].ids)
        return tuple(self._tokenizer.encode(text, add_special_tokens=False, verbose=False))


def _overlap(text: str) -> str:
    """The last word, from the character before its space, since a text may not open with one."""
    return text[max(text.rfind(" ") - 1, len(text) - _LONGEST_OVERLAP, 0) :]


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

    def splits(text: str) -> bool:
        splitter = backend.pre_tokenizer
        return splitter is not None and len(splitter.pre_tokenize_str(text)) > 1

    if type(backend.model).__name__ == "BPE":
        cut = f"(?:{_BEFORE_A_WORD}|{_BEFORE_A_NEWLINE})"
        cut = _BEFORE_A_WORD_OR_NEWLINE if splits(".\n") else cut
    elif splits("a b"):
        cut = _BEFORE_A_WORD
    else:
        return None
    return None if any(map(re.compile(cut).search, tokenizer.get_added_vocab())) else cut
