"""`icl-eval run`, on a tiny model."""

import errno
import itertools
import json
import multiprocessing
import os
import shutil
import signal
from collections import Counter
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
from filelock import FileLock, Timeout
from lm_eval.loggers import EvaluationTracker
from typer.testing import CliRunner

from helpers.reports import read_report
from helpers.support import evaluate, save, tiny_model, write_csv
from icl_tasks.cli.main import app
from icl_tasks.data.spec import BUNDLE
from icl_tasks.errors import IclError
from icl_tasks.experiments.dual.log import find_logs, open_logs
from icl_tasks.results.reading import read_results
from icl_tasks.study.model import ModelSpec
from model_adapters.hf_icl import SharedPrefixLM

SMALL = ("--limit", "4", "--num_fewshot", "2", "--metadata", "icl_seeds=[1,2]")
ONE = ("--datasets", "sample", "--variants", "gold_labels", *SMALL)
NO_LOSS = dict.fromkeys(["log_loss", "log_loss_stderr", "log_loss_sd"])
THREE = ["icl_no_demos_sample", "icl_gold_labels_sample", "icl_random_labels_sample"]


@pytest.fixture
def study(tiny, tmp_path, monkeypatch):
    """Runs the command into `study.folder`. `study.scored` and `study.loads` are of that call."""
    score, load = SharedPrefixLM.loglikelihood, ModelSpec.load

    def scoring(lm, requests):
        study.scored.append(requests[0].task_name)
        study.before_scoring(requests[0].task_name)
        return score(lm, requests)

    def loading(model):
        study.loads += 1
        return load(model)

    def study(*words, model=tiny):
        study.scored, study.loads = [], 0
        words = ["run", "--model_args", f"pretrained={model}", *map(str, words)]
        words += ["--output_path", str(study.folder)]
        return CliRunner().invoke(app, words, catch_exceptions=False).output

    monkeypatch.setattr(SharedPrefixLM, "loglikelihood", scoring)
    monkeypatch.setattr(ModelSpec, "load", loading)
    study.folder, study.before_scoring = tmp_path / "runs", lambda task: None
    return study


def contents(folder):
    """Without the log-loss, whose last digits follow the packing and the threads."""
    return [
        (r.model, r.task, r.k, r.predictions.predicted.tolist(), r.scores | NO_LOSS)
        for r in read_results([folder])
    ]


def test_a_study_loads_the_model_once_and_a_rerun_not_at_all(study):
    said = study("quick", *SMALL)
    assert (study.scored, study.loads) == (THREE, 1)
    assert "[2/3] icl_gold_labels_sample, k = 2: acc" in said
    assert " left)" in said
    assert "Stored: 3. To run: 0." in study("quick", *SMALL)
    assert study.loads == 0


@pytest.mark.parametrize("calibration", ["none", "batch"])
def test_a_plain_folder_reads_as_ours_does(study, tiny, tmp_path, calibration, monkeypatch):
    monkeypatch.setattr("lm_eval.evaluator.add_env_info", lambda _: None)
    variants = ["no_demos", "random_words", "permuted_labels"]
    tasks, settings = [f"icl_{v}_sample" for v in variants], {"icl_calibration": calibration}
    study(*ONE[:2], "--variants", ",".join(variants), *SMALL, "--metadata", json.dumps(settings))
    arguments, tracker = {"pretrained": tiny}, EvaluationTracker(str(tmp_path / "plain"))
    flags = {"model_args": arguments, "device": "cpu", "limit": 4, "num_fewshot": 2}
    metadata = arguments | settings | {"icl_seeds": [1, 2]}
    output = evaluate("hf-icl", tasks, metadata, evaluation_tracker=tracker, **flags)
    samples = output.pop("samples")
    tracker.save_results_aggregated(output, samples)
    bare = read_results([tmp_path / "plain"])
    assert [r.predictions for r in bare] == [None] * 3
    for task in tasks:
        tracker.save_results_samples(task, samples[task])
    assert contents(tmp_path / "plain") == contents(study.folder)
    for result in read_results([study.folder]):
        assert np.mean(result.predictions.predicted == result.predictions.answers) == pytest.approx(
            result.scores["acc"]
        )
    assert len(read_results([tmp_path])) == 3  # the same model, and the same runs


