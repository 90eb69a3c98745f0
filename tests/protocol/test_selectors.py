"""The balanced and BM25 selectors against their definitions, and the pool that they share."""

import math
import os
import subprocess
import sys
from collections import Counter
from dataclasses import replace
from statistics import fmean

import pytest
from hypothesis import given
from hypothesis import strategies as st

from helpers.pools import WORDS, pool_with, retrieved, row
from icl_tasks.data.example import Dataset, Example
from icl_tasks.errors import IclError
from icl_tasks.protocol.bm25 import Bm25Index
from icl_tasks.protocol.embeddings import Encoder
from icl_tasks.protocol.pool import Pool, pool_of
from icl_tasks.protocol.selectors import SELECTORS

seeds = st.integers(0, 2**32 - 1)
texts = st.lists(st.sampled_from(WORDS), max_size=6).map(" ".join)
FILLER = [f"filler{n}" for n in range(40)]


def sorted_pool(*sizes):
    options = tuple(f"class {n}" for n in range(len(sizes)))
    labels = [label for label, size in zip(options, sizes, strict=True) for _ in range(size)]
    return Pool([Example(f"text {n}", options, label) for n, label in enumerate(labels)], "test")


def balanced(pool, k, seed, query=""):
    return SELECTORS["balanced"].select(pool, row(query), k, seed)


@given(st.lists(st.integers(0, 9), min_size=2, max_size=6).filter(any), seeds, st.data())
def test_balanced_is_rounds_of_one_row_of_each_class_cut_at_k(sizes, seed, data):
    pool = sorted_pool(*sizes)
    places = balanced(pool, len(pool), seed)
    assert sorted(places) == list(range(len(pool)))
    labels = (pool[place].answer for place in places)
    for turn in range(max(sizes)):
        left = {f"class {n}" for n, size in enumerate(sizes) if size > turn}
        assert {next(labels) for _ in left} == left
    k = data.draw(st.integers(0, len(pool)))
    assert balanced(pool, k, seed, query="another") == places[:k]


def test_balanced_favours_no_row_and_shuffles_each_round_anew():
    pool = sorted_pool(10, 2)
    draws = [balanced(pool, 4, seed) for seed in range(1000)]
    patterns = Counter((draw[0] < 10, draw[2] < 10) for draw in draws)
    assert list(patterns.values()) == pytest.approx([250] * 4, abs=50)
    rows = Counter(place for draw in draws for place in draw if place < 10)
    assert list(rows.values()) == pytest.approx([200] * 10, abs=50)


@pytest.mark.parametrize("k", range(6, 11))
@pytest.mark.parametrize("third", [2, 9])
def test_balanced_warns_just_when_a_class_falls_more_than_one_behind(k, third, caplog):
    pool = sorted_pool(9, 2, third)
    counts = Counter(pool[place].answer for place in balanced(pool, k, 0))
    uneven = max(counts.values()) - counts["class 1"] > 1
    assert ("only 2 of 'class 1'" in caplog.text) == uneven


def plain_bm25(documents, query, k1=1.5, b=0.75):
    documents = [document.split() for document in documents]
    mean_length, scores = fmean(map(len, documents)), [0] * len(documents)
    for word in query.split():
        having = [n for n, document in enumerate(documents) if word in document]
        idf = math.log(1 + (len(documents) - len(having) + 0.5) / (len(having) + 0.5))
        for n in having if len(having) < len(documents) else []:
            count = documents[n].count(word)
            scores[n] += idf * count / (count + k1 * (1 - b + b * len(documents[n]) / mean_length))
    return scores


@given(st.lists(texts, min_size=1, max_size=25), texts, st.data())
def test_bm25_gives_the_k_highest_scores_of_the_formula_nearest_last(documents, query, data):
    pool, scores = pool_with(documents), plain_bm25(documents, query)
    others = sorted(s for s, text in zip(scores, documents, strict=True) if text != query)
    k = data.draw(st.integers(0, len(others)))
    places = SELECTORS["bm25"].select(pool, row(query), k, data.draw(seeds))
    assert pool.bm25_scores(query) == pytest.approx(scores, abs=1e-12)
    assert [scores[place] for place in places] == pytest.approx(others[len(others) - k :])
    assert len(set(places)) == k
    everything = SELECTORS["bm25"].select(pool, row(query), len(others), 0)
    assert places == everything[len(others) - k :]


