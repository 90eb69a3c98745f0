"""Stored results, plain folders, and the identity of a model."""

import json
import re
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
from lm_eval.utils import sanitize_model_name

from helpers.stored import made_up, store_result, write_lm_eval
from icl_tasks.errors import IclError
from icl_tasks.results.identity import default_name, model_identity
from icl_tasks.results.reading import read_results
from icl_tasks.results.redaction import scrub
from icl_tasks.results.result import Array, Predictions
from icl_tasks.results.samples import predictions_of
from icl_tasks.results.store import read_file
from icl_tasks.study.weights import identify_weights

RESULT = made_up(np.random.default_rng(0).random((3, 10)) < 0.7)
PERFECT = made_up(np.ones((3, 10), bool))


def assert_same(found, expected):
    assert replace(found, predictions=None, source=0) == replace(
        expected, predictions=None, source=0
    )
    np.testing.assert_equal(vars(found.predictions), vars(expected.predictions))


@pytest.mark.parametrize("write", [store_result, write_lm_eval])
def test_a_result_comes_back_as_it_was(tmp_path, write):
    write(tmp_path / "deep" / "down", RESULT)
    (found,) = read_results([tmp_path, tmp_path / "deep"])
    assert_same(found, RESULT)


@pytest.mark.parametrize("shape", [(1, 1), (1, 7), (4, 1), (3, 50)])
@pytest.mark.parametrize("classes", [2, 10, 11, 200])
@pytest.mark.parametrize("indent", [False, True])
def test_tables_come_back_whatever_their_digits_and_spacing(tmp_path, shape, classes, indent):
    answers, predicted = np.random.default_rng(0).integers(classes, size=(2, *shape))
    decoy = {"answers": [[1]], "predicted": [[1]], "label_words": None}
    result = replace(
        made_up(answers == predicted).with_record(decoy=decoy, classes=None),
        predictions=Predictions(tuple(range(shape[1])), answers, predicted),
        scores={"acc": np.mean(answers == predicted)},
    )
    path = store_result(tmp_path, result)
    if indent:
        path.write_text(json.dumps(json.loads(path.read_text()), indent=1))
    assert_same(found := read_file(path), result)
    assert found.predictions.answers.dtype == found.predictions.predicted.dtype == np.int32


@pytest.mark.parametrize("rows", ["[1,1],[1,1,1,1]", "[1,1,1],[1,1,1],", "[1,1,1],[1,,11]"])
def test_rows_with_as_many_digits_as_a_table_are_no_table(tmp_path, rows):
    path = store_result(tmp_path, made_up(np.ones((2, 3), bool)))
    tables = f'"answers":[{rows}],"predicted":[{rows}],'
    path.write_text(re.sub(r'"answers":.*?(?="label_words")', tables, path.read_text()))
    with pytest.raises(IclError, match=r"not a table|Invalid JSON"):
        read_file(path)


def test_the_arrays_of_a_method_that_is_not_installed_come_back(tmp_path):
    axes, values = ("depth", "walk", "layer"), np.random.default_rng(0).random((3, 10, 4))
    tables = replace(RESULT.predictions, axes=axes[:2], arrays={"lens": Array(axes, values)})
    result = replace(RESULT, predictions=tables).with_record(method="lens", icl_seeds=())
    store_result(tmp_path, result)
    assert_same(*read_results([tmp_path]), result)


def test_the_hidden_folder_that_the_harness_makes_for_a_relative_path_is_read(tmp_path):
    write_lm_eval(tmp_path / sanitize_model_name("./step1"), RESULT)
    write_lm_eval(tmp_path / ".ipynb_checkpoints", made_up([[1, 0]], "rte"))
    (found,) = read_results([tmp_path])
    assert_same(found, RESULT)


def test_of_repeated_runs_the_latest_counts_and_other_settings_stay(tmp_path):
    write_lm_eval(tmp_path / "a", RESULT, day=2)
    write_lm_eval(tmp_path / "b", PERFECT, day=1)
    write_lm_eval(tmp_path / "c", made_up(np.ones((3, 8), bool)), day=3)
    latest, shorter = read_results([tmp_path])
    assert_same(latest, RESULT)
    assert shorter.example_count == 8


