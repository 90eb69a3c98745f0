"""What the release 086cc8d stored still opens and is reused, and what it named still works.

`write_v1.py` wrote the files in `v1/` with that release. They are never edited. Weights and
activations are not committed, so the tests that need them have the release write its files anew.
"""

import json
import lzma
import os
import pkgutil
import re
import shutil
import subprocess
import sys
from importlib import import_module
from pathlib import Path

import pytest
import torch
import typer
from lm_eval import simple_evaluate
from lm_eval.api.registry import get_model
from lm_eval.tasks import TaskManager
from release.comparing import assert_kept, files, only, read, read_rows
from transformers import AutoModelForCausalLM

import icl_tasks
from helpers import ROOT
from icl_tasks.cli.main import app

V1 = Path(__file__).with_name("v1")
COMMANDS = json.loads((V1 / "commands.json").read_text())
NAMES = json.loads((V1 / "names.json").read_text())
STUDIES = [name for name, command in COMMANDS.items() if command.startswith("icl-eval run")]
INTERVALS = {"low", "high", "interval"}  # a correction may move these
LATER_METRICS = {"copy_rate", "copy_rate_stderr"}
HASHES_OF_ALL_REQUESTS = {"requests_sha256", "doc_hash"}  # the requests are compared themselves


@pytest.fixture(scope="module")
def v1(tmp_path_factory):
    """All of the release's files, written by its own code from the git history."""
    release, folder = tmp_path_factory.mktemp("release"), tmp_path_factory.mktemp("written") / "v1"
    archive = subprocess.run(["git", "-C", ROOT, "archive", "086cc8d"], capture_output=True)
    if archive.returncode:
        pytest.skip("needs the commit 086cc8d: clone with the whole history")
    subprocess.run(["tar", "-x", "-C", release], input=archive.stdout, check=True)
    command = [sys.executable, V1.with_name("write_v1.py"), folder]
    subprocess.run(command, env=os.environ | {"PYTHONPATH": str(release)}, cwd=release, check=True)
    return folder


@pytest.fixture(autouse=True)
def _in_a_copy(request, tmp_path, monkeypatch):
    """Works in a copy of `v1` for a test that asks for it, and else of the committed files."""
    source = request.getfixturevalue("v1") if "v1" in request.fixturenames else V1
    monkeypatch.chdir(shutil.copytree(source, tmp_path / "v1"))


@pytest.mark.usefixtures("_no_model_loads")
@pytest.mark.parametrize("study", STUDIES)
def test_run_reuses_every_result_and_log(v1, shell, study):
    assert "To run: 0." in shell(COMMANDS[study])
    assert files("runs") == files(v1 / "runs")


def test_fresh_results_have_the_same_names_and_content(v1, shell):
    shutil.rmtree("runs")
    for study in STUDIES:
        shell(COMMANDS[study])
    assert files("runs").keys() == files(v1 / "runs").keys()
    for path in Path("runs").rglob("*.json"):
        assert_kept(read(v1 / path), read(path), {"version", "finished", "effort"}, str(path))


@pytest.mark.usefixtures("_no_model_loads")
def test_a_training_folder_is_reused(v1, shell):
    shell(COMMANDS["train"])
    summary = Path("momentum.json")
    assert files("twins") | {summary: b""} == files(v1 / "twins") | {summary: b""}
    assert_kept(read(v1 / "twins" / summary), read("twins" / summary), INTERVALS)


def test_a_fresh_lm_eval_run_logs_the_same(v1, shell):
    shutil.rmtree("lm_eval")
    shutil.rmtree("cache")
    shell(COMMANDS["lm_eval"])
    old, new = (read(only(root / "lm_eval", "*/results_*")) for root in (v1, Path()))
    for key in ("results", "versions", "n-shot", "n-samples", "higher_is_better"):
        assert_kept(old[key], new[key], where=key)
    for task, config in old["configs"].items():
        assert_kept(config["metadata"], new["configs"][task]["metadata"], where=task)
        before, after = (
            list(map(json.loads, only(root, f"*/samples_{task}_2*").read_text().splitlines()))
            for root in (v1 / "lm_eval", "lm_eval")
        )
        for sample in after:
            sample["metrics"] = [name for name in sample["metrics"] if name not in LATER_METRICS]
        kept = [sample.keys() - LATER_METRICS for sample in after]
        assert kept == [sample.keys() for sample in before]
        assert_kept(before, after, HASHES_OF_ALL_REQUESTS, task)


