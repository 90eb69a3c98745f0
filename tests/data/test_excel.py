"""Excel workbooks, as Excel and other programs store them, and the limit on packed files."""

import datetime
import gzip
import io
import zipfile

import openpyxl
import pandas as pd
import pytest

from helpers.own_files import ROWS, delimited, everything, items, put, read, read_with
from icl_tasks.data import table
from icl_tasks.errors import IclError

HEADER = ("text", "label")
COMPUTED = {b'fullCalcOnLoad="1"': b""}


def workbook(rows):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    return book


def saved(folder, book, edits=None):
    """Saves a workbook, with `edits` to its XML that make it as another program's."""
    book.save(plain := io.BytesIO())
    with (
        zipfile.ZipFile(plain) as source,
        zipfile.ZipFile(folder / "a.xlsx", "w", zipfile.ZIP_DEFLATED) as target,
    ):
        parts = {name: source.read(name) for name in source.namelist()}
        for old, new in (edits or {}).items():
            (name,) = (name for name in parts if old in parts[name])
            parts[name] = parts[name].replace(old, new)
        for name, content in parts.items():
            target.writestr(name, content)
    return str(folder / "a.xlsx")


def test_a_workbook_gives_the_examples_of_a_csv_file(tmp_path):
    rows = [row for row in ROWS if not row[0].startswith("=")]
    clean = read(put(tmp_path, "a.csv", delimited(rows)))
    spaced = [x for row in rows for x in ((None, *row, "#N/A"), ())]
    book = workbook([["Tickets, May"], [], [None, "Text", "Label", "A\nnote"], *spaced])
    book.active["H90"].number_format = "0.00"
    pd.DataFrame(rows, columns=HEADER).to_excel(tmp_path / "frame.xlsx")
    for path in (saved(tmp_path, book), str(tmp_path / "frame.xlsx")):
        assert (read(path).pool, read(path).evaluation) == (clean.pool, clean.evaluation)


def test_a_sheet_with_no_header(tmp_path):
    path = saved(tmp_path, workbook(items()))
    with pytest.raises(IclError, match="icl_header=false"):
        read_with(data=path, text_column=1, label_column=2)
    dataset = read_with(data=path, header=False, text_column=1, label_column=2)
    assert everything(dataset) == sorted(items())


@pytest.mark.parametrize(
    ("value", "shown_as", "edits", "label"),
    [
        (7, "General", {b"<v>7</v>": b"<v>7.0</v>"}, "7"),
        (7, "000", {}, "007"),
        (7, "General", {b"<v>7</v>": b"<v>0.30000000000000004</v>"}, "0.3"),
        (True, "General", {}, "true"),
        (datetime.date(2024, 1, 2), "d-mmm", {}, "2024-01-02"),
        ("a_x000D_\nb", "General", {}, "a\nb"),
        ("=3+4", "General", COMPUTED | {b"<v></v>": b"<v>7</v>"}, "7"),
    ],
)
def test_what_a_cell_stores(tmp_path, value, shown_as, edits, label):
    book = workbook([HEADER, ("first", value), *items()])
    book.active["B2"].number_format = shown_as
    assert ("first", label) in everything(read(saved(tmp_path, book, edits)))


@pytest.mark.parametrize(
    ("value", "edits", "message"),
    [
        ("#N/A", {}, "the error #N/A"),
        ("=3+4", COMPUTED, "never computed"),
        ("=3+4", {b"<v></v>": b"<v>0</v>"}, "never computed"),
    ],
)
def test_a_cell_with_no_value_is_refused(tmp_path, value, edits, message):
    path = saved(tmp_path, workbook([HEADER, (), (value, "neg"), *items()]), edits)
    described = """
        source: {files: {all: a.xlsx}}
        splits: {pool: all, evaluation: all}
        label: {column: label, values: [neg, pos]}
        minimal: {input: "{{ text }}", options: [neg, pos]}
    """
    for data in (path, put(tmp_path, "a.yaml", described)):
        with pytest.raises(IclError, match=f"row 3, .*{message}"):
            read_with(data=data)


def test_a_formula_that_gave_an_empty_text_makes_no_row(tmp_path):
    edits = COMPUTED | {b'<c r="B42">': b'<c r="B42" t="str">'}
    path = saved(tmp_path, workbook([HEADER, *items(), (None, '=""')]), edits)
    assert everything(read(path)) == sorted(items())


def test_rows_past_the_stated_size_of_a_sheet_are_read(tmp_path):
    path = saved(tmp_path, workbook([HEADER, *items()]), {b"A1:B41": b"A1:B9"})
    assert everything(read(path)) == sorted(items())


def test_the_first_visible_sheet_with_cells_is_read_and_others_are_named(tmp_path, caplog):
    book = workbook([HEADER, *items()])
    book.create_sheet("Blank", 0)
    book.create_sheet("Old", 1).append(HEADER)
    book["Old"].sheet_state = "hidden"
    book.create_sheet("Notes").append(["Exported in May"])
    assert everything(read(saved(tmp_path, book))) == sorted(items())
    assert "the sheet 'Sheet' is read, and ['Notes'] go unused" in caplog.text


def test_limits_hold_for_what_a_file_unpacks_to(tmp_path, monkeypatch):
    rows = [(*row, "a" * 1000) for row in items(stop=300)]
    zipped = put(tmp_path, "a.csv.gz", gzip.compress(delimited(rows, (*HEADER, "x")).encode()))
    paths = zipped, saved(tmp_path, workbook([(*HEADER, "x"), *rows]))
    monkeypatch.setattr(table, "MAX_BYTES", 250_000)
    for path in paths:
        with pytest.raises(IclError, match=r"^[^(]*holds more than the limit"):
            read(path)
    monkeypatch.setattr(table, "MAX_BYTES", 400_000)
    for path in paths:
        assert everything(read(path)) == sorted(items(stop=300))
    monkeypatch.setattr(table, "MAX_ROWS", 200)
    for path in paths:
        with pytest.raises(IclError, match="more than 200 rows"):
            read(path, text="text")