def test_a_run_killed_while_it_writes_ends_as_an_unbroken_one(study, tmp_path, request):
    request.addfinalizer(partial(torch.set_num_threads, torch.get_num_threads()))
    torch.set_num_threads(1)  # a forked process has no thread pool

    def die_in_the_second_result():
        syncs = itertools.count()  # the first is the trial of the folder
        os.fsync = lambda _: next(syncs) < 2 or os.kill(os.getpid(), signal.SIGKILL)
        study("quick", *SMALL)

    process = multiprocessing.get_context("fork").Process(target=die_in_the_second_result)
    process.daemon = True
    process.start()
    process.join(120)
    assert process.exitcode == -signal.SIGKILL
    assert len(list(study.folder.glob("*/.*.part"))) == 1
    study("quick", *SMALL)
    assert study.scored == THREE[1:]
    resumed, study.folder = study.folder, tmp_path / "unbroken"
    study("quick", *SMALL)
    assert contents(resumed) == contents(study.folder)
    first, second = (read_report([f]).scores_csv for f in (resumed, study.folder))
    assert first == second


@pytest.mark.parametrize(
    ("change", "reused"),
    [
        ("--batch_size 2 --device cpu --model_args pack_size=64,revision=main,token=abcd", True),
        ("--metadata icl_score=mean,icl_max_length=1024,icl_data_dir=elsewhere", True),
        ("--limit 5", False),
        ("--metadata icl_seeds=[1,3]", False),
        ("--metadata icl_score=sum", False),
        ("--model hf", False),
        ("--model_args prefix_token_id=1", False),
        ("--system_instruction Classify.", False),
        ("--as-published", False),
    ],
)
def test_only_what_decides_a_score_prevents_reuse(study, monkeypatch, change, reused):
    monkeypatch.setattr("icl_tasks.study.messages.expected_pace", lambda *_: None)
    study(*ONE)
    same = ONE[:-2] if "icl_seeds" in change else ONE
    assert f"Stored: {int(reused)}." in study(*same, *change.split(), "--dry-run")


def test_a_checkpoint_overwritten_in_place_is_another_model(study, tmp_path, tokenizer):
    folder = save(tmp_path / "latest", tiny_model(seed=1), tokenizer)
    study(*ONE, model=folder)
    Path(folder, "trainer_state.json").write_text("{}")
    save(folder, tiny_model(seed=1), tokenizer)
    study(*ONE, model=folder + "/")
    assert study.loads == 0
    save(folder, tiny_model(seed=2), tokenizer)
    study(*ONE, model=folder)
    first, second = read_results([study.folder])
    assert first.scores != second.scores
    assert first.model != second.model


def test_data_counts_by_its_content_and_not_its_path(study, tmp_path):
    rows = [("text", "label"), *((f"note {n}", "ab"[n % 2]) for n in range(30))]
    for name, last, loads in (("a", "x", 1), ("b", "x", 0), ("b", "y", 1)):
        file = write_csv(tmp_path / f"{name}.csv", [*rows, (last, "a")])
        study("--datasets", "custom", *ONE[2:], "--metadata", f"icl_data={file}")
        assert study.loads == loads


def test_an_edited_manual_template_is_run_again(study, tmp_path):
    shutil.copytree(BUNDLE / "sample", tmp_path / "sample")
    words = ("--datasets", "custom", "--variants", "manual_gold_labels", *SMALL)
    spec = (BUNDLE / "sample.yaml").read_text()
    for word in ("sentiment", "mood"):
        (tmp_path / "mine.yaml").write_text(spec.replace("The sentiment is", f"The {word} is"))
        study(*words, "--metadata", f"icl_data={tmp_path / 'mine.yaml'}")
        assert study.loads == 1


def test_a_new_name_for_a_served_model_is_a_new_model(study, tiny, monkeypatch):
    monkeypatch.setattr(ModelSpec, "load", lambda _: SharedPrefixLM(tiny, device="cpu"))
    served = (*ONE, "--model", "local-completions", "--model_args", "base_url=unused")
    for name, scored in (("step1", 1), ("step2", 1), ("step1", 0)):
        said = study(*served, "--name", name)
        assert len(study.scored) == scored
    assert "weights cannot be seen" in said
    assert [result.model for result in read_results([study.folder])] == ["step1", "step2"]


def test_a_missing_folder_is_named(study):
    with pytest.raises(IclError, match=r"no folder \./nowhere"):
        study("quick", model="./nowhere")


