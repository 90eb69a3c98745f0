"""Which results may be compared."""

from dataclasses import replace

import pytest

from helpers.made_up import result
from icl_tasks.results.comparable import caveats, differences


@pytest.mark.parametrize(
    "change",
    [
        {"model": "other", "tokenizer": "other", "adds_special_tokens": True},
        {"icl_max_length": 4096},
        {"icl_data_dir": None, "dataset_source": "a mirror", "icl_ood_corpus": "moved.txt"},
        {"icl_seeds": (100, 13, 21, 42, 87)},
    ],
)
def test_the_model_its_window_and_paths_may_differ(change):
    assert differences(result(), result(**change)) == []


@pytest.mark.parametrize(
    ("change", "said"),
    [
        ({"icl_separator": "space"}, "icl_separator is newline against space"),
        ({"icl_seeds": [13]}, "icl_seeds is [100,13,21,42,87] against [13]"),
        ({"icl_of_a_later_release": 1}, "icl_of_a_later_release is unset against 1"),
        ({"evaluation_sha256": "c" * 64}, "evaluation_sha256 is b2 against cccccccccccc"),
        ({"corpus_sha256": "d"}, "corpus_sha256 is unset against d"),
        ({"template_sha256": "d"}, "template_sha256 is unset against d"),
        ({"chat_template_sha256": "e"}, "chat_template is unset against true"),
        ({"version": 2}, "version is 1 against 2"),
        ({"k": 8}, "k is 16 against 8"),
        ({"n": 50}, "examples is 100 against 50"),
    ],
)
def test_all_else_is_named(change, said):
    assert differences(result(), result(**change)) == [said]


def test_each_chat_model_may_have_its_own_template():
    assert not differences(result(chat_template_sha256="a"), result(chat_template_sha256="b"))


def test_as_many_examples_may_be_other_ones():
    first = result()
    shifted = replace(first.predictions, examples=tuple(range(1, 101)))
    assert differences(first, replace(first, predictions=shifted)) == [
        "the examples are not the same"
    ]


def test_a_smaller_window_is_a_caveat():
    assert caveats(result(), result("no_demos")) == []
    assert caveats(result(), result(icl_max_length=256, k_used=4.2)) == [
        "icl_max_length is 1024 against 256",
        "k_used is 16.0 against 4.2",
    ]
