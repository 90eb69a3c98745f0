"""The user's own data, described in a dataset YAML file."""

import datasets
import pytest

from helpers.own_files import LABELS, ROWS, TASK, delimited, everything, items, json_lines, put
from helpers.support import load_task
from icl_tasks.errors import IclError

YAML = """
source: {files: {all: rows.csv}}
splits: {pool: all, evaluation: all}
label: {column: Kind, values: [0, 007, NA, None, true]}
minimal:
  input: "Ticket: {{ ticket_text }}"
  options: [yes, no, 010, null, 1.0]
"""


@pytest.fixture
def described(tiny, tmp_path):
    put(tmp_path, "rows.csv", "Export\n" + delimited(header=("Ticket Text", "kind"), delimiter=";"))

    def load(text=YAML, name=TASK, **metadata):
        task = load_task(
            name, pretrained=tiny, icl_data=put(tmp_path, "own.yaml", text), **metadata
        )
        return task.setup.experiment.dataset

    return load


def test_a_dataset_yaml(described):
    words = dict(zip(LABELS, ["yes", "no", "010", "null", "1.0"], strict=True))
    assert everything(described()) == sorted((f"Ticket: {t}", words[label]) for t, label in ROWS)
    manual = described(name="icl_manual_gold_labels_custom").pool[0]
    assert (manual.input[:14], manual.options[0]) == ("Input: Ticket:", "Label: yes")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("splits:", "split:", "splits: Field required"),
        (", 1.0]", "]", "need 5 distinct entries"),
        ("{files: {all: rows.csv}}", "rows.csv", "source: write {hub"),
        ("pool: all", "pool: train", "no file for split 'train'"),
        ("ticket_text", "body", r"rows.csv, row 3, .*'body' is undefined.*'Ticket Text'"),
        ("None, true", "None, false", "row 23, .*label 'true'"),
        ("ticket_text }}", "ticket_text.__class__ }}", "unsafe"),
        ('"Ticket: {{ ticket_text }}"', "{{ text }} x", "not valid YAML"),
        ("{{ ticket_text }}", "{body}", r'minimal.input .*uses no column.*"\{\{ body \}\}"'),
        ("minimal:", "manual: {input: x, options: [a, b, c, d, e]}\nminimal:", "manual.input is"),
        ("ticket_text }}", "ticket_text }", "minimal.input is not Jinja"),
        ("minimal:", "drop: kind != 'NA'\nminimal:", "rows.csv has one class only"),
    ],
)
def test_a_faulty_yaml(described, old, new, message):
    with pytest.raises(IclError, match=message):
        described(YAML.replace(old, new))


def test_column_settings_beside_a_yaml_are_refused(described):
    with pytest.raises(IclError, match="icl_text_column has no effect"):
        described(icl_text_column="text")


TWO_FILES = """
source: {files: {train: a.csv, test: b.csv}}
splits: {pool: train, evaluation: test}
label: {column: label, values: [neg, pos, odd, rare]}
minimal: {input: "Ticket: {{ text }}", options: [bad, good, odd, rare]}
"""


@pytest.fixture
def two_files(described, tmp_path):
    def load(pool, evaluation, text=TWO_FILES):
        put(tmp_path, "a.csv", delimited(pool))
        put(tmp_path, "b.csv", delimited(evaluation))
        return described(text)

    return load


@pytest.mark.parametrize(
    ("pool", "message"),
    [
        (items(["pos"]), "a.csv has one class only"),
        (items(["odd", "rare"]), "with none in common"),
        ([*items(), (" ", "pos")], r"a.csv, row 42, .*no text in \['text'\]"),
    ],
)
def test_a_faulty_pool(two_files, pool, message):
    with pytest.raises(IclError, match=message):
        two_files(pool, items(start=40, stop=50))


def test_lacking_labels_are_reported(two_files, caplog):
    two_files(items(), items(["pos", "odd"], 37, 47))
    assert "5 of the 10 evaluation examples have a label that the pool lacks: 'odd'" in caplog.text


def test_an_optional_column_may_be_empty(two_files):
    text = TWO_FILES.replace("{{ text }}", "{{ label }}{% if text %}{{ text }}{% endif %}")
    assert two_files([("", "pos"), *items()], items(), text).pool[0].input == "Ticket: pos"


@pytest.mark.parametrize(("drop", "left"), [("kind == 0", 25), ("kind == '0'", 20)])
def test_a_drop_that_matches_no_row_is_reported(described, caplog, drop, left):
    assert len(everything(described(f"{YAML}drop: {drop}\n"))) == left
    assert ("matches no row" in caplog.text) == (left == 25)


ONE_FILE = "source: {files: {all: %s}}\nsplits: {pool: all, evaluation: all}\n"


def test_options_that_are_a_mapping_are_refused(described, tmp_path):
    records = [{"q": text, "choices": {"text": ["u", "v"], "label": "AB"}} for text, _ in ROWS]
    put(tmp_path, "a.jsonl", json_lines(records))
    text = ONE_FILE % "a.jsonl" + "choices: {options: %s, answer: 0}\nminimal: {input: '{{ q }}'}"
    assert described(text % "choices.text").pool[0].options == ("u", "v")
    with pytest.raises(IclError, match=r"row 1, .*a mapping with the keys \['text', 'label'\]"):
        described(text % "choices")
    with pytest.raises(IclError, match=r"manual.option .*\{\{ option \}\}"):
        described(text % "choices.text" + "\nmanual: {input: '{{ q }}', option: '{option}'}")


@pytest.mark.parametrize(
    ("names", "values"), [(["no", "yes"], "yes, no"), (["no", "yes"], "1, 0"), (["1", "2"], "2, 1")]
)
def test_values_may_be_class_names_or_numbers(described, tmp_path, names, values):
    rows = datasets.Dataset.from_dict({"text": ["a", "b"] * 10, "label": [1, 0] * 10})
    rows.cast_column("label", datasets.ClassLabel(names=names)).to_parquet(tmp_path / "a.parquet")
    text = ONE_FILE % "a.parquet" + f"label: {{column: label, values: [{values}]}}\n"
    dataset = described(text + "minimal: {input: '{{ text }}', options: [good, bad]}")
    assert set(everything(dataset)) == {("a", "good"), ("b", "bad")}
