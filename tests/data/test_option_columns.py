"""Multiple choice with a column for each option."""

import re

import pytest

import icl_tasks
from helpers.own_files import TASK, delimited, everything, put, read_with
from helpers.support import StandIn
from icl_tasks.data import columns, custom
from icl_tasks.errors import IclError
from icl_tasks.protocol.settings import parse_settings
from icl_tasks.results.reading import read_results
from icl_tasks.study.arguments import parse_pairs
from icl_tasks.study.model import ModelSpec

QUESTIONS = [
    (f"Q{n}?", [f"{word} {n}" for word in ("red", "tan", "blue")], n % 3) for n in range(24)
]
RIGHT = sorted((question, options[i]) for question, options, i in QUESTIONS)
ROWS = [(question, *options, "ABC"[i]) for question, options, i in QUESTIONS]
HEADER = ("Question", "A", "B", "C", "Answer")
NO_HEADER = {"header": False, "text_column": 1, "label_column": 5}


def load(folder, rows=ROWS, names=HEADER, **settings):
    return read_with(data=put(folder, "a.csv", delimited(rows, names)), **settings)


def options_of(dataset):
    return {e.input: e.options for e in (*dataset.pool, *dataset.evaluation)}


@pytest.mark.parametrize("name", ["{}", "({})", "option_{}", "Choice {}", "op{}", "response_{}"])
@pytest.mark.parametrize("label", ["{}", "({})", "{}.", "Option {}"])
@pytest.mark.parametrize("case", [str.upper, str.lower])
def test_letters_name_the_columns_that_bear_them(tmp_path, caplog, name, label, case):
    rows = [(*row[:-1], case(label.format(row[-1]))) for row in ROWS]
    dataset = load(
        tmp_path,
        rows,
        ("stem", *map(name.format, "abc"), "key of the row"),
        label_column="key of the row",
    )
    assert (dataset.kind, everything(dataset)) == ("multiple_choice", RIGHT)
    assert options_of(dataset)["Q1?"] == ("red 1", "tan 1", "blue 1")
    assert not caplog.text


@pytest.mark.parametrize("names", ["A B C", "option1 option2 option3", "ending0 ending1 ending2"])
@pytest.mark.parametrize("label", [lambda o, i: o[i], lambda o, i: i, lambda o, i: i + 1])
def test_labels_of_named_columns_may_be_texts_or_numbers(tmp_path, names, label):
    rows = [(question, *options, label(options, i)) for question, options, i in QUESTIONS]
    header = ("question", *names.split(), "correct")
    assert everything(load(tmp_path, rows, header, options_column=names.split())) == RIGHT


def test_options_may_be_numbers(tmp_path):
    dataset = load(tmp_path, [(f"Twice {n}?", n, 2 * n, -1.5, "B") for n in range(1, 20)])
    assert ("Twice 7?", "14") in everything(dataset)


def test_columns_go_by_their_letters_in_any_order(tmp_path):
    rows, header = [row[::-1] for row in ROWS], HEADER[::-1]
    assert load(tmp_path, rows, header).pool == load(tmp_path).pool
    assert everything(load(tmp_path, options_column=["C", "A", "B"])) == RIGHT


def test_a_letter_that_is_never_the_answer_is_an_option(tmp_path):
    dataset = load(tmp_path, [row for row in ROWS if row[-1] != "C"])
    assert dataset.chance == {"acc": pytest.approx(1 / 3)}


@pytest.mark.parametrize("marks", ["ABC", "012"])
def test_rows_with_fewer_options_keep_their_letters_and_numbers(tmp_path, marks):
    rows = [*ROWS, ("End?", "yes", "no", "", "B"), ("Gap?", "up", " ", "down", "C")]
    rows = [(*row[:-1], marks["ABC".index(row[-1])]) for row in rows]
    dataset = load(tmp_path, rows, options_column=[2, 3, 4])
    assert {("End?", "no"), ("Gap?", "down")} < set(everything(dataset))
    assert options_of(dataset)["Gap?"] == ("up", "down")


def test_an_evaluation_file_may_have_one_more_option(tmp_path):
    held = put(tmp_path, "b.csv", "Question,A,B,C,D,Answer\nWhich?,w,x,y,z,A\n")
    assert load(tmp_path, eval_data=held).evaluation[0].options == tuple("wxyz")


@pytest.mark.parametrize(
    ("row", "message"),
    [
        (("Last?", "x", "y", "z", "D"), "row 26, has the label 'D', which is none of its options"),
        (("Last?", "x", "y", "", "C"), "row 26, has the label 'C', which is none of its options"),
        (("Last?", "x", "y", "z", "A,B"), "row 26, has the label 'A,B'"),
        (("Last?", "x", "", "", "A"), "row 26, has fewer than two different options"),
    ],
)
def test_a_faulty_row_does_not_make_classes_of_the_letters(tmp_path, row, message):
    with pytest.raises(IclError, match=rf"{message}.*icl_options_column=\[\]"):
        load(tmp_path, [*ROWS, row])


