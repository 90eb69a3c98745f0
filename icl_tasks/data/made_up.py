"""Generates the `made_up_*` datasets: copying, look-up, order and a rule, in made-up words.

The four skills are those of ICLEval (Chen et al. 2024). Every answer has a word that no input
has, so a model can know it only from the demonstrations.
"""

import itertools
import zlib
from collections.abc import Callable, Mapping, Sequence

from numpy.random import RandomState

_SPLITS = {"pool": range(200), "evaluation": range(200, 600)}
_SOUNDS = ("bdfgklmnprstvz", "aeiou", "bdgkmpvz", "aiou")

_TASKS: Mapping[str, Callable[[Sequence[str], int, str, str, str], tuple[str, str]]] = {
    "copy": lambda fixed, n, a, b, c: (f"{a} {b}", f"{fixed[0]} {a} {b}"),
    "lookup": lambda fixed, n, a, b, c: (f"{a} {fixed[n % 4]}", fixed[4 + n % 4]),
    "order": lambda fixed, n, a, b, c: (f"{a} {b} {c}", f"{c} {fixed[0]} {a}"),
    "rule": lambda fixed, n, a, b, c: (
        f"{fixed[n % 2]} {a}",
        f"{a} {fixed[2]}" if n % 2 else f"{fixed[3]} {a}",
    ),
}
"""Each makes an input and its answer from the task's fixed words, a row number and new words."""


def made_up(task: str, split: str) -> Sequence[dict[str, str]]:
    """The rows of a split. A word that is not one of the task's fixed ones is in one row only."""
    from english_words import english_words_lower_set

    words = [*map("".join, itertools.product(*_SOUNDS))]
    words = [word for word in words if word not in english_words_lower_set]
    RandomState(zlib.crc32(task.encode())).shuffle(words)
    fixed = [*{word[0]: word for word in words}.values()]  # no two start alike
    new = [word for word in words if word not in fixed]
    rows = (_TASKS[task](fixed, n, *new[3 * n : 3 * n + 3]) for n in _SPLITS[split])
    return [{"input": text, "output": answer} for text, answer in rows]
