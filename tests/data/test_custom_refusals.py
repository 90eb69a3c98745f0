"""The user's own data: faults that must be refused."""

import pytest

from helpers.own_files import FORMS, TASK, delimited, items, put, read
from icl_tasks.data import files, table
from icl_tasks.errors import IclError

OPTIONS = "text,options,label\n"
TITLED = "Tickets, May\n\ntext,label\na,x\nb,y\n"


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "subject,details,label\na,b,c\n", "holds the text.*'details'.*icl_text_column"),
        ("a.csv", "text,class,category\na,b,c\n", "could be 'class' or 'category'.*icl_label_col"),
        ("a.csv", "text,Label,label\na,b,c\n", "could be 'Label' or 'label'"),
        ("a.csv", "It broke,bug\nThanks,praise\n", "holds the text.*header row"),
        ("a.csv", "T\n\ntext,label\na,x\n\nb,\n", "row 6, has no label in column 'label'"),
        ("a.csv", "text,label\na,x\nb\n", "row 3, has no label"),
        ("a.csv", "text,label\na,x\n ,y\n", "row 3, has no text"),
        ("a.csv", "text,label\na,x\nb,x\n", "one class only, 'x'"),
        (
            "a.csv",
            "text,label\na,Bug\nb,y\nc,bug\n",
            "row 4, has the label 'bug'.*row 2, has 'Bug'",
        ),
        ("a.csv", "text,label\na,a bug\nb,y\nc,a  bug\n", "'a  bug'.*only by case, spaces"),
        ("a.csv", "text,label\na,bug\nb,y\nc,bug\u200b\n", r"'bug\\u200b'.*only by case, spaces"),
        ("a.csv", "text,label\na,bug\nb,bug.\n", "or a full stop"),
        ("a.csv", "text,label\na,x\nb, and c,y\n", "row 3, has 3 cells.*quotation marks"),
        ("a.csv", "text,label,\na,x,\nb, and c,y,\n", "row 3, has 4 cells.*quotation marks"),
        ("a.csv", "text,label,note\na,x,\nb,y,ok\nc, d,y,\n", "row 4, .*'d'.*'y' in column 3"),
        ("a.csv", "text;label;note\na;x\nb;y\nc; d;y\ne; d;x\n", "row 4, .*contains ';'"),
        ("a.csv", "text,label,,\na,x,,\nb,y,,\nc, d, e,y,,\n", "row 4, .*quotation marks"),
        ("a.csv", "text,label,,,note\na,x\nb,y\nc, d, e,y\n", "row 4, .*'y' in column 4"),
        ("a.csv", "text,label,id,note\na,x,1,\nb,y,2,\nc, d,y,3,\n", "row 4, .*quotation marks"),
        ("a.csv", TITLED + TITLED.replace("May", "June"), "row 6, may be a title.*'June'"),
        ("a.csv", "text,label\nc,x\n" + TITLED, "row 3, may be a title.*'May'"),
        ("a.csv", TITLED + TITLED + "c,\n", "row 11, has no label"),
        ("a.csv", "text,label\na,-1\nb,1\nc,-1.00\n", "row 4, has the label '-1.00'.*row 2"),
        (
            "a.json",
            '[{"text": "a", "label": 0}, {"text": "b", "label": 1}, {"text": "c", "label": 0.0}]',
            r"row 3, has the label '0\.0'.*row 1, has '0'.*a final \.0",
        ),
        ("a.csv", 'text,label\na,x\n"b,y\nc,x\n', "row 3, has a quotation mark"),
        ("a.csv", "text,label\nsame,x\nSame,y\n", "one distinct text"),
        ("a.csv", "text\na\nb\n", "no header with two or more columns"),
        ("a.csv", "", "no header"),
        ("a.csv", "text,label\n", "has no rows"),
        ("a.csv", b"PK\x03\x04\x00", "not a plain text file"),
        ("a.xls", b"PK", "Save it as CSV"),
        ("a.gz", b"", r"as in \.csv\.gz"),
        ("a.parquet.gz", b"PAR1", "Save it as CSV"),
        ("a.xlsx", b"PK", "not a whole .xlsx workbook"),
        ("a.csv.gz", delimited(), "not a whole gzip file.*already unpacked"),
        ("a.csv.gz", FORMS["zipped.csv.gz"][:-20], "not a whole gzip file"),
        ("a.csv.gz", FORMS["zipped.csv.gz"][:12] + bytes(99), "not a whole gzip file"),
        ("a.parquet", b"PAR1", "not whole Parquet"),
        ("a.jsonl", '{"text": "a", "label": 1}\n\n{"text": "b"}\n', "row 3, has no label"),
        ("a.jsonl", '{"text": "a", "label": 1}\n{"text": \n', "line 2, is not valid JSON"),
        ("a.json", '{"text": ["a", "b"], "label": ["x", "x\\u0000"]}', "only by case, spaces"),
        ("a.json", '[{"text": "a", "label": NaN}]', "row 1, has no label"),
        ("a.json", '[{"text": "a", "label": [1, 2]}]', "one plain value"),
        ("a.json", '["a", "b"]', "row 1, is not a JSON object"),
        ("a.csv", OPTIONS + "a,u|v,u\nb,u|w,v\n", "row 3, has the label 'v', which is none of"),
        ("a.csv", OPTIONS + "a,u|v,1\nb,u|w,1\n", "a number from 0 or a number from 1"),
        ("a.csv", OPTIONS + "a,2|1,1\nb,2|1,2\n", "the option's text or a number from 1"),
        ("a.csv", OPTIONS + "a,u|v,u\nb,u,u\n", "row 3, has 'u' as its options"),
        ("a.csv", OPTIONS + "a,u|v,u\nb,u|v,u\n", "one class only"),
        ("a.csv", OPTIONS + "a,['u' 'v'],u\nb,['u' 'w'],u\n", "row 2, has .* as its options"),
        ("a.csv", delimited([(n, n) for n in range(1001)]), "more than 1,000 classes"),
        ("a.csv", delimited([(n, f"ticket {n}") for n in range(50)]), "icl_answers=free"),
        ("a.csv", delimited([(n, n % 199) for n in range(200)]), "row 3, .*198 of 200 rows"),
        ("a.csv", "text,label\na,x\nLabel,Text\ny,b\n", "row 3, repeats the header in another"),
        ("a.csv", "text,label\ra,x\rb\x02,y\r", r"line 3, has the control character '\\x02'"),
        ("a.csv", "text,label\né,x\n".encode("utf-8-sig") + b"\xe9,x\n", "line 3, is not UTF-8"),
        ("a.jsonl", '{"text": "a", "label": 1}\n{"text": "\\ud83d"}', "row 2, has half a char"),
        ("a.csv", OPTIONS + 'a,"[""u"", ""\\ud83d""]",u\n', "row 2, has .* as its options"),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_refusals_name_the_file(tmp_path, name, content, message):
    with pytest.raises(IclError, match=message) as refusal:
        read(put(tmp_path, name, content))
    assert name in str(refusal.value)


