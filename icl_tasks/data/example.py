"""The units that every other module works on."""

import hashlib
import json
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from statistics import fmean
from typing import Any, Literal

Wording = Literal["minimal", "manual", "manual_channel", "dual"]
Kind = Literal["classification", "multiple_choice", "free_answer", "worked"]
"""The kind of a dataset. In classification, all examples have the same options. A free
answer has none, and a worked one has steps before it."""

_BEFORE_ANSWER = {
    "classification": "Label: ",
    "multiple_choice": "The answer is: ",
    "free_answer": "",
}


@dataclass(frozen=True, slots=True)
class Example:
    """An input, the options to choose from, and the correct one. A free answer has no options."""

    input: str
    options: tuple[str, ...]
    answer: str

    @property
    def answers(self) -> tuple[str, ...]:
        """Every free answer that is right. A demonstration shows only `answer`."""
        return (self.answer,)

    @property
    def around(self) -> tuple[str, str]:
        """The words that a prompt has before and after its input, and that no variant changes."""
        return "", ""

    @property
    def whole_input(self) -> str:
        return self.input.join(self.around)

    @property
    def details(self) -> Sequence[Any]:
        """What else a subclass holds that decides a prompt or a score, for its hash."""
        return ()


@dataclass(frozen=True)
class Dataset:
    """A pool to draw demonstrations from and a set to score, in one wording."""

    name: str
    pool: Sequence[Example]
    evaluation: Sequence[Example]
    kind: Kind
    record: Mapping[str, Any]
    """Where the examples came from, for the results."""
    allows_repeats: bool = False
    """Whether a draw stands even if it shows a query, as the papers' draws do."""
    fingerprints: Sequence[int] = field(default=(), compare=False)
    """For each evaluation example, a 64-bit hash of its source row before any wording."""
    pool_rows: Sequence[int] = field(default=(), compare=False, kw_only=True)
    """For each example of the pool, its row in its table, from 0. Empty if those are its places."""

    @property
    def classification(self) -> bool:
        return self.kind == "classification"

    @property
    def classes(self) -> tuple[str, ...]:
        """The options that all examples of a classification share. Other kinds have none."""
        return self.evaluation[0].options if self.classification else ()

    @property
    def needs_writing(self) -> bool:
        """Whether only a text that the model writes can be scored."""
        return self.kind == "worked"

    @property
    def deranges(self) -> bool:
        """Whether no demonstration may keep its own answer when free answers are shuffled."""
        return False

    @cached_property
    def label_shares(self) -> tuple[float, ...] | None:
        """Each option's frequency in the pool. None unless this is classification."""
        if not self.classification:
            return None
        counts = Counter([example.answer for example in self.pool])
        return tuple(counts[option] / len(self.pool) for option in self.pool[0].options)

    @cached_property
    def chance(self) -> dict[str, float]:
        """What uniform guessing scores on the evaluation set, in the limit of many guesses."""
        examples = self.evaluation
        if self.kind in ("free_answer", "worked"):
            return {}
        if not self.classification:
            return {"acc": fmean(e.options.count(e.answer) / len(e.options) for e in examples)}
        guessed = 1 / len(examples[0].options)
        shares = [count / len(examples) for count in Counter(e.answer for e in examples).values()]
        return {"acc": guessed, "macro_f1": fmean(2 * s * guessed / (s + guessed) for s in shares)}

    def in_generic_wording(self, wording: Wording) -> "Dataset":
        """Adds words such as `Input:` and `Label:`, for a dataset that has no such template."""
        if wording == "minimal" or self.kind == "worked":  # which has `Question:` and `Answer:`
            return self
        asked = "Input: " if self.classification or wording == "dual" else "The question is: "
        after, told = (" Label:", "") if wording == "dual" else ("", _BEFORE_ANSWER[self.kind])
        reworded = cache(lambda options: tuple(told + option for option in options))

        def worded(e: Example) -> Example:
            text = asked + e.input + after
            return replace(e, input=text, options=reworded(e.options), answer=told + e.answer)

        pool, evaluation = (list(map(worded, split)) for split in (self.pool, self.evaluation))
        return replace(self, pool=pool, evaluation=evaluation)

    def describe(self) -> dict[str, Any]:
        classes = len(self.classes) or None
        free = {"free_answers": True} if self.kind in ("free_answer", "worked") else {}
        worked = {"protocol": "worked"} if self.kind == "worked" else {}
        return {**self.record, "classes": classes, **free, **worked, "chance": self.chance}


def fingerprint(examples: Iterable[Example]) -> str:
    """A SHA-256 of the text, options, answers and order."""
    digest, listed = hashlib.sha256(), ""
    options: tuple[str, ...] = ()
    for example in examples:
        if example.options is not options:  # classes can be many, so they are hashed once
            listed = hashlib.sha256(json.dumps(example.options).encode()).hexdigest()
            options = example.options
        content = [example.input, example.answer, listed, *example.details]
        digest.update(json.dumps(content).encode())
    return digest.hexdigest()