def test_the_cache_is_accepted_and_answers_for_an_exported_task(v1, monkeypatch):
    task = "icl_random_labels_sample"
    lm = get_model("hf-icl")(pretrained="model", device="cpu")
    monkeypatch.setattr(lm, "loglikelihood", lambda *_: pytest.fail("The cache lacks a request."))
    exported = only("yamls", "*.yaml")
    exported.write_text(exported.read_text().replace(f"\ntask: {task}", "\ntask: mine"))
    metadata = {"pretrained": "model", "icl_seeds": [1, 2]}
    manager = TaskManager(include_path="yamls", include_defaults=False, metadata=metadata)
    found = simple_evaluate(
        lm, tasks=["mine"], task_manager=manager, num_fewshot=2, limit=2, use_cache="cache/scores"
    )
    released = read(only("lm_eval", "*/results_*"))["results"][task]
    assert_kept(released, found["results"]["mine"], {"name", "alias"})


def test_the_report_keeps_its_columns_keys_and_means(v1, shell):
    shell("icl-eval report runs twins --output_path new")
    for path in Path("report").glob("*.*"):  # own files go by their stems
        text = path.read_text().replace("custom#4fcfad", "tickets")
        path.write_text(text.replace("custom#3ab4c9", "sums"))
    marked = [row["task"] for row in read_rows("new/scores.csv") if "one_seed" in row["marks"]]
    assert marked == ["icl_dual_ft_sample", "icl_dual_icl_sample"]  # a mark that it lacked
    for path in Path("new").glob("*.*"):
        path.write_text(re.sub(" ?one_seed", "", path.read_text("utf-8")), "utf-8")
    old, new = read_rows("report/scores.csv"), read_rows("new/scores.csv")
    ends = {column for column in old[0] if column.endswith(("_low", "_high"))}
    assert_kept(old, new, ends)
    assert_kept(read("report/report.json"), read("new/report.json"), INTERVALS | ends)


def test_a_folder_of_lm_eval_is_reported_whole(shell):
    shell("icl-eval report lm_eval --output_path new")
    rows = read_rows("new/scores.csv")
    released = read(only("lm_eval", "*/results_*"))["results"]
    assert {row["task"]: float(row["acc"]) for row in rows} == pytest.approx(
        {task: scores["acc,none"] for task, scores in released.items()}
    )


def test_activation_logs_give_the_same_dual_json(v1, shell):
    shell(f"icl-eval dual {only('runs', '*/activations-*')} --output_path new")
    assert_kept(read("dual/dual.json"), read("new/dual.json"), INTERVALS)


@pytest.mark.parametrize("folder", ["runs", "lm_eval"])
def test_stored_results_serve_as_a_baseline(shell, folder):
    printed = shell(f"icl-eval check {folder} --baseline {V1 / folder} --output_path summary.md")
    assert Path("summary.md").read_text(encoding="utf-8") == printed
    assert "icl_abstract_labels_sample" in printed


def test_thresholds_are_read(shell):
    assert "icl_no_demos_sample" in shell("icl-eval check runs --thresholds thresholds.yaml")


def test_a_momentum_checkpoint_gives_the_same_logits(v1):
    import_module("model_adapters.moattn")
    model = AutoModelForCausalLM.from_pretrained("momentum")
    logits = model(torch.arange(12)[None]).logits[0, -1, :8]
    assert_kept(read("momentum_logits.json"), logits.tolist())


