"""The ways to corrupt demonstrations: one function and one table row each.

Min et al.'s variants consume their generator in the paper's order, which yields its own draws.
"""

import itertools
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any, get_args

import numpy as np
from numpy.random import RandomState

from icl_tasks.data.corpus import Corpus
from icl_tasks.data.example import Example, Kind
from icl_tasks.data.worked import Solution
from icl_tasks.errors import IclError
from icl_tasks.protocol.answers import DIGITS, same_answer

Demos = Sequence[Example]

KINDS: tuple[Kind, ...] = get_args(Kind)
WITH_OPTIONS: tuple[Kind, ...] = ("classification", "multiple_choice")
WITHOUT_STEPS: tuple[Kind, ...] = (*WITH_OPTIONS, "free_answer")
WORKED: tuple[Kind, ...] = ("worked",)
_CLASSES: tuple[Kind, ...] = ("classification",)

# Letters, because some tokenizers fuse punctuation with the separator next to it.
# Those that read as a word or an answer (A, I, T, F, Y, N, P) and the vowels are left out.
_SYMBOLS = "BCDGHJKLMQRSVWXZ"


@dataclass(frozen=True)
class Draw:
    """What a variant may use besides the demonstrations."""

    rng: RandomState
    """Fresh from the seed."""
    label_shares: Sequence[float] | None
    """Each option's frequency in the pool. None unless the dataset is classification."""
    corpus: Corpus | None = None
    query_words: int = 0
    pool: Sequence[Example] = ()
    deranges: bool = False
    """The dataset's."""


def unchanged(demos: Demos, draw: Draw) -> Demos:
    return demos


def random_labels(demos: Demos, draw: Draw) -> Demos:
    if _are_free(demos):  # there are no options to draw from, so the answers change places
        if draw.deranges and len(demos) == 1:
            return [_mislabelled(demos[0], draw)]
        order = draw.rng.permutation(len(demos))
        while draw.deranges and (order == np.arange(len(demos))).any():
            order = draw.rng.permutation(len(demos))
        return list(map(_answered_as, demos, (demos[i] for i in order)))
    return [replace(demo, answer=_pick(demo.options, draw.rng)) for demo in demos]


