"""A closed pipe, a narrow console and Ctrl-C, in any command."""

import os
import subprocess
import sys

import numpy as np
import pytest
from typer.testing import CliRunner

from helpers.stored import made_up, store_result
from icl_tasks.cli.main import app, main
from icl_tasks.data.spec import BUNDLE
from icl_tasks.results.reading import read_results

DRAWS = np.random.default_rng(0).random((5, 400))
NAME = "模型 →"


def closed_pipe():
    reader, writer = os.pipe()
    os.close(reader)
    return os.fdopen(writer, "w")


@pytest.fixture
def check(tmp_path):
    """Checks a model of this accuracy against one of 0.8, in a process of its own."""

    def check(accuracy, **options):
        for folder, share in (("new", accuracy), ("old", 0.8)):
            store_result(tmp_path / folder, made_up(share > DRAWS, model=NAME))
        command = [sys.executable, "-m", "icl_tasks.cli.main", "check", "new", "--baseline", "old"]
        done = subprocess.run([*command, "--output_path", "summary.md"], cwd=tmp_path, **options)
        assert NAME in (tmp_path / "summary.md").read_text(encoding="utf-8")
        return done

    return check


@pytest.mark.parametrize(("accuracy", "code", "unbuffered"), [(0.8, 0, ""), (0.6, 1, "1")])
def test_a_check_into_a_closed_pipe_keeps_its_verdict(check, accuracy, code, unbuffered):
    with closed_pipe() as pipe:
        environment = os.environ | {"PYTHONUNBUFFERED": unbuffered}
        done = check(accuracy, stdout=pipe, stderr=subprocess.PIPE, env=environment)
    assert (done.returncode, done.stderr) == (code, b"")


def test_a_check_passes_on_a_console_that_lacks_its_characters(check):
    done = check(0.8, capture_output=True, env=os.environ | {"PYTHONIOENCODING": "cp1252"})
    assert done.returncode == 0
    assert rb"\u6a21" in done.stdout


def test_an_error_into_a_closed_pipe_keeps_its_exit_code():
    with closed_pipe() as pipe:
        command = [sys.executable, "-m", "icl_tasks.cli.main", "check", "new"]
        assert subprocess.run(command, stdout=pipe, stderr=pipe).returncode == 1


@pytest.mark.parametrize("stream", [closed_pipe, lambda: None], ids=["no reader", "no stream"])
def test_a_study_runs_to_its_end_with_nowhere_to_print(tiny, tmp_path, monkeypatch, stream):
    words = f"run quick --limit 2 --num_fewshot 1 --model_args pretrained={tiny} --output_path"
    with monkeypatch.context() as patch:
        patch.setattr(sys, "argv", ["icl-eval", *words.split(), str(tmp_path)])
        patch.setattr(sys, "stdout", stream())
        patch.setattr(sys, "stderr", stream())
        with pytest.raises(SystemExit) as stopped:
            main()
    assert stopped.value.code == 0
    assert len(read_results([tmp_path])) == 3


@pytest.mark.parametrize(
    ("words", "interrupted"),
    [
        ("run quick --model_args pretrained={tiny}", "icl_tasks.study.running.evaluate"),
        ("train small --eta 0.5 --data {text}", "model_adapters.moattn.training.study._prepare"),
    ],
)
def test_ctrl_c_says_how_to_resume(tiny, tmp_path, monkeypatch, words, interrupted):
    def interrupt(*_, **__):
        raise KeyboardInterrupt

    monkeypatch.setattr(interrupted, interrupt)
    words = [word.format(tiny=tiny, text=BUNDLE / "sample/ood.txt") for word in words.split()]
    outcome = CliRunner().invoke(app, [*words, "--output_path", str(tmp_path)])
    assert outcome.exit_code == 130
    assert "Run the same command to resume" in outcome.stderr