PUBLIC = {
    "icl_tasks": "Evaluation IclError Results evaluate load run variant",
    "icl_tasks.analysis.dual": "DualResult analyse find_logs",
    "icl_tasks.analysis.dual.form": "linear_attention split_head",
    "icl_tasks.cli.main": "main",
    "icl_tasks.harness.task": "IclTask",
    "icl_tasks.protocol.variants": "Draw VARIANTS Variant",
    "model_adapters.hf_icl": "SharedPrefixLM",
    "model_adapters.metaicl": "MetaIclLM",
    "model_adapters.moattn": "MoAttnGPT2Config MoAttnGPT2ForCausalLM MoAttnLlamaConfig "
    "MoAttnLlamaForCausalLM with_momentum",
    "model_adapters.moattn.lm": "MoAttnLM",
}


@pytest.mark.parametrize("module", PUBLIC)
def test_public_names_can_be_imported(module):
    found = import_module(module)
    assert [name for name in PUBLIC[module].split() if not hasattr(found, name)] == []


@pytest.mark.parametrize(
    ("name", "entry_point"),
    [
        ("hf-icl", "model_adapters.hf_icl:SharedPrefixLM"),
        ("metaicl", "model_adapters.metaicl:MetaIclLM"),
        ("moattn", "model_adapters.moattn.lm:MoAttnLM"),
    ],
)
def test_back_ends_keep_their_classes(name, entry_point):
    assert get_model(name) is pkgutil.resolve_name(entry_point)


def test_a_variant_is_a_row_of_a_summary_and_a_function(v1):
    """In a process of its own, since the row would stay in this one's catalogue."""
    script = """
from icl_tasks.protocol.variants import VARIANTS, Variant
VARIANTS["backwards"] = Variant("In reverse order", lambda demos, draw: demos[::-1])
import icl_tasks, json
tasks = ["icl_gold_labels_sample", "icl_backwards_sample"]
samples = icl_tasks.evaluate("model", tasks, num_fewshot=2, limit=1, icl_seeds=1).raw["samples"]
print(json.dumps([samples[task][0]["arguments"][0][0] for task in tasks]))
"""
    printed = subprocess.check_output([sys.executable, "-c", script], text=True)
    (first, second, query), backwards = (
        prompt.split("\n\n\n") for prompt in json.loads(printed.splitlines()[-1])
    )
    assert backwards == [second, first, query]


def test_evaluate_gives_the_scores_that_lm_eval_stored(v1):
    task = "icl_abstract_labels_sample"
    found = icl_tasks.evaluate("model", task, num_fewshot=2, limit=2, icl_seeds=[1, 2])
    released = read(only("lm_eval", "*/results_*"))["results"][task]
    assert isinstance(found, icl_tasks.Evaluation)
    for metric in ("acc", "macro_f1", "log_loss", "k_used"):
        assert_kept(released[f"{metric},none"], found.scores[task][metric], where=metric)


def test_tasks_tags_and_groups_keep_their_members():
    """Only a task of a later variant may join a tag."""
    index = TaskManager(include_defaults=False).task_index
    released = json.loads(lzma.decompress(Path("members.json.xz").read_bytes()))
    old_variants = tuple(f"icl_{variant}_" for variant in [*NAMES["variants"], "dual"])
    for name, members in released.items():
        entry = index[name]
        listed = entry.cfg["task"] if entry.cfg else entry.tags
        assert sorted(task for task in listed if task.startswith(old_variants)) == members, name
        assert index.keys() >= set(members)
    assert index.keys() >= {*NAMES["dual_tasks"], *(f"icl_all_{d}" for d in NAMES["datasets"])}


def test_settings_keep_their_names():
    with pytest.raises(icl_tasks.IclError, match="The settings are") as refusal:
        icl_tasks.evaluate("model", "icl_no_demos_sample", icl_unheard_of=1)
    assert set(re.findall(r"icl_\w+", str(refusal.value))) >= set(NAMES["settings"])


def test_commands_keep_their_flags():
    commands = typer.main.get_command(app).commands
    for name, flags in NAMES["flags"].items():
        assert {flag for option in commands[name].params for flag in option.opts} >= set(flags)
