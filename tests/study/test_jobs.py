"""The tasks that a study's own files and conditions make, and the names that it refuses."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from icl_tasks.errors import IclError
from icl_tasks.harness.registration import register
from icl_tasks.study.jobs import Overrides, jobs_of
from icl_tasks.study.model import ChatFlags
from icl_tasks.study.model_list import models_of
from icl_tasks.study.presets import ModelEntry, read_presets

MISTYPED = {
    "quik": "no preset",
    "lost.yaml": "lost.yaml",
    "quick --datasets sst3": "no dataset",
    "quick --datasets lost.csv": "no file lost.csv",
    "quick --datasets custom --metadata icl_data=lost.csv": "no file lost.csv",
    "quick --variants gold": "no variant",
    "quick --variants dual_ft --datasets copa": "no task",
    "quick --methods noisy": "no method",
    "quick --metadata icl_seed=1": "no setting",
    "min2022_main --as-published --datasets sst3": "no dataset",
    "quick --model hf_icl": "no back end",
    "quick --model_args pretrained=./lost": "no folder",
}
SCRIPT = """
import json, sys
from icl_tasks.cli.main import app
from icl_tasks.errors import IclError

for words in sys.argv[1:]:
    try:
        app(["run", *words.split(), "--output_path", "runs"], standalone_mode=False)
    except IclError as error:
        print(json.dumps([str(error), sorted({"torch", "transformers"} & sys.modules.keys())]))
"""


@pytest.fixture(autouse=True)
def _files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("old").mkdir()
    for name in ("a.csv", "b.csv", "old/a.csv", "sst2.csv"):
        Path(name).touch()
    Path("c.yaml").write_text("name: reviews")


def presets(*texts):
    for number, text in enumerate(texts):
        Path(f"{number}.yaml").write_text(f"variants: [gold_labels, random_labels]\n{text}")
    return read_presets([f"{number}.yaml" for number in range(len(texts))], ())


def jobs(text, **flags):
    return jobs_of(presets(text), Overrides(**flags))


def test_a_mistyped_name_is_refused_before_the_slow_imports():
    command = [sys.executable, "-c", SCRIPT, *MISTYPED]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()
    for expected, (message, imported) in zip(
        MISTYPED.values(), map(json.loads, lines), strict=True
    ):
        assert expected in message
        assert imported == []


def test_each_file_has_its_own_settings():
    text = "metadata: {icl_label_column: y}\n"
    text += (
        "datasets: [{file: a.csv, name: 2024, header: false, icl_label_column: 2}, b.csv, c.yaml]"
    )
    first = {
        "icl_data": "a.csv",
        "icl_data_name": "2024",
        "icl_header": False,
        "icl_label_column": 2,
    }
    assert [(job.label, job.metadata) for job in jobs(text, variants=["no_demos"])] == [
        ("icl_no_demos_2024", first),
        ("icl_no_demos_b", {"icl_data": "b.csv", "icl_label_column": "y"}),
        ("icl_no_demos_reviews", {"icl_data": "c.yaml"}),
    ]
    assert [job.metadata for job in jobs(text, datasets=["2024"])] == [first, first]
    assert jobs(text, datasets=["b"]) == jobs(text, datasets=["b.csv"])


def test_a_condition_has_its_own_lists_and_flags_narrow_them():
    text = "datasets: sample\nnum_fewshot: 4\nconditions: [{}, {},"
    text += " {icl_score: sum, variants: gold_labels, methods: channel, num_fewshot: 8}]"
    assert [(job.task, job.k, job.metadata) for job in jobs(text)] == [
        ("icl_gold_labels_sample", 4, {}),
        ("icl_random_labels_sample", 4, {}),
        ("icl_gold_labels_sample_channel", 8, {"icl_score": "sum"}),
    ]
    assert [job.task for job in jobs(text, variants=["random_labels"])] == [
        "icl_random_labels_sample"
    ]


def test_flags_add_to_a_presets_models_or_replace_them():
    def models(**arguments):
        flags = ModelEntry(model="hf", model_args=arguments)
        found = models_of(chosen, flags, ChatFlags(fewshot_as_multiturn=True))
        return [(m.arguments, m.chat.fewshot_as_multiturn, len(own)) for m, own in found]

    register()
    chat = "{model_args: 'pretrained=b,dtype=half', apply_chat_template: true}"
    chosen = presets(f"datasets: rte\nmodels: [a, {chat}]", "datasets: cb")
    assert models(device="cpu") == [
        ({"pretrained": "a", "device": "cpu"}, False, 2),
        ({"pretrained": "b", "dtype": "half", "device": "cpu"}, True, 2),
    ]
    assert models(pretrained="c") == [({"pretrained": "c"}, False, 2)]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("datasets: a.csv, old/a.csv", "Both a.csv and old/a.csv are called a. .* name: NAME"),
        ("datasets: [a.csv, {file: a.csv, label_column: 3}]", "are called a"),
        ("datasets: sst2.csv, sst2", "sst2.csv and the dataset sst2 are called"),
        ("datasets: [{file: a.csv, text_colum: x}]", "Did you mean icl_text_column"),
        ("datasets: [{file: a.csv, icl_seeds: 1}]", "Move it to the preset's metadata"),
        ("datasets: [{file: rte, name: x}]", "takes no name"),
        ("datasets: a.csv, b.csv\nmetadata: {icl_eval_data: sst2.csv}", "of both a.csv and b.csv"),
        ("datasets: a.csv\nmetadata: {icl_data: b.csv}", "No task would read icl_data"),
        ("datasets: c.yaml\nmetadata: {icl_header: false}", "no effect beside c.yaml"),
        ("datasets: custom", "custom needs your data"),
        ("datasets: rte\nconditions: [{icl_scor: sum}]", "Did you mean icl_score"),
        ("datasets: rte\nconditions: [{variants: gold}]", "no variant 'gold'"),
        ("datasets: rte\nconditions: [{ablate: L1H1}]", "move it to model_args"),
        ("datasets: rte\nmodels: [{pretrained: a, dtype: half}]", "models.0.dtype"),
    ],
)
def test_a_faulty_entry_is_refused(text, message):
    with pytest.raises(IclError, match=message):
        jobs(text)
