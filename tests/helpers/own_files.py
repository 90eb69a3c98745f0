"""Rows, files and short ways to read them, for the tests of the user's own data."""

import csv
import gzip
import io
import json

import pandas as pd

from icl_tasks.data.custom import OwnData, load_custom
from icl_tasks.harness.catalogue import TaskId
from icl_tasks.harness.inputs import dataset_for
from icl_tasks.protocol.settings import Settings

TASK = "icl_gold_labels_custom"
LABELS = ["0", "007", "NA", "None", "true"]
TEXTS = [
    "Café {0} {{ x }} {% y %}",
    '"Quoted", she said; twice',
    "Two\nlines",
    "C:\\new\tdisk",
    "=1+1",
]
ROWS = [(f"{TEXTS[n % 5]} “{n}”", LABELS[n // 5]) for n in range(25)]
RECORDS = [{"text": text, "label": label} for text, label in ROWS]


def delimited(rows=ROWS, header=("text", "label"), delimiter=",", **dialect):
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter, lineterminator="\n", **dialect).writerows([header, *rows])
    return text.getvalue()


def items(labels=("neg", "pos"), start=0, stop=40):
    return [(f"item {n}", labels[n % len(labels)]) for n in range(start, stop)]


def json_lines(records):
    return "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in records)


def put(folder, name, content):
    (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return str(folder / name)


def read(path, eval_data=None, **settings):
    return load_custom(OwnData(path, eval_data, **settings))


def read_with(**settings):
    """The dataset that the `icl_*` settings give, each named without its prefix."""
    return dataset_for(TaskId("gold_labels", "custom"), Settings(**settings))


def everything(dataset):
    return sorted((e.input, e.answer) for e in (*dataset.pool, *dataset.evaluation))


FORMS = {
    "mark.csv": delimited().encode("utf-8-sig"),
    "semicolons.csv": delimited(delimiter=";"),
    "sep_line.csv": "sep=;\n" + delimited(delimiter=";"),
    "tabs.tsv": delimited(delimiter="\t"),
    "crlf.CSV": delimited().replace("\n", "\r\n"),
    "all_quoted.csv": delimited(quoting=csv.QUOTE_ALL),
    "header.csv": delimited(header=(" Text ", "LABEL")),
    "title.csv": "Tickets, exported today\nBy label,\n\n" + delimited(),
    "empty_rows.csv": "\n" + delimited([x for row in ROWS for x in (row, (), ("", " "))]),
    "empty_columns.csv": delimited([("", *row, "") for row in ROWS], ("", "text", "label", "")),
    "swapped.csv": delimited([(n, b, a) for n, (a, b) in enumerate(ROWS)], ("id", "label", "text")),
    "other_names.csv": delimited(header=("Ticket", "Category")),
    "joined.csv": delimited(ROWS[:9]) + delimited(ROWS[9:]),
    "joined_marks.csv": b"".join(
        delimited(rows, quoting=csv.QUOTE_ALL).encode("utf-8-sig") for rows in (ROWS[:9], ROWS[9:])
    ),
    "joined_case.csv": delimited(ROWS[:9]) + delimited(ROWS[9:], ("Text", " LABEL")),
    "joined_titles.csv": "".join(
        "Tickets, 2024\nBy label\n\n" + delimited(rows) for rows in (ROWS[:9], ROWS[9:])
    ),
    "title_with_a_name.csv": "Review,March 2024\n" + delimited(header=("tweet", "label")),
    "title_with_a_comma.csv": "Tickets, March 2024\n" + delimited(header=("ticket", "category")),
    "split.json": pd.DataFrame(RECORDS).to_json(orient="split"),
    "index.json": pd.DataFrame(RECORDS).to_json(orient="index"),
    "named_index.json": pd.DataFrame(RECORDS).rename(index="r{}".format).to_json(orient="index"),
    "table.json": pd.DataFrame(RECORDS).to_json(orient="table"),
    "lines.jsonl": "\ufeff" + json_lines(RECORDS).replace("}\n", "}\r\n\r\n"),
    "lines.json": json_lines(RECORDS),
    "list.json": json.dumps(RECORDS, indent=1).encode("utf-8-sig"),
    "wrapped.json": json.dumps({"version": 1, "data": RECORDS}),
    "columns.json": json.dumps(pd.DataFrame(RECORDS).to_dict("list")),
    "frame.json": pd.DataFrame(RECORDS).to_json(),
    "zipped.csv.gz": gzip.compress(delimited().encode(), mtime=0),
    "zipped_mark.TSV.GZ": gzip.compress(delimited(delimiter="\t").encode("utf-8-sig"), mtime=0),
    "zipped_twice.jsonl.gz": b"".join(
        gzip.compress(json_lines([r]).encode(), mtime=0) for r in RECORDS
    ),
    "frame.parquet": pd.DataFrame(RECORDS).to_parquet(),
}
