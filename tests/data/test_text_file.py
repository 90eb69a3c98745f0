"""Encodings: UTF-8, a named one, and what is refused."""
# ruff: noqa: RUF001

import gzip

import pytest

from helpers.own_files import delimited, everything, items, json_lines, put, read, read_with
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
    "cp1252": "Das ist „groß“",
    "utf-16": "Only ASCII",
    "utf-32": "Only ASCII",
}


def rows_of(sentence):
    return [(f"{sentence} {text}", label) for text, label in items()]


def contents(rows):
    """A file of each format, with the line of its first example."""
    records = [{"text": text, "label": label} for text, label in rows]
    return {"a.csv": (delimited(rows), 2), "a.jsonl": (json_lines(records), 1)}


@pytest.mark.parametrize("name", ["a.csv", "a.jsonl", "a.csv.gz"])
@pytest.mark.parametrize("encoding", SENTENCES)
def test_another_encoding_is_refused_until_it_is_named(tmp_path, caplog, encoding, name):
    rows = rows_of(SENTENCES[encoding])
    text, line = contents(rows)[name.removesuffix(".gz")]
    data, line = text.encode(encoding), 1 if "utf" in encoding else line  # its mark is on line 1
    path = put(tmp_path, name, gzip.compress(data, mtime=0) if name.endswith(".gz") else data)
    with pytest.raises(IclError, match=f"{name}, line {line}, is not UTF-8 text.*icl_encoding"):
        read(path)
    assert everything(read(path, encoding=encoding)) == sorted(rows)
    assert not caplog.text


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
@pytest.mark.parametrize("named", [None, "utf-8"])
def test_utf_8_may_have_a_mark(tmp_path, encoding, named):
    rows = rows_of(SENTENCES["windows-1251"])
    path = put(tmp_path, "a.csv", delimited(rows).encode(encoding))
    assert everything(read(path, encoding=named)) == sorted(rows)


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_one_late_accent_is_refused_with_its_line(tmp_path, newline):
    text = delimited([*items(stop=20_000), ("naïve", "pos")]).replace("\n", newline)
    with pytest.raises(IclError, match="line 20002, is not UTF-8"):
        read(put(tmp_path, "a.csv", text.encode("windows-1252")))


def test_a_yaml_file_has_to_be_utf_8(tmp_path):
    path = put(tmp_path, "a.yaml", "name: a\ndescription: café\n".encode("windows-1252"))
    with pytest.raises(IclError, match=r"line 2, is not UTF-8 .* save the file as UTF-8\.$"):
        read_with(data=path, encoding="windows-1252")


@pytest.mark.parametrize("name", ["a.csv", "a.jsonl"])
def test_a_hub_dataset_has_to_be_utf_8(tmp_path, name):
    (folder := tmp_path / "me/rows").mkdir(parents=True)
    put(folder, name, contents(rows_of("café"))[name][0].encode("windows-1252"))
    with pytest.raises(IclError, match=r"not UTF-8 text.*give its path.*icl_encoding"):
        read_with(data="me/rows", data_dir=tmp_path)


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