@given(st.lists(texts, min_size=1, max_size=25), st.data())
def test_bm25_never_retrieves_the_query(documents, data):
    query = data.draw(st.sampled_from(documents))
    others = [text for text in documents if text != query]
    assert sorted(retrieved("bm25", pool_with(documents), query, len(others))) == sorted(others)


def test_the_query_in_another_case_spacing_or_unicode_form_is_not_retrieved():
    copies = ["café au lait", "Café  au\nlait ", "cafe\u0301 au\xa0lait", "\uff43afé au lait"]
    pool = pool_with([*copies * 3, "café noir", "thé au lait"])
    assert retrieved("bm25", pool, "café au lait", 2) == ["café noir", "thé au lait"]
    with pytest.raises(IclError, match=r"only 2 rows with another input.*num_fewshot to 2"):
        retrieved("bm25", pool, "café au lait", 3)


@pytest.mark.parametrize(
    ("query", "near", "far"),
    [
        ("vitamin C", "c minor", "d minor"),
        ("route 6", "6 days", "7 days"),
        ("ХОРОШИЙ фильм", "хороший день", "плохой день"),
        ("فيلم جميل", "يوم جميل", "يوم سيء"),
        ("किताब", "यह किताब है", "कातिब"),
        ("这部电影很好看", "我喜欢电影", "影响了电力"),
        ("猫", "我的猫很小", "我的狗很小"),
        ("コーヒーが好き", "熱いコーヒー", "ヒーロー"),
        ("iPhone很好", "买iphone了", "买手机了"),
        ("영화가 좋다", "영화를 봤어", "화를 냈어"),
        ("อาหารอร่อย", "ร้านอาหาร", "ราคา"),
        ("wow😍", "😍😍", "😡"),
    ],
)
def test_bm25_finds_the_words_of_any_script(query, near, far):
    pool = pool_with([near, far, *FILLER])
    scores = pool.bm25_scores(query)
    assert scores[0] > scores[1]
    assert retrieved("bm25", pool, query, 1) == [near]


@pytest.mark.parametrize("template", ["{}", "sentence: {}"])
def test_a_query_that_shares_no_word_gets_rows_by_lot_and_a_warning(template, caplog):
    pool = pool_with([template.format(f"{word} " * (n + 1)) for n, word in enumerate(FILLER)])
    retrieved("bm25", pool, template.format("filler1 and more"), 4)
    assert not caplog.text
    queries = [template.format(f"new{n}") for n in range(500)]
    counts = Counter(text for query in queries for text in retrieved("bm25", pool, query, 4))
    assert list(counts.values()) == pytest.approx([50] * len(pool), abs=25)
    assert caplog.text.count("share no word") == 1


def test_ties_fall_alike_in_another_process():
    script = (
        "from helpers.pools import *\n"
        "print(retrieved('bm25', pool_with([f'w{n % 3} x{n}' for n in range(30)]), 'w1', 12))"
    )
    environment = os.environ | {"PYTHONHASHSEED": "1", "PYTHONPATH": os.pathsep.join(sys.path)}
    there = subprocess.check_output([sys.executable, "-c", script], env=environment, text=True)
    here = retrieved("bm25", pool_with([f"w{n % 3} x{n}" for n in range(30)]), "w1", 12)
    assert there.strip() == str(here)


def test_tasks_on_the_same_rows_share_one_index_and_seeds_one_search(monkeypatch):
    searches, scores = [], Bm25Index.scores
    monkeypatch.setattr(Bm25Index, "scores", lambda *args: searches.append(args) or scores(*args))
    for query in ("filler1 a", "filler2 a"):
        for seed in range(5):
            dataset = Dataset("shared", list(map(row, FILLER)), [], "classification", {})
            retrieved("bm25", pool_of(dataset), query, 4, seed)
    (index, _), (same_index, _) = searches
    assert index is same_index
    assert list(pool_of(replace(dataset, pool=dataset.pool[1:]))) == dataset.pool[1:]
    assert pool_of(dataset, Encoder("name", "old")) is not pool_of(dataset, Encoder("name", "new"))
