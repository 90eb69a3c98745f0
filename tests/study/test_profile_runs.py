"""The preset `profile`, its datasets, and runs of it on each kind of model."""

import re
from collections import Counter

import pytest

import icl_tasks
from helpers.chat_server import choice, serve
from helpers.support import StandIn, load_task, write_csv
from icl_tasks.data.dataset import load_dataset
from icl_tasks.data.spec import dataset_specs, read_spec
from icl_tasks.errors import IclError
from icl_tasks.experiments.profile import COLUMNS, VERSION
from icl_tasks.harness.catalogue import find_task
from icl_tasks.results.redaction import digest
from icl_tasks.study.jobs import Overrides, jobs_of
from icl_tasks.study.model import ModelSpec
from icl_tasks.study.presets import read_presets

JOBS = jobs_of(read_presets(["profile"], ()), Overrides())
DATASETS = sorted({find_task(job.task).dataset for job in JOBS})
MADE_UP = [name for name in DATASETS if name.startswith("made_up")]
EFFECTS = [name for name, column in COLUMNS.items() if column.verdicts]


@pytest.fixture
def small(data_dir, tmp_path):
    metadata = {"icl_data_dir": data_dir, "icl_seeds": [1, 2, 3]}
    return {"limit": 8, "num_fewshot": 4, "metadata": metadata, "output_path": tmp_path}


def test_a_change_to_the_suite_needs_a_new_version():
    tasks = [(job.task, job.k, job.limit, job.metadata) for job in JOBS]
    data = [dataset_specs()[name].published.model_dump() for name in DATASETS]
    assert {VERSION: digest([tasks, data, [*COLUMNS]])[:12]} == {1: "a6a3ff83ebd9"}


@pytest.mark.parametrize("name", [name for name in DATASETS if name not in MADE_UP])
def test_the_examples_of_the_profile_have_equal_classes(name, data_dir, tiny):
    task = load_task(f"icl_gold_labels_{name}", pretrained=tiny, icl_data_dir=data_dir)
    docs = task.test_docs()[:48]
    counts = Counter(doc["answer"] for doc in docs)
    assert counts == dict.fromkeys(docs[0]["options"], 48 // len(docs[0]["options"]))


@pytest.mark.parametrize("name", MADE_UP)
def test_no_input_tells_the_answer_of_a_made_up_task(name):
    dataset = load_dataset(dataset_specs()[name], None)
    examples = [*dataset.pool, *dataset.evaluation]
    shown = {word for example in examples for word in example.input.split()}
    assert all({*example.answer.split()} - shown for example in examples)
    assert len({example.input for example in examples}) == len(examples)
    assert dataset.record["data_as_published"]


def test_a_users_dataset_can_be_balanced_unless_a_class_is_absent(tmp_path):
    rows = [(f"text {n}", "abb"[n % 3]) for n in range(60)]

    def load(values, step=1):
        for name, part in (("a", rows[:45]), ("b", rows[45:])):
            write_csv(tmp_path / f"{name}{step}.csv", [("text", "label"), *part[::step]])
        (path := tmp_path / f"{len(values)}.yaml").write_text(
            f"source: {{files: {{a: a{step}.csv, b: b{step}.csv}}}}\n"
            "splits: {pool: a, evaluation: b}\n"
            f"label: {{column: label, values: {values}, balanced: true}}\n"
            f"minimal: {{input: '{{{{ text }}}}', options: {values}}}"
        )
        return load_dataset(read_spec(path), None)

    dataset = load(["a", "b"])
    assert "".join(e.answer for e in (*dataset.pool, *dataset.evaluation)) == "ab" * 20
    backwards = load(["a", "b"], step=-1)
    assert (backwards.pool, backwards.evaluation) == (dataset.pool, dataset.evaluation)
    with pytest.raises(IclError, match="no example of 'c'"):
        load(["a", "b", "c"])


def test_a_model_that_ignores_the_input_has_no_effect_at_all(small, tiny, monkeypatch):
    lm = StandIn(tiny, lambda pair, scored: -len(scored) * (1 + ord(pair[1][-1])))
    monkeypatch.setattr(ModelSpec, "load", lambda _: lm)
    results = icl_tasks.run("profile", model_args={"pretrained": tiny}, **small)
    (row,) = results.profile.to_dict("records")
    assert [row[name] for name in COLUMNS] == pytest.approx([1 / 3] + [0] * 7)
    assert all(row[f"{name}_low"] < 0 < row[f"{name}_high"] for name in EFFECTS)
    assert (row["method"], row["condition"], row["seeds"]) == ("direct", "", 3)


def test_a_chat_api_writes_its_answers_with_no_further_flag(small, tiny, tokenizer, monkeypatch):
    def respond(asked, _):
        options = re.search(r"nothing else: (\w+)", asked["messages"][0]["content"])
        return choice(options[1] if options else "pika")

    for server in serve(monkeypatch, tiny, tokenizer):
        server.respond = respond
        arguments = {"model": "m", "base_url": f"{server.url}/chat/completions"}
        results = icl_tasks.run(
            "profile", model="local-chat-completions", model_args=arguments, **small | {"limit": 4}
        )
    (row,) = results.profile.to_dict("records")
    assert [row[name] for name in COLUMNS] == pytest.approx([1 / 3] + [0] * 7)
    assert (row["method"], row["condition"]) == ("generate", "chat")