def test_a_model_that_cannot_load_is_an_error_of_one_line(study):
    with pytest.raises(IclError, match=r"^hf-icl could not load the model \(.*'foo'.*args.$"):
        study(*ONE, "--model_args", "dtype=foo")


def test_a_failing_task_loses_no_other_and_tells_no_secret(study):
    def fail(task):
        if task == THREE[1]:
            raise RuntimeError("401 for hf_SECRET")

    study.before_scoring = fail
    with pytest.raises(IclError, match=r"1 of 3 tasks failed:\n.*gold_labels.*401 for \*\*\*"):
        study("quick", *SMALL, "--model_args", "token=hf_SECRET")
    assert len(files := list(study.folder.glob("*/*"))) == 2
    assert not any("SECRET" in f"{file}{file.read_text()}" for file in files)
    study.before_scoring = lambda task: None
    study("quick", *SMALL)
    assert study.scored == [THREE[1]]


@pytest.mark.parametrize("code", [errno.ENOSPC, errno.EDQUOT])
@pytest.mark.parametrize("preset", ["quick", "dai2023"], ids=["a result", "an activation log"])
def test_a_full_disk_stops_the_study_at_once(study, monkeypatch, preset, code):
    def no_room(_):
        raise OSError(code, os.strerror(code))

    words = (preset, "--datasets", "sample", *SMALL)
    with monkeypatch.context() as patch:
        study.before_scoring = lambda _: study.scored[1:] and patch.setattr(os, "fsync", no_room)
        with pytest.raises(IclError, match=r"Cannot write .*\nThe disk is full.*same command"):
            study(*words)
    assert len(study.scored) == 2
    study.before_scoring = lambda _: None
    assert "Stored: 1. To run: 2." in study(*words)


def test_a_disk_that_fills_while_data_is_fetched_stops_the_plan(study, monkeypatch):
    def prepare(_, job):
        study.scored.append(job.task)
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr("icl_tasks.study.planning.Study.prepare", prepare)
    with pytest.raises(IclError, match=r"^OSError.*No space left on device\nThe disk is full"):
        study("quick")
    assert study.scored == THREE[:1]


def test_a_task_that_cannot_be_set_up_fails_alone(study):
    with pytest.raises(IclError, match=r"1 of 2 tasks failed:\n.*k = 5000"):
        study(*ONE, "--num_fewshot", 5000)
    assert len(study.scored) == 1


def test_a_damaged_result_is_named_and_made_again(study):
    study(*ONE)
    before, (file,) = contents(study.folder), study.folder.glob("*/*")
    file.write_text(file.read_text()[:-20])
    assert str(file) in study(*ONE)
    assert contents(study.folder) == before


def test_what_another_run_stores_meanwhile_is_not_done_again(study, tmp_path):
    study("quick", *SMALL)
    other, study.folder = study.folder, tmp_path / "shared"
    study.before_scoring = lambda _: shutil.copytree(other, study.folder, dirs_exist_ok=True)
    assert study("quick", *SMALL).count("stored by another run") == 2
    assert contents(study.folder) == contents(other)


def test_a_name_goes_to_every_result_of_its_condition(study):
    study(*ONE)
    study(*ONE, "--name", "[red]mine")
    assert study.loads == 0
    study("quick", *SMALL)
    assert [result.model for result in read_results([study.folder])] == ["[red]mine"] * 3
    assert "The results of next are" in study(*ONE, "--num_fewshot", 1, "--name", "next")
    assert [result.model for result in read_results([study.folder])] == ["next"] * 4


@pytest.mark.parametrize(
    "other",
    [
        "--apply_chat_template",
        "--system_instruction Classify.",
        "--metadata icl_score=sum",
        "--metadata icl_max_length=300",
    ],
)
def test_a_name_stays_with_its_condition(study, chat_model, other):
    def names_after(*words):
        study("quick", "--limit", 2, "--num_fewshot", 1, *words, model=chat_model)
        return Counter(result.model for result in read_results([study.folder]))

    (default,) = names_after()
    assert names_after(*other.split(), "--name", "other") == {default: 3, "other": 3}
    assert names_after("--name", "plain") == {"plain": 3, "other": 3}
    assert names_after(*other.split(), "--limit", 3) == {"plain": 3, "other": 3}