@pytest.mark.parametrize("logged", [True, False], ids=["with samples", "without"])
def test_old_runs_of_other_seeds_are_one_with_the_scores_that_follow(tmp_path, logged):
    right = RESULT.predictions.answers == RESULT.predictions.predicted
    for day, (seeds, k_used) in enumerate((([0, 1], 16), ([2], 10)), start=1):
        piece = made_up(right[seeds], icl_seeds=seeds)
        extra = {"k_used": k_used, "log_loss": 1, "log_loss_stderr": 0.1}
        _, samples = write_lm_eval(tmp_path, replace(piece, scores=piece.scores | extra), day)
        if not logged:
            samples.unlink()
    (whole,) = read_results([tmp_path])
    expected = {k: v for k, v in RESULT.scores.items() if logged or k in ("acc", "macro_f1")}
    assert whole.scores == pytest.approx(expected | {"k_used": 14, "log_loss": 1})
    assert (whole.record.icl_seeds, len(whole.parts)) == ((0, 1, 2), 2)


def test_a_joined_result_lacks_a_score_that_one_of_its_runs_lacks(tmp_path):
    for seed, extra in enumerate(({}, {"log_loss": 1, "ties": 0.5})):
        piece = made_up([[1, 0]], icl_seeds=[seed])
        write_lm_eval(tmp_path, replace(piece, scores=piece.scores | {"k_used": 16} | extra), seed)
    (whole,) = read_results([tmp_path])
    assert (whole.scores.get("log_loss"), whole.scores["ties"]) == (None, 0.25)


def test_runs_under_two_chat_templates_are_not_joined(tmp_path):
    for seed, template in enumerate("ab"):
        result = made_up([[1, 0]], icl_seeds=[seed], chat_template_sha256=template)
        write_lm_eval(tmp_path, result, seed)
    assert [result.record.icl_seeds for result in read_results([tmp_path])] == [(0,), (1,)]


def test_every_damaged_file_is_named(tmp_path):
    def edited(dataset, old, new):
        file = store_result(tmp_path, made_up(np.ones((2, 4), bool), dataset))
        file.write_text(file.read_text().replace(old, new, 1))
        return file

    results, _ = write_lm_eval(tmp_path / "a", RESULT)
    _, samples = write_lm_eval(tmp_path / "b", RESULT)
    results.write_text(results.read_text()[:50])
    samples.write_text(samples.read_text().partition("\n")[2])
    faults = {
        edited("a", "}}\n", ""): "Invalid JSON",
        edited("b", '"version":3', '"version":4'): "it is in format version 4",
        edited("c", '"predicted":[[0', '"predicted":[[1'): "its predictions give acc 0.8750",
        edited("d", '"predicted":[[0,', '"predicted":[['): "",
        edited("e", '"acc":1.0', '"acc":NaN'): "scores.acc",
        results: "JSONDecodeError",
        samples: "ValueError: it has 9 examples, 9 of them distinct, and not 10",
    }
    with pytest.raises(IclError) as caught:
        read_results([tmp_path])
    assert [file for file, why in faults.items() if f"{file}: {why}" not in str(caught.value)] == []
    with pytest.raises(IclError, match="Cannot read the folder"):
        read_results([tmp_path / "nowhere"])


def test_a_reader_never_sees_half_of_what_two_writers_write(tmp_path):
    def write_and_read(result):
        store_result(tmp_path, result)
        return read_results([tmp_path])

    with ThreadPoolExecutor(4) as pool:
        seen = {
            found.scores["acc"] for (found,) in pool.map(write_and_read, [RESULT, PERFECT] * 10)
        }
    assert seen <= {RESULT.scores["acc"], 1}


def test_a_plain_run_joins_a_stored_model_only_if_it_can_be_no_other(tmp_path):
    def stored(commit):
        identity = model_identity("hf-icl", {"pretrained": "mine"}, {"pretrained": commit})
        store_result(tmp_path, replace(made_up([[1, 0]], commit), model_identity=identity))

    def model_count():
        return len({result.model for result in read_results([tmp_path])})

    write_lm_eval(tmp_path / "offline", RESULT)
    stored("a")
    assert model_count() == 1
    write_lm_eval(tmp_path / "online", PERFECT, model_sha="b")
    assert model_count() == 3


