"""Rows that list several right answers."""

import json
from dataclasses import replace

import pandas as pd
import pytest
from typer.testing import CliRunner

import icl_tasks
from helpers.own_files import TASK, delimited, items, json_lines, put, read_with
from helpers.support import StandIn, evaluate
from helpers.words import Writer
from icl_tasks.cli.main import app
from icl_tasks.errors import IclError
from icl_tasks.study.model import ModelSpec

LISTS = {f"q{n}": [f"Town {n}", f"city {n}", f"city {n} again"][: 3 - n % 3] for n in range(60)}
RECORDS = [{"question": question, "answer": answers} for question, answers in LISTS.items()]


@pytest.fixture
def path(tmp_path):
    return put(tmp_path, "a.jsonl", json_lines(RECORDS))


def answers_of(dataset):
    return {e.input: list(e.answers) for e in (*dataset.pool, *dataset.evaluation)}


class KnowsTheLast(StandIn):
    """Each query's last answer is the greedy one, at a cost of 2 nats. The others cost 9."""

    def _loglikelihood_tokens(self, requests, **_):
        self.seen += requests
        asked = ((context.split()[-2], text.strip()) for (context, text), *_ in requests)
        return [(-2.0, True) if LISTS[q][-1] == text else (-9.0, False) for q, text in asked]

    def loglikelihood_by_block(self, requests):
        return [[(-9.0, False), reply] for reply in self.loglikelihood(requests)]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.jsonl", json_lines(RECORDS)),
        (
            "a.json",
            json.dumps([{"q": q, "answers": a if a[1:] else a[0]} for q, a in LISTS.items()]),
        ),
        ("a.parquet", pd.DataFrame(RECORDS).to_parquet()),
        ("a.csv", delimited(LISTS.items(), ("question", "answers"))),
    ],
    ids=lambda value: value if len(value) < 10 else "",
)
def test_lists_are_free_answers(tmp_path, name, content):
    dataset = read_with(data=put(tmp_path, name, content))
    assert (dataset.kind, answers_of(dataset)) == ("free_answer", LISTS)


@pytest.mark.parametrize(
    ("column", "rows"),
    [
        ("answer", items([["A", "C"], ["B"]])),
        *((n, LISTS.items()) for n in ("tags", "output", "target")),
    ],
    ids=["they recur", "tags", "entities", "tokens"],
)
def test_lists_that_may_be_no_alternatives_need_the_setting(tmp_path, column, rows):
    path = put(tmp_path, "a.jsonl", json_lines({"text": a, column: b} for a, b in rows))
    with pytest.raises(IclError, match=r"row 1, .*multi-label.*icl_answers=free"):
        read_with(data=path)
    assert answers_of(read_with(data=path, answers="free")) == dict(rows)


@pytest.mark.parametrize("column", ["correct", "gold", "label_id", "answerIndex"])
@pytest.mark.parametrize("suffix", ["jsonl", "csv"])
def test_answers_beside_the_place_of_the_right_one_are_options(tmp_path, column, suffix):
    rows = [(f"q{n}", [f"red {n}", f"tan {n}"], n % 2) for n in range(30)]
    header = ("question", "answers", column)
    records = (dict(zip(header, row, strict=True)) for row in rows)
    content = delimited(rows, header) if suffix == "csv" else json_lines(records)
    path = put(tmp_path, f"a.{suffix}", content)
    with pytest.raises(IclError, match=r"icl_answers=free.*icl_options_column=answers\."):
        read_with(data=path)
    dataset = read_with(data=path, options_column="answers")
    assert answers_of(dataset) == {question: [options[i]] for question, options, i in rows}


def test_a_list_as_text_may_be_the_answer_itself(tmp_path):
    def load(column):
        content = delimited(LISTS.items(), ("question", column))
        return answers_of(read_with(data=put(tmp_path, f"{column}.csv", content), answers="free"))

    with pytest.raises(IclError, match=r"to 'answers'.*to 'output'"):
        load("answer")
    assert load("answers") == LISTS
    assert load("output") == {question: [str(answers)] for question, answers in LISTS.items()}


@pytest.mark.parametrize("answers", [[], ["a", " "], ["a", None], [["a"]], [{"text": "a"}], None])
def test_a_faulty_list_names_its_row(tmp_path, answers):
    records = [*RECORDS, {"question": "last", "answer": answers}]
    with pytest.raises(IclError, match="row 61, has "):
        read_with(data=put(tmp_path, "a.jsonl", json_lines(records)))


@pytest.mark.parametrize("text", ["['a' 'b']", "['it's', 'b']"])
def test_a_faulty_list_as_text_names_its_row(tmp_path, text):
    content = delimited([*LISTS.items(), ("last", text)], ("question", "answers"))
    with pytest.raises(IclError, match=r"row 62, .*no whole list"):
        read_with(data=put(tmp_path, "a.csv", content))


