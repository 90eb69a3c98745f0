"""`icl-eval report`: its files, and the folder that they go to."""

import csv
import json
import subprocess
import sys
from xml.etree import ElementTree

import pytest
from typer.testing import CliRunner

from helpers.activation_logs import write as write_log
from helpers.made_up import result, stored, study
from helpers.reports import read_report
from icl_tasks.cli.main import app
from icl_tasks.errors import IclError
from icl_tasks.experiments.momentum import MomentumResults, TwinComparison, write_momentum

FILES = ["figures/main.pdf", "figures/main.svg", "index.html", "report.json", "report.md"]
FILES.append("scores.csv")


def report(*folders, to):
    arguments = ["report", *map(str, folders), "--output_path", str(to)]
    return CliRunner().invoke(app, arguments, catch_exceptions=False, env={"COLUMNS": "200"}).output


def contents(folder):
    files = sorted(path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}


@pytest.fixture
def runs(tmp_path):
    return stored(tmp_path / "runs", study())


def test_another_process_writes_the_same_bytes_without_torch_or_the_harness(runs, tmp_path):
    printed = report(runs, to=tmp_path / "one")
    assert "+20.0" in printed
    assert str(tmp_path / "one" / "index.html") in printed
    (tmp_path / "matplotlibrc").write_text("text.usetex: True\nfont.size: 30")
    moved = stored(tmp_path / "moved", reversed(study()))
    script = (
        "import sys; from icl_tasks.cli.main import app; app(standalone_mode=False); "
        "assert not {'torch', 'lm_eval', 'transformers'} & sys.modules.keys()"
    )
    subprocess.run([sys.executable, "-c", script, "report", moved], check=True, cwd=tmp_path)
    first = contents(tmp_path / "one")
    assert [name for name in first if not name.endswith(".tex")] == FILES
    assert first == contents(tmp_path / "report")
    data = json.loads(first["report.json"])
    assert (data["format"], data["version"]) == ("icl-tasks report", 1)
    assert data["models"][0]["effects"]["labels"]["effect"]["average"]["mean"] == 0.2


def test_stale_figures_go_and_the_users_files_stay(runs, tmp_path):
    site = runs / "site"
    report(runs, stored(tmp_path / "more", [result("random_words")]), to=site)
    figures = site / "figures"
    (figures / "label_space.svg").rename(figures / "kept copy.svg")
    (figures / "format.svg").write_text("mine")
    (site / "notes.txt").write_text("mine")
    assert (figures / "label_space.pdf").exists()
    report(runs, to=site)
    left = {name for name in contents(site) if not name.endswith(".tex")}
    assert left == {*FILES, "figures/kept copy.svg", "figures/format.svg", "notes.txt"}


def test_a_file_of_the_user_is_not_replaced(runs, tmp_path):
    (tmp_path / "site").mkdir()
    (tmp_path / "site" / "index.html").write_text("mine")
    with pytest.raises(IclError, match=r"index\.html was not written by icl-eval report"):
        report(runs, to=tmp_path / "site")
    assert contents(tmp_path / "site") == {"index.html": b"mine"}


def test_bad_folders_are_named(runs, tmp_path):
    (tmp_path / "empty").mkdir()
    with pytest.raises(IclError, match=r"no results .* in .*empty"):
        report(tmp_path / "empty", to=tmp_path / "site")
    damaged = next(runs.rglob("*.json"))
    damaged.write_text(damaged.read_text()[:-20])
    with pytest.raises(IclError, match=damaged.name):
        report(runs, to=tmp_path / "site")
    assert not (tmp_path / "site").exists()


def test_names_stay_text(tmp_path):
    name = "<b>[/i]$\\x$|*:fire:模\x1b"
    runs = stored(tmp_path / "runs", [*study(model=name), result(right=0.9)])
    printed = report(runs, to=tmp_path / "site")
    assert "Gap to first" in printed
    files, shown = contents(tmp_path / "site"), name.replace("\x1b", "\\x1b")
    assert shown in printed
    assert shown in "".join(ElementTree.fromstring(files["figures/main.svg"]).itertext())
    assert r"| \<b\>\[/i\]\$\\x\$\|\*\:fire:" in files["report.md"].decode()