@pytest.mark.parametrize(
    ("names", "cells", "labels"),
    [
        ("A B", lambda n: (1 - n % 2, n % 2), "AB"),
        ("A B", lambda n: (n / 20 + 0.01, 0.5), "AB"),
        ("logit_a logit_b", lambda n: (n - 3.5, 2 * n), "AB"),
        ("A B", lambda n: ("ABC"[n % 3], "B"), "AB"),
        ("A B C", lambda n: ("pos", "neg", "pos"), ("neg", "pos")),
        ("note_a note_b", lambda n: (f"x{n}", f"y{n}"), "AB"),
        ("address1 address2", lambda n: (f"{n} High St", f"Flat {n}"), "AB"),
        ("option1 option2", lambda n: ("red", "XL"), "01"),
        ("a b c", lambda n: (f"x{n}", f"y{n}", "z"), "01"),
    ],
)
def test_columns_that_are_no_options(tmp_path, caplog, names, cells, labels):
    rows = [(f"item {n}", *cells(n), labels[n % 2]) for n in range(20)]
    dataset = load(tmp_path, rows, ("text", *names.split(), "label"))
    assert everything(dataset) == sorted((row[0], row[-1]) for row in rows)
    assert dataset.pool[0].options == tuple(sorted(labels))
    assert "icl_options_column" in caplog.text


@pytest.mark.parametrize(
    ("settings", "kind"),
    [
        ({"options_column": "[]"}, "classification"),
        ({"label_words": dict(zip("ABC", "ABC", strict=True))}, "classification"),
        ({"answers": "free"}, "free_answer"),
        ({"rationale_column": "why"}, "worked"),
    ],
)
def test_a_setting_that_says_what_the_labels_are_ends_the_guess(tmp_path, settings, kind):
    rows, header = [(*row, "So.") for row in ROWS], (*HEADER, "why")
    held = put(tmp_path, "b.csv", delimited(rows[12:], header))
    dataset = load(tmp_path, rows[:12], header, eval_data=held, **settings)
    assert (dataset.kind, everything(dataset)) == (kind, sorted((r[0], r[-1]) for r in ROWS))


def test_no_options_can_be_said_on_the_command_line(run, tmp_path):
    path = put(tmp_path, "a.csv", delimited(ROWS, HEADER))
    metadata = parse_pairs("--metadata", f"icl_data={path},icl_options_column=[]")
    _, lm = run(TASK, metadata, num_fewshot=0, limit=1)
    assert {text.strip() for _, text in lm.pairs} == set("ABC")
    with pytest.raises(IclError, match="icl_text_column must be"):
        parse_settings({"icl_text_column": "[]"})


def test_options_that_are_part_of_the_text_leave_the_letters_as_classes(tmp_path):
    assert load(tmp_path, text_column=HEADER[:-1]).pool[0].options == ("A", "B", "C")


@pytest.mark.parametrize("label", [2, 5])
@pytest.mark.parametrize("word", [None, "option", "Choice "])
def test_numbered_columns_beside_letters_have_to_be_named(tmp_path, label, word):
    def laid_out(text, *cells):
        return (text, *cells) if label == 5 else (text, cells[-1], *cells[:-1])

    header = [("question", *(f"{word}{n}" for n in "123"), "answer")] if word else []
    first, *rows = (laid_out(*row) for row in header + ROWS)
    settings = {"header": bool(word), "text_column": 1, "label_column": label}
    with pytest.raises(IclError, match="no option would be shown") as refusal:
        load(tmp_path, rows, first, **settings)
    listed, none = re.findall(r"'icl_options_column=(.*?)'", str(refusal.value))
    assert everything(load(tmp_path, rows, first, **settings, options_column=listed)) == RIGHT
    for way_out in (
        {"options_column": none},
        {"label_words": dict(zip("ABC", "xyz", strict=True))},
    ):
        assert load(tmp_path, rows, first, **settings, **way_out).classification


def test_the_model_is_scored_on_the_options(run, tmp_path):
    path = put(tmp_path, "a.csv", delimited(ROWS[1:], ROWS[0]))
    settings = {"icl_header": False, "icl_options_column": "[2,3,4]", "icl_label_column": 5}
    _, lm = run(TASK, {"icl_data": path} | settings, num_fewshot=0, limit=1)
    number = lm.pairs[0][0].strip("Q?")
    assert {text.strip() for _, text in lm.pairs} == {
        f"{w} {number}" for w in ("red", "tan", "blue")
    }


def test_questions_of_several_lines_with_no_header(tmp_path):
    rows = [(f"Read this, then\nanswer, briefly:\n{row[0]}", *row[1:]) for row in ROWS]
    dataset = load(tmp_path, rows[1:], rows[0], **NO_HEADER, options_column=[2, 3, 4])
    assert [(text.split()[-1], answer) for text, answer in everything(dataset)] == RIGHT


def test_a_result_on_the_bare_letters_is_superseded_and_not_reused(tiny, tmp_path, monkeypatch):
    lm, path = StandIn(tiny), put(tmp_path, "a.csv", delimited(ROWS, HEADER))
    monkeypatch.setattr(ModelSpec, "load", lambda _: lm)
    flags = {"datasets": path, "variants": "no_demos", "model_args": {"pretrained": tiny}}
    with monkeypatch.context() as earlier_release:
        earlier_release.setattr(columns, "lettered_columns", lambda *_: [])
        icl_tasks.run(**flags, output_path=tmp_path / "runs")
    custom._load.cache_clear()
    icl_tasks.run(**flags, output_path=tmp_path / "runs")
    results = read_results([tmp_path / "runs"])
    assert {r.record.classes: r.superseded for r in results} == {3: True, None: False}