def test_every_answer_is_in_the_hash_and_none_outlives_the_first(tmp_path, path):
    dataset = read_with(data=path)
    fewer = [row | {"answer": row["answer"][:2]} for row in RECORDS]
    other = read_with(data=put(tmp_path, "b.jsonl", json_lines(fewer)))
    assert dataset.record["evaluation_sha256"] != other.record["evaluation_sha256"]
    assert {replace(row, answer="other").answers for row in dataset.pool} == {("other",)}


@pytest.mark.parametrize(
    "task",
    [
        TASK,
        "icl_random_labels_custom",
        "icl_manual_gold_labels_custom",
        "icl_curve_gold_labels_custom",
    ],
)
def test_direct_scoring_takes_any_answer_and_shows_the_first(tiny, path, task):
    lm = KnowsTheLast(tiny)
    output = evaluate(lm, task, {"pretrained": tiny, "icl_data": path}, num_fewshot=4, limit=6)
    scores = output["results"][task]
    assert (scores["acc,none"], scores["log_loss,none"]) == (1, 2)
    assert any("A: Town" in context for context, _ in lm.pairs)
    assert not any("city" in context for context, _ in lm.pairs)


@pytest.mark.parametrize(("reply", "accuracy"), [("{}", 1), ("**{}**.", 1), ("not {}", 0)])
def test_a_reply_may_be_any_answer(tiny, path, reply, accuracy):
    lm = Writer(tiny, lambda request: reply.format(LISTS[request.doc["input"]][-1]))
    task = f"{TASK}_generate"
    output = evaluate(lm, task, {"pretrained": tiny, "icl_data": path}, num_fewshot=2)
    assert output["results"][task]["acc,none"] == accuracy


def test_a_study_stores_grows_and_reports_them(tiny, path, tmp_path, monkeypatch):
    monkeypatch.setattr(ModelSpec, "load", lambda _: KnowsTheLast(tiny))
    flags = {"datasets": path, "variants": "gold_labels", "model_args": {"pretrained": tiny}}
    for limit in (1, 12):
        icl_tasks.run(**flags, num_fewshot=2, limit=limit, output_path=tmp_path / "runs")
    predictions = icl_tasks.load(tmp_path / "runs").predictions
    assert predictions.correct.all()
    assert set(predictions.answer) == {e.answer for e in read_with(data=path).evaluation}


def test_a_task_vector_is_judged_by_any_answer(tiny, path):
    task, metadata = "icl_task_vector_custom", {"pretrained": tiny, "icl_data": path}
    scores = evaluate(KnowsTheLast(tiny), task, metadata, num_fewshot=2)["results"][task]
    assert [scores[f"{name},none"] for name in ("acc", "log_loss", "acc_layer_0")] == [1, 2, 0]


def test_a_reply_that_fits_two_spellings_is_right(tiny, tmp_path):
    records = [{"question": f"q{n}", "answer": [f"Town {n}", f"town {n}"]} for n in range(30)]
    metadata = {"pretrained": tiny, "icl_data": put(tmp_path, "a.jsonl", json_lines(records))}
    lm, task = Writer(tiny, lambda request: request.doc["answer"] + "."), f"{TASK}_generate"
    assert evaluate(lm, task, metadata, num_fewshot=2)["results"][task]["acc,none"] == 1
    lm = Writer(tiny, lambda request: request.doc["answer"].upper())
    assert evaluate(lm, task, metadata, num_fewshot=2)["results"][task]["acc,none"] == 1


def test_a_wrong_label_is_none_of_the_right_answers(run, tmp_path):
    rows = items([["car", "auto"], ["auto", "car"], ["bus"]])
    path = put(tmp_path, "a.jsonl", json_lines({"text": a, "answer": b} for a, b in rows))
    _, lm = run("icl_correct0_custom", {"icl_data": path, "icl_answers": "free"})
    shown = [demo[3:].split("\nA: ") for c, _ in lm.pairs for demo in c.split("\n\n\n")[:-1]]
    assert len(shown) >= 16
    assert not any(answer in dict(rows)[text] for text, answer in shown)


@pytest.mark.parametrize(
    ("task", "text"), [(TASK, "1' after ...'"), (f"{TASK}_generate", " or 'city 1'")]
)
def test_show_has_every_answer(tiny, tmp_path, task, text):
    records = [{"question": f"q{n}", "answer": ["Town", "city 1"]} for n in range(30)]
    metadata = f"icl_data={put(tmp_path, 'a.jsonl', json_lines(records))},icl_answers=free"
    words = ["show", task, "--model_args", f"pretrained={tiny}", "--metadata", metadata]
    output = CliRunner().invoke(app, words).output
    assert text in output
    assert output.count("(correct)") == (2 if task == TASK else 0)
