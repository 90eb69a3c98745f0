"""Each variant against its definition."""

from collections import Counter

import numpy as np
import pytest
from english_words import english_words_set
from hypothesis import given
from hypothesis import strategies as st
from numpy.random import RandomState

from icl_tasks.data.corpus import Corpus
from icl_tasks.data.example import Example
from icl_tasks.errors import IclError
from icl_tasks.protocol.variants import VARIANTS, Draw

CORPUS = Corpus("test", tuple(f"s{copy} " + "w " * n for n in range(40) for copy in range(30)))
WORDS = np.array(sorted(english_words_set))
OF_LABELS = ["random_labels", "correct75", "correct50", "correct25", "correct0", "random_words"]
OF_LABELS += ["manual_random_labels", "no_labels"]
OF_CLASSES = ["prior_labels", "permuted_labels", "abstract_labels"]
seeds = st.integers(0, 2**32 - 1)


@st.composite
def demo_lists(draw):
    options = tuple(f"class {n}" for n in range(draw(st.integers(2, 20))))
    answers = draw(st.lists(st.sampled_from(options), min_size=1, max_size=32))
    return [Example(f"text {n}", options, answer) for n, answer in enumerate(answers)]


@st.composite
def question_lists(draw):
    """Multiple choice. As in real data, an option may be listed twice."""
    texts = st.lists(st.sampled_from("uvwxyz"), min_size=2).filter(lambda o: len(set(o)) > 1)
    options = draw(st.lists(texts, min_size=1, max_size=32))
    return [Example(f"text {n}", tuple(o), draw(st.sampled_from(o))) for n, o in enumerate(options)]


any_demos = demo_lists() | question_lists()


def apply(name, demos, seed, shares=None, query_words=10):
    options = demos[0].options
    if shares is None and options[0].startswith("class"):
        shares = [1 / len(options)] * len(options)
    draw = Draw(RandomState(seed), shares, CORPUS, query_words)
    variant = VARIANTS[name]
    return [variant.relabel(demo, seed) for demo in variant.corrupt(demos, draw)]


def inputs(demos):
    return [demo.input for demo in demos]


def labels(demos):
    return [demo.answer for demo in demos]


@given(demo_lists(), seeds, st.sampled_from(OF_LABELS + OF_CLASSES))
def test_label_variants_leave_inputs_alone(demos, seed, name):
    assert inputs(apply(name, demos, seed)) == inputs(demos)


@given(any_demos, seeds, st.sampled_from([0, 25, 50, 75]))
def test_exactly_the_stated_share_is_correct(demos, seed, percent):
    changed = apply(f"correct{percent}", demos, seed)
    assert sum(a == b for a, b in zip(changed, demos, strict=True)) == len(demos) * percent // 100
    assert all(demo.answer in demo.options for demo in changed)


@given(
    any_demos,
    seeds,
    st.sampled_from(["random_labels", "manual_random_labels", "no_inputs", "ood_inputs"]),
)
def test_a_random_label_is_numpys_choice_first_to_last(demos, seed, name):
    rng = RandomState(seed)
    assert labels(apply(name, demos, seed)) == [rng.choice(demo.options) for demo in demos]


@given(any_demos, seeds)
def test_format_variants_empty_one_half(demos, seed):
    assert set(inputs(apply("no_inputs", demos, seed))) == {""}
    assert set(labels(apply("no_labels", demos, seed))) == {""}


@given(demo_lists(), seeds)
def test_random_words_uses_one_word_per_class(demos, seed):
    changed = apply("random_words", demos, seed)
    (options,) = {demo.options for demo in changed}
    assert len(set(options)) == len(demos[0].options)
    assert set(labels(changed)) <= set(options) <= english_words_set


@given(demo_lists(), seeds)
def test_random_words_are_numpys_choice_without_replacement(demos, seed):
    rng = RandomState(seed)
    words = rng.choice(WORDS, len(demos[0].options), replace=False)
    assert labels(apply("random_words", demos, seed)) == [rng.choice(words) for _ in demos]


@given(question_lists(), seeds)
def test_random_words_gives_each_question_words_of_its_own(demos, seed):
    changed = apply("random_words", demos, seed)
    words = [word for demo in changed for word in demo.options]
    assert [len(demo.options) for demo in changed] == [len(demo.options) for demo in demos]
    assert words == list(RandomState(seed).permutation(WORDS)[: len(words)])


def test_random_words_does_not_run_out():
    changed = apply("random_words", [Example("text", tuple("abcdefgh"), "a")] * 4000, 0)
    assert {len(demo.options) for demo in changed} == {8}


@given(question_lists(), seeds, st.sampled_from([*OF_LABELS, "ood_inputs", "no_inputs"]))
def test_only_the_input_variants_change_a_question(demos, seed, name):
    changes = name in ("ood_inputs", "no_inputs")
    assert (inputs(apply(name, demos, seed)) != inputs(demos)) == changes


@given(any_demos, seeds, st.sampled_from(["gold_labels", "manual_gold_labels"]))
def test_gold_variants_change_nothing(demos, seed, name):
    assert apply(name, demos, seed) == demos


@given(demo_lists(), seeds)
def test_permuted_labels_take_the_next_option(demos, seed):
    options = demos[0].options
    following = dict(zip(options, options[1:] + options[:1], strict=True))
    assert labels(apply("permuted_labels", demos, seed)) == [following[a] for a in labels(demos)]


@given(demo_lists(), seeds)
def test_abstract_labels_are_one_to_one(demos, seed):
    changed = apply("abstract_labels", demos, seed)
    (symbols,) = {demo.options for demo in changed}
    meaning = dict(zip(symbols, demos[0].options, strict=True))
    assert len(meaning) == len(symbols)
    assert [meaning[symbol] for symbol in labels(changed)] == labels(demos)
    assert not set(symbols) & set(demos[0].options)


def test_abstract_labels_change_with_the_seed():
    demos = [Example("text", ("a", "b"), "a")]
    assert len({apply("abstract_labels", demos, seed)[0].answer for seed in range(20)}) > 5


def test_prior_labels_follow_the_pool():
    demos = [Example("text", ("a", "b", "c"), "c")] * 2000
    counts = Counter(labels(apply("prior_labels", demos, 0, shares=[0.8, 0.2, 0])))
    assert counts.keys() == {"a", "b"}
    assert counts["a"] / 2000 == pytest.approx(0.8, abs=0.03)


@given(any_demos, seeds, st.integers(1, 5000))
def test_ood_inputs_are_distinct_corpus_sentences(demos, seed, query_words):
    chosen = inputs(apply("ood_inputs", demos, seed, query_words=query_words))
    assert len(set(chosen) & set(CORPUS.sentences)) == len(demos)


def test_ood_lengths_follow_the_papers_weights():
    demos = [Example("text", ("a", "b"), "a")] * 4
    drawn = [apply("ood_inputs", demos, seed, query_words=20) for seed in range(500)]
    lengths = [len(demo.input.split()) for demos in drawn for demo in demos]
    assert (np.mean(lengths), np.std(lengths)) == pytest.approx((20, 5), abs=0.3)  # 50 = 2 * 5**2


def test_a_very_long_query_gets_the_longest_sentences():
    chosen = apply("ood_inputs", [Example("text", ("a", "b"), "a")] * 16, 0, query_words=3000)
    assert {len(text.split()) for text in inputs(chosen)} == {40}


def test_a_corpus_smaller_than_k():
    with pytest.raises(IclError, match=r"1200 distinct sentences, fewer than k = 1201"):
        apply("ood_inputs", [Example("text", ("a", "b"), "a")] * 1201, 0)
