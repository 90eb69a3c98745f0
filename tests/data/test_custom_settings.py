"""The user's own data: no header, several texts, label words, free answers and its name."""

import argparse
import gzip
import re
import shlex
from pathlib import Path

import pytest
from lm_eval._cli.utils import MergeDictAction

from helpers.own_files import ROWS, TASK, delimited, everything, items, json_lines, put, read_with
from icl_tasks.data.dataset import load_dataset
from icl_tasks.data.example import Example
from icl_tasks.data.names import default_name, is_own_data
from icl_tasks.data.spec import read_spec
from icl_tasks.errors import IclError
from icl_tasks.study.arguments import parse_pairs

NUMBERED = {"header": False, "text_column": 1, "label_column": 2}
PAIRS = [{"Premise": f"p{n}", "my_guess": f"g{n}", "label": "xy"[n % 2]} for n in range(10)]
WORDS = [(f" word {n} ", f" answer {n} ") for n in range(30)]
FREE = """
source: {files: {all: a.csv}}
splits: {pool: all, evaluation: all}
free_answer: {column: label}
minimal: {input: "{{ text }}"}
"""


def headless(rows, **dialect):
    return delimited(rows[1:], rows[0], **dialect)


def typed(words):
    """What `lm_eval` makes of the words that follow --metadata in a shell."""
    parser = argparse.ArgumentParser()
    parser.add_argument("--metadata", nargs="+", action=MergeDictAction)
    return parser.parse_args(["--metadata", *shlex.split(words)]).metadata


@pytest.mark.parametrize("delimiter", ",;\t|")
@pytest.mark.parametrize(
    "rows",
    [ROWS, [(f"Well, {n}", "xy"[n % 2]) for n in range(40)], [("1", "2"), *items("12")]],
    ids=["awkward", "commas", "like_numbers"],
)
def test_a_file_with_no_header_keeps_every_row(tmp_path, rows, delimiter):
    path = put(tmp_path, "a.txt", headless(rows, delimiter=delimiter))
    assert everything(read_with(data=path, **NUMBERED)) == sorted(rows)


