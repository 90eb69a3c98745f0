"""Generates `word_problems`: sums of two or three steps, short and easy enough for a tiny model.

All are of one family, since a model of 135M parameters confuses the steps of several.
"""

from collections.abc import Sequence

from numpy.random import RandomState

_SPLITS = {"pool": slice(0, 200), "evaluation": slice(200, 600)}
_NAMES = ("Ann", "Ben", "Carla", "Dev", "Emma", "Hugo", "Kim", "Leo", "Maya", "Omar", "Rosa", "Tom")
_GAINS = (("finds", "Finding"), ("wins", "Winning"))
_HOLDERS = ("bags", "baskets", "boxes", "jars", "packs")
_THINGS = ("apples", "beads", "cards", "coins", "eggs", "nuts", "marbles", "pens", "shells", "toys")


def word_problems(split: str) -> Sequence[dict[str, str]]:
    """The rows of a split, in GSM8K's columns. No two of all rows have the same numbers."""
    rng, rows = RandomState(0), dict[tuple[int, ...], dict[str, str]]()
    while len(rows) < _SPLITS["evaluation"].stop:
        name, holders, things = (str(rng.choice(words)) for words in (_NAMES, _HOLDERS, _THINGS))
        count, each, *gains = numbers = rng.randint(2, 10, rng.choice((3, 3, 4))).tolist()
        total = count * each
        told = [f"{name} has {count} {holders} of {each} {things}."]
        steps = [f"The {holders} hold {count} * {each} = {total}."]
        for gain, (verb, doing) in zip(gains, _GAINS, strict=False):
            told.append(f"{name} {verb} {gain} more.")
            steps.append(f"{doing} {gain} more makes {total} + {gain} = {total + gain}.")
            total += gain
        question = " ".join([*told, f"How many {things} does {name} have now?"])
        solution = "\n".join([*steps, f"#### {total}"])
        rows.setdefault(tuple(numbers), {"question": question, "answer": solution})
    return list(rows.values())[_SPLITS[split]]
