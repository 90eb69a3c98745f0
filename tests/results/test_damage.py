"""Option scores in a stored result, and the one test of whether a result is whole."""

import json
from base64 import b64decode, b64encode
from dataclasses import replace

import numpy as np
import pytest

from helpers.stored import accuracy, made_up, store_result
from icl_tasks.errors import IclError
from icl_tasks.protocol import metrics
from icl_tasks.protocol.settings import Role, Settings
from icl_tasks.results.reading import read_results
from icl_tasks.results.record import Record, role_of
from icl_tasks.results.result import Predictions
from icl_tasks.results.store import read_file


def with_option_scores(seeds=2, examples=20, classes=3):
    rng = np.random.default_rng(0)
    scores = rng.normal(-5, size=(seeds, examples, classes)).astype(np.float32)
    answers, predicted = np.tile(np.arange(examples) % classes, (seeds, 1)), scores.argmax(axis=2)
    losses = np.log(np.exp(scores).sum(axis=2)) - scores[:, range(examples), answers[0]]
    stated = {"log_loss": float(losses.mean())}
    for name, metric in (("acc", accuracy), ("macro_f1", metrics.macro_f1)):
        found = metric(answers, predicted)
        stated |= {name: found.mean, f"{name}_stderr": found.stderr, f"{name}_sd": found.sd}
    words = [[f"class number {n}" for n in range(classes)]] * seeds
    return replace(
        made_up(np.ones((seeds, examples), bool), classes=classes),
        scores=stated,
        predictions=Predictions(tuple(range(examples)), answers, predicted, scores, words),
        dtype="bfloat16",
    )


def test_many_classes_are_stored_exactly_in_under_10_mb(tmp_path):
    result = with_option_scores(seeds=5, examples=3080, classes=77)
    assert store_result(tmp_path, result).stat().st_size < 10**7
    (found,) = read_results([tmp_path], option_scores=True)
    np.testing.assert_equal(vars(found.predictions), vars(result.predictions))
    assert found.dtype == "bfloat16"
    assert read_results([tmp_path])[0].predictions.option_scores is None


def rescored(change):
    def edit(file):
        numbers = np.frombuffer(b64decode(file["predictions"]["option_scores"]), "<f4")
        file["predictions"]["option_scores"] = b64encode(change(numbers).tobytes()).decode()

    return edit


def setting(part, key, value):
    return lambda file: file[part].update({key: value})


@pytest.mark.parametrize(
    ("edit", "fault"),
    [
        *(
            (setting("scores", name + suffix, 0.987), f"give {name}{suffix} ")
            for name in ("acc", "macro_f1")
            for suffix in ("", "_stderr", "_sd")
        ),
        (setting("scores", "log_loss", 0.987), "give log_loss"),
        (lambda file: file["scores"].pop("macro_f1"), "it has no macro_f1"),
        (lambda file: file["record"].pop("dataset"), "dataset: Field required"),
        (setting("record", "variant", None), "names no variant"),
        (setting("record", "icl_seeds", [1]), "one row for each of its seeds"),
        (setting("record", "chance", {"acc": "half"}), "chance.acc"),
        (lambda file: file.update(k=-1), "its k is -1"),
        (setting("predictions", "label_words", [["a"], ["b"]]), "label words do not fit"),
        (setting("predictions", "option_scores", "not base64!"), "base64"),
        (rescored(lambda numbers: numbers[:-1]), "reshape"),
        (rescored(lambda numbers: numbers[:40]), "a class with no option score"),
        (rescored(np.negative), "not the option with the highest score"),
        (rescored(lambda numbers: numbers * np.float32("nan")), "not a number"),
    ],
)
def test_a_damaged_result_is_refused_with_its_fault(tmp_path, edit, fault):
    path = store_result(tmp_path, with_option_scores())
    file = json.loads(path.read_text())
    edit(file)
    path.write_text(json.dumps(file))
    with pytest.raises(IclError) as refusal:
        read_file(path)
    assert fault in str(refusal.value).removeprefix(str(path))


def test_a_record_is_written_as_it_was_read():
    fields = {"dataset": "a", "classes": None, "icl_seeds": [1], "icl_of_a_plugin": {"b": [2]}}
    assert Record(**fields).written() == fields
    assert role_of("icl_of_a_plugin") is Role.SETTING


def test_a_later_setting_is_recorded_only_away_from_its_default():
    read = set(Settings.model_fields)
    assert Settings(select="random", encoding=None).record(read) == Settings().record(read)
    assert not {"icl_select", "icl_encoding"} & Settings().record(read).keys()
    assert Settings(encoding="cp1251").record(read)["icl_encoding"] == "cp1251"