@pytest.mark.parametrize(
    ("content", "settings", "message"),
    [
        (headless(items()), {}, "icl_header=false"),
        (headless(items()), NUMBERED | {"header": True}, "row 1, .*'neg'.*icl_header=false"),
        (headless(items("12")), NUMBERED | {"header": True}, "icl_header=false"),
        (headless(items()), {"header": False}, "number from 1, as icl_text_column"),
        (headless(items()), NUMBERED | {"label_column": 3}, "there is no column 3"),
        (headless([*items(), ("a", "b", "neg")]), NUMBERED, "row 41, has 3 cells and most rows"),
        (delimited(items(), ("tweet", "class")), NUMBERED, "Leave out icl_header=false"),
        (delimited(), {"text_column": ["text", 1]}, "named twice"),
        (delimited(items("01")), {"label_words": {0: "no"}}, "no word for '1'"),
        (delimited(items("01")), {"label_words": {0: "no", 1: " "}}, "no word for '1'"),
        (delimited(), {"label_words": {0: "no"}, "answers": "free"}, "Keep one of them"),
        ("text,options,label\na,u|v,u\nb,u|w,w\n", {"answers": "free"}, "free and its options"),
        ("question,sentence,label\na,b,x\n", {}, r'icl_text_column=\["question", "sentence"\]'),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_settings_that_do_not_fit_the_file(tmp_path, content, settings, message):
    with pytest.raises(IclError, match=message):
        read_with(data=put(tmp_path, "a.csv", content), **settings)


def test_a_column_number_does_not_make_a_header_of_the_row_with_that_id(tmp_path):
    rows = [(n + 1, *row) for n, row in enumerate(items())]
    path = put(tmp_path, "a.csv", delimited(rows, ("id", "tweet", "polarity")))
    assert everything(read_with(data=path, text_column=2, label_column=3)) == sorted(items())


def test_free_answers_by_number_say_which_row_is_the_header(tmp_path, caplog):
    path = put(tmp_path, "a.csv", headless(WORDS))
    read_with(data=path, answers="free", text_column=1, label_column=2)
    assert "row 1, is read as the header. If it is an example, set icl_header=false" in caplog.text


def test_the_advised_list_puts_both_texts_in_the_prompt(run, tmp_path):
    path = put(tmp_path, "a.jsonl", json_lines(PAIRS))
    with pytest.raises(IclError) as refusal:
        read_with(data=path)
    advice = re.search("'icl_text_column=.*?'", str(refusal.value))[0]
    _, lm = run(TASK, {"icl_data": path} | typed(advice), num_fewshot=0)
    assert re.fullmatch(r"premise: p(\d)\nmy guess: g\1", lm.pairs[0][0])


def test_an_evaluation_file_words_its_texts_as_the_pool_does(tmp_path):
    pool = put(tmp_path, "a.jsonl", json_lines(PAIRS))
    held = put(tmp_path, "b.csv", "label,MY GUESS,premise\nx,g,p\n")
    dataset = read_with(data=pool, eval_data=held, text_column=[1, 2])
    assert dataset.evaluation[0].input == "premise: p\nmy guess: g"


def test_columns_without_names_give_a_bare_line_each(run, tmp_path):
    path = put(tmp_path, "a.csv", headless([tuple(row.values()) for row in PAIRS]))
    metadata = typed("icl_header=false icl_text_column=[2,1] icl_label_column=3")
    _, lm = run(TASK, {"icl_data": path} | metadata, num_fewshot=0)
    assert re.fullmatch(r"g(\d)\np\1", lm.pairs[0][0])


def test_label_words_give_the_examples_of_a_file_that_has_them(run, tmp_path, caplog):
    path = put(tmp_path, "a.csv", delimited(items("012")))
    words = """'icl_label_words={"0": "good", "1": "bad", 2: "bad", 3: "odd"}'"""
    record = run(TASK, typed(f"icl_data={path} {words}"))[0]["configs"][TASK]["metadata"]
    spelt = read_with(data=put(tmp_path, "b.csv", delimited(items(["good", "bad", "bad"]))))
    assert record["pool_sha256"] == spelt.record["pool_sha256"]
    assert "has '3', which no row has" in caplog.text
    assert "shown the labels" not in caplog.text


@pytest.mark.parametrize(("rows", "is_told"), [(40, True), (6, False)])
def test_a_stray_label_gets_a_warning(tmp_path, caplog, rows, is_told):
    read_with(data=put(tmp_path, "a.csv", delimited([*items(stop=rows), ("Unsure", "n/a")])))
    assert (f"row {rows + 2}, has the label 'n/a', which no other" in caplog.text) == is_told


def test_each_setting_in_the_manual_is_read_alike_by_both_commands():
    manual = (Path(__file__).parents[2] / "docs/own-data.md").read_text(encoding="utf-8")
    lines = re.findall(r"--metadata (.*)", manual)
    assert lines
    for line in lines:
        (word,) = shlex.split(line, comments=True)  # icl-eval takes no second
        assert parse_pairs("--metadata", word) == typed(shlex.quote(word))


@pytest.mark.parametrize(
    ("labels", "note"),
    [
        (["-1", "0", "1"], "shown the labels '-1', '0', '1'.*icl_label_words"),
        (["1.0", "2.0", "3.0", "4.0"], "shown the labels"),
        (["0.0", "0.13", "0.4", "0.875", "NA"], "looks continuous"),
        (["0", "0,13", "0,4", "0,875"], "looks continuous"),
        ([str(n) for n in range(25)], "looks continuous"),
        (["2024-01-02", "3 or more"], "'2024-01-02' are dates"),
        (["0", "some", "1 star"], "^$"),
    ],
)
def test_numbers_as_labels_are_kept_with_a_note(tmp_path, caplog, labels, note):
    dataset = read_with(data=put(tmp_path, "a.csv", delimited(items(labels, stop=100))))
    assert dataset.pool[0].options == tuple(sorted(labels))
    assert re.search(note, caplog.text)


@pytest.mark.parametrize("padded", ["pos ", " pos", "pos\t", "pos\N{NO-BREAK SPACE}", "pos\n"])
def test_space_around_a_label_makes_no_class(tmp_path, padded):
    path = put(tmp_path, "a.csv", delimited([*items(), ("last", padded)]))
    dataset = read_with(data=path)
    assert dataset.pool[0].options == ("neg", "pos")
    assert ("last", "pos") in everything(dataset)


def test_free_answers_from_a_table_and_from_a_yaml_file(tmp_path):
    table = read_with(data=put(tmp_path, "a.csv", delimited(WORDS)), answers="free")
    for dataset in (table, read_with(data=put(tmp_path, "a.yaml", FREE))):
        assert (dataset.kind, dataset.chance) == ("free_answer", {})
        assert dataset.describe()["free_answers"] is True
        assert Example("word 7", (), "answer 7") in (*dataset.pool, *dataset.evaluation)
        assert dataset.evaluation == table.evaluation
    assert "free_answers" not in read_with(data=put(tmp_path, "b.csv", delimited())).describe()


def test_a_manual_template_words_a_free_answer(tmp_path):
    put(tmp_path, "a.csv", delimited(WORDS))
    put(tmp_path, "a.yaml", FREE + 'manual: {input: "{{ input }}?", option: "It is {{ option }}"}')
    dataset = load_dataset(read_spec(tmp_path / "a.yaml"), None, "manual")
    assert ("word 7?", "It is answer 7") in everything(dataset)


def test_faults_of_free_answers(tmp_path):
    put(tmp_path, "a.csv", delimited([*WORDS, ("last", " ")]))
    with pytest.raises(IclError, match=r"row 32, .*no answer in column 'label'"):
        read_with(data=put(tmp_path, "a.yaml", FREE))
    with pytest.raises(IclError, match="give either label"):
        read_with(data=put(tmp_path, "a.yaml", FREE + "label: {column: label, values: [a, b]}"))


@pytest.mark.parametrize(
    "setting", [{"header": False}, {"answers": "free"}, {"label_words": {"0": "no"}}]
)
def test_settings_for_tables_are_refused_beside_a_yaml_file(tmp_path, setting):
    with pytest.raises(IclError, match=f"icl_{next(iter(setting))} has no effect"):
        read_with(data=put(tmp_path, "a.yaml", FREE), **setting)


def test_the_name_is_the_setting_or_the_yaml_files_or_the_stem(tmp_path):
    def name(data, **settings):
        return read_with(data=data, **settings).record["dataset_name"]

    put(tmp_path, "a.csv", delimited(WORDS))
    named = put(tmp_path, "b.yaml", FREE + "name: Reviews")
    assert name(
        put(tmp_path, "tickets.v2.csv.gz", gzip.compress(b"text,label\na,x\nb,y", mtime=0))
    ) == ("tickets.v2")
    assert name(put(tmp_path, "a.yml", FREE)) == "a"
    assert name(named) == "Reviews"
    assert name(named, data_name=2024) == "2024"


@pytest.mark.parametrize(
    ("word", "name"),
    [("data/a.jsonl", "a"), ("data/a.yaml", "a"), ("me/news-v1.5", "news-v1.5"), ("sst2", None)],
)
def test_words_that_name_own_data(word, name):
    assert (default_name(word) if is_own_data(word) else None) == name
