"""Fixed demonstrations to try a user's variant on. What it makes of them identifies its results.

Stored results hold a hash of that, so nothing here may change.
"""

import hashlib
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from numpy.random import RandomState

from icl_tasks.data.example import Example, Kind, fingerprint
from icl_tasks.protocol.variants import Demos, Draw

_INPUTS = (
    "The film is good, and the acting is great.",
    "a dull , slow story that never ends",
    "I was charged $12.50 twice on 3 May 2024! Why?",
    "She said: \"It isn't bad\" (and it wasn't).",
    "premise: The old train left on time.\nhypothesis: The train was late.",
    "WOW",
    "Where is the best café in São Paulo or 東京?",
    "We love this small hotel. The rooms are clean; the staff are kind. We will come back, too.",
)
_ANSWERS = ("Paris", "a big red house", "42", "cold", "went", "The sun.", "children", "not yet")
_SIZES = {0: 3, 1: 8, 2: 16}  # the number of demonstrations under each seed
_MOST_DRAWS = 100_000


def probe_sha256(corrupt: Callable[[Demos, Draw], Demos | None], kinds: Iterable[Kind]) -> str:
    """Hashes what `corrupt` yields for each kind of dataset. It gives None where it fails."""
    probed = sorted(set(kinds) - {"worked"} or kinds)
    outputs = (corrupt(*arguments) for kind in probed for arguments in _probes(kind))
    hashes = ["failed" if demos is None else fingerprint(demos) for demos in outputs]
    return hashlib.sha256(" ".join(hashes).encode()).hexdigest()


def _probes(kind: Kind) -> Iterator[tuple[Demos, Draw]]:
    pool = [_example(kind, row) for row in range(2 * len(_INPUTS))]
    shares = (0.5, 0.5) if kind == "classification" else None
    for seed, k in _SIZES.items():
        yield pool[-k:], Draw(_LimitedRandomState(seed), shares, pool=tuple(pool))


def _example(kind: Kind, row: int) -> Example:
    text, answer = _INPUTS[row % 8], _ANSWERS[(row + row // 8) % 8]
    if kind == "classification":
        return Example(text, ("negative", "positive"), "negative" if row % 2 else "positive")
    if kind == "multiple_choice":
        return Example(text, tuple(sorted({answer, *_ANSWERS[row % 5 :][:3]})), answer)
    return Example(text, (), answer)


class _LimitedRandomState(RandomState):
    """Stops a function that draws until it meets a label of the user's, which no probe has."""

    draws = 0

    def __getattribute__(self, name: str) -> Any:
        if name != "draws":
            self.draws += 1
            if self.draws > _MOST_DRAWS:
                raise RuntimeError("the probe has run out of random numbers")
        return super().__getattribute__(name)
