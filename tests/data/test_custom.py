"""The user's own data: its split, its columns and its options."""

import json

import pytest

from helpers.own_files import (
    LABELS,
    RECORDS,
    ROWS,
    TASK,
    delimited,
    everything,
    items,
    json_lines,
    put,
    read,
)
from helpers.support import load_task, write_csv, write_sst2
from icl_tasks.errors import IclError


def test_the_split_keeps_evaluation_inputs_out_of_the_pool(tmp_path):
    rows = [(form.format(n), "ab"[n % 2]) for form in ("text {}", "TEXT  {}") for n in range(50)]
    dataset = read(put(tmp_path, "a.csv", delimited(rows)))
    pool, evaluation = ({e.input.split()[1] for e in s} for s in (dataset.pool, dataset.evaluation))
    assert (len(dataset.pool), len(dataset.evaluation)) == (80, 20)
    assert not pool & evaluation


def test_an_evaluation_file_is_used_whole(tmp_path):
    pool, held = (
        put(tmp_path, "a.csv", delimited(ROWS[:20])),
        put(tmp_path, "b.jsonl", json_lines(RECORDS[18:])),
    )
    dataset = read(pool, held)
    assert (len(dataset.pool), len(dataset.evaluation)) == (20, 7)
    assert dataset.pool[0].options == tuple(LABELS)


def test_named_columns_and_the_record(run, tmp_path):
    rows = [("ignored", *row, "x") for row in ROWS]
    path = put(
        tmp_path, "a.csv", "A title\n" + delimited(rows, ("text", "Ticket Body", "2024", "label"))
    )
    metadata = {"icl_data": path, "icl_text_column": "ticket_body", "icl_label_column": 2024}
    record = run(TASK, metadata)[0]["configs"][TASK]["metadata"]
    assert (record["icl_data"], record["dataset_columns"]) == (path, ["Ticket Body", "2024"])
    assert record["icl_max_input_tokens"] is None
    assert record["pool_sha256"] == read(put(tmp_path, "b.csv", delimited())).record["pool_sha256"]


def test_a_guess_that_passes_over_columns_says_so(tmp_path, caplog):
    read(
        put(
            tmp_path,
            "a.csv",
            delimited([(*r, "x") for r in ROWS], ("question", "label", "context")),
        )
    )
    assert "['context'] go unused" in caplog.text


def test_a_changed_file_is_read_again(tmp_path):
    sizes = [len(read(put(tmp_path, "a.csv", delimited(ROWS[:n]))).pool) for n in (10, 20)]
    assert sizes == [8, 16]


def test_a_hub_id(tiny, tmp_path):
    write_sst2(tmp_path, [f"text {n}" for n in range(20)], [0, 1] * 10)
    task = load_task(TASK, pretrained=tiny, icl_data="nyu-mll/glue:sst2", icl_data_dir=tmp_path)
    dataset = task.setup.experiment.dataset
    assert (len(dataset.pool), len(dataset.evaluation), dataset.pool[0].options) == (
        20,
        20,
        ("0", "1"),
    )


def test_real_hub_datasets(tiny, data_dir):
    def load(name):
        task = load_task(TASK, pretrained=tiny, icl_data=name, icl_data_dir=data_dir)
        return task.setup.experiment.dataset

    assert load("cardiffnlp/tweet_eval:stance_atheism").pool[0].options == (
        "against",
        "favor",
        "none",
    )
    arc = load("allenai/ai2_arc:ARC-Challenge")
    assert arc.evaluation[0].answer == "Record the details of the investigation."
    with pytest.raises(IclError, match=r"several configs.*nyu-mll/glue:CONFIG.*mrpc"):
        load("nyu-mll/glue")


QUESTIONS = [
    (f"Q{n}", [f"{word} {n}" for word in ("red", "green", "blue")], n % 3) for n in range(25)
]