def partly_correct(demos: Demos, draw: Draw, percent: int) -> Demos:
    order = draw.rng.permutation(len(demos)).tolist() if percent else []
    kept = set(order[: len(demos) * percent // 100])
    return [demo if i in kept else _mislabelled(demo, draw) for i, demo in enumerate(demos)]


def random_words(demos: Demos, draw: Draw) -> Demos:
    words = _english_words()
    order = draw.rng.permutation(len(words))
    if draw.label_shares is not None:  # classification: one word for each class
        options = tuple(words[i] for i in order[: len(draw.label_shares)])
        return random_labels([replace(demo, options=options) for demo in demos], draw)
    fresh = (words[i] for i in itertools.cycle(order))
    if _are_free(demos):
        return random_labels([replace(demo, answer=next(fresh)) for demo in demos], draw)
    renamed = [replace(d, options=tuple(itertools.islice(fresh, len(d.options)))) for d in demos]
    return random_labels(renamed, draw)


def ood_inputs(demos: Demos, draw: Draw) -> Demos:
    corpus = draw.corpus
    assert corpus is not None, "the table row sets uses_corpus"
    if len(corpus.sentences) < len(demos):
        raise IclError(
            f"The corpus {corpus.name} has {len(corpus.sentences)} distinct sentences, fewer than "
            f"k = {len(demos)}. Lower --num_fewshot, or set icl_ood_corpus to a larger file with "
            "one sentence a line."
        )
    labelled = random_labels(demos, draw)
    # Each query length gets an independent draw, as each query does in the paper.
    rng = RandomState([draw.rng.randint(2**31), draw.query_words])
    # Sorting by log-weight plus Gumbel noise samples without replacement, and cannot underflow.
    log_weights = -((corpus.word_counts - draw.query_words) ** 2) / 50
    order = np.argsort(-(log_weights + rng.gumbel(size=len(log_weights))), kind="stable")
    return [replace(d, input=corpus.sentences[i]) for d, i in zip(labelled, order, strict=False)]


def no_inputs(demos: Demos, draw: Draw) -> Demos:
    return [replace(demo, input="") for demo in random_labels(demos, draw)]


def no_labels(demos: Demos, draw: Draw) -> Demos:
    return [_answered_as(demo, Solution("", (), "")) for demo in demos]


def prior_labels(demos: Demos, draw: Draw) -> Demos:
    return [replace(d, answer=_pick(d.options, draw.rng, draw.label_shares)) for d in demos]


def no_rationale(demo: Solution, draw: Draw) -> Solution:
    return replace(demo, steps=())


def other_rationale(demo: Solution, draw: Draw) -> Solution:
    same = "Every solution in the pool has the same steps, so none has others."
    return replace(demo, steps=_other_row(draw, lambda row: row.steps != demo.steps, same).steps)


def shuffled_steps(demo: Solution, draw: Draw) -> Solution:
    steps = demo.steps
    while steps == demo.steps and len(set(steps)) > 1:
        steps = tuple(steps[i] for i in draw.rng.permutation(len(steps)))
    return replace(demo, steps=steps)


def wrong_numbers(demo: Solution, draw: Draw) -> Solution:
    def other(number: re.Match[str]) -> str:
        new = old = number[0]
        while new == old or re.match(r"0[\d,]", new):
            new = re.sub(r"\d", lambda _: str(draw.rng.randint(10)), old)
        return new

    return replace(demo, steps=tuple(re.sub(DIGITS, other, step) for step in demo.steps))


def wrong_answer(demo: Solution, draw: Draw) -> Solution:
    return replace(demo, answer=_mislabelled(demo, draw).answer)


def same_label(example: Example, seed: int) -> Example:
    return example


def next_label(example: Example, seed: int) -> Example:
    following = example.options.index(example.answer) + 1
    return replace(example, answer=example.options[following % len(example.options)])


def abstract_label(example: Example, seed: int) -> Example:
    symbols = _symbols(len(example.options), seed)
    return replace(example, options=symbols, answer=symbols[example.options.index(example.answer)])


@dataclass(frozen=True)
class Variant:
    """A way to corrupt demonstrations: one row of `VARIANTS`."""

    summary: str
    corrupt: Callable[[Demos, Draw], Demos] = unchanged
    """Changes the demonstrations alone."""
    relabel: Callable[[Example, int], Example] = same_label
    """Changes demonstrations and query alike."""
    manual: bool = False
    uses_demos: bool = True
    uses_corpus: bool = False
    later_work: str | None = None
    """Its source, if that is not Min et al."""
    label: str | None = None
    """Its name in figures and tables. By default, that of its row."""
    baseline: str | None = "gold_labels"
    """The variant that its effect is measured against."""
    kinds: tuple[Kind, ...] = KINDS
    """Of the datasets that it applies to."""
    version: int = 1
    """Raise it when the variant changes, so that no stored result is reused."""
    source_sha256: str | None = None
    """Of a user's own variant: the hash of what it yields on a fixed probe."""
    nested: tuple[Kind, ...] = ()
    """The kinds for which a draw of k begins with that of any smaller k, as a curve needs."""


def _correct(percent: int, summary: str | None = None) -> Variant:
    summary = summary or f"{percent}% of labels right, the rest wrong"
    corrupt = partial(partly_correct, percent=percent)
    nested = () if percent else WITHOUT_STEPS
    return Variant(summary, corrupt, label=f"{percent}% correct", nested=nested)


def _of_solutions(summary: str, change: Callable[[Any, Draw], Solution], label: str) -> Variant:
    def corrupt(demos: Demos, draw: Draw) -> Demos:
        return [change(demo, draw) for demo in demos]

    return Variant(summary, corrupt, later_work="later work", label=label, kinds=WORKED)


VARIANTS: dict[str, Variant] = {
    "no_demos": Variant(
        "No demonstrations", uses_demos=False, label="No demonstrations", baseline=None
    ),
    "gold_labels": Variant(
        "Correct labels", label="Gold labels", baseline="no_demos", nested=WITHOUT_STEPS
    ),
    "random_labels": Variant(
        "Labels drawn uniformly from the options",
        random_labels,
        label="Random labels",
        nested=WITH_OPTIONS,
    ),
    "correct75": _correct(75),
    "correct50": _correct(50),
    "correct25": _correct(25),
    "correct0": _correct(0, "Every label wrong"),
    "manual_gold_labels": Variant(
        "Correct labels, manual template",
        manual=True,
        label="Gold labels, manual",
        kinds=WITHOUT_STEPS,
        nested=WITHOUT_STEPS,
    ),
    "manual_random_labels": Variant(
        "Random labels, manual template",
        random_labels,
        manual=True,
        label="Random labels, manual",
        baseline="manual_gold_labels",
        kinds=WITHOUT_STEPS,
        nested=WITH_OPTIONS,
    ),
    "ood_inputs": Variant(
        "Unrelated sentences, random labels",
        ood_inputs,
        uses_corpus=True,
        label="Unrelated inputs",
        baseline="random_labels",
    ),
    "random_words": Variant(
        "Random English words as labels",
        random_words,
        label="Random words",
        baseline="random_labels",
        kinds=WITHOUT_STEPS,
        nested=WITH_OPTIONS,
    ),
    "no_labels": Variant(
        "Inputs alone", no_labels, label="No labels", baseline="random_words", nested=WITHOUT_STEPS
    ),
    "no_inputs": Variant(
        "Random labels alone",
        no_inputs,
        label="No inputs",
        baseline="ood_inputs",
        nested=WITH_OPTIONS,
    ),
    "prior_labels": Variant(
        "Labels drawn with the pool's frequencies",
        prior_labels,
        later_work="later work",
        label="Labels by frequency",
        kinds=_CLASSES,
        nested=_CLASSES,
    ),
    "permuted_labels": Variant(
        "The next option as label, also in answers",
        relabel=next_label,
        later_work="Wei et al. 2023",
        label="Permuted labels",
        kinds=_CLASSES,
        nested=_CLASSES,
    ),
    "abstract_labels": Variant(
        "Letters as labels, also in answers",
        relabel=abstract_label,
        later_work="Pan et al. 2023",
        label="Abstract labels",
        kinds=_CLASSES,
        nested=_CLASSES,
    ),
    "no_rationale": _of_solutions("The final answer alone", no_rationale, "No steps"),
    "other_rationale": _of_solutions(
        "The steps of another problem", other_rationale, "Another problem's steps"
    ),
    "shuffled_steps": _of_solutions("The steps in another order", shuffled_steps, "Shuffled steps"),
    "wrong_numbers": _of_solutions("Other numbers in the steps", wrong_numbers, "Wrong numbers"),
    "wrong_answer": _of_solutions(
        "Right steps, another problem's final answer", wrong_answer, "Wrong final answer"
    ),
}


def _pick(options: Sequence[str], rng: RandomState, shares: Sequence[float] | None = None) -> str:
    return options[rng.choice(len(options), p=shares)]


def _are_free(demos: Demos) -> bool:
    return bool(demos) and not demos[0].options


def _mislabelled(demo: Example, draw: Draw) -> Example:
    if wrong := [option for option in demo.options if option not in demo.answers]:
        return replace(demo, answer=_pick(wrong, draw.rng))
    is_same = same_answer if isinstance(demo, Solution) else str.__eq__
    same = f"Every answer in the pool is {demo.answer!r}, so none can be a wrong one."
    other = _other_row(draw, lambda r: not any(is_same(r.answer, a) for a in demo.answers), same)
    return _answered_as(demo, other)


def _other_row(draw: Draw, differs: Callable[[Any], bool], refusal: str) -> Any:
    if not any(map(differs, draw.pool)):
        raise IclError(refusal)
    rows = (draw.pool[draw.rng.randint(len(draw.pool))] for _ in itertools.count())
    return next(filter(differs, rows))


def _answered_as(demo: Example, other: Example) -> Example:
    """Gives a demonstration another's answer, with the steps that lead to it."""
    if isinstance(demo, Solution) and isinstance(other, Solution):
        demo = replace(demo, steps=other.steps)
    return replace(demo, answer=other.answer)


@cache
def _english_words() -> Sequence[str]:
    from english_words import english_words_set

    return sorted(english_words_set)


@cache
def _symbols(count: int, seed: int) -> tuple[str, ...]:
    length = next(n for n in itertools.count(1) if len(_SYMBOLS) ** n >= count)
    symbols = ["".join(letters) for letters in itertools.product(_SYMBOLS, repeat=length)]
    return tuple(symbols[i] for i in RandomState(seed).permutation(len(symbols))[:count])
