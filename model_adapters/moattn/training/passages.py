"""Cuts the sources into passages, and says which of them are held out."""

import logging
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from icl_tasks.errors import IclError
from model_adapters.moattn.training.recipe import Recipe
from model_adapters.moattn.training.sources import END, TextSource

_log = logging.getLogger(__name__)

_CHARACTERS_PER_TOKEN = 6  # GPT-2's tokenizer reaches 4 to 5 on prose
_WINDOWS_PER_PASSAGE = 4
_HELD_OUT_EVERY = 20
_MOST_HELD_OUT = 200
_ALWAYS_READ = 10**8


class Passage(NamedTuple):
    text: str
    held_out: bool


def passage_size(recipe: Recipe) -> int:
    """The most characters that a passage has."""
    return _WINDOWS_PER_PASSAGE * recipe.window * _CHARACTERS_PER_TOKEN


def split_sources(sources: Sequence[TextSource], recipe: Recipe) -> list[Iterator[Passage]]:
    """Cuts each source into passages. One in 20 is held out, up to the source's share of 200."""
    share = math.ceil(_MOST_HELD_OUT / len(sources))
    # Each source starts one place on, or else many one-passage files would give none or all.
    return [
        _split(_passages_of(source, recipe), (1 - place) % _HELD_OUT_EVERY, share)
        for place, source in enumerate(sources)
    ]


def _split(texts: Iterator[str], first: int, count: int) -> Iterator[Passage]:
    held_out = range(first, first + count * _HELD_OUT_EVERY, _HELD_OUT_EVERY)
    return (Passage(text, place in held_out) for place, text in enumerate(texts))


def _passages_of(source: TextSource, recipe: Recipe) -> Iterator[str]:
    """Yields a source's passages, no further than the training could use them."""
    enough = max(_CHARACTERS_PER_TOKEN * recipe.tokens, _ALWAYS_READ)
    read, blank = 0, True
    for passage in cut(source.pieces(recipe.encoding), passage_size(recipe)):
        if read >= enough:
            _log.warning("%s is longer than training needs: %d characters are used.", source, read)
            break
        read += len(passage)
        blank = blank and not passage.replace(END, "").strip()
        yield passage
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
