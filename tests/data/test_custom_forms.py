"""The user's own data: forms of a file that must read alike."""

import json

import datasets
import pandas as pd
import pyarrow
import pyarrow.parquet
import pytest
from hypothesis import given
from hypothesis import strategies as st

from helpers.own_files import (
    FORMS,
    LABELS,
    RECORDS,
    ROWS,
    TASK,
    delimited,
    everything,
    items,
    put,
    read,
)


@pytest.mark.parametrize("name", FORMS)
def test_a_file_as_people_save_it_gives_the_same_prompts(run, tmp_path, name):
    clean, other = put(tmp_path, "clean.csv", delimited()), put(tmp_path, name, FORMS[name])
    assert everything(read(other)) == sorted(ROWS)
    first, second = (run(TASK, {"icl_data": p, "icl_seeds": 1})[1].pairs for p in (clean, other))
    assert first == second
    assert [continuation for _, continuation in second[:5]] == [f"\n{label}" for label in LABELS]


cells = st.text('ab ,;"\t\n|{}é\\', min_size=1).map(str.strip).filter(bool)


@given(st.lists(cells, min_size=2, max_size=6), st.sampled_from(",;\t"))
def test_whatever_a_csv_writer_writes_is_read_back(tmp_path_factory, texts, delimiter):
    rows = [
        (f"{text} {n}" if n % 3 else f"{n} {text}", "xy"[n % 2]) for n, text in enumerate(texts)
    ]
    path = put(tmp_path_factory.mktemp("csv"), "a.csv", delimited(rows, delimiter=delimiter))
    assert everything(read(path)) == sorted(rows)


def test_quotation_marks_in_plain_tsv_are_text(tmp_path):
    rows = [('"Opens', "a"), ("between", "b"), ('closes"', "a")]
    content = "text\tlabel\n" + "".join(f"{text}\t{label}\n" for text, label in rows)
    assert everything(read(put(tmp_path, "a.tsv", content))) == sorted(rows)


def test_json_labels_stay_as_typed(tmp_path):
    labels = ["0", "1.50", "true", '"007"']
    content = "".join(f'{{"text": "t{n}", "label": {label}}}\n' for n, label in enumerate(labels))
    assert read(put(tmp_path, "a.jsonl", content)).pool[0].options == ("0", "007", "1.50", "true")


def test_numbers_that_may_be_codes_are_different_classes(tmp_path):
    labels = ("007", "1", "1.1", "1.10", "10", "7")
    assert read(put(tmp_path, "a.csv", delimited(items(labels)))).pool[0].options == labels


@pytest.mark.parametrize(
    "rows",
    [
        [("a", "x", "x"), ("b", "y", "x"), ("c", "rare", "y")],
        [("a", "x", ""), ("b", "x", "y"), ("c", "y", ""), ("d", "rare", "y")],
        [("a", "0", "0"), ("b", "2", "1"), ("c", "1", "2"), ("d", "1", "3"), ("e", "0", "4")],
    ],
    ids=["prediction", "second opinion", "row number"],
)
def test_a_column_that_holds_classes_is_not_taken_for_a_spill(tmp_path, rows):
    path = put(tmp_path, "a.csv", delimited(rows, ("text", "label", "other")))
    assert everything(read(path)) == [row[:2] for row in rows]


def test_a_repeated_header_may_be_spaced_otherwise(tmp_path):
    first = delimited(ROWS[:9], ("text", "gold_label"))
    path = put(tmp_path, "a.csv", first + delimited(ROWS[9:], ("Text", "Gold - Label ")))
    assert everything(read(path)) == sorted(ROWS)


def test_a_repeated_title_is_dropped_only_above_a_header(tmp_path):
    rows = [("See\nTickets\nbelow", "pos"), *items()]
    content = "".join("Tickets\n" + delimited(part) for part in (rows[:9], rows[9:]))
    assert everything(read(put(tmp_path, "a.csv", content))) == sorted(rows)


def test_a_repeated_title_does_not_make_plain_tsv_quoted(tmp_path):
    rows = [('"Great film', "pos"), *items(), ('I loved it"', "neg")]
    parts = ("".join(f"{a}\t{b}\n" for a, b in part) for part in (rows[:9], rows[9:]))
    content = "".join(f"Reviews\ntext\tlabel\n{part}" for part in parts)
    assert everything(read(put(tmp_path, "a.tsv", content))) == sorted(rows)


