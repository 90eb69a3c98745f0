"""Encodings: guessed, named, and wrong."""
# ruff: noqa: RUF001

import pytest

from helpers.own_files import delimited, everything, items, put, read
from icl_tasks.data.corpus import load_corpus
from icl_tasks.data.dataset import load_dataset
from icl_tasks.data.spec import dataset_specs, read_spec
from icl_tasks.errors import IclError

SENTENCES = {
    "windows-1250": "Paczka znowu się spóźniła i nikt nie odpowiada",
    "windows-1251": "Поезд ушёл без нас, и мы ждали до утра",
    "windows-1252": "Le colis est arrivé très tard, à côté de la boîte",
    "windows-1253": "Το δέμα άργησε πάλι και κανείς δεν απαντά",
    "shift_jis": "荷物がまた遅れています",
}


def rows_of(sentence):
    return [(f"{sentence} {text}", label) for text, label in items()]


@pytest.mark.parametrize("encoding", SENTENCES)
def test_a_guess_is_right_and_is_reported(tmp_path, caplog, encoding):
    rows = rows_of(SENTENCES[encoding])
    assert everything(read(put(tmp_path, "a.csv", delimited(rows).encode(encoding)))) == sorted(
        rows
    )
    (warning,) = caplog.messages
    assert f"read as {encoding}, so line 2 has" in warning
    assert "icl_encoding" in warning


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32"])
@pytest.mark.parametrize("named", [False, True])
def test_unicode_needs_no_warning(tmp_path, caplog, encoding, named):
    rows = rows_of(SENTENCES["windows-1251"])
    path = put(tmp_path, "a.csv", delimited(rows).encode(encoding))
    given = encoding.removesuffix("-sig") if named else None
    assert everything(read(path, encoding=given)) == sorted(rows)
    assert not caplog.text


@pytest.mark.parametrize("others", [1, 40])
@pytest.mark.parametrize("word", ["naïve", "très", "£5", "½", "mañana", "São", "på", "–", "20°"])
def test_windows_1252_with_one_accent(tmp_path, word, others):
    rows = [(word, "b"), *items("ab", stop=others)]
    path = put(tmp_path, "a.csv", delimited(rows).encode("windows-1252"))
    assert everything(read(path)) == sorted(rows)


def test_a_named_encoding_reaches_tables_yaml_datasets_and_corpora(tmp_path, caplog):
    rows = rows_of("café")
    path = put(tmp_path, "a.csv", delimited(rows).encode("cp850"))
    assert everything(read(path, encoding="cp850")) == sorted(rows)
    assert load_corpus(tmp_path / "a.csv", None, "cp850").sentences[1] == "café item 0,neg"
    described = """
        source: {files: {all: a.csv}}
        splits: {pool: all, evaluation: all}
        label: {column: label, values: [neg, pos]}
        minimal: {input: "{{ text }}", options: [neg, pos]}
    """
    put(tmp_path, "a.yaml", described)
    spec = read_spec(tmp_path / "a.yaml")
    assert everything(load_dataset(spec, None, encoding="cp850")) == sorted(rows)
    assert not caplog.text
    assert everything(load_dataset(spec, None, encoding="mac-roman")) != sorted(rows)


def test_a_named_encoding_leaves_shipped_datasets_alone():
    sample = dataset_specs()["sample"]
    assert load_dataset(sample, None, encoding="utf-16") == load_dataset(sample, None)


def test_utf_8_under_another_name_is_reported(tmp_path, caplog):
    read(put(tmp_path, "a.csv", delimited(rows_of("café"))), encoding="latin-1")
    assert "leave out icl_encoding: the file is valid UTF-8" in caplog.text


@pytest.mark.parametrize(
    ("encoding", "message"),
    [
        ("klingon", "icl_encoding is 'klingon', which is no encoding"),
        ("hex", "which is no encoding"),
        ("utf-8", "line 2, is not utf-8 text.*icl_encoding"),
        ("utf-16", "is not utf-16 text"),
    ],
)
def test_a_wrong_name_is_refused(tmp_path, encoding, message):
    path = put(tmp_path, "a.csv", delimited(rows_of("café")).encode("latin-1"))
    with pytest.raises(IclError, match=message):
        read(path, encoding=encoding)
