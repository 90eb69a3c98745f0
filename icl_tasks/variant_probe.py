"""Fixed demonstrations to try a user's variant on. What it makes of them identifies its results.

Stored results hold a hash of that, so nothing here may change.
"""

import hashlib
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from numpy.random import RandomState

from icl_tasks.data.example import Example, Kind, fingerprint
from icl_tasks.data.worked import Solution
from icl_tasks.protocol.variants import KINDS, Demos, Draw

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

_Corrupt = Callable[[Demos, Draw], Demos | None]


def probe_sha256(corrupt: _Corrupt, kinds: Iterable[Kind]) -> str:
    """Hashes what `corrupt` yields for each kind of dataset. It gives None where it fails."""
    probed = set(kinds)
    if probed == set(KINDS) and not _minds_steps(corrupt):
        probed.remove("worked")  # stored hashes are of the other kinds
    outputs = (corrupt(*arguments) for kind in sorted(probed) for arguments in _probes(kind))
    hashes = ["failed" if demos is None else fingerprint(demos) for demos in outputs]
    return hashlib.sha256(" ".join(hashes).encode()).hexdigest()


def _minds_steps(corrupt: _Corrupt) -> bool:
    """Whether it changes steps or closings, or treats a solution unlike its bare answer."""
    for (demos, draw), bare in zip(_probes("worked"), _probes("worked", _bare), strict=True):
        changed, rows = corrupt(demos, draw), {_bare(row): row for row in draw.pool}
        known = [row.details for row in draw.pool]
        if changed and (
            any(d.details not in known or rows.get(_bare(d), d) != d for d in changed)
            or list(map(_bare, changed)) != corrupt(*bare)
        ):
            return True
    return False


def _bare(row: Example) -> Example:
    return Example(row.input, row.options, row.answer)


def _probes(
    kind: Kind, form: Callable[[Example], Example] = lambda row: row
) -> Iterator[tuple[Demos, Draw]]:
    pool = [form(_example(kind, row)) for row in range(2 * len(_INPUTS))]
    shares = (0.5, 0.5) if kind == "classification" else None
    for seed, k in _SIZES.items():
        yield pool[-k:], Draw(_LimitedRandomState(seed), shares, pool=tuple(pool))


def _example(kind: Kind, row: int) -> Example:
    text, answer = _INPUTS[row % 8], _ANSWERS[(row + row // 8) % 8]
    if kind == "worked":
        a, b = row + 2, 3 * row + 17
        steps = (f"She buys {a} + {b} = {a + b} hats.", text, f"So they cost ${5 * (a + b)}.")
        question = f"Ann buys {a} hats, and then {b}, at $5 each. What do they cost?"
        return Solution(question, (), str(5 * (a + b)), steps)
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