@pytest.mark.parametrize(
    ("metadata", "message"),
    [
        ({"icl_data": None}, "needs your data: add --metadata icl_data=FILE"),
        ({"icl_data": "data/missing.csv"}, "no file data/missing.csv"),
        ({"icl_text_column": "body"}, "no columns are called 'body'"),
        ({"icl_text_column": "text", "icl_label_column": "Text"}, "named twice"),
    ],
)
def test_bad_settings(run, tmp_path, metadata, message):
    with pytest.raises(IclError, match=message):
        run(TASK, {"icl_data": put(tmp_path, "a.csv", delimited()), **metadata})


@pytest.mark.parametrize("name", ["semicolons.csv", "lines.jsonl", "list.json", "frame.parquet"])
def test_too_many_rows(tmp_path, monkeypatch, name):
    monkeypatch.setattr(table, "MAX_ROWS", 24)
    with pytest.raises(IclError, match="more than 24 rows"):
        read(put(tmp_path, name, FORMS[name]))


def test_too_many_bytes_is_refused_unread(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "read_text", lambda *_: pytest.fail("the file was read"))
    with (tmp_path / "a.csv").open("wb") as file:
        file.truncate(10**9 + 1)
    with pytest.raises(IclError, match="limit of 1 GB"):
        read(str(tmp_path / "a.csv"))


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        (("0", "1"), r"a.csv has the labels '0', '1' and .*b.csv has 'neg', 'pos', with none in"),
        (("pos",), "a.csv has one class only, 'pos'"),
    ],
)
def test_a_pool_that_does_not_fit_its_evaluation_set(tmp_path, labels, message):
    pool = put(tmp_path, "a.csv", delimited(items(labels)))
    with pytest.raises(IclError, match=message):
        read(pool, put(tmp_path, "b.csv", delimited(items(start=40, stop=50))))
