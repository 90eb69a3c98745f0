"""The limits on one text, and on what a Parquet file unpacks to."""

import pandas as pd
import pyarrow
import pyarrow.parquet
import pytest

from helpers.own_files import delimited, everything, items, json_lines, put, read
from icl_tasks.data import table
from icl_tasks.data.dataset import load_dataset
from icl_tasks.data.spec import read_spec
from icl_tasks.errors import IclError

FORMS = {
    "a.csv": lambda records: pd.DataFrame(records).to_csv(index=False),
    "a.jsonl": json_lines,
    "a.parquet": lambda records: pd.DataFrame(records).to_parquet(),
}
LONGEST = "a" * table.MAX_CELL
TOO_LONG = r"row \d, has a text of 250,0\d\d characters, and the limit is 250,000"


def saved(folder, name, **first):
    records = [{"text": t, "label": label, "options": "neg|pos"} for t, label in items(stop=5)]
    return put(folder, name, FORMS[name]([records[0] | first, *records[1:]]))


@pytest.mark.parametrize("name", FORMS)
@pytest.mark.parametrize("column", ["text", "label", "options"])
def test_a_cell_past_the_limit_is_refused(tmp_path, name, column):
    with pytest.raises(IclError, match=TOO_LONG):
        read(saved(tmp_path, name, **{column: LONGEST + "a"}))


@pytest.mark.parametrize("name", FORMS)
def test_a_cell_at_the_limit_and_a_longer_unused_one_are_read(tmp_path, name):
    path = saved(tmp_path, name, text=LONGEST, scan=LONGEST * 2)
    assert (LONGEST, "neg") in everything(read(path))


def test_the_limit_holds_for_what_a_template_makes(tmp_path):
    put(tmp_path, "a.csv", delimited([(LONGEST, "neg"), *items()]))
    described = """
        source: {files: {all: a.csv}}
        splits: {pool: all, evaluation: all}
        label: {column: label, values: [neg, pos]}
        minimal: {input: "Text: {{ text }}", options: [neg, pos]}
    """
    put(tmp_path, "a.yaml", described)
    with pytest.raises(IclError, match=TOO_LONG):
        load_dataset(read_spec(tmp_path / "a.yaml"), None)


TEXT = "a" * 1000
DELTA = {"use_dictionary": False, "column_encoding": {"extra": "DELTA_BYTE_ARRAY"}}


@pytest.mark.parametrize(
    ("cell", "kind", "writing"),
    [
        (TEXT, pyarrow.string(), {}),
        (TEXT, pyarrow.large_string(), {"row_group_size": 50}),
        (TEXT, pyarrow.string_view(), {}),
        (TEXT, pyarrow.dictionary(pyarrow.int32(), pyarrow.string()), {}),
        (TEXT, pyarrow.string(), DELTA),
        (TEXT.encode(), pyarrow.binary(1000), {}),
        ([TEXT], None, {}),
        ({"inner": [TEXT]}, None, {}),
        ([("key", TEXT)], pyarrow.map_(pyarrow.string(), pyarrow.string()), {}),
        ([0] * 250, None, {}),
    ],
    ids=lambda value: str(value)[:20],
)
def test_parquet_is_measured_unpacked(tmp_path, monkeypatch, cell, kind, writing):
    rows = pyarrow.Table.from_pylist([{"text": t, "label": label} for t, label in items(stop=300)])
    rows = rows.append_column("extra", pyarrow.array([cell] * 300, kind))
    pyarrow.parquet.write_table(rows, path := str(tmp_path / "a.parquet"), **writing)
    monkeypatch.setattr(table, "MAX_BYTES", 250_000)
    assert (tmp_path / "a.parquet").stat().st_size < 50_000
    with pytest.raises(IclError, match=r"^[^(]*holds more than the limit"):
        read(path)
    monkeypatch.setattr(table, "MAX_BYTES", 350_000)
    assert everything(read(path)) == sorted(items(stop=300))