@pytest.mark.parametrize("listed", [json.dumps, str, "|".join])
@pytest.mark.parametrize(
    "label", [lambda o, i: o[i], lambda o, i: "ABC"[i], lambda o, i: i, lambda o, i: i + 1]
)
def test_multiple_choice(tmp_path, listed, label):
    rows = [(question, listed(options), label(options, i)) for question, options, i in QUESTIONS]
    dataset = read(put(tmp_path, "a.csv", delimited(rows, ("question", "choices", "answer"))))
    assert everything(dataset) == sorted((q, options[i]) for q, options, i in QUESTIONS)
    assert not dataset.classification


def test_multiple_choice_refuses_what_needs_classes(run, tmp_path):
    records = [
        {"input": q, "options": options, "output": options[i]} for q, options, i in QUESTIONS
    ]
    metadata = {"icl_data": put(tmp_path, "a.jsonl", json_lines(records))}
    (context, _), *_ = run("icl_manual_random_labels_custom", metadata)[1].pairs
    assert context.count("The question is: Q") == context.count("The answer is: ") + 1 == 17
    with pytest.raises(IclError, match="permuted_labels is for classification"):
        run("icl_permuted_labels_custom", metadata)
    with pytest.raises(IclError, match="is multiple choice"):
        run(TASK, metadata | {"icl_calibration": "contextual"})


def test_metaicl_files_keep_their_order_of_options(tmp_path):
    options = ["true", "false", "unused"]
    records = [
        {"task": "t", "input": f"a [SEP] {n}", "output": options[n % 2], "options": options}
        for n in range(16)
    ]
    train, test = (put(tmp_path, f"{n}.jsonl", json_lines(records)) for n in ("train", "test"))
    dataset = read(train, test)
    assert (dataset.classification, dataset.pool[0].options) == (True, tuple(options))
    assert dataset.label_shares == (0.5, 0.5, 0)


def test_many_shot_is_limited_by_pool_and_window_alone(run, tmp_path):
    rows = [("text", "label"), *((f"t{n}", "ab"[n % 2]) for n in range(5000))]
    metadata = {"icl_data": write_csv(tmp_path / "a.csv", rows), "icl_seeds": 1}
    used = [
        run(TASK, metadata | {"max_length": window}, num_fewshot=4000, limit=1)[0]["results"][TASK]
        for window in (10**5, 1000)
    ]
    assert used[0]["k_used,none"] == 4000
    assert 50 < used[1]["k_used,none"] < 200


def test_evaluation_labels_that_the_pool_lacks_are_reported(tmp_path, caplog):
    pool = put(tmp_path, "a.csv", delimited(items()))
    read(pool, put(tmp_path, "b.csv", delimited(items(("neg", "good"), 40, 50))))
    assert "5 of the 10 evaluation examples have a label that the pool lacks: 'good'" in caplog.text


def test_a_metaicl_draw_of_one_class_is_read(tmp_path, caplog):
    def write(name, rows):
        records = [{"input": t, "output": label, "options": ["neg", "pos"]} for t, label in rows]
        return put(tmp_path, name, json_lines(records))

    dataset = read(write("a.jsonl", items(["pos"])), write("b.jsonl", items(start=40, stop=50)))
    assert dataset.label_shares == (0, 1)
    assert "the pool lacks: 'neg'" in caplog.text


@pytest.mark.parametrize(
    ("header", "recorded"),
    [(("text", "Category", "output"), None), (("text", "label", "note"), ["text", "label"])],
)
def test_an_evaluation_file_uses_the_pools_columns(tmp_path, caplog, header, recorded):
    pool, rows = delimited(items(), ("text", "category")), items(start=40, stop=50)
    held = delimited([(*row, "pos") for row in rows], header)
    dataset = read(put(tmp_path, "a.csv", pool), put(tmp_path, "b.csv", held))
    assert [(e.input, e.answer) for e in dataset.evaluation] == rows
    assert dataset.record.get("evaluation_columns") == recorded
    assert ("['note'] go unused" in caplog.text) == bool(recorded)
