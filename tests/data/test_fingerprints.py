"""An example's fingerprint is that of its source row, however the row is stored or worded."""

import pytest

from helpers.own_files import FORMS, delimited, items, put, read_with

WORDING = """
source: {files: {all: rows.csv}}
splits: {pool: all, evaluation: all}
label: {column: label, values: [neg, pos]}
minimal: {input: "%s: {{ text }}", options: [%s]}
"""


def fingerprints(path, **settings):
    return list(read_with(data=path, **settings).fingerprints)


@pytest.mark.parametrize("spare", [(), ("note",)])
def test_a_table_and_its_wordings_agree(tmp_path, spare):
    rows = delimited([(*row, *spare) for row in items()], ("text", "label", *spare))
    direct = fingerprints(put(tmp_path, "rows.csv", rows))
    assert len(set(direct)) == 8
    assert all(0 <= value < 2**64 for value in direct)
    assert direct == fingerprints(put(tmp_path, "a.yaml", WORDING % ("Review", "bad, good")))
    assert direct == fingerprints(put(tmp_path, "b.yaml", WORDING % ("Opinion", "no, yes")))


@pytest.mark.parametrize("form", ["swapped.csv", "other_names.csv", "lines.jsonl", "frame.parquet"])
def test_a_copy_in_another_form_agrees(tmp_path, form):
    plain = fingerprints(put(tmp_path, "plain.csv", delimited()))
    assert fingerprints(put(tmp_path, form, FORMS[form])) == plain


def test_an_edit_changes_only_its_own_row(tmp_path):
    pool = put(tmp_path, "pool.csv", delimited(items(start=40, stop=60)))

    def scored(name, rows):
        numbered = delimited([(n, *row) for n, row in enumerate(rows)], ("id", "text", "label"))
        return fingerprints(pool, eval_data=put(tmp_path, name, numbered))

    rows = items()
    before = scored("before.csv", rows)
    after = scored("after.csv", [("item 1.", "pos"), ("item 2", "pos"), *rows[3:]])
    assert after[2:] == before[3:]
    assert not set(after[:2]) & set(before)


def test_two_labels_of_a_row_are_two_examples(tmp_path):
    rows = delimited([(*row, row[1]) for row in items()], ("text", "tone", "mood"))
    path = put(tmp_path, "rows.csv", rows)
    tone, mood = (fingerprints(path, label_column=column) for column in ("tone", "mood"))
    assert not set(tone) & set(mood)


def test_a_text_column_with_no_name_is_not_taken_for_row_numbers(tmp_path):
    path = put(tmp_path, "rows.csv", delimited([(*r, "x") for r in items()], ("", "label", "note")))
    assert len(set(fingerprints(path, text_column="1", label_column="label"))) == 8