def test_a_run_of_lm_eval_takes_the_name_of_its_own_condition(tmp_path):
    def stored(name, **settings):
        store_result(tmp_path, replace(made_up([[1, 0]], "rte", **settings), model=name))

    write_lm_eval(tmp_path / "theirs", RESULT)
    stored("the chat run", chat_template_sha256="a")
    assert [r.model for r in read_results([tmp_path])] == ["mine", "the chat run"]
    stored("plain")
    assert [r.model for r in read_results([tmp_path])] == ["plain", "plain", "the chat run"]


def test_samples_of_format_1_give_places_among_the_options_whatever_their_words():
    def samples(*rows):
        options = ["b", "a", "c"]
        return [
            {"doc_id": n, "doc": {"options": options, "answer": answer}, "acc_stderr": [pair]}
            for n, (answer, pair) in enumerate(rows)
        ]

    plain = predictions_of(samples(("a", ("a", "c")), ("b", ("b", "a"))), RESULT.record)
    reworded = predictions_of(samples(("a", ("X", "Z")), ("b", ("Y", "X"))), RESULT.record)
    for found in (plain, reworded):
        assert (found.answers.tolist(), found.predicted.tolist()) == ([[1, 0]], [[2, 1]])


@pytest.mark.parametrize(
    ("back_end", "arguments", "name"),
    [
        ("hf-icl", {"pretrained": "gpt2", "revision": "main", "batch_size": 8}, "gpt2"),
        ("hf", {"pretrained": "me/base", "revision": 1000, "peft": "/a/b/c"}, "me/base@1000+b/c"),
        ("metaicl", {"checkpoint": "metaicl", "setting": "qa_to_qa"}, "metaicl (setting=qa_to_qa)"),
        ("moattn", {"pretrained": "gpt2", "eta": 0.5}, "gpt2 (moattn, eta=0.5)"),
        ("hf", {"pretrained": "gpt2", "add_bos_token": False}, "gpt2 (add_bos_token=False)"),
    ],
)
def test_default_names_tell_models_of_one_base_apart(back_end, arguments, name):
    assert default_name(model_identity(back_end, arguments, {})) == name


def served(secret, path="v1", tenant="a"):
    return {
        "model": "m",
        "token": f"{secret}-1",
        "base_url": f"http://me:{secret}-2@localhost:1/{path}?api-key={secret}-3&x=y",
        "header": {"Authorization": f"Bearer {secret}-4", "X-Tenant": tenant},
        "nested": [{"aws_secret_access_key": f"{secret}-5", "password": f"{secret}-6"}],
    }


def test_secrets_are_neither_stored_nor_part_of_the_identity(monkeypatch):
    def identity(*words, **parts):
        return model_identity("local-completions", served(*words, **parts), {})

    assert "SECRET" not in json.dumps(identity("SECRET", "SECRET", "SECRET"))
    assert identity("SECRET") == identity("renewed")
    assert identity("SECRET", path="v2") != identity("SECRET") != identity("SECRET", tenant="b")
    monkeypatch.setenv("OPENAI_API_KEY", "SECRET-7")
    message = " ".join(f"SECRET-{n}" for n in range(1, 8))
    assert scrub(f"401: {message}", served("SECRET")) == "401:" + " ***" * 7


def test_weights_follow_a_moved_revision_an_adapter_and_a_checkpoint_file(tmp_path):
    repository = tmp_path / "models--me--base"
    (tmp_path / "lora").mkdir()
    arguments = {"pretrained": "me/base", "cache_dir": str(tmp_path), "local_files_only": True}
    arguments |= {"peft": tmp_path / "lora", "checkpoint": tmp_path / "model.pt"}
    found = []
    for commit in ("a" * 40, "b" * 40):
        for file in (repository / "refs/main", repository / "snapshots" / commit / "config.json"):
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_text(commit)
        for file in ("lora/adapter_model.safetensors", "model.pt"):
            (tmp_path / file).write_text(commit + "x" * len(found))
        found.append(identify_weights(arguments))
        assert found[-1]["pretrained"] == commit
    assert all(found[0][key] != found[1][key] for key in ("peft", "checkpoint"))


def test_an_adapter_given_as_the_model_follows_its_base(tmp_path):
    base, found = tmp_path / "base", []
    base.mkdir()
    config = json.dumps({"base_model_name_or_path": str(base)})
    (tmp_path / "adapter_config.json").write_text(config)
    for weights in ("old", "newer"):
        (base / "model.safetensors").write_text(weights)
        found.append(identify_weights({"pretrained": tmp_path}))
    assert found[0] != found[1]
