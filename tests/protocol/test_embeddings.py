"""The embedding selector against its definition, its cache, and what identifies an encoder."""

import shutil
import sys
from functools import cache

import pytest
import torch
from huggingface_hub import constants
from hypothesis import given, settings
from hypothesis import strategies as st
from transformers import AutoModel, AutoTokenizer

from helpers.pools import WORDS, pool_with, retrieved, save_encoder
from icl_tasks.errors import IclError
from icl_tasks.protocol import embeddings
from icl_tasks.protocol.embeddings import DEFAULT_ENCODER, Encoder, find_encoder

texts = st.lists(st.sampled_from(WORDS), max_size=6).map(" ".join)


@pytest.fixture(scope="module", autouse=True)
def assets(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(constants, "HF_ASSETS_CACHE", folder := tmp_path_factory.mktemp("assets"))
        patch.setattr(embeddings, "_TEXTS_AT_ONCE", 4)
        yield folder


@pytest.fixture(scope="module")
def encoder(tmp_path_factory):
    return find_encoder(save_encoder(tmp_path_factory.mktemp("encoder")))


@pytest.fixture(scope="module")
def cosine(encoder):
    """The cosine between the means of two texts' tokens, without sentence-transformers."""
    model, tokenizer = (kind.from_pretrained(encoder.name) for kind in (AutoModel, AutoTokenizer))

    @cache
    def mean(text):
        return model(**tokenizer(text, return_tensors="pt")).last_hidden_state[0].mean(0)

    return lambda one, other: torch.cosine_similarity(mean(one), mean(other), dim=0).item()


@pytest.fixture
def embedded(monkeypatch):
    """Each text that is embedded from now on."""
    seen, embed = [], Encoder.embed
    monkeypatch.setattr(Encoder, "embed", lambda own, some: seen.extend(some) or embed(own, some))
    return seen


@settings(max_examples=30)
@given(st.lists(texts, min_size=1, max_size=15), st.data())
def test_the_k_highest_cosines_come_nearest_last_without_the_query(encoder, cosine, inputs, data):
    query = data.draw(texts | st.sampled_from(inputs))
    others = sorted(cosine(text, query) for text in inputs if text != query)
    k = data.draw(st.integers(0, len(others)))
    found = retrieved("embedding", pool_with(inputs, encoder), query, k)
    expected = pytest.approx(others[len(others) - k :], abs=1e-5)
    assert [cosine(text, query) for text in found] == expected
    assert query not in found


def test_each_text_is_embedded_once_and_a_later_run_embeds_only_queries(encoder, embedded):
    pool = pool_with(WORDS * 2, encoder)
    first = {tuple(retrieved("embedding", pool, "red cat", 5, seed)) for seed in range(5)}
    assert sorted(embedded) == sorted([*WORDS, "red cat"])
    embedded.clear()
    assert {tuple(retrieved("embedding", pool_with(WORDS * 2, encoder), "red cat", 5))} == first
    assert embedded == ["red cat"]


def test_an_encoder_is_identified_by_its_files_and_a_changed_one_reuses_nothing(encoder, tmp_path):
    folder = shutil.copytree(encoder.name, tmp_path / "copy")
    (folder / ".DS_Store").write_text("no part of the model")
    copy = find_encoder(str(folder))
    before = pool_with(WORDS, copy).cosines("cat")
    changed = find_encoder(save_encoder(folder, seed=1))
    after = pool_with(WORDS, changed).cosines("cat")
    assert encoder.identity == copy.identity != changed.identity
    assert after != pytest.approx(before, abs=1e-3)
    assert after[WORDS.index("cat")] == pytest.approx(1)


def test_a_damaged_cache_is_named(encoder, assets):
    known = set(assets.rglob("*.npy"))
    pool_with(["old mat", "far dog"], encoder).cosines("cat")
    (file,) = set(assets.rglob("*.npy")) - known
    file.write_bytes(file.read_bytes()[:-8])
    with pytest.raises(IclError, match=f"Cannot read .*{file.name}.*Delete it"):
        pool_with(["old mat", "far dog"], encoder).cosines("cat")


def test_what_is_no_encoder_is_refused(tmp_path, tiny):
    with pytest.raises(IclError, match=r"Cannot find icl_encoder=.*missing.*whole Hub id"):
        find_encoder(str(tmp_path / "missing"))
    with pytest.raises(IclError, match=r"holds no config\.json"):
        find_encoder(str(tmp_path))
    (tmp_path / "config.json").write_text("{}")
    for folder in (tmp_path, tiny):
        with pytest.raises(IclError, match="Cannot use icl_encoder="):
            find_encoder(str(folder)).embed(["cat"])


def test_an_encoder_that_gives_nan_is_refused(tmp_path):
    model = AutoModel.from_pretrained(save_encoder(tmp_path))
    model.embeddings.LayerNorm.bias.data.fill_(torch.nan)
    model.save_pretrained(tmp_path)
    with pytest.raises(IclError, match="gives NaN"):
        retrieved("embedding", pool_with(WORDS, find_encoder(str(tmp_path))), "cat", 2)


def test_without_the_library_the_error_says_how_to_install_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "sentence_transformers", None)
    with pytest.raises(IclError, match="pip install sentence-transformers"):
        retrieved("embedding", pool_with(WORDS, Encoder("any", "unseen")), "cat", 2)


@pytest.mark.usefixtures("data_dir")  # the tests that have real data have real models too
def test_the_default_encoder_finds_meaning_without_shared_words():
    encoder = find_encoder(DEFAULT_ENCODER)
    inputs = ["That movie was wonderful", "Shares fell sharply", "Boil pasta in salted water"]
    pool = pool_with(inputs, encoder)
    queries = ["A great film", "The stock market dropped", "How to cook spaghetti"]
    assert [retrieved("embedding", pool, query, 2)[-1] for query in queries] == inputs
    assert len(encoder.identity) == 40
