"""What the release 0.2.0 stored, by every method, still gives its numbers and is reused.

`write_v2.py` wrote the files in `v2/` with that release. They are never edited.
"""

import json
import lzma
import re
import shutil
import socket
import sys
from base64 import b64decode
from pathlib import Path

import numpy as np
import pytest
from release.comparing import assert_kept, files, read, read_rows
from release.label_writer import write_weights
from release.writing import describe_vectors

import icl_tasks
from helpers.plugins import forgotten_afterwards

V2 = Path(__file__).with_name("v2")
COMMANDS = read(V2 / "commands.json")
STUDIES = [name for name, command in COMMANDS.items() if command.startswith("icl-eval run")]
each_folder = pytest.mark.parametrize("folder", ["runs", "lm_eval"])
needs_python_311 = pytest.mark.skipif(
    sys.version_info[:2] != (3, 11), reason="a variant is known by the code that 3.11 compiled"
)


@pytest.fixture(autouse=True)
def _in_a_copy(tmp_path, monkeypatch):
    """Works in a copy of the files, from which no server can be reached."""
    monkeypatch.chdir(shutil.copytree(V2, tmp_path / "v2"))
    monkeypatch.setattr(socket.socket, "connect", lambda *_: pytest.fail("A server is called."))


@pytest.fixture
def _model_and_plugin(tmp_path, monkeypatch):
    write_weights("model")
    monkeypatch.setenv("ICL_PLUGINS", "backwards.py")
    with forgotten_afterwards(tmp_path):
        yield


def released_numbers(folder):
    return json.loads(lzma.decompress(Path("numbers", folder, "numbers.json.xz").read_bytes()))


def verdicts(summary):
    """The rows of a check's table, without their notes."""
    return sorted(re.findall(r"^(\| .* \|) [^|]* \|$", summary, re.MULTILINE))


@each_folder
def test_the_report_has_the_same_numbers(shell, folder):
    shell(f"icl-eval report {folder} --output_path new")
    assert_kept(read_rows(f"numbers/{folder}/scores.csv"), read_rows("new/scores.csv"))
    assert_kept(released_numbers(folder)["report"], read("new/report.json"))


@each_folder
def test_load_gives_the_same_frames(folder):
    results, released = icl_tasks.load(folder), released_numbers(folder)
    for name in released.keys() - {"report"}:
        rows = json.loads(getattr(results, name).to_json(orient="records"))
        assert_kept(released[name], rows, where=name)


@each_folder
def test_check_gives_the_same_verdicts_and_intervals(shell, folder):
    shutil.copytree(folder, "baseline")
    printed = shell(f"icl-eval check {folder} --baseline baseline --thresholds thresholds.yaml")
    released = verdicts(Path("numbers", folder, "check.md").read_text(encoding="utf-8"))
    assert len(released) > 2 * len(released_numbers(folder)["scores"])
    assert verdicts(printed) == released


@pytest.mark.usefixtures("_model_and_plugin", "_no_model_loads")
@pytest.mark.parametrize(
    "study", [pytest.param(s, marks=needs_python_311) if s == "own_variant" else s for s in STUDIES]
)
def test_run_reuses_every_result(shell, study):
    assert set(re.findall(r"To run: (\d+)\.", shell(COMMANDS[study]))) == {"0"}
    assert files("runs") == files(V2 / "runs")


@needs_python_311
@pytest.mark.usefixtures("_model_and_plugin")
def test_what_is_reused_is_what_a_fresh_run_gives(shell):
    for folder in Path("runs").glob("model-*"):
        shutil.rmtree(folder)
    for study in STUDIES:
        shell(COMMANDS[study])
    assert files("runs").keys() == files(V2 / "runs").keys()
    for path in Path("runs").rglob("*.json"):
        old, new = with_option_scores(V2 / path), with_option_scores(path)
        assert_kept(old, new, {"version", "finished", "effort"}, str(path))
    assert_kept(read("vectors.json"), describe_vectors("vectors"))


def with_option_scores(path):
    """Reads a result with its option scores as numbers, which another CPU rounds differently."""
    stored = read(path)
    if scores := stored.get("predictions", {}).get("option_scores"):
        stored["predictions"]["option_scores"] = np.frombuffer(b64decode(scores), "<f4").tolist()
    return stored
