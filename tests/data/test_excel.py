"""Excel workbooks, as Excel and other programs store them, and the limit on packed files."""

import datetime
import gzip
import io
import re
import zipfile

import openpyxl
import pandas as pd
import pytest
from openpyxl.xml.constants import SHEET_MAIN_NS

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
        zipfile.ZipFile(folder / "a.xlsx", "w") as target,
    ):
        parts = {name: source.read(name) for name in source.namelist()}
        parts["docProps/core.xml"] = re.sub(
            rb"\d{4}-[-\dT:]+Z", b"2024-01-01T00:00:00Z", parts["docProps/core.xml"]
        )
        for old, new in (edits or {}).items():
            (name,) = (name for name in parts if old in parts[name])
            parts[name] = parts[name].replace(old, new)
        for name, content in parts.items():
            target.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED)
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
        ("a_x0009_b_x000a_c", "General", {}, "a\tb\nc"),
        ("a_x005F_x0009_b", "General", {}, "a_x0009_b"),
        ("_xD83D__xDE00_", "General", {}, "\U0001f600"),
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
        ("a_x0002_", {}, "the stray character"),
        ("a_xD83D_", {}, "the stray character"),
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


def test_escapes_in_shared_strings_as_excel_stores_them(tmp_path):
    kind = b"application/vnd.openxmlformats-officedocument.spreadsheetml.sharedStrings+xml"
    edits = {
        b'"inlineStr"><is><t>shared</t></is>': b'"s"><v>1</v>',
        b"</Types>": b'<Override PartName="/xl/s.xml" ContentType="%s"/></Types>' % kind,
    }
    path = saved(tmp_path, workbook([HEADER, ("shared", "neg"), *items()]), edits)
    runs = "<r><t>a_x0009_b</t></r><r><t>_x005F_x0009_</t></r>"
    strings = f'<sst xmlns="{SHEET_MAIN_NS}"><si><t>unused</t></si><si>{runs}</si></sst>'
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr(zipfile.ZipInfo("xl/s.xml"), strings)
    assert ("a\tb_x0009_", "neg") in everything(read(path))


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


NOTES = {
    "prose": [["Read me"], [], *[["A line about the export."]] * 50],
    "facts": [["Owner", "Support"], ["Exported", "May"], ["Rows", 40]],
    "columns": [["Column", "Meaning"], ["text", "The ticket"], ["label", "Its class"]],
    "sample": [["Fill it in like this"], HEADER, ("Lovely", "pos"), ("Awful", "neg")],
    "counts": [["label", "count"], ["neg", 20], ["pos", 20]],
}


@pytest.mark.parametrize("notes", NOTES)
@pytest.mark.parametrize("header", [HEADER, None], ids=["header", "no header"])
def test_the_sheet_with_the_examples_is_read_behind_a_read_me(tmp_path, notes, header):
    book = workbook(NOTES[notes])
    sheet = book.create_sheet("Data")
    for row in [header, *items()] if header else items():
        sheet.append(row)
    settings = {} if header else {"header": False, "text_column": 1, "label_column": 2}
    assert everything(read_with(data=saved(tmp_path, book), **settings)) == sorted(items())


@pytest.mark.parametrize("above", [[("Agent", "Shift")], NOTES["columns"]], ids=["rota", "columns"])
def test_a_longer_sheet_of_something_else_is_passed_over(tmp_path, above):
    book = workbook([*above, *items(("day", "night"), stop=100)])
    sheet = book.create_sheet("Data")
    for row in [HEADER, *items(stop=10)]:
        sheet.append(row)
    assert everything(read(saved(tmp_path, book))) == sorted(items(stop=10))


@pytest.mark.parametrize("header", [HEADER, ("Ticket", "label")], ids=str)
@pytest.mark.parametrize("rows_behind", [5, 80])
def test_a_first_sheet_of_examples_is_read_whatever_follows(tmp_path, header, rows_behind):
    book = workbook([header, *items(stop=16)])
    sheet = book.create_sheet("Legend")
    for row in [HEADER, *items(("day", "night"), stop=rows_behind)]:
        sheet.append(row)
    assert everything(read(saved(tmp_path, book))) == sorted(items(stop=16))


def test_a_summary_below_a_sheet_is_refused(tmp_path):
    path = saved(tmp_path, workbook([HEADER, *items(), (), ("neg", 20), ("pos", 20)]))
    with pytest.raises(IclError, match="row 43, starts what looks like a summary"):
        read(path)


def test_limits_hold_for_what_a_file_unpacks_to(tmp_path, monkeypatch):
    rows = [(*row, "a" * 1000) for row in items(stop=300)]
    zipped = put(
        tmp_path, "a.csv.gz", gzip.compress(delimited(rows, (*HEADER, "x")).encode(), mtime=0)
    )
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
            read(path, text_column="text")
