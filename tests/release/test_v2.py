"""What the release 0.2.0 stored, by every method, still gives its numbers and is reused.

`write_v2.py` wrote the files in `v2/` with that release. They are never edited.
"""

import json
import lzma
import re
import shutil
import socket
from base64 import b64decode
from pathlib import Path

import numpy as np
import pytest
from release.comparing import assert_kept, files, only, read, read_rows
from release.label_writer import write_weights
from release.writing import describe_vectors

import icl_tasks
from helpers.plugins import forgotten_afterwards
from icl_tasks.results.reading import read_results
from icl_tasks.results.store import read_file

V2 = Path(__file__).with_name("v2")
COMMANDS = read(V2 / "commands.json")
STUDIES = [name for name, command in COMMANDS.items() if command.startswith("icl-eval run")]
each_folder = pytest.mark.parametrize("folder", ["runs", "lm_eval"])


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
@pytest.mark.parametrize("study", STUDIES)
def test_run_reuses_every_result(shell, study):
    assert set(re.findall(r"To run: (\d+)\.", shell(COMMANDS[study]))) == {"0"}
    assert files("runs") == files(V2 / "runs")


@pytest.mark.usefixtures("_model_and_plugin")
def test_what_is_reused_is_what_a_fresh_run_gives(shell):
    for folder in Path("runs").glob("model-*"):
        shutil.rmtree(folder)
    for study in STUDIES:
        shell(COMMANDS[study])
    # A user's variant was known by a hash of its code, which is in the name of its file.
    only("runs", "*/icl_backwards*").rename(only(V2, "runs/*/icl_backwards*").relative_to(V2))
    assert files("runs").keys() == files(V2 / "runs").keys()
    for path in Path("runs").rglob("*.json"):
        old, new = with_option_scores(V2 / path), with_option_scores(path)
        if "predictions" in new:
            blocks = read_file(path).predictions.arrays.get("block")
            new["predictions"]["blocks"] = blocks and blocks.values[:, 0].tolist()
        assert_kept(old, new, {"version", "finished", "effort", "variant_sha256"}, str(path))
    assert_kept(read("vectors.json"), describe_vectors("vectors"))


@pytest.mark.usefixtures("_model_and_plugin")
@pytest.mark.parametrize(
    ("study", "computed"),
    [
        *((s, "examples 7 to 8 of seeds 1,2;") for s in ("direct_and_channel", "chat")),
        ("free_answers", "To compute: examples 1 to 6 of seeds 3."),  # the file has no more
        *((s, "examples 7 to 8 of seeds 1,2;") for s in ("generate", "dual", "own_variant")),
        ("curve", "repeats 7 to 8."),
        ("task_vector", "examples 1 to 8 of seeds 1,2,3."),  # it kept too little
    ],
)
def test_a_stored_result_grows_into_what_a_fresh_run_gives(shell, study, computed):
    larger = COMMANDS[study].replace("--limit 6", "--limit 8").replace("[1,2]", "[1,2,3]")
    count = len(read_results(["runs"]))
    assert computed in shell(larger)
    shell(larger.replace("--output_path runs", "--output_path fresh"))
    results = read_results(["runs"])
    grown = [result for result in results if result.parts]
    assert len(results) == count
    for result, fresh in zip(grown, read_results(["fresh"]), strict=True):
        assert result.scores == pytest.approx(fresh.scores, abs=1e-5)
        assert result.predictions.predicted.tolist() == fresh.predictions.predicted.tolist()


@pytest.mark.usefixtures("_model_and_plugin", "_no_model_loads")
def test_a_new_name_leaves_a_result_in_its_format(shell):
    shell(COMMANDS["curve"] + " --name mine")
    renamed = [file for file in map(read, Path("runs").glob("*/icl_*")) if file["model"] == "mine"]
    assert {file["version"] for file in renamed} == {2}


def with_option_scores(path):
    """Reads a result with its option scores as numbers, which another CPU rounds differently."""
    stored = read(path)
    if scores := stored.get("predictions", {}).get("option_scores"):
        stored["predictions"]["option_scores"] = np.frombuffer(b64decode(scores), "<f4").tolist()
    return stored
