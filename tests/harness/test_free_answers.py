"""Datasets without options: their prompts, their variants, their scores and their refusals."""

import re

import numpy as np
import pytest

from helpers.support import StandIn, evaluate
from helpers.words import WORDS, free_answers
from icl_tasks.errors import IclError
from icl_tasks.results.result import check_whole
from icl_tasks.results.samples import task_result


@pytest.fixture
def shown(run, tmp_path):
    def shown(variant, **settings):
        """The demonstrations of the first prompt, as texts."""
        metadata = free_answers(tmp_path) | {"icl_seeds": 3} | settings
        (context, _), *_ = run(f"icl_{variant}_custom", metadata, num_fewshot=8)[1].pairs
        return context.split("\n\n\n")[:-1]

    return shown


def pairs(demos):
    return [re.fullmatch(r"Q: (.*)\nA: (.*)", demo).groups() for demo in demos]


def test_the_context_ends_in_the_prefix_and_the_answer_follows_a_space(run, tmp_path):
    _, lm = run("icl_no_demos_custom", free_answers(tmp_path))
    for context, continuation in lm.pairs:
        assert continuation == " " + WORDS[re.fullmatch(r"Q: (\w+)\nA:", context)[1]]


def test_random_labels_are_a_permutation_of_the_answers(shown):
    gold = pairs(shown("gold_labels"))
    assert all(WORDS[word] == answer for word, answer in gold)
    places = np.random.RandomState(3).permutation(8)
    assert pairs(shown("random_labels")) == [(gold[i][0], gold[j][1]) for i, j in enumerate(places)]


@pytest.mark.parametrize("percent", [0, 25, 50, 75])
def test_a_wrong_answer_is_that_of_another_row(shown, percent):
    demos = pairs(shown(f"correct{percent}"))
    assert sum(WORDS[word] == answer for word, answer in demos) == 8 * percent // 100
    assert {answer for _, answer in demos} <= set(WORDS.values())


def test_the_other_variants(shown, tmp_path):
    shuffled = pairs(shown("random_labels"))
    assert shown("no_labels") == [f"Q: {word}" for word, _ in shuffled]
    assert [demo.strip() for demo in shown("no_inputs")] == [f"A: {a}" for _, a in shuffled]
    words = pairs(shown("random_words"))
    assert [word for word, _ in words] == [word for word, _ in shuffled]
    assert len({answer for _, answer in words} - set(WORDS.values())) == 8
    (corpus := tmp_path / "corpus.txt").write_text("".join(f"line {n}\n" for n in range(20)))
    unrelated = pairs(shown("ood_inputs", icl_ood_corpus=str(corpus)))
    assert [answer for _, answer in unrelated] == [answer for _, answer in shuffled]
    assert all(text.startswith("line") for text, _ in unrelated)


def test_an_answer_is_right_if_it_is_greedy_and_its_loss_is_a_total(tiny, tmp_path):
    class Greedy(StandIn):
        def _loglikelihood_tokens(self, requests, **_):
            return [(-7.0, int(pair[1].split()[-1]) % 2 == 0) for pair, _, _ in requests]

    task = "icl_gold_labels_custom"
    output = evaluate(Greedy(tiny), task, {"pretrained": tiny, **free_answers(tmp_path)})
    result = task_result(output, task, ("m", {"arguments": {}}), tmp_path)
    check_whole(result)
    found = result.predictions
    is_even = [int(word.split()[-1]) % 2 == 0 for word in found.answer_words]
    assert 0 < np.mean(is_even) < 1
    assert (found.answers == found.predicted).tolist() == [is_even] * 5
    assert (result.scores["acc"], result.scores["log_loss"]) == pytest.approx((np.mean(is_even), 7))
    assert not result.scores.keys() & {"macro_f1", "copy_rate"}
    assert result.record.chance == {}


@pytest.mark.parametrize(
    ("task", "settings", "reason"),
    [
        ("gold_labels_custom_channel", {}, "channel scoring compares options"),
        ("abstract_labels_custom", {}, "is for classification, and .* is free answers"),
        ("curve_random_labels_custom", {}, "The curve of random_labels is for"),
        ("gold_labels_custom", {"icl_select": "balanced"}, "icl_select=balanced is for"),
        ("gold_labels_custom", {"icl_order": "by_label"}, "icl_order=by_label is for"),
        ("gold_labels_custom", {"icl_calibration": "batch"}, "direct classification"),
        ("dual_icl_custom", {}, "free answers"),
    ],
)
def test_what_has_no_meaning_is_refused(run, tmp_path, task, settings, reason):
    with pytest.raises(IclError, match=reason):
        run(f"icl_{task}", free_answers(tmp_path) | settings)


def test_a_shipped_channel_task_says_why_it_cannot_run(run):
    with pytest.raises(IclError, match="antonym has free answers"):
        run("icl_gold_labels_antonym_channel")