@pytest.fixture
def chat_model(tiny, tmp_path):
    folder = Path(shutil.copytree(tiny, tmp_path / "chat"))
    template = "{% for m in messages %}{{ m.role }}: {{ m.content }}\n{% endfor %}"
    template += "{% if add_generation_prompt %}assistant: {% endif %}"
    (folder / "chat_template.jinja").write_text(template)
    return folder


def test_a_chat_is_reused_without_loading_the_model(study, chat_model):
    for flags, loads in (((), 1), ((), 0), (("--fewshot_as_multiturn", "false"), 1)):
        study(*ONE, "--apply_chat_template", *flags, model=chat_model)
        assert study.loads == loads
    records = [result.record for result in read_results([study.folder])]
    assert [record.fewshot_as_multiturn for record in records] == [True, False]


def test_as_published_gives_spaces_to_gpt2_alone(study, tmp_path, tokenizer):
    llama = save(tmp_path / "llama", tiny_model("llama", window=2048), tokenizer)
    study(*ONE, "--as-published", "--name", "a")
    study(*ONE, "--as-published", "--name", "b", model=llama)
    keys = ("icl_separator", "icl_overflow", "icl_max_length")
    assert [[r.record.written()[key] for key in keys] for r in read_results([study.folder])] == [
        ["space", "tokens", 1024],
        ["newline", "tokens", 1024],
    ]


def test_a_dry_run_estimates_the_tokens_and_touches_nothing(study, run):
    said = study(*ONE[:4], "--limit", 30, "--dry-run")
    assert (study.loads, study.folder.exists()) == (0, False)
    assert "GFLOP/s" in said
    row = next(line for line in said.splitlines() if line.startswith(THREE[1]))
    sent, computed = (int(cell.replace(",", "")) for cell in row.split()[3:5])
    requests = [(*before, *scored) for _, before, scored in run(limit=30)[1].seen]
    prefixes = {tokens[: n + 1] for tokens in requests for n in range(len(tokens))}
    assert sent == pytest.approx(sum(map(len, requests)), rel=0.05)
    assert computed == pytest.approx(len(prefixes), rel=0.2)
    study(*ONE)
    assert "this model's 1 stored tasks" in study("quick", "--dry-run")


def test_a_dual_task_is_not_done_while_its_log_is_missing(study):
    words = ("dai2023", "--datasets", "sample", "--limit", 3, "--num_fewshot", 2)
    study(*words)
    (root,) = find_logs(study.folder)
    assert "To run: 0." in study(*words)
    next(root.glob("sample/icl/*.safetensors")).write_bytes(b"damaged")

    def try_as_a_second_run(_):
        with pytest.raises(Timeout):
            FileLock(root / "sample/.icl.lock").acquire(blocking=False)

    study.before_scoring = try_as_a_second_run
    study(*words)
    assert study.scored == ["icl_dual_icl_sample"]
    study.before_scoring = lambda task: None
    study(*words, "--metadata", "icl_ft_lr=0.5")
    assert [len(open_logs(folder)) for folder in find_logs(study.folder)] == [1, 1]
    assert len(read_results([study.folder])) == 4


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("", "Name a preset"),
        ("quik", "Did you mean quick"),
        ("quick --datasets sample,sst3", "no dataset 'sst3'"),
        ("quick --variants gold", "no variant 'gold'"),
        ("quick --variants dual_ft --datasets copa", "no task of dual_ft on copa"),
        ("quick --methods noisy", "no method 'noisy'"),
        ("quick --num_fewshot 2,-1", "not '-1'"),
        ("quick --limit 0", "--limit must be"),
        ("quick --limit 2.5", "--limit must be"),
        ("quick --metadata icl_data=mine.csv", "Add --datasets custom"),
        ("quick --metadata icl_seed=1", "Did you mean icl_seeds"),
        ("quick --model_args icl_seeds=1", "move it to --metadata"),
        ("quick --model hf_icl", "Did you mean hf-icl"),
        ("dai2023 --model hf", "cannot log activations"),
        ("quick --as-published", "no as_published settings"),
        ("quick --model_args api_key=sk-SECRET,oops", r"api_key=\*\*\*,oops"),
    ],
)
def test_bad_input_stops_the_study_before_the_model_loads(study, words, message):
    with pytest.raises(IclError, match=message):
        study(*words.split())
    assert study.loads == 0
