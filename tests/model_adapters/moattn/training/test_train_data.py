"""From text files and Hub datasets to batches and held-out windows."""

import random
import tracemalloc

import datasets
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from icl_tasks.data import text_file
from icl_tasks.errors import IclError
from model_adapters.moattn.training import corpus
from model_adapters.moattn.training.corpus import TokenisedCorpus, write_corpus
from model_adapters.moattn.training.recipe import read_recipe
from model_adapters.moattn.training.sources import END, cut, find_sources, passages_of

RECIPE = read_recipe("small", {"window": 64, "tokenizer": 300})
TEXT = "Größe – “quoted”.\n\nA second line.\n"  # noqa: RUF001


def prose(seed, lines=600):
    draw = random.Random(seed)
    words = ["".join(draw.choices("abcdefgh", k=4)) for _ in range(500)]
    return "".join(" ".join(draw.choices(words, k=12)) + ".\n" for _ in range(lines))


def read(name, data_dir=None):
    return "".join(p for source in find_sources(str(name), data_dir) for p in source.pieces())


def build(folder, *texts):
    for place, text in enumerate(texts):
        (folder / f"{place}.txt").write_text(text)
    write_corpus(folder / "tokens", find_sources(str(folder), None), RECIPE)
    return TokenisedCorpus(folder / "tokens")


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    return build(tmp_path_factory.mktemp("corpus"), prose(0), prose(1))


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_a_file_reads_the_same_however_it_was_saved(tmp_path, encoding, newline):
    (tmp_path / "a.txt").write_text(TEXT, encoding, newline=newline)
    assert read(tmp_path / "a.txt") == TEXT + END


def test_a_character_across_the_first_piece_leaves_the_file_utf8(tmp_path):
    text = "a" * (text_file._PIECE - 1) + "é"
    (tmp_path / "a.txt").write_text(text, "utf-8")
    assert read(tmp_path / "a.txt") == text + END


def test_another_encoding_is_refused_however_late_it_shows(tmp_path):
    text = "Plain words.\n" * 100_000 + "Поезд ушёл без нас, и мы ждали до утра.\n"
    (tmp_path / "a.txt").write_text(text, "windows-1251")
    with pytest.raises(IclError, match=r"line 100001, is not UTF-8.*--set encoding"):
        read(tmp_path / "a.txt")


def test_a_hub_dataset_in_another_encoding_is_refused(tmp_path):
    (tmp_path / "me/prose").mkdir(parents=True)
    (tmp_path / "me/prose/train.txt").write_text(TEXT, "windows-1252")
    with pytest.raises(IclError, match=r"not UTF-8 text.*as a \.txt file.*--set encoding"):
        read("me/prose", tmp_path)


def test_a_recipe_names_the_encoding(tmp_path):
    (tmp_path / "a.txt").write_text("Un café.\n", "cp850")
    recipe = read_recipe("small", {"encoding": "cp850"})
    passages = passages_of(find_sources(str(tmp_path), None), 0, recipe)
    assert [text for text, _ in passages] == ["Un café.\n" + END]


def test_one_huge_line_is_never_in_memory(tmp_path, monkeypatch):
    monkeypatch.setattr(text_file, "_PIECE", 2**14)
    (tmp_path / "a.txt").write_text("word " * 10**6)
    passages = passages_of(find_sources(str(tmp_path), None), 0, RECIPE)
    tracemalloc.start()
    length = sum(len(text) for text, _ in passages)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert length == 5 * 10**6 + 1
    assert peak < 500_000


@given(st.lists(st.text("ab \n", max_size=40)), st.integers(2, 20))
def test_passages_are_bounded_and_lose_nothing(pieces, size):
    passages = list(cut(pieces, size))
    assert "".join(passages) == "".join(pieces)
    assert all(0 < len(passage) <= size for passage in passages)
    assert passages == list(cut(["".join(pieces)], size))


def test_a_dataset_copy_gives_lines_and_documents(tmp_path):
    for split, rows in {"train": ["a line\n", "", None, "a page"], "test": ["other"]}.items():
        table = datasets.Dataset.from_dict({"id": ["x"] * len(rows), "text": rows})
        table.to_parquet(tmp_path / f"owner/name/{split}.parquet")
    assert read("owner/name", tmp_path) == f"a line\na page{END}"
    assert read("owner/name::test", tmp_path) == f"other{END}"
    with pytest.raises(IclError, match="Cannot read owner/name::dev"):
        read("owner/name::dev", tmp_path)
    with pytest.raises(IclError, match="no copy of such a dataset"):
        read("owner/other", tmp_path)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.txt", None, "There is no file"),
        ("a.jsonl", b"{}", "not running text"),
        ("a.txt", b"PNG\r\n\x1a\n\x00\x01", "line 3, .* not a plain text file"),
        ("a.txt", "é ".encode() * 400 + b"\xff", "line 1, is not UTF-8"),
    ],
)
def test_what_is_not_text_is_refused(tmp_path, name, content, message):
    if content:
        (tmp_path / name).write_bytes(content)
    with pytest.raises(IclError, match=message):
        read(tmp_path / name)


@pytest.mark.parametrize(
    ("text", "message"),
    [("", "is empty"), (" \n\n", "is empty"), (TEXT, "too short"), (TEXT * 400, "repeats itself")],
    ids=["empty", "blank", "short", "repeated"],
)
def test_a_corpus_without_enough_text_is_refused(tmp_path, text, message):
    with pytest.raises(IclError, match=message):
        build(tmp_path, text)


def test_every_line_is_trained_on_unless_it_is_held_out(built):
    trained = built.tokenizer.decode(built.training, skip_special_tokens=True).splitlines()
    held = {
        line for row in built.held_out for line in built.tokenizer.decode(row).split("\n")[1:-1]
    }
    lines = (prose(0) + prose(1)).splitlines()
    assert held & set(prose(0).splitlines())
    assert held & set(prose(1).splitlines())
    assert not held & set(trained)
    assert trained == [line for line in lines if line in set(trained)]
    assert 0.03 < 1 - len(trained) / len(lines) < 0.1
    assert np.count_nonzero(built.training == built.tokenizer.eos_token_id) == 2


def test_held_out_text_that_recurs_in_training_is_dropped(tmp_path, monkeypatch):
    monkeypatch.setattr(corpus, "_SCAN", 100)
    text = prose(0)
    copied = text[1600:2800]  # of the second passage, which is held out
    found = build(tmp_path, text + copied)
    trained = found.tokenizer.decode(found.training)
    held = [found.tokenizer.decode(row) for row in found.held_out]
    assert copied in trained
    assert any(window in text[1500:3100] for window in held)
    assert not any(window in trained for window in held)


def test_an_epoch_has_every_window_once_in_the_order_of_its_seed(built):
    count = (len(built.training) - 1) // 64
    steps = range(2 * count // RECIPE.batch + 1)
    rows = np.concatenate([built.batch(RECIPE, 0, step) for step in steps]).tolist()
    windows = [built.training[64 * n : 64 * n + 65].tolist() for n in range(count)]
    assert sorted(rows[:count]) == sorted(rows[count : 2 * count]) == sorted(windows)
    assert windows != rows[:count] != rows[count : 2 * count]
    assert built.batch(RECIPE, 1, 0).tolist() != rows[: RECIPE.batch]
