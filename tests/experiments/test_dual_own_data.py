"""Dai et al.'s study on a user's files, whose logs go by the files' names."""

import json
from pathlib import Path

import pytest
from typer.testing import CliRunner

from helpers.support import write_csv
from icl_tasks.cli.main import app


@pytest.fixture
def study(tiny, tmp_path, monkeypatch):
    """Runs the study on files of these names. Gives what it printed."""
    monkeypatch.chdir(tmp_path)

    def study(*names, flags=""):
        for name in names:
            rows = ((f"{name} {n}", "ab"[n % 2]) for n in range(30))
            write_csv(Path(f"{name}.csv"), [("text", "label"), *rows])
        return output(
            f"run dai2023 --model_args pretrained={tiny} --device cpu --limit 3 --num_fewshot 2 "
            f"--output_path runs --datasets {','.join(f'{name}.csv' for name in names)} {flags}"
        )

    return study


def output(command):
    result = CliRunner().invoke(app, command.split(), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.output


def test_files_share_a_folder_of_logs_under_their_names(study):
    study("custom", "tickets")
    assert "To run: 0." in study("custom", "tickets")
    (logs,) = Path("runs").glob("*/activations-*")
    assert json.loads(output(f"dual {logs} --json")).keys() == {"custom_data", "tickets"}
    output("report runs")
    assert "tickets" in Path("report/index.html").read_text().partition("Rec2FTP")[2]


def test_a_name_stays_one_folder(study):
    study("tickets", flags="--metadata icl_data_name=../2024/q1")
    assert [path.name for path in Path("runs").glob("*/activations-*/*")] == ["%2E.%2F2024%2Fq1"]
    assert "To run: 0." in study("tickets", flags="--metadata icl_data_name=../2024/q1")


def test_the_folder_of_an_earlier_release_is_kept_up(study):
    study("reviews")
    (model,) = Path("runs").glob("[!.]*/")
    (released := model / "activations-k2-a64047de/custom").mkdir(parents=True)
    study("tickets")
    assert not list(model.glob("*/tickets"))
    assert json.loads(output(f"dual {released.parent} --json")).keys() == {"custom"}
    assert "To run: 0." in study("tickets")