def test_a_folder_of_the_harness(run, tmp_path):
    from lm_eval.loggers import EvaluationTracker

    tasks = [f"icl_{variant}_sample" for variant in ("no_demos", "gold_labels", "abstract_labels")]
    tracker = EvaluationTracker(output_path=str(tmp_path / "runs"))
    tracker.general_config_tracker.log_experiment_args("hf", "pretrained=tiny", None, None, False)
    output, _ = run([*tasks, "icl_dual_zsl_sample"], limit=12, num_fewshot=2)
    output["config"] |= {"model": "hf", "model_args": {"pretrained": "tiny"}}
    samples = output.pop("samples")
    tracker.save_results_aggregated(output, samples)
    for task, logged in samples.items():
        tracker.save_results_samples(task, logged)
    report(tmp_path / "runs", to=tmp_path / "site")
    rows = list(csv.DictReader((tmp_path / "site" / "scores.csv").read_text().splitlines()))
    expected = {task: found["macro_f1,none"] for task, found in output["results"].items()}
    assert {r["task"]: float(r["macro_f1"]) for r in rows} == pytest.approx(expected, abs=1e-6)
    assert all(row["macro_f1_low"] and row["macro_f1_chance"] for row in rows)
    (profile,) = json.loads((tmp_path / "site" / "report.json").read_text())["models"]
    assert list(profile["effects"]) == ["demonstrations", "task_learning"]

    for samples_file in (tmp_path / "runs").rglob("samples_*"):
        samples_file.unlink()
    bare = read_report([tmp_path / "runs"])
    assert {row.task: row.macro_f1 for row in bare.scores} == pytest.approx(expected, abs=1e-9)
    gain = profile["effects"]["demonstrations"]["effect"]["average"]["mean"]
    found = bare.models[0].effects["demonstrations"].effect.average
    assert (found.mean, found.low) == (pytest.approx(gain, abs=1e-8), None)


def test_an_unfinished_log_is_named_and_costs_no_other_result(runs, tmp_path):
    write_log(runs / "acts", "zsl", "0001")
    note = "The log runs/acts/sst2 is left out"
    assert note in report(runs, to=tmp_path / "site")
    assert note in (tmp_path / "site" / "index.html").read_text()
    with pytest.raises(IclError, match="need all three settings"):
        read_report([runs / "acts"])


def test_dual_logs_and_momentum_need_no_other_results(tmp_path):
    for setting, right in {"zsl": "0001", "ft": "1101", "icl": "1001"}.items():
        write_log(tmp_path / "runs" / "acts", setting, right)
    row = TwinComparison(measure="Valid 256", eta=0.5, plain=(20,), momentum=(19.25,))
    tables = MomentumResults(seeds=(1,), settings={}, perplexity=(row,), accuracy=())
    write_momentum(tmp_path / "runs", tables)
    printed = report(tmp_path / "runs", tmp_path / "runs" / "acts", to=tmp_path / "site")
    assert "Rec2FTP" in printed
    assert "19.25" in printed
    files = contents(tmp_path / "site")
    assert [name for name in files if "figures" in name] == [
        f"figures/dual_1.{x}" for x in ("pdf", "svg")
    ]
    assert "| Valid 256 | 0.5 | 20.00 | 19.25 | -0.75 |" in files["report.md"].decode()
    assert b"Rec2FTP" in files["index.html"]
    assert b"Ranges are 95% intervals" in files["index.html"]
    assert b"data:image/svg+xml;base64," in files["index.html"]
    assert json.loads(files["report.json"])["dual"][0]["datasets"]["sst2"]["rec2ftp"]["mean"] == 0.5