def test_an_accent_is_one_class_however_it_is_encoded(tmp_path):
    rows = [("a", "caf\u00e9"), ("b", "cafe\u0301"), ("c", "bar")]
    assert read(put(tmp_path, "a.csv", delimited(rows))).pool[0].options == ("bar", "café")


def test_class_numbers_become_their_names(tmp_path):
    rows = datasets.Dataset.from_dict({"text": ["a", "b"], "label": [1, 0]})
    rows.cast_column("label", datasets.ClassLabel(names=["no", "yes"])).to_parquet(
        tmp_path / "a.parquet"
    )
    assert everything(read(str(tmp_path / "a.parquet"))) == [("a", "yes"), ("b", "no")]


@pytest.mark.parametrize(
    ("header", "ending"), [("", "\t"), ("\t", ""), ("\tnote", "")], ids=["row", "header", "column"]
)
def test_spare_and_missing_tabs_do_not_make_plain_tsv_quoted(tmp_path, header, ending):
    rows = [('"Great film', "pos"), *items(), ('I loved it"', "neg")]
    content = f"text\tlabel{header}\n" + "\n".join(map("\t".join, rows)) + ending
    assert everything(read(put(tmp_path, "a.tsv", content))) == sorted(rows)


def test_quoted_tsv_may_break_every_row_in_its_middle(tmp_path):
    rows = [(label, f"{text}\nmore", n) for n, (text, label) in enumerate(items())]
    path = put(tmp_path, "a.tsv", delimited(rows, ("label", "text", "id"), "\t"))
    assert everything(read(path)) == sorted((text, label) for label, text, _ in rows)


@pytest.mark.parametrize(
    ("header", "rows"),
    [
        (("message", "kind"), items(("question", "answer"))),
        (("text", "kind"), [*items(stop=9), ("once", "target")]),
        (("utterance", "label"), [*items(stop=9), ("Like, review, comment, share", "pos")]),
    ],
)
def test_a_row_with_usual_names_is_not_the_header(tmp_path, header, rows):
    assert everything(read(put(tmp_path, "a.tsv", delimited(rows, header, "\t")))) == sorted(rows)


@pytest.mark.parametrize("place", [0, 1, 2, 3, 20])
@pytest.mark.parametrize(
    ("header", "classes", "row"),
    [
        (("utterance", "label"), ("question", "answer"), ("comment", "answer")),
        (("word", "label"), ("input", "output"), ("text", "output")),
        (("input", "kind"), ("target", "other"), ("body", "target")),
    ],
)
def test_an_example_made_of_usual_names_is_kept(tmp_path, caplog, header, classes, row, place):
    rows = items(classes)
    rows.insert(place, row)
    assert everything(read(put(tmp_path, "a.csv", delimited(rows, header)))) == sorted(rows)
    assert not caplog.text


@pytest.mark.parametrize(
    "row", [("text", "label"), ("see\ntext,label\nabove", "pos"), ("input; output; text", "pos")]
)
def test_nothing_below_examples_is_the_header(tmp_path, row):
    rows = [*items(stop=9), row, *items(start=9)]
    path = put(tmp_path, "a.csv", delimited(rows, ("tweet", "sentiment")))
    assert everything(read(path)) == sorted(rows)


def test_several_lines_of_title_may_have_the_shape_of_rows(tmp_path):
    rows = items("01")
    content = "Author,Kim\nVersion,1\nRows,40\n" + delimited(rows, ("review", "sentiment"))
    assert everything(read(put(tmp_path, "a.csv", content))) == sorted(rows)


def test_a_title_that_could_be_the_header_is_reported(tmp_path, caplog):
    read(put(tmp_path, "a.csv", FORMS["title_with_a_name.csv"]))
    assert "line 2, ['tweet', 'label'], is read as the header" in caplog.text


def test_unused_parquet_columns_may_have_any_type(tmp_path):
    frame = pd.DataFrame(RECORDS).assign(month=pd.period_range("2020-01", periods=25, freq="M"))
    pairs = pyarrow.array([[("k", "v")]] * 25, pyarrow.map_(pyarrow.string(), pyarrow.string()))
    rows = pyarrow.Table.from_pandas(frame).append_column("pairs", pairs)
    pyarrow.parquet.write_table(rows, tmp_path / "a.parquet")
    assert everything(read(str(tmp_path / "a.parquet"))) == sorted(ROWS)


def test_an_escaped_emoji_is_one_character(tmp_path):
    content = json.dumps([{"text": "😀", "label": "a"}, {"text": "b", "label": "b"}])
    assert everything(read(put(tmp_path, "a.json", content))) == [("b", "b"), ("😀", "a")]
