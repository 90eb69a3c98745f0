"""Totals and counts below a table, and the last rows that only look like them."""

import pytest

from helpers.own_files import delimited, everything, items, put, read, read_with
from icl_tasks.errors import IclError

WORDS, NUMBERS, GAP = items(), items("01"), ()
SUMS = [(f"{n} + 1", str(n + 1)) for n in range(40)]


@pytest.mark.parametrize("header", [("text", "label"), ("label", "text")], ids="-".join)
@pytest.mark.parametrize(
    ("rows", "below", "row"),
    [
        (WORDS, [GAP, ("Class", "Rows"), ("neg", 20), ("pos", 20)], 43),
        (WORDS, [("neg", 20), ("pos", 20)], 42),
        (WORDS, [GAP, ("neg", "50%"), ("pos", "50%"), GAP, ("Checked by", "Ann")], 43),
        (WORDS, [("Grand Total:", 38)], 42),
        (WORDS, [("Gesamt", 40)], 42),
        (WORDS, [GAP, GAP, ("Exported", "2024-05-01")], 44),
        (NUMBERS, [GAP, (0, 20), (1, 20)], 43),
        (NUMBERS, [("Average", 0.5)], 42),
        (WORDS[:4], [("Total", 4)], 6),
    ],
)
def test_a_summary_is_refused_whichever_column_comes_first(tmp_path, header, rows, below, row):
    rows = rows if header[0] == "text" else [cells[::-1] for cells in rows]
    with pytest.raises(IclError, match=f"a.csv, row {row}, starts what looks like a summary"):
        read(put(tmp_path, "a.csv", delimited([*rows, *below], header)))


def test_a_total_is_refused_below_free_answers_and_an_evaluation_set(tmp_path):
    sums = put(tmp_path, "sums.csv", delimited([*SUMS, ("Total", 820)]))
    with pytest.raises(IclError, match="row 42, starts"):
        read_with(data=sums, answers="free")
    held = put(tmp_path, "b.csv", delimited([*items(start=40, stop=52), ("Count", 12)]))
    with pytest.raises(IclError, match=r"b\.csv, row 14, starts"):
        read(put(tmp_path, "a.csv", delimited(WORDS)), held)


HONEST = {
    "a rare class": [*WORDS, ("Where is my refund?", "refund"), ("Refund it", "refund")],
    "a rare class set apart": [*WORDS, GAP, ("Where is my refund?", "refund")],
    "a rare class that is a number": [*WORDS, ("The page is gone", "404")],
    "a rare number among numbers": [*NUMBERS, GAP, ("So-so", "2")],
    "classes set apart": [*WORDS[::2], GAP, *WORDS[1::2], GAP, ("The page is gone", "404")],
    "a text that is a number": [*WORDS, ("645", "neg")],
    "a text that is a class": [*WORDS, ("pos", "pos")],
    "a text that is a summary's word": [*NUMBERS, ("mean", "0")],
    "texts that count the rows": [(str(n), "ab"[n % 2]) for n in range(40)],
    "a class called average": [(str(n), "low" if n < 35 else "average") for n in range(40)],
    "answers that count the rows": [(f"{n + 1} - 1", str(n)) for n in range(20)],
    "a summary moved to the top": [("Total", "40"), *WORDS],
}


@pytest.mark.parametrize("name", HONEST)
def test_honest_last_rows_are_read(tmp_path, name):
    rows = HONEST[name]
    assert everything(read(put(tmp_path, "a.csv", delimited(rows)))) == sorted(filter(None, rows))
