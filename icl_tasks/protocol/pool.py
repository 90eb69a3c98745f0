"""The rows that a selector chooses from, with indexes that are each built once, on first use."""

import unicodedata
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache, cached_property, lru_cache
from operator import attrgetter
from typing import Self

import numpy as np
from numpy.random import RandomState
from numpy.typing import NDArray

from icl_tasks.data.example import Dataset, Example
from icl_tasks.errors import IclError, warn_once
from icl_tasks.protocol.bm25 import Bm25Index
from icl_tasks.protocol.embeddings import EmbeddingIndex, Encoder

Similarity = Callable[[str], NDArray[np.float64]]
"""Takes a query's input, and gives a score for each row of the pool. Higher is nearer."""

_DECIMALS = 9  # scores that differ only by the order of a sum are ties


class Pool(tuple[Example, ...]):
    """A dataset's pool: a sequence of examples that can also be searched."""

    def __new__(cls, rows: Sequence[Example], *_: object) -> Self:
        return super().__new__(cls, rows)

    def __init__(self, _rows: object, name: str = "", encoder: Encoder | None = None) -> None:
        self.name, self._encoder = name, encoder
        self._whole: Pool | None = None
        self.nearest = cache(self._nearest)

    def __hash__(self) -> int:
        return hash(self[:: len(self) // 64 + 1])  # a sample, since a pool may have a million rows

    @cached_property
    def classes(self) -> dict[str, NDArray[np.intp]]:
        """The places of each class's rows, in the order of the options."""
        places = self._places_by(lambda row: row.answer)
        return {label: np.array(places[label], np.intp) for label in self[0].options}

    def repeats_of(self, queries: Iterable[Example]) -> set[int]:
        """The places of the rows that ask the same as one of the queries."""
        return {place for query in set(queries) for place in self._repeats(query)}

    def without(self, queries: Iterable[Example]) -> "Pool":
        """The rows that repeat none of the queries."""
        left_out = self.repeats_of(queries)
        rows = [row for place, row in enumerate(self) if place not in left_out]
        return self._part(rows) if left_out else self

    def distinct(self) -> "Pool":
        """The rows that repeat no earlier row."""
        rows = [row for place, row in enumerate(self) if next(self._repeats(row)) == place]
        return self._part(rows)

    def places_of(self, rows: Iterable[Example]) -> list[int]:
        """Where its own rows among these are in the dataset's whole pool, which may have copies."""
        places = (self._whole or self)._places
        return [places[id(row)] for row in rows if id(row) in places]

    def own(self, example: Example) -> Example:
        """Its row that shows the same as an example from elsewhere, or else that example."""
        shown = attrgetter("input", "options", "answer")
        rows = (self[place] for place in self._copies.get(folded(example.input), ()))
        same = (row for row in rows if shown(row) == shown(example))
        return next((r for r in same if not example.details or r == example), example)

    def in_proportion(self, rng: RandomState) -> list[Example]:
        """Shuffles a classification's rows so that any head has each class in its share."""
        turns = np.empty(len(self))
        for places in self.classes.values():
            turns[places] = (rng.permutation(len(places)) + 0.5) / len(places)
        return [self[place] for place in np.lexsort((rng.random_sample(len(self)), turns))]

    def bm25_scores(self, text: str) -> NDArray[np.float64]:
        """Scores each row by the words that its input shares with `text`."""
        scores = self._bm25.scores(folded(text))
        if np.count_nonzero(scores) <= len(self._copies.get(folded(text), ())):
            warn_once(
                f"Some queries of {self.name} share no word with the other inputs in its pool, so "
                "icl_select=bm25 gives them rows at random. icl_select=embedding needs no "
                "shared words."
            )
        return scores

    def cosines(self, text: str) -> NDArray[np.float64]:
        """Scores each row by the cosine between its input's embedding and that of `text`."""
        return self._embeddings.cosines(text)

    def _part(self, rows: Sequence[Example]) -> "Pool":
        part = Pool(rows, self.name, self._encoder)
        part._whole = self._whole or self
        return part

    @cached_property
    def _places(self) -> dict[int, int]:
        return dict(zip(map(id, self), range(len(self)), strict=True))

    def _repeats(self, query: Example) -> Iterator[int]:
        """In multiple choice, one input such as "Which is true?" may lead many questions."""
        for place in self._copies.get(folded(query.input), ()):
            row = self[place]
            if not row.options or row.answer in query.options or query.answer in row.options:
                yield place

    def _nearest(self, similarity: Similarity, text: str, k: int) -> tuple[int, ...]:
        """Finds the k rows most similar to `text`, nearest last, and none that has that text."""
        if not k:
            return ()
        copies = self._copies.get(folded(text), [])
        if (others := len(self) - len(copies)) < k:
            raise IclError(
                f"k = {k} demonstrations cannot be retrieved for {text[:60]!r}: the pool of "
                f"{self.name} has only {others} rows with another input. Set --num_fewshot to "
                f"{others} or less."
            )
        scores = similarity(text).round(_DECIMALS)
        scores[copies] = -np.inf
        best = np.flatnonzero(scores >= np.partition(scores, -k)[-k])
        # Ties go by lot: in a pool that is sorted by label, going by place would favour a class.
        lots = RandomState(zlib.crc32(text.encode())).random_sample(len(self))
        return tuple(best[np.lexsort((lots[best], scores[best]))[-k:]].tolist())

    @cached_property
    def _copies(self) -> dict[str, list[int]]:
        return self._places_by(lambda row: folded(row.input))

    @cached_property
    def _bm25(self) -> Bm25Index:
        return Bm25Index([folded(row.input) for row in self])

    @cached_property
    def _embeddings(self) -> EmbeddingIndex:
        assert self._encoder, "the selector's row must say uses_encoder=True"
        return EmbeddingIndex([row.input for row in self], self._encoder, self.name)

    def _places_by(self, key: Callable[[Example], str]) -> dict[str, list[int]]:
        places = defaultdict(list)
        for place, row in enumerate(self):
            places[key(row)].append(place)
        return places


def pool_of(dataset: Dataset, encoder: Encoder | None = None) -> Pool:
    """Gives a dataset's pool. Tasks with the same rows and encoder share it, and its indexes."""
    if isinstance(dataset.pool, Pool):
        return dataset.pool
    return _shared(Pool(dataset.pool), dataset.name, encoder)


_shared = lru_cache(maxsize=128)(Pool)


def folded(text: str) -> str:
    """Evens out case, spacing and the ways that Unicode has to write one character."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())
